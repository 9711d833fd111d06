import gc
import weakref

import pytest

from xsimgcl_tf.backend import tf
from xsimgcl_tf.ops.gradients import attach_custom_gradient


def build_scaling_function():
    """Returns a traced identity whose gradient is 3, and a weak reference to the tensor that only it captures."""
    factor = tf.constant(3.0)

    @tf.function(autograph=False)
    def scale_gradient(inputs):
        return attach_custom_gradient(lambda values: (tf.identity(values), lambda upstream: factor * upstream))(inputs)

    return scale_gradient, weakref.ref(factor)


@pytest.mark.skipif(tf.__version__.startswith("2.19."), reason="with this TensorFlow the graph is not freed")
def test_gradient_function_lives_exactly_as_long_as_its_graph():
    scale_gradient, factor_reference = build_scaling_function()
    inputs = tf.Variable(1.0)
    scale_gradient(tf.constant(1.0))
    gc.collect()
    with tf.GradientTape() as tape:
        outputs = scale_gradient(tf.convert_to_tensor(inputs))
    assert float(tape.gradient(outputs, inputs)) == 3

    del scale_gradient, tape, outputs
    gc.collect()
    assert factor_reference() is None
