"""A run directory: its files, who may write to it, and how a finished run is read."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from xsimgcl_tf import storage
from xsimgcl_tf.config.flagfile import format_flags
from xsimgcl_tf.errors import InputError
from xsimgcl_tf.ranking.export import export_saved_model
from xsimgcl_tf.ranking.ranker import Ranker
from xsimgcl_tf.training import migration
from xsimgcl_tf.training.identity import FORMAT_VERSION, RunIdentity
from xsimgcl_tf.training.result import RunResult
from xsimgcl_tf.training.tensorboard import write_hyperparameters

_LOCK_NAME = ".lock"
# Entries that file systems, file managers and version control put into an otherwise empty directory.
_IGNORED_NAMES = (_LOCK_NAME, "lost+found", ".gitkeep", ".keep", ".gitignore", ".DS_Store", "Thumbs.db", "desktop.ini")
_SAVED_MODEL_FILES = ("saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001")


class RunDirectory:
    """Every file is replaced atomically. `metrics.json` is written last, and marks the run as finished.

    The `read_*` methods raise `InputError` if the directory does not hold a finished, undamaged run.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.tensorboard_directory, self.checkpoint_directory = self.path / "tensorboard", self.path / "checkpoints"
        self.saved_model_directory = self.path / "saved_model"
        self._identity_path, self._flags_path = self.path / "run.json", self.path / "flags.cfg"
        self._model_path, self._details_path = self.path / "model.npz", self.path / "test.npz"
        self._metrics_path = self.path / "metrics.json"

    def is_finished(self) -> bool:
        """Returns whether the directory holds a finished run."""
        return self._identity_path.exists() and self._metrics_path.exists()

    def find_identity(self) -> RunIdentity | None:
        """Returns the identity of the finished or unfinished run in the directory, or None if there is none."""
        return self.read_identity() if self._identity_path.is_file() else None

    def check_identity(self, identity: RunIdentity) -> None:
        """Raises `InputError` unless the directory is new, is empty, or holds the run `identity`."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, not a directory. Give another --output_dir.")
        if (stored := self.find_identity()) is None:
            for path in self.path.glob("*"):
                if path.name not in _IGNORED_NAMES and not path.name.startswith(storage.TEMPORARY_PREFIX):
                    raise InputError(
                        f"{self.path} holds {path.name}, which is not a run's file. Give a new or empty --output_dir."
                    )
        elif difference := stored.describe_difference(identity):
            state, remedy = "a finished", "Give another --output_dir, or delete that directory."
            if not self.is_finished():
                state = "an unfinished"
                if stored.settings != identity.settings and stored.data == identity.data:
                    remedy = f"To continue it, give --flagfile={self._flags_path}. Otherwise give another --output_dir."
            raise InputError(f"{self.path} holds {state} run {difference}. {remedy}")

    @contextlib.contextmanager
    def acquire_lock(self, identity: RunIdentity) -> Iterator[None]:
        """Claims the directory for the run `identity`, and keeps other processes from writing to it.

        Raises:
            InputError: See `check_identity`; or another process holds the lock; or the file system has no locks.
        """
        self.check_identity(identity)
        self.path.mkdir(parents=True, exist_ok=True)
        with self._lock():
            self.check_identity(identity)
            for path in list(self.path.rglob(f"{storage.TEMPORARY_PREFIX}*")):  # Left by a killed process.
                shutil.rmtree(path, ignore_errors=True)
            if not self.is_finished():
                self._write_identity(identity)
            yield

    def _lock(self) -> contextlib.AbstractContextManager[Any]:
        try:
            # A soft lock would outlive a killed process, and keep its run from resuming.
            return filelock.FileLock(self.path / _LOCK_NAME, fallback_to_soft=False).acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"Another process is writing to {self.path}. Wait, or give another directory.") from None
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            raise InputError(
                f"The file system of {self.path} does not support file locks, which keep two processes from writing "
                "to one run. Give an --output_dir on a local disk and copy the run afterwards, or mount it with locks."
            ) from error

    def _write_identity(self, identity: RunIdentity) -> None:
        storage.write_json(self._identity_path, {"format_version": FORMAT_VERSION, **identity.model_dump()})
        flags = format_flags(identity.source | identity.split | identity.get_setting_flags())
        storage.write_text(self._flags_path, "".join(" ".join(flag.splitlines()) + "\n" for flag in flags))

    def write_result(self, result: RunResult) -> None:
        """Writes every file of a finished run, under the lock, and removes the checkpoints."""
        export_saved_model(result.ranker, self.saved_model_directory)
        details = dict(result.test_details)
        content = {"user_ids": details.pop("user_ids").tolist()} if "user_ids" in details else None
        storage.write_arrays(self._details_path, content, details)
        storage.write_arrays(self._model_path, *result.ranker.to_arrays())
        settings = result.identity.settings | result.metrics.get("chosen", {})
        write_hyperparameters(self.tensorboard_directory / "result", settings, result.metrics)
        self._write_identity(result.identity)
        storage.write_json(self._metrics_path, result.metrics)
        self.remove_checkpoints()

    def remove_checkpoints(self) -> None:
        """Empties `checkpoints/`."""
        for path in self.checkpoint_directory.glob("*.npz"):
            path.unlink()

    def has_saved_model(self) -> bool:
        """Returns whether the files of the SavedModel are there."""
        return all((self.saved_model_directory / name).is_file() for name in _SAVED_MODEL_FILES)

    def read_identity(self) -> RunIdentity:
        """Reads `run.json`, of an unfinished run too."""
        if not self._identity_path.exists():
            raise InputError(f"{self.path} is not a run directory: it has no run.json. Check the path.")
        content = storage.read_json(self._identity_path)
        with storage.translate_read_errors(self._identity_path):
            if (version := content["format_version"]) <= FORMAT_VERSION:
                return RunIdentity(**migration.upgrade_identity(content))
        raise InputError(
            f"{self.path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade xsimgcl-tf."
        )

    def read_metrics(self) -> dict[str, Any]:
        """Reads `metrics.json`."""
        identity, content = self._read_finished_identity(), storage.read_json(self._metrics_path)
        with storage.translate_read_errors(self._metrics_path):
            return migration.upgrade_metrics(content, identity)

    def read_ranker(self) -> Ranker:
        """Reads and validates `model.npz`."""
        identity, chosen = self._read_finished_identity(), self.read_metrics().get("chosen", {})
        content, arrays = storage.read_arrays(self._model_path)
        with storage.translate_read_errors(self._model_path):
            return migration.load_ranker(content, arrays, identity.settings | chosen)

    def read_test_details(self) -> storage.Arrays:
        """Reads `test.npz`; see `RunResult.test_details`."""
        self._read_finished_identity()
        content, arrays = storage.read_arrays(self._details_path)
        return arrays | {name: np.array(ids, dtype=object) for name, ids in (content or {}).items()}

    def read_result(self) -> RunResult:
        """Reads the whole run."""
        return RunResult(self.read_identity(), self.read_metrics(), self.read_ranker(), self.read_test_details())

    def _read_finished_identity(self) -> RunIdentity:
        identity = self.read_identity()
        if not self.is_finished():
            raise InputError(f"The run in {self.path} has not finished. Start its command again to continue it.")
        return identity
