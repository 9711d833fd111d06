import dataclasses

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from tests.timed_logs import build_log, sample_rows, small_logs
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.splits import SplitSettings, split_events
from xsimgcl_tf.data.timeline import Timeline
from xsimgcl_tf.ranking.baselines import FILL_DECAY_RATE, Baseline, evaluate_baselines, list_baselines
from xsimgcl_tf.ranking.metrics import MetricAccumulator

_BASELINES = [
    Baseline("best_sellers", 0, False),
    Baseline("recent_best_sellers", 10, True),
    Baseline("buy_again", 3, True),
]


@given(small_logs, st.sampled_from(_BASELINES), st.sampled_from([1, 3, 20]))
def test_lists_equal_a_full_sort(rows, baseline, k):
    log = build_log(rows)
    timeline, users = Timeline(log), np.arange(len(log.user_ids))
    matrix = np.random.default_rng(0).random(log.matrix.shape) < 0.4
    matrix[:, 0] = True
    matrix = scipy.sparse.csr_array(matrix.astype(np.float32))
    purchases = log.matrix.copy()
    purchases.data = timeline.count_purchases(baseline.decay_rate) * (baseline.name == "buy_again")
    popularity = {
        "best_sellers": log.matrix.sum(axis=0),
        "recent_best_sellers": timeline.count_sales(10),
        "buy_again": timeline.count_sales(FILL_DECAY_RATE),
    }[baseline.name]
    lists = []
    for user in users:
        order = np.lexsort((-popularity, -purchases.toarray()[user]))
        lists.append(([item for item in order if baseline.include_seen or not log.matrix[user, item]] + [-1] * k)[:k])
    accumulator = MetricAccumulator(matrix, (k,))
    accumulator.add_lists(users, np.array(lists))
    result, expected = baseline.evaluate(timeline, matrix, users, (k,)), accumulator.compute_result()
    assert result.list_count_by_item.tolist() == expected.list_count_by_item.tolist()
    np.testing.assert_array_equal(result.metrics_by_user[f"ndcg@{k}"], expected.metrics_by_user[f"ndcg@{k}"])


@pytest.mark.parametrize("baseline", _BASELINES)
def test_disliked_item_is_never_listed(baseline):
    log = Interactions.from_arrays(list("aabc"), list("xyxx"), ratings=[1, 5, 5, 5], times=[1, 2, 3, 4], min_rating=4)
    matrix = scipy.sparse.csr_array(np.ones(log.matrix.shape, np.float32))
    assert baseline.evaluate(Timeline(log), matrix, np.array([0]), (20,)).list_count_by_item[0] == 0


@pytest.mark.parametrize("needs_validation", [True, False])
def test_decay_rate_follows_the_trend_and_ignores_the_test(needs_validation):
    settings = SplitSettings(needs_validation=needs_validation)
    moving, steady = (split_events(build_log(sample_rows(0, trend, 0)), settings) for trend in (4, 0))
    assert list_baselines(moving)[1].decay_rate > list_baselines(steady)[1].decay_rate
    assert list_baselines(dataclasses.replace(moving, test=None)) == list_baselines(moving)


def test_random_split_has_no_recent_best_sellers():
    split = split_events(build_log(sample_rows()), SplitSettings("random"))
    assert list(evaluate_baselines(split, (20,))) == ["best_sellers"]
