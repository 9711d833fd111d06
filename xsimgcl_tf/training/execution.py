"""Runs a job in its run directory, once all workers agree that it can start."""

import contextlib
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from xsimgcl_tf.backend import tf
from xsimgcl_tf.backend_keras2 import keras
from xsimgcl_tf.config.settings import RunOptions
from xsimgcl_tf.data.datasets import Dataset
from xsimgcl_tf.errors import InputError, UsageError
from xsimgcl_tf.ranking.export import export_saved_model
from xsimgcl_tf.training import migration
from xsimgcl_tf.training.distribution import WorkerGroup, translate_runtime_errors
from xsimgcl_tf.training.identity import RunIdentity, compute_data_fingerprint
from xsimgcl_tf.training.job import run_job
from xsimgcl_tf.training.memory import check_memory
from xsimgcl_tf.training.model_cache import ModelCache, acquire_model_cache
from xsimgcl_tf.training.plan import JobPlan
from xsimgcl_tf.training.profiling import check_profiler_available
from xsimgcl_tf.training.result import RunResult
from xsimgcl_tf.training.run_directory import RunDirectory
from xsimgcl_tf.training.settings_resolution import serialize_explicit_settings
from xsimgcl_tf.training.trainer import Trainer

_log = logging.getLogger(__name__)


def execute_job(
    plan: JobPlan,
    options: RunOptions,
    workers: WorkerGroup,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    model_cache: ModelCache | None = None,
) -> RunResult:
    """Runs a job, or continues or loads the one in `options.output_dir`. Only the chief uses that directory.

    Args:
        plan: The job.
        options: Where and how to run it.
        workers: The devices and processes to run it on.
        callbacks: Keras callbacks for every phase's `fit`.
        model_cache: Lets several jobs share compiled models.

    Returns:
        The finished run.

    Raises:
        InputError: The job does not fit in memory or on the devices, or the directory holds something else.
        TrainingError: Training diverged, a resource ran out, or a worker was lost.
    """
    directory = RunDirectory(options.output_dir) if options.output_dir is not None and workers.is_chief else None
    with translate_runtime_errors(workers.worker_count > 1), contextlib.ExitStack() as stack:
        with _require_agreement(workers, plan.identity):
            if not (directory and directory.is_finished()):
                _check_feasible(plan, options, workers)
        # The directory is claimed only now, so that a corrected command can still use it.
        with _require_agreement(workers, plan.identity):
            if directory is not None:
                stack.enter_context(directory.acquire_lock(plan.identity))
                if directory.is_finished() and workers.worker_count > 1:
                    raise InputError(f"{directory.path} already holds this run, finished. Give another --output_dir.")
        if directory is not None and directory.is_finished():
            return _load_finished_run(directory)

        _log.info(
            "Training %s with the %s recipe on %s.",
            plan.settings.model,
            plan.settings.recipe,
            _describe_devices(workers),
        )
        log_directories: tuple[Path, ...] = ()
        if directory is not None:
            migration.upgrade_checkpoints(directory.checkpoint_directory, plan.dataset, plan.split)
            log_directories = directory.checkpoint_directory, directory.tensorboard_directory
        may_compile_ahead = workers.replica_count == 1 and not options.profile
        model_cache = model_cache or stack.enter_context(acquire_model_cache(plan, may_compile_ahead))
        result = run_job(plan, Trainer(plan.model_class, options, workers, model_cache, callbacks, *log_directories))
        if directory is not None:
            directory.write_result(result)
        workers.all_gather("finished")  # A worker that exits before the chief has written would count as lost.
        return result


def get_default_output_directory(plan: JobPlan) -> Path:
    """Returns the first directory under `runs/` for this very run that is not finished, so that a command resumes."""
    name = f"{plan.dataset.name.partition('.')[0]}-{plan.settings.model}-{plan.identity.compute_digest()[:6]}"
    stem = re.sub(r"[^\w-]+", "-", name)
    path, repeat_count = Path("runs", stem), 1
    while RunDirectory(path).is_finished():
        repeat_count += 1
        path = Path("runs", f"{stem}-{repeat_count}")
    return path


def find_run_without_parent(
    directory: RunDirectory, dataset: Dataset, explicit_settings: Mapping[str, Any]
) -> RunResult | None:
    """Returns the finished warm start in `directory` if it was made from these inputs and its parent is gone.

    Such a job cannot be planned again, so it is recognised by what the user gave.
    """
    if not (explicit_settings.get("warm_start") and directory.is_finished()):
        return None
    stored, explicit = directory.read_identity(), serialize_explicit_settings(explicit_settings)
    if Path(explicit["warm_start"]).exists() or explicit not in (stored.explicit_settings, stored.get_setting_flags()):
        return None
    if stored.data != compute_data_fingerprint(dataset):
        return None
    with directory.acquire_lock(stored):
        return _load_finished_run(directory)


def _load_finished_run(directory: RunDirectory) -> RunResult:
    result = directory.read_result()
    _log.info("%s already holds this run, finished. Nothing was trained.", directory.path)
    if not directory.has_saved_model():
        _log.info("Its SavedModel is missing, and is exported again.")
        export_saved_model(result.ranker, directory.saved_model_directory)
    directory.remove_checkpoints()
    return result


@contextlib.contextmanager
def _require_agreement(workers: WorkerGroup, identity: RunIdentity) -> Iterator[None]:
    """If one worker refuses to start, or has planned another run, all of them refuse."""
    refusal = None
    try:
        yield
    except InputError as error:
        refusal = error
    reports = workers.all_gather([refusal and str(refusal), identity.model_dump()])
    if refusal is not None:
        raise refusal
    for worker_index, (message, content) in enumerate(reports):
        if message:
            raise InputError(f"Worker {worker_index} cannot start: {message}")
        if difference := RunIdentity(**content).describe_difference(RunIdentity(**reports[0][1])):
            raise InputError(
                f"Unlike worker 0, worker {worker_index} has a run {difference}. Give all the same files and flags."
            )


def _check_feasible(plan: JobPlan, options: RunOptions, workers: WorkerGroup) -> None:
    if workers.replica_count > 1:
        if reason := plan.model_class.get_sharding_error(plan.settings):
            raise UsageError(f"{plan.settings.model} cannot be split over devices: {reason}. Use --strategy=single.")
        for name in ("embedding_size", "tuning_width"):
            if (getattr(plan.settings, name) or 0) % workers.replica_count:
                raise UsageError(f"--{name} must be a multiple of the number of replicas, {workers.replica_count}.")
    if options.profile:
        check_profiler_available(options.output_dir)
    if options.check_memory:
        check_memory(plan, workers.worker_count)


def _describe_devices(workers: WorkerGroup) -> str:
    device_type = "GPU" if tf.config.list_logical_devices("GPU") else "CPU"
    return f"the {device_type}" if workers.replica_count == 1 else f"{workers.replica_count} {device_type} replicas"
