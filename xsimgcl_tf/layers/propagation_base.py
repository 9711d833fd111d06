"""The logic of `LightGCNPropagation`, shared by Keras 2 and Keras 3."""

import typing
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from xsimgcl_tf.backend import compile_with_xla, is_inside_xla, tf
from xsimgcl_tf.layers.adjacency import convert_to_adjacency
from xsimgcl_tf.layers.keras_version import validate_keras_version
from xsimgcl_tf.layers.noise_base import NoiseBase
from xsimgcl_tf.ops.gradients import attach_custom_gradient
from xsimgcl_tf.ops.graph import NormalizedGraph, SelfLoops
from xsimgcl_tf.ops.noise import RowTransform, keep_rows
from xsimgcl_tf.ops.propagation import compute_layer_gradients, propagate_table

if TYPE_CHECKING:
    from tf_keras.layers import Layer
else:
    Layer = object


class PropagationBase(Layer):
    """Propagates `[node_count, width]` embeddings over a graph, and returns the mean of the layers or each layer.

    A subclass also inherits from a Keras `Layer`, and sets the class attributes.

    Args:
        adjacency: `Interactions`, or a symmetric `[node_count, node_count]` `tf.SparseTensor` or SciPy sparse matrix
            of ones or of normalized weights. Items are numbered after users. A repeated entry counts once.
        layers: The number of hops, L.
        include_input: Whether the output covers layers 0 to L, or 1 to L.
        noise: A noise layer of this package. In training it is applied after each hop, and the next hop reads the
            noisy result.
        return_layers: Whether to return the list of layers instead of their mean.
        self_loops: `none` for `Ā = D^-½ A D^-½`, `added` for `I + Ā`, or `renormalized` for Kipf's
            `(D + I)^-½ (A + I) (D + I)^-½`.

    Attributes:
        graph: The `NormalizedGraph` of one hop.

    Raises:
        TypeError: `adjacency` has another type, or `noise` is not a noise layer for this version of Keras.
        ValueError: `adjacency` is not square, symmetric and unweighted, or `layers` or `self_loops` is out of range.
    """

    keras_version: ClassVar[int]
    keras_saving: ClassVar[Any]

    def __init__(
        self,
        adjacency: Any,
        layers: int = 3,
        include_input: bool = True,
        noise: NoiseBase | None = None,
        return_layers: bool = False,
        self_loops: SelfLoops = "none",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if layers < 1:
            raise ValueError(f"layers must be at least 1, not {layers}.")
        if self_loops not in typing.get_args(SelfLoops):
            raise ValueError(f"self_loops must be one of {typing.get_args(SelfLoops)}, not {self_loops!r}.")
        if noise is not None and not (isinstance(noise, NoiseBase) and noise.keras_version == self.keras_version):
            raise TypeError(
                f"noise must be one of this package's Keras {self.keras_version} noise layers, "
                f"not {type(noise).__module__}.{type(noise).__name__}."
            )
        self.hop_count, self.include_input, self.noise = layers, include_input, noise
        self.return_layers, self.self_loops = return_layers, self_loops
        self._adjacency_source = adjacency
        self.graph = NormalizedGraph(convert_to_adjacency(adjacency), self_loops)
        self._compiled_forward = compile_with_xla(self._run_forward)
        self._compiled_backward = compile_with_xla(self._run_backward)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        validate_keras_version(type(self).__name__, self.keras_version, (args, kwargs))
        return super().__call__(*args, **kwargs)

    def build(self, input_shape: Any) -> None:
        """Marks the layer as built. Its variables do not depend on `input_shape`, so they already exist."""
        self.built = True

    def call(
        self,
        inputs: tf.Tensor,
        node_indices: tf.Tensor | None = None,
        training: bool | None = None,
        noises: Sequence[RowTransform] | None = None,
        graphs: Sequence[NormalizedGraph] | None = None,
        dropout: RowTransform = keep_rows,
    ) -> Any:
        """Propagates `inputs`.

        Args:
            inputs: `[node_count, width]`, layer 0.
            node_indices: `[count]` integers from 0 to `node_count - 1`, the rows to return. None returns all rows.
                A static `count` is faster, because the last hop then computes only those rows.
            training: Whether the noise layer draws noise.
            noises: Runs one pass for each of these transforms, such as `noise.build_transform(key, width)`, in place of
                the noise layer's next draw. The passes share their first hop and their backward pass.
            graphs: With `noises`, one graph for each hop, such as `graph.drop_edges(rate, key)`.
            dropout: With `noises`, a transform that masks each hop's result.

        Returns:
            The mean of the layers, `[count, width]`, or with `return_layers` the list of layers. With `noises`, a list
            of one such result for each pass.

        Raises:
            ValueError: `inputs` or `node_indices` has the wrong shape, or `graphs` or `dropout` lacks `noises`.
        """
        if noises is None and (graphs is not None or dropout is not keep_rows):
            raise ValueError("graphs and dropout need noises. Pass noises=[keep_rows] for one pass without noise.")
        table, node_indices = self._validate_inputs(inputs, node_indices)
        is_static = node_indices is None or node_indices.shape[0] is not None
        row_subset = node_indices if is_static else None
        if noises is None:
            key = self.noise.generate_key() if training and self.noise is not None else None
            outputs = (self._run_forward if is_inside_xla() else self._run_compiled)(table, row_subset, key)
        else:
            passes = propagate_table(table, graphs or [self.graph] * self.hop_count, row_subset, noises, dropout)
            outputs = [self._select_outputs(layers) for layers in passes]
        return tf.nest.map_structure(
            lambda rows: tf.cast(rows if is_static else tf.gather(rows, node_indices), inputs.dtype), outputs
        )

    def _validate_inputs(self, inputs: tf.Tensor, node_indices: Any) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Returns `inputs` as float32 with a static row count, and `node_indices` as int32."""
        node_count = self.graph.node_count
        if len(inputs.shape) != 2 or inputs.shape[0] not in (None, node_count):
            raise ValueError(f"inputs must have one row for each node, [{node_count}, width], not {inputs.shape}.")
        if node_indices is not None:
            node_indices = tf.cast(node_indices, tf.int32)
            if node_indices.shape.rank != 1:
                raise ValueError(f"node_indices must have shape [count], not {node_indices.shape}.")
        table = tf.convert_to_tensor(inputs)
        return tf.cast(tf.ensure_shape(table, [node_count, None]), tf.float32), node_indices

    def _select_outputs(self, layers: list[tf.Tensor]) -> Any:
        layers = layers if self.include_input else layers[1:]
        return layers if self.return_layers else tf.add_n(layers) / len(layers)

    @tf.autograph.experimental.do_not_convert
    def _run_forward(self, table: tf.Tensor, node_indices: tf.Tensor | None, key: tf.Tensor | None) -> Any:
        noise = keep_rows if key is None or self.noise is None else self.noise.build_transform(key, table.shape[1])
        [layers] = propagate_table(table, [self.graph] * self.hop_count, node_indices, [noise])
        return self._select_outputs(layers)

    def _run_backward(self, output_gradients: list[tf.Tensor], node_indices: tf.Tensor | None) -> tf.Tensor:
        layer_count = self.hop_count + self.include_input
        gradients = output_gradients if self.return_layers else [output_gradients[0] / layer_count] * layer_count
        if not self.include_input:
            gradients = [tf.zeros_like(gradients[0]), *gradients]
        return compute_layer_gradients([self.graph] * self.hop_count, node_indices, gradients)[0]

    @tf.autograph.experimental.do_not_convert
    def _run_compiled(self, table: tf.Tensor, node_indices: tf.Tensor | None, key: tf.Tensor | None) -> Any:
        """Runs each direction as its own XLA program, for a caller that is not compiled."""
        output_shape = [(table if node_indices is None else node_indices).shape[0], table.shape[1]]

        def compute_gradient(*output_gradients: tf.Tensor) -> tf.Tensor:
            gradients = [tf.ensure_shape(tf.convert_to_tensor(gradient), output_shape) for gradient in output_gradients]
            return self._compiled_backward(gradients, node_indices)

        @attach_custom_gradient
        def compute_outputs(table: tf.Tensor) -> tuple[Any, Callable[..., tf.Tensor]]:
            return self._compiled_forward(tf.stop_gradient(table), node_indices, key), compute_gradient

        return compute_outputs(table)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "edges": np.transpose(convert_to_adjacency(self._adjacency_source).nonzero()).tolist(),
            "nodes": self.graph.node_count,
            "layers": self.hop_count,
            "include_input": self.include_input,
            "noise": self.keras_saving.serialize_keras_object(self.noise),
            "return_layers": self.return_layers,
            "self_loops": self.self_loops,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        edges, node_count = np.array(config.pop("edges"), np.int64).reshape(-1, 2), config.pop("nodes")
        config["noise"] = cls.keras_saving.deserialize_keras_object(config.get("noise"))
        return cls(tf.SparseTensor(edges, tf.ones(len(edges)), [node_count, node_count]), **config)
