"""Detects a process that was forked after TensorFlow had started, where a query would hang."""

import os

from xsimgcl_tf.backend import tf  # noqa: F401  (It configures TensorFlow before the import below.)
from xsimgcl_tf.errors import InputError

# isort: split
from tensorflow.python.eager import context as eager_context

_was_forked_after_start = False


def _record_fork() -> None:
    # A child inherits TensorFlow's thread pools without their threads, so its first parallel op would never return.
    global _was_forked_after_start
    context = eager_context.context_safe()
    _was_forked_after_start = context is not None and context._context_handle is not None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_record_fork)


def check_not_forked() -> None:
    """Raises `InputError` if this process was forked from one in which TensorFlow had already started."""
    if _was_forked_after_start:
        raise InputError(
            "This process was forked after TensorFlow had started, and TensorFlow would hang in it. Before the fork, "
            "call only `Recommender.load`, and make the first query in the child (with gunicorn, in a `post_fork` "
            'hook or without --preload). With multiprocessing, use `get_context("spawn")`.'
        )
