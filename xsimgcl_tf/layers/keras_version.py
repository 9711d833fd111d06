"""Refuses a layer that is used inside a model of the other major version of Keras.

Such a model does not pass `training` to the layer, so noise would silently be off, and does not track its weights.
"""

import sys
from typing import Any

from xsimgcl_tf.backend import tf

_PACKAGE_NAMES = {2: "tf_keras", 3: "keras"}
_LAYER_MODULE_NAMES = {2: "xsimgcl_tf.layers", 3: "xsimgcl_tf.layers.keras3"}


def _is_inside_layer_call(keras_version: int) -> bool:
    # Neither version has a public accessor for its call context.
    if keras_version == 2:
        layer_utils = sys.modules.get("tf_keras.src.engine.base_layer_utils")
        return layer_utils is not None and layer_utils.call_context().in_call
    global_state = sys.modules.get("keras.src.backend.common.global_state")
    return global_state is not None and global_state.get_global_attribute("current_call_ctx") is not None


def validate_keras_version(layer_name: str, keras_version: int, arguments: Any) -> None:
    """Checks that a layer is not being called by the other version of Keras.

    Args:
        layer_name: The layer's class name.
        keras_version: The layer's version of Keras, 2 or 3.
        arguments: The call's arguments, in any nested structure.

    Raises:
        TypeError: An argument is a symbolic tensor of the other version, or the caller is one of its layers.
    """
    other_version = 3 if keras_version == 2 else 2
    package_names = {type(argument).__module__.partition(".")[0] for argument in tf.nest.flatten(arguments)}
    if _PACKAGE_NAMES[other_version] in package_names or _is_inside_layer_call(other_version):
        raise TypeError(
            f"This {layer_name} is a Keras {keras_version} layer, but it is used in a Keras {other_version} model "
            f"(`{_PACKAGE_NAMES[other_version]}`). Import it from {_LAYER_MODULE_NAMES[other_version]} instead."
        )
