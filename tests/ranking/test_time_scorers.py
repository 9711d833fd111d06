import numpy as np
import pytest

from tests.ranking.factories import build_dense_neighbours
from tests.timed_logs import build_cluster_model, build_log, sample_rows
from xsimgcl_tf.config.ranking import RankingSettings
from xsimgcl_tf.ranking.candidate_features import compute_candidate_features
from xsimgcl_tf.ranking.client import StaticRankerClient
from xsimgcl_tf.ranking.ranker import Ranker, build_ranker
from xsimgcl_tf.ranking.scorers import CosineItemKnnScorer, CosineScorer, LogItemKnnScorer, RepeatScorer, TrendScorer

_FEATURES = [
    name
    for scorer in (CosineScorer, LogItemKnnScorer, CosineItemKnnScorer, RepeatScorer, TrendScorer)
    for name in scorer.feature_names
]
# u0 has three baskets: {i0, i1}, {i0} and {i2}.
_ROWS = [(0, 0, 1), (0, 1, 1), (1, 1, 2), (0, 0, 3), (1, 3, 4), (2, 3, 4), (2, 2, 5), (0, 2, 6)]


def build_test_ranker(rows, weights):
    return build_ranker(build_cluster_model(build_log(rows)), RankingSettings(scorer_weights=weights, min_buyers=1))


def compute_cosines(vector, ranker):
    items = ranker.trained_model.item_vectors
    return items @ vector / np.linalg.norm(items, axis=1) / np.linalg.norm(vector)


def test_features_equal_a_case_worked_by_hand():
    ranker = build_test_ranker(_ROWS, dict.fromkeys(_FEATURES, 1.0))
    features = compute_candidate_features(ranker, np.array([0]), np.arange(4)[None])
    units, is_seen = ranker.context.unit_item_vectors[:4], np.array([1, 1, 1, 0])
    user_cosines = compute_cosines(ranker.trained_model.user_vectors[0], ranker)
    weight_by_time = 0.5 ** (3 * np.array([0, 6, 5, 4, 2, 1, 0]) / 8)
    # The log has log(2) repeats in 2 log(3) + 2 log(2) chances. i0 and i1 have log(3) + 0 and log(3) + log(2) chances.
    expected_repeats = np.log([3, 6, 1, 2]) * np.log(2) / np.log(36)
    # Every two items have a buyer in common, except for i0 and i3. The users' histories are the rows.
    histories = np.array([[1, 1, 1, 0], [0, 1, 0, 1], [0, 0, 1, 1]])
    similarities = np.exp(8 * units @ units.T) * (histories.T @ histories > 0) * (1 - np.eye(4))
    neighbour_sums = histories @ similarities / np.sqrt(histories.sum(axis=1, keepdims=True))
    expected = {
        "cosine_item_knn": (1 - is_seen) * np.log1p(100 * neighbour_sums[0] / neighbour_sums[histories > 0].mean()),
        "user_cosine": user_cosines,
        "latest_cosine": compute_cosines(0.5 ** (np.array([1, 2, 0]) / 3) @ units[:3], ranker),
        "log_item_knn": (1 - is_seen)
        * np.log1p(10 * build_dense_neighbours(ranker.context.statistics.neighbours)[:3].sum(0) / 3**0.5),
        "buyers": np.log1p(10 * np.array([1, 2, 2, 2])),
        "buyers_3": np.log1p(
            10 * weight_by_time[[[1, 0], [1, 2], [5, 6], [4, 4]]].sum(1, where=[[True, False]] + [[True] * 2] * 3)
        ),
        "sales_3": np.log1p(10 * weight_by_time[[[1, 3], [1, 2], [5, 6], [4, 4]]].sum(1)),
        "repeat": is_seen,
        "repeat_count": np.log1p(10 * np.array([2, 1, 1, 0])),
        "repeat_count_3": np.log1p(10 * np.array([weight_by_time[[1, 3]].sum(), weight_by_time[1], 1, 0])),
        "repeat_share": np.sqrt(np.array([2, 1, 1, 0]) / 4),
        "repeat_age": np.log1p(100 * np.array([4, 6, 0, 0]) / 8),
        "repeat_baskets": np.log(3) * is_seen,
        "repeat_history_length": np.log(4) * is_seen,
        "repeat_item_rate": np.log((3 + np.log([2, 1, 1, 1])) / (3 + expected_repeats)) * is_seen,
        "repeat_sales": np.log(21) * is_seen,
        "repeat_cosine": user_cosines * is_seen,
        "repeat_cosine_by_count": user_cosines * np.log([2, 1, 1, 1]),
        "repeat_sales_by_baskets": np.log(21) * np.log(3) * is_seen,
    }
    for name, values in expected.items():
        np.testing.assert_allclose(features[name][0], values, atol=1e-5, err_msg=name)


def test_score_is_the_weighted_sum_of_the_candidate_features_and_survives_storage():
    weights = {name: np.sin(index + 1) for index, name in enumerate([*_FEATURES, "item_knn", "embedding"])}
    ranker, users = build_test_ranker(sample_rows(day_count=20), weights), np.arange(0, 250, 3)
    scores, items = Ranker.from_arrays(*ranker.to_arrays()).rank_users(users, 30, include_seen=True)
    features = compute_candidate_features(ranker, users, items)
    np.testing.assert_allclose(scores, sum(weights[name] * values for name, values in features.items()), atol=1e-3)


@pytest.mark.parametrize("clusters", [(1, 2), (2, 1)])
def test_latest_items_of_a_history_count_most(clusters):
    client = StaticRankerClient(build_test_ranker(sample_rows(day_count=20), {"latest_cosine": 1.0}))
    known_ids = client.ranker.item_ids.ids
    history = [
        item for cluster in clusters for item in [each for each in known_ids if int(each[1:]) % 5 == cluster][:6]
    ]
    listed_clusters = [int(item[1:]) % 5 for item in client.recommend_from_history([history], 9).item_ids[0]]
    assert np.bincount(listed_clusters).argmax() == clusters[-1]


def test_given_events_count_as_repeats():
    client = StaticRankerClient(build_test_ranker(_ROWS, {"repeat_count_3": 1.0, "buyers": 1e-3}))
    lists = client.recommend(
        ["u0", "u0", "guest"], 1, histories=[[], ["i1", "i1"], ["i3", "i0", "i0", "i1"]], include_seen=True
    )
    assert lists.item_ids[:, 0].tolist() == ["i2", "i1", "i0"]
