"""Everything that knows an earlier format of a run directory.

Each file is recognised by its own content, so a directory stays readable while its files are being rewritten.
Format 1 was written by release 0.1.0, from commit 5758459 on.
"""

import hashlib
import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from xsimgcl_tf import storage
from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.data.datasets import Dataset
from xsimgcl_tf.data.event_log import EventLog
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.splits import DatasetSplit
from xsimgcl_tf.models.registry import resolve_model
from xsimgcl_tf.models.trained_model import TrainedModel
from xsimgcl_tf.ranking.neighbours import Neighbours
from xsimgcl_tf.ranking.ranker import Ranker
from xsimgcl_tf.storage import Arrays
from xsimgcl_tf.training.checkpoints import PhaseCheckpoint, select_group
from xsimgcl_tf.training.identity import FORMAT_VERSION, RunIdentity

# Format 1 did not record which settings the user gave. These are the ones that were derived from the data.
_DERIVED_SETTINGS = {
    "paper": ("test_share", "clusters"),
    "fast": ("test_share", "clusters", "batch_size", "learning_rate", "averaging", "contrast_weight", "tune"),
}
_DERIVED_SETTINGS["best"] = (*_DERIVED_SETTINGS["fast"], "embedding_size", "tuning_width")
# What every model did in format 1. A stored run does not say whether its model has these settings, so they stay out.
# A `contrast_sample` of 2**31 contrasts the whole batch.
_ADDED_MODEL_SETTINGS = {"sampler": "pairs", "penalty": "mean_norm", "contrast_sample": 2**31}
# The values that the recipes of format 1 gave, whatever the data or depending on its density.
_RECIPE_VALUES = {
    "layers": (2, 3),
    "temperature": (0.15, 0.18, 0.2),
    "pair_weight": (0, 0.05, 0.2),
    "noise_radius": (0.3,),
    "contrast_layer": ("1",),
    "contrast_sample": (2048,),
    "init": ("spectral",),
    "neighbour_weight": (0.4,),
    "length_smoothing": (0.5,),
    "degree_exponent": (0,),
}


def upgrade_identity(content: dict[str, Any]) -> dict[str, Any]:
    """Returns the content of `run.json` in the present format."""
    if content["format_version"] == FORMAT_VERSION:
        return content
    settings, source = content["settings"], content["source"]
    explicit_settings = {
        name: value
        for name, value in settings.items()
        if name not in _DERIVED_SETTINGS[settings["recipe"]]
        and (settings["recipe"] == "paper" or value not in _RECIPE_VALUES.get(name, ()))
    }
    return {
        "settings": settings | _get_added_settings(settings),
        "data": content["data"],
        "split": {"split": source.get("split", "random")},
        "explicit_settings": explicit_settings,
        "source": source | {"detect_dislikes": False},
        "original_format_version": 1,
    }


def _get_added_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Returns the values of the settings that format 1 lacks, with which a run behaves as it did."""
    added_settings = {"refit": "restart", "min_buyers": 1, "scored_users": 0}
    return added_settings | ({"replace_events": True} if "warm_start" in settings else {})


def get_original_data_flags(stored: RunIdentity | None) -> dict[str, Any]:
    """Returns the defaults under which the command that started the run `stored` reads the same data again."""
    if stored is None or stored.original_format_version == FORMAT_VERSION:
        return {}
    return {"detect_dislikes": False, "split": stored.split["split"]}


def get_original_settings(stored: RunIdentity | None, explicit_settings: dict[str, Any]) -> dict[str, Any]:
    """Returns the defaults under which the command that started the run `stored` resolves to the same settings."""
    if stored is None or stored.original_format_version == FORMAT_VERSION:
        return {}
    tuning = {name: stored.settings[name] for name in ("tune", "tuning_width") if name in stored.settings}
    model_defaults = resolve_model(explicit_settings.get("model", "xsimgcl"))[1].defaults
    model_settings = {
        name: stored.settings.get(name, value)
        for name, value in _ADDED_MODEL_SETTINGS.items()
        if name in model_defaults
    }
    return (
        model_settings
        | {"batch_size": stored.settings["batch_size"]}
        | _get_added_settings(explicit_settings)
        | ({} if "epochs" in explicit_settings else {"tune": "none"} | tuning)
    )


def restate_identity(
    identity: RunIdentity, stored: RunIdentity | None, dataset: Dataset, initial_model: TrainedModel | None
) -> RunIdentity:
    """Returns `identity` with the fingerprints of the format in which the run `stored` was started."""
    if stored is None or stored.original_format_version == FORMAT_VERSION:
        return identity
    digest = hashlib.sha256()
    for part in (dataset.train, dataset.valid, dataset.test):
        digest.update(b"none" if part is None else part.compute_fingerprint().encode())
    if identity.split["split"] == "time" and dataset.train.first_timestamps is not None:
        digest.update(dataset.train.first_timestamps.astype("<f8").tobytes())
    if initial_model is not None:
        digest.update(initial_model.weights["table"].astype("<f4").tobytes())
    original_fields = stored.model_dump(
        include={"model_code", "parent", "explicit_settings", "original_format_version"}
    )
    settings = {name: value for name, value in identity.settings.items() if _ADDED_MODEL_SETTINGS.get(name) != value}
    return identity.model_copy(update=original_fields | {"data": digest.hexdigest(), "settings": settings})


def upgrade_metrics(metrics: dict[str, Any], identity: RunIdentity) -> dict[str, Any]:
    """Returns the content of `metrics.json` in the present format."""
    if metrics["format_version"] == FORMAT_VERSION:
        return metrics
    settings = identity.settings
    # From one file, a search was tested without its validation pairs, and a run with --epochs with them.
    is_refitted = "test_share" not in settings or "epochs" in settings
    split_key = [identity.data, settings["split_seed"], settings.get("test_share"), is_refitted]
    return metrics | {
        "format_version": FORMAT_VERSION,
        "split": {
            "method": identity.split["split"],
            "test_fingerprint": hashlib.sha256(json.dumps(split_key).encode()).hexdigest(),
        },
        "continuation_epochs": math.ceil((settings.get("epochs") or metrics["best_epoch"]) / 3),
        **({"baselines": {"best_sellers": metrics["most_popular"]}} if "most_popular" in metrics else {}),
    }


def load_ranker(content: dict[str, Any], arrays: Arrays, settings: dict[str, Any]) -> Ranker:
    """Returns the ranker that the content of `model.npz` describes, in any format."""
    if "seen_users" not in arrays:
        return Ranker.from_arrays(content, arrays)
    events = EventLog.from_arrays(
        content, {"event_user_indices": arrays["seen_users"], "event_item_indices": arrays["seen_items"]}
    )
    model = TrainedModel(
        Interactions.from_event_log(events),
        arrays["users"],
        arrays["items"],
        arrays.get("history"),
        {"table": arrays["table"]},
    )
    has_neighbours = "neighbour_items" in arrays
    neighbours = Neighbours(arrays["neighbour_items"], arrays["neighbour_weights"]) if has_neighbours else None
    return Ranker.from_scaled_vectors(model, Settings(**settings), neighbours)


def upgrade_checkpoints(directory: Path, dataset: Dataset, split: DatasetSplit) -> None:
    """Divides the one checkpoint of format 1, if `directory` has it, into one for each phase."""
    path = directory / "latest.npz"
    if not path.exists():
        return
    content, arrays = storage.read_arrays(path)
    history, trials = content["metrics"]["history"], content["metrics"].get("searches", [])
    is_search_done = "search" in content["done"]
    # The state of a phase that trained on another split cannot be continued, so that phase starts again.
    is_split_unchanged = _is_split_unchanged(dataset, split)

    def write_phase(phase: str, is_finished: bool, vectors: Arrays, state: Arrays) -> None:
        # Format 1 kept vectors only where tuning or the test would read them. Nothing reads the others here either.
        users, items = (vectors.get(side, np.zeros((0, 0), np.float32)) for side in ("users", "items"))
        model = TrainedModel(split.train, users, items, None, {}) if phase.startswith("search") else None
        checkpoint = PhaseCheckpoint([row for row in history if row["phase"] == phase], is_finished, model, state)
        storage.write_arrays(directory / f"{phase}.npz", *checkpoint.to_arrays())

    for trial in trials if is_search_done or is_split_unchanged else ():
        write_phase(trial["phase"], is_finished=True, vectors={}, state={})
        outcome = {"tuned_settings": trial["settings"], "valid_metrics": trial["valid"], "is_kept": trial["kept"]}
        objective = {"objective_by_user": arrays.get("kept/by_user", np.zeros(0))}
        storage.write_arrays(directory / f"{trial['phase']}.outcome.npz", outcome, objective)
    if (state := select_group(arrays, "model")) and (history[-1]["phase"] == "final" or is_split_unchanged):
        write_phase(history[-1]["phase"], is_finished=False, vectors=select_group(arrays, "best"), state=state)
    path.unlink()


def _is_split_unchanged(dataset: Dataset, split: DatasetSplit) -> bool:
    """Format 1 cut baskets in two, and held out the whole share even if that stripped the users with several pairs."""
    shares = [(split.valid, 1 / 8, split.train_and_valid)] if split.valid and dataset.valid is None else []
    if split.test is not None and split.test_share:
        if dataset.valid is not None:  # Format 1 drew test pairs that were validation pairs too.
            return False
        shares.append((split.test, split.test_share, split.full))
    return all(
        split.method == "random" and len(held_out.interactions) == max(round(share * len(source)), 1)
        for held_out, share, source in shares
    )
