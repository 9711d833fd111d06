"""Starts a run from a finished one."""

import dataclasses
import hashlib
import logging
from collections.abc import Collection
from typing import Any

from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.data.held_out import find_seen_pairs
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.item_catalog import ItemCatalog
from xsimgcl_tf.errors import UsageError
from xsimgcl_tf.models.trained_model import TrainedModel
from xsimgcl_tf.training.run_directory import RunDirectory

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class WarmStart:
    """What a run takes over from the earlier run in `--warm_start`.

    Attributes:
        model: The earlier run's model.
        catalog: Its catalogue, if it has one.
        split_method: How its data was split.
        default_settings: The width, the recipe and the minimum of buyers: the earlier run's, unless the user gave them.
        tuned_settings: What it or its own parents tuned. It is empty if they had another model or recipe.
        continuation_epoch_count: The number of epochs for which its weights are trained on new data.
        interactions: The data of the new run.
        counts: The numbers of the earlier run's pairs that were kept and dropped, and of new pairs.
    """

    model: TrainedModel
    catalog: ItemCatalog | None
    split_method: str
    default_settings: dict[str, Any]
    tuned_settings: dict[str, Any]
    continuation_epoch_count: int
    interactions: Interactions
    counts: dict[str, int]

    def compute_fingerprint(self) -> str:
        """Returns a SHA-256 of the earlier run's embedding table."""
        return hashlib.sha256(self.model.weights["table"].astype("<f4").tobytes()).hexdigest()


def load_warm_start(
    settings: Settings, explicit_names: Collection[str], new_interactions: Interactions, k_core: int
) -> WarmStart:
    """Reads the run in `settings.warm_start`, and adds `new_interactions` to its events or replaces them.

    Args:
        settings: The settings, resolved without the data.
        explicit_names: The names of those that the user gave.
        new_interactions: The data of `--dataset`.
        k_core: See `--k_core`, which applies to all events together.

    Raises:
        InputError: The directory does not hold a finished run.
        UsageError: `--embedding_size` is not the earlier run's, or is tuned.
    """
    assert settings.warm_start is not None
    earlier_run = RunDirectory(settings.warm_start).read_result()
    model, metrics = earlier_run.ranker.trained_model, earlier_run.metrics
    interactions = new_interactions if settings.replace_events else model.interactions.merge(new_interactions)
    interactions = interactions.filter_k_core(k_core)
    kept_count = int(find_seen_pairs(model.interactions, interactions).sum())
    counts = {
        "kept_pairs": kept_count,
        "new_pairs": int((~find_seen_pairs(interactions, model.interactions)).sum()),
        "dropped_pairs": len(model.interactions) - kept_count,
    }
    # A nightly command names only the earlier run and the new events, and must not weaken that run's privacy.
    defaults = {
        "embedding_size": model.weights["table"].shape[1],
        "min_buyers": max(earlier_run.settings.min_buyers, settings.min_buyers),
        "recipe": metrics["recipe"] if metrics["model"] == settings.model else settings.recipe,
    }
    defaults = {name: getattr(settings, name) if name in explicit_names else value for name, value in defaults.items()}
    is_same_method = (metrics["model"], metrics["recipe"]) == (settings.model, defaults["recipe"])
    warm_start = WarmStart(
        model=model,
        catalog=earlier_run.ranker.catalog,
        split_method=metrics["split"]["method"],
        default_settings=defaults,
        tuned_settings=metrics.get("chosen", {}) if is_same_method else {},
        continuation_epoch_count=metrics["continuation_epochs"],
        interactions=interactions,
        counts=counts,
    )
    width = model.weights["table"].shape[1]
    if ("embedding_size" in explicit_names and settings.embedding_size != width) or "embedding_size" in (
        settings.tune or ()
    ):
        raise UsageError(f"--warm_start keeps the earlier run's --embedding_size={width}. Do not set or tune it.")
    _log.info(
        "Warm start from {}: {kept_pairs:,} pairs kept, {new_pairs:,} new, {dropped_pairs:,} dropped.".format(
            settings.warm_start, **counts
        )
    )
    return warm_start
