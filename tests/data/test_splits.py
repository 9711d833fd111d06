import logging

import numpy as np
import pytest
import scipy.sparse

from tests.support import list_id_pairs, make_clustered_split, make_timed_events
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.partitions import hold_out_pairs, hold_out_period
from xsimgcl_tf.data.splits import SplitSettings, split_events
from xsimgcl_tf.errors import InputError

TRAIN, TEST = make_clustered_split()
UNTIMED = TRAIN.merge(TEST)
USERS, ITEMS, TIMESTAMPS = make_timed_events()
TIMED = Interactions.from_arrays(USERS, ITEMS, times=TIMESTAMPS)


def get_pairs(interactions):
    return set(list_id_pairs(interactions))


def test_given_test_split_leaves_an_eighth_to_validate():
    split = split_events(TRAIN, SplitSettings(), test=TEST)
    assert len(split.train) == len(TRAIN) * 7 / 8 and not split.test_is_held_out
    assert get_pairs(split.valid.interactions) == get_pairs(TRAIN) - get_pairs(split.train)
    assert split.train_and_valid is split.full is TRAIN


def test_log_without_timestamps_is_split_7_1_2():
    split = split_events(UNTIMED, SplitSettings())
    parts = [get_pairs(part) for part in (split.train, split.valid.interactions, split.test.interactions)]
    assert list(map(len, parts)) == [1120, 160, 320] and set.union(*parts) == get_pairs(UNTIMED)
    assert (split.method, split.test_is_held_out) == ("random", True)
    assert get_pairs(split.train_and_valid) == parts[0] | parts[1]


def test_test_pairs_are_never_drawn_from_the_given_validation_pairs():
    valid = TEST.merge(Interactions.from_arrays(["u0"], ["i1"]))
    split = split_events(UNTIMED, SplitSettings(), valid=valid)
    assert split.test.matrix.nnz and not get_pairs(split.test.interactions) & get_pairs(valid)


def test_log_with_timestamps_is_cut_at_two_dates():
    split = split_events(TIMED, SplitSettings())
    assert split.method == "global_time" and split.test_start == np.quantile(TIMESTAMPS, 0.9, method="higher")
    for past, future, start in (
        (split.train, split.valid, split.valid_start),
        (split.train_and_valid, split.test, split.test_start),
    ):
        assert past.events.timestamps.max() < start <= future.interactions.events.timestamps.min()
        assert future.matrix_including_seen.nnz == future.matrix.nnz + future.also_in_train > future.matrix.nnz


def test_ids_and_dislikes_after_the_cutoff_are_not_visible_before_it():
    end = TIMESTAMPS.max()
    ratings = np.append(np.full(len(USERS), 5), [5, 1])
    log = Interactions.from_arrays(
        [*USERS, "late", USERS[0]], [*ITEMS, "new", ITEMS[0]], ratings, [*TIMESTAMPS, end, end + 1]
    )
    split = split_events(log, SplitSettings())
    assert "late" not in split.train_and_valid.user_ids.ids and "new" not in split.train_and_valid.item_ids.ids
    assert (USERS[0], ITEMS[0]) in get_pairs(split.train) - get_pairs(split.full)


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        (Interactions.from_arrays(USERS, ITEMS, times=np.arange(len(USERS)) // 2000), "too coarse"),
        (Interactions.from_arrays(USERS, ITEMS, times=[int(user[1:]) for user in USERS]), "only 0 users return"),
    ],
)
def test_unusable_timestamps_give_a_random_split_and_the_reason(log, reason, caplog):
    with caplog.at_level(logging.INFO, "xsimgcl_tf"):
        assert split_events(log, SplitSettings()).method == "random"
    assert reason in caplog.text


def test_given_test_split_is_validated_by_date_only_if_it_is_later():
    for (train, test), expected in (
        (hold_out_period(TIMED, np.quantile(TIMESTAMPS, 0.9)), "global_time"),
        (hold_out_pairs(TIMED, 0.2, seed=0), "random"),
    ):
        assert split_events(train, SplitSettings(), test=test).method == expected


def test_leave_one_out_tests_the_last_item_and_validates_the_one_before():
    log = Interactions.from_arrays(list("aaaabbbb"), list("wxyzzyxw"), times=[1, 2, 3, 4, 1, 2, 3, 4])
    split = split_events(log, SplitSettings("leave_one_out"))
    assert get_pairs(split.test.interactions) == {("a", "z"), ("b", "w")}
    assert get_pairs(split.valid.interactions) == {("a", "y"), ("b", "x")}


def test_warm_start_with_few_new_events_tests_on_them_and_does_not_validate():
    old, new = hold_out_period(TIMED, TIMESTAMPS.max())
    split = split_events(TIMED, SplitSettings(), pretrained=old)
    assert split.valid is None and get_pairs(split.test.interactions) == get_pairs(new)
    unscorable = split_events(old, SplitSettings(), pretrained=old)
    assert (unscorable.method, unscorable.test) == ("global_time", None)


@pytest.mark.parametrize(
    ("log", "settings", "parts", "message"),
    [
        (Interactions.from_arrays(["a", "b"], [1, 2]), {}, {}, "--epochs=N --test_share=0"),
        (Interactions.from_matrix(scipy.sparse.csr_array([[-1, -1]])), {}, {}, "All 2 pairs are dislikes"),
        (TIMED, {"test_start": 1.6e9}, {"pretrained": TIMED}, "has learnt events from after"),
        (UNTIMED, {"method": "time"}, {}, "needs timestamps"),
        (TIMED, {"test_start": 1.0}, {}, "another --test_start_date"),
        (TIMED, {"test_start": 2e9}, {}, "another --test_start_date"),
        (TIMED, {"method": "random", "test_start": 1.0}, {}, "does not apply to --split=random"),
        (TRAIN, {"test_share": 0.1}, {"test": TEST}, "its own test split"),
        (TIMED, {"method": "global_time"}, {"valid": TEST}, "must follow the validation data"),
    ],
)
def test_impossible_split_is_refused_with_the_remedy(log, settings, parts, message):
    with pytest.raises(InputError, match=message):
        split_events(log, SplitSettings(**settings), **parts)
