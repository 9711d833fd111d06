"""Runs the paper's experiments, and writes their tables and figures."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from xsimgcl_tf import tables
from xsimgcl_tf.config.experiments import BenchmarkDefinition, ReproductionSettings
from xsimgcl_tf.config.report import ReportSettings
from xsimgcl_tf.config.settings import RunOptions
from xsimgcl_tf.config.sweep import SweepDefinition, separate_data_settings
from xsimgcl_tf.errors import InputError
from xsimgcl_tf.studies import measured, outputs
from xsimgcl_tf.studies.paper import format_variant
from xsimgcl_tf.studies.points import PointExecutor, SweepPoint, build_points
from xsimgcl_tf.studies.report_writer import write_report
from xsimgcl_tf.studies.runs import FinishedRun, RunGroup
from xsimgcl_tf.studies.timing import run_benchmark
from xsimgcl_tf.training.run_directory import RunDirectory

_log = logging.getLogger(__name__)


class ExperimentResult(NamedTuple):
    """An experiment's rows of `results.csv`, a message for each point that failed, and what its page shows."""

    rows: list[tables.Row]
    errors: list[str]
    runs: list[FinishedRun]
    timings: dict[str, dict[str, Any]]


def run_reproduction(
    experiments: Mapping[str, SweepDefinition | BenchmarkDefinition],
    settings: ReproductionSettings,
    options: RunOptions,
    initialize_process: Callable[[], None] | None = None,
) -> tuple[list[tables.Row], list[str]]:
    """Trains what is not finished. After each experiment it writes its page, `results.csv` and `results.md`.

    Args:
        experiments: The definitions, by name.
        settings: The output directory, and whether to skip what the committed results have.
        options: The execution options of each run.
        initialize_process: Runs first in each process of a benchmark.

    Returns:
        The rows of `results.csv`, and a message for each point that failed.

    Raises:
        InputError: A data set cannot be read, or an output path holds a file of the user's. Nothing is trained.
    """
    root, executor = Path(settings.output_dir).expanduser(), PointExecutor(options)
    outputs.check_outputs([root / "results.csv", root / "results.md", *(root / f"{name}.html" for name in experiments)])
    points_by_experiment = {
        name: executor.assign_common_recipe(build_points(definition))
        for name, definition in experiments.items()
        if isinstance(definition, SweepDefinition)
    }
    committed_rows = measured.read_measured_results() if settings.skip_measured else []
    rows: list[tables.Row] = []
    errors: list[str] = []
    for name, definition in experiments.items():
        _log.info("Experiment %s.", name)
        if isinstance(definition, BenchmarkDefinition):
            result = _run_timing_experiment(name, definition, initialize_process)
        else:
            points, seeds = points_by_experiment[name], definition.get_seeds()
            result = _run_sweep_experiment(name, points, seeds, root / "runs", executor, committed_rows)
        rows, errors = rows + result.rows, errors + result.errors
        if result.runs or result.timings:
            write_report(result.runs, result.timings, ReportSettings(output=str(root / f"{name}.html")))
        if result.rows:
            _write_results(rows, root)
    return rows, errors


def _run_timing_experiment(
    name: str, definition: BenchmarkDefinition, initialize_process: Callable[[], None] | None
) -> ExperimentResult:
    timing = run_benchmark(definition.settings, *separate_data_settings(definition.values), initialize_process)
    return ExperimentResult([], [], [], {name: timing})


def _run_sweep_experiment(
    name: str,
    points: Sequence[SweepPoint],
    seeds: Sequence[int],
    pool_directory: Path,
    executor: PointExecutor,
    committed_rows: Sequence[tables.Row],
) -> ExperimentResult:
    result = ExperimentResult([], [], [], {})
    for number, point in enumerate(points, start=1):
        description = f"{name}, point {number} of {len(points)} ({format_variant(point.varied_values)})"
        preset = executor.load_dataset(point.data_settings).preset
        if not point.error and (row := measured.find_measured_result(committed_rows, preset, point.explicit_settings)):
            _log.info("%s is in the committed results, and is skipped.", description)
            result.rows.append({**row, "experiment": name, "method": f"committed result; {row['method']}"})
            continue
        _log.info("%s.", description)
        runs, error = _run_point(point, seeds, pool_directory, executor)
        result.runs.extend(runs)
        if error:
            result.errors.append(f"{description}: {error}")
        if runs and "test" in runs[0].metrics:
            result.rows.append(measured.build_result_row(name, RunGroup(runs), point.explicit_settings))
    return result


def _run_point(
    point: SweepPoint, seeds: Sequence[int], pool_directory: Path, executor: PointExecutor
) -> tuple[list[FinishedRun], str | None]:
    """Returns the finished runs and the first error.

    A directory is named by the resolved settings and the data, so experiments that share a run train it once.
    """
    try:
        plan = executor.plan_run(point, seed=0)
    except InputError as error:
        return [], str(error)
    name = re.sub(r"[^\w-]", "_", f"{plan.dataset.name}-{point.model}-{plan.identity.compute_digest()[:10]}")
    runs: list[FinishedRun] = []
    for seed in seeds:
        directory = RunDirectory(pool_directory / name / f"seed-{seed}")
        if not directory.is_finished() and (message := executor.execute_run(point, seed, directory)):
            return runs, message
        runs.append(FinishedRun.read(directory))
    return runs, None


def _write_results(rows: Sequence[tables.Row], root: Path) -> None:
    texts = {"results.csv": tables.format_csv(rows), "results.md": measured.format_measured_tables(rows)}
    outputs.write_outputs({root / name: outputs.create_text_writer(text) for name, text in texts.items()})
