"""Scores a ranker on the held-out pairs of items that it was not trained on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from xsimgcl_tf.data.held_out import HeldOutPairs
from xsimgcl_tf.data.interactions import Interactions, build_pair_matrix
from xsimgcl_tf.data.vocabulary import Vocabulary
from xsimgcl_tf.ranking.baselines import sample_scored_users
from xsimgcl_tf.ranking.metrics import MAIN_K, EvaluationResult, MetricAccumulator
from xsimgcl_tf.ranking.ranker import Ranker
from xsimgcl_tf.ranking.request import RecommendationRequest

_MAX_USER_COUNT = 20_000


def evaluate_cold_items(ranker: Ranker, held_out: HeldOutPairs, top_k: Sequence[int]) -> dict[str, Any] | None:
    """Returns the entry `cold_items` of `metrics.json`, or None if no known user has a pair with a new item.

    `docs/guides/new-items.md` defines its fields.
    """
    cold_pairs = align_cold_pairs(held_out.interactions, ranker.context.interactions, ranker.item_ids)
    if not cold_pairs.nnz:
        return None
    cold_items, user_indices = np.unique(cold_pairs.indices), sample_scored_users(cold_pairs, _MAX_USER_COUNT)
    lists = rank_allowed_items(ranker, user_indices, cold_items, max(top_k))[1]
    all_pairs = join_pairs(held_out, cold_pairs)
    all_users = sample_scored_users(all_pairs, _MAX_USER_COUNT)
    with_new, without_new = (
        score_lists(all_pairs, all_users, each.rank_users(all_users, max(top_k))[1], top_k)
        for each in (ranker, ranker.hide_new_items())
    )
    list_counts = with_new.list_count_by_item
    return {
        "item_count": len(cold_items),
        "pair_count": cold_pairs.nnz,
        "user_count": len(user_indices),
        "test": score_lists(cold_pairs, user_indices, lists, top_k).compute_means(),
        f"random_recall@{MAIN_K}": min(MAIN_K / len(cold_items), 1.0),
        "joint_test": with_new.compute_means(),
        "joint_test_without_new_items": without_new.compute_means(),
        f"list_share@{MAIN_K}": float(list_counts[held_out.matrix.shape[1] :].sum() / max(list_counts.sum(), 1)),
    }


def align_cold_pairs(held_out: Interactions, train: Interactions, item_ids: Vocabulary) -> scipy.sparse.csr_array:
    """Returns `[user_count, len(item_ids)]`: the pairs of `train`'s users with the `item_ids` that `train` lacks."""
    held_out_ids = held_out.item_ids.ids
    item_indices = np.where(train.item_ids.get_indices(held_out_ids) < 0, item_ids.get_indices(held_out_ids), -1)
    users, items = (
        train.user_ids.get_indices(held_out.user_ids.ids)[held_out.user_indices],
        item_indices[held_out.item_indices],
    )
    is_cold = (users >= 0) & (items >= 0)
    return build_pair_matrix(users[is_cold], items[is_cold], (len(train.user_ids), len(item_ids)))


def join_pairs(held_out: HeldOutPairs, cold_pairs: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    """Returns the pairs of known and of new items together, in the shape of `cold_pairs`."""
    return scipy.sparse.hstack([held_out.matrix, cold_pairs[:, held_out.matrix.shape[1] :]], format="csr")


def rank_allowed_items(
    ranker: Ranker, user_indices: np.ndarray, allowed_items: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """`Ranker.rank_users` among `allowed_items`, which is not empty."""
    request = RecommendationRequest(
        user_indices.astype(np.int32),
        np.zeros(len(user_indices), bool),
        included_items=allowed_items[None].astype(np.int32),
    )
    return ranker.get_engine("users").rank(request, k)


def score_lists(
    matrix: scipy.sparse.csr_array, user_indices: np.ndarray, item_indices: np.ndarray, top_k: Sequence[int]
) -> EvaluationResult:
    """Scores the lists `item_indices`, `[user_count, max(top_k)]`, against the pairs in `matrix`."""
    accumulator = MetricAccumulator(matrix, top_k)
    accumulator.add_lists(user_indices, item_indices)
    return accumulator.compute_result()
