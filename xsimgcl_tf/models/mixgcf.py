"""MixGCF (Huang et al. 2021): LightGCN with hard negatives that are mixed with the positive in each layer."""

from typing import Any, ClassVar

from xsimgcl_tf.backend import add_optimization_barrier, tf
from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.models.base import compute_mean
from xsimgcl_tf.models.batch import Batch
from xsimgcl_tf.models.lightgcn import LightGCN
from xsimgcl_tf.models.trainable import Views
from xsimgcl_tf.ops import hashing
from xsimgcl_tf.ops.noise import Dropout, keep_rows


class MixGCF(LightGCN):
    """LightGCN's loss, where the negative is the mean over layers of the highest-scoring `α·i + (1 − α)·j`."""

    table_count = 16
    defaults: ClassVar[dict[str, Any]] = {"layers": 3, "sampler": "pairs", "dropout": 0.1, "candidates": 64}

    @classmethod
    def get_sharding_error(cls, settings: Settings) -> str | None:
        return "it scores candidates over all columns inside the forward pass"

    def get_negative_count(self) -> int:
        return self.settings.candidates

    def views(self, batch: Batch) -> Views:
        dropout = Dropout(self.settings.dropout, batch.stream("dropout"), batch.column_indices)
        [layers] = self.propagation(self.table, noises=[keep_rows], dropout=dropout)
        users, items = batch.split(self.final([tf.gather(layer, batch.pair_nodes) for layer in layers]))
        negatives = [
            self._select_hardest_negatives(layer, users, batch, batch.stream("mix", index))
            for index, layer in enumerate(layers)
        ]
        inputs = tf.concat([tf.gather(layers[0], batch.pair_nodes), negatives[0]], axis=0)
        return {"final": tf.concat([users, items, compute_mean(negatives)], axis=0), "input": inputs}

    def _select_hardest_negatives(self, layer: tf.Tensor, users: tf.Tensor, batch: Batch, key: tf.Tensor) -> tf.Tensor:
        """Returns `[batch.size, width]`: for each of `users`, the mixed candidate in `layer` that scores highest."""

        def mix_candidates(candidate_indices: tf.Tensor) -> tf.Tensor:
            positive_weights = hashing.uniform(key, candidate_indices, batch.column_indices)
            negatives = tf.gather(layer, tf.gather(tf.reshape(batch.negative_items, [-1]), candidate_indices))
            return negatives + positive_weights * (tf.gather(layer, batch.positive_items)[:, None] - negatives)

        candidate_indices = tf.reshape(tf.range(batch.size * self.get_negative_count()), batch.negative_items.shape)
        scores = tf.reduce_sum(users[:, None] * mix_candidates(candidate_indices), axis=2)
        hardest_indices = candidate_indices[:, :1] + tf.argmax(scores, axis=1, output_type=tf.int32)[:, None]
        # Mixing the selected candidate again keeps the others out of the backward pass.
        return mix_candidates(add_optimization_barrier(hardest_indices))[:, 0]
