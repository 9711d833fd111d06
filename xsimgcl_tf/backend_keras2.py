"""Imports Keras 2 and TFRS without changing the `tf.keras` that the user's program sees."""

import sys
from typing import Any

from xsimgcl_tf.backend import tf

# isort: split
import tf_keras as keras

# TFRS builds on `tf.keras` and needs Keras 2, so the attribute is replaced for the duration of its import.
_original_keras, tf.keras = tf.keras, keras
try:
    import tensorflow_recommenders as tfrs
finally:
    tf.keras = _original_keras

__all__ = ["keras", "tfrs"]


class _TensorFlowWithKeras2:
    """Stands for `tf` inside TFRS, which also reads `tf.keras` at call time. Keras 2 ignores a Keras 3 metric."""

    def __getattr__(self, name: str) -> Any:
        return keras if name == "keras" else getattr(tf, name)


for _name, _module in list(sys.modules.items()):
    if _name.startswith("tensorflow_recommenders.") and vars(_module).get("tf") is tf:
        vars(_module)["tf"] = _TensorFlowWithKeras2()
