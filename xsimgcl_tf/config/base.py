"""The base class of all settings. A setting is declared once, and its validation and its flag derive from that."""

import difflib
import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pydantic

from xsimgcl_tf.errors import UsageError


def declare_setting(default: Any, help: str, **bounds: float) -> Any:
    """Declares a field that is also a flag.

    Args:
        default: The value when the setting is not given.
        help: The text that `--help` shows.
        bounds: Any of `ge`, `gt`, `le` and `lt`.

    Returns:
        A pydantic field.
    """
    constraints: dict[str, Any] = bounds
    return pydantic.Field(default, description=help, **constraints)


class ValidatedSettings(pydantic.BaseModel):
    """Immutable settings that are validated on creation.

    Values may be given as flag text: `"3"` is read as an integer, and `"10,20"` as a tuple, if the field is one.

    Raises:
        UsageError: A name is unknown, or a value has the wrong type or is out of range.
    """

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
        protected_namespaces=(),
    )

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except pydantic.ValidationError as error:
            raise UsageError(self._format_error(error.errors()[0])) from None

    def replace_fields(self, **changes: Any) -> Self:
        """Returns a validated copy with the given fields changed."""
        values = {name: value for name, value in self if value is not None}
        return type(self)(**{name: value for name, value in (values | changes).items() if value is not None})

    @classmethod
    def parse_value(cls, name: str, value: Any) -> Any:
        """Returns `value` as the type of field `name`, without the checks that involve other fields."""
        field = cls.model_fields[name]
        field_class = pydantic.create_model(
            cls.__name__, __base__=ValidatedSettings, **{name: (field.annotation, field)}
        )  # type: ignore[call-overload]
        return getattr(field_class(**{name: value}), name)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _normalize_values(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: cls._normalize_value(name, value) for name, value in values.items()}

    @classmethod
    def _normalize_value(cls, name: str, value: Any) -> Any:
        if name not in cls.model_fields or value is None:
            return value
        annotation = str(cls.model_fields[name].annotation)
        if isinstance(value, np.generic | np.ndarray):
            value = value.tolist()
        if isinstance(value, bool) and "bool" not in annotation:
            raise ValueError(f"--{name} takes a value, not {value}.")
        if isinstance(value, os.PathLike):
            value = os.path.abspath(os.path.expanduser(value))  # noqa: PTH100, PTH111
        if "tuple[" not in annotation:
            return value
        if isinstance(value, str):
            return [part.strip() for part in value.split(",")]
        if isinstance(value, list | tuple) and not value:
            raise ValueError(f"--{name} needs at least one value.")
        return value if isinstance(value, list | tuple) else [value]

    @classmethod
    def _format_error(cls, error: Mapping[str, Any]) -> str:
        if error["type"] == "value_error":
            return str(error["ctx"]["error"])
        name = str(error["loc"][0])
        if error["type"] == "extra_forbidden":
            return format_unknown_setting(name, list(cls.model_fields))
        requirement = error["msg"].partition(", unable to")[0].partition(", got a")[0].replace("Input should", "must")
        return f"--{name} {requirement}, not {error['input']!r}."


def format_unknown_setting(name: str, known_names: list[str]) -> str:
    """Returns the error message for a misspelt setting, with the closest of `known_names`."""
    matches = difflib.get_close_matches(name, known_names, n=1)
    return f"There is no setting called {name}." + (f" Did you mean {matches[0]}?" if matches else "")
