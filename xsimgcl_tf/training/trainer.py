"""Trains one named phase with Keras's `fit`, or resumes it."""

import contextlib
import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from xsimgcl_tf.backend import is_gpu_visible
from xsimgcl_tf.backend_keras2 import keras
from xsimgcl_tf.config.settings import RunOptions, Settings
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.models.base import Model
from xsimgcl_tf.models.trained_model import TrainedModel
from xsimgcl_tf.ranking.validation import Validator
from xsimgcl_tf.training.callbacks import ProgressBar
from xsimgcl_tf.training.checkpoints import CheckpointStore, PhaseCheckpoint
from xsimgcl_tf.training.distribution import WorkerGroup
from xsimgcl_tf.training.epoch_monitor import EpochMonitor
from xsimgcl_tf.training.history import History
from xsimgcl_tf.training.model_cache import ModelCache
from xsimgcl_tf.training.profiling import Profiler
from xsimgcl_tf.training.tensorboard import STEPS_PER_POINT, TensorBoardLogger

_log = logging.getLogger(__name__)


class TrainingSchedule(NamedTuple):
    """Where a phase starts and when it ends.

    Attributes:
        epoch_count: The number of epochs, or None if `validator` decides.
        initial_model: The model whose weights the phase starts from, or None for fresh ones.
        validator: Scores the model between epochs.
    """

    epoch_count: int | None
    initial_model: TrainedModel | None = None
    validator: Validator | None = None


class TrainingResult(NamedTuple):
    """A phase's model, which with validation is that of the best epoch, and its history."""

    model: TrainedModel
    history: History


class Trainer:
    """Trains the phases of one job.

    Args:
        model_class: The model to train.
        options: Whether to show progress and to profile.
        workers: The devices and processes to train on.
        model_cache: Provides the Keras models.
        callbacks: The user's Keras callbacks, which every phase's `fit` gets.
        checkpoint_directory: Where the chief stores checkpoints, if anywhere.
        tensorboard_directory: Where the chief logs to TensorBoard, if anywhere.
    """

    def __init__(
        self,
        model_class: type[Model],
        options: RunOptions,
        workers: WorkerGroup,
        model_cache: ModelCache,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        checkpoint_directory: Path | None = None,
        tensorboard_directory: Path | None = None,
    ) -> None:
        self.workers, self.checkpoints = workers, CheckpointStore(checkpoint_directory, workers)
        self._model_class, self._model_cache, self._callbacks = model_class, model_cache, callbacks
        self._shows_progress, self._should_profile = options.progress and workers.is_chief, options.profile
        self._tensorboard_directory = tensorboard_directory

    def train_model(
        self, phase: str, settings: Settings, interactions: Interactions, schedule: TrainingSchedule
    ) -> TrainingResult:
        """Loads the phase named `phase` if it is finished, and otherwise trains it from its checkpoint or its start.

        Raises:
            TrainingError: The loss or the embeddings are no longer finite.
        """
        stored = self.checkpoints.read(phase)
        checkpoint = PhaseCheckpoint.from_arrays(*stored, interactions) if stored else PhaseCheckpoint()
        if not checkpoint.is_finished:
            checkpoint = self._fit(phase, settings, interactions, schedule, checkpoint)
            self.checkpoints.write(phase, *checkpoint.to_arrays())
        assert checkpoint.model is not None
        return TrainingResult(checkpoint.model, checkpoint.history)

    def _fit(
        self,
        phase: str,
        settings: Settings,
        interactions: Interactions,
        schedule: TrainingSchedule,
        checkpoint: PhaseCheckpoint,
    ) -> PhaseCheckpoint:
        start_time, first_epoch = time.perf_counter(), len(checkpoint.history)
        if first_epoch:
            _log.info("Resuming the %s phase after epoch %d.", phase, first_epoch)
        model = self._model_cache.get_model(
            self._model_class, settings, interactions, self.workers.strategy, schedule.initial_model, checkpoint.state
        )
        monitor = EpochMonitor(
            phase, model, checkpoint, schedule.epoch_count, schedule.validator, self.checkpoints, start_time
        )
        if not monitor.is_complete():
            model.steps_per_execution = self._get_steps_per_call(settings)
            with contextlib.ExitStack() as stack:
                observers = self._create_observers(phase, monitor, first_epoch, schedule.validator is None)
                observers = [stack.enter_context(contextlib.closing(observer)) for observer in observers]
                model.fit(
                    model.build_batches(range(first_epoch, monitor.max_epochs)),
                    initial_epoch=first_epoch,
                    epochs=monitor.max_epochs,
                    steps_per_epoch=model.steps_per_epoch,
                    callbacks=[monitor, *observers, *self._callbacks],
                    verbose=0,
                )
        return monitor.build_final_checkpoint()

    def _get_steps_per_call(self, settings: Settings) -> int:
        """Returns the number of steps between two callbacks. On a GPU, Python would otherwise limit the rate."""
        needs_every_step = self._callbacks or self._should_profile or settings.max_steps
        return STEPS_PER_POINT if is_gpu_visible() and not needs_every_step else 1

    def _create_observers(
        self, phase: str, monitor: EpochMonitor, first_epoch: int, has_fixed_length: bool
    ) -> list[ProgressBar | TensorBoardLogger | Profiler]:
        first_step = first_epoch * monitor.steps_per_epoch
        step_count = monitor.max_steps if has_fixed_length else None
        observers: list[ProgressBar | TensorBoardLogger | Profiler] = []
        if self._shows_progress:
            observers.append(ProgressBar(phase, first_step, step_count))
        if self._tensorboard_directory is not None:
            observers.append(TensorBoardLogger(self._tensorboard_directory / phase, first_epoch, first_step))
            if self._should_profile:
                observers.append(Profiler(self._tensorboard_directory, monitor.max_steps - first_step))
                self._should_profile = False
        return observers
