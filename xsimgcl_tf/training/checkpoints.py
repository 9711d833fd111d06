"""Named checkpoints, which only the chief reads and writes."""

import dataclasses
import time
from pathlib import Path
from typing import Any

from xsimgcl_tf import storage
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.models.trained_model import TrainedModel
from xsimgcl_tf.storage import Arrays
from xsimgcl_tf.training.distribution import WorkerGroup
from xsimgcl_tf.training.history import History

# A checkpoint follows an epoch unless that would take more than this share of the time.
_MAX_TIME_SHARE = 0.05


class CheckpointStore:
    """Stores JSON content and arrays under a name. Every worker must make the same calls in the same order.

    Args:
        directory: Where the chief stores them, or None to store nothing.
        workers: The workers, to which the chief sends what it reads.
    """

    def __init__(self, directory: Path | None, workers: WorkerGroup) -> None:
        self._directory, self._workers = directory, workers
        self._next_write_time = 0.0

    def read(self, name: str) -> tuple[Any, Arrays] | None:
        """Returns what was last written under `name`, or None."""
        path = self._directory and self._directory / f"{name}.npz"
        return self._workers.broadcast_arrays(storage.read_arrays(path) if path and path.exists() else None)

    def is_write_due(self) -> bool:
        """Returns whether enough time has passed since the last write. The chief decides for all workers."""
        return self._workers.broadcast(self._directory is not None and time.monotonic() >= self._next_write_time)

    def write(self, name: str, content: Any, arrays: Arrays) -> None:
        """Replaces the checkpoint `name` atomically."""
        start_time = time.monotonic()
        if self._directory is not None:
            storage.write_arrays(self._directory / f"{name}.npz", content, arrays)
        self._next_write_time = start_time + (time.monotonic() - start_time) / _MAX_TIME_SHARE


@dataclasses.dataclass(frozen=True, eq=False)
class PhaseCheckpoint:
    """The progress of one phase.

    Attributes:
        history: The finished epochs.
        is_finished: Whether the phase has ended.
        model: The model of the best epoch so far or, without validation, of the last epoch of a finished phase.
        state: The weights and optimizer state after the last epoch. It is empty once the phase has ended.
    """

    history: History = dataclasses.field(default_factory=list)
    is_finished: bool = False
    model: TrainedModel | None = None
    state: Arrays = dataclasses.field(default_factory=dict)

    def to_arrays(self) -> tuple[dict[str, Any], Arrays]:
        """Returns the JSON content and the arrays that `from_arrays` takes."""
        groups = {"state": self.state}
        if self.model is not None:
            names = ("user_vectors", "item_vectors", "history_vectors")
            groups["vectors"] = {name: each for name in names if (each := getattr(self.model, name)) is not None}
            groups["weights"] = self.model.weights
        arrays = {f"{group}/{name}": array for group, members in groups.items() for name, array in members.items()}
        return {"history": self.history, "is_finished": self.is_finished}, arrays

    @classmethod
    def from_arrays(cls, content: dict[str, Any], arrays: Arrays, interactions: Interactions) -> "PhaseCheckpoint":
        """Restores the checkpoint of a phase that trains on `interactions`."""
        model = None
        if vectors := select_group(arrays, "vectors"):
            users, items, weights = vectors["user_vectors"], vectors["item_vectors"], select_group(arrays, "weights")
            model = TrainedModel(interactions, users, items, vectors.get("history_vectors"), weights)
        return cls(content["history"], content["is_finished"], model, select_group(arrays, "state"))


def select_group(arrays: Arrays, group: str) -> Arrays:
    """Returns the arrays named `group/NAME`, by `NAME`."""
    return {name.partition("/")[2]: array for name, array in arrays.items() if name.startswith(f"{group}/")}
