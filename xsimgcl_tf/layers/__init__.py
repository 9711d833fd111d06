"""The Keras 2 layers that the models are built from. `xsimgcl_tf.layers.keras3` has the same layers for Keras 3."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xsimgcl_tf.layers.noise import NormalizedGaussianNoise, PositiveUniformNoise, SignedUniformNoise
    from xsimgcl_tf.layers.propagation import LightGCNPropagation

__all__ = ["LightGCNPropagation", "NormalizedGaussianNoise", "PositiveUniformNoise", "SignedUniformNoise"]


def __getattr__(name: str) -> Any:
    # Importing `keras3` or `hashing` from this package must not import Keras 2.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Importing both modules registers every layer for `load_model`.
    noise, propagation = (importlib.import_module(f"{__name__}.{module}") for module in ("noise", "propagation"))
    return getattr(propagation if name == "LightGCNPropagation" else noise, name)
