"""The points of a sweep, and the executor that plans and trains their runs."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from typing import Any

from xsimgcl_tf.backend import tf
from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.config.settings import RunOptions
from xsimgcl_tf.config.sweep import SweepDefinition, separate_data_settings
from xsimgcl_tf.data.datasets import load_dataset
from xsimgcl_tf.errors import InputError, XSimGCLError
from xsimgcl_tf.models.registry import resolve_model
from xsimgcl_tf.training import migration
from xsimgcl_tf.training.distribution import WorkerGroup, create_strategy
from xsimgcl_tf.training.execution import execute_job
from xsimgcl_tf.training.identity import RunIdentity
from xsimgcl_tf.training.model_cache import ModelCache
from xsimgcl_tf.training.plan import JobPlan, plan_job
from xsimgcl_tf.training.run_directory import RunDirectory
from xsimgcl_tf.training.settings_resolution import (
    build_custom_settings_class,
    resolve_settings,
    select_applicable_settings,
)

_log = logging.getLogger(__name__)

# A run trains on up to three graphs: the training data, that with validation, and that with the test period.
_CACHED_MODEL_COUNT = 3


@dataclasses.dataclass(frozen=True)
class SweepPoint:
    """One combination of settings, which runs once for each seed.

    Attributes:
        varied_values: The values from the grid and the variant that the model uses.
        data_settings: How to read and split the data.
        explicit_settings: The training settings.
        error: Why the settings are invalid, if they are.
    """

    varied_values: dict[str, Any]
    data_settings: DataSettings
    explicit_settings: dict[str, Any]
    error: str | None = None

    @property
    def model(self) -> str:
        return self.explicit_settings.get("model", "xsimgcl")


def build_points(definition: SweepDefinition) -> list[SweepPoint]:
    """Returns the distinct points. A model has one point for all values of a setting that it does not use.

    Raises:
        InputError: No point has valid settings.
    """
    combined_values = [{**definition.fixed_values, **varied} for varied in definition.varied_values]
    points: list[SweepPoint] = []
    for varied, values in zip(definition.varied_values, select_applicable_settings(combined_values, {}), strict=True):
        custom_class = build_custom_settings_class(resolve_model(values.get("model", "xsimgcl"))[1])
        values |= {
            name: custom_class.parse_value(name, values[name]) for name in values.keys() & custom_class.model_fields
        }
        varied_values = {name: values[name] for name in varied if name in values}
        data_settings, explicit_settings = separate_data_settings(values)
        point = SweepPoint(varied_values, data_settings, explicit_settings, _find_settings_error(explicit_settings))
        if point not in points:
            points.append(point)
    if all(point.error for point in points):
        resolve_settings(points[0].explicit_settings)
    return points


def _find_settings_error(explicit_settings: dict[str, Any]) -> str | None:
    try:
        resolve_settings(explicit_settings)
    except InputError as error:
        return str(error)
    return None


class PointExecutor:
    """Plans and trains runs. It reads each data set once, and reuses compiled models between runs."""

    def __init__(self, options: RunOptions) -> None:
        self.workers = WorkerGroup(create_strategy(options.strategy))
        self.load_dataset = functools.cache(load_dataset)
        self._options, self._model_cache = options, ModelCache(_CACHED_MODEL_COUNT)

    def assign_common_recipe(self, points: Sequence[SweepPoint]) -> list[SweepPoint]:
        """Gives all points that name no recipe the same one on each data set, so that they compare like with like.

        It is XSimGCL's default on that data if XSimGCL is among them, and otherwise the first model's.

        Raises:
            InputError: A data set cannot be read. All are read here, before any training.
        """
        models = [point.model for point in points if "recipe" not in point.explicit_settings]
        leading_model = "xsimgcl" if "xsimgcl" in models or not models else models[0]
        assigned_points = []
        for point in points:
            preset = self.load_dataset(point.data_settings).preset
            recipe = resolve_settings({"model": leading_model}, preset)[1].recipe
            explicit_settings = {"recipe": recipe} | point.explicit_settings
            assigned_points.append(dataclasses.replace(point, explicit_settings=explicit_settings))
        return assigned_points

    def plan_run(self, point: SweepPoint, seed: int, stored_identity: RunIdentity | None = None) -> JobPlan:
        """Plans a run. With `stored_identity`, a run that an earlier release started keeps that release's defaults.

        Raises:
            InputError: The point's settings do not apply to its data.
        """
        explicit_flags = point.data_settings.model_dump(exclude_unset=True)
        data_settings = DataSettings(**migration.get_original_data_flags(stored_identity) | explicit_flags)
        explicit_settings = point.explicit_settings | {"seed": seed}
        return plan_job(self.load_dataset(data_settings), explicit_settings, data_settings, stored_identity)

    def execute_run(self, point: SweepPoint, seed: int, directory: RunDirectory) -> str | None:
        """Trains or resumes a run in `directory`. Returns the error message if it fails, so that other runs go on."""
        options = self._options.replace_fields(output_dir=str(directory.path))
        try:
            plan = self.plan_run(point, seed, directory.find_identity())
            execute_job(plan, options, self.workers, model_cache=self._model_cache)
        except (XSimGCLError, MemoryError, tf.errors.OpError) as error:
            _log.error("Failed: %s", message := str(error) or type(error).__name__)
            return message
        return None
