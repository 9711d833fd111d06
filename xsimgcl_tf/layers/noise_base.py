"""The logic of the noise layers, shared by Keras 2 and Keras 3."""

import random
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from xsimgcl_tf.backend import tf
from xsimgcl_tf.layers.keras_version import validate_keras_version
from xsimgcl_tf.ops.hashing import derive_key
from xsimgcl_tf.ops.noise import NoiseDistribution, RandomNoise

if TYPE_CHECKING:
    from tf_keras.layers import Layer
else:
    Layer = object


class NoiseBase(Layer):
    """Adds noise of L2 norm `radius` to each vector along the last axis in training, and nothing otherwise.

    The noise has no gradient. A subclass also inherits from a Keras `Layer`, and sets the class attributes.

    Args:
        radius: ε. It may be a scalar variable, whose changes then need no retracing.
        seed: Makes the sequence of draws reproducible.

    Raises:
        ValueError: `radius` is negative or NaN.
    """

    keras_version: ClassVar[int]
    distribution: ClassVar[NoiseDistribution]

    def __init__(self, radius: float | tf.Variable = 0.1, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not radius >= 0:
            raise ValueError(f"radius must be at least 0, not {radius}.")
        self.radius, self.seed = radius, seed
        # Keras takes its default seeds from `random` too, so `keras.utils.set_random_seed` covers this layer.
        start = random.getrandbits(32) if seed is None else int(np.random.default_rng(seed).integers(2**32))
        self._draw_counter = self.add_weight(
            name="draws",
            shape=(),
            dtype="int64",
            initializer=lambda shape, dtype: tf.constant(start, dtype),
            trainable=False,
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        validate_keras_version(type(self).__name__, self.keras_version, (args, kwargs))
        return super().__call__(*args, **kwargs)

    def build(self, input_shape: Any) -> None:
        """Marks the layer as built. Its counter does not depend on `input_shape`, so it already exists."""
        self.built = True

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        """Returns `inputs` (`[..., width]`), with new noise if `training`."""
        if not training:
            return inputs
        leading_shape = tf.shape(inputs)[:-1]
        vector_indices = tf.reshape(tf.range(tf.reduce_prod(leading_shape)), leading_shape)
        add_noise = self.build_transform(self.generate_key(), inputs.shape[-1])
        return tf.cast(add_noise(tf.cast(inputs, tf.float32), vector_indices, 0), inputs.dtype)

    def generate_key(self) -> tf.Tensor:
        """Advances the layer's counter and returns a new uint32 scalar key."""
        return derive_key(tf.convert_to_tensor(self._draw_counter.assign_add(1)), "noise")

    def build_transform(self, key: tf.Tensor, width: int, column_indices: tf.Tensor | None = None) -> RandomNoise:
        """Returns the noise for one key as a function, which `LightGCNPropagation` fuses into its hops.

        Args:
            key: A scalar. The same key gives the same noise.
            width: The width of a complete embedding.
            column_indices: The columns that the function's rows hold, if the table is sharded. None means all.

        Returns:
            A function of rows `[count, width]`, their node indices `[count]` and the layer's index.
        """
        column_indices = tf.range(width) if column_indices is None else column_indices
        return RandomNoise(self.distribution, self.radius, key, width, column_indices)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "radius": float(self.radius), "seed": self.seed}
