"""The one limit on the threads of TensorFlow, DuckDB and BLAS."""

import os

import psutil
import threadpoolctl

from xsimgcl_tf.errors import UsageError

THREADS_VARIABLE = "XSIMGCL_THREADS"


def get_thread_count() -> int:
    """Returns `XSIMGCL_THREADS` or, by default, the number of cores that this process may run on."""
    if text := os.environ.get(THREADS_VARIABLE):
        if not text.isdecimal() or int(text) < 1:
            raise UsageError(f"{THREADS_VARIABLE} must be a whole number of at least 1, not {text!r}.")
        return int(text)
    process = psutil.Process()
    # macOS has no CPU affinity.
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


def apply_thread_limit() -> None:
    """Passes `XSIMGCL_THREADS`, if it is set, to TensorFlow and BLAS, whose own defaults follow the CPU affinity."""
    if os.environ.get(THREADS_VARIABLE):
        thread_count = get_thread_count()
        # The first two take effect at TensorFlow's first op, and the others in libraries that are loaded later.
        for name in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
            os.environ[name] = str(thread_count)
        threadpoolctl.threadpool_limits(thread_count)
