"""The lists that need no model: best sellers, recent best sellers and buy again."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from xsimgcl_tf.data.held_out import HeldOutPairs, align_held_out, contains_pairs
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.partitions import hold_out_period
from xsimgcl_tf.data.splits import DatasetSplit
from xsimgcl_tf.data.timeline import POPULARITY_DECAY_RATES, REPEAT_DECAY_RATES, Timeline
from xsimgcl_tf.ranking.metrics import MAIN_K, EvaluationResult, MetricAccumulator

COMPARED_METRIC = f"ndcg@{MAIN_K}"
# Buy again fills a short list with the best sellers at this decay rate.
FILL_DECAY_RATE = 30
_DEFAULT_DECAY_RATES = {"best_sellers": 0, "recent_best_sellers": 30, "buy_again": 3}
_MAX_SELECTION_USER_COUNT = 5000
_LIST_ENTRIES_PER_BATCH = 2**19
_SELECTION_PERIOD_SHARE = 1 / 9


class Baseline(NamedTuple):
    """A baseline with its setting.

    Attributes:
        name: `best_sellers`, `recent_best_sellers` or `buy_again`.
        decay_rate: See `timeline`.
        include_seen: Whether a user's own items may be listed. Popularity then counts repeats too.
    """

    name: str
    decay_rate: int
    include_seen: bool

    def evaluate(
        self, timeline: Timeline, matrix: scipy.sparse.csr_array, user_indices: np.ndarray, top_k: Sequence[int]
    ) -> EvaluationResult:
        """Scores the lists of `user_indices`, made from `timeline`, against the held-out pairs in `matrix`."""
        train, k, accumulator = timeline.interactions, max(top_k), MetricAccumulator(matrix, top_k)
        item_order = self.sort_items(timeline)
        pair_order = _sort_pairs(timeline, self.decay_rate, item_order) if self.name == "buy_again" else None
        # Disliked items are never listed, and buy again lists the user's own items ahead of the others.
        excluded = train.seen_matrix - train.matrix if self.include_seen and pair_order is None else train.seen_matrix
        for users in np.array_split(user_indices, -(-len(user_indices) * k // _LIST_ENTRIES_PER_BATCH)):
            lists = _list_first_items(item_order, excluded, users, k, 2 * k)
            if pair_order is not None:
                lists = _prepend_own_items(lists, train, pair_order, users)
            accumulator.add_lists(users, lists)
        return accumulator.compute_result()

    def sort_items(self, timeline: Timeline) -> np.ndarray:
        """Returns all item indices in the order in which a user with no history gets them."""
        count_items = timeline.count_sales if self.include_seen else timeline.count_buyers
        return np.argsort(-count_items(FILL_DECAY_RATE if self.name == "buy_again" else self.decay_rate), kind="stable")


def get_target_matrix(held_out: HeldOutPairs, include_seen: bool) -> scipy.sparse.csr_array:
    """Returns the held-out pairs that count as hits."""
    has_repeats = include_seen and held_out.matrix_including_seen is not None
    return held_out.matrix_including_seen if has_repeats else held_out.matrix


def sample_scored_users(matrix: scipy.sparse.csr_array, user_limit: int | None = None) -> np.ndarray:
    """Returns the users who have a pair in `matrix`, or `user_limit` evenly spaced ones if there are more."""
    user_indices = np.flatnonzero(np.diff(matrix.indptr))
    if user_limit is None or len(user_indices) <= user_limit:
        return user_indices
    return user_indices[np.linspace(0, len(user_indices) - 1, user_limit).astype(int)]


def select_baselines(
    timeline: Timeline, valid: HeldOutPairs, include_seen: bool, uses_time: bool, user_limit: int
) -> dict[Baseline, EvaluationResult]:
    """Chooses each baseline's decay rate by NDCG@20 on validation pairs.

    Args:
        timeline: The training data.
        valid: The validation pairs, aligned with it.
        include_seen: Whether repeats may be listed. Only then does buy again apply.
        uses_time: Whether the validation pairs follow the training data. Only then do recent best sellers apply.
        user_limit: The maximum number of users to score.

    Returns:
        Each baseline that applies, with its validation result.
    """
    matrix = get_target_matrix(valid, include_seen)
    user_indices, selected = sample_scored_users(matrix, user_limit), {}
    for name, decay_rates in _list_decay_rates(include_seen, uses_time).items():
        candidates = [Baseline(name, decay_rate, include_seen) for decay_rate in decay_rates]
        results = {each: each.evaluate(timeline, matrix, user_indices, (MAIN_K,)) for each in candidates}
        best = max(candidates, key=lambda each: results[each].compute_means()[COMPARED_METRIC])
        selected[best] = results[best]
    return selected


def list_baselines(split: DatasetSplit, include_seen: bool = False) -> list[Baseline]:
    """Returns the baselines that apply to `split`, with decay rates that were chosen without its test data.

    If the split has no validation data, the latest ninth of its training events takes that role.
    """
    train, valid, timestamps = split.train, split.valid, split.train.events.timestamps
    uses_time = split.is_chronological and timestamps is not None
    if valid is None and timestamps is not None and uses_time:
        train, latest = hold_out_period(train, float(np.quantile(timestamps, 1 - _SELECTION_PERIOD_SHARE)))
        valid = align_held_out(latest, train) if len(train) else None
    if not uses_time or valid is None or not get_target_matrix(valid, include_seen).nnz:
        names = _list_decay_rates(include_seen, uses_time)
        return [Baseline(name, _DEFAULT_DECAY_RATES[name] * uses_time, include_seen) for name in names]
    return list(select_baselines(Timeline(train), valid, include_seen, uses_time, _MAX_SELECTION_USER_COUNT))


def evaluate_baselines(
    split: DatasetSplit, top_k: Sequence[int], include_seen: bool = False, user_indices: np.ndarray | None = None
) -> dict[str, EvaluationResult]:
    """Scores the baselines on `split.test`, with lists made from `split.train_and_valid`.

    Args:
        split: A split with test data.
        top_k: The list lengths.
        include_seen: Whether a user's own items may be listed, and repeats of them count as hits.
        user_indices: The users to score. By default, all who have a test pair.

    Returns:
        The result of `best_sellers`, of `recent_best_sellers` if the split is by time, and of `buy_again` if
        `include_seen` is set.
    """
    assert split.test is not None
    timeline, matrix = Timeline(split.train_and_valid), get_target_matrix(split.test, include_seen)
    user_indices = sample_scored_users(matrix) if user_indices is None else user_indices
    baselines = list_baselines(split, include_seen)
    return {baseline.name: baseline.evaluate(timeline, matrix, user_indices, top_k) for baseline in baselines}


def _list_decay_rates(include_seen: bool, uses_time: bool) -> dict[str, Sequence[int]]:
    decay_rates: dict[str, Sequence[int]] = {"best_sellers": (0,)}
    if uses_time:
        decay_rates["recent_best_sellers"] = POPULARITY_DECAY_RATES[1:]
    if include_seen:
        decay_rates["buy_again"] = REPEAT_DECAY_RATES if uses_time else (0,)
    return decay_rates


def _list_first_items(
    item_order: np.ndarray, excluded: scipy.sparse.csr_array, user_indices: np.ndarray, k: int, prefix_length: int
) -> np.ndarray:
    """Returns `[user_count, k]`: each user's first items of `item_order` that are not `excluded`, padded with -1.

    Only a prefix of the order is read. It is extended for the few users who have too many of its items.
    """
    prefix = item_order[:prefix_length]
    is_allowed = ~contains_pairs(excluded, *np.broadcast_arrays(user_indices[:, None], prefix))
    positions = np.cumsum(is_allowed, axis=1) - 1
    rows, columns = np.nonzero(is_allowed & (positions < k))
    lists = np.full((len(user_indices), k), -1)
    lists[rows, positions[rows, columns]] = prefix[columns]
    if prefix_length < len(item_order) and (is_short := lists[:, -1] < 0).any():
        lists[is_short] = _list_first_items(item_order, excluded, user_indices[is_short], k, 4 * prefix_length)
    return lists


def _sort_pairs(timeline: Timeline, decay_rate: int, item_order: np.ndarray) -> np.ndarray:
    """Returns the pair indices by user, then by decayed purchases, most first, and then in `item_order`."""
    train, item_ranks = timeline.interactions, np.argsort(item_order)
    return np.lexsort((item_ranks[train.item_indices], -timeline.count_purchases(decay_rate), train.user_indices))


def _prepend_own_items(
    lists: np.ndarray, train: Interactions, pair_order: np.ndarray, user_indices: np.ndarray
) -> np.ndarray:
    """Puts each user's own items, in `pair_order`, ahead of `lists` (`[user_count, k]`) and keeps the first k."""
    starts, ends = train.matrix.indptr[user_indices, None], train.matrix.indptr[user_indices + 1, None]
    positions = starts + np.arange(lists.shape[1])
    own_items = train.item_indices[pair_order.take(positions, mode="clip")]
    return np.where(positions < ends, own_items, np.take_along_axis(lists, np.maximum(positions - ends, 0), axis=1))
