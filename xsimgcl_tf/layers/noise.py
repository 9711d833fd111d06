"""The noise layers for Keras 2 (Eqs. 8 and 9, and Table VIII). `NoiseBase` documents their arguments."""

from xsimgcl_tf.backend_keras2 import keras
from xsimgcl_tf.layers.noise_base import NoiseBase


@keras.saving.register_keras_serializable("xsimgcl_tf")
class SignedUniformNoise(NoiseBase, keras.layers.Layer):
    """Computes `E + radius · sign(E) · w/‖w‖` with `w ~ U(0,1)` in training. This is XSimGCL's noise."""

    keras_version, distribution = 2, "signed"


@keras.saving.register_keras_serializable("xsimgcl_tf")
class PositiveUniformNoise(NoiseBase, keras.layers.Layer):
    """Computes `E + radius · w/‖w‖` with `w ~ U(0,1)` in training."""

    keras_version, distribution = 2, "positive"


@keras.saving.register_keras_serializable("xsimgcl_tf")
class NormalizedGaussianNoise(NoiseBase, keras.layers.Layer):
    """Computes `E + radius · w/‖w‖` with `w ~ N(0,1)` in training."""

    keras_version, distribution = 2, "gaussian"
