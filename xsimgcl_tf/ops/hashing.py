"""Counter-based random numbers: each value is a hash of a key and a position.

A value depends only on what is hashed. So it fuses into the loop that uses it, any row or column can be drawn on its
own, and a resumed or sharded run gets the same numbers as an uninterrupted run on one device.
"""

import zlib

from xsimgcl_tf.backend import add_optimization_barrier, tf


def _xorshift_multiply(bits: tf.Tensor, shift: int, factor: int) -> tf.Tensor:
    return tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, shift)) * tf.constant(factor, tf.uint32)


def _mix_bits(bits: tf.Tensor) -> tf.Tensor:
    """A bijection of uint32 whose high bits depend on every input bit. The constants are Wellons's `lowbias32`."""
    return _xorshift_multiply(_xorshift_multiply(bits, 16, 0x7FEB352D), 15, 0x846CA68B)


def derive_key(key: tf.Tensor | int, *parts: tf.Tensor | int | str) -> tf.Tensor:
    """Derives an independent key from `key` for each value of `parts`.

    Args:
        key: An integer or an integer tensor, of which the low 32 bits count.
        parts: Integers, integer tensors, or strings that name a stream. Tensors broadcast with `key`.

    Returns:
        uint32 hashes of the broadcast shape.
    """
    key = tf.cast(key, tf.uint32)
    for part in parts:
        bits = tf.constant(zlib.crc32(part.encode()), tf.uint32) if isinstance(part, str) else tf.cast(part, tf.uint32)
        combined = tf.bitwise.bitwise_xor(_mix_bits(key + tf.constant(0x9E3779B9, tf.uint32)), bits)
        key = _xorshift_multiply(_mix_bits(combined), 16, 1)
    return key


def to_unit_float(bits: tf.Tensor) -> tf.Tensor:
    """Maps uint32 hashes to float32 values of the same shape, uniform on the open interval (0, 1)."""
    return (tf.cast(tf.cast(tf.bitwise.right_shift(bits, 9), tf.int32), tf.float32) + 0.5) * 2.0**-23


def uniform(key: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    """Draws the given rows and columns of an unbounded matrix of U(0, 1) values.

    Args:
        key: A scalar that selects the matrix.
        rows: Row indices of any shape, such as `batch.nodes`.
        columns: `[column_count]` column indices, such as `batch.column_indices`.

    Returns:
        float32 `[*rows.shape, column_count]`.
    """
    row_keys = add_optimization_barrier(derive_key(key, "row", rows))
    column_keys = add_optimization_barrier(derive_key(key, "column", columns))
    return to_unit_float(_mix_bits(tf.bitwise.bitwise_xor(row_keys[..., None], column_keys)))


def sample_int_below(bits: tf.Tensor, bound: tf.Tensor | int) -> tf.Tensor:
    """Maps uint32 hashes to int32 values, uniform from 0 to `bound - 1`. `bound` broadcasts with `bits`."""
    return tf.cast(tf.bitwise.right_shift(tf.cast(bits, tf.int64) * tf.cast(bound, tf.int64), 32), tf.int32)
