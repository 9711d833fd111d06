"""XSimGCL and the models of its paper, in TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

from xsimgcl_tf.errors import InputError, TrainingError, UsageError, XSimGCLError
from xsimgcl_tf.version import __version__

if TYPE_CHECKING:
    from xsimgcl_tf.config.base import declare_setting
    from xsimgcl_tf.data.interactions import Interactions
    from xsimgcl_tf.recommender import Recommender

__all__ = [
    "InputError",
    "Interactions",
    "Recommender",
    "TrainingError",
    "UsageError",
    "XSimGCLError",
    "__version__",
    "declare_setting",
]

_MODULES_BY_NAME = {"Interactions": "data.interactions", "Recommender": "recommender", "declare_setting": "config.base"}


def __getattr__(name: str) -> Any:
    # TensorFlow takes seconds to import, and `--help` or a mistyped flag should not wait for it.
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES_BY_NAME[name]}"), name)
