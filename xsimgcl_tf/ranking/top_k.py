"""An exact top-k for wide score matrices."""

import numpy as np

from xsimgcl_tf.backend import tf


def select_top_k(scores: tf.Tensor, k: tf.Tensor | int, block_size: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Selects the highest scores of each row. Ties go to the lower column.

    Args:
        scores: `[query_count, column_count]`, with -inf for items that may not be listed.
        k: The list length.
        block_size: A divisor of `column_count`.

    Returns:
        Scores and columns, each `[query_count, k]`. A list that runs out has the column -1 and, because JSON has no
        infinity, the lowest finite score.
    """
    query_count, column_count = tf.shape(scores)[0], scores.shape[1]
    # The k best items lie in the k blocks with the highest maxima, and a maximum costs far less than a top-k.
    blocks = tf.reshape(scores, [query_count, column_count // block_size, block_size])
    block_count = tf.minimum(k, column_count // block_size)
    unsorted_blocks = tf.math.top_k(tf.reduce_max(blocks, axis=2), block_count).indices
    best_blocks = -tf.math.top_k(-unsorted_blocks, block_count).values
    candidates = tf.reshape(tf.gather(blocks, best_blocks, batch_dims=1), [query_count, block_count * block_size])
    best_scores, positions = tf.math.top_k(candidates, tf.minimum(k, column_count))
    columns = tf.gather(best_blocks, positions // block_size, batch_dims=1) * block_size + positions % block_size
    padding = [[0, 0], [0, tf.maximum(k - column_count, 0)]]
    return (
        tf.pad(tf.maximum(best_scores, tf.float32.min), padding, constant_values=tf.float32.min),
        tf.pad(tf.where(best_scores > -np.inf, columns, -1), padding, constant_values=-1),
    )
