"""Selects runs by model name and settings, for `--baseline` and the report's `--models`."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Self

import pydantic

from xsimgcl_tf.config.base import ValidatedSettings, declare_setting
from xsimgcl_tf.config.flagfile import format_flag_value
from xsimgcl_tf.errors import UsageError


@dataclasses.dataclass(frozen=True)
class ModelSelector:
    """A condition on a run's settings, written `[MODEL] [NAME=VALUE ...] [as DISPLAY NAME]`.

    Attributes:
        text: The selector as the user wrote it.
        conditions: The expected flag text of each named setting.
        display_name: The name to show in the results table, or "" for the default.
    """

    text: str
    conditions: Mapping[str, str]
    display_name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parses text such as `xsimgcl recipe=fast as Ours`. Raises `UsageError` if it is malformed."""
        condition_text, _, display_name = text.partition(" as ")
        words = [word if "=" in word else f"model={word}" for word in condition_text.split()]
        conditions = dict(word.split("=", 1) for word in words)
        if not words or len(conditions) < len(words):
            raise UsageError(
                f"{text!r} does not select one model. Write a model's name and any settings, as in "
                "'lightgcn' or 'xsimgcl layers=2 as XSimGCL-2'."
            )
        return cls(text, conditions, display_name.strip())

    def conflicts(self, settings: Mapping[str, Any]) -> bool:
        """Returns whether `settings` has a value that is not expected. Numbers compare by value: 1e-3 is 0.001."""
        return any(
            _normalize_number(format_flag_value(settings[name])) != _normalize_number(expected)
            for name, expected in self.conditions.items()
            if name in settings
        )

    def matches(self, settings: Mapping[str, Any]) -> bool:
        """Returns whether `settings` has every expected value."""
        return self.conditions.keys() <= settings.keys() and not self.conflicts(settings)

    def require_match(self, flag_name: str, candidates: Iterable[Mapping[str, Any]], labels: Iterable[str]) -> None:
        """Raises `UsageError`, naming the flag and the available `labels`, unless one of `candidates` matches."""
        if not any(map(self.matches, candidates)):
            choices = "; ".join(dict.fromkeys(labels)) or "none"
            raise UsageError(f"--{flag_name}={self.text} matches no tested run. The choices are: {choices}.")


def _normalize_number(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


class BaselineSettings(ValidatedSettings):
    """The flag that the sweep and the report share."""

    baseline: str | None = declare_setting(
        None,
        "What significance is tested against: a model's name with any settings, such as 'lightgcn layers=3'. "
        "By default, the best on validation; in the report's results table, the strongest row above the last.",
    )

    @pydantic.model_validator(mode="after")
    def _check_baseline(self) -> Self:
        self.get_baseline_selector()
        return self

    def get_baseline_selector(self) -> ModelSelector | None:
        return None if self.baseline is None else ModelSelector.parse(self.baseline)
