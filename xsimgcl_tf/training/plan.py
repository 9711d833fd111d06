"""Turns a data set and the user's settings into a job that is ready to start."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.data.datasets import Dataset, get_source_flags
from xsimgcl_tf.data.item_catalog import ItemCatalog
from xsimgcl_tf.data.splits import DatasetSplit, SplitSettings, split_events
from xsimgcl_tf.data.timestamps import parse_timestamp
from xsimgcl_tf.models.base import Model
from xsimgcl_tf.models.trained_model import TrainedModel
from xsimgcl_tf.training import migration
from xsimgcl_tf.training.code_fingerprint import compute_code_fingerprint
from xsimgcl_tf.training.identity import RunIdentity, compute_data_fingerprint
from xsimgcl_tf.training.settings_resolution import resolve_settings, serialize_explicit_settings, serialize_settings
from xsimgcl_tf.training.warm_start import WarmStart, load_warm_start

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class JobPlan:
    """The validated inputs of `run_job`."""

    dataset: Dataset
    catalog: ItemCatalog | None
    split: DatasetSplit
    model_class: type[Model]
    settings: Settings
    warm_start: WarmStart | None
    identity: RunIdentity

    @property
    def initial_model(self) -> TrainedModel | None:
        """The model that the first phase starts from."""
        return self.warm_start.model if self.warm_start else None


def plan_job(
    dataset: Dataset,
    explicit_settings: Mapping[str, Any],
    data_settings: DataSettings,
    stored_identity: RunIdentity | None = None,
) -> JobPlan:
    """Splits the data, and resolves the settings on the smallest training set.

    Args:
        dataset: The data, with its catalogue.
        explicit_settings: The training settings that the user gave.
        data_settings: The settings that read `dataset`, which also say how to split it.
        stored_identity: The run that the output directory holds. One from an earlier release keeps its defaults.

    Returns:
        The plan.

    Raises:
        InputError: The data cannot be split, or the settings do not apply to it.
    """
    explicit = {name: value for name, value in explicit_settings.items() if value is not None}
    explicit = migration.get_original_settings(stored_identity, explicit) | explicit
    _, settings = resolve_settings(explicit, dataset.preset)
    warm_start = None
    derived: dict[str, Any] = {}
    if settings.warm_start is not None:
        warm_start = load_warm_start(settings, explicit.keys(), dataset.train, data_settings.k_core)
        derived |= warm_start.default_settings
    split = _split_dataset(dataset, settings, data_settings, warm_start)

    if data_settings.test_start_date is None and split.method != "leave_one_out":
        derived["test_share"] = split.test_share
    derived["refit"] = settings.refit or ("continue" if dataset.test is None else "restart")
    if split.valid is None and settings.epochs is None:
        _log.info("There are too few new pairs to validate on, so nothing is tuned.")
        derived["tune"] = "none"
    inherited = warm_start.tuned_settings if warm_start and warm_start.split_method == split.method else None
    model_class, settings = resolve_settings(
        explicit | derived, dataset.preset, split.train, split.is_chronological, inherited
    )

    stored_settings = serialize_settings(model_class, settings)
    split_flags = {"split": split.method, "test_start_date": data_settings.test_start_date}
    identity = RunIdentity(
        settings=stored_settings,
        data=compute_data_fingerprint(dataset),
        split={name: value for name, value in split_flags.items() if value is not None},
        model_code=compute_code_fingerprint(model_class),
        parent=warm_start.compute_fingerprint() if warm_start else None,
        explicit_settings=serialize_explicit_settings(explicit),
        source=get_source_flags(data_settings),
    )
    identity = migration.restate_identity(identity, stored_identity, dataset, warm_start.model if warm_start else None)
    catalog = warm_start.catalog if warm_start and dataset.catalog is None else dataset.catalog
    if warm_start is not None:
        kept_settings = {name: stored_settings[name] for name in inherited or () if name in stored_settings}
        warm_start = dataclasses.replace(warm_start, tuned_settings=kept_settings)
    return JobPlan(dataset, catalog, split, model_class, settings, warm_start, identity)


def _split_dataset(
    dataset: Dataset, settings: Settings, data_settings: DataSettings, warm_start: WarmStart | None
) -> DatasetSplit:
    method: str | None = data_settings.split
    start_date = data_settings.test_start_date
    # A few new events say little about how the whole log should be split, so a warm start does not decide anew.
    if warm_start is not None and warm_start.split_method != "global_time" and start_date is None:
        method = method or warm_start.split_method
    split_settings = SplitSettings(
        method=method,
        test_share=settings.test_share,
        test_start=None if start_date is None else parse_timestamp(start_date),
        needs_validation=settings.epochs is None,
        seed=settings.split_seed,
    )
    if warm_start is None:
        return split_events(dataset.train, split_settings, dataset.valid, dataset.test)
    pretrained = warm_start.model.interactions
    return split_events(warm_start.interactions, split_settings, dataset.valid, dataset.test, pretrained)
