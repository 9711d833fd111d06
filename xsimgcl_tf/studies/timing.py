"""The benchmark behind Fig. 6. Each model is measured in a process of its own, so that its peak memory is its own."""

import functools
import hashlib
import importlib.metadata
import json
import logging
import multiprocessing
import os
import platform
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import cpuinfo
import psutil

from xsimgcl_tf import tables
from xsimgcl_tf.config.benchmark import BenchmarkSettings
from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.data.datasets import load_dataset
from xsimgcl_tf.errors import InputError, TrainingError, UsageError
from xsimgcl_tf.studies import outputs
from xsimgcl_tf.studies.extras import require_report_extra
from xsimgcl_tf.studies.step_timer import measure_model
from xsimgcl_tf.threads import get_thread_count
from xsimgcl_tf.training.code_fingerprint import compute_code_fingerprint
from xsimgcl_tf.training.identity import compute_data_fingerprint
from xsimgcl_tf.training.settings_resolution import resolve_settings, select_applicable_settings

_log = logging.getLogger(__name__)

_DEFAULT_SETTINGS = {"layers": 2, "recipe": "paper"}
_REPORTED_PACKAGES = ("tensorflow", "tf-keras", "tensorflow-recommenders", "numpy")


def run_benchmark(
    benchmark: BenchmarkSettings,
    data_settings: DataSettings,
    explicit_settings: Mapping[str, Any],
    initialize_process: Callable[[], None] | None = None,
) -> dict[str, Any]:
    """Measures every model on every data set. The files are updated after each measurement.

    Args:
        benchmark: The data sets, the models and the output directory.
        data_settings: How to read each data set.
        explicit_settings: Training settings. Each model takes those that it uses.
        initialize_process: Runs first in each measuring process.

    Returns:
        The content of `timing.json`.

    Raises:
        InputError: A setting or a data set cannot be used, or an output path holds a file of the user's.
        TrainingError: A measuring process died.
    """
    if "epochs" in explicit_settings or "max_steps" in explicit_settings:
        raise UsageError("The benchmark takes --steps or --max_epochs, not --epochs or --max_steps.")
    directory = Path(benchmark.output_dir).expanduser()
    recognized_paths = outputs.recognize_benchmark(directory)
    outputs.check_outputs([directory / name for name in outputs.TIMING_FILE_NAMES], recognized_paths)
    model_settings = select_applicable_settings(
        [{**explicit_settings, "model": name} for name in dict.fromkeys(benchmark.models)], _DEFAULT_SETTINGS
    )
    code_fingerprints = [compute_code_fingerprint(resolve_settings(settings)[0]) for settings in model_settings]
    sources = [data_settings.replace_fields(dataset=name) for name in dict.fromkeys(benchmark.datasets)]
    data_fingerprints = [compute_data_fingerprint(load_dataset(source)) for source in sources]

    machine = _describe_machine()
    header = {"format_version": 1, "machine": machine, "steps": benchmark.steps, "settings": dict(explicit_settings)}
    measurements = {}
    for source, data_fingerprint in zip(sources, data_fingerprints, strict=True):
        for settings, code_fingerprint in zip(model_settings, code_fingerprints, strict=True):
            arguments = source, settings, benchmark.steps, benchmark.evaluate
            fingerprint = _compute_fingerprint(machine, data_fingerprint, code_fingerprint, *arguments)
            measurements[fingerprint] = arguments

    earlier_rows = _read_rows_by_fingerprint(directory) if benchmark.resume else {}
    rows = {fingerprint: earlier_rows.get(fingerprint) for fingerprint in measurements}
    for fingerprint, arguments in measurements.items():
        if rows[fingerprint] is None:
            rows[fingerprint] = _measure_in_subprocess(initialize_process, *arguments)
            _write_timing(_build_timing(header, rows), directory, recognized_paths)
    return _build_timing(header, rows)


def read_timings(directories: Collection[Path]) -> dict[str, dict[str, Any]]:
    """Returns the content of each benchmark's `timing.json` in or below `directories`, by its directory."""
    timings = {}
    for path in (path for directory in directories for path in sorted(directory.rglob("timing.json"))):
        if (timing := outputs.read_timing_json(path)) is None:
            _log.warning("%s is not a benchmark's output, and is skipped.", path)
            continue
        recipe = timing["settings"].get("recipe", _DEFAULT_SETTINGS["recipe"])
        timings[str(path.parent)] = timing | {
            "rows": [row | {"recipe": row.get("recipe", recipe)} for row in timing["rows"]]
        }
    return timings


def _build_timing(header: dict[str, Any], rows_by_fingerprint: Mapping[str, dict[str, Any] | None]) -> dict[str, Any]:
    rows = {fingerprint: row for fingerprint, row in rows_by_fingerprint.items() if row is not None}
    return header | {"rows": list(rows.values()), "row_fingerprints": list(rows)}


def _compute_fingerprint(*inputs: Any) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True, default=repr).encode()).hexdigest()


def _read_rows_by_fingerprint(directory: Path) -> dict[str, dict[str, Any]]:
    timing = outputs.read_timing_json(directory / "timing.json") or {}
    return dict(zip(timing.get("row_fingerprints", ()), timing.get("rows", ()), strict=False))


def _measure_in_subprocess(
    initialize_process: Callable[[], None] | None,
    data_settings: DataSettings,
    explicit_settings: Mapping[str, Any],
    step_count: int | None,
    evaluate: bool,
) -> dict[str, Any]:
    model = explicit_settings["model"]
    _log.info("Timing %s on %s.", model, data_settings.dataset)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initialize_process) as executor:
        try:
            return executor.submit(measure_model, data_settings, explicit_settings, step_count, evaluate).result()
        except BrokenProcessPool:
            raise TrainingError(f"The process timing {model} died, perhaps out of memory.") from None


def _write_timing(timing: dict[str, Any], directory: Path, recognized_paths: Collection[Path]) -> None:
    json_path, csv_path, *figure_paths = (directory / name for name in outputs.TIMING_FILE_NAMES)
    writers = {csv_path: outputs.create_text_writer(tables.format_csv(timing["rows"]))}
    try:
        require_report_extra()
    except InputError as error:
        _log.warning("The figure was not drawn. %s", error)
    else:
        from xsimgcl_tf.studies.figures import draw_timing_bars, save_figure

        figure = draw_timing_bars(timing["rows"])
        writers |= {path: functools.partial(save_figure, figure, file_format=path.suffix[1:]) for path in figure_paths}
    writers[json_path] = outputs.create_text_writer(json.dumps(timing, indent=2) + "\n")
    outputs.write_outputs(writers, recognized_paths)


def _describe_machine() -> dict[str, Any]:
    return {
        "processor": cpuinfo.get_cpu_info().get("brand_raw", platform.machine()),
        "cores": os.cpu_count(),
        "thread_count": get_thread_count(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30, 1),
        "system": platform.platform(),
        "versions": {"python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in _REPORTED_PACKAGES},
    }
