"""The base classes of the models, with their encoders and their common loss terms."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from xsimgcl_tf import losses
from xsimgcl_tf.backend import disable_tf32, tf
from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.layers.noise import NormalizedGaussianNoise, PositiveUniformNoise, SignedUniformNoise
from xsimgcl_tf.layers.propagation import LightGCNPropagation
from xsimgcl_tf.models.batch import Batch
from xsimgcl_tf.models.initializers import sample_fan_in_uniform
from xsimgcl_tf.models.trainable import Losses, TrainableModel
from xsimgcl_tf.models.trained_model import TrainedModel
from xsimgcl_tf.ops.graph import NormalizedGraph, SelfLoops
from xsimgcl_tf.ops.noise import RowTransform, keep_rows

_NOISE_LAYERS = {"signed": SignedUniformNoise, "positive": PositiveUniformNoise, "gaussian": NormalizedGaussianNoise}


def compute_mean(layers: Sequence[tf.Tensor]) -> tf.Tensor:
    """Returns the element-wise mean of `layers`, which have one shape."""
    return tf.add_n(list(layers)) / len(layers)


class Model(TrainableModel):
    """A recommender with one embedding for each user and item. A subclass defines `views`, `loss_terms` and `embed`.

    Attributes:
        defaults: The model's settings with their defaults. Any other field of `ModelSettings` is refused.
        unused_settings: Common settings that the model does not read, which are refused too.
        table_count: The approximate number of table-sized arrays in a step, for the memory estimate.
        node_ranges: The node indices of the users, and of the items.
        noise_layer: The noise layer, or None if the model's settings have no noise.
    """

    defaults: ClassVar[dict[str, Any]] = {}
    unused_settings: ClassVar[tuple[str, ...]] = ()
    table_count: ClassVar[int] = 9

    @classmethod
    def get_data_defaults(cls, interactions: Interactions) -> dict[str, Any]:
        """Returns the defaults that depend on the training data."""
        return {}

    @classmethod
    def validate_settings(cls, settings: Settings, interactions: Interactions) -> None:
        """Raises `InputError` if `settings` cannot work on the training data."""

    @classmethod
    def get_sharding_error(cls, settings: Settings) -> str | None:
        """Returns why the table cannot be sharded by columns, or None if it can."""
        return "it does not inherit from Columnwise, which declares that it treats each embedding column independently"

    def create_encoder(self) -> None:
        self.node_ranges = (range(self.user_count), range(self.user_count, self.user_count + self.item_count))
        noise_class = _NOISE_LAYERS.get(self.settings.noise or "signed") if self.settings.noise_radius else None
        self.noise_layer = None
        if noise_class is not None:
            self.noise_layer = noise_class(self.noise_radius, self.settings.seed, name="noise")
        self._compiled_embed = self.sharding.compile_gathered(self.embed)

    def compute_vectors(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the vectors `[user_count, width]` and `[item_count, width]` that the averaged weights give."""
        with self.use_averaged_weights(), disable_tf32():
            vectors = np.asarray(self._compiled_embed())
        return vectors[: self.user_count], vectors[self.user_count :]

    def compute_history_vectors(self) -> np.ndarray | None:
        """Returns `TrainedModel.history_vectors` for the current weights."""
        return None

    def to_trained_model(self) -> TrainedModel:
        """Returns the vectors and the averaged weights as NumPy arrays. Every worker must call this."""
        user_vectors, item_vectors = self.compute_vectors()
        with self.use_averaged_weights():
            history_vectors, weights = self.compute_history_vectors(), self.read_weights()
        return TrainedModel(self.interactions, user_vectors, item_vectors, history_vectors, weights)

    def call(self, inputs: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        """Returns the scores of (user indices, item indices), which have one shape."""
        vectors = self._compiled_embed()
        return tf.reduce_sum(tf.gather(vectors, inputs[0]) * tf.gather(vectors[self.user_count :], inputs[1]), axis=-1)

    def dense(self, name: str, inputs: int, outputs: int) -> Callable[[tf.Tensor], tf.Tensor]:
        """Creates a trainable affine map from `[row_count, inputs]` to `[row_count, outputs]`."""
        shape = (inputs, outputs)
        kernel = self.weight(f"{name}_kernel", shape, lambda rng: sample_fan_in_uniform(inputs, shape, rng))
        bias = self.weight(f"{name}_bias", (outputs,), lambda rng: sample_fan_in_uniform(inputs, (outputs,), rng))
        return lambda rows: rows @ kernel + bias

    def noise(self, batch: Batch, view: int = 0) -> RowTransform:
        """Returns the noise layer's transform for this step and `view`, or the identity if there is no noise."""
        if self.noise_layer is None:
            return keep_rows
        key = batch.stream("noise", view)
        return self.noise_layer.build_transform(key, self.settings.embedding_size, batch.column_indices)

    def ranking(self, rows: tf.Tensor, batch: Batch, penalize_negatives: bool = False) -> Losses:
        """Computes BPR and the penalty.

        Args:
            rows: `[3 · batch.size, width]`, the embeddings of `batch.nodes`.
            batch: The step's batch.
            penalize_negatives: Whether the penalty covers the negative items, besides the users and positive items.

        Returns:
            The terms `bpr` and `penalty`.
        """
        parts = batch.split(rows)
        return {
            "bpr": losses.compute_bpr_loss(*parts, mask=batch.ranking_mask),
            "penalty": self.compute_penalty(parts if penalize_negatives else parts[:2], batch),
        }

    def compute_penalty(self, matrices: Sequence[tf.Tensor], batch: Batch) -> tf.Tensor:
        """Returns the weighted penalty on `matrices`, each `[batch.size, width]`, in the form that `penalty` sets."""
        if self.settings.penalty == "squared":
            return self.regularization * 2 * losses.compute_squared_penalty(*matrices, mask=batch.valid_mask)
        penalty = self.regularization * losses.compute_norm_penalty(*matrices, mask=batch.valid_mask)
        return penalty * tf.reduce_sum(batch.valid_mask) if self.settings.penalty == "norm" else penalty

    def contrast(self, anchors: tf.Tensor, others: tf.Tensor, batch: Batch) -> Losses:
        """Computes `λ · (NCE_users + NCE_items)` over the batch's distinct users and distinct positive items.

        Args:
            anchors: One view of `batch.nodes` or `batch.pair_nodes`, `[row_count, width]`.
            others: The other view.
            batch: The step's batch.

        Returns:
            The term `contrast`, or no term if λ is 0.
        """
        if not self.settings.contrast_weight:
            return {}
        temperature = self.settings.temperature
        terms = [
            tf.reduce_mean(
                [
                    losses.compute_distinct_info_nce_loss(anchor_rows, other_rows, temperature, nodes, node_range, mask)
                    for anchor_rows, other_rows, nodes, mask in self.split_contrast_blocks(*columns, batch.valid_mask)
                ]
            )
            for node_range, *columns in zip(
                self.node_ranges,
                batch.split(anchors),
                batch.split(others),
                (batch.users, batch.positive_items),
                strict=False,
            )
        ]
        return {"contrast": self.contrast_weight * tf.add_n(terms)}

    def split_contrast_blocks(self, *tensors: tf.Tensor) -> list[tuple[tf.Tensor, ...]]:
        """Returns the rows of `tensors` (each `[batch_size, ...]`) for each block of pairs that is contrasted.

        InfoNCE is quadratic in the size of a block. A batch is shuffled, so any block is a uniform sample.
        """
        block_size = min(self.settings.contrast_sample or self.batch_size, self.batch_size)
        block_count = min(self.settings.contrast_blocks or 1, self.batch_size // block_size)
        return list(zip(*(tf.split(each[: block_count * block_size], block_count) for each in tensors), strict=True))


class GraphModel(Model):
    """A model on `LightGCNPropagation`. By default its embedding is the mean of layers 0 to L.

    Attributes:
        propagation: The propagation layer over the training graph. It returns layers 0 to L.
    """

    defaults: ClassVar[dict[str, Any]] = {"layers": 3}

    def create_encoder(self) -> None:
        super().create_encoder()
        self.propagation = self.create_propagation()
        self._compiled_history_vectors = self.sharding.compile_gathered(self._embed_history_items)

    def create_propagation(self) -> LightGCNPropagation:
        """Creates the layer that `propagate` calls."""
        self_loops: SelfLoops = "added" if self.settings.self_loops else "none"
        return LightGCNPropagation(
            self.interactions,
            self.settings.layers,
            noise=self.noise_layer,
            return_layers=True,
            self_loops=self_loops,
            name="propagation",
        )

    def get_first_layer_index(self) -> int:
        """Returns the first layer that `final` averages."""
        return 0

    def propagate(
        self, nodes: tf.Tensor | None, noise: RowTransform = keep_rows, graphs: Sequence[NormalizedGraph] | None = None
    ) -> list[tf.Tensor]:
        """Propagates the table.

        Args:
            nodes: int32 `[count]`, the node indices to return, such as `batch.nodes`. None returns all nodes.
            noise: Applied after each hop, such as `self.noise(batch)`.
            graphs: One graph for each hop, in place of the training graph.

        Returns:
            Layers 0 to L, each `[count, width]`.
        """
        return self.propagation(self.table, nodes, noises=[noise], graphs=graphs)[0]

    def final(self, layers: Sequence[tf.Tensor]) -> tf.Tensor:
        """Combines layers 0 to L, each `[count, width]`, into the final embedding of the same shape."""
        return compute_mean(layers[self.get_first_layer_index() :])

    def embed(self) -> tf.Tensor:
        return self.final(self.propagate(None))

    def compute_history_vectors(self) -> np.ndarray | None:
        # Without layer 0 and self-loops, a user's layers 1 to L are sums over the items' layers 0 to L - 1.
        if self.get_first_layer_index() == 0 or self.propagation.self_loops != "none":
            return None
        return np.asarray(self._compiled_history_vectors())

    def _embed_history_items(self) -> tf.Tensor:
        return (compute_mean(self.propagate(None)[:-1]) * self.propagation.graph.scale[:-1])[self.user_count :]


class Columnwise:
    """Declares that a model's `views` and `embed` treat each column independently, so its table can be sharded."""

    @classmethod
    def get_sharding_error(cls, settings: Settings) -> str | None:
        """Returns why the table cannot be sharded by columns, or None if it can."""
        return "FGSM noise needs the complete loss inside the forward pass" if settings.noise == "fgsm" else None
