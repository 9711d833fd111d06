"""Scores a ranker or a file of lists on events that came after training, beside the baselines and a reference."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from xsimgcl_tf.data.held_out import align_held_out, contains_pairs, find_seen_pairs
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.splits import DatasetSplit
from xsimgcl_tf.data.timestamps import format_timestamp
from xsimgcl_tf.errors import InputError
from xsimgcl_tf.ranking.baselines import evaluate_baselines, get_target_matrix, sample_scored_users
from xsimgcl_tf.ranking.comparison import compare_results, describe_new_users, describe_task
from xsimgcl_tf.ranking.metrics import EvaluationResult, MetricAccumulator
from xsimgcl_tf.ranking.ranker import Ranker
from xsimgcl_tf.ranking.stored_lists import StoredLists
from xsimgcl_tf.summary import format_verdict

_log = logging.getLogger(__name__)

ListSource = Ranker | StoredLists
_LIST_ENTRIES_PER_BATCH = 2**20


def build_later_split(train: Interactions, later: Interactions) -> DatasetSplit:
    """Returns a split that tests on `later`, without the events that `train` already holds.

    Raises:
        InputError: No event remains.
    """
    timestamps, later_timestamps = train.events.timestamps, later.events.timestamps
    if timestamps is not None and later_timestamps is not None:
        end_text, is_early = format_timestamp(timestamps.max()), later_timestamps <= timestamps.max()
        is_trained = is_early & np.append(find_seen_pairs(later, train), False)[later.event_pair_indices]
        if is_trained.all():
            raise InputError(f"The run was trained on every event of --test. Give events from after {end_text}.")
        if is_trained.any():
            _log.info("%s events of --test are in the training data, and are left out.", f"{is_trained.sum():,}")
        if early_count := np.count_nonzero(is_early & ~is_trained & (later_timestamps < timestamps.max())):
            _log.warning(
                "%s events of --test are from before the end of training, %s, so the score overstates the accuracy on "
                "future events.",
                f"{early_count:,}",
                end_text,
            )
        later = Interactions.from_event_log(later.events.select(~is_trained, drop_reason="in_training_data"))
    method = "random" if timestamps is None else "global_time"
    return DatasetSplit(train, None, train, align_held_out(later, train), train, method, test_share=None)


def evaluate_on_later_events(
    split: DatasetSplit, source: ListSource, reference: ListSource | None, top_k: Sequence[int], include_seen: bool
) -> dict[str, Any]:
    """Scores `source`, the baselines and `reference` on the same users and pairs.

    Args:
        split: The result of `build_later_split` for everything that either source was trained on.
        source: The lists to score.
        reference: Lists to compare them with.
        top_k: The list lengths.
        include_seen: Whether a user's own items may be listed, and repeats of them count as hits.

    Returns:
        The entries of `describe_task`, with the suffix `_including_seen` if that is set; `verdict`; `test_pairs`;
        `new_users` for a ranker; and with a reference, its scores under `reference` and `reference_comparison`.

    Raises:
        InputError: No pair can be scored, or a file has no list for any of the scored users.
    """
    assert split.test is not None
    if include_seen and split.test.also_in_train and split.test.matrix_including_seen is None:
        raise InputError(
            "--include_seen needs timestamps in the run and in --test, to tell repeats from trained events."
        )
    matrix, excluded_counts = get_target_matrix(split.test, include_seen), split.test.get_excluded_counts()
    if not matrix.nnz:
        raise InputError(
            "No pair of --test can be scored: {cold_users:,} have an unknown user, {cold_items:,} an unknown item, and "
            "{also_in_train:,} are in the training data. Give later events with the run's ids.".format(
                **excluded_counts
            )
        )
    result = _score_lists(split, source, top_k, include_seen)
    task = describe_task(result, evaluate_baselines(split, top_k, include_seen))
    entries: dict[str, Any] = {"test_pairs": {"scored": matrix.nnz, **excluded_counts}}
    if include_seen:
        entries["test_pairs"]["also_in_train"] = 0
    if reference is not None:
        reference_result = _score_lists(split, reference, top_k, include_seen)
        task["reference"] = reference_result.compute_means()
        entries["reference_comparison"] = compare_results(result, reference_result)
    elif isinstance(source, Ranker) and not include_seen and (new_users := describe_new_users(source, split, top_k)):
        entries["new_users"] = new_users
    entries |= {f"{name}{'_including_seen' * include_seen}": value for name, value in task.items()}
    return entries | {"verdict": format_verdict(entries, "the model" if isinstance(source, Ranker) else "the file")}


def _score_lists(split: DatasetSplit, source: ListSource, top_k: Sequence[int], include_seen: bool) -> EvaluationResult:
    """Scores each user's first items. Unless `include_seen` is set, those in the training data are skipped."""
    assert split.test is not None
    matrix, train, k = get_target_matrix(split.test, include_seen), split.train, max(top_k)
    user_indices, accumulator = sample_scored_users(matrix), MetricAccumulator(matrix, top_k)
    if isinstance(source, Ranker):
        row_users, row_items = _rank_rows(source, train, user_indices, k, include_seen)
    else:
        row_users, row_items = source.reindex_rows(train.user_ids, train.item_ids)
        _check_coverage(user_indices, row_users)
    if not include_seen:
        is_unseen = ~contains_pairs(train.seen_matrix, row_users, row_items)
        row_users, row_items = row_users[is_unseen], row_items[is_unseen]
    order = np.argsort(row_users, kind="stable")
    row_users, row_items = row_users[order], np.append(row_items[order], -1)
    for users in np.array_split(user_indices, -(-len(user_indices) * k // _LIST_ENTRIES_PER_BATCH)):
        starts, ends = (np.searchsorted(row_users, users[:, None] + offset) for offset in (0, 1))
        positions = starts + np.arange(k)
        accumulator.add_lists(users, row_items[np.where(positions < ends, positions, -1)])
    return accumulator.compute_result()


def _rank_rows(
    ranker: Ranker, train: Interactions, user_indices: np.ndarray, k: int, include_seen: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the user and item of each list entry, as indices of `train`, which may hold more than the ranker knows.

    A user's list is longer by the number of items that only `train` knows them to have seen, so that k remain.
    """
    own_indices = ranker.user_ids.get_indices(train.user_ids.ids[user_indices])
    own_counts = np.append(np.diff(ranker.context.interactions.seen_matrix.indptr), 0)[own_indices]
    extra_counts = (np.diff(train.seen_matrix.indptr)[user_indices] - own_counts) * (not include_seen)
    lengths = k * 4 ** np.ceil(np.log2(1 + extra_counts / k) / 2).astype(int)
    item_indices, rows = np.append(train.item_ids.get_indices(ranker.item_ids.ids), -1), []
    for length in np.unique(lengths):
        lists = ranker.rank_users(own_indices[lengths == length], int(length), include_seen)[1]
        rows.append((np.repeat(user_indices[lengths == length], lists.shape[1]), item_indices[lists.ravel()]))
    row_users, row_items = map(np.concatenate, zip(*rows, strict=True))
    return row_users, row_items


def _check_coverage(user_indices: np.ndarray, row_users: np.ndarray) -> None:
    missing_count = np.count_nonzero(~np.isin(user_indices, row_users))
    if missing_count == len(user_indices):
        raise InputError(
            f"The file of lists has none of the {missing_count:,} users to score. Check its user_id column."
        )
    if missing_count:
        _log.warning(
            "%s of the %s scored users have no list, and score 0.", f"{missing_count:,}", f"{len(user_indices):,}"
        )
