"""XSimGCL (Eq. 11): one noisy pass serves both the ranking loss and the contrast between layers."""

from typing import Any, ClassVar

from xsimgcl_tf import losses
from xsimgcl_tf.backend import tf
from xsimgcl_tf.config.model import XSIMGCL_DEFAULTS
from xsimgcl_tf.models.base import Columnwise, GraphModel
from xsimgcl_tf.models.batch import Batch
from xsimgcl_tf.models.period_softmax import build_pair_values, compute_period_softmax_loss
from xsimgcl_tf.models.trainable import Losses, Views
from xsimgcl_tf.ops.hashing import sample_int_below
from xsimgcl_tf.ops.indexing import create_constant_variable
from xsimgcl_tf.ops.noise import AdversarialNoise
from xsimgcl_tf.ops.propagation import compute_layer_gradients


class XSimGCL(Columnwise, GraphModel):
    """`BPR + R(u, i) + λ · NCE(mean of layers 1 to L, layer l*)`. `ranking_loss` can replace BPR by a softmax."""

    defaults: ClassVar[dict[str, Any]] = XSIMGCL_DEFAULTS

    def create_encoder(self) -> None:
        super().create_encoder()
        if self.settings.ranking_loss == "softmax":
            self._pair_values = create_constant_variable(build_pair_values(self.interactions))

    def get_negative_count(self) -> int:
        return 0 if self.settings.ranking_loss == "softmax" else 1

    def get_first_layer_index(self) -> int:
        return 0 if self.settings.include_layer0 else 1

    def views(self, batch: Batch) -> Views:
        noise = self._build_adversarial_noise(batch) if self.settings.noise == "fgsm" else self.noise(batch)
        return self._select_views(self.propagate(batch.nodes, noise), batch)

    def loss_terms(self, views: Views, batch: Batch) -> Losses:
        final = views["final"]
        ranking_terms = self._compute_softmax_terms if self.settings.ranking_loss == "softmax" else self.ranking
        terms = ranking_terms(final, batch) | self.contrast(views.get("anchor", final), views["contrasted"], batch)
        if self.settings.pair_weight:
            block_losses = [
                losses.compute_info_nce_loss(users, items, self.settings.temperature, mask)
                for users, items, mask in self.split_contrast_blocks(*batch.split(final)[:2], batch.valid_mask)
            ]
            terms["pairs"] = self.settings.pair_weight * tf.reduce_mean(block_losses)
        return terms

    def _compute_softmax_terms(self, rows: tf.Tensor, batch: Batch) -> Losses:
        users, items = batch.split(rows)
        pair_values = tf.gather(self._pair_values, batch.pair_indices)
        temperature = self.settings.softmax_temperature or self.settings.temperature
        assert temperature is not None
        return {
            "softmax": compute_period_softmax_loss(users, items, pair_values, batch, temperature),
            "penalty": self.compute_penalty((users, items), batch),
        }

    def _select_views(self, layers: list[tf.Tensor], batch: Batch) -> Views:
        contrast_layer, anchor_layer = str(self.settings.contrast_layer), str(self.settings.anchor_layer)
        views = {"final": self.final(layers)}
        if contrast_layer == "random":
            hop_count = self.propagation.hop_count
            layer_mask = tf.one_hot(sample_int_below(batch.stream("layer"), hop_count), hop_count)
            views["contrasted"] = tf.tensordot(layer_mask, tf.stack(layers[1:]), axes=1)
        else:
            views["contrasted"] = layers[int(contrast_layer)]
        return views if anchor_layer == "mean" else views | {"anchor": layers[int(anchor_layer)]}

    def _build_adversarial_noise(self, batch: Batch) -> AdversarialNoise:
        """Returns noise along the gradient of the complete loss on a pass without noise."""
        layers = [tf.stop_gradient(layer) for layer in self.propagate(batch.nodes)]
        with tf.GradientTape() as tape:
            tape.watch(layers)
            loss = tf.add_n(list(self.loss_terms(self._select_views(layers, batch), batch).values()))
        gradients = tape.gradient(loss, layers, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        graphs = [self.propagation.graph] * self.propagation.hop_count
        return AdversarialNoise(self.noise_radius, compute_layer_gradients(graphs, batch.nodes, gradients))
