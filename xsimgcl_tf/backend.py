"""Imports TensorFlow, configured for this package. It imports neither Keras 2 nor TFRS; see `backend_keras2`."""

import contextlib
import functools
import os
import platform
import threading
from collections.abc import Callable, Iterator
from typing import Any

from xsimgcl_tf.threads import apply_thread_limit

apply_thread_limit()
# Keeps XLA's scratch memory between steps; otherwise page faults take up to half of a step.
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
# That allocator stops at 64 GB by default. This value is a limit, not a reservation.
os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(2**24))
# By default a process reserves nearly all memory of every visible GPU.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
# XLA uses 256-bit vectors even where the processor has AVX-512.
if platform.machine() in ("x86_64", "AMD64") and "xla_cpu_prefer_vector_width" not in os.environ.get("XLA_FLAGS", ""):
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_prefer_vector_width=512".strip()

import tensorflow as tf  # noqa: E402
from tensorflow.compiler.tf2xla.python import xla  # noqa: E402

__all__ = ["add_optimization_barrier", "compile_with_xla", "disable_tf32", "is_gpu_visible", "is_inside_xla", "tf"]

_tf32_lock = threading.Lock()
_saved_tf32_states: list[bool] = []


def compile_with_xla(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `function` so that it runs as one XLA program, traced once for each set of input shapes."""
    # TensorFlow counts traces by code object, and would report the first trace of each new model as retracing.
    wrapper: Any = functools.partial(function)
    wrapper.__name__ = function.__name__
    return tf.function(wrapper, jit_compile=True, autograph=False)


def add_optimization_barrier(values: tf.Tensor) -> tf.Tensor:
    """Makes XLA store `values`, which it may otherwise recompute inside every gather that reads them.

    Outside an XLA program, `values` is returned unchanged.
    """
    return xla.optimization_barrier(values)[0] if is_inside_xla() else values


def is_inside_xla() -> bool:
    """Returns whether the caller is being traced for an XLA program."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def is_gpu_visible() -> bool:
    """Returns whether TensorFlow can use a GPU, on which it then places programs by default."""
    return bool(tf.config.get_visible_devices("GPU"))


@contextlib.contextmanager
def disable_tf32() -> Iterator[None]:
    """Makes matrix products on a GPU use full float32 precision, in programs whose first call is in this context."""
    # The switch is global, so the first of several concurrent callers saves it and the last restores it.
    with _tf32_lock:
        was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
        _saved_tf32_states.append(was_enabled)
        tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        with _tf32_lock:
            tf.config.experimental.enable_tensor_float_32_execution(_saved_tf32_states.pop())
