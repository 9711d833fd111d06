"""LightGCN propagation for Keras 2."""

from xsimgcl_tf.backend_keras2 import keras
from xsimgcl_tf.layers.propagation_base import PropagationBase


@keras.saving.register_keras_serializable("xsimgcl_tf")
class LightGCNPropagation(PropagationBase, keras.layers.Layer):
    """Computes `E^(l) = D^-½ A D^-½ E^(l-1)` (Eq. 4). `PropagationBase` documents the arguments."""

    keras_version, keras_saving = 2, keras.saving
