"""Resolves `--dataset` to interactions."""

import dataclasses
import functools
import logging
import os
import re
from pathlib import Path
from typing import Any

from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.data import named
from xsimgcl_tf.data.demo import generate_demo_split
from xsimgcl_tf.data.held_out import align_held_out
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.item_catalog import ItemCatalog, read_item_catalog
from xsimgcl_tf.data.readers.events import read_events
from xsimgcl_tf.data.readers.files import list_files
from xsimgcl_tf.data.readers.sources import select_applicable_options
from xsimgcl_tf.data.shop_demo import generate_shop_demo
from xsimgcl_tf.errors import InputError

_logger = logging.getLogger(__name__)

_SPLIT_STEMS = {"train": ("train",), "valid": ("valid", "validation", "val"), "test": ("test",)}
_CATALOG_SETTINGS = ("item_metadata", "item_metadata_column", "item_metadata_table")
_DEMO_NAMES = ("shop-demo", "demo")
_DEMO_SETTINGS = ("dataset", "data_dir", "k_core", "split", "test_start_date", "detect_dislikes", *_CATALOG_SETTINGS)
# Held-out events are not split again, and must not decide who stays in the k-core.
_HELD_OUT_SETTINGS = {"k_core": 1, "split": "random", "test_start_date": None}


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Interactions, in the splits that their source defines. A single log has only `train`.

    Attributes:
        made_up: Whether the data was generated, so that scores on it say nothing about real data.
        preset: The name, if this is one of the named data sets.
        catalog: The item metadata, if any was given.
    """

    name: str
    train: Interactions
    valid: Interactions | None = None
    test: Interactions | None = None
    made_up: bool = False
    preset: str | None = None
    catalog: ItemCatalog | None = None

    def get_statistics(self) -> dict[str, Any]:
        """Returns the entry `data` of `metrics.json`. Its counts are over all splits together."""
        return {"name": self.name, "made_up": self.made_up, "preset": self.preset, **self._counts}

    @functools.cached_property
    def _counts(self) -> dict[str, Any]:
        held_out_splits = [split for split in (self.valid, self.test) if split is not None]
        merged = functools.reduce(Interactions.merge, held_out_splits, self.train)
        return {
            "users": len(merged.user_ids),
            "items": len(merged.item_ids),
            "interactions": len(merged) + merged.negative_feedback_count,
            "negative_feedback_count": merged.negative_feedback_count,
            "dropped_row_counts": dict(merged.events.dropped_row_counts),
        }


def load_dataset(settings: DataSettings) -> Dataset:
    """Reads a named data set, a directory of splits or one log, or generates a demo, and reads the catalogue.

    Raises:
        InputError: `settings.dataset` does not exist or cannot be read with `settings`.
    """
    return _add_catalog(_load_interactions(settings), settings.item_metadata, settings)


def build_dataset(data: Any, valid: Any = None, test: Any = None, **options: Any) -> tuple[Dataset, DataSettings]:
    """Builds a data set from the arguments of `Recommender.fit`.

    Args:
        data: A value of `--dataset`, or any source that `Interactions.of` accepts.
        valid: An optional source of validation events, which replaces that of `data`.
        test: The same for test events.
        options: Fields of `DataSettings`. `item_metadata` may also be a table in memory or an `ItemCatalog`.

    Returns:
        The data set, and `options` as settings. Their `dataset` is empty if `data` is in memory.

    Raises:
        InputError: A source cannot be read, or an option does not apply to it.
    """
    if unknown_names := options.keys() - (DataSettings.model_fields.keys() - {"dataset"}):
        raise InputError(f"`fit` has no option {min(unknown_names)}. Training settings go to `Recommender(...)`.")
    catalog_source = options.get("item_metadata")
    if not isinstance(catalog_source, str | os.PathLike):
        options.pop("item_metadata", None)
    is_path = isinstance(data, str | os.PathLike)
    settings = DataSettings(**options, dataset=os.fspath(data) if is_path else "")
    dataset = _load_interactions(settings) if is_path else Dataset("in-memory", Interactions.of(data, **options))
    for split, source in (("valid", valid), ("test", test)):
        if source is not None:
            applicable = select_applicable_options(settings.replace_fields(**_HELD_OUT_SETTINGS), source)
            held_out: dict[str, Any] = {
                split: source if isinstance(source, Interactions) else Interactions.of(source, **applicable)
            }
            dataset = dataclasses.replace(dataset, **held_out)
    return _add_catalog(dataset, catalog_source, settings), settings


def get_source_flags(settings: DataSettings) -> dict[str, Any]:
    """Returns the flags that read the same data from any working directory."""
    flags = settings.model_dump(exclude_none=True)
    is_path = settings.dataset not in ("", *_DEMO_NAMES, *named.NAMES)
    path_flags = {"data_dir", "item_metadata", *(["dataset"] if is_path else [])} & flags.keys()
    return flags | {name: str(Path(flags[name]).expanduser().absolute()) for name in path_flags}


def _add_catalog(dataset: Dataset, source: Any, settings: DataSettings) -> Dataset:
    if source is None:
        return dataset
    catalog = read_item_catalog(source, settings)
    item_ids = dataset.train.item_ids.ids
    missing_count = int((catalog.item_ids.get_indices(item_ids) < 0).sum())
    if missing_count == len(item_ids):
        raise InputError(
            f"The catalogue has none of the items: its ids are such as {catalog.item_ids.ids[0][:60]!r}, and those of "
            f"{dataset.name} such as {item_ids[0][:60]!r}. Give another --item_metadata_column."
        )
    if missing_count:
        _logger.warning("%s of the %s items are not in the catalogue.", f"{missing_count:,}", f"{len(item_ids):,}")
    return dataclasses.replace(dataset, catalog=catalog)


def _load_interactions(settings: DataSettings) -> Dataset:
    name = settings.dataset
    if name in _DEMO_NAMES:
        return _load_demo(settings)
    if name in named.NAMES:
        paths = named.fetch_split_files(name, Path(settings.data_dir).expanduser())
        dataset = _load_splits(name, paths, settings.replace_fields(detect_dislikes=False))
        dataset = dataclasses.replace(dataset, preset=name)
        if name == "electronics":
            named.log_electronics_counts(dataset.get_statistics())
        return dataset
    path = Path(name).expanduser()
    if not name or not (path.exists() or list_files(path)):
        raise InputError(
            f"--dataset={name} matches no file, directory or known name. Check the path, or give one of: "
            f"{', '.join((*named.NAMES, *_DEMO_NAMES))}."
        )
    if path.is_dir() and (split_paths := _find_split_files(path)):
        return _load_splits(path.resolve().name, split_paths, settings)
    # A glob is named after its directory.
    named_path = next(parent for parent in (path.absolute(), *path.absolute().parents) if parent.exists())
    interactions = Interactions.from_source_log(read_events(path, settings)[0], settings, str(path))
    return Dataset(named_path.resolve().name if named_path.is_dir() else path.name, interactions)


def _load_demo(settings: DataSettings) -> Dataset:
    for name in settings.model_dump(exclude_defaults=True):
        if name not in _DEMO_SETTINGS:
            raise InputError(f"--{name} does not apply to the made-up demo data. Remove it, or give --dataset=FILE.")
    train, test = generate_demo_split() if settings.dataset == "demo" else (generate_shop_demo(), None)
    return Dataset(settings.dataset, train.filter_k_core(settings.k_core), test=test, made_up=True)


def _find_split_files(directory: Path) -> dict[str, Path]:
    """Returns the file of each split, or nothing if `directory` holds one log."""
    paths = {}
    for split, stems in _SPLIT_STEMS.items():
        # A directory of parts such as train-00001.parquet is not one log either.
        matches = sorted(path for path in directory.iterdir() if re.split(r"[._-]", path.name.lower())[0] in stems)
        matches = [path for path in matches if path.name.lower().partition(".")[0] in stems] or matches
        if len(matches) > 1:
            names = ", ".join(path.name for path in matches[:10])
            raise InputError(f"{directory} has more than one {split} file: {names}. Keep one, or put them in {split}/.")
        if matches:
            paths[split] = matches[0]
    for split in ("train", "test"):
        if paths and split not in paths:
            raise InputError(
                f"{directory} has no {split}.* file. A directory of splits needs train.* and test.*. "
                "To have a log split automatically, give its file or a glob as --dataset."
            )
    return paths


def _load_splits(name: str, paths: dict[str, Path], settings: DataSettings) -> Dataset:
    events, conventions = read_events(paths["train"], settings)
    splits = {"train": Interactions.from_source_log(events, settings, str(paths["train"]))}
    held_out_settings = settings.replace_fields(**_HELD_OUT_SETTINGS)
    for split in ("valid", "test"):
        if split in paths:
            events, _ = read_events(paths[split], held_out_settings, conventions)
            splits[split] = Interactions.from_source_log(events, held_out_settings, str(paths[split]))
            # The model that is tested has been refitted on the validation pairs too.
            known = splits["train"].merge(splits["valid"]) if split == "test" and "valid" in splits else splits["train"]
            _validate_scorable(splits[split], known, paths[split])
    return Dataset(name, splits["train"], splits.get("valid"), splits["test"])


def _validate_scorable(held_out: Interactions, train: Interactions, path: Path) -> None:
    aligned = align_held_out(held_out, train)
    if not aligned.matrix.nnz:
        raise InputError(
            f"No pair of {path} can be scored: {aligned.cold_users:,} have a user and {aligned.cold_items:,} an item "
            f"that is not in the training data, and {aligned.also_in_train:,} are training pairs. "
            "Check that the files use the same ids and hold different pairs."
        )
