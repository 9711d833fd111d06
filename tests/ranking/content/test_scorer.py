import pickle

import numpy as np
import pyarrow.parquet
import pytest

from tests.ranking.content.factories import (
    ITEM_COUNT,
    KNOWN_COUNT,
    WORDS,
    get_item_numbers,
    make_catalog,
    make_cluster_model,
    make_likes,
)
from xsimgcl_tf.backend import tf
from xsimgcl_tf.config.ranking import RankingSettings
from xsimgcl_tf.errors import InputError
from xsimgcl_tf.ranking import engine
from xsimgcl_tf.ranking.client import StaticRankerClient
from xsimgcl_tf.ranking.ranker import build_ranker
from xsimgcl_tf.ranking.scorers.content import UNCALIBRATED_WEIGHTS

WEIGHTS = UNCALIBRATED_WEIGHTS | {"new_offset": -2.0, "rare_description": 0.1}
USERS, NEW_IDS = np.arange(1, 41), [f"i{index}" for index in range(KNOWN_COUNT, ITEM_COUNT)]
USER_IDS = [f"u{index}" for index in USERS]


def make_client(catalog, **settings):
    """The teapot `i0` has one buyer, who otherwise buys candles."""
    likes = make_likes()[:, :KNOWN_COUNT]
    likes[:, 0] = np.arange(len(likes)) == 1
    settings = RankingSettings(**{"neighbour_weight": 0.3, "content_weights": WEIGHTS} | settings)
    return StaticRankerClient(build_ranker(make_cluster_model(likes), settings, catalog))


@pytest.fixture(scope="module")
def client():
    """`i7` is not in the catalogue, `i249` has no description, and `i245` alone shares a word with `i0`."""
    indices = [index for index in range(ITEM_COUNT) if index != 7]
    special_titles = {0: "teapot zebra", 245: "teapot zebra", 249: ""}
    titles = [special_titles.get(index, f"{WORDS[index % 5]} size{index % 7}") for index in indices]
    return make_client(make_catalog(indices, title=("text", titles)))


def test_new_items_rank_by_the_users_cluster(client):
    items = get_item_numbers(client.recommend(USER_IDS, 5, include_items=NEW_IDS).item_ids)
    assert (items % 5 == USERS[:, None] % 5).all()


def test_new_items_share_the_lists_whatever_the_scale_of_the_other_scores(client):
    lists = client.ranker.rank_users(USERS, 20)[1]
    assert 0.05 < (lists >= KNOWN_COUNT).mean() < 0.6
    rescaled_ranker = client.ranker.replace_weights({"embedding": 1024, "item_knn": 1024})
    np.testing.assert_array_equal(rescaled_ranker.rank_users(USERS, 20)[1], lists)
    assert (client.ranker.hide_new_items().rank_users(USERS, 20)[1] < KNOWN_COUNT).all()


def test_filter_does_not_change_a_new_items_score(client):
    lists = client.recommend(["u3"], 20)
    new_item = next(item for item in lists.item_ids[0] if item in NEW_IDS)
    expected = lists.scores[lists.item_ids == new_item]
    np.testing.assert_allclose(client.recommend(["u3"], 1, include_items=[new_item]).scores[0], expected, rtol=1e-5)


def test_new_item_can_be_a_query_and_part_of_a_history(client):
    for lists in (client.similar_items(["i202"]), client.recommend_from_history([["i202"]])):
        items = get_item_numbers(lists.item_ids)
        assert lists.known.all() and (items % 5 == 2).all() and 202 not in items
    clusters = get_item_numbers(client.recommend_from_history([["i11", "i202"]], 40).item_ids) % 5
    assert {1, 2} <= set(clusters[0])


def test_item_without_a_description_falls_back_on_popularity(client):
    expected = client.recommend_from_history([[]], 5).item_ids
    np.testing.assert_array_equal(client.similar_items(["i249"], 5).item_ids, expected)
    assert (get_item_numbers(client.similar_items(["i7"], 3).item_ids) % 5 == 2).all()


def test_rare_item_and_its_new_variant_do_not_reveal_the_buyers_items(client):
    for lists in (client.similar_items(["i0", "i245"]), client.recommend_from_history([["i0"], ["i245"]])):
        assert (get_item_numbers(lists.item_ids) % 5 == 0).all()
    anchors = client.ranker.to_arrays()[1]
    assert not anchors["scorers/content/anchor_weights"][anchors["scorers/content/anchor_items"] == 0].any()


def test_explanation_of_a_new_item_names_similar_items_of_the_history(client):
    lists = client.recommend_from_history([["i11", "i12"]], 2, include_items=["i201", "i202"], explain=True)
    reasons = dict(zip(lists.item_ids[0], lists.explanation_item_ids[0, :, 0], strict=True))
    assert reasons == {"i201": "i11", "i202": "i12"}


def test_new_items_have_vectors(client, tmp_path):
    ids, vectors = client.item_embeddings
    assert list(ids[KNOWN_COUNT:]) == NEW_IDS
    np.testing.assert_array_equal(vectors[KNOWN_COUNT:-1].argmax(axis=1), np.arange(KNOWN_COUNT, ITEM_COUNT - 1) % 5)
    table = pyarrow.parquet.read_table(client.export_vectors(tmp_path / "vectors", public=True) / "items.parquet")
    assert table["item_id"].to_pylist() == list(ids[1:])


def test_compiled_and_restored_rankers_give_the_same_scores(client, monkeypatch):
    expected = client.ranker.rank_users(USERS, 20)[0]
    monkeypatch.setattr(engine, "MIN_SCORES_TO_COMPILE", 0)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(client.ranker)).rank_users(USERS, 20)[0], expected, rtol=1e-4)


def test_public_saved_model_matches_the_api(client, tmp_path):
    model = tf.saved_model.load(str(client.export_saved_model(tmp_path / "model", public=True)))
    item_ids, histories = ["i202", "i0", "i11"], [["i11", "i202"], ["i245", "i0"]]
    for name, inputs, expected in (
        ("similar_items", item_ids, client.similar_items(item_ids)),
        ("from_history", histories, client.recommend_from_history(histories)),
    ):
        outputs = model.signatures[name](item_id=tf.constant(inputs), k=tf.constant([10] * len(inputs)))
        np.testing.assert_allclose(outputs["score"], expected.scores, rtol=1e-4)
    content = b"".join(path.read_bytes() for path in (tmp_path / "model").rglob("*") if path.is_file())
    for name in ("neighbour_weights", "history_vectors"):
        rows = client.ranker.to_arrays()[1][f"scorers/content/{name}"]
        assert rows[11].tobytes() in content and rows[0].tobytes() not in content


def test_run_without_a_catalog_keeps_its_lists_when_it_is_given_one():
    plain_client = make_client(None, content_weights=None)
    assert "content" not in plain_client.ranker.build_program("items").arrays
    derived_client = plain_client.derive_client(make_catalog())
    np.testing.assert_array_equal(
        derived_client.recommend(USER_IDS).item_ids, plain_client.recommend(USER_IDS).item_ids
    )
    assert get_item_numbers(derived_client.recommend(["u3"], 1, include_items=NEW_IDS).item_ids) % 5 == 3


def test_catalog_without_new_items_adds_nothing_to_a_users_query():
    ranker = make_client(make_catalog(range(KNOWN_COUNT)), content_weights=UNCALIBRATED_WEIGHTS).ranker
    assert "content" not in ranker.build_program("users").arrays
    assert "content" in ranker.build_program("items").arrays


@pytest.mark.parametrize("indices", [range(198, 203), range(300, 303)], ids=["few known", "none known"])
@pytest.mark.parametrize("title", ["", "same"])
def test_degenerate_catalog_gives_finite_scores(indices, title):
    client = make_client(make_catalog(indices, title=("text", [title] * len(indices))))
    assert np.isfinite(client.ranker.compute_scores(USERS[:2], {"embedding": 1} | WEIGHTS)).all()


def test_zero_offset_turns_the_scorer_off():
    assert len(make_client(make_catalog(), content_weights="new_offset:0").ranker.item_ids) == KNOWN_COUNT


@pytest.mark.parametrize("settings", [{"content_weights": "embedding:1"}, {"scorer_weights": "new_history:1"}])
def test_feature_in_the_wrong_setting_is_refused(settings):
    with pytest.raises(InputError, match="--content_weights"):
        make_client(None, **settings)
