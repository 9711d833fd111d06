import json

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from tests.timed_logs import build_cluster_model, build_log
from xsimgcl_tf.config.ranking import RankingSettings
from xsimgcl_tf.data.splits import SplitSettings, split_events
from xsimgcl_tf.ranking.comparison import compare_results, compare_with_baselines, compute_margin
from xsimgcl_tf.ranking.evaluation import evaluate_ranker
from xsimgcl_tf.ranking.metrics import EvaluationResult
from xsimgcl_tf.ranking.ranker import build_ranker


@given(st.integers(2, 200), st.floats(-0.3, 0.3))
def test_outcome_agrees_with_a_paired_t_test(user_count, shift):
    scores, reference_scores = np.random.default_rng(user_count).random((2, user_count)) + np.array([[shift], [0]])
    comparison = compare_results(
        *(EvaluationResult(None, {"ndcg@20": each}, None, None) for each in (scores, reference_scores))
    )
    low, high = scipy.stats.ttest_rel(scores, reference_scores).confidence_interval()
    assert (comparison["gain"] - comparison["margin"], comparison["gain"] + comparison["margin"]) == pytest.approx(
        (low, high)
    )
    assert comparison["outcome"] == ("better" if low > 0 else "worse" if high < 0 else "level")


def test_one_user_proves_nothing():
    assert compute_margin(np.array([0.5])) == 1


def test_known_users_repeats_and_new_users_are_reported_apart():
    train_rows = [(0, 0, 1), (1, 0, 2), (2, 0, 3), (1, 1, 4), (2, 1, 5), (2, 2, 6)]
    test_rows = [(0, 2, 10), (1, 0, 10), (7, 1, 11), (8, 9, 11)]
    split = split_events(build_log(train_rows + test_rows), SplitSettings(test_start=10, needs_validation=False))
    ranker = build_ranker(build_cluster_model(split.train), RankingSettings(scorer_weights={"buyers": 1.0}))
    metrics = compare_with_baselines(ranker, split, evaluate_ranker(ranker, split.test, (20,)), (20,))
    json.dumps(metrics, allow_nan=False)
    tasks = metrics["comparison"], metrics["comparison_including_seen"], metrics["new_users"]["comparison"]
    assert [task["user_count"] for task in tasks] == [1, 2, 1]
    assert metrics["test"] == metrics["most_popular"] == metrics["baselines"]["best_sellers"]
    assert metrics["test"]["mrr@20"] == metrics["new_users"]["test"]["mrr@20"] == 1 / 2
    assert metrics["test_including_seen"]["mrr@20"] == pytest.approx((1 / 3 + 1) / 2)
    assert list(metrics["baselines_including_seen"]) == ["best_sellers", "recent_best_sellers", "buy_again"]
