"""Times one model through the trainer that the main command uses."""

import contextlib
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from xsimgcl_tf.backend import tf
from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.config.settings import RunOptions
from xsimgcl_tf.data.datasets import load_dataset
from xsimgcl_tf.errors import UsageError
from xsimgcl_tf.models.base import Model
from xsimgcl_tf.ranking.validation import Validator
from xsimgcl_tf.training.callbacks import Logs, StepCallback
from xsimgcl_tf.training.distribution import WorkerGroup
from xsimgcl_tf.training.history import find_best_epoch
from xsimgcl_tf.training.memory import check_memory
from xsimgcl_tf.training.model_cache import ModelCache
from xsimgcl_tf.training.plan import JobPlan, plan_job
from xsimgcl_tf.training.trainer import Trainer, TrainingSchedule

_WARM_UP_STEPS = 3


class StepTimer(StepCallback):
    """Times each step from the end of the previous one, so the input pipeline and other callbacks are included."""

    def __init__(self) -> None:
        super().__init__()
        self.step_seconds: list[float] = []

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._previous_time = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        float(logs["loss"])  # Waits for the device.
        current_time = time.perf_counter()
        self.step_seconds.append(current_time - self._previous_time)
        self._previous_time = current_time


def plan_measurement(
    data_settings: DataSettings, explicit_settings: Mapping[str, Any], step_count: int | None, evaluate: bool
) -> JobPlan:
    """Reads the data and plans a job of `step_count` steps after warm-up, or a search for the best epoch.

    Raises:
        InputError: The data or the settings cannot be used, or there is nothing to evaluate on.
    """
    limits = {} if step_count is None else dict.fromkeys(("epochs", "max_steps"), step_count + _WARM_UP_STEPS)
    plan = plan_job(load_dataset(data_settings), {**explicit_settings, **limits}, data_settings)
    if evaluate and step_count is not None and plan.split.test is None:
        raise UsageError(
            f"--evaluate needs a test split, but --datasets={data_settings.dataset} has no held-out pairs. "
            "Pass --noevaluate."
        )
    check_memory(plan, worker_count=1)
    return plan


def measure_model(
    data_settings: DataSettings, explicit_settings: Mapping[str, Any], step_count: int | None, evaluate: bool
) -> dict[str, Any]:
    """Measures one row of `timing.json`. No test score is kept.

    Args:
        data_settings: The data set.
        explicit_settings: The model and its settings.
        step_count: The steps to time on all training pairs, or None to train until validation stops the search.
        evaluate: Whether to time an evaluation, for the test users or in a search for the validation users.

    Raises:
        InputError: See `plan_measurement`.
    """
    plan, timer = plan_measurement(data_settings, explicit_settings, step_count, evaluate), StepTimer()
    split, settings, is_search = plan.split, plan.settings, step_count is None
    train, held_out = (split.train, split.valid) if is_search else (split.train_and_valid, split.test)
    validator = None if held_out is None else Validator(train, held_out, settings)
    schedule = TrainingSchedule(settings.epochs, plan.initial_model, validator if is_search else None)
    trainer = Trainer(plan.model_class, RunOptions(progress=is_search), WorkerGroup(), ModelCache(), [timer])
    history = trainer.train_model("search" if is_search else "final", settings, train, schedule).history

    steady_seconds = np.array(timer.step_seconds[_WARM_UP_STEPS:] or timer.step_seconds[-1:])
    first_quartile, median, third_quartile = np.percentile(1e3 * steady_seconds, [25, 50, 75]).tolist()
    epoch_seconds, best_epoch = float(steady_seconds.mean()) * timer.model.steps_per_epoch, find_best_epoch(history)
    return {
        "dataset": plan.dataset.name,
        "model": settings.model,
        "recipe": settings.recipe,
        "layers": settings.layers or 0,
        "step_ms": median,
        "step_ms_q1": first_quartile,
        "step_ms_q3": third_quartile,
        "compile_seconds": timer.step_seconds[0] - median / 1e3,
        "epoch_seconds": epoch_seconds,
        "eval_seconds": _measure_evaluation_seconds(timer.model, validator) if evaluate and validator else None,
        "epochs": best_epoch,
        "total_seconds": best_epoch and best_epoch * epoch_seconds,
        "converged": best_epoch and len(history) != settings.max_epochs,
        "peak_memory_mb": get_peak_memory_mb(),
        "made_up": plan.dataset.made_up,
        **_describe_device(),
    }


def _measure_evaluation_seconds(model: Model, validator: Validator) -> float:
    """Times the way from the weights to the metrics. Item-kNN belongs to the set-up, so it is built first."""
    validator.build_ranker(model.to_trained_model(), model.settings)
    start_time = time.perf_counter()
    validator.evaluate(model.to_trained_model(), model.settings)
    return time.perf_counter() - start_time


def get_peak_memory_mb() -> int:
    """Returns this process's peak resident memory, in MiB."""
    # Linux passes `ru_maxrss` on from a parent process, but resets `VmHWM`.
    with contextlib.suppress(FileNotFoundError):
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) // 2**10
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset // 2**20
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 2**20


def _describe_device() -> dict[str, Any]:
    if not (gpus := tf.config.list_physical_devices("GPU")):
        return {"device": "CPU"}
    name = tf.config.experimental.get_device_details(gpus[0]).get("device_name", "GPU")
    return {"device": name, "peak_device_memory_mb": tf.config.experimental.get_memory_info("GPU:0")["peak"] // 2**20}
