"""NCL (Lin et al. 2022): each node is contrasted with its two-hop neighbourhood and with its cluster's centroid."""

import warnings
from typing import Any, ClassVar

import numpy as np
from scipy.cluster.vq import kmeans2

from xsimgcl_tf import losses
from xsimgcl_tf.backend import tf
from xsimgcl_tf.config.model import CONTRAST_BLOCK_DEFAULTS
from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.errors import InputError
from xsimgcl_tf.models.batch import Batch
from xsimgcl_tf.models.lightgcn import LightGCN
from xsimgcl_tf.models.trainable import Losses, Views

_CLUSTER_COUNT = 2000


class NCL(LightGCN):
    """LightGCN's loss `+ λ · (S_users + α · S_items) + prototype_weight · B · NCE(layer 0, its centroid)`.

    S is InfoNCE, summed over the batch, of layer 2 against layer 0 of all users, or of all items.
    """

    table_count = 14
    defaults: ClassVar[dict[str, Any]] = {
        "layers": 3,
        "sampler": "pairs",
        "contrast_weight": 1e-6,
        "temperature": 0.05,
        **CONTRAST_BLOCK_DEFAULTS,
        "item_weight": 1.5,
        "clusters": _CLUSTER_COUNT,
        "prototype_weight": 1e-7,
        "prototype_epoch": 21,
    }

    @classmethod
    def get_data_defaults(cls, interactions: Interactions) -> dict[str, Any]:
        return {"clusters": min(_CLUSTER_COUNT, max(min(interactions.matrix.shape) // 8, 1))}

    @classmethod
    def validate_settings(cls, settings: Settings, interactions: Interactions) -> None:
        assert settings.layers is not None and settings.clusters is not None
        if settings.layers < 2:
            raise InputError("ncl contrasts layer 2, so it needs --layers=2 or more.")
        if settings.clusters > min(interactions.matrix.shape):
            raise InputError(
                f"--clusters={settings.clusters} exceeds the number of users or items in the training data, which has "
                f"{interactions}. Lower it, or omit it."
            )

    @classmethod
    def get_sharding_error(cls, settings: Settings) -> str | None:
        return "its contrastive loss reads every column of every node"

    def create(self) -> None:
        shape = self.table.shape
        self.centroids = self.weight("centroids", shape, lambda _: np.zeros(shape), trainable=False)

    def start_epoch(self, epoch: int) -> None:
        if epoch < self.settings.prototype_epoch:
            return
        rng, node_centroids = np.random.default_rng([self.settings.seed, epoch]), []
        for rows in np.split(self.table.numpy(), [self.user_count]):
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # An empty cluster is never read.
                centroids, labels = kmeans2(rows, self.settings.clusters, minit="points", seed=rng)
            node_centroids.append(centroids[labels])
        self.centroids.assign(np.concatenate(node_centroids))

    def views(self, batch: Batch) -> Views:
        layers = self.propagate(batch.nodes)
        return {"final": self.final(layers), "input": layers[0], "context": layers[2]}

    def loss_terms(self, views: Views, batch: Batch) -> Losses:
        settings, mask = self.settings, batch.valid_mask
        tables, side_losses = tf.split(self.table, [self.user_count, self.item_count]), []
        columns = (batch.split(views["input"]), batch.split(views["context"]), batch.split(batch.pair_nodes))
        for table, node_range, *side_columns in zip(tables, self.node_ranges, *columns, strict=False):
            blocks = self.split_contrast_blocks(*side_columns, mask)
            block_losses = [self._contrast_block(table, node_range, *block) for block in blocks]
            side_losses.append(tf.reduce_sum(mask) * tf.reduce_mean(block_losses, axis=0))
        (user_structure, user_prototypes), (item_structure, item_prototypes) = map(tf.unstack, side_losses)
        uses_prototypes = self.optimizer.iterations >= (settings.prototype_epoch - 1) * self.steps_per_epoch
        prototype_weight = tf.where(uses_prototypes, settings.prototype_weight, 0.0)
        return super().loss_terms(views, batch) | {
            "contrast": self.contrast_weight * (user_structure + settings.item_weight * item_structure),
            "prototypes": prototype_weight * (user_prototypes + item_prototypes),
        }

    def _contrast_block(
        self,
        table: tf.Tensor,
        node_range: range,
        inputs: tf.Tensor,
        contexts: tf.Tensor,
        nodes: tf.Tensor,
        mask: tf.Tensor,
    ) -> list[tf.Tensor]:
        """Returns the mean structural loss and the mean prototype loss of a block's users, or of its items."""
        temperature, centroids = self.settings.temperature, tf.gather(self.centroids, nodes)
        return [
            losses.compute_info_nce_loss(contexts, inputs, temperature, mask, candidates=table),
            losses.compute_distinct_info_nce_loss(inputs, centroids, temperature, nodes, node_range, mask),
        ]
