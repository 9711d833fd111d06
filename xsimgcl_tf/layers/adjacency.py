"""Converts the graphs that `LightGCNPropagation` accepts to one form."""

from typing import Any

import numpy as np
import scipy.sparse

from xsimgcl_tf.backend import tf
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.ops.graph import build_bipartite_adjacency


def convert_to_adjacency(graph: Any) -> scipy.sparse.csr_array:
    """Returns the symmetric `[node_count, node_count]` matrix with one stored entry for each edge of `graph`.

    Args:
        graph: `Interactions`, or a square `tf.SparseTensor` or SciPy sparse matrix of ones or of `D^-½ A D^-½`.

    Raises:
        TypeError: `graph` has another type.
        ValueError: The matrix is not square, is not symmetric, or has other weights.
    """
    if isinstance(graph, Interactions):
        return build_bipartite_adjacency(graph.matrix)
    if isinstance(graph, tf.SparseTensor):
        shape, values, indices = tuple(graph.dense_shape.numpy().tolist()), graph.values.numpy(), graph.indices.numpy()
    elif scipy.sparse.issparse(graph):
        entries = graph.tocoo()
        shape, values, indices = entries.shape, entries.data, np.stack([entries.row, entries.col], axis=1)
    else:
        raise TypeError(
            f"adjacency must be Interactions, a tf.SparseTensor or a SciPy sparse matrix, not {type(graph).__name__}."
        )
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"adjacency must be square, with items numbered after users, but has shape {shape}.")
    (rows, columns), values = indices[values != 0].T, values[values != 0]
    adjacency = scipy.sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)
    if (adjacency != adjacency.T).nnz:
        raise ValueError("adjacency must be symmetric: give each edge in both directions.")
    degrees = np.diff(adjacency.indptr).astype(np.float64)
    if not (np.all(values == 1) or np.allclose(values, (degrees[rows] * degrees[columns]) ** -0.5, rtol=1e-3)):
        raise ValueError("Edges have no weights: adjacency must hold ones, or the values of D^-½ A D^-½.")
    return adjacency
