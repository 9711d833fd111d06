import collections
import dataclasses
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xsimgcl_tf.data.event_log import DISLIKE, EventLog
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.vocabulary import Vocabulary
from xsimgcl_tf.errors import InputError

QUANTITIES = st.sampled_from([1, 1, 3, -1, -2, DISLIKE])
ROWS = st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("xyz"), st.integers(0, 3), QUANTITIES), max_size=30)


def build_log(rows):
    columns = [[row[index] for row in rows] for index in range(4)]
    (user_ids, user_indices), (item_ids, item_indices) = map(Vocabulary.encode, columns[:2])
    return EventLog(user_ids, item_ids, user_indices, item_indices, np.float64(columns[2]), np.float32(columns[3]))


def list_rows(log):
    ids = log.user_ids.ids[log.user_indices], log.item_ids.ids[log.item_indices]
    return list(zip(*ids, log.timestamps, log.quantities, strict=True))


@given(ROWS)
def test_pairs_match_a_running_balance(rows):
    balances = collections.defaultdict(float)
    for user, item, _, quantity in sorted(rows, key=lambda row: (row[2], DISLIKE < row[3] < 0)):
        balances[user, item] = max(balances[user, item] + quantity, 0)
    expected = sorted(pair for pair, balance in balances.items() if balance > 0)
    likes = sorted({(user, time, item) for user, item, time, quantity in rows if quantity > 0 < balances[user, item]})

    interactions = Interactions.from_event_log(build_log(rows))
    user_ids, item_ids = interactions.user_ids.ids, interactions.item_ids.ids
    assert list(zip(user_ids[interactions.user_indices], item_ids[interactions.item_indices], strict=True)) == expected
    assert interactions.seen_matrix.nnz == len(expected) + interactions.negative_feedback_count == len(balances)
    assert interactions.event_pair_indices.tolist() == [
        expected.index(row[:2]) if balances[row[:2]] else -1 for row in rows
    ]
    user_indices, item_indices, timestamps = interactions.positive_events
    assert list(zip(user_ids[user_indices], timestamps, item_ids[item_indices], strict=True)) == likes
    assert interactions.first_timestamps.tolist() == [
        min(time for user, time, item in likes if (user, item) == pair) for pair in expected
    ]


@given(ROWS, ROWS)
def test_merge_is_a_multiset_union(earlier_rows, later_rows):
    merged = list_rows(build_log(earlier_rows).merge(build_log(later_rows)))
    assert collections.Counter(merged) == collections.Counter(earlier_rows) | collections.Counter(later_rows)
    assert merged[len(merged) - len(later_rows) :] == later_rows


def test_merge_dates_the_log_that_has_no_timestamps():
    timed = build_log([("a", "x", 10, 2), ("b", "y", 20, 1)])
    untimed = dataclasses.replace(build_log([("a", "x", 0, 1), ("c", "z", 0, 1)]), timestamps=None, quantities=None)
    assert list_rows(untimed.merge(timed)) == [("c", "z", 9, 1), ("a", "x", 10, 2), ("b", "y", 20, 1)]
    assert list_rows(timed.merge(untimed)) == [("a", "x", 10, 2), ("b", "y", 20, 1), ("c", "z", 20, 1)]


def test_select_compacts_the_vocabularies_and_counts_dropped_rows():
    log = build_log([("a", "x", 0, 1), ("b", "y", 1, 1), ("c", "x", 2, 1)])
    selected = log.select(np.array([True, False, True]), drop_reason="test")
    assert (selected.user_ids.ids.tolist(), selected.item_ids.ids.tolist()) == (["a", "c"], ["x"])
    assert selected.dropped_row_counts == {"test": 1}
    assert Interactions.from_event_log(log.select(np.zeros(3, dtype=bool))).matrix.shape == (0, 0)


def test_fingerprint_depends_on_row_order_only_where_it_changes_a_pair():
    rows = [("a", "x", 0, 1), ("b", "y", 1, 1), ("b", "y", 1, DISLIKE)]
    assert build_log(rows).compute_fingerprint() == build_log(rows[1:] + rows[:1]).compute_fingerprint()
    variants = [rows, rows[::-1], *([row, *rows[1:]] for row in [("c", "x", 0, 1), ("a", "x", 2, 1), ("a", "x", 0, 2)])]
    assert len({build_log(variant).compute_fingerprint() for variant in variants}) == len(variants)


@given(ROWS)
def test_arrays_round_trip(rows):
    content, arrays = build_log(rows).to_arrays()
    assert list_rows(EventLog.from_arrays(json.loads(json.dumps(content)), arrays)) == rows


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("user_ids", ["a", "a"]),
        ("event_user_indices", None),
        ("event_item_indices", np.int32([0, 2])),
        ("event_item_indices", np.float32([0, 1])),
        ("event_timestamps", np.float64([0])),
        ("event_timestamps", np.float64([0, np.nan])),
        ("event_quantities", np.float32([1, np.nan])),
    ],
)
def test_corrupt_arrays_are_refused(name, value):
    content, arrays = build_log([("a", "x", 0, 1), ("b", "y", 1, 1)]).to_arrays()
    with pytest.raises(InputError, match="stored"):
        EventLog.from_arrays(content | {name: value}, arrays | {name: value})
