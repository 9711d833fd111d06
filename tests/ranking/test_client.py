import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ranking.factories import ITEM_COUNT, USER_COUNT, compute_reference_list, convert_to_item_ids, make_ranker
from xsimgcl_tf.errors import InputError
from xsimgcl_tf.ranking import client as client_module

ITEM_LISTS = st.lists(st.integers(0, ITEM_COUNT - 1), max_size=12)


@pytest.fixture(scope="module")
def catalog_client():
    """The catalogue only names and filters items. It does not rank them."""
    client = client_module.StaticRankerClient(make_ranker(content_weights="new_offset:0"))
    frame = pd.DataFrame({"item_id": convert_to_item_ids(range(1, 200)), "stock": np.arange(1, 200) % 3})
    return client.derive_client(frame.assign(name="Name of\t" + frame["item_id"]))


@given(
    user=st.none() | st.integers(0, USER_COUNT - 1),
    history=ITEM_LISTS,
    included=st.none() | ITEM_LISTS,
    excluded=ITEM_LISTS,
    include_seen=st.booleans(),
    k=st.sampled_from([1, 10, 200]),
)
def test_lists_match_the_dense_reference(client, user, history, included, excluded, include_seen, k):
    lists = client.recommend(
        [f"u{user}"],
        k,
        histories=[[*convert_to_item_ids(history), "unknown"]],
        include_items=convert_to_item_ids(included),
        exclude_items=[*convert_to_item_ids(excluded), "unknown"],
        include_seen=include_seen,
    )
    item_ids, scores = compute_reference_list(client.ranker, k, user, history, included, excluded, include_seen)
    assert lists.item_ids[0].tolist() == item_ids
    np.testing.assert_allclose(lists.scores[0, : len(scores)], scores, atol=1e-4)
    assert lists.known[0] == (user is not None or bool(history))


def test_each_query_can_have_its_own_filters_across_parts(client, monkeypatch):
    monkeypatch.setattr(client_module, "_ENTRIES_PER_PART", 10)
    included, excluded = [[1, 2, 3], [], [4, 5, 6, 7], [8], [9, 10]], [[2], [], [7, 4], [], [1]]
    lists = client.recommend(
        [f"u{user}" for user in range(5)],
        5,
        include_items=map(convert_to_item_ids, included),
        exclude_items=map(convert_to_item_ids, excluded),
    )
    expected = [
        compute_reference_list(client.ranker, 5, user, (), included[user], excluded[user])[0] for user in range(5)
    ]
    assert lists.item_ids.tolist() == expected
    assert lists.query_ids.tolist() == [f"u{user}" for user in range(5)]


def test_an_include_list_of_unknown_ids_allows_nothing(client):
    assert client.recommend(["u1"], 2, include_items=["unknown"]).item_ids.tolist() == [["", ""]]


def test_a_guest_with_a_users_history_gets_that_users_scores(client):
    unrestricted = client.derive_client(min_buyers=1)
    history = convert_to_item_ids(client.ranker.context.interactions.matrix[[5]].indices)
    guest_lists = unrestricted.recommend_from_history([history], 20, include_seen=True)
    user_lists = client.recommend(["u5"], 20, include_seen=True)
    np.testing.assert_array_equal(guest_lists.item_ids, user_lists.item_ids)
    np.testing.assert_allclose(guest_lists.scores, user_lists.scores, atol=1e-5)


def test_queries_about_rare_items_reveal_only_popularity(client):
    degrees = client.ranker.context.statistics.item_degrees
    rare_ids = convert_to_item_ids(np.flatnonzero(degrees < client.ranker.settings.min_buyers))
    popular = client.recommend(["nobody"]).item_ids
    assert (client.similar_items(rare_ids).item_ids == popular).all()
    assert (client.recommend_from_history([rare_ids]).item_ids == popular).all()
    frequent_id = f"i{np.flatnonzero(degrees == client.ranker.settings.min_buyers)[0]}"
    assert (client.similar_items([frequent_id]).item_ids != popular).any()
    with_rare, without_rare = client.recommend_from_history(
        [[frequent_id, *rare_ids], [frequent_id]], exclude_items=rare_ids
    ).scores
    np.testing.assert_allclose(with_rare, without_rare, atol=1e-6)


def test_similar_items_and_users_by_cosine(client):
    cosine_client = client_module.StaticRankerClient(
        type(client.ranker).from_scaled_vectors(
            client.ranker.trained_model, client.ranker.settings.replace_fields(min_buyers=1), None
        )
    )
    for (ids, vectors), query, find_similar in (
        (client.item_embeddings, 140, cosine_client.similar_items),
        (client.user_embeddings, 7, client.similar_users),
    ):
        cosines = (
            vectors
            @ vectors[query]
            / np.maximum(np.linalg.norm(vectors, axis=1) * np.linalg.norm(vectors[query]), 1e-9)
        )
        similar_ids, scores, known = find_similar([ids[query], "unknown"], 5)
        assert similar_ids[0].tolist() == ids[np.argsort(-cosines)[1:6]].tolist()
        np.testing.assert_allclose(scores[0], np.sort(cosines)[::-1][1:6], atol=1e-5)
        assert known.tolist() == [True, False]


def test_similar_items_add_support_and_ignore_the_vectors_of_rare_items(client):
    vectors, degrees = client.item_embeddings.vectors, client.ranker.context.statistics.item_degrees
    cosines = vectors @ vectors[140] / np.linalg.norm(vectors, axis=1) / np.linalg.norm(vectors[140])
    expected = cosines * (degrees >= client.ranker.settings.min_buyers) + 0.1 * np.log1p(degrees)
    item_ids, scores, _ = client.similar_items(["i140"], ITEM_COUNT - 1)
    np.testing.assert_allclose(scores[0], expected[client.ranker.item_ids.get_indices(item_ids[0])], atol=1e-5)


def test_a_catalogue_gives_names_and_a_sql_filter(catalog_client):
    in_stock = [item for item in range(ITEM_COUNT) if item % 3]
    frame = catalog_client.recommend(["u3"], 20, item_filter="stock > 0", exclude_items=["i1"]).to_dataframe()
    assert list(frame) == ["user_id", "rank", "item_id", "score", "known", "item_name"]
    assert frame["item_id"].tolist() == compute_reference_list(catalog_client.ranker, 20, 3, (), in_stock, [1])[0]
    assert frame["item_name"].tolist() == ("Name of\t" + frame["item_id"]).tolist()
    lists = catalog_client.similar_items(["i140"], 3, item_filter="stock > 0", include_items=["i3", "i4", "i199"])
    assert lists.item_ids.tolist() == [["i4", "", ""]]
    assert catalog_client.recommend(["nobody"], 1, include_items=["i0"]).item_names.tolist() == [[""]]


def test_results_and_a_client_that_has_answered_can_be_pickled(catalog_client):
    lists = catalog_client.recommend(["u3"], item_filter="stock = 1")
    copied_client, copied_lists = pickle.loads(pickle.dumps((catalog_client, lists)))
    assert copied_client.recommend(["u3"], item_filter="stock = 1").to_dataframe().equals(copied_lists.to_dataframe())


def test_concurrent_queries_do_not_interfere(client):
    user_ids = client.user_embeddings.ids
    with ThreadPoolExecutor(4) as pool:
        lists = list(pool.map(lambda user_id: client.recommend([user_id]).item_ids[0], user_ids))
    np.testing.assert_array_equal(lists, client.recommend(user_ids).item_ids)


def test_empty_batches_give_empty_results(client):
    for lists in (
        client.recommend([], 3, explain=True),
        client.recommend_from_history([], 3),
        client.similar_items([], 3),
        client.similar_users([], 3),
    ):
        assert lists.scores.shape == (0, 3)


@pytest.mark.parametrize(
    ("method", "arguments", "options", "message"),
    [
        ("recommend_from_history", [["i1", "i2"]], {}, r'wrap the items in another list, as in \[\["105"'),
        ("recommend_from_history", ["i1"], {}, "one list of item ids for each user"),
        ("recommend", [["u1"], 0], {}, "k must be an integer from 1"),
        ("recommend", [["u1"], 2.0], {}, "k must be an integer from 1"),
        ("recommend", [["u1"]], {"histories": [["i1"], ["i2"]]}, "2 lists for 1 users"),
        ("recommend", [["u1"]], {"include_items": "i1"}, "must be a list of item ids"),
        ("recommend", [["u1"]], {"exclude_items": [["i1"], ["i2"]]}, "2 lists for 1 queries"),
        ("recommend", [["u1"]], {"exclude": ["i1"]}, "no option exclude"),
        ("stream", [["u1"]], {"item_filter": "stock > 0"}, "needs a catalogue"),
        ("similar_items", [["i1"]], {"include_seen": True}, "no option include_seen"),
    ],
)
def test_invalid_arguments_are_refused(client, method, arguments, options, message):
    with pytest.raises(InputError, match=message):
        getattr(client, method)(*arguments, **options)


def test_vector_exports_hold_ids_names_and_vectors(catalog_client, tmp_path):
    item_ids, item_vectors = catalog_client.item_embeddings
    directory = catalog_client.export_vectors(tmp_path / "vectors")
    items = pq.read_table(directory / "items.parquet").to_pydict()
    assert (items["item_id"], items["item_name"][1]) == (item_ids.tolist(), "Name of\ti1")
    np.testing.assert_array_equal(items["vector"], item_vectors)
    np.testing.assert_array_equal(
        pq.read_table(directory / "users.parquet")["vector"].to_pylist(), catalog_client.user_embeddings.vectors
    )

    catalog_client.export_vectors(directory, public=True)
    assert [path.name for path in directory.iterdir()] == ["items.parquet"]
    assert "i0" not in pq.read_table(directory / "items.parquet")["item_id"].to_pylist()

    directory = catalog_client.export_projector(tmp_path / "projector")
    labels = pd.read_csv(directory / "labels.tsv", sep="\t")
    assert labels["item_name"][0] == f"Name of {labels['item_id'][0]}"
    expected = item_vectors[catalog_client.ranker.item_ids.get_indices(labels["item_id"])]
    np.testing.assert_allclose(np.loadtxt(directory / "items.tsv"), expected, rtol=1e-5)


def test_an_export_does_not_replace_the_users_directory(client, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for export in (client.export_saved_model, client.export_vectors, client.export_projector):
        with pytest.raises(InputError, match="was not replaced"):
            export(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
