"""The layout of `model.npz`, and its validation on load."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from xsimgcl_tf.config.ranking import RankingSettings
from xsimgcl_tf.data.event_log import EventLog
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.item_catalog import ItemCatalog
from xsimgcl_tf.errors import InputError
from xsimgcl_tf.models.trained_model import TrainedModel
from xsimgcl_tf.ranking.context import ScorerContext
from xsimgcl_tf.ranking.neighbours import Neighbours
from xsimgcl_tf.ranking.statistics import InteractionStatistics
from xsimgcl_tf.storage import Arrays

_CONTEXT_FLAGS = ("includes_catalog_items", "item_vectors_are_scaled")


def serialize_ranker(
    context: ScorerContext, settings: RankingSettings, scorer_arrays: Mapping[str, Arrays]
) -> tuple[dict[str, Any], Arrays]:
    """Returns JSON content and arrays. The content lists each array's type and shape, so that a loss is noticed."""
    content, event_arrays = context.interactions.events.to_arrays()
    arrays = _get_model_arrays(context)
    for scorer_name, group in scorer_arrays.items():
        arrays |= _add_prefix(f"scorers/{scorer_name}/", group)
    content |= {name: getattr(context, name) for name in _CONTEXT_FLAGS}
    content |= {"ranking_settings": settings.model_dump(), "scorers": list(scorer_arrays)}
    content["array_specs"] = {name: _describe_array(array) for name, array in arrays.items()}
    if context.catalog is not None:
        content["catalog"], catalog_arrays = context.catalog.to_arrays()
        arrays |= _add_prefix("catalog/", catalog_arrays)
    return content, arrays | event_arrays


def deserialize_ranker(
    content: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> tuple[ScorerContext, dict[str, Arrays]]:
    """Returns the context and each scorer's arrays, or raises `InputError` if the stored data is damaged."""
    required_keys = {"array_specs", "ranking_settings", "scorers", *_CONTEXT_FLAGS}
    if missing_keys := required_keys - set(content):
        raise InputError(f"The stored model has no entry {min(missing_keys)}.")
    for name in sorted({"user_vectors", "item_vectors", *content["array_specs"]}):
        if name not in arrays or _describe_array(arrays[name]) != content["array_specs"].get(name):
            raise InputError(f"The stored array {name} is missing or has the wrong type or shape.")
    _check_finite(_remove_prefix("scorers/", arrays))

    interactions = Interactions.from_event_log(EventLog.from_arrays(content, arrays))
    vectors = arrays["user_vectors"], arrays["item_vectors"], arrays.get("history_vectors")
    neighbours = _remove_prefix("neighbours/", arrays)
    catalog = None
    if "catalog" in content:
        catalog = ItemCatalog.from_arrays(content["catalog"], _remove_prefix("catalog/", arrays))
    context = ScorerContext(
        TrainedModel(interactions, *vectors, _remove_prefix("weights/", arrays)),
        RankingSettings(**content["ranking_settings"]),
        catalog,
        InteractionStatistics(interactions, Neighbours(**neighbours) if neighbours else None),
        *(bool(content[name]) for name in _CONTEXT_FLAGS),
    )
    validate_context(context)
    return context, {name: _remove_prefix(f"scorers/{name}/", arrays) for name in content["scorers"]}


def validate_context(context: ScorerContext) -> None:
    """Raises `InputError` unless the stored vectors and neighbours are finite and match the vocabularies."""
    arrays, (user_count, item_count) = _get_model_arrays(context), context.interactions.matrix.shape
    width = arrays["user_vectors"].shape[-1:]
    expected_specs = {"user_vectors": (np.float32, (user_count, *width))}
    expected_specs |= dict.fromkeys(("item_vectors", "history_vectors"), (np.float32, (item_count, *width)))
    if "neighbours/items" in arrays:
        shape = (item_count, *arrays["neighbours/items"].shape[-1:])
        expected_specs |= {"neighbours/items": (np.uint32, shape), "neighbours/weights": (np.float32, shape)}  # type: ignore[dict-item]
    for name, (dtype, shape) in expected_specs.items():
        if name in arrays and (arrays[name].dtype, arrays[name].shape) != (dtype, shape):
            raise InputError(f"The stored array {name} must be {np.dtype(dtype)} with shape {shape}.")
    if "neighbours/items" in arrays and arrays["neighbours/items"].max() >= item_count:
        raise InputError(f"The stored array neighbours/items has an index that is not below {item_count}.")
    _check_finite(arrays)


def _get_model_arrays(context: ScorerContext) -> Arrays:
    model, neighbours = context.trained_model, context.statistics.computed_neighbours
    arrays = {"user_vectors": model.user_vectors, "item_vectors": model.item_vectors}
    if model.history_vectors is not None:
        arrays["history_vectors"] = model.history_vectors
    if neighbours is not None:
        arrays |= _add_prefix("neighbours/", neighbours._asdict())
    return arrays | _add_prefix("weights/", model.weights)


def _check_finite(arrays: Mapping[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise InputError(f"The stored array {name} holds NaN or infinite values.")


def _describe_array(array: np.ndarray) -> list[Any]:
    return [array.dtype.name, *array.shape]


def _add_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    return {prefix + name: np.asarray(array) for name, array in arrays.items()}


def _remove_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
