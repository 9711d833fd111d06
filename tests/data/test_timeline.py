import numpy as np
from hypothesis import given

from tests.timed_logs import build_log, get_id_numbers, small_logs
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.timeline import Timeline


@given(small_logs)
def test_decayed_counts_equal_their_definitions(rows):
    log = build_log(rows)
    timeline, users, items = Timeline(log), get_id_numbers(log.user_ids), get_id_numbers(log.item_ids)
    weights_by_pair = {}
    for user, item, time in sorted(rows, key=lambda row: row[2]):
        age = sum(row[2] > time for row in rows) / len(rows)
        weights_by_pair.setdefault((user, item), []).append(0.5 ** (3 * age))
    pair_weights = [
        weights_by_pair[pair] for pair in zip(users[log.user_indices], items[log.item_indices], strict=True)
    ]
    purchases, first_weights = list(map(sum, pair_weights)), [weights[0] for weights in pair_weights]
    np.testing.assert_allclose(timeline.count_purchases(3), purchases, rtol=1e-5)
    np.testing.assert_allclose(timeline.count_sales(3), np.bincount(log.item_indices, purchases), rtol=1e-5)
    np.testing.assert_allclose(timeline.count_buyers(3), np.bincount(log.item_indices, first_weights), rtol=1e-5)


@given(small_logs)
def test_later_basket_counts_are_the_users_distinct_later_timestamps(rows):
    log = build_log(rows)
    user_indices, _, timestamps = log.positive_events
    expected = [
        len(set(timestamps[(user_indices == user) & (timestamps > time)]))
        for user, time in zip(user_indices, timestamps, strict=True)
    ]
    assert Timeline(log).later_basket_counts.tolist() == expected


def test_counts_do_not_decay_without_timestamps():
    timeline = Timeline(Interactions.from_arrays(["a", "b", "b"], ["x", "x", "y"]))
    assert timeline.count_buyers(100).tolist() == timeline.count_sales(0).tolist() == [2, 1]
