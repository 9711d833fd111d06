"""Recipes: sets of default settings for the one trainer. Their values were chosen on validation data, for XSimGCL."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from xsimgcl_tf.config.search_ranges import RANKING_SEARCH_RANGES, scale_learning_rate

_CONTRAST_SAMPLE_SIZE = 2048
# Beyond this many pairs, an epoch keeps its number of steps and the batch grows with the data, in blocks.
_PAIRS_PER_BLOCK, _MAX_BLOCK_COUNT = 1_200_000, 128
# Scoring every user costs users × items, so above this many nodes a sample is scored.
_MAX_FULLY_SCORED_NODE_COUNT, _SCORED_USER_COUNT = 150_000, 20_000
_MIN_AVERAGED_STEPS = 20
_MAX_LEARNING_RATE = 0.05
# Below this mean degree, two hops reach too few nodes and BPR overfits early.
_SPARSE_DEGREE_THRESHOLD = 10
_SPARSE_XSIMGCL_SETTINGS = {"layers": 3, "temperature": 0.2, "pair_weight": 0.2}
_PAPER_EMBEDDING_SIZE = 64
# The learning rate is this factor times the square root of the mean degree, as is the spectral start's row norm.
_LEARNING_RATE_FACTOR = 0.0045

# On a log that is split by time, the softmax loss is linear in the batch size and converges in fewer, larger steps.
_TIME_BATCH_FACTOR, _TIME_MIN_STEPS_PER_EPOCH, _TIME_CONTRAST_SAMPLE_SIZE = 4, 8, 1024
_TIME_XSIMGCL_SETTINGS = {"ranking_loss": "softmax", "softmax_temperature": 0.2, "pair_weight": 0.0}
# The fit starts from these weights, and they apply as they are when there is no validation data.
_TIME_PERSONAL_WEIGHTS = {"user_cosine": 1.5, "latest_cosine": 0.5, "history_cosine": 1.5, "cosine_item_knn": 0.2}
_TIME_BUYER_WEIGHTS = {"buyers_100": 0.5, "buyers_30": 0.5, "buyers": -0.15}
_TIME_REPEAT_WEIGHTS = {
    "sales_30": 0.8,
    "sales": -0.2,
    "repeat": 3.0,
    "repeat_count_3": 0.4,
    "repeat_share": 1.8,
    "repeat_baskets": 0.6,
    "repeat_history_length": -0.5,
    "repeat_user_rate": 0.5,
    "repeat_item_rate": 0.4,
    "repeat_sales_30": -0.3,
    "repeat_cosine": -2.0,
}


class _Recipe(NamedTuple):
    """The values that differ between `fast` and `best`.

    Attributes:
        contrast_weight_factor: λ per unit of relative data size. A large λ lowers accuracy on small graphs.
        tuned_settings: The training settings that are chosen on validation data.
        xsimgcl_settings: XSimGCL's other settings.
        embedding_sizes: The embedding size for each rounded relative data size, from 1 up. If empty, the model's
            default applies.
    """

    contrast_weight_factor: float
    tuned_settings: tuple[str, ...]
    xsimgcl_settings: dict[str, Any]
    embedding_sizes: tuple[int, ...] = ()


_RECIPES = {
    "fast": _Recipe(0.04, (), {"layers": 2, "temperature": 0.15}),
    "best": _Recipe(
        0.08,
        ("contrast_weight",),
        {"layers": 3, "temperature": 0.18, "pair_weight": 0.05},
        embedding_sizes=(128, 256, 384, 512),
    ),
}


def compute_mean_degree(pair_count: int, node_count: int) -> float:
    """Returns the mean degree of a bipartite graph with `pair_count` edges and `node_count` users and items."""
    return 2 * pair_count / node_count


def get_recipe_defaults(
    recipe: str,
    model_name: str,
    pair_count: int,
    node_count: int,
    embedding_size: int | None = None,
    has_timestamps: bool = False,
    explicit_settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Returns the defaults that a recipe overrides. The caller keeps those that apply to the model.

    Args:
        recipe: `paper`, `fast` or `best`.
        model_name: The value of `--model`.
        pair_count: The number of positive training pairs.
        node_count: The number of users plus the number of items.
        embedding_size: The value of `--embedding_size`, if it was given explicitly.
        has_timestamps: Whether the task is to predict later events from earlier ones.
        explicit_settings: What the user gave. Some defaults depend on it.

    Returns:
        A value for each overridden setting, by name.
    """
    if recipe == "paper":
        return {}
    values, mean_degree = _RECIPES[recipe], compute_mean_degree(pair_count, node_count)
    explicit_settings, uses_softmax = explicit_settings or {}, has_timestamps and model_name == "xsimgcl"
    block_count = _count_blocks(pair_count) if model_name == "xsimgcl" and "batch_size" not in explicit_settings else 1
    batch_size = block_count * _compute_batch_size(pair_count // block_count, uses_softmax)
    relative_size = _compute_relative_size(pair_count)
    learning_rate = _LEARNING_RATE_FACTOR * math.sqrt(mean_degree)
    defaults: dict[str, Any] = {}
    if values.embedding_sizes:
        embedding_size = embedding_size or values.embedding_sizes[: max(round(relative_size), 1)][-1]
        learning_rate = scale_learning_rate(
            learning_rate, _PAPER_EMBEDDING_SIZE, max(embedding_size, _PAPER_EMBEDDING_SIZE)
        )
        defaults = {"embedding_size": embedding_size, "tuning_width": _PAPER_EMBEDDING_SIZE}
    defaults |= {
        "batch_size": batch_size,
        "contrast_sample": _TIME_CONTRAST_SAMPLE_SIZE if uses_softmax else _CONTRAST_SAMPLE_SIZE,
        "contrast_blocks": block_count if block_count > 1 else None,
        "scored_users": _SCORED_USER_COUNT if node_count > _MAX_FULLY_SCORED_NODE_COUNT else None,
        "learning_rate": min(max(round(learning_rate, 3), 0.001), _MAX_LEARNING_RATE),
        "init": "spectral",
        "averaging": float(math.ceil(_MIN_AVERAGED_STEPS / math.ceil(pair_count / batch_size))),
        "neighbour_weight": 0.4,
        "length_smoothing": 0.5,
    }
    defaults |= _get_ranking_defaults(has_timestamps, explicit_settings)
    defaults["tune"] = (*values.tuned_settings, *defaults["tune"])
    if model_name != "xsimgcl":
        return defaults
    defaults |= values.xsimgcl_settings
    if mean_degree < _SPARSE_DEGREE_THRESHOLD:
        defaults |= _SPARSE_XSIMGCL_SETTINGS
    if uses_softmax:
        defaults |= _TIME_XSIMGCL_SETTINGS
    contrast_weight = round(values.contrast_weight_factor * min(max(relative_size, 0.5), 5), 2)
    return defaults | {"noise_radius": 0.3, "contrast_layer": 1, "contrast_weight": contrast_weight}


def _compute_relative_size(pair_count: int) -> float:
    return math.sqrt(pair_count / 75_000)


def _count_blocks(pair_count: int) -> int:
    return min(max(round(pair_count / _PAIRS_PER_BLOCK), 1), _MAX_BLOCK_COUNT)


def _compute_batch_size(pair_count: int, uses_softmax: bool) -> int:
    """Propagation costs the same for any batch size and grows with the graph, so a larger graph gets a larger batch."""
    multiple = max(round(_compute_relative_size(pair_count)), 1)
    if uses_softmax:
        max_multiple = pair_count // (_TIME_MIN_STEPS_PER_EPOCH * _CONTRAST_SAMPLE_SIZE)
        multiple = max(min(_TIME_BATCH_FACTOR * multiple, max_multiple), 1)
    return _CONTRAST_SAMPLE_SIZE * multiple


def _get_ranking_defaults(has_timestamps: bool, explicit_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the scorer weights, and under `tune` the ranking settings that validation chooses."""
    if not has_timestamps:
        return {"tune": (*RANKING_SEARCH_RANGES, "scorer_weights")}
    if "scorer_weights" in explicit_settings:
        return {"tune": ()}
    given = {name: explicit_settings[name] for name in RANKING_SEARCH_RANGES if name in explicit_settings}
    personal_weights = dict(_TIME_PERSONAL_WEIGHTS)
    uses_item_knn = given.get("neighbour_weight") != 0
    if not uses_item_knn:
        del personal_weights["cosine_item_knn"]
    if any(given.values()) or RANKING_SEARCH_RANGES.keys() & set(explicit_settings.get("tune") or ()):
        # These settings act on the dot product and the linear item-kNN score, which then replace the other features.
        personal_weights = {"embedding": 1.0, "item_knn": 1.0} if uses_item_knn else {"embedding": 1.0}
    return {
        "scorer_weights": personal_weights | _TIME_BUYER_WEIGHTS,
        "scorer_weights_including_seen": personal_weights | _TIME_REPEAT_WEIGHTS,
        "tune": ("scorer_weights", "scorer_weights_including_seen"),
    }
