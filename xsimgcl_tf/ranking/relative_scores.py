"""Puts scores from descriptions on the scale of each query's own best known items.

The other scorers' sum has another level and spread for each user, each set of weights and each kind of query. Measured
against the top of the query's own list, one calibrated offset serves them all.
"""

from xsimgcl_tf.backend import tf
from xsimgcl_tf.ranking.candidate_filter import CandidateFilter
from xsimgcl_tf.ranking.queries import Queries
from xsimgcl_tf.ranking.top_k import select_top_k

REFERENCE_COUNT = 40
# If the best scores are all equal, this much of their level keeps the added terms apart in float32.
_MIN_UNIT = 1e-3


def compute_reference_scale(top_scores: tf.Tensor, top_items: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the level and the unit, each `[query_count, 1]`, of lists of `REFERENCE_COUNT` items, padded with -1.

    The level is the mean score. The unit is twice the mean absolute deviation from it.
    """
    is_listed = top_items >= 0

    def compute_means(values: tf.Tensor) -> tf.Tensor:
        counts = tf.reduce_sum(tf.cast(is_listed, tf.float32), axis=1, keepdims=True)
        return tf.reduce_sum(tf.where(is_listed, values, 0.0), axis=1, keepdims=True) / tf.maximum(counts, 1.0)

    levels = compute_means(top_scores)
    return levels, tf.maximum(2 * compute_means(tf.abs(top_scores - levels)), _MIN_UNIT * (tf.abs(levels) + _MIN_UNIT))


def add_relative_scores(
    scores: tf.Tensor, relative_scores: tf.Tensor, is_known: tf.Tensor, queries: Queries, block_size: int
) -> tf.Tensor:
    """Returns `scores + unit · relative_scores`, where a new item starts from the level. Filters have no effect on it.

    Args:
        scores: `[query_count, column_count]`, from the other scorers.
        relative_scores: The same shape, from a content scorer.
        is_known: float32 `[column_count]`, 1 for the items of the training data.
        queries: The batch. A query's own items are not among its references.
        block_size: See `select_top_k`.
    """
    reference_filter = CandidateFilter(queries.entry_queries, queries.entry_items, tf.math.log(is_known))
    references = reference_filter.apply_to(tf.stop_gradient(scores), scores.shape[1])
    levels, units = compute_reference_scale(*select_top_k(references, REFERENCE_COUNT, block_size))
    return tf.where(is_known > 0, scores, levels) + units * relative_scores
