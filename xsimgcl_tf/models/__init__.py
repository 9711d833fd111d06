"""The models: one short file each, with its views and its loss."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xsimgcl_tf.models.base import Columnwise, GraphModel, Model
    from xsimgcl_tf.models.batch import Batch
    from xsimgcl_tf.models.registry import MODELS

__all__ = ["MODELS", "Batch", "Columnwise", "GraphModel", "Model"]

_MODULE_NAMES = {"MODELS": "registry", "Batch": "batch", "Columnwise": "base", "GraphModel": "base", "Model": "base"}


def __getattr__(name: str) -> Any:
    # Serving reads `trained_model` and should not wait for the import of Keras 2.
    if name not in _MODULE_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_NAMES[name]}"), name)
