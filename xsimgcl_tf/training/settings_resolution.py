"""Completes the user's settings from the model's defaults, the data set's preset and the recipe."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pydantic
from pydantic.fields import FieldInfo

from xsimgcl_tf.config.base import ValidatedSettings, declare_setting, format_unknown_setting
from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.config.flagfile import format_flag_value
from xsimgcl_tf.config.model import ModelSettings
from xsimgcl_tf.config.presets import PRESETS
from xsimgcl_tf.config.recipes import get_recipe_defaults
from xsimgcl_tf.config.search_ranges import RANKING_SEARCH_RANGES, SEARCH_RANGES
from xsimgcl_tf.config.settings import RunOptions, Settings
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.errors import UsageError
from xsimgcl_tf.models.base import Model
from xsimgcl_tf.models.registry import resolve_model

_MAX_LAYERS = 16
# Settings that other defaults depend on, which are therefore parsed first.
_RECIPE_INPUTS = {"recipe", "embedding_size", "layers", "tune", *RANKING_SEARCH_RANGES}
_CUSTOM_SETTING_TYPES = (bool, int, float, str)


def build_custom_settings_class(model_class: type[Model]) -> type[ValidatedSettings]:
    """Returns a class with a field for each entry of `model_class.defaults` that is not a setting of the package.

    Raises:
        UsageError: An entry has the name of another flag, or a default of an unsupported type.
    """
    fields: dict[str, Any] = {}
    for name, declared in model_class.defaults.items():
        if name in Settings.model_fields:
            continue
        if not isinstance(declared, FieldInfo):
            declared = declare_setting(declared, f"A setting of {model_class.__name__}.")
        if name in DataSettings.model_fields | RunOptions.model_fields or hasattr(Settings, name):
            raise UsageError(f"{model_class.__name__} declares the setting {name}, but that name is taken. Rename it.")
        if type(declared.default) not in _CUSTOM_SETTING_TYPES:
            raise UsageError(
                f"The default of {model_class.__name__}'s setting {name} must be a bool, int, float or str."
            )
        fields[name] = (type(declared.default), declared)
    return pydantic.create_model(model_class.__name__, __base__=ValidatedSettings, **fields)


def get_used_settings(model_class: type[Model]) -> set[str]:
    """Returns the names of the settings that apply to a model."""
    common_names = Settings.model_fields.keys() - ModelSettings.model_fields.keys()
    return (common_names | model_class.defaults.keys()) - set(model_class.unused_settings)


def select_applicable_settings(runs: Sequence[Mapping[str, Any]], defaults: Mapping[str, Any]) -> list[dict[str, Any]]:
    """For runs of several models, keeps the settings that each model uses, over those of `defaults` that it uses.

    A setting that no model uses is kept, so that resolving it fails.
    """
    used_names = [get_used_settings(resolve_model(run.get("model", "xsimgcl"))[1]) for run in runs]
    all_used_names = set().union(*used_names)
    return [
        {name: value for name, value in defaults.items() if name in names}
        | {name: value for name, value in run.items() if name in names or name not in all_used_names}
        for run, names in zip(runs, used_names, strict=True)
    ]


def resolve_settings(
    explicit_settings: Mapping[str, Any],
    preset: str | None = None,
    train: Interactions | None = None,
    is_chronological: bool = False,
    inherited_settings: Mapping[str, Any] | None = None,
) -> tuple[type[Model], Settings]:
    """Completes and validates the settings.

    A later source wins: the model's defaults, the preset, the recipe, `inherited_settings`, `explicit_settings`.

    Args:
        explicit_settings: What the user gave. None stands for not given.
        preset: The name of the data set, if it is a named one.
        train: The smallest training set. Without it, everything that does not depend on the data is validated.
        is_chronological: Whether the task is to predict later events.
        inherited_settings: The tuned settings of the run that a warm start begins from.

    Returns:
        The model's class and the settings.

    Raises:
        UsageError: A setting is unknown, out of range, or not used by the model.
    """
    explicit = {name: value for name, value in explicit_settings.items() if value is not None}
    model_name, model_class = resolve_model(explicit.get("model", "xsimgcl"))
    used_names = get_used_settings(model_class)
    _check_names(explicit, used_names, model_name, model_class)
    explicit |= {name: Settings.parse_value(name, explicit[name]) for name in explicit.keys() & _RECIPE_INPUTS}
    recipe = explicit.get("recipe", "fast" if model_name == "xsimgcl" and preset is None else "paper")
    values = model_class.defaults | PRESETS.get(model_name, {}).get(preset or "", {})
    if train is not None:
        size = len(train), sum(train.matrix.shape)
        values |= model_class.get_data_defaults(train)
        values |= get_recipe_defaults(
            recipe, model_name, *size, explicit.get("embedding_size"), is_chronological, explicit
        )
    if preset is not None:
        values.pop("scored_users", None)  # Published scores of a named data set are over all its users.
    values |= inherited_settings or {}
    values = {name: value for name, value in values.items() if name in used_names} | explicit
    values |= {"model": model_name, "recipe": recipe}
    values |= _resolve_dependent_values(values, explicit, used_names, train)
    custom_class = build_custom_settings_class(model_class)
    values |= custom_class(**{name: explicit[name] for name in custom_class.model_fields if name in explicit})
    settings = Settings(**{name: value for name, value in values.items() if value is not None})
    _check_tuned_settings(settings, used_names, has_recipe_values=train is not None)
    if train is not None:
        model_class.validate_settings(settings, train)
    return model_class, settings.replace_fields(tuning_width=settings.get_tuning_width())


def serialize_settings(model_class: type[Model], settings: Settings) -> dict[str, Any]:
    """Returns the settings that apply to the model, as JSON values."""
    return settings.model_dump(mode="json", exclude_none=True, exclude=set(model_class.unused_settings))


def serialize_explicit_settings(explicit_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings that the user gave as JSON values, the same however they were spelt."""
    values = serialize_settings(*resolve_settings(explicit_settings))
    # `--tune=none`, and a `--tuning_width` without anything to tune, resolve to None.
    return {
        name: values.get(name, format_flag_value(value))
        for name, value in explicit_settings.items()
        if value is not None
    }


def _check_names(explicit: Mapping[str, Any], used_names: set[str], model_name: str, model_class: type[Model]) -> None:
    for name in sorted(explicit.keys() - used_names):
        if name not in Settings.model_fields:
            raise UsageError(format_unknown_setting(name, [*Settings.model_fields, *model_class.defaults]))
        own_flags = ", ".join(f"--{each}" for each in model_class.defaults) or "none"
        raise UsageError(f"{model_name} does not use --{name}. Drop it. This model's own settings: {own_flags}.")


def _resolve_dependent_values(
    values: Mapping[str, Any], explicit: Mapping[str, Any], used_names: set[str], train: Interactions | None
) -> dict[str, Any]:
    """Returns the values whose defaults depend on what else was given."""
    changes: dict[str, Any] = {}
    if "tune" in explicit:
        changes["tuning_width"] = explicit.get("tuning_width")  # A recipe's width belongs to the recipe's tuning.
    else:
        tuned_names = () if "epochs" in explicit else values.get("tune", ())
        changes["tune"] = [name for name in tuned_names if name in used_names and name not in explicit] or None
    if "contrast_layer" in values and "contrast_layer" not in explicit and isinstance(values["contrast_layer"], int):
        changes["contrast_layer"] = min(values["contrast_layer"], values["layers"])
    if train is None and values["recipe"] != "paper" and "layers" in values and "layers" not in explicit:
        changes["layers"] = _MAX_LAYERS  # The recipe may still change the depth, so no layer is out of range yet.
    if "warm_start" in values:
        changes["warm_start"] = Path(values["warm_start"])
    return changes


def _check_tuned_settings(settings: Settings, used_names: set[str], has_recipe_values: bool) -> None:
    for name in settings.tune or ():
        if name not in used_names:
            raise UsageError(f"{settings.model} does not use --{name}, so it cannot be tuned. Drop it from --tune.")
        is_geometric = name in SEARCH_RANGES and SEARCH_RANGES[name].is_geometric
        if has_recipe_values and is_geometric and not getattr(settings, name):
            raise UsageError(f"--tune multiplies --{name}, which is 0. Give it a value to start from.")
