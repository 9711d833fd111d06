"""The layers for Keras 3 on its TensorFlow backend. They run the same kernels as the Keras 2 layers.

`NoiseBase` and `PropagationBase` document the arguments.
"""

from xsimgcl_tf.layers.noise_base import NoiseBase
from xsimgcl_tf.layers.propagation_base import PropagationBase

# isort: split
# Keras imports TensorFlow, which the modules above configure first.
import keras

__all__ = ["LightGCNPropagation", "NormalizedGaussianNoise", "PositiveUniformNoise", "SignedUniformNoise"]

if keras.backend.backend() != "tensorflow":
    raise ImportError(f"{__name__} needs KERAS_BACKEND=tensorflow, but the backend is {keras.backend.backend()}.")


@keras.saving.register_keras_serializable("xsimgcl_tf")
class LightGCNPropagation(PropagationBase, keras.layers.Layer):
    """Computes `E^(l) = D^-½ A D^-½ E^(l-1)` (Eq. 4)."""

    keras_version, keras_saving = 3, keras.saving


@keras.saving.register_keras_serializable("xsimgcl_tf")
class SignedUniformNoise(NoiseBase, keras.layers.Layer):
    """Computes `E + radius · sign(E) · w/‖w‖` with `w ~ U(0,1)` in training. This is XSimGCL's noise."""

    keras_version, distribution = 3, "signed"


@keras.saving.register_keras_serializable("xsimgcl_tf")
class PositiveUniformNoise(NoiseBase, keras.layers.Layer):
    """Computes `E + radius · w/‖w‖` with `w ~ U(0,1)` in training."""

    keras_version, distribution = 3, "positive"


@keras.saving.register_keras_serializable("xsimgcl_tf")
class NormalizedGaussianNoise(NoiseBase, keras.layers.Layer):
    """Computes `E + radius · w/‖w‖` with `w ~ N(0,1)` in training."""

    keras_version, distribution = 3, "gaussian"
