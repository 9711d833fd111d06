"""The item-kNN score: the similarity of an item to the items of the history, from co-purchases."""

from xsimgcl_tf.backend import tf
from xsimgcl_tf.ranking.context import ScorerContext
from xsimgcl_tf.ranking.queries import Queries, Tensors
from xsimgcl_tf.ranking.scorers.base import Scorer, SparseScores
from xsimgcl_tf.storage import Arrays


class ItemKnnScorer(Scorer):
    """`|H|^-½ Σ_H S[h, i]` for a history H and the truncated similarity matrix S of `compute_neighbours`."""

    name = "item_knn"
    feature_names = ("item_knn",)
    signal = "collaborative"
    uses_recency = False

    @classmethod
    def prepare_arrays(cls, arrays: Arrays, context: ScorerContext) -> Arrays:
        return context.neighbour_arrays

    @staticmethod
    def compute_scores(queries: Queries, tensors: Tensors, weights: Tensors) -> SparseScores:
        coefficients = queries.compute_entry_shares() * queries.gather_by_entry(weights["item_knn"])
        return gather_neighbour_scores(queries, tensors, coefficients)


def gather_neighbour_scores(queries: Queries, tensors: Tensors, coefficients: tf.Tensor) -> SparseScores:
    """Returns each entry's row of `ScorerContext.neighbour_arrays`, times `coefficients` (`[entry_count]`)."""
    return SparseScores(
        tf.cast(tf.gather(tensors["neighbour_items"], queries.entry_items), tf.int32),
        tf.gather(tensors["neighbour_weights"], queries.entry_items) * coefficients[:, None],
    )
