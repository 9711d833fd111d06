"""Runs a sweep, each run in a directory of its own, and writes `summary.csv`."""

import hashlib
import itertools
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xsimgcl_tf import storage, tables
from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.config.selector import ModelSelector
from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.config.sweep import SweepDefinition, SweepOptions
from xsimgcl_tf.studies import outputs
from xsimgcl_tf.studies.comparison import select_group, summarize_groups
from xsimgcl_tf.studies.paper import format_variant
from xsimgcl_tf.studies.points import PointExecutor, SweepPoint, build_points
from xsimgcl_tf.studies.runs import FinishedRun, RunGroup, group_runs
from xsimgcl_tf.training.identity import RunIdentity
from xsimgcl_tf.training.run_directory import RunDirectory

_log = logging.getLogger(__name__)

_MAX_READABLE_NAME_LENGTH = 120


def run_sweep(definition: SweepDefinition, options: SweepOptions) -> list[dict[str, Any]]:
    """Trains this shard's unfinished runs, and writes `summary.csv` for the finished runs of all shards.

    Args:
        definition: The points, the seeds, the shard and the baseline.
        options: The output directory and the execution options.

    Returns:
        The rows of `summary.csv`, one for each point. A point that failed has an `error`. Workers other than the chief
        return no rows.

    Raises:
        InputError: The output directory holds other runs or a foreign `summary.csv`, or the baseline matches no
            point. Nothing is trained or written.
    """
    root, sweep = Path(options.output_dir).expanduser(), definition.settings
    summary_path, seeds, baseline = root / "summary.csv", definition.get_seeds(), sweep.get_baseline_selector()
    points, executor = build_points(definition), PointExecutor(options)
    varied_names = tables.get_column_names(point.varied_values for point in points)
    setting_names = {*DataSettings.model_fields, *Settings.model_fields, *varied_names}
    outputs.check_summary_replaceable(summary_path, setting_names)
    points = executor.assign_common_recipe(points)
    if baseline is not None:
        _check_baseline(baseline, points, executor)
    for point in points:
        _check_existing_runs(point, seeds, root, executor)

    errors = {index: point.error for index, point in enumerate(points) if point.error}
    runs = list(enumerate(((index, seed) for index in range(len(points)) for seed in seeds), start=1))
    for number, (index, seed) in runs[sweep.shard_index :: sweep.shard_count]:
        directory = _get_run_directory(root, points[index], seed)
        is_complete = executor.workers.worker_count == 1 and directory.is_finished() and directory.has_saved_model()
        if index not in errors and not is_complete:
            _log.info("Run %d of %d: %s", number, len(runs), directory.path)
            if error := executor.execute_run(points[index], seed, directory):
                errors[index] = error
    if not executor.workers.is_chief:
        return []

    results = _summarize_points([_read_groups(root, point, seeds) for point in points], baseline)
    rows = [
        {name: point.varied_values.get(name) for name in varied_names}
        | result
        | ({"error": errors[index]} if index in errors else {})
        for index, point in enumerate(points)
        for result in results[index] or [{"recipe": point.explicit_settings["recipe"], "seeds": 0}]
    ]
    if any(results) or not summary_path.exists():
        outputs.check_summary_replaceable(summary_path, setting_names)
        storage.write_text(summary_path, tables.format_csv(rows))
    else:
        _log.warning("No run has finished, so the earlier %s is kept.", summary_path)
    return rows


def _get_run_directory(root: Path, point: SweepPoint, seed: int) -> RunDirectory:
    """The name ends in a digest, since its readable part drops characters. Stored sweeps depend on this format."""
    words = [
        f"{name}-{Path(value).name if name == 'dataset' else value}" for name, value in point.varied_values.items()
    ]
    readable_name = re.sub(r"[^\w.+-]", "_", "+".join(words))[:_MAX_READABLE_NAME_LENGTH]
    digest = hashlib.sha256(repr(sorted(point.varied_values.items())).encode()).hexdigest()[:6]
    return RunDirectory(root / f"{readable_name}_{digest}" / f"seed-{seed}")


def _check_baseline(baseline: ModelSelector, points: Sequence[SweepPoint], executor: PointExecutor) -> None:
    """Plans only the points whose explicit settings do not already rule the baseline out."""
    labels = [format_variant(point.varied_values) or point.model for point in points]
    candidates = (point for point in points if not point.error and not baseline.conflicts(point.explicit_settings))
    baseline.require_match("baseline", (executor.plan_run(point, 0).identity.settings for point in candidates), labels)


def _check_existing_runs(point: SweepPoint, seeds: Sequence[int], root: Path, executor: PointExecutor) -> None:
    """Raises `InputError` if a directory of any shard holds a run on other data, or with other settings or code."""
    identities: dict[int | None, RunIdentity] = {}
    for seed in seeds:
        directory = _get_run_directory(root, point, seed)
        if directory.path.exists():
            stored = directory.find_identity()
            version = stored.original_format_version if stored else None
            if version not in identities:  # Planning splits the data, so it is not repeated for each seed.
                identities[version] = executor.plan_run(point, seed, stored).identity
            settings = identities[version].settings | {"seed": seed}
            directory.check_identity(identities[version].model_copy(update={"settings": settings}))


def _read_groups(root: Path, point: SweepPoint, seeds: Sequence[int]) -> list[RunGroup]:
    """Returns at most one group, unless an earlier release ran some of the seeds with other defaults."""
    directories = [_get_run_directory(root, point, seed) for seed in seeds]
    splits = group_runs(FinishedRun.read(directory) for directory in directories if directory.is_finished())
    return [group for groups in splits for group in groups]


def _summarize_points(
    groups_by_point: Sequence[Sequence[RunGroup]], baseline: ModelSelector | None
) -> list[list[dict[str, Any]]]:
    """Compares each group only with those on the same split, which have the same `split_number`."""
    groups_by_split: dict[str, list[RunGroup]] = {}
    for group in itertools.chain(*groups_by_point):
        groups_by_split.setdefault(group.runs[0].split_key, []).append(group)
    rows = {
        group: {"split_number": number} | row
        for number, groups in enumerate(groups_by_split.values(), start=1)
        for group, row in summarize_groups(groups, select_group(groups, baseline)).items()
    }
    return [[rows[group] for group in groups] for groups in groups_by_point]
