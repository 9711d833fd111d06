"""Two towers of dense layers, one for users and one for items, with and without noise-based contrast (Table VII)."""

from typing import Any, ClassVar

from xsimgcl_tf.backend import tf
from xsimgcl_tf.config.model import BPR_DEFAULTS, NOISE_CONTRAST_DEFAULTS
from xsimgcl_tf.models.base import Model
from xsimgcl_tf.models.batch import Batch
from xsimgcl_tf.models.trainable import Losses, Views
from xsimgcl_tf.ops.noise import RowTransform, keep_rows


class DNN(Model):
    """`BPR + R(u, i)` on the output of two tanh layers."""

    defaults: ClassVar[dict[str, Any]] = BPR_DEFAULTS

    def create(self) -> None:
        width = self.settings.embedding_size
        self.user_tower = [self.dense(f"user{layer}", width, width) for layer in (1, 2)]
        self.item_tower = [self.dense(f"item{layer}", width, width) for layer in (1, 2)]

    def _apply_towers(self, nodes: tf.Tensor, user_count: int, noise: RowTransform = keep_rows) -> list[tf.Tensor]:
        """Returns layers 0 to 2 for `nodes`, of which the first `user_count` are users."""
        layers = [tf.gather(self.table, nodes)]
        for layer, (user_dense, item_dense) in enumerate(zip(self.user_tower, self.item_tower, strict=True), start=1):
            rows = tf.concat([user_dense(layers[-1][:user_count]), item_dense(layers[-1][user_count:])], axis=0)
            layers.append(noise(tf.tanh(rows), nodes, layer))
        return layers

    def views(self, batch: Batch) -> Views:
        _, first, final = self._apply_towers(batch.nodes, batch.size, self.noise(batch))
        return {"final": final, "first": first}

    def loss_terms(self, views: Views, batch: Batch) -> Losses:
        return self.ranking(views["final"], batch) | self.contrast(views["final"], views["first"], batch)

    def embed(self) -> tf.Tensor:
        return self._apply_towers(tf.range(self.user_count + self.item_count), self.user_count)[-1]


class DNNWithContrast(DNN):
    """Adds noise after each layer, and `λ · NCE` between the two layers."""

    defaults: ClassVar[dict[str, Any]] = DNN.defaults | NOISE_CONTRAST_DEFAULTS
