import collections
import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xsimgcl_tf.data.event_log import EventLog
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.vocabulary import Vocabulary
from xsimgcl_tf.errors import InputError

PAIRS = st.lists(st.tuples(st.integers(0, 11), st.integers(0, 6)), min_size=1, max_size=60)


def build_interactions(pairs):
    (user_ids, user_indices), (item_ids, item_indices) = map(Vocabulary.encode, zip(*pairs, strict=True))
    return Interactions.from_event_log(EventLog(user_ids, item_ids, user_indices, item_indices))


@given(PAIRS)
def test_pairs_are_distinct_sorted_and_match_the_matrix(format_pairs, pairs):
    interactions = build_interactions(pairs)
    assert format_pairs(interactions) == " ".join(f"{user}>{item}" for user, item in sorted(set(pairs)))
    assert interactions.user_indices.dtype == interactions.item_indices.dtype == np.int32
    np.testing.assert_array_equal(interactions.matrix.nonzero(), (interactions.user_indices, interactions.item_indices))


@given(PAIRS, PAIRS)
def test_merge_equals_reading_both_together(first, second):
    merged = build_interactions(first).merge(build_interactions(second))
    assert merged.compute_fingerprint() == build_interactions(second + first).compute_fingerprint()


@given(PAIRS, st.integers(1, 4))
def test_k_core_matches_repeated_filtering(pairs, k):
    expected = set(pairs)
    for _ in pairs:
        user_degrees, item_degrees = (collections.Counter(pair[side] for pair in expected) for side in (0, 1))
        expected = {(user, item) for user, item in expected if min(user_degrees[user], item_degrees[item]) >= k}
    if expected:
        core = Interactions.of(build_interactions(pairs), k_core=k)
        assert core.compute_fingerprint() == build_interactions(expected).compute_fingerprint()
        assert len(core.events) + core.events.dropped_row_counts.get("k_core", 0) == len(pairs)
    else:
        with pytest.raises(InputError, match="k_core"):
            build_interactions(pairs).filter_k_core(k)


def test_fingerprint_is_the_stored_format_and_ignores_dislikes():
    interactions = Interactions.from_arrays(["b", "a", "c"], ["x", "y", "w"], [5, 4, 1])
    expected = hashlib.sha256(b'[["a", "b"], ["x", "y"]]' + np.array([0, 1, 1, 0], "<i4").tobytes())
    assert interactions.compute_fingerprint() == expected.hexdigest()
