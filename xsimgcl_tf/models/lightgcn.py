"""LightGCN (He et al. 2020; Eq. 4)."""

from typing import Any, ClassVar

from xsimgcl_tf import losses
from xsimgcl_tf.models.base import Columnwise, GraphModel
from xsimgcl_tf.models.batch import Batch
from xsimgcl_tf.models.trainable import Losses, Views


class LightGCN(Columnwise, GraphModel):
    """`BPR` on the mean of layers 0 to L, and `L2` on the batch's rows of layer 0."""

    defaults: ClassVar[dict[str, Any]] = {"layers": 3, "sampler": "pairs"}

    def views(self, batch: Batch) -> Views:
        layers = self.propagate(batch.nodes)
        return {"final": self.final(layers), "input": layers[0]}

    def loss_terms(self, views: Views, batch: Batch) -> Losses:
        penalty = losses.compute_squared_penalty(*batch.split(views["input"]), mask=batch.valid_mask)
        return {
            "bpr": losses.compute_bpr_loss(*batch.split(views["final"]), mask=batch.ranking_mask),
            "penalty": self.regularization * penalty,
        }
