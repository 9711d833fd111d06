"""Cosines of the trained vectors, which measure affinity apart from popularity."""

from xsimgcl_tf.backend import tf
from xsimgcl_tf.ranking.context import ScorerContext
from xsimgcl_tf.ranking.queries import Queries, Tensors
from xsimgcl_tf.ranking.scorers.base import Scorer
from xsimgcl_tf.storage import Arrays

# The number of later items at which an item of the history counts half.
_HALF_LIVES = {"latest_cosine": 3, "history_cosine": 20}


class CosineScorer(Scorer):
    """The cosine of an item's vector with the user's, and with two recency-weighted means of the history's vectors."""

    name = "cosine"
    feature_names = ("user_cosine", *_HALF_LIVES)
    signal = "collaborative"

    @classmethod
    def prepare_arrays(cls, arrays: Arrays, context: ScorerContext) -> Arrays:
        return {"unit_vectors": context.unit_item_vectors}

    @staticmethod
    def compute_scores(queries: Queries, tensors: Tensors, weights: Tensors) -> tf.Tensor:
        entry_vectors = tf.gather(tensors["unit_vectors"], queries.entry_items)
        terms = []
        for name, weight in weights.items():
            vectors = queries.user_vectors
            if name in _HALF_LIVES:
                shares = queries.entry_weights * 0.5 ** (queries.entry_ranks / _HALF_LIVES[name])
                vectors = queries.sum_by_query(entry_vectors * shares[:, None])
            terms.append(vectors * (weight * compute_inverse_norms(vectors))[:, None])
        # The features are linear in the item's vector, so they share one matrix product.
        return tf.matmul(tf.add_n(terms), tensors["unit_vectors"], transpose_b=True)


def compute_inverse_norms(vectors: tf.Tensor) -> tf.Tensor:
    """Returns `1 / norm` for each row. It has no gradient, so an explanation divides a cosine between the entries."""
    return tf.stop_gradient(tf.math.rsqrt(tf.reduce_sum(tf.square(vectors), axis=1) + 1e-24))
