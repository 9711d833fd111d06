"""SGL (Wu et al. 2021; Eqs. 1, 3 and 5): contrast between two augmented graphs, which are redrawn each epoch."""

from typing import Any, ClassVar

from xsimgcl_tf import losses
from xsimgcl_tf.backend import tf
from xsimgcl_tf.config.model import BPR_DEFAULTS, CONTRAST_BLOCK_DEFAULTS
from xsimgcl_tf.models.base import Columnwise, GraphModel
from xsimgcl_tf.models.batch import Batch
from xsimgcl_tf.models.trainable import Losses, Views
from xsimgcl_tf.ops.graph import NormalizedGraph
from xsimgcl_tf.ops.hashing import derive_key

# The name of each augmented view, and of the random stream that draws its graphs.
_VIEW_STREAMS = {"view1": "one", "view2": "other"}


class SGLWithoutAugmentation(Columnwise, GraphModel):
    """SGL-WA: `BPR + R(u, i, j) + λ · NCE` of the embedding against itself, with users and items in one softmax."""

    defaults: ClassVar[dict[str, Any]] = {
        **BPR_DEFAULTS,
        "layers": 3,
        "contrast_weight": 0.1,
        "temperature": 0.2,
        **CONTRAST_BLOCK_DEFAULTS,
        "bpr_weight": 1.0,
    }

    def views(self, batch: Batch) -> Views:
        return {"final": self.final(self.propagate(batch.nodes))}

    def loss_terms(self, views: Views, batch: Batch) -> Losses:
        terms = self.ranking(views["final"], batch, penalize_negatives=True)
        view1, view2 = (views.get(name, views["final"][: 2 * batch.size]) for name in _VIEW_STREAMS)
        columns = [*batch.split(view1), *batch.split(view2), batch.users, batch.positive_items, *[batch.valid_mask] * 2]
        node_range, temperature, block_losses = range(self.user_count + self.item_count), self.settings.temperature, []
        for block in self.split_contrast_blocks(*columns):
            # Users and items share one softmax, so each user column is joined with the item column after it.
            anchors, others, nodes, mask = (tf.concat(block[start : start + 2], axis=0) for start in (0, 2, 4, 6))
            block_losses.append(
                losses.compute_distinct_info_nce_loss(anchors, others, temperature, nodes, node_range, mask)
            )
        contrast = tf.reduce_mean(block_losses)
        return terms | {"bpr": self.settings.bpr_weight * terms["bpr"], "contrast": self.contrast_weight * contrast}


class SGLEdgeDropout(SGLWithoutAugmentation):
    """SGL-ED: each view drops a fraction ρ of the edges."""

    table_count = 15
    defaults: ClassVar[dict[str, Any]] = {**SGLWithoutAugmentation.defaults, "drop_rate": 0.1}

    def sample_graphs(self, key: tf.Tensor) -> list[NormalizedGraph]:
        """Returns one view's graph for each hop."""
        return [self.propagation.graph.drop_edges(self.settings.drop_rate, key)] * self.propagation.hop_count

    def views(self, batch: Batch) -> Views:
        views = super().views(batch)
        for name, stream in _VIEW_STREAMS.items():
            graphs = self.sample_graphs(derive_key(self.derive_epoch_key(), stream))
            views[name] = self.final(self.propagate(batch.pair_nodes, graphs=graphs))
        return views


class SGLNodeDropout(SGLEdgeDropout):
    """SGL-ND: each view isolates a fraction ρ of the users and of the items."""

    def sample_graphs(self, key: tf.Tensor) -> list[NormalizedGraph]:
        return [self.propagation.graph.drop_nodes(self.settings.drop_rate, key)] * self.propagation.hop_count


class SGLRandomWalk(SGLEdgeDropout):
    """SGL-RW: each hop of each view drops its own edges."""

    def sample_graphs(self, key: tf.Tensor) -> list[NormalizedGraph]:
        graph, rate = self.propagation.graph, self.settings.drop_rate
        return [graph.drop_edges(rate, derive_key(key, hop)) for hop in range(self.propagation.hop_count)]
