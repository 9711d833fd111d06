"""The text of `--help`: flags in groups, with their true defaults."""

import shutil
import textwrap
import typing
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic.fields import FieldInfo

from xsimgcl_tf.config.flagfile import format_flag_value
from xsimgcl_tf.config.model import MODEL_NAMES, XSIMGCL_DEFAULTS, ModelSettings
from xsimgcl_tf.config.recipes import get_recipe_defaults
from xsimgcl_tf.config.settings import Settings

_GROUP_TITLES = {
    "DataSettings": "Reading and splitting the data",
    "TrainingSettings": "Training",
    "ModelSettings": "Settings of some models (the defaults are XSimGCL's, before a named data set's preset)",
    "RankingSettings": "Ranking",
    "RunOptions": "Running",
    "CommonOptions": "Every command",
}
# Arguments of `get_recipe_defaults` that differ enough to show which of a recipe's values follow the data.
_DATA_SHAPES = [(*size, None, is_timed) for size in ((10**3, 10**3), (10**7, 10**5)) for is_timed in (False, True)]


def format_help(description: str, classes: Sequence[type], fields: Mapping[str, FieldInfo], main: Sequence[str]) -> str:
    """Returns the help of a command.

    Args:
        description: What the command does.
        classes: The settings classes whose fields are its flags.
        fields: Those fields, by name.
        main: The flags that most people need, which come first.
    """
    groups: dict[str, list[str]] = {"Main flags": list(main)} | {title: [] for title in _GROUP_TITLES.values()}
    for name in (name for name in fields if name not in main):
        owners = [base for each in classes for base in each.__mro__ if name in vars(base).get("__annotations__", {})]
        groups[_GROUP_TITLES.get(owners[0].__name__ if owners else "", "Main flags")].append(name)
    width, lines = min(shutil.get_terminal_size().columns, 120), [description.strip()]
    for title, names in groups.items():
        lines += ["", f"{title}:"] if names else []
        for name in names:
            lines.append(f"  {_format_usage(name, fields[name])}")
            text = " ".join(filter(None, [fields[name].description, _describe_default(name, fields[name])]))
            lines += textwrap.wrap(
                text, width, initial_indent=" " * 6, subsequent_indent=" " * 6, break_on_hyphens=False
            )
    return "\n".join([*lines, "  --flagfile=FILE", "      Read flags from a file, one on each line."])


def is_boolean(field: FieldInfo) -> bool:
    """Returns whether a field's flag takes no value."""
    return bool in (field.annotation, *typing.get_args(field.annotation))


def _format_usage(name: str, field: FieldInfo) -> str:
    if is_boolean(field):
        return f"--[no]{name}" if field.default else f"--{name}"
    for annotation in (field.annotation, *typing.get_args(field.annotation)):
        if typing.get_origin(annotation) is typing.Literal:
            return f"--{name}={'|'.join(typing.get_args(annotation))}"
    return f"--{name}=VALUE"


def _describe_default(name: str, field: FieldInfo) -> str:
    if Settings.model_fields.get(name) is not field:
        return _format_default(field.default)
    if name in ("model", "recipe"):
        return f"The models are {', '.join(MODEL_NAMES)}. Default: {field.default}." * (name == "model")
    default = XSIMGCL_DEFAULTS.get(name) if name in ModelSettings.model_fields else field.default
    recipes_by_value: dict[str, list[str]] = {}
    for recipe in ("paper", "fast", "best"):
        all_defaults = (get_recipe_defaults(recipe, "xsimgcl", *shape) for shape in _DATA_SHAPES)
        values = {format_flag_value(each.get(name, default)).replace("None", "off") for each in all_defaults}
        text = values.pop() if len(values) == 1 else "derived from the data"
        recipes_by_value.setdefault(text, []).append(recipe)
    if len(recipes_by_value) == 1:
        return _format_default(default) or "Default: the model's own." * (name in ModelSettings.model_fields)
    variants = (f"{text} with {' and '.join(recipes)}" for text, recipes in recipes_by_value.items())
    return f"Default: {', '.join(variants).replace('with paper', 'with --recipe=paper')}."


def _format_default(default: Any) -> str:
    return "" if default is None or default is False or default == () else f"Default: {format_flag_value(default)}."
