"""Writes a run's curves and hyperparameters for TensorBoard."""

from pathlib import Path
from typing import Any

from tensorboard.plugins.hparams import summary_v2 as hparams_summary

from xsimgcl_tf import storage
from xsimgcl_tf.backend import tf
from xsimgcl_tf.config.flagfile import format_flag_value
from xsimgcl_tf.training.callbacks import Logs, StepCallback
from xsimgcl_tf.training.history import VALID_PREFIX

_STEP_PREFIX = "step/"
STEPS_PER_POINT = 20
_EVENT_FILES = "events.out.tfevents.*"


class TensorBoardLogger(StepCallback):
    """Logs each epoch's row of the history and, under `step/`, the mean losses of every 20 steps.

    Args:
        directory: The phase's own log directory.
        first_epoch: The number of epochs before the checkpoint that the phase resumes from.
        first_step: The same in steps. Points that an interrupted run logged after the checkpoint are removed.
    """

    def __init__(self, directory: Path, first_epoch: int, first_step: int) -> None:
        super().__init__()
        for path in directory.glob(_EVENT_FILES):
            _truncate_events(path, first_epoch, first_step)
        self._writer, self._step = tf.summary.create_file_writer(str(directory)), first_step

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._epoch_first_step = self._step
        self._loss_sums: dict[str, float] = {}

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        self._step = self._epoch_first_step + batch + 1
        if (batch + 1) % STEPS_PER_POINT == 0:
            # The logs are the epoch's running means.
            sums = {name: float(mean) * (batch + 1) for name, mean in logs.items()}
            means = {name: (total - self._loss_sums.get(name, 0)) / STEPS_PER_POINT for name, total in sums.items()}
            _write_scalars(self._writer, {_STEP_PREFIX + name: mean for name, mean in means.items()}, self._step)
            self._loss_sums = sums

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        _write_scalars(self._writer, logs, epoch + 1)
        self._writer.flush()

    def close(self) -> None:
        """Flushes and closes the event file."""
        self._writer.close()


def write_hyperparameters(directory: Path, settings: dict[str, Any], metrics: dict[str, Any]) -> None:
    """Logs a finished run's settings with its validation and test Recall and NDCG, for the HParams tab."""
    values = {
        name: value if isinstance(value, int | float | str) else format_flag_value(value)
        for name, value in settings.items()
        if not isinstance(value, dict)  # Fitted weights differ in every run, and would hide the varied settings.
    }
    scores = {
        prefix + name: score
        for part, prefix in (("valid", VALID_PREFIX), ("test", "test_"))
        for name, score in metrics.get(part, {}).items()
        if name.startswith(("recall", "ndcg"))
    }
    with storage.write_atomically(directory) as temporary_directory:
        writer = tf.summary.create_file_writer(str(temporary_directory))
        with writer.as_default():
            hparams_summary.hparams(values | {"dataset": metrics["data"]["name"]}, trial_id=str(directory.resolve()))
        _write_scalars(writer, scores, step=0)
        writer.close()


def _write_scalars(writer: tf.summary.SummaryWriter, values: dict[str, Any], step: int) -> None:
    with writer.as_default(step=step):
        for name, value in values.items():
            tf.summary.scalar(name, value)


def _truncate_events(path: Path, last_epoch: int, last_step: int) -> None:
    with storage.write_atomically(path) as temporary_path, tf.io.TFRecordWriter(str(temporary_path)) as writer:
        # A killed process may have left half a record at the end.
        for record in tf.data.TFRecordDataset(str(path)).ignore_errors().as_numpy_iterator():
            event = tf.compat.v1.Event.FromString(record)
            is_step_point = any(value.tag.startswith(_STEP_PREFIX) for value in event.summary.value)
            if event.step <= (last_step if is_step_point else last_epoch):
                writer.write(record)
