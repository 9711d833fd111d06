"""Finds finished runs, and groups them by split and over seeds."""

import dataclasses
import functools
import json
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from xsimgcl_tf.ranking.metrics import MAIN_METRIC
from xsimgcl_tf.studies.paper import format_variant, get_paper_deviations
from xsimgcl_tf.training.identity import RunIdentity
from xsimgcl_tf.training.run_directory import RunDirectory

_log = logging.getLogger(__name__)

_CODE_DIGEST_LENGTH = 8


@dataclasses.dataclass(frozen=True, eq=False)
class FinishedRun:
    """A finished run's identity and the content of its `metrics.json`. The model is not loaded."""

    directory: RunDirectory
    identity: RunIdentity
    metrics: dict[str, Any]

    @classmethod
    def read(cls, directory: RunDirectory) -> Self:
        """Raises `InputError` if `directory` holds no finished run."""
        return cls(directory, directory.read_identity(), directory.read_metrics())

    @property
    def split_key(self) -> str:
        """Equal for runs that were trained on the same data and tested on the same pairs, or not tested."""
        if "test" not in self.metrics:
            return self.identity.data
        unsampled_count = self.metrics.get("test_pairs", {}).get("user_not_sampled", 0)
        return f"{self.metrics['split']['test_fingerprint']}/{unsampled_count}"

    @property
    def configuration(self) -> dict[str, Any]:
        """The settings except the seed, and for a user's own model the fingerprint of its code."""
        settings = {name: value for name, value in self.identity.settings.items() if name != "seed"}
        digest = self.identity.model_code
        return settings | ({"code": digest[:_CODE_DIGEST_LENGTH]} if digest else {})


@dataclasses.dataclass(frozen=True, eq=False)
class RunGroup:
    """Runs on one split that differ only in their seed.

    Attributes:
        runs: One run for each distinct seed.
        varied_names: The settings that distinguish this group from others of the same model, recipe and split.
    """

    runs: Sequence[FinishedRun]
    varied_names: Sequence[str] = ()

    @property
    def settings(self) -> dict[str, Any]:
        return self.runs[0].configuration

    @property
    def data_statistics(self) -> dict[str, Any]:
        return self.runs[0].metrics["data"]

    @property
    def test_metric_names(self) -> list[str]:
        """The test metrics that every run has. Runs of earlier releases have fewer."""
        scores = [run.metrics.get("test", {}) for run in self.runs]
        return [name for name in scores[0] if all(name in run_scores for run_scores in scores)]

    @property
    def stalled_seed_count(self) -> int:
        """The number of runs whose kept search ended before the model had started to learn."""
        kept_searches = ([row for row in run.metrics.get("searches", []) if row["kept"]] for run in self.runs)
        return sum(searches[-1].get("stalled", False) for searches in kept_searches if searches)

    @functools.cached_property
    def deviations(self) -> dict[str, Any]:
        """What makes this group differ from the published method: its recipe, or else the changed settings."""
        if self.settings["recipe"] != "paper":
            return {"recipe": self.settings["recipe"]}
        return get_paper_deviations(self.data_statistics["preset"], self.settings)

    @functools.cached_property
    def label(self) -> str:
        """The model's name, its deviations and its varied settings. A bare name always means the paper's method."""
        variant = self.deviations | {name: self.settings[name] for name in self.varied_names}
        return f"{self.settings['model']} {format_variant(variant)}".strip()

    @functools.cached_property
    def mean_scores_by_user(self) -> dict[str, np.ndarray]:
        """For each test metric, `[test_user_count]`: each user's score, averaged over the seeds."""
        details = [run.directory.read_test_details() for run in self.runs]
        return {name: np.mean([arrays[name] for arrays in details], axis=0) for name in self.test_metric_names}

    def get_scores(self, section: str, metric: str = MAIN_METRIC) -> list[float]:
        """Returns each seed's score under `section` of `metrics.json`, "valid" or "test", if it has that section."""
        return [run.metrics[section][metric] for run in self.runs if section in run.metrics]


def find_runs(directories: Iterable[Path]) -> list[FinishedRun]:
    """Returns the finished runs in or below `directories`, each once."""
    paths = dict.fromkeys(path.parent.resolve() for root in directories for path in sorted(root.rglob("run.json")))
    return [FinishedRun.read(directory) for directory in map(RunDirectory, paths) if directory.is_finished()]


def group_runs(runs: Iterable[FinishedRun]) -> list[list[RunGroup]]:
    """Returns the groups of each split, in order of appearance. Of several runs with one seed, the first counts."""
    splits: dict[str, dict[str, dict[int, FinishedRun]]] = {}
    for run in runs:
        runs_by_seed = splits.setdefault(run.split_key, {}).setdefault(
            json.dumps(run.configuration, sort_keys=True), {}
        )
        counted_run = runs_by_seed.setdefault(run.identity.settings["seed"], run)
        if counted_run.directory.path != run.directory.path:
            _log.warning(
                "%s repeats the settings and seed of %s, and is not counted.",
                run.directory.path,
                counted_run.directory.path,
            )
    return [_build_groups([list(by_seed.values()) for by_seed in split.values()]) for split in splits.values()]


def _build_groups(run_lists: Sequence[Sequence[FinishedRun]]) -> list[RunGroup]:
    families: dict[tuple[str, str], list[dict[str, Any]]] = {}
    configurations = [runs[0].configuration for runs in run_lists]
    for configuration in configurations:
        families.setdefault((configuration["model"], configuration["recipe"]), []).append(configuration)
    varied_names = {key: _find_distinguishing_names(family) for key, family in families.items()}
    return [
        RunGroup(runs, [name for name in varied_names[settings["model"], settings["recipe"]] if name in settings])
        for runs, settings in zip(run_lists, configurations, strict=True)
    ]


def _find_distinguishing_names(configurations: Sequence[dict[str, Any]]) -> list[str]:
    """Returns settings that tell all `configurations` apart, omitting any that merely follows from earlier ones."""
    names: list[str] = []
    distinct_count = 1
    # A preset's contrast_layer follows from the depth, so the depth comes first.
    for name in dict.fromkeys(["layers", *(name for settings in configurations for name in settings)]):
        count = len({repr([settings.get(key) for key in (*names, name)]) for settings in configurations})
        if count > distinct_count:
            names, distinct_count = [*names, name], count
    return names
