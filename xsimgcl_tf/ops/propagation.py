"""LightGCN's layers, `E^(l) = Ā E^(l-1)`, at the rows that a loss reads, with their gradient.

Ā is symmetric and noise has no gradient, so the backward pass is the same hops in Horner form and stores no
activations. If few rows are requested, the last forward hop computes only those and the first backward hop reads only
those.
"""

from collections.abc import Callable, Sequence

from xsimgcl_tf.backend import add_optimization_barrier, tf
from xsimgcl_tf.ops.gradients import attach_custom_gradient
from xsimgcl_tf.ops.graph import NormalizedGraph
from xsimgcl_tf.ops.indexing import gather_rows
from xsimgcl_tf.ops.noise import RowTransform, keep_rows


def propagate_table(
    table: tf.Tensor,
    graphs: Sequence[NormalizedGraph],
    node_indices: tf.Tensor | None = None,
    noises: Sequence[RowTransform] = (keep_rows,),
    dropout: RowTransform = keep_rows,
) -> list[list[tf.Tensor]]:
    """Propagates `table` once for each of `noises`. The passes share their first hop and their backward pass.

    Args:
        table: `[node_count, width]`, layer 0.
        graphs: One graph for each hop.
        node_indices: int32 `[count]`, the rows to return, which may repeat. None returns all rows.
        noises: For each pass, a transform that adds noise after each hop. The gradient treats the noise as constant.
        dropout: Multiplies each hop's result by a mask that depends only on the node and the layer.

    Returns:
        For each pass, its layers 0 to L, each `[count, width]`.
    """
    propagator = _Propagator(graphs, node_indices, dropout)
    hop_count = len(graphs)

    def compute_gradient(*output_gradients: tf.Tensor) -> tf.Tensor:
        input_gradient, *hop_gradients = map(tf.convert_to_tensor, output_gradients)
        with tf.name_scope("propagation"):
            summed_gradients = [tf.add_n(hop_gradients[hop::hop_count]) for hop in range(hop_count)]
            return propagator.run_backward([input_gradient, *summed_gradients])[0]

    @attach_custom_gradient
    def compute_layers(table: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., tf.Tensor]]:
        input_rows = tf.identity(gather_rows(table, node_indices))
        return [input_rows, *propagator.run_forward(table, noises)], compute_gradient

    with tf.name_scope("propagation"):
        input_rows, *hop_rows = compute_layers(tf.convert_to_tensor(table))
    return [[input_rows, *hop_rows[index * hop_count : (index + 1) * hop_count]] for index in range(len(noises))]


def compute_layer_gradients(
    graphs: Sequence[NormalizedGraph], node_indices: tf.Tensor | None, output_gradients: Sequence[tf.Tensor]
) -> list[tf.Tensor]:
    """Backpropagates through `propagate_table`.

    Args:
        graphs: One graph for each hop.
        node_indices: As in `propagate_table`.
        output_gradients: A loss's gradient with respect to the returned rows of layers 0 to L, each `[count, width]`.

    Returns:
        The total gradient with respect to each of the layers 0 to L, each `[node_count, width]`.
    """
    return _Propagator(graphs, node_indices, keep_rows).run_backward(output_gradients)


class _Propagator:
    """The hops between layer 0 and the requested rows, in both directions.

    A layer is stored once, already multiplied by the scale of the hop that reads it.
    """

    def __init__(
        self, graphs: Sequence[NormalizedGraph], node_indices: tf.Tensor | None, dropout: RowTransform
    ) -> None:
        self._graphs, self._node_indices, self._dropout = graphs, node_indices, dropout
        self._node_count = graphs[0].node_count
        is_small = node_indices is not None and 2 * node_indices.shape[0] < self._node_count
        self._row_subset = node_indices if is_small else None

    def run_forward(self, table: tf.Tensor, noises: Sequence[RowTransform]) -> list[tf.Tensor]:
        """Returns the requested rows of layers 1 to L of the first pass, then of the next pass, and so on."""
        hop_count, first_graph = len(self._graphs), self._graphs[0]
        scaled_input = add_optimization_barrier(_append_padding_row(table) * first_graph.scale)
        first_sums = first_graph.multiply(scaled_input, self._row_subset if hop_count == 1 else None)
        if len(noises) > 1:
            first_sums = add_optimization_barrier(first_sums)
        outputs = []
        for noise in noises:
            sums = first_sums
            for layer, graph in enumerate(self._graphs, start=1):
                row_subset = self._row_subset if layer == hop_count else None
                rows = self._transform_rows(
                    self._dropout, sums * gather_rows(graph.scale, row_subset), row_subset, layer
                )
                rows = self._transform_rows(noise, rows, row_subset, layer)
                if layer == hop_count:
                    outputs.append(
                        self._gather_output_rows(add_optimization_barrier(rows)) if row_subset is None else rows
                    )
                    break
                next_graph = self._graphs[layer]
                scaled_rows = add_optimization_barrier(rows * next_graph.scale)
                output_rows = self._gather_output_rows(scaled_rows) / self._gather_output_rows(next_graph.scale)
                outputs.append(add_optimization_barrier(output_rows))
                sums = next_graph.multiply(scaled_rows, self._row_subset if layer + 1 == hop_count else None)
        return outputs

    def run_backward(self, output_gradients: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Returns the total gradient of each layer, `[node_count, width]`. XLA computes only those that are used."""
        node_indices, layer_gradients = self._node_indices, []
        carry = None
        for layer in range(len(self._graphs), 0, -1):
            graph = self._graphs[layer - 1]
            rows = output_gradients[layer] if node_indices is not None else _append_padding_row(output_gradients[layer])
            rows = self._transform_rows(self._dropout, rows, node_indices, layer) * gather_rows(
                graph.scale, node_indices
            )
            if carry is None and self._row_subset is not None:
                scaled_gradient = self._add_output_rows(None, rows)
                sums = graph.multiply_sparse_rows(rows, self._row_subset)
            else:
                if carry is not None:
                    carry = self._transform_rows(self._dropout, carry, None, layer) * graph.scale
                scaled_gradient = add_optimization_barrier(self._add_output_rows(carry, rows))
                sums = graph.multiply(scaled_gradient)
            layer_gradients.append(scaled_gradient[:-1] / graph.scale[:-1])
            carry = sums * graph.scale
        assert carry is not None
        input_gradient = add_optimization_barrier(self._add_output_rows(carry[:-1], output_gradients[0]))
        return [input_gradient, *reversed(layer_gradients)]

    def _transform_rows(
        self, transform: RowTransform, rows: tf.Tensor, node_indices: tf.Tensor | None, layer: int
    ) -> tf.Tensor:
        return transform(rows, tf.range(self._node_count + 1) if node_indices is None else node_indices, layer)

    def _gather_output_rows(self, table: tf.Tensor) -> tf.Tensor:
        return table[:-1] if self._node_indices is None else tf.gather(table, self._node_indices)

    def _add_output_rows(self, table: tf.Tensor | None, rows: tf.Tensor) -> tf.Tensor:
        """Adds `rows` to the requested rows of `table`, or of a table of zeros if it is None."""
        if self._node_indices is None:
            return rows if table is None else table + rows
        if table is None:
            table = tf.zeros([self._node_count + 1, rows.shape[1]])
        table, rows = add_optimization_barrier(table), add_optimization_barrier(rows)
        return tf.tensor_scatter_nd_add(table, self._node_indices[:, None], rows)


def _append_padding_row(table: tf.Tensor) -> tf.Tensor:
    return tf.pad(table, [[0, 1], [0, 0]])
