"""The paper's evaluation as a TFRS retrieval task: every item is ranked, and seen items are masked."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse

from xsimgcl_tf.backend import tf
from xsimgcl_tf.backend_keras2 import keras, tfrs
from xsimgcl_tf.data.held_out import HeldOutPairs
from xsimgcl_tf.errors import InputError
from xsimgcl_tf.ranking.baselines import get_target_matrix, sample_scored_users
from xsimgcl_tf.ranking.index import RankerIndex
from xsimgcl_tf.ranking.metrics import EvaluationResult, MetricAccumulator
from xsimgcl_tf.ranking.ranker import Ranker
from xsimgcl_tf.ranking.runtime import check_not_forked

_LIST_ENTRIES_PER_CALL = 2**20
# The task's in-batch loss is quadratic in the number of users, so it gets a sample. Its metrics get every user.
_TASK_USER_COUNT = 512

# Applies a function of positions to all of `range(count)`, perhaps in shards on several devices, and joins the results.
MapShards = Callable[[Callable[[np.ndarray], np.ndarray], int], np.ndarray]


def map_single_shard(function: Callable[[np.ndarray], np.ndarray], count: int) -> np.ndarray:
    """The `MapShards` of one device."""
    return function(np.arange(count))


class ListMetrics(keras.layers.Layer):
    """Scores each user's whole list against all their held-out items. `FactorizedTopK` scores one pair at a time.

    It has the interface of `tfrs.metrics.Factorized`, a class that TFRS 0.7.2, the release for macOS, does not have.

    Args:
        index: Ranks users.
        held_out_matrix: `[user_count, item_count]`.
        top_k: The list lengths.
        map_shards: Divides the users between devices.
    """

    def __init__(
        self, index: RankerIndex, held_out_matrix: scipy.sparse.csr_array, top_k: Sequence[int], map_shards: MapShards
    ) -> None:
        super().__init__()
        self._index, self._matrix, self._top_k, self._map_shards = index, held_out_matrix, tuple(top_k), map_shards
        self.reset_states()

    def reset_states(self) -> None:
        self._pair_indices = np.zeros(0, np.int64)

    def update_state(
        self,
        query_embeddings: tf.Tensor,
        true_candidate_embeddings: tf.Tensor,
        true_candidate_ids: tf.Tensor,
        sample_weight: None = None,
    ) -> None:
        """Records a batch. `true_candidate_ids` are indices of held-out pairs, which identify the users too."""
        self.add_pairs(np.asarray(true_candidate_ids))

    def add_pairs(self, pair_indices: np.ndarray) -> None:
        """Records the users of these held-out pairs."""
        self._pair_indices = np.union1d(self._pair_indices, pair_indices)

    def result(self) -> EvaluationResult:
        """Ranks all recorded users. That is several times faster in large calls than batch by batch."""
        user_indices = np.searchsorted(self._matrix.indptr, self._pair_indices, side="right") - 1
        accumulator, k = MetricAccumulator(self._matrix, self._top_k), max(self._top_k)
        for users in np.array_split(user_indices, -(-len(user_indices) * k // _LIST_ENTRIES_PER_CALL)):
            accumulator.add_lists(users, self._rank_in_shards(users, k))
        return accumulator.compute_result()

    def _rank_in_shards(self, users: np.ndarray, k: int) -> np.ndarray:
        return self._map_shards(
            lambda positions: self._index(tf.constant(users[positions]), k=k)[1].numpy(), len(users)
        )


def evaluate_ranker(
    ranker: Ranker,
    held_out: HeldOutPairs,
    top_k: Sequence[int],
    map_shards: MapShards = map_single_shard,
    include_seen: bool = False,
    user_limit: int | None = None,
) -> EvaluationResult:
    """Scores a ranker's lists for the users who have a held-out pair.

    Args:
        ranker: The ranker.
        held_out: Pairs that it was not trained on, in the indices of its training data.
        top_k: The list lengths.
        map_shards: Divides the users between devices.
        include_seen: Whether a user's own items may be listed, and repeats of them count as hits.
        user_limit: Scores at most this many evenly spaced users.

    Raises:
        InputError: No user has a held-out pair.
    """
    check_not_forked()
    matrix = get_target_matrix(held_out, include_seen)
    user_indices = sample_scored_users(matrix, user_limit)
    if not len(user_indices):
        raise InputError(
            f"No held-out pair can be scored: {held_out.get_excluded_counts()}. Evaluate on pairs that the model was "
            "not trained on, of users and items that it was trained on."
        )

    metrics = ListMetrics(RankerIndex(ranker, include_seen=include_seen), matrix, top_k, map_shards)
    task = tfrs.tasks.Retrieval(metrics=metrics)
    is_sampled = np.arange(len(user_indices)) % -(-len(user_indices) // _TASK_USER_COUNT) == 0
    users, pair_indices, model = user_indices[is_sampled], matrix.indptr[user_indices], ranker.trained_model
    item_vectors = _gather_trained_vectors(model.item_vectors, matrix.indices[pair_indices[is_sampled]])
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):  # Keras warns of a softmax over one user.
        loss = task(tf.constant(model.user_vectors[users]), item_vectors, candidate_ids=pair_indices[is_sampled])
    metrics.add_pairs(pair_indices[~is_sampled])
    return dataclasses.replace(metrics.result(), retrieval_loss=float(loss) / len(users))


def _gather_trained_vectors(item_vectors: np.ndarray, item_indices: np.ndarray) -> tf.Tensor:
    """An item that is only in the catalogue gets zeros."""
    is_trained = item_indices < len(item_vectors)
    return tf.constant(item_vectors.take(item_indices, axis=0, mode="clip") * is_trained[:, None])
