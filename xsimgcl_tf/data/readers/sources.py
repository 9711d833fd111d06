"""Reads the sources that the Python API accepts, and validates the options that apply to each."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse

from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.data.event_log import EventLog
from xsimgcl_tf.data.readers import columns
from xsimgcl_tf.data.readers.events import read_events
from xsimgcl_tf.data.readers.feedback import Feedback, Ratings, apply_feedback, infer_rating_rule
from xsimgcl_tf.data.readers.rows import get_source_name, translate_errors
from xsimgcl_tf.data.vocabulary import Vocabulary
from xsimgcl_tf.errors import InputError

_COMMON_OPTIONS = ("k_core", "split", "test_start_date", "item_metadata", "item_metadata_column", "item_metadata_table")
_MATRIX_OPTIONS = (*_COMMON_OPTIONS, "min_rating", "detect_dislikes")
_ARRAY_OPTIONS = (*_MATRIX_OPTIONS, "time_format", "row_filter")
_TABLE_OPTIONS = (*_ARRAY_OPTIONS, *(f"{role}_column" for role in columns.ROLES))
_OPTIONS_BY_SOURCE = {
    "Interactions": _COMMON_OPTIONS,
    "a matrix": _MATRIX_OPTIONS,
    "arrays": _ARRAY_OPTIONS,
    "a table in memory": _TABLE_OPTIONS,
    "a file": (*_TABLE_OPTIONS, "file_format", "separator", "header", "encoding", "table"),
}


def parse_options(options: Mapping[str, Any], source_type: str) -> DataSettings:
    """Returns `options` as settings, or raises `InputError` for one that is set but does not apply to `source_type`."""
    allowed, defaults = _OPTIONS_BY_SOURCE[source_type], DataSettings().model_dump()
    for name, value in options.items():
        if name not in allowed and (name not in defaults or value != defaults[name]):
            raise InputError(f"The option {name} does not apply to {source_type}. These do: {', '.join(allowed)}.")
    return DataSettings(**options)


def select_applicable_options(settings: DataSettings, source: Any) -> dict[str, Any]:
    """Returns the fields of `settings` that apply to `source`, for reading it like the source that they describe."""
    return settings.model_dump(include=set(_OPTIONS_BY_SOURCE[_get_source_type(source)]), exclude_defaults=True)


def _get_source_type(source: Any) -> str:
    if scipy.sparse.issparse(source):
        return "a matrix"
    if isinstance(source, tuple) and 2 <= len(source) <= 4:
        return "arrays"
    return "a file" if isinstance(source, str | os.PathLike) else "a table in memory"


def read_source(source: Any, options: Mapping[str, Any]) -> tuple[EventLog, DataSettings, str]:
    """Returns the events of a source that `Interactions.of` accepts, the parsed `options` and the source's name."""
    source_type = _get_source_type(source)
    if source_type == "a matrix":
        return read_matrix_source(source, None, None, options)
    settings = parse_options(options, source_type)
    if source_type == "arrays":
        arrays = zip(("user", "item", "rating", "time"), source, strict=False)
        source = {role: array for role, array in arrays if array is not None}
    return read_events(source, settings)[0], settings, get_source_name(source)


def read_matrix_source(
    matrix: Any, user_ids: Any, item_ids: Any, options: Mapping[str, Any]
) -> tuple[EventLog, DataSettings, str]:
    """Like `read_source`, for a sparse matrix whose rows and columns have the given ids, or None for their indices."""
    settings, name = parse_options(options, "a matrix"), "The matrix"
    with translate_errors(name):
        if not scipy.sparse.issparse(matrix) or matrix.ndim != 2:
            raise InputError("It must be a SciPy sparse matrix of users by items. Use scipy.sparse.csr_array.")
        entries = scipy.sparse.coo_array(matrix, dtype=np.float64, copy=True)
        entries.sum_duplicates()
        entries.eliminate_zeros()
        if np.isnan(entries.data).any():
            raise InputError("It contains NaN. Store zero, or nothing, where a user has no interaction.")
        if not entries.nnz:
            raise InputError("There are no interactions: all entries are zero.")
        users, user_indices = _encode_axis(user_ids, matrix.shape[0], entries.row, "user")
        items, item_indices = _encode_axis(item_ids, matrix.shape[1], entries.col, "item")
        ratings = Ratings("value", entries.data)
        rule = infer_rating_rule(ratings) if settings.detect_dislikes else None
        events = EventLog(users, items, user_indices, item_indices)
        return apply_feedback(events, Feedback(ratings), settings, rule), settings, name


def _encode_axis(ids: Any, length: int, positions: np.ndarray, role: str) -> tuple[Vocabulary, np.ndarray]:
    vocabulary, indices = Vocabulary.encode(np.arange(length) if ids is None else ids, role)
    if not len(vocabulary) == len(indices) == length:
        raise InputError(
            f"It has {length:,} {role}s, so {role}_ids must be that many distinct ids, "
            f"but has {len(indices):,} values and {len(vocabulary):,} distinct ids."
        )
    return vocabulary.compact(indices[positions])
