"""SimGCL (Eq. 10): a pass without noise serves the ranking loss, and two noisy passes are contrasted."""

from typing import Any, ClassVar

from xsimgcl_tf.config.model import BPR_DEFAULTS, CONTRAST_BLOCK_DEFAULTS
from xsimgcl_tf.models.base import Columnwise, GraphModel
from xsimgcl_tf.models.batch import Batch
from xsimgcl_tf.models.trainable import Losses, Views
from xsimgcl_tf.ops.noise import keep_rows


class SimGCL(Columnwise, GraphModel):
    """`BPR + R(u, i) + λ · NCE(noisy pass, noisy pass)`, each the mean of layers 1 to L."""

    table_count = 13
    defaults: ClassVar[dict[str, Any]] = {
        **BPR_DEFAULTS,
        "layers": 3,
        "contrast_weight": 0.2,
        "temperature": 0.2,
        **CONTRAST_BLOCK_DEFAULTS,
        "noise_radius": 0.1,
    }

    def get_first_layer_index(self) -> int:
        return 1

    def views(self, batch: Batch) -> Views:
        noises = [keep_rows, self.noise(batch, 1), self.noise(batch, 2)]
        passes = self.propagation(self.table, batch.nodes, noises=noises)
        return dict(zip(("final", "view1", "view2"), map(self.final, passes), strict=True))

    def loss_terms(self, views: Views, batch: Batch) -> Losses:
        return self.ranking(views["final"], batch) | self.contrast(views["view1"], views["view2"], batch)
