"""The Python API."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xsimgcl_tf.backend import tf
from xsimgcl_tf.backend_keras2 import keras
from xsimgcl_tf.config.settings import RunOptions, Settings
from xsimgcl_tf.data.datasets import build_dataset
from xsimgcl_tf.data.held_out import align_held_out
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.errors import InputError, UsageError
from xsimgcl_tf.models.base import Model
from xsimgcl_tf.models.registry import MODELS
from xsimgcl_tf.ranking.client import RankerClient
from xsimgcl_tf.ranking.evaluation import evaluate_ranker
from xsimgcl_tf.ranking.ranker import Ranker
from xsimgcl_tf.ranking.runtime import check_not_forked
from xsimgcl_tf.training import migration
from xsimgcl_tf.training.distribution import WorkerGroup, create_strategy
from xsimgcl_tf.training.execution import execute_job, find_run_without_parent, get_default_output_directory
from xsimgcl_tf.training.identity import RunIdentity
from xsimgcl_tf.training.plan import plan_job
from xsimgcl_tf.training.result import RunResult
from xsimgcl_tf.training.run_directory import RunDirectory
from xsimgcl_tf.training.settings_resolution import resolve_settings

PathLike = str | os.PathLike[str]


class Recommender(RankerClient):
    """Trains a model, and answers queries with it. The query methods are those of `RankerClient`.

    Args:
        model: A name that `--model` takes, or a subclass of `xsimgcl_tf.models.Model`.
        settings: Any training flag, under the same name.

    Attributes:
        output_directory: Where the run is stored, if anywhere.

    Raises:
        InputError: A setting is unknown, out of range, or not used by the model.
    """

    def __init__(self, model: str | type[Model] = "xsimgcl", **settings: Any) -> None:
        self._explicit_settings: dict[str, Any] | None = {"model": model, **settings}
        self._result: RunResult | None = None
        self.output_directory: Path | None = None
        resolve_settings(self._explicit_settings)

    def fit(
        self,
        data: Any,
        *,
        valid: Any = None,
        test: Any = None,
        output_dir: PathLike | bool | None = None,
        strategy: tf.distribute.Strategy | str = "single",
        callbacks: Sequence[keras.callbacks.Callback] = (),
        profile: bool = False,
        progress: bool = True,
        check_memory: bool = True,
        **data_flags: Any,
    ) -> "Recommender":
        """Runs a job: tunes on validation data, tests once, and trains the final model.

        Args:
            data: What `--dataset` takes, or anything that `Interactions.of` takes.
            valid: Validation data. By default it is held out of `data`.
            test: Test data. If `data` has none, it is held out of `data`, and the final model learns from it too.
            output_dir: A run directory, or True for one under `runs/`. An unfinished run in it is continued.
            strategy: A `tf.distribute` strategy, or what `--strategy` takes.
            callbacks: `tf_keras` callbacks, for the `fit` of every phase.
            profile: See `--profile`.
            progress: Whether to show a progress bar.
            check_memory: Whether to refuse a job that will not fit in memory.
            data_flags: The flags that say how to read and split the data, such as `min_rating` or `split`.

        Returns:
            This recommender.

        Raises:
            InputError: The data or an argument cannot be used, or `output_dir` holds something else.
            TrainingError: Training started and cannot continue.
        """
        check_not_forked()
        explicit_settings = self._explicit_settings or _recover_explicit_settings(self._get_result().identity)
        options = RunOptions(profile=profile, progress=progress, check_memory=check_memory)
        if isinstance(strategy, str):
            strategy = create_strategy(RunOptions.parse_value("strategy", strategy))
        workers = WorkerGroup(strategy)
        directory = None if output_dir is None or isinstance(output_dir, bool) else RunDirectory(output_dir)
        stored_identity = _broadcast_identity(directory, workers)
        original_flags = migration.get_original_data_flags(stored_identity)
        # New events are filtered together with the earlier run's, to which a warm start adds them.
        adds_events = explicit_settings.get("warm_start") and not (
            explicit_settings.get("replace_events") or original_flags
        )
        deferred_flags = {"k_core": data_flags.pop("k_core")} if adds_events and "k_core" in data_flags else {}
        dataset, data_settings = build_dataset(data, valid, test, **original_flags | data_flags)
        data_settings = data_settings.replace_fields(**deferred_flags)

        result = find_run_without_parent(directory, dataset, explicit_settings) if directory else None
        if result is None:
            plan = plan_job(dataset, explicit_settings, data_settings, stored_identity)
            if output_dir is True:
                directory = RunDirectory(get_default_output_directory(plan))
            options = options.replace_fields(output_dir=directory and str(directory.path))
            result = execute_job(plan, options, workers, callbacks)
        self._result, self._explicit_settings = result, explicit_settings
        self.output_directory = directory.path if directory and workers.is_chief else None
        return self

    @property
    def ranker(self) -> Ranker:
        """The trained model with its scorers."""
        return self._get_result().ranker

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        return self._get_result().metrics

    @property
    def settings(self) -> Settings:
        """The settings of the exported model: as they were resolved, with what validation chose."""
        return self._get_result().settings

    def evaluate(self, test: Any, k: int | Sequence[int] = (10, 20), **data_flags: Any) -> dict[str, float]:
        """Scores the model on pairs that it was not trained on.

        Args:
            test: Anything that `Interactions.of` takes.
            k: The list lengths to score.
            data_flags: The flags that say how to read `test`.

        Returns:
            Each metric's mean over users, and the counts of the pairs that cannot be scored.

        Raises:
            InputError: `test` cannot be read, or none of its pairs can be scored.
        """
        top_k = Settings.parse_value("top_k", k)
        held_out = align_held_out(Interactions.of(test, **data_flags), self.ranker.trained_model.interactions)
        if not held_out.matrix.nnz:
            raise InputError(
                f"No pair can be scored: {held_out.get_excluded_counts()}. Evaluate on pairs that `fit` was not given, "
                "of users and items that it was given."
            )
        return (
            evaluate_ranker(self.ranker, held_out, sorted(set(top_k))).compute_means() | held_out.get_excluded_counts()
        )

    def erase_users(self, user_ids: Any) -> int:
        """Removes users' ids, events, vectors and test scores from the model in memory. `save` stores the result.

        Returns:
            The number of `user_ids` that the model knew.
        """
        self._result, erased_count = self._get_result().erase_users(user_ids)
        return erased_count

    def save(self, folder: PathLike) -> None:
        """Writes the model in memory as a run directory, with its SavedModel.

        Raises:
            InputError: `folder` holds another run, or files that are not a run's.
        """
        directory, result = RunDirectory(folder), self._get_result()
        with directory.acquire_lock(result.identity):
            directory.write_result(result)

    @classmethod
    def load(cls, folder: PathLike) -> "Recommender":
        """Opens a finished run. It runs no code from the directory, and does not need the model's class.

        Raises:
            InputError: `folder` does not hold a finished run, or a file is damaged.
        """
        recommender, directory = cls(), RunDirectory(folder)
        recommender._result, recommender.output_directory = directory.read_result(), directory.path
        recommender._explicit_settings = None
        return recommender

    def _get_result(self) -> RunResult:
        if self._result is None:
            raise InputError("This recommender has no model yet. Call `fit`, or use `Recommender.load`.")
        return self._result


def _broadcast_identity(directory: RunDirectory | None, workers: WorkerGroup) -> RunIdentity | None:
    identity = directory.find_identity() if directory and workers.is_chief else None
    content = workers.broadcast(identity and identity.model_dump())
    return content and RunIdentity(**content)


def _recover_explicit_settings(identity: RunIdentity) -> dict[str, Any]:
    """Returns what a stored run's user gave, for training afresh. A stored file never chooses an import or a path."""
    settings = dict(identity.explicit_settings, model=identity.settings["model"])
    for name in ("warm_start", "replace_events"):
        settings.pop(name, None)
    if (model_name := settings["model"]) not in MODELS:
        classes = [Model]
        for model_class in classes:  # The subclasses that the program has already imported, the latest last.
            classes.extend(model_class.__subclasses__())
        classes_by_name = {f"{each.__module__}:{each.__qualname__}": each for each in classes}
        if model_name not in classes_by_name:
            raise UsageError(
                f"This run's model is {model_name}, and a stored run never imports code. Import that class first."
            )
        settings["model"] = classes_by_name[model_name]
    return settings
