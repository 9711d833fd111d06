"""Transforms of embedding rows that fuse into a hop: noise of a fixed norm (Eqs. 8 and 9), and dropout."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Literal

from xsimgcl_tf.backend import add_optimization_barrier, tf
from xsimgcl_tf.ops import hashing

# Maps rows `[count, width]`, their node indices `[count]` and the layer's index to new rows.
RowTransform = Callable[[tf.Tensor, tf.Tensor, int], tf.Tensor]
NoiseDistribution = Literal["signed", "positive", "gaussian"]


def keep_rows(rows: tf.Tensor, node_indices: tf.Tensor, layer: int) -> tf.Tensor:
    """The identity `RowTransform`: no noise, or no dropout."""
    return rows


@dataclasses.dataclass(frozen=True)
class RandomNoise:
    """A `RowTransform` that adds `radius · w/‖w‖` to each row, with an independent `w` for each key, node and layer.

    Attributes:
        distribution: `signed` is `w ~ U(0,1)` with the row's signs, `positive` is `w ~ U(0,1)`, and `gaussian` is
            `w ~ N(0,1)`.
        radius: ε.
        key: A scalar; see `hashing`.
        width: The width of a complete embedding, over which `w` is normalized.
        column_indices: The columns of the complete embedding that the rows hold.
    """

    distribution: NoiseDistribution
    radius: tf.Tensor | float
    key: tf.Tensor
    width: int
    column_indices: tf.Tensor

    def __call__(self, rows: tf.Tensor, node_indices: tf.Tensor, layer: int) -> tf.Tensor:
        def draw_columns(column_indices: tf.Tensor) -> tf.Tensor:
            values = hashing.uniform(hashing.derive_key(self.key, layer), node_indices, column_indices)
            return tf.math.ndtri(values) if self.distribution == "gaussian" else values

        def sum_squares(start: tf.Tensor | int) -> tf.Tensor:
            squares = add_optimization_barrier(tf.square(draw_columns(start + tf.range(block_width))))
            return add_optimization_barrier(tf.reduce_sum(squares, axis=-1, keepdims=True))

        with tf.name_scope("noise"):
            # Drawing twice, for the norm and for the sum, is cheaper than storing a table of noise.
            block_width = math.gcd(self.width, self.column_indices.shape[0] or self.width)
            squared_norms = sum_squares(0)
            if block_width < self.width:
                # A shard draws the other columns in blocks of its own width, so it never holds a whole table.
                _, squared_norms = tf.while_loop(
                    lambda start, _: start < self.width,
                    lambda start, total: (start + block_width, total + sum_squares(start)),
                    (block_width, squared_norms),
                )
            scale = add_optimization_barrier(self.radius * tf.math.rsqrt(squared_norms))
            noise = draw_columns(self.column_indices) * scale
            return rows + tf.stop_gradient(tf.sign(rows) * noise if self.distribution == "signed" else noise)


@dataclasses.dataclass(frozen=True)
class AdversarialNoise:
    """A `RowTransform` for FGSM, which moves each row by `radius` along the sign of the loss's gradient.

    Attributes:
        radius: ε.
        layer_gradients: The gradient with respect to each of the layers 0 to L, each `[node_count, width]`.
    """

    radius: tf.Tensor | float
    layer_gradients: Sequence[tf.Tensor]

    def __call__(self, rows: tf.Tensor, node_indices: tf.Tensor, layer: int) -> tf.Tensor:
        gradient = self.layer_gradients[layer]
        direction = tf.sign(tf.gather(gradient, tf.minimum(node_indices, gradient.shape[0] - 1)))
        return rows + tf.stop_gradient(self.radius * tf.math.l2_normalize(direction, axis=-1))


@dataclasses.dataclass(frozen=True)
class Dropout:
    """A `RowTransform` that zeroes each value with probability `rate` and scales the others by `1 / (1 - rate)`.

    Attributes:
        rate: The probability of zeroing a value.
        key: A scalar. The same key, node and layer give the same mask.
        column_indices: The columns of the complete embedding that the rows hold.
    """

    rate: float
    key: tf.Tensor
    column_indices: tf.Tensor

    def __call__(self, rows: tf.Tensor, node_indices: tf.Tensor, layer: int) -> tf.Tensor:
        is_kept = hashing.uniform(hashing.derive_key(self.key, layer), node_indices, self.column_indices) >= self.rate
        return rows * tf.where(is_kept, 1 / (1 - self.rate), 0.0)
