"""The paper's experiments, read from the flagfiles in `flags/`, and the flags of the command that runs them."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from xsimgcl_tf.config.base import ValidatedSettings, declare_setting
from xsimgcl_tf.config.benchmark import BenchmarkSettings
from xsimgcl_tf.config.flagfile import expand_flagfiles
from xsimgcl_tf.config.sweep import SweepDefinition, SweepSettings, parse_setting
from xsimgcl_tf.errors import UsageError

# The benchmark has other names for a limit on the length of training.
_BENCHMARK_NAMES = {"dataset": "datasets", "model": "models", "epochs": "max_epochs", "max_steps": "steps"}


class ReproductionSettings(ValidatedSettings):
    """The flags of `xsimgcl_tf.reproduce`. Data and training flags override those of every flagfile."""

    experiments: tuple[str, ...] | None = declare_setting(
        None, "The flagfiles to run, such as models,table8,fig5. By default all, with models first."
    )
    seeds: tuple[int, ...] | None = declare_setting(
        None, "A number of seeds, or a list of seeds. By default each flagfile's."
    )
    skip_measured: bool = declare_setting(False, "Skip the settings that the package's committed results already have.")
    print_measured: bool = declare_setting(False, "Print the committed results as Markdown tables, and train nothing.")
    flags_dir: str = declare_setting("flags", "The directory of the flagfiles.")
    output_dir: str = declare_setting("runs/reproduction", "The directory for the runs, the tables and the figures.")


@dataclasses.dataclass(frozen=True)
class BenchmarkDefinition:
    """A timing experiment. `values` has its data and training settings."""

    settings: BenchmarkSettings
    values: Mapping[str, Any]


def read_experiments(
    settings: ReproductionSettings, overrides: Mapping[str, Any]
) -> dict[str, SweepDefinition | BenchmarkDefinition]:
    """Reads the selected flagfiles. One that has `--models` is a benchmark, and any other a sweep.

    Args:
        settings: Selects the flagfiles and the seeds.
        overrides: Data and training settings, which apply as if they followed each flagfile on the command line.

    Returns:
        The definitions, by the flagfile's name without its extension.

    Raises:
        UsageError: A flagfile is missing or invalid.
    """
    directory = Path(settings.flags_dir).expanduser()
    available_names = sorted((path.stem for path in directory.glob("*.cfg")), key=lambda name: (name != "models", name))
    if not available_names:
        raise UsageError(f"--flags_dir={directory} has no .cfg files. Pass the path of the repository's flags/.")
    for name in set(settings.experiments or ()) - set(available_names):
        raise UsageError(f"--experiments={name} has no flagfile. Select from: {', '.join(available_names)}.")
    experiments: dict[str, SweepDefinition | BenchmarkDefinition] = {}
    for name in settings.experiments or available_names:
        values = parse_flags(expand_flagfiles([f"--flagfile={directory / name}.cfg"]))
        values.pop("output_dir", None)
        if "models" in values:
            experiments[name] = _build_benchmark(values, overrides, Path(settings.output_dir, name))
        else:
            experiments[name] = _build_sweep(values, overrides, settings.seeds)
    return experiments


def parse_flags(arguments: Iterable[str]) -> dict[str, list[str]]:
    """Returns every value of each name in `arguments`, which have the form `--name=value`."""
    values: dict[str, list[str]] = {}
    for argument in arguments:
        name, separator, value = argument.removeprefix("--").partition("=")
        if not separator:
            raise UsageError(f"{argument!r} must have the form --name=value in an experiment's flagfile.")
        values.setdefault(name, []).append(value)
    return values


def _build_sweep(
    values: dict[str, list[str]], overrides: Mapping[str, Any], seeds: Sequence[int] | None
) -> SweepDefinition:
    grids, variants = values.pop("grid", []), values.pop("variant", [])
    own_values: dict[str, Any] = {name: values.pop(name)[-1] for name in values.keys() & SweepSettings.model_fields}
    sweep = SweepSettings(**own_values)
    fixed_values = {name: parse_setting(name, texts[-1]) for name, texts in values.items()} | dict(overrides)
    return SweepDefinition.from_flags(fixed_values, grids, variants, sweep.replace_fields(seeds=seeds or sweep.seeds))


def _build_benchmark(
    values: dict[str, list[str]], overrides: Mapping[str, Any], directory: Path
) -> BenchmarkDefinition:
    merged = {name: parse_setting(name, texts[-1]) for name, texts in values.items()}
    merged |= {_BENCHMARK_NAMES.get(name, name): value for name, value in overrides.items()}
    if "steps" in merged:
        merged.pop("max_epochs", None)
    own_values = {name: merged.pop(name) for name in merged.keys() & BenchmarkSettings.model_fields}
    return BenchmarkDefinition(
        BenchmarkSettings(**own_values).replace_fields(resume=True, output_dir=directory), merged
    )
