"""The settings that only some models use."""

from typing import Any, Literal, Self

import pydantic

from xsimgcl_tf.config.base import ValidatedSettings, declare_setting
from xsimgcl_tf.errors import InputError

# `--help` shows these without importing TensorFlow, which the models need.
MODEL_NAMES = (
    *("xsimgcl", "simgcl", "lightgcn", "sgl-nd", "sgl-ed", "sgl-rw", "sgl-wa", "ncl", "buir", "mixgcf", "dnn-ssl"),
    *("mf", "gcn", "dnn", "mf-nbc", "gcn-nbc", "dnn-nbc"),
)
# The settings of every model that trains with `Model.ranking`.
BPR_DEFAULTS: dict[str, Any] = {"sampler": "pairs", "penalty": "mean_norm"}
# The settings of every model that contrasts the blocks of `Model.split_contrast_blocks`.
CONTRAST_BLOCK_DEFAULTS: dict[str, Any] = {"contrast_sample": None, "contrast_blocks": None}
# What the `*-nbc` models add to their base model.
NOISE_CONTRAST_DEFAULTS: dict[str, Any] = {
    **CONTRAST_BLOCK_DEFAULTS,
    "contrast_weight": 0.05,
    "temperature": 0.2,
    "noise_radius": 0.1,
}
XSIMGCL_DEFAULTS: dict[str, Any] = {
    **BPR_DEFAULTS,
    "layers": 3,
    "contrast_weight": 0.2,
    "temperature": 0.2,
    **CONTRAST_BLOCK_DEFAULTS,
    "pair_weight": 0.0,
    "ranking_loss": None,
    "softmax_temperature": None,
    "noise_radius": 0.1,
    "noise": "signed",
    "contrast_layer": 1,
    "anchor_layer": "mean",
    "include_layer0": False,
    "self_loops": False,
}


class ModelSettings(ValidatedSettings):
    """Settings that only some models use. A model lists those that it uses in `defaults`; the others stay None."""

    layers: int | None = declare_setting(None, "Number of propagation hops, L.", ge=1, le=16)
    sampler: Literal["pairs", "users"] | None = declare_setting(
        None, "An epoch visits each pair once, or draws as many users uniformly, each with one of their items."
    )
    penalty: Literal["mean_norm", "norm", "squared"] | None = declare_setting(
        None, "Form of the penalty on a batch's embeddings X: ‖X‖ / rows, ‖X‖, or ‖X‖² / rows."
    )
    contrast_weight: float | None = declare_setting(None, "Weight of the contrastive loss, λ.", ge=0)
    temperature: float | None = declare_setting(None, "Temperature of InfoNCE, τ.", ge=1e-3)
    contrast_sample: int | None = declare_setting(
        None, "Maximum number of a batch's pairs that are contrasted with each other. BPR uses all pairs.", ge=2
    )
    contrast_blocks: int | None = declare_setting(
        None, "Number of blocks of --contrast_sample pairs to contrast, each on its own. By default 1.", ge=1, le=128
    )
    pair_weight: float | None = declare_setting(
        None, "Weight of an InfoNCE term between each user and their positive item.", ge=0
    )
    ranking_loss: Literal["bpr", "softmax"] | None = declare_setting(
        None, "BPR, as in the paper, or a softmax against the items that other users chose at about the same time."
    )
    softmax_temperature: float | None = declare_setting(
        None, "Temperature of --ranking_loss=softmax. By default it is --temperature.", ge=1e-3
    )
    noise_radius: float | None = declare_setting(None, "L2 norm of the noise added to each embedding, ε.", ge=0)
    noise: Literal["signed", "positive", "gaussian", "fgsm"] | None = declare_setting(
        None, "Noise distribution: uniform with or without the embedding's signs, Gaussian, or adversarial."
    )
    contrast_layer: str | None = declare_setting(
        None, "The layer to contrast with, l*: 1 to L, or random for each batch."
    )
    anchor_layer: str | None = declare_setting(
        None, "What is contrasted with l*: mean, which is the final embedding, or a layer from 1 to L."
    )
    include_layer0: bool | None = declare_setting(None, "Include layer 0 in the mean of the layers.")
    self_loops: bool | None = declare_setting(None, "Propagate with I + Ā (Eq. 14).")
    drop_rate: float | None = declare_setting(None, "Fraction of the edges or nodes dropped, ρ.", ge=0, lt=1)
    bpr_weight: float | None = declare_setting(
        None, "Weight of the BPR loss; 0 trains on the contrastive loss alone.", ge=0
    )
    dropout: float | None = declare_setting(None, "Fraction of an embedding's values dropped.", ge=0, lt=1)
    candidates: int | None = declare_setting(
        None, "Number of sampled negatives from which the hardest is selected.", ge=1, le=1024
    )
    momentum: float | None = declare_setting(None, "Momentum of the target network's moving average.", ge=0, le=1)
    item_weight: float | None = declare_setting(None, "Weight of the items' structural contrast, α.", ge=0)
    clusters: int | None = declare_setting(None, "Number of k-means prototypes of users, and of items.", ge=1)
    prototype_weight: float | None = declare_setting(None, "Weight of the contrast with prototypes.", ge=0)
    prototype_epoch: int | None = declare_setting(None, "The first epoch that contrasts with prototypes.", ge=1)

    @pydantic.model_validator(mode="after")
    def _validate_layer_indices(self) -> Self:
        for name, keyword in (("contrast_layer", "random"), ("anchor_layer", "mean")):
            value = getattr(self, name)
            if value not in (None, keyword, *map(str, range(1, (self.layers or 0) + 1))):
                raise InputError(f"--{name} must be {keyword} or a layer from 1 to {self.layers}, not {value}.")
        return self
