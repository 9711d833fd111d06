"""BUIR (Lee et al. 2021): an online encoder predicts a momentum encoder's view of the other node of a pair."""

from typing import Any, ClassVar

from xsimgcl_tf import losses
from xsimgcl_tf.backend import tf
from xsimgcl_tf.models.base import GraphModel
from xsimgcl_tf.models.batch import Batch
from xsimgcl_tf.models.trainable import Losses, Views
from xsimgcl_tf.ops.hashing import to_unit_float
from xsimgcl_tf.ops.noise import keep_rows


class BUIR(GraphModel):
    """`4 − 2cos(P u, i_target) − 2cos(P i, u_target)`, scored by `Pu·i + u·Pi`."""

    table_count = 15
    defaults: ClassVar[dict[str, Any]] = {"layers": 2, "drop_rate": 0.2, "momentum": 0.995}
    unused_settings: ClassVar[tuple[str, ...]] = ("regularization",)

    def create(self) -> None:
        self.target = self.weight("target", self.table.shape, lambda _: self.table.numpy(), trainable=False)
        self.predictor = self.dense("predictor", self.settings.embedding_size, self.settings.embedding_size)

    def views(self, batch: Batch) -> Views:
        def encode_table(table: tf.Variable, name: str) -> tf.Tensor:
            rate = self.settings.drop_rate * to_unit_float(batch.stream(name, "rate"))
            graph = self.propagation.graph.drop_edges(rate, batch.stream(name, "edges"), renormalize=False)
            graphs = [graph] * self.propagation.hop_count
            return self.final(self.propagation(table, batch.pair_nodes, noises=[keep_rows], graphs=graphs)[0])

        online = encode_table(self.table, "online")
        return {"online": online, "target": tf.stop_gradient(encode_table(self.target, "target"))}

    def loss_terms(self, views: Views, batch: Batch) -> Losses:
        users, items = batch.split(losses.normalize_rows(self.predictor(views["online"])))
        target_users, target_items = batch.split(losses.normalize_rows(views["target"]))
        cosine_sums = tf.reduce_sum(users * target_items + items * target_users, axis=1)
        return {"bootstrap": losses.compute_masked_mean(4 - 2 * cosine_sums, batch.valid_mask)}

    def end_step(self, batch: Batch) -> None:
        # As in the authors' code, a target row is updated only when its node is in the batch.
        online, target = tf.gather(self.table, batch.pair_nodes), tf.gather(self.target, batch.pair_nodes)
        self.target.scatter_nd_update(batch.pair_nodes[:, None], online + self.settings.momentum * (target - online))

    def embed(self) -> tf.Tensor:
        online = super().embed()
        predicted = self.predictor(online)
        users = tf.concat([predicted, online], axis=1)[: self.user_count]
        return tf.concat([users, tf.concat([online, predicted], axis=1)[self.user_count :]], axis=0)
