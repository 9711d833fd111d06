"""Matrix factorization, with and without noise-based contrast (Table VII)."""

from typing import Any, ClassVar

from xsimgcl_tf.backend import tf
from xsimgcl_tf.config.model import BPR_DEFAULTS, NOISE_CONTRAST_DEFAULTS
from xsimgcl_tf.models.base import Columnwise, Model
from xsimgcl_tf.models.batch import Batch
from xsimgcl_tf.models.trainable import Losses, Views


class MF(Columnwise, Model):
    """`BPR + R(u, i)` on layer 0."""

    table_count = 5
    defaults: ClassVar[dict[str, Any]] = BPR_DEFAULTS

    def views(self, batch: Batch) -> Views:
        return {"final": tf.gather(self.table, batch.nodes)}

    def loss_terms(self, views: Views, batch: Batch) -> Losses:
        return self.ranking(views["final"], batch)

    def embed(self) -> tf.Tensor:
        return tf.identity(self.table)


class MFWithContrast(MF):
    """Adds `λ · NCE` between two noisy copies of the embedding."""

    defaults: ClassVar[dict[str, Any]] = MF.defaults | NOISE_CONTRAST_DEFAULTS

    def views(self, batch: Batch) -> Views:
        views = super().views(batch)
        for view, name in enumerate(("view1", "view2")):
            views[name] = self.noise(batch, view)(views["final"], batch.nodes, 0)
        return views

    def loss_terms(self, views: Views, batch: Batch) -> Losses:
        return super().loss_terms(views, batch) | self.contrast(views["view1"], views["view2"], batch)
