"""A normalized graph, `S (A + diag(loop_weights)) S`, stored as the unweighted matrix `A` and the diagonal of `S`."""

import copy
from collections.abc import Callable
from typing import Literal

import numpy as np
import scipy.sparse

from xsimgcl_tf.backend import add_optimization_barrier, tf
from xsimgcl_tf.ops.hashing import derive_key, to_unit_float
from xsimgcl_tf.ops.indexing import create_constant_variable, find_first_positions, gather_rows
from xsimgcl_tf.ops.padded_adjacency import PaddedAdjacency

SelfLoops = Literal["none", "added", "renormalized"]


def build_bipartite_adjacency(matrix: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    """Returns the `[node_count, node_count]` adjacency of a `[user_count, item_count]` matrix, with users first."""
    return scipy.sparse.block_array([[None, matrix], [matrix.T, None]], format="csr")


def _compute_scale(degrees: tf.Tensor) -> tf.Tensor:
    """Returns `[node_count + 1, 1]`. An isolated node gets 1, so the scale can be divided out; padding gets 0."""
    return tf.pad(tf.math.rsqrt(tf.maximum(degrees[:-1], 1.0)), [[0, 1]])[:, None]


class NormalizedGraph(tf.Module):
    """The operator of one hop.

    The tables that it reads and returns are `[node_count + 1, width]`. Their last row is the padding row of zeros.

    Args:
        adjacency: Symmetric, `[node_count, node_count]`. Each stored entry is an edge of weight one.
        self_loops: `none` gives `Ā = D^-½ A D^-½` (Eq. 16), `added` gives `I + Ā` (Eq. 14), and `renormalized`
            gives Kipf's `(D + I)^-½ (A + I) (D + I)^-½`.

    Attributes:
        node_count: The number of nodes.
        scale: `[node_count + 1, 1]`, the diagonal of `S`.
    """

    def __init__(self, adjacency: scipy.sparse.csr_array, self_loops: SelfLoops = "none") -> None:
        super().__init__()
        self.node_count: int = adjacency.shape[0]
        self._adjacency = PaddedAdjacency(adjacency.indptr, adjacency.indices, self.node_count)
        degrees = np.append(np.diff(adjacency.indptr), 0).astype(np.float32) + (self_loops == "renormalized")
        self.scale = create_constant_variable(_compute_scale(degrees))
        weights = {"none": None, "added": np.maximum(degrees, 1), "renormalized": np.ones_like(degrees)}[self_loops]
        self._loop_weights = None if weights is None else create_constant_variable(weights[:, None])

    def multiply(self, table: tf.Tensor, node_indices: tf.Tensor | None = None) -> tf.Tensor:
        """Returns the rows `node_indices` of `(A + diag(loop_weights)) @ table`, or all rows if it is None."""
        adjacency = self._adjacency
        sums = adjacency.multiply(table) if node_indices is None else adjacency.multiply_rows(node_indices, table)
        if self._loop_weights is None:
            return sums
        return sums + gather_rows(self._loop_weights, node_indices) * gather_rows(table, node_indices)

    def multiply_sparse_rows(self, rows: tf.Tensor, node_indices: tf.Tensor) -> tf.Tensor:
        """Returns `multiply` of a table that is zero except for `rows`, which are added at `node_indices`.

        It reads a compact table of only those rows, which stays in the cache.
        """
        positions = add_optimization_barrier(find_first_positions(node_indices, self.node_count + 1))
        compact_table = add_optimization_barrier(
            tf.math.unsorted_segment_sum(rows, tf.gather(positions, node_indices), node_indices.shape[0] + 1)
        )
        sums = self._adjacency.map_indices(lambda _, columns: tf.gather(positions, columns)).multiply(compact_table)
        return sums if self._loop_weights is None else sums + self._loop_weights * tf.gather(compact_table, positions)

    def drop_edges(self, rate: tf.Tensor | float, key: tf.Tensor, renormalize: bool = True) -> "NormalizedGraph":
        """Returns a graph in which each edge is dropped, in both directions, with probability `rate`.

        Args:
            rate: The probability of dropping an edge.
            key: A scalar that selects the edges.
            renormalize: Whether the result is normalized by its own degrees. Otherwise it is scaled so that its
                expected value is this graph.
        """

        def is_edge_kept(source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
            return to_unit_float(derive_key(key, tf.minimum(source, target), tf.maximum(source, target))) >= rate

        return self._filter_edges(is_edge_kept, None if renormalize else self.scale * tf.math.rsqrt(1.0 - rate))

    def drop_nodes(self, rate: float, key: tf.Tensor) -> "NormalizedGraph":
        """Returns a graph, normalized by its own degrees, in which each node is isolated with probability `rate`."""

        def is_node_kept(node_indices: tf.Tensor) -> tf.Tensor:
            return to_unit_float(derive_key(key, node_indices)) >= rate

        return self._filter_edges(lambda source, target: is_node_kept(source) & is_node_kept(target), None)

    def _filter_edges(
        self, is_edge_kept: Callable[[tf.Tensor, tf.Tensor], tf.Tensor], scale: tf.Tensor | None
    ) -> "NormalizedGraph":
        """Replaces dropped edges with padding, so that shapes do not change and nothing is compiled again."""
        graph = copy.copy(self)
        graph._adjacency = self._adjacency.map_indices(
            lambda source, target: tf.where(is_edge_kept(source, target), target, self.node_count)
        )
        if scale is None:
            scale = _compute_scale(graph._adjacency.count_row_entries())
        graph.scale = add_optimization_barrier(scale)
        return graph
