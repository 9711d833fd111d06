"""Index arithmetic with static shapes, for use under XLA."""

import numpy as np

from xsimgcl_tf.backend import add_optimization_barrier, tf

# Variables with this name are derived from the data and never change, so checkpoints omit them.
CONSTANT_VARIABLE_NAME = "data_constant"


def create_constant_variable(values: np.ndarray | tf.Tensor) -> tf.Variable:
    """Stores `values` on the device. XLA receives a variable as an argument, but copies an array into the program."""
    return tf.Variable(values, trainable=False, name=CONSTANT_VARIABLE_NAME)


def create_index_variable(indices: np.ndarray) -> tf.Variable:
    """Stores non-negative `indices` on the device as uint32, because an int32 variable would stay on the host."""
    return create_constant_variable(indices.astype(np.uint32))


def cast_indices(indices: tf.Tensor | tf.Variable) -> tf.Tensor:
    """Converts the content of an index variable to int32, which gathers require."""
    return tf.cast(indices, tf.int32)


def gather_rows(table: tf.Tensor, row_indices: tf.Tensor | None) -> tf.Tensor:
    """Gathers rows `row_indices` of `table` (`[row_count, width]`), or returns `table` if it is None."""
    return table if row_indices is None else tf.gather(table, row_indices)


def find_first_positions(indices: tf.Tensor, bound: int) -> tf.Tensor:
    """Finds where each value first occurs in `indices`. It replaces `tf.unique`, whose shape is dynamic.

    Args:
        indices: int32 `[count]`, each below `bound`.
        bound: The number of possible values.

    Returns:
        int32 `[bound]`: each value's first position, or `count` if it does not occur.
    """
    count = indices.shape[0]
    return tf.minimum(tf.math.unsorted_segment_min(tf.range(count), indices, bound), count)


def count_at_most(
    sorted_values: tf.Tensor, start: tf.Tensor | int, length: tf.Tensor | int, limit: tf.Tensor, max_length: int
) -> tf.Tensor:
    """Counts the values of `sorted_values[start : start + length]` that are at most `limit`, element by element.

    This is an unrolled binary search. XLA's `searchsorted` compares every pair.

    Args:
        sorted_values: `[value_count]`, ascending within each slice.
        start: The slices' offsets, which broadcast with `limit`.
        length: The slices' lengths, which broadcast with `limit`.
        limit: int32 values of any shape.
        max_length: An upper bound of `length`.

    Returns:
        int32 counts with the shape of `limit`.
    """
    count = tf.zeros_like(limit)
    for bit in reversed(range(max_length.bit_length())):
        next_count = count + (1 << bit)
        value = tf.gather(sorted_values, tf.maximum(start + tf.minimum(next_count, length) - 1, 0))
        count = add_optimization_barrier(tf.where((next_count <= length) & (value <= limit), next_count, count))
    return count
