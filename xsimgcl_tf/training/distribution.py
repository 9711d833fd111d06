"""The processes and devices that share a run."""

import contextlib
import io
import json
import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from xsimgcl_tf.backend import tf
from xsimgcl_tf.errors import TrainingError, UsageError
from xsimgcl_tf.models.sharding import get_local_replica_ids
from xsimgcl_tf.storage import Arrays

_log = logging.getLogger(__name__)

# The longest that a worker waits for the others in one collective. It must cover the chief's writes.
_COLLECTIVE_TIMEOUT_SECONDS = 600
_LOST_WORKER_ERRORS = (
    tf.errors.UnavailableError,
    tf.errors.AbortedError,
    tf.errors.DeadlineExceededError,
    tf.errors.CancelledError,
)


class WorkerGroup:
    """The replicas of a strategy, or one device. Every worker must make the same calls in the same order.

    Raises:
        UsageError: There are several workers, and this one has several devices.
    """

    def __init__(self, strategy: tf.distribute.Strategy | None = None) -> None:
        if strategy is None or strategy.num_replicas_in_sync == 1:
            strategy = tf.distribute.get_strategy()
        self.strategy = strategy
        self.replica_count: int = strategy.num_replicas_in_sync
        self._local_replica_ids = get_local_replica_ids(strategy)
        self.is_chief = 0 in self._local_replica_ids
        self.worker_count = self.replica_count // len(self._local_replica_ids)
        if self.worker_count > 1 and len(self._local_replica_ids) > 1:
            raise UsageError("Each worker must have one device. Start one for each GPU, with CUDA_VISIBLE_DEVICES.")

    def map_shards(self, function: Callable[[np.ndarray], np.ndarray], count: int) -> np.ndarray:
        """Calls `function` on each replica with a shard of `range(count)`, and concatenates the results in order."""
        if self.replica_count == 1:
            return function(np.arange(count))
        shards = np.array_split(np.arange(count), self.replica_count)

        def run_on_device(replica_id: int, device: str) -> np.ndarray:
            with tf.device(device):
                return function(shards[replica_id])

        with ThreadPoolExecutor(len(self._local_replica_ids)) as pool:
            results = list(pool.map(run_on_device, self._local_replica_ids, self.strategy.extended.worker_devices))
        return np.concatenate(results) if self.worker_count == 1 else self._concatenate_over_workers(results[0])

    def all_gather(self, message: Any) -> list[Any]:
        """Returns every worker's JSON-serialisable message, the chief's first."""
        if self.worker_count == 1:
            return [message]
        lines = self._concatenate_bytes(json.dumps(message).encode() + b"\n").split(b"\n")[:-1]
        return [json.loads(line) for line in lines]

    def broadcast(self, message: Any) -> Any:
        """Returns the chief's JSON-serialisable message."""
        return self.all_gather(message)[0]

    def broadcast_arrays(self, archive: tuple[Any, Arrays] | None) -> tuple[Any, Arrays] | None:
        """Returns the chief's JSON content and arrays, so that the workers need no shared disk."""
        if self.worker_count == 1:
            return archive
        if (header := self.broadcast(archive and [archive[0], list(archive[1])])) is None:
            return None
        content, arrays = header[0], {}
        for name in header[1]:
            buffer = io.BytesIO()
            if archive is not None:
                np.save(buffer, archive[1][name])
            arrays[name] = np.load(io.BytesIO(self._concatenate_bytes(buffer.getvalue())))
        return content, arrays

    def _concatenate_over_workers(self, array: np.ndarray) -> np.ndarray:
        values = self.strategy.experimental_distribute_values_from_function(lambda _: tf.constant(array))
        return np.asarray(self.strategy.gather(values, axis=0))

    def _concatenate_bytes(self, data: bytes) -> bytes:
        """Collectives do not carry single bytes, so each worker's are padded with up to four spaces."""
        words = np.frombuffer(data.ljust(-(-max(len(data), 1) // 4) * 4), np.int32)
        return self._concatenate_over_workers(words).tobytes()


def create_strategy(name: str) -> tf.distribute.Strategy | None:
    """Returns the strategy that `--strategy` names. Only `multi_worker` opens a port.

    Raises:
        UsageError: `multi_worker` is asked for, and `TF_CONFIG` is missing or invalid.
    """
    if name == "single":
        return None
    if name == "mirrored":
        return tf.distribute.MirroredStrategy()
    if not os.environ.get("TF_CONFIG"):
        raise UsageError("--strategy=multi_worker needs the cluster and this worker's index in TF_CONFIG.")
    try:
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        address = resolver.cluster_spec().task_address(resolver.task_type, resolver.task_id)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"TF_CONFIG must be JSON with a cluster, and a task that is in it: {error}") from error
    _log.info("This is %s. Waiting for the other workers.", address)
    options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=_COLLECTIVE_TIMEOUT_SECONDS)
    with translate_runtime_errors(has_other_workers=True):
        return tf.distribute.MultiWorkerMirroredStrategy(resolver, options)


@contextlib.contextmanager
def translate_runtime_errors(has_other_workers: bool) -> Iterator[None]:
    """Raises `TrainingError` for TensorFlow's reports of full memory, a full disk or a lost worker."""
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        raise TrainingError(
            f"Memory or disk space ran out: {error.message.strip().splitlines()[0]}. Free some, or lower "
            "--embedding_size. The same command continues from the last checkpoint."
        ) from error
    except _LOST_WORKER_ERRORS as error:
        if not has_other_workers:
            raise
        raise TrainingError(
            f"Another worker has stopped or cannot be reached ({type(error).__name__}). "
            "Start all workers again to continue from the last checkpoint."
        ) from error
