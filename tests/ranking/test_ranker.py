import dataclasses
import pickle

import numpy as np
import pytest

from tests.ranking.factories import (
    ITEM_COUNT,
    USER_COUNT,
    build_dense_neighbours,
    make_interactions,
    make_model,
    make_ranker,
)
from xsimgcl_tf import storage
from xsimgcl_tf.config.ranking import RankingSettings
from xsimgcl_tf.errors import InputError
from xsimgcl_tf.ranking.client import StaticRankerClient
from xsimgcl_tf.ranking.ranker import Ranker, build_ranker

USERS = np.arange(1, USER_COUNT)


def test_default_weights_add_item_knn_at_its_relative_weight(ranker):
    pairs = ranker.context.interactions.matrix.toarray()[USERS] > 0
    embedding, item_knn = (ranker.compute_scores(USERS, {name: 1}) for name in ("embedding", "item_knn"))
    assert item_knn[pairs].mean() / np.abs(embedding[pairs]).mean() == pytest.approx(0.4, rel=1e-3)


def test_scores_are_linear_in_the_feature_weights(ranker):
    matrix = ranker.context.interactions.matrix.toarray()[USERS]
    shares = matrix / np.sqrt(matrix.sum(axis=1, keepdims=True))
    expected = -2 * ranker.trained_model.user_vectors[USERS] @ ranker.scaled_item_vectors.T
    expected += 3 * shares @ build_dense_neighbours(ranker.context.statistics.neighbours) + 0.5 * matrix.sum(axis=0)
    actual = ranker.compute_scores(USERS, {"embedding": -2, "item_knn": 3, "user_count": 0.5})
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_scorer_with_zero_weights_is_neither_built_nor_stored():
    ranker = make_ranker(scorer_weights="embedding:1,item_knn:0")
    assert [scorer.name for scorer, _ in ranker.build_program("users").plan.scorers] == ["embedding"]
    assert not any("neighbour" in name for name in ranker.to_arrays()[1])


def test_requests_that_include_seen_items_use_their_own_weights(ranker):
    changed = ranker.replace_weights({"embedding": 1}, {"user_count": 1})
    most_popular = np.argsort(-ranker.context.statistics.item_degrees, kind="stable")[:5]
    assert (changed.rank_users(USERS, 5, include_seen=True)[1] == most_popular).all()
    scores = np.where(
        ranker.context.interactions.seen_matrix.toarray()[USERS],
        -np.inf,
        ranker.compute_scores(USERS, {"embedding": 1}),
    )
    np.testing.assert_array_equal(changed.rank_users(USERS, 1)[1][:, 0], scores.argmax(axis=1))


@pytest.mark.parametrize(("weight", "expected_weight"), [(2, 2), (-2, 1)])
def test_a_query_with_no_history_gets_the_positive_popularity_terms(ranker, weight, expected_weight):
    scores, _ = ranker.replace_weights({"embedding": 1, "user_count": weight}).rank_users(np.array([-1]), 3)
    assert scores.tolist() == [(expected_weight * np.sort(ranker.context.statistics.item_degrees)[:-4:-1]).tolist()]


@pytest.mark.parametrize(
    ("weights", "message"), [("embeding:1", "Use one of: embedding"), ("embedding", "name:weight pairs")]
)
def test_invalid_weights_are_refused(weights, message):
    with pytest.raises(InputError, match=message):
        make_ranker(scorer_weights=weights)


def test_length_smoothing_and_degree_exponent_set_the_item_norms():
    ranker = make_ranker(neighbour_weight=0, length_smoothing=1)
    degrees, norms = ranker.context.statistics.item_degrees, np.linalg.norm(ranker.scaled_item_vectors, axis=1)
    np.testing.assert_allclose(
        np.polyval(np.polyfit(np.log(degrees), np.log(norms), 1), np.log(degrees)), np.log(norms), atol=1e-5
    )
    scaled = make_ranker(neighbour_weight=0, length_smoothing=0, degree_exponent=0.5).scaled_item_vectors
    np.testing.assert_allclose(scaled, ranker.trained_model.item_vectors * np.sqrt(degrees)[:, None], rtol=1e-5)


def test_a_model_with_no_history_formula_gets_a_least_squares_one():
    model = make_model(make_interactions(np.random.default_rng(0).random((200, 50)) < 0.2))
    matrix = model.interactions.matrix
    history_vectors = model.item_vectors[:, ::-1] / np.sqrt(matrix.sum(axis=0))[:, None]
    user_vectors = matrix @ history_vectors / np.sqrt(matrix.sum(axis=1))[:, None]
    ranker = build_ranker(
        dataclasses.replace(model, user_vectors=user_vectors, history_vectors=None), RankingSettings()
    )
    fitted = ranker.context.history_vectors[:50]
    assert np.linalg.norm(fitted - history_vectors) < 0.1 * np.linalg.norm(history_vectors)


def test_stored_pickled_and_prescaled_rankers_give_the_same_lists(ranker, tmp_path):
    expected = ranker.rank_users(USERS, 20)
    storage.write_arrays(tmp_path / "model.npz", *ranker.to_arrays())
    scaled_model = dataclasses.replace(ranker.trained_model, item_vectors=ranker.scaled_item_vectors)
    prescaled = Ranker.from_scaled_vectors(scaled_model, ranker.settings, ranker.context.statistics.neighbours)
    for copy in (
        Ranker.from_arrays(*storage.read_arrays(tmp_path / "model.npz")),
        pickle.loads(pickle.dumps(ranker)),
        pickle.loads(pickle.dumps(prescaled)),
    ):
        np.testing.assert_array_equal(copy.rank_users(USERS, 20), expected)


def test_every_missing_truncated_or_non_finite_array_is_refused(ranker):
    content, arrays = ranker.to_arrays()
    for name in content["array_specs"]:
        damaged_versions = [
            {key: array for key, array in arrays.items() if key != name},
            arrays | {name: arrays[name].ravel()[:-1]},
        ]
        damaged_versions.append(arrays | {name: np.full_like(arrays[name], ITEM_COUNT if "/items" in name else np.nan)})
        for damaged_arrays in damaged_versions:
            with pytest.raises(InputError, match=name.removeprefix("scorers/")):
                Ranker.from_arrays(content, damaged_arrays)


def test_erasing_a_user_equals_building_the_ranker_without_them(ranker):
    only_buyer = ranker.context.interactions.matrix[:, [0]].nonzero()[0].item()
    erased = ranker.erase_users([f"u{only_buyer}", "nobody"])
    assert set(ranker.user_ids.ids) - set(erased.user_ids.ids) == {f"u{only_buyer}"}
    users, items = ranker.user_ids.get_indices(erased.user_ids.ids), ranker.item_ids.get_indices(erased.item_ids.ids)
    model, matrix = erased.trained_model, ranker.context.interactions.matrix.toarray()[users][:, items]
    np.testing.assert_array_equal(
        model.weights["table"], ranker.trained_model.weights["table"][[*users, *(items + USER_COUNT)]]
    )
    np.testing.assert_array_equal(model.weights["table"], np.concatenate([model.user_vectors, model.item_vectors]))
    expected = build_ranker(make_model(make_interactions(matrix > 0)), ranker.settings).context.statistics.neighbours
    np.testing.assert_array_equal(erased.context.statistics.neighbours, expected)
    assert StaticRankerClient(erased).recommend([f"u{only_buyer}", "u30"]).known.tolist() == [False, True]
    with pytest.raises(InputError, match="no interactions"):
        ranker.erase_users(ranker.user_ids.ids)
