"""Kipf and Welling's graph convolution, with and without noise-based contrast (Table VII)."""

from typing import Any, ClassVar

from xsimgcl_tf.backend import tf
from xsimgcl_tf.config.model import BPR_DEFAULTS, NOISE_CONTRAST_DEFAULTS
from xsimgcl_tf.layers.propagation import LightGCNPropagation
from xsimgcl_tf.models.base import GraphModel
from xsimgcl_tf.models.batch import Batch
from xsimgcl_tf.models.initializers import sample_xavier_uniform
from xsimgcl_tf.models.trainable import Losses, Views
from xsimgcl_tf.ops.indexing import gather_rows
from xsimgcl_tf.ops.noise import RowTransform, keep_rows


class GCN(GraphModel):
    """`BPR + R(u, i)` on the mean of layers 0 to L, where `E^(l) = tanh(Â E^(l-1) W^(l))` and Â has self-loops."""

    table_count = 14
    defaults: ClassVar[dict[str, Any]] = {**BPR_DEFAULTS, "layers": 2}

    def create_propagation(self) -> LightGCNPropagation:
        # One hop, because a weight matrix and a non-linearity follow each.
        return LightGCNPropagation(
            self.interactions, layers=1, return_layers=True, self_loops="renormalized", name="propagation"
        )

    def create(self) -> None:
        shape = (self.settings.embedding_size,) * 2
        self.kernels = [
            self.weight(f"kernel{hop}", shape, lambda rng: sample_xavier_uniform(shape, rng))
            for hop in range(self.settings.layers)
        ]

    def _convolve(self, nodes: tf.Tensor | None, noise: RowTransform = keep_rows) -> list[tf.Tensor]:
        """Returns layers 0 to L for `nodes`, or for all nodes if it is None."""
        rows, layers = self.table, [gather_rows(self.table, nodes)]
        for layer, kernel in enumerate(self.kernels, start=1):
            is_last = layer == len(self.kernels)
            row_subset = nodes if is_last else None
            [[_, propagated]] = self.propagation(rows, row_subset, noises=[keep_rows])
            node_indices = tf.range(self.propagation.graph.node_count) if row_subset is None else row_subset
            rows = noise(tf.tanh(propagated @ kernel), node_indices, layer)
            layers.append(rows if is_last else gather_rows(rows, nodes))
        return layers

    def views(self, batch: Batch) -> Views:
        layers = self._convolve(batch.nodes, self.noise(batch))
        return {"final": self.final(layers), "first": layers[1]}

    def loss_terms(self, views: Views, batch: Batch) -> Losses:
        return self.ranking(views["final"], batch) | self.contrast(views["final"], views["first"], batch)

    def embed(self) -> tf.Tensor:
        return self.final(self._convolve(None))


class GCNWithContrast(GCN):
    """Adds noise after each layer, and `λ · NCE` between the embedding and layer 1."""

    defaults: ClassVar[dict[str, Any]] = GCN.defaults | NOISE_CONTRAST_DEFAULTS
