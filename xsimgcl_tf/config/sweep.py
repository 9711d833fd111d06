"""The definition of a sweep: its grid, variants, seeds and shards."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

import pydantic

from xsimgcl_tf.config.base import declare_setting, format_unknown_setting
from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.config.selector import BaselineSettings
from xsimgcl_tf.config.settings import RunOptions, Settings
from xsimgcl_tf.errors import UsageError

_CLASSES_BY_SETTING = {name: each for each in (DataSettings, Settings) for name in each.model_fields}


class SweepSettings(BaselineSettings):
    """The seeds of each point, and this machine's shard of the runs."""

    seeds: tuple[Annotated[int, pydantic.Field(ge=0, lt=2**32)], ...] = declare_setting(
        (1,), "A number of seeds, counted from --seed, or a list of seeds."
    )
    shard_count: int = declare_setting(1, "The number of machines that share the sweep.", ge=1)
    shard_index: int = declare_setting(0, "This machine's index among them, from 0.", ge=0)

    @pydantic.model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if self.shard_index >= self.shard_count:
            raise ValueError(f"--shard_index={self.shard_index} must be below --shard_count={self.shard_count}.")
        if self.seeds == (0,):
            raise ValueError("A single number in --seeds is a count, so it must be at least 1.")
        return self


class SweepOptions(RunOptions):
    """The execution options of every run, with the directory of the whole sweep."""

    output_dir: str = declare_setting("runs/sweep", "The directory for the runs and summary.csv.")


@dataclasses.dataclass(frozen=True)
class SweepDefinition:
    """What a sweep runs.

    Attributes:
        fixed_values: The data and training settings of every point.
        varied_values: For each point, the settings that it adds or overrides.
        settings: The seeds, the shard and the baseline.
    """

    fixed_values: Mapping[str, Any]
    varied_values: Sequence[Mapping[str, Any]]
    settings: SweepSettings

    @classmethod
    def from_flags(
        cls, fixed_values: Mapping[str, Any], grids: Sequence[str], variants: Sequence[str], settings: SweepSettings
    ) -> Self:
        """Crosses the grids with each other and with the variants.

        Args:
            fixed_values: The plain flags. One replaces the grid of the same name.
            grids: The values of `--grid`, each `NAME=V1,V2`.
            variants: The values of `--variant`, each `NAME=V NAME=V`.
            settings: The seeds, the shard and the baseline.

        Raises:
            UsageError: A grid or variant is malformed, or has a value that its setting does not accept.
        """
        grid = {name: values for name, values in map(_parse_assignment, grids) if name not in fixed_values}
        overrides = [_parse_variant(text) for text in variants] or [{}]
        combinations = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
        varied_values = [combination | override for combination in combinations for override in overrides]
        # Any other name can only be a setting of a user's own model, which is checked once that model is imported.
        if not any(":" in values.get("model", "") for values in (fixed_values, *varied_values)):
            for name in (name for values in varied_values for name in values if name not in _CLASSES_BY_SETTING):
                raise UsageError(format_unknown_setting(name, list(_CLASSES_BY_SETTING)))
        return cls(fixed_values, varied_values, settings)

    def get_seeds(self) -> list[int]:
        """Returns the distinct seeds of each point."""
        first_seed, seeds = self.fixed_values.get("seed", 0), self.settings.seeds
        return list(range(first_seed, first_seed + seeds[0]) if len(seeds) == 1 else dict.fromkeys(seeds))


def parse_setting(name: str, text: str) -> Any:
    """Parses the value of a data or training setting. The text of a custom model's setting is returned unchanged."""
    return _CLASSES_BY_SETTING[name].parse_value(name, text) if name in _CLASSES_BY_SETTING else text


def separate_data_settings(values: Mapping[str, Any]) -> tuple[DataSettings, dict[str, Any]]:
    """Returns the data settings among `values`, and the remaining values."""
    remaining_values = {name: value for name, value in values.items() if name not in DataSettings.model_fields}
    return DataSettings(**{name: values[name] for name in values if name not in remaining_values}), remaining_values


def _parse_assignment(text: str) -> tuple[str, list[Any]]:
    name, _, values = text.partition("=")
    if name == "seed" or not values:
        raise UsageError(f"{text!r} must be NAME=V1,V2, where NAME is a data or training flag. For seeds, use --seeds.")
    return name, [parse_setting(name, value.strip()) for value in values.split(",")]


def _parse_variant(text: str) -> dict[str, Any]:
    assignments = dict(map(_parse_assignment, text.split()))
    if any(len(values) > 1 for values in assignments.values()):
        raise UsageError(f"--variant={text} must give each flag one value, with spaces between the flags.")
    return {name: values[0] for name, values in assignments.items()}
