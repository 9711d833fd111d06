"""The work between two epochs: validation, the history, the stopping rule and the checkpoint."""

import math
import time

import numpy as np

from xsimgcl_tf.errors import TrainingError
from xsimgcl_tf.models.base import Model
from xsimgcl_tf.models.trained_model import TrainedModel
from xsimgcl_tf.ranking.uniformity import UniformitySample
from xsimgcl_tf.ranking.validation import Validator
from xsimgcl_tf.training.callbacks import Logs, StepCallback
from xsimgcl_tf.training.checkpoints import CheckpointStore, PhaseCheckpoint
from xsimgcl_tf.training.early_stopping import StoppingRule
from xsimgcl_tf.training.history import VALID_PREFIX, find_best_epoch, name_loss_term

# Beyond this a dot product can overflow float32.
_MAX_VECTOR_VALUE = 1e16
_LOSS_CHECK_SECONDS = 0.5


class EpochMonitor(StepCallback):
    """Records a phase and ends it. Later callbacks find each epoch's row of the history in their logs.

    Args:
        phase: The phase's name.
        model: The model that is fitted.
        checkpoint: The progress to continue from.
        epoch_count: The number of epochs, or None to let the stopping rule decide.
        validator: Scores the model on the validation data, if there is any.
        checkpoints: Where to store the progress.
        start_time: The `perf_counter` value at which work on the phase began.
    """

    def __init__(
        self,
        phase: str,
        model: Model,
        checkpoint: PhaseCheckpoint,
        epoch_count: int | None,
        validator: Validator | None,
        checkpoints: CheckpointStore,
        start_time: float,
    ) -> None:
        super().__init__()
        self.set_model(model)
        self._phase, self._validator, self._checkpoints, self._start_time = phase, validator, checkpoints, start_time
        self._history, self._best_model = list(checkpoint.history), checkpoint.model
        self._rule = StoppingRule.from_settings(model.settings, model.steps_per_epoch)
        self._uniformity_sample = UniformitySample.from_matrix(model.interactions.matrix)
        self.steps_per_epoch: int = model.steps_per_epoch
        self.max_epochs = epoch_count or self._rule.max_epochs
        self.max_steps: int = min(self.max_epochs * self.steps_per_epoch, model.settings.max_steps or 2**62)
        self._step_count = len(self._history) * self.steps_per_epoch
        self._measured_epoch: int | None = None
        self._next_check_time = 0.0

    def is_complete(self) -> bool:
        """Returns whether the phase needs no further epoch."""
        return self._step_count >= self.max_steps or self._rule.should_stop(self._history)

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._epoch_start_time = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        self._step_count = len(self._history) * self.steps_per_epoch + batch + 1
        if self._step_count >= self.max_steps:
            self.model.stop_training = True
        # Reading the loss waits for the device, so it is not done after every step.
        if time.monotonic() >= self._next_check_time:
            self._check_loss(logs)
            self._next_check_time = time.monotonic() + _LOSS_CHECK_SECONDS

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self._check_loss(logs)
        end_time, epoch = time.perf_counter(), epoch + 1
        row = {"phase": self._phase, "epoch": epoch, "train_seconds": end_time - self._epoch_start_time}
        if epoch == 1:
            row["setup_seconds"] = self._epoch_start_time - self._start_time
        self._history.append(row | {name_loss_term(name): float(value) for name, value in logs.items()})
        if epoch % self._rule.validation_interval == 0 or self._step_count >= self.max_steps:
            self._measure_model()
        self._history[-1]["eval_seconds"] = time.perf_counter() - end_time
        logs.update({name: value for name, value in self._history[-1].items() if name not in ("phase", "epoch")})
        if self.is_complete():
            self.model.stop_training = True
        elif self._checkpoints.is_write_due():
            checkpoint = PhaseCheckpoint(self._history, False, self._best_model, self.model.get_state())
            self._checkpoints.write(self._phase, *checkpoint.to_arrays())

    def build_final_checkpoint(self) -> PhaseCheckpoint:
        """Returns the finished phase. A user's callback may have ended it at an epoch that was not yet measured."""
        if self._measured_epoch != len(self._history):
            self._measure_model()
        return PhaseCheckpoint(self._history, True, self._best_model)

    def _measure_model(self) -> None:
        """Adds the uniformity and the validation scores to the last row, and keeps the model if it is the best."""
        row, model = self._history[-1], self.model.to_trained_model()
        _check_vectors(model)
        row["uniformity"] = self._uniformity_sample.compute_uniformity(model.user_vectors, model.item_vectors)
        if self._validator is not None:
            means = self._validator.evaluate(model, self.model.settings).compute_means()
            row |= {VALID_PREFIX + name: value for name, value in means.items()}
        if find_best_epoch(self._history) in (None, row["epoch"]):
            self._best_model = model
        self._measured_epoch = row["epoch"]

    def _check_loss(self, logs: Logs) -> None:
        """The logs are running means, so one bad step shows for the rest of its epoch."""
        if not math.isfinite(logs["loss"]):
            raise TrainingError(
                f"The loss became {float(logs['loss'])} in epoch {len(self._history) + 1}, so nothing was exported. "
                "Lower --learning_rate or the weights of the losses."
            )


def _check_vectors(model: TrainedModel) -> None:
    """The last step can break the vectors without a loss to show it."""
    extremes = [reduce(vectors) for reduce in (np.min, np.max) for vectors in (model.user_vectors, model.item_vectors)]
    if not np.abs(extremes).max() < _MAX_VECTOR_VALUE:
        raise TrainingError("The embeddings are no longer finite, so nothing was exported. Lower --learning_rate.")
