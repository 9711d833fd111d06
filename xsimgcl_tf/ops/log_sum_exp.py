"""The denominator of a softmax loss, computed in tiles together with its gradient."""

from collections.abc import Callable

from xsimgcl_tf.backend import add_optimization_barrier, is_gpu_visible, tf
from xsimgcl_tf.ops.gradients import attach_custom_gradient

# A tile fits a CPU's cache. On a GPU, larger tiles need fewer kernel launches.
_LOGITS_PER_CPU_TILE, _LOGITS_PER_GPU_TILE = 2**22, 2**26
_MIN_TILE_ROWS = 64


def compute_weighted_log_sum_exp(
    anchors: tf.Tensor, candidates: tf.Tensor, weights: tf.Tensor, bias: tf.Tensor | float, logit_bound: float | None
) -> tf.Tensor:
    """Computes `Σ_a weight_a · log Σ_c exp(a·c + bias_c)`.

    Each tile of anchors yields its gradient at once. So memory is bounded, the logits are computed once, and they are
    never the transposed operand of a product, which is four times slower.

    Args:
        anchors: `[anchor_count, width]`.
        candidates: `[candidate_count, width]`.
        weights: `[anchor_count]`. They get no gradient.
        bias: A scalar or `[candidate_count]`. It gets no gradient.
        logit_bound: The largest possible logit, which saves the pass for the maximum, or None.

    Returns:
        A scalar.
    """
    anchor_count, width = anchors.shape
    logits_per_tile = _LOGITS_PER_GPU_TILE if is_gpu_visible() else _LOGITS_PER_CPU_TILE
    tile_count = -(-anchor_count // max(logits_per_tile // candidates.shape[0], _MIN_TILE_ROWS))
    tile_size = -(-anchor_count // tile_count)

    def split_into_tiles(rows: tf.Tensor) -> tf.Tensor:
        padded_rows = tf.pad(rows, [[0, tile_count * tile_size - anchor_count], [0, 0]])
        return tf.reshape(padded_rows, [tile_count, tile_size, -1])

    @attach_custom_gradient
    def compute_total(
        anchors: tf.Tensor, candidates: tf.Tensor
    ) -> tuple[tf.Tensor, Callable[..., tuple[tf.Tensor, ...]]]:
        anchor_tiles, weight_tiles = split_into_tiles(anchors), split_into_tiles(weights[:, None])
        candidates = add_optimization_barrier(candidates)
        transposed_candidates = add_optimization_barrier(tf.transpose(candidates))

        def add_tile(
            tile_index: tf.Tensor, total: tf.Tensor, anchor_gradient: tf.Tensor, candidate_gradient: tf.Tensor
        ) -> tuple[tf.Tensor, ...]:
            tile, tile_weights = tf.gather(anchor_tiles, tile_index), tf.gather(weight_tiles, tile_index)
            logits = add_optimization_barrier(tile) @ transposed_candidates + bias
            shift = tf.reduce_max(logits, axis=1, keepdims=True) if logit_bound is None else logit_bound
            exponentials = add_optimization_barrier(tf.exp(logits - shift))
            sums = tf.maximum(tf.reduce_sum(exponentials, axis=1, keepdims=True), 1e-30)
            scale = tile_weights / sums
            return (
                tile_index + 1,
                total + tf.reduce_sum(tile_weights * (tf.math.log(sums) + shift)),
                tf.tensor_scatter_nd_update(anchor_gradient, [[tile_index]], [(exponentials @ candidates) * scale]),
                candidate_gradient + add_optimization_barrier(tf.transpose(tile * scale)) @ exponentials,
            )

        initial = (tf.constant(0), tf.constant(0.0), tf.zeros_like(anchor_tiles), tf.zeros_like(transposed_candidates))
        _, total, anchor_gradient, candidate_gradient = tf.while_loop(
            lambda tile_index, *_: tile_index < tile_count, add_tile, initial
        )
        anchor_gradient = tf.reshape(anchor_gradient, [-1, width])[:anchor_count]

        def compute_gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            return upstream * anchor_gradient, upstream * tf.transpose(add_optimization_barrier(candidate_gradient))

        return total, compute_gradients

    return compute_total(anchors, candidates)
