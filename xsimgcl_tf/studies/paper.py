"""Relates a run to the paper: how its settings deviate, and the scores of Yu et al. (Tables IV and VI to VIII)."""

import csv
import functools
import importlib.resources
from collections.abc import Mapping
from typing import Any

from xsimgcl_tf.config.flagfile import format_flag_value
from xsimgcl_tf.models.registry import MODELS
from xsimgcl_tf.training.settings_resolution import resolve_settings

PAPER_METRICS = ("recall@20", "ndcg@20")
# These set how long a model trains and how it is scored, not which model it is.
_PROTOCOL_SETTINGS = frozenset(
    (
        "seed",
        "split_seed",
        "test_share",
        "epochs",
        "max_epochs",
        "max_steps",
        "patience",
        "refit",
        "top_k",
        "min_buyers",
    )
)
_MIXED_CASE_NAMES = {name.lower(): name for name in ("LightGCN", "SimGCL", "XSimGCL", "MixGCF")}


def get_published_name(model: str) -> str:
    """Returns the paper's spelling of a built-in model's name, and any other name unchanged."""
    return _MIXED_CASE_NAMES.get(model, model.upper()) if model in MODELS else model


def get_paper_deviations(preset: str | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the entries of `settings` that differ from the paper recipe for that model, depth and data set.

    A user's own model has none. It is not resolved, since a stored run must not cause an import.
    """
    if settings["model"] not in MODELS:
        return {}
    standard = _get_standard_settings(preset, settings["model"], settings.get("layers"))
    return {
        name: value
        for name, value in settings.items()
        if name not in _PROTOCOL_SETTINGS and format_flag_value(value) != format_flag_value(standard.get(name))
    }


def is_checked_against_paper(settings: Mapping[str, Any], name: str) -> bool:
    """Returns whether setting `name` has the paper's value unless `get_paper_deviations` lists it."""
    is_paper_model = settings["model"] in MODELS and settings["recipe"] == "paper"
    return is_paper_model and name != "layers" and name not in _PROTOCOL_SETTINGS


def format_variant(settings: Mapping[str, Any]) -> str:
    """Formats settings as `name=value name=value`, the syntax of `--variant`."""
    return " ".join(f"{name}={format_flag_value(value)}" for name, value in settings.items())


def get_paper_scores(preset: str | None, settings: Mapping[str, Any]) -> dict[str, float]:
    """Returns the paper's Recall@20 and NDCG@20 for this data set and exactly these settings, or an empty dict."""
    variant = format_variant(dict(sorted(get_paper_deviations(preset, settings).items())))
    for row in read_packaged_csv("paper_figures.csv"):
        is_same_model = (row["dataset"], row["model"], row["variant"]) == (preset, settings["model"], variant)
        if is_same_model and row["layers"] in ("", str(settings.get("layers"))):
            return {metric: float(row[metric]) for metric in PAPER_METRICS}
    return {}


def read_packaged_csv(file_name: str) -> list[dict[str, str]]:
    """Reads a CSV file that is installed with this package."""
    with importlib.resources.files(__package__).joinpath(file_name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@functools.cache
def _get_standard_settings(preset: str | None, model: str, layers: int | None) -> dict[str, Any]:
    return resolve_settings({"model": model, "layers": layers, "recipe": "paper"}, preset)[1].model_dump()
