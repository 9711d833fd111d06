"""Accuracy metrics of ranked lists."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import scipy.sparse

from xsimgcl_tf.data.held_out import contains_pairs

MAIN_K = 20
MAIN_METRIC = f"recall@{MAIN_K}"


@dataclasses.dataclass(frozen=True)
class EvaluationResult:
    """The result of scoring lists against held-out pairs.

    Attributes:
        user_indices: `[user_count]`, the users that were scored.
        metrics_by_user: `[user_count]` for each of `recall`, `ndcg`, `precision`, `hit_rate`, `mrr` and `map` at each
            k, with names such as `recall@20`.
        recall_by_item: `[item_count]`: what each item's hits add to Recall@20. It sums to that.
        list_count_by_item: `[item_count]`: the number of top-20 lists that hold each item.
        retrieval_loss: The mean in-batch softmax loss of the vectors on one held-out pair of each of up to 512
            users, if the lists came from a ranker.
    """

    user_indices: np.ndarray
    metrics_by_user: dict[str, np.ndarray]
    recall_by_item: np.ndarray
    list_count_by_item: np.ndarray
    retrieval_loss: float | None = None

    def compute_means(self) -> dict[str, float]:
        """Returns each metric, averaged over users."""
        return {name: float(values.mean(dtype=np.float64)) for name, values in self.metrics_by_user.items()}


class MetricAccumulator:
    """Builds an `EvaluationResult` from lists that arrive in batches.

    Args:
        held_out_matrix: `[user_count, item_count]`, the pairs that the lists should contain.
        top_k: The list lengths to score.
    """

    def __init__(self, held_out_matrix: scipy.sparse.csr_array, top_k: Sequence[int]) -> None:
        self._matrix, self._top_k = held_out_matrix, top_k
        self._user_batches: list[np.ndarray] = []
        self._metric_batches: list[dict[str, np.ndarray]] = []
        self._recall_sums = np.zeros(held_out_matrix.shape[1])
        self._list_counts = np.zeros(held_out_matrix.shape[1], np.int64)

    def add_lists(self, user_indices: np.ndarray, item_indices: np.ndarray) -> None:
        """Scores a batch.

        Args:
            user_indices: `[batch_size]`, users that have a held-out pair.
            item_indices: `[batch_size, max(top_k)]`, best first. An index outside the matrix, such as -1, is a miss.
        """
        item_indices = np.where(item_indices < self._matrix.shape[1], item_indices, -1)
        hits = contains_pairs(self._matrix, np.broadcast_to(user_indices[:, None], item_indices.shape), item_indices)
        relevant_counts = self._matrix.indptr[user_indices + 1] - self._matrix.indptr[user_indices]
        # Hits are few, so the sums run over them and not over the lists.
        hit_rows, hit_positions = np.nonzero(hits)
        hit_numbers = np.arange(len(hit_rows)) - np.searchsorted(hit_rows, hit_rows) + 1
        discounts = 1 / np.log2(np.arange(max(self._top_k)) + 2)

        def sum_over_hits(values: np.ndarray | int, k: int) -> np.ndarray:
            return np.bincount(hit_rows, values * (hit_positions < k), minlength=len(user_indices)).astype(np.float64)

        metrics = {}
        for k in self._top_k:
            hit_counts, ideal_gains = sum_over_hits(1, k), np.cumsum(discounts)[np.minimum(relevant_counts, k) - 1]
            metrics[f"recall@{k}"] = hit_counts / relevant_counts
            metrics[f"ndcg@{k}"] = sum_over_hits(discounts[hit_positions], k) / ideal_gains
            metrics[f"precision@{k}"] = hit_counts / k
            metrics[f"hit_rate@{k}"] = np.minimum(hit_counts, 1)
            metrics[f"mrr@{k}"] = sum_over_hits((hit_numbers == 1) / (hit_positions + 1), k)
            metrics[f"map@{k}"] = sum_over_hits(hit_numbers / (hit_positions + 1), k) / relevant_counts
        self._user_batches.append(user_indices)
        self._metric_batches.append(metrics)

        rows, positions = hit_rows[hit_positions < MAIN_K], hit_positions[hit_positions < MAIN_K]
        np.add.at(self._recall_sums, item_indices[rows, positions], 1 / relevant_counts[rows])
        top_items = item_indices[:, :MAIN_K]
        np.add.at(self._list_counts, top_items[top_items >= 0], 1)

    def compute_result(self) -> EvaluationResult:
        """Returns the metrics of all lists so far, in the order in which they were added."""
        batches, user_indices = self._metric_batches, np.concatenate(self._user_batches)
        metrics_by_user = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
        return EvaluationResult(user_indices, metrics_by_user, self._recall_sums / len(user_indices), self._list_counts)


def is_significant_gain(scores: np.ndarray, reference_scores: np.ndarray, error_count: float = 1.0) -> bool:
    """Returns whether the users' mean gain exceeds `error_count` standard errors. Small data would tune to noise."""
    gains = scores.astype(np.float64) - reference_scores
    return len(gains) > 1 and bool(gains.mean() > error_count * gains.std(ddof=1) / np.sqrt(len(gains)) + 1e-9)
