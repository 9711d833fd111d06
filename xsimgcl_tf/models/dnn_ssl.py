"""DNN+SSL (Yao et al. 2021): two towers under an in-batch softmax, with contrast between masked items."""

from collections.abc import Callable
from typing import Any, ClassVar

from xsimgcl_tf import losses
from xsimgcl_tf.backend import tf
from xsimgcl_tf.models.base import Model
from xsimgcl_tf.models.batch import Batch
from xsimgcl_tf.models.trainable import Losses, Views
from xsimgcl_tf.ops.noise import Dropout

_HIDDEN_SIZE, _OUTPUT_SIZE = 1024, 128


class DNNSSL(Model):
    """`NCE(u, i) + R(u, i) + λ · NCE(masked i, masked i)` on the towers' outputs."""

    table_count = 24
    defaults: ClassVar[dict[str, Any]] = {"contrast_weight": 0.1, "temperature": 0.07, "dropout": 0.1}

    def create(self) -> None:
        self.user_tower, self.item_tower = self._create_tower("user"), self._create_tower("item")

    def _create_tower(self, name: str) -> Callable[[tf.Tensor], tf.Tensor]:
        hidden_dense = self.dense(f"{name}1", self.settings.embedding_size, _HIDDEN_SIZE)
        output_dense = self.dense(f"{name}2", _HIDDEN_SIZE, _OUTPUT_SIZE)
        return lambda rows: tf.tanh(output_dense(tf.nn.relu(hidden_dense(rows))))

    def views(self, batch: Batch) -> Views:
        users, items = batch.split(tf.gather(self.table, batch.pair_nodes))
        dropout = Dropout(self.settings.dropout, batch.stream("dropout"), batch.column_indices)
        masked_items = [dropout(items, batch.positive_items, view) for view in (1, 2)]
        items, view1, view2 = batch.split(self.item_tower(tf.concat([items, *masked_items], axis=0)))
        return {"users": self.user_tower(users), "items": items, "view1": view1, "view2": view2}

    def loss_terms(self, views: Views, batch: Batch) -> Losses:
        temperature, mask = self.settings.temperature, batch.valid_mask
        contrast = losses.compute_distinct_info_nce_loss(
            views["view1"], views["view2"], temperature, batch.positive_items, self.node_ranges[1], mask
        )
        return {
            "softmax": losses.compute_info_nce_loss(views["users"], views["items"], temperature, mask),
            "penalty": self.compute_penalty([views["users"], views["items"]], batch),
            "contrast": self.contrast_weight * contrast,
        }

    def embed(self) -> tf.Tensor:
        # The loss depends only on directions, so the score is the cosine too.
        outputs = [self.user_tower(self.table[: self.user_count]), self.item_tower(self.table[self.user_count :])]
        return losses.normalize_rows(tf.concat(outputs, axis=0))
