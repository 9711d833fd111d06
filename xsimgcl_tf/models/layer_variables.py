"""Seeds and collects the variables of the Keras layers, of either version, that a custom model creates."""

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any

from xsimgcl_tf.backend import tf
from xsimgcl_tf.backend_keras2 import keras
from xsimgcl_tf.ops.indexing import CONSTANT_VARIABLE_NAME


@contextlib.contextmanager
def seed_keras(seed: int) -> Iterator[None]:
    """Derives the default seeds of Keras initializers and random layers from `seed`, in this context only."""
    # Both versions draw default seeds from `random`, unless Keras 2's `set_random_seed` has installed a generator.
    backend = keras.src.backend
    python_state, keras2_generator = random.getstate(), getattr(backend._SEED_GENERATOR, "generator", None)
    used_generator_variables = backend.is_tf_random_generator_enabled()
    random.seed(seed)
    backend._SEED_GENERATOR.generator = None
    # XLA ignores the seeds of stateful random ops. With this, a Keras 2 `Dropout` stores its state in a variable.
    backend.enable_tf_random_generator()
    try:
        yield
    finally:
        random.setstate(python_state)
        backend._SEED_GENERATOR.generator = keras2_generator
        if not used_generator_variables:
            backend.disable_tf_random_generator()


@contextlib.contextmanager
def record_variables() -> Iterator[list[tf.Variable]]:
    """Yields a list that receives each variable created in this context, except constants derived from the data."""
    variables: list[tf.Variable] = []

    def create_and_record(create_variable: Callable[..., tf.Variable], **kwargs: Any) -> tf.Variable:
        variable = create_variable(**kwargs)
        if kwargs.get("name") != CONSTANT_VARIABLE_NAME:
            variables.append(variable)
        return variable

    with tf.variable_creator_scope(create_and_record):
        yield variables
