"""A user's own model, with a setting of its own."""

from xsimgcl_tf.models import MODELS


class ScaledMF(MODELS["mf"]):
    defaults = MODELS["mf"].defaults | {"loss_scale": 1.0}

    def loss_terms(self, views, batch):
        return {name: self.settings.loss_scale * term for name, term in super().loss_terms(views, batch).items()}
