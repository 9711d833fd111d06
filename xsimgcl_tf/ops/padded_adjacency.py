"""The product of a 0/1 sparse matrix and a dense table, as gathers over padded index matrices.

A row's first few column indices are its *head*, and the remainder is cut into *chunks*. Both are stored as matrices,
padded with the index of a row of zeros, and XLA fuses one gather per matrix column into a single pass. The sums of a
row's chunks form a smaller sparse product, which is computed the same way. Nothing is scattered, so every pass runs on
all cores and sums in a fixed order.
"""

import copy
import itertools
from collections.abc import Callable

import numpy as np

from xsimgcl_tf.backend import add_optimization_barrier, is_gpu_visible, tf
from xsimgcl_tf.ops.indexing import cast_indices, count_at_most, create_index_variable, find_first_positions

_HEAD_WIDTHS = (1, 2, 4, 8, 12, 16, 24)
_CHUNK_WIDTHS = (4, 8, 16)
# In units of one gathered row: the cost of writing a partial sum and reading it back, and of compiling one more gather.
_PARTIAL_SUM_COST, _GATHER_COMPILE_COST = 8, 2_000
_CHUNKS_PER_ITERATION = 8_192


def _select_widths(row_lengths: np.ndarray) -> tuple[int, int]:
    """Returns the head width and the chunk width with the lowest estimated cost for rows of these lengths."""
    lengths, row_counts = np.unique(row_lengths, return_counts=True)

    def estimate_cost(widths: tuple[int, int]) -> float:
        head_width, chunk_width = widths
        chunk_count = row_counts @ -(-np.maximum(lengths - head_width, 0) // chunk_width)
        level_count = np.log(max(lengths[-1] - head_width, 0) + 1) / np.log(chunk_width)
        return (
            (len(row_lengths) + _GATHER_COMPILE_COST) * head_width
            + chunk_count * (chunk_width + _PARTIAL_SUM_COST)
            + _PARTIAL_SUM_COST * row_counts[lengths > head_width].sum()
            + _GATHER_COMPILE_COST * (chunk_width + 8) * level_count
        )

    return min(itertools.product(_HEAD_WIDTHS, _CHUNK_WIDTHS), key=estimate_cost)


def _build_padded_indices(
    indices: np.ndarray, starts: np.ndarray, ends: np.ndarray, width: int, padding_index: int
) -> np.ndarray:
    """Returns `[len(starts), width]`: `indices[start:end]` for each start, cut or padded to `width`."""
    padded = np.append(indices, padding_index).astype(np.uint32)
    return np.stack([padded[np.where(starts + slot < ends, starts + slot, -1)] for slot in range(width)], axis=1)


def _sum_gathered_rows(table: tf.Tensor, padded_indices: tf.Tensor) -> tf.Tensor:
    # One gather followed by `reduce_sum` is over four times slower.
    return tf.add_n([tf.gather(table, cast_indices(column)) for column in tf.unstack(padded_indices, axis=1)])


class PaddedAdjacency(tf.Module):
    """A 0/1 sparse matrix, laid out for multiplication. An empty row is appended, so a product ends in a row of zeros.

    Args:
        offsets: `[row_count + 1]`, as in CSR: row n has the columns `indices[offsets[n] : offsets[n + 1]]`.
        indices: Column indices, which are row indices of the tables that it multiplies.
        padding_index: The index of the row of zeros in those tables.
    """

    def __init__(self, offsets: np.ndarray, indices: np.ndarray, padding_index: int) -> None:
        super().__init__()
        starts, ends = offsets.astype(np.int64), np.append(offsets[1:], offsets[-1]).astype(np.int64)
        head_width, chunk_width = _select_widths(ends - starts)
        self._padding_index = padding_index
        self._head = create_index_variable(_build_padded_indices(indices, starts, ends, head_width, padding_index))
        self._chunk_adjacency: PaddedAdjacency | None = None
        chunk_counts = -(-np.maximum(ends - starts - head_width, 0) // chunk_width)
        chunk_total, has_chunks = int(chunk_counts.sum()), chunk_counts > 0
        if not chunk_total:
            return
        first_chunks = np.cumsum(chunk_counts) - chunk_counts
        # The appended row gets one chunk of padding, whose sum is the row of zeros of the next level.
        chunk_rows = np.append(np.repeat(np.arange(len(chunk_counts)), chunk_counts), len(chunk_counts) - 1)
        chunk_ranks = np.arange(len(chunk_rows)) - first_chunks[chunk_rows]
        chunk_starts = starts[chunk_rows] + head_width + chunk_width * chunk_ranks
        self._chunks = create_index_variable(
            _build_padded_indices(indices, chunk_starts, ends[chunk_rows], chunk_width, padding_index)
        )
        self._chunk_rows = create_index_variable(chunk_rows)
        self._first_chunks = create_index_variable(first_chunks)
        self._chunk_counts = create_index_variable(chunk_counts)
        self._remainder_rows = create_index_variable(np.where(has_chunks, np.cumsum(has_chunks) - 1, has_chunks.sum()))
        chunk_offsets = np.append(first_chunks[has_chunks], chunk_total)
        self._chunk_adjacency = PaddedAdjacency(chunk_offsets, np.arange(chunk_total), chunk_total)

    def multiply(self, table: tf.Tensor) -> tf.Tensor:
        """Returns the product with `table` (`[column_count + 1, width]`), of shape `[row_count + 1, width]`."""
        sums = _sum_gathered_rows(table, self._head)
        if self._chunk_adjacency is None:
            return sums
        return sums + tf.gather(self._sum_remainders(table), cast_indices(self._remainder_rows))

    def _sum_remainders(self, table: tf.Tensor) -> tf.Tensor:
        """Returns the sum of the chunks of each row that has any, followed by a row of zeros."""
        assert self._chunk_adjacency is not None
        chunk_sums = add_optimization_barrier(_sum_gathered_rows(table, self._chunks))
        return add_optimization_barrier(self._chunk_adjacency.multiply(chunk_sums))

    def multiply_rows(self, row_indices: tf.Tensor, table: tf.Tensor) -> tf.Tensor:
        """Returns the rows `row_indices` (int32 `[count]`, which may repeat) of `multiply(table)`."""
        sums = _sum_gathered_rows(table, tf.gather(self._head, row_indices))
        if self._chunk_adjacency is None:
            return sums
        if is_gpu_visible():
            # XLA blocks the host on each iteration of a loop whose trip count depends on data, so sum all chunks.
            remainder_rows = cast_indices(tf.gather(self._remainder_rows, row_indices))
            return sums + tf.gather(self._sum_remainders(table), remainder_rows)
        return self._add_selected_chunks(sums, row_indices, table)

    def _add_selected_chunks(self, sums: tf.Tensor, row_indices: tf.Tensor, table: tf.Tensor) -> tf.Tensor:
        """Adds the chunks of `row_indices` to their heads' `sums`, a fixed number of chunks per loop iteration."""
        count = row_indices.shape[0]
        first_positions = tf.gather(find_first_positions(row_indices, self._head.shape[0]), row_indices)
        is_first = first_positions == tf.range(count)
        chunk_counts = tf.where(is_first, cast_indices(tf.gather(self._chunk_counts, row_indices)), 0)
        ends = add_optimization_barrier(tf.cumsum(chunk_counts))
        first_chunks = cast_indices(tf.gather(self._first_chunks, row_indices))
        shifts = add_optimization_barrier(first_chunks - (ends - chunk_counts))
        chunks = tf.convert_to_tensor(self._chunks)
        block_size = min(_CHUNKS_PER_ITERATION, chunks.shape[0])

        def add_block(offset: tf.Tensor, sums: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            slots = offset + tf.range(block_size)
            positions = tf.minimum(count_at_most(ends, 0, count, slots, count), count - 1)
            chunk_indices = tf.where(slots < ends[-1], slots + tf.gather(shifts, positions), chunks.shape[0] - 1)
            chunk_sums = _sum_gathered_rows(table, add_optimization_barrier(tf.gather(chunks, chunk_indices)))
            sums = tf.tensor_scatter_nd_add(sums, positions[:, None], add_optimization_barrier(chunk_sums))
            return offset + block_size, sums

        _, sums = tf.while_loop(lambda offset, _: offset < ends[-1], add_block, (tf.constant(0), sums))
        return tf.gather(sums, first_positions)

    def map_indices(self, function: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]) -> "PaddedAdjacency":
        """Returns the same layout with each column index, padding included, replaced by `function(row, column)`."""
        mapped = copy.copy(self)
        head_rows = tf.range(self._head.shape[0])[:, None]
        mapped._head = add_optimization_barrier(function(head_rows, cast_indices(self._head)))
        if self._chunk_adjacency is not None:
            chunk_rows = cast_indices(self._chunk_rows)[:, None]
            mapped._chunks = add_optimization_barrier(function(chunk_rows, cast_indices(self._chunks)))
        return mapped

    def count_row_entries(self) -> tf.Tensor:
        """Returns float32 `[row_count + 1]`: the number of each row's entries that are not padding."""

        def count_entries(padded_indices: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(tf.cast(cast_indices(padded_indices) != self._padding_index, tf.float32), axis=1)

        counts = count_entries(self._head)
        if self._chunk_adjacency is None:
            return counts
        return tf.tensor_scatter_nd_add(counts, cast_indices(self._chunk_rows)[:, None], count_entries(self._chunks))
