"""The base class of the package's Keras callbacks, and the progress bar."""

from typing import Any

from tqdm import tqdm

from xsimgcl_tf.backend_keras2 import keras
from xsimgcl_tf.training.history import VALID_METRIC

Logs = dict[str, Any]


class StepCallback(keras.callbacks.Callback):
    """Receives the logs as tensors, so that Keras does not wait for the device after every step.

    One call can run several steps. `on_train_batch_begin` gets the index of the first within its epoch, and
    `on_train_batch_end` that of the last.
    """

    def __init__(self) -> None:
        super().__init__()
        self._supports_tf_logs = True


class ProgressBar(StepCallback):
    """Shows a phase's steps on standard error. `step_count` is None for a search, whose length is not known."""

    def __init__(self, phase: str, first_step: int, step_count: int | None) -> None:
        super().__init__()
        self._bar = tqdm(desc=phase, initial=first_step, total=step_count, unit=" steps", smoothing=0.02)
        # In a log file every refresh remains, so there they are rare.
        if not self._bar.fp.isatty():
            self._bar.mininterval, self._bar.maxinterval = 30, 60
        self._values: dict[str, Any] = {}

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._epoch_first_step = self._bar.n

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        self._bar.update(self._epoch_first_step + batch + 1 - self._bar.n)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        scores = {name: f"{float(logs[name]):.4f}" for name in ("loss", VALID_METRIC) if name in logs}
        self._values |= {"epoch": epoch + 1, **scores}
        self._bar.set_postfix(self._values, refresh=False)

    def close(self) -> None:
        """Prints the bar's last state."""
        self._bar.close()
