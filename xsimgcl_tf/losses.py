"""BPR, InfoNCE and the penalties on embeddings. They work with either version of Keras, and need static shapes.

A `mask` is float32 `[row_count]`, with 1 for a row that counts and 0 for one that does not. None counts every row.
"""

from xsimgcl_tf.backend import tf
from xsimgcl_tf.ops.indexing import find_first_positions
from xsimgcl_tf.ops.log_sum_exp import compute_weighted_log_sum_exp

# Down to this temperature exp((cosine - 1) / τ) stays well inside float32, so no pass for the maximum is needed.
_MIN_BOUNDED_TEMPERATURE = 0.04


def _resolve_mask(mask: tf.Tensor | None, rows: tf.Tensor) -> tf.Tensor:
    return tf.ones(tf.shape(rows)[:1]) if mask is None else mask


def _count_rows(mask: tf.Tensor) -> tf.Tensor:
    return tf.maximum(tf.reduce_sum(mask), 1.0)


def compute_masked_mean(values: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
    """Returns the mean of the unmasked `values` (`[row_count]`), or 0 if all are masked."""
    mask = _resolve_mask(mask, values)
    return tf.reduce_sum(values * mask) / _count_rows(mask)


def compute_bpr_loss(
    users: tf.Tensor, positive_items: tf.Tensor, negative_items: tf.Tensor, *, mask: tf.Tensor | None = None
) -> tf.Tensor:
    """Computes the BPR loss (Eq. 2) as the mean of `softplus(u·j − u·i)`.

    Args:
        users: `[row_count, width]`, u.
        positive_items: `[row_count, width]`, i.
        negative_items: `[row_count, width]`, j.
        mask: The rows that count.

    Returns:
        A scalar.
    """
    with tf.name_scope("bpr"):
        margins = tf.reduce_sum(users * (negative_items - positive_items), axis=1)
        return compute_masked_mean(tf.math.softplus(margins), mask)


def compute_norm_penalty(*matrices: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
    """Computes `Σ ‖X‖_F / rows(X)`, the penalty of the authors' code, whose norm is not squared.

    Args:
        matrices: Each `[row_count, width]`.
        mask: The rows that count.

    Returns:
        A scalar.
    """
    mask = _resolve_mask(mask, matrices[0])
    squared_norms = [tf.reduce_sum(tf.square(matrix) * mask[:, None]) for matrix in matrices]
    return tf.add_n([tf.sqrt(tf.maximum(squared_norm, 1e-30)) for squared_norm in squared_norms]) / _count_rows(mask)


def compute_squared_penalty(*matrices: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
    """Computes `½ Σ ‖X‖_F² / rows(X)`, the penalty of LightGCN's own paper.

    Args:
        matrices: Each `[row_count, width]`.
        mask: The rows that count.

    Returns:
        A scalar.
    """
    return 0.5 * compute_masked_mean(tf.add_n([tf.reduce_sum(tf.square(matrix), axis=1) for matrix in matrices]), mask)


def normalize_rows(rows: tf.Tensor) -> tf.Tensor:
    """Scales `rows` to unit norm along the last axis. A row of zeros stays zero and gets no gradient."""
    squared_norms = tf.reduce_sum(tf.square(rows), axis=-1, keepdims=True)
    return rows * tf.where(squared_norms > 1e-24, tf.math.rsqrt(tf.maximum(squared_norms, 1e-24)), 0.0)


def compute_info_nce_loss(
    anchors: tf.Tensor,
    positives: tf.Tensor,
    temperature: float,
    mask: tf.Tensor | None = None,
    candidates: tf.Tensor | None = None,
) -> tf.Tensor:
    """Computes InfoNCE (Eq. 3): the mean cross-entropy of each anchor's positive, by cosine over `temperature`.

    Args:
        anchors: `[row_count, width]`.
        positives: `[row_count, width]`.
        temperature: τ.
        mask: Masked rows are neither anchors nor candidates.
        candidates: `[candidate_count, width]`, the softmax's classes, which include the positives. None uses
            `positives`.

    Returns:
        A scalar.
    """
    with tf.name_scope("info_nce"):
        mask = _resolve_mask(mask, anchors)
        anchors, positives = normalize_rows(anchors) / temperature, normalize_rows(positives)
        weights = mask / _count_rows(mask)
        logit_bound = 1 / temperature if temperature >= _MIN_BOUNDED_TEMPERATURE else None
        candidates, bias = (positives, (mask - 1.0) * 1e9) if candidates is None else (normalize_rows(candidates), 0.0)
        log_denominator = compute_weighted_log_sum_exp(anchors, candidates, weights, bias, logit_bound)
        return log_denominator - tf.reduce_sum(weights * tf.reduce_sum(anchors * positives, axis=1))


def compute_distinct_info_nce_loss(
    anchors: tf.Tensor,
    positives: tf.Tensor,
    temperature: float,
    node_indices: tf.Tensor,
    node_range: range,
    mask: tf.Tensor | None = None,
) -> tf.Tensor:
    """Computes InfoNCE over the first row of each distinct node, so that a repeated node is not its own negative.

    Args:
        anchors: `[row_count, width]`.
        positives: `[row_count, width]`.
        temperature: τ.
        node_indices: int32 `[row_count]`, the node of each row.
        node_range: Contains every value of `node_indices`.
        mask: A node counts if its first row is not masked.

    Returns:
        A scalar.
    """
    row_count, mask = node_indices.shape[0], _resolve_mask(mask, anchors)
    offsets = node_indices - node_range.start
    first_positions = find_first_positions(offsets, len(node_range))
    if len(node_range) >= row_count:
        is_first = tf.gather(first_positions, offsets) == tf.range(row_count)
        return compute_info_nce_loss(anchors, positives, temperature, mask * tf.cast(is_first, tf.float32))
    # With fewer nodes than rows, one row for each node gives a smaller matrix of logits.
    positions = tf.minimum(first_positions, row_count - 1)
    node_mask = tf.gather(mask, positions) * tf.cast(first_positions < row_count, tf.float32)
    return compute_info_nce_loss(tf.gather(anchors, positions), tf.gather(positives, positions), temperature, node_mask)
