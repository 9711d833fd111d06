"""Custom gradients that are freed with their graph."""

import weakref
from collections.abc import Callable
from typing import Any

from xsimgcl_tf.backend import tf


def attach_custom_gradient(function: Callable[..., tuple[Any, Callable[..., Any]]]) -> Callable[..., Any]:
    """Decorates `function`, which returns its result and its gradient function, like `tf.custom_gradient`.

    TensorFlow stores each traced gradient function in a global registry, which would keep the graph and every variable
    that it captures alive. Here the graph owns the gradient function, and the registry gets a weak reference.
    """

    def call_function(*args: tf.Tensor) -> tuple[Any, Callable[..., Any]]:
        result, compute_gradient = function(*args)
        if tf.executing_eagerly():
            return result, compute_gradient
        graph = tf.compat.v1.get_default_graph()
        graph.custom_gradient_functions = [*getattr(graph, "custom_gradient_functions", ()), compute_gradient]
        proxy = weakref.proxy(compute_gradient)
        return result, lambda *output_gradients: proxy(*output_gradients)

    return tf.custom_gradient(call_function)
