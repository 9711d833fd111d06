import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support import list_id_pairs, make_clustered_split
from xsimgcl_tf.data.held_out import align_held_out, find_seen_pairs
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.partitions import hold_out_last_pair, hold_out_latest_pairs, hold_out_pairs

ROWS = st.lists(st.tuples(st.integers(0, 8), st.integers(0, 12), st.integers(0, 5)), min_size=1, max_size=80)


def make_interactions(rows):
    users, items, timestamps = zip(*rows, strict=True)
    return Interactions.from_arrays(users, items, times=timestamps)


def make_users_with_degrees(degrees):
    items = np.concatenate([np.arange(degree) for degree in degrees])
    return Interactions.from_arrays(np.repeat(np.arange(len(degrees)), degrees), items)


def get_timestamps(interactions, user_id):
    events = interactions.events
    return events.timestamps[events.user_ids.ids[events.user_indices] == user_id]


@given(ROWS, st.floats(0.05, 0.95))
def test_random_partition_divides_the_pairs_and_keeps_every_user(rows, share):
    interactions = make_interactions(rows)
    kept, held_out = hold_out_pairs(interactions, share, seed=1)
    assert kept.user_ids == interactions.user_ids
    assert sorted(list_id_pairs(kept) + list_id_pairs(held_out)) == sorted(list_id_pairs(interactions))


@given(ROWS, st.floats(0.05, 0.95))
def test_latest_partition_never_divides_a_basket(rows, share):
    interactions = make_interactions(rows)
    kept, held_out = hold_out_latest_pairs(interactions, share, seed=1)
    assert kept.user_ids == interactions.user_ids
    assert len(kept.events) + len(held_out.events) == len(interactions.events)
    for user_id in held_out.user_ids.ids:
        assert get_timestamps(kept, user_id).max() < get_timestamps(held_out, user_id).min()


def test_leave_one_out_takes_the_last_pair_of_users_with_several():
    kept, held_out = hold_out_last_pair(make_interactions([("a", "x", 3), ("a", "y", 1), ("b", "x", 9)]), seed=0)
    assert list_id_pairs(held_out) == [("a", "x")] and list_id_pairs(kept) == [("a", "y"), ("b", "x")]


def test_share_holds_when_users_have_few_pairs():
    assert len(hold_out_pairs(make_users_with_degrees([2] * 400), 1 / 8, seed=0)[1]) == 100


def test_single_pair_users_do_not_strip_the_other_users():
    _, held_out = hold_out_pairs(make_users_with_degrees([1] * 900 + [8] * 20), 0.2, seed=0)
    assert np.bincount(held_out.user_indices).tolist() == [2] * 20


def test_each_user_gives_about_the_share():
    degrees = [10, 50] * 100
    _, held_out = hold_out_pairs(make_users_with_degrees(degrees), 0.2, seed=0)
    assert np.abs(np.bincount(held_out.user_indices) - 0.2 * np.array(degrees)).max() <= 1
    assert len(held_out.item_ids) == 50


def test_seed_decides_the_partition():
    interactions = make_users_with_degrees([10] * 10)
    first, repeated, other = (hold_out_pairs(interactions, 0.2, seed)[1].compute_fingerprint() for seed in (0, 0, 1))
    assert first == repeated != other


def test_protected_pairs_are_never_held_out():
    old, new = make_clustered_split()
    merged = old.merge(new)
    _, held_out = hold_out_pairs(merged, 0.5, seed=0, protected=find_seen_pairs(merged, old))
    assert set(list_id_pairs(held_out)) <= set(list_id_pairs(new)) and len(held_out) == len(new) // 2


def test_alignment_counts_each_excluded_pair_once():
    train = Interactions.from_arrays(list("aabc"), list("xyyz"))
    aligned = align_held_out(Interactions.from_arrays(list("bbcddb"), list("xyxxww")), train)
    assert aligned.matrix.toarray().tolist() == [[0, 0, 0], [1, 0, 0], [1, 0, 0]]
    assert aligned.get_excluded_counts() == {"cold_users": 2, "cold_items": 1, "also_in_train": 1}
    assert aligned.matrix_including_seen is None


def test_alignment_accepts_an_empty_hold_out():
    kept, held_out = hold_out_pairs(make_users_with_degrees([1, 1]), 0.2, seed=0)
    aligned = align_held_out(held_out, kept)
    assert (aligned.matrix.shape, aligned.matrix.nnz) == ((2, 1), 0)
