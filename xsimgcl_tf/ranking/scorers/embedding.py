"""The dot product of the user's and the item's trained vectors."""

import numpy as np
import scipy.sparse

from xsimgcl_tf.backend import tf
from xsimgcl_tf.ranking.context import ScorerContext
from xsimgcl_tf.ranking.queries import Queries, Tensors
from xsimgcl_tf.ranking.scorers.base import Scorer
from xsimgcl_tf.storage import Arrays

_SAMPLED_PAIR_COUNT = 50_000


class EmbeddingScorer(Scorer):
    """`length_smoothing`, `degree_exponent` and `neighbour_weight` all act through the norms of the item vectors."""

    name = "embedding"
    feature_names = ("embedding",)
    signal = "collaborative"
    uses_recency = False
    uses_vectors = True

    @classmethod
    def build_arrays(cls, context: ScorerContext) -> Arrays:
        settings, item_vectors = context.settings, context.trained_model.item_vectors
        scales, divisor = np.ones(len(item_vectors), np.float32), 1.0
        if not context.item_vectors_are_scaled:
            if settings.length_smoothing or settings.degree_exponent:
                degrees = np.maximum(context.statistics.item_degrees, 1)
                excess = _compute_log_norm_residuals(item_vectors, degrees)
                log_scales = settings.degree_exponent * np.log(degrees) - settings.length_smoothing * excess
                scales = np.exp(log_scales, dtype=np.float32)
            if settings.neighbour_weight:
                # Item-kNN gives the mean training pair a score of 1, so this sets the ratio of the two scores.
                divisor = settings.neighbour_weight * _compute_mean_pair_score(
                    context.trained_model.user_vectors, item_vectors * scales[:, None], context.interactions.matrix
                )
        return {"item_scales": scales, "divisor": np.array(divisor, np.float32)}

    @classmethod
    def prepare_arrays(cls, arrays: Arrays, context: ScorerContext) -> Arrays:
        vectors = context.trained_model.item_vectors * arrays["item_scales"][:, None] / arrays["divisor"]
        return {"item_vectors": context.pad_items(vectors)}

    @staticmethod
    def compute_scores(queries: Queries, tensors: Tensors, weights: Tensors) -> tf.Tensor:
        user_vectors = queries.user_vectors * weights["embedding"][:, None]
        return tf.matmul(user_vectors, tensors["item_vectors"], transpose_b=True)


def _compute_log_norm_residuals(item_vectors: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Returns `log(norm / (a · degree^b))` for the power law that best fits the items of the training pairs."""
    norms = np.linalg.norm(item_vectors, axis=1)
    weights, log_norms = np.sqrt(degrees) * (norms > 0), np.log(np.where(norms > 0, norms, 1))
    basis = np.stack([np.ones(len(degrees)), np.log(degrees)], axis=1)
    return log_norms - basis @ np.linalg.lstsq(basis * weights[:, None], log_norms * weights, rcond=None)[0]


def _compute_mean_pair_score(
    user_vectors: np.ndarray, item_vectors: np.ndarray, matrix: scipy.sparse.csr_array
) -> float:
    """Returns the mean absolute dot product over evenly spaced pairs of `matrix`."""
    pairs = np.arange(0, matrix.nnz, -(-matrix.nnz // _SAMPLED_PAIR_COUNT))
    users = np.searchsorted(matrix.indptr, pairs, side="right") - 1
    return float(np.abs(np.sum(user_vectors[users] * item_vectors[matrix.indices[pairs]], axis=1)).mean()) or 1.0
