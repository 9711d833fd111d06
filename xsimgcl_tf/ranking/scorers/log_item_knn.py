"""The item-kNN score on the logarithmic scale of the popularity features."""

from xsimgcl_tf.backend import tf
from xsimgcl_tf.ranking.queries import Queries, Tensors
from xsimgcl_tf.ranking.scorers.base import SparseScores
from xsimgcl_tf.ranking.scorers.item_knn import ItemKnnScorer, gather_neighbour_scores

# The mean training pair has an item-kNN score of 1.
_SCORE_SCALE = 10.0
_OWN_ITEM_TERM = -1e9


class LogItemKnnScorer(ItemKnnScorer):
    """`log(1 + 10 · item_knn)`, and 0 for the items of the history, for which it does not predict repeats."""

    name = "log_item_knn"
    feature_names = ("log_item_knn",)

    @staticmethod
    def compute_scores(queries: Queries, tensors: Tensors, weights: Tensors) -> tf.Tensor:
        return compute_log_neighbour_scores(queries, tensors, _SCORE_SCALE) * weights["log_item_knn"][:, None]


def compute_log_neighbour_scores(queries: Queries, tensors: Tensors, scale: float) -> tf.Tensor:
    """Returns `[query_count, column_count]`: `log(1 + scale · the item-kNN score)`, and 0 for the history's items."""
    items, values = gather_neighbour_scores(queries, tensors, scale * queries.compute_entry_shares())
    terms = SparseScores(
        tf.concat([items, queries.entry_items[:, None]], axis=1),
        tf.pad(values, [[0, 0], [0, 1]], constant_values=_OWN_ITEM_TERM),
    )
    ones = tf.ones([tf.size(queries.history_lengths), tensors["neighbour_items"].shape[0]])
    return tf.math.log(tf.maximum(terms.add_to(ones, queries), 1.0))
