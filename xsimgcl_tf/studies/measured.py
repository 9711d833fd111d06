"""The committed results of the reproduction, `measured_results.csv`, and the Markdown tables made from such rows."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tabulate import tabulate

from xsimgcl_tf.config.experiments import parse_flags
from xsimgcl_tf.config.presets import PRESETS
from xsimgcl_tf.models.registry import MODELS
from xsimgcl_tf.studies.paper import (
    PAPER_METRICS,
    format_variant,
    get_paper_deviations,
    get_paper_scores,
    read_packaged_csv,
)
from xsimgcl_tf.studies.runs import RunGroup
from xsimgcl_tf.tables import Row
from xsimgcl_tf.training.settings_resolution import resolve_settings, serialize_settings

# In this experiment every built-in model has a row, and each is set beside the paper's figure for its depth.
_MODELS_EXPERIMENT = "models"
_PARTIAL_NOTE = "partial"


def read_measured_results() -> list[dict[str, str]]:
    """Returns the committed rows. They have the columns of `build_result_row`."""
    return read_packaged_csv("measured_results.csv")


def find_measured_result(rows: Sequence[Row], preset: str | None, explicit_settings: Mapping[str, Any]) -> Row | None:
    """Returns a complete result for the same data set, model and settings, whatever its seeds and epochs, or None."""
    candidates = (
        row
        for row in rows
        if (row["dataset"], row["model"]) == (preset, explicit_settings.get("model", "xsimgcl"))
        and not row["note"].startswith(_PARTIAL_NOTE)
    )
    key = _get_method_key(preset, explicit_settings)
    return next((row for row in candidates if _get_method_key(preset, _parse_row_settings(row)) == key), None)


def build_result_row(experiment: str, group: RunGroup, explicit_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Describes a group of tested runs as a row of the results file."""
    all_metrics, settings = [run.metrics for run in group.runs], group.settings
    flags = {name: value for name, value in explicit_settings.items() if name not in ("model", "recipe", "seed")}
    epoch_counts = [settings.get("epochs") or metrics["best_epoch"] for metrics in all_metrics]
    is_truncated = "max_steps" in settings or settings.get("max_epochs") in epoch_counts
    devices = (device for metrics in all_metrics for device in metrics["provenance"]["devices"])
    return {
        "experiment": experiment,
        "dataset": group.data_statistics["preset"] or group.data_statistics["name"],
        "model": settings["model"],
        "recipe": settings["recipe"],
        "flags": shlex.join(format_variant({name: value}) for name, value in flags.items()),
        "seeds": len(group.runs),
        **{metric: round(float(np.mean(group.get_scores("test", metric))), 5) for metric in PAPER_METRICS},
        "epochs": round(float(np.mean(epoch_counts))),
        "device": ", ".join(dict.fromkeys(devices)),
        "method": "fixed epochs" if "epochs" in settings else "epoch chosen on validation",
        "note": _PARTIAL_NOTE if is_truncated or group.stalled_seed_count else "",
    }


def format_measured_tables(rows: Sequence[Row]) -> str:
    """Returns a Markdown table for each experiment and data set, with the paper's figures where it has them."""
    tables: dict[tuple[str, str], list[dict[str, str]]] = {}
    for row in rows:
        tables.setdefault((row["experiment"], row["dataset"]), []).append(_format_row(row))
    sections = []
    for (experiment, dataset), table in tables.items():
        if experiment == _MODELS_EXPERIMENT:
            order = {f"`{name}`": index for index, name in enumerate(MODELS)}
            missing_names = order.keys() - {row["Model"] for row in table}
            table += [{"Model": name, "Recall@20, NDCG@20": "not measured"} for name in missing_names]
            table.sort(key=lambda row: (order.get(row["Model"], len(order)), row.get("Recipe") != "paper"))
        names = [name for name in max(table, key=len) if any(row.get(name) for row in table)]
        cells = [[row.get(name, "").replace("|", "\\|") for name in names] for row in table]
        sections.append(f"`{experiment}` on {dataset}:\n\n{tabulate(cells, names, 'github', disable_numparse=True)}\n")
    return "\n".join(sections)


def _format_row(row: Row) -> dict[str, str]:
    preset, settings = row["dataset"], _parse_row_settings(row)
    paper_scores = {}
    if preset in PRESETS["xsimgcl"] and row["model"] in MODELS:
        if row["experiment"] == _MODELS_EXPERIMENT and row["recipe"] == "paper":
            settings = {name: settings[name] for name in ("model", "recipe", "layers") if name in settings}
        paper_scores = get_paper_scores(preset, _resolve_without_data(preset, settings))
    return {
        "Model": f"`{row['model']}`",
        "Recipe": row["recipe"],
        "Flags": " ".join(f"`--{flag}`" for flag in shlex.split(row["flags"])),
        "Recall@20, NDCG@20": ", ".join(f"{float(row[metric]):.4f}" for metric in PAPER_METRICS if row[metric]),
        "The paper's": ", ".join(f"{score:.4f}" for score in paper_scores.values()),
        "Recall gap": f"{float(row['recall@20']) / paper_scores['recall@20'] - 1:+.1%}" if paper_scores else "",
        **{name.capitalize(): str(row[name]) for name in ("seeds", "epochs", "device", "method", "note")},
    }


def _parse_row_settings(row: Row) -> dict[str, Any]:
    flags = {name: values[-1] for name, values in parse_flags(shlex.split(row["flags"])).items()}
    return {"model": row["model"], "recipe": row["recipe"], **flags}


def _resolve_without_data(preset: str | None, explicit_settings: Mapping[str, Any]) -> dict[str, Any]:
    return serialize_settings(*resolve_settings(explicit_settings, preset))


def _get_method_key(preset: str | None, explicit_settings: Mapping[str, Any]) -> tuple[Any, ...]:
    settings = _resolve_without_data(preset, explicit_settings)
    return settings.get("layers"), get_paper_deviations(preset, settings)
