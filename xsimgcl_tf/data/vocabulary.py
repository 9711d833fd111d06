"""Maps the user's own ids, which are strings, to row indices."""

import datetime
import decimal
import functools
import itertools
import re
import uuid
from collections.abc import Iterable
from typing import Any

import numpy as np

from xsimgcl_tf.errors import InputError

# An integer id that an export wrote as a floating-point number. The group is the integer.
FLOAT_ID_PATTERN = r"(-?[0-9]+)\.0+"
_FLOAT_ID = re.compile(FLOAT_ID_PATTERN)


class Vocabulary:
    """Distinct string ids. The index of an id is its position in `ids`."""

    def __init__(self, ids: Iterable[str]) -> None:
        """Takes distinct ids in index order. Use `encode` to build a vocabulary from raw values."""
        self.ids: np.ndarray = np.fromiter(ids, dtype=object)
        self.ids.flags.writeable = False

    @classmethod
    def encode(cls, values: Any, role: str = "id") -> tuple["Vocabulary", np.ndarray]:
        """Builds the vocabulary of `values`.

        Ids are sorted by length and then by code point. The order therefore depends only on the set of ids, and
        integers keep their numeric order, which is the benchmarks' own numbering.

        Args:
            values: `[count]` ids of any type that `convert_to_ids` accepts.
            role: What the ids identify, for error messages.

        Returns:
            The vocabulary, and int32 `[count]`: the index of each value, or -1 if the value is missing or empty.

        Raises:
            InputError: A value is not a valid id.
        """
        texts, text_indices = _convert_to_texts(values, role)
        # Unlike a set, a dict keeps the order, so input that is already sorted is sorted in linear time.
        distinct = dict.fromkeys(filter(None, texts))
        if invalid := next((text for text in distinct if "\0" in text), None):
            raise InputError(f"The {role} {invalid[:60]!r} contains a NUL character. Correct or remove its rows.")
        vocabulary = cls(sorted(sorted(distinct), key=len))
        if vocabulary.ids.tolist() == texts:
            return vocabulary, np.arange(len(texts), dtype=np.int32)[text_indices]
        return vocabulary, vocabulary._look_up_texts(texts)[text_indices]

    @classmethod
    def from_stored_ids(cls, ids: Any) -> "Vocabulary":
        """Restores a vocabulary from `ids.tolist()`, and raises `InputError` unless they are distinct strings."""
        if not isinstance(ids, list) or set(map(type, ids)) - {str} or len(set(ids)) != len(ids):
            raise InputError("The stored ids are not a list of distinct strings.")
        return cls(ids)

    def __len__(self) -> int:
        return len(self.ids)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Vocabulary) and np.array_equal(self.ids, other.ids))

    def __repr__(self) -> str:
        return f"Vocabulary({len(self):,} ids)"

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, (self.ids.tolist(),)

    def get_indices(self, ids: Any) -> np.ndarray:
        """Returns int32 `[count]`, the index of each of `ids`, or -1 if it is unknown.

        An id that is unknown as given is also looked up by its other spelling: `7.0` finds `7`, and `7` finds `7.0`.
        """
        texts, text_indices = _convert_to_texts(ids, "id")
        indices = self._look_up_texts(texts)
        for position in np.flatnonzero(indices < 0).tolist():
            match = _FLOAT_ID.fullmatch(texts[position])
            indices[position] = self._index_by_id.get(match[1] if match else f"{texts[position]}.0", -1)
        return indices[text_indices]

    def compact(self, indices: np.ndarray) -> tuple["Vocabulary", np.ndarray]:
        """Returns the vocabulary of only the ids that `indices` refers to, and `indices` renumbered for it."""
        is_used = np.zeros(len(self), dtype=bool)
        is_used[indices] = True
        if is_used.all():
            return self, indices
        return Vocabulary(self.ids[is_used]), (np.cumsum(is_used, dtype=np.int32) - 1)[indices]

    @functools.cached_property
    def _index_by_id(self) -> dict[str, int]:
        return dict(zip(self.ids.tolist(), range(len(self)), strict=True))

    def _look_up_texts(self, texts: list[str]) -> np.ndarray:
        return np.fromiter(map(self._index_by_id.get, texts, itertools.repeat(-1)), np.int32, len(texts))


def convert_to_ids(values: Any, role: str = "id") -> np.ndarray:
    """Converts values to ids.

    Args:
        values: A flat list, array, series or tensor. An element is a string, bytes, an integer, a float or decimal
            that is an exact integer, a UUID, a date, or a scalar tensor or array of one of these.
        role: What the ids identify, for error messages.

    Returns:
        An object array of `str`, `[count]`. A missing value becomes the empty string, which is never a known id.

    Raises:
        InputError: `values` is not flat, or an element has no single meaning as an id.
    """
    texts, text_indices = _convert_to_texts(values, role)
    return np.array(texts, dtype=object)[text_indices]


def convert_to_column(values: Any, name: str) -> np.ndarray:
    """Converts a list, array, series or tensor to a flat array, with None for pandas' missing values."""
    if hasattr(values, "isna") and np.asarray(values.isna()).any():
        array = np.array(values, dtype=object)
        array[np.asarray(values.isna())] = None
    elif hasattr(values, "__array__"):
        array = np.asarray(values)
    elif isinstance(values, Iterable) and not isinstance(values, str | bytes):
        # `np.array` would round the integers of a mixed list, and drop the trailing NULs of a string.
        array = np.fromiter(values, dtype=object)
    else:
        array = np.array(values)
    if array.ndim != 1:
        raise InputError(f"Give the {name} as a flat list or array, not with shape {array.shape}.")
    return array


def _convert_to_texts(values: Any, role: str) -> tuple[list[str], np.ndarray | slice]:
    """Returns strings, and for each value the index of its string. Equal numbers are converted once."""
    if isinstance(values, list | tuple) and set(map(type, values)) <= {str}:
        return list(values), slice(None)
    array = convert_to_column(values, f"{role}s")
    if array.dtype.kind in "iuf":
        distinct, text_indices = np.unique(array, return_inverse=True)
        if array.dtype.kind == "f":
            return [_convert_to_text(value, role) for value in distinct], text_indices
        return list(map(str, distinct.tolist())), text_indices
    elements = array.tolist() if array.dtype.kind in "OU" else array
    return [value if type(value) is str else _convert_to_text(value, role) for value in elements], slice(None)


def _convert_to_text(value: Any, role: str) -> str:
    if value is None:
        return ""
    if isinstance(value, bytes | bytearray):
        return _decode_bytes(bytes(value))
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return str(int(value))
    if isinstance(value, float | np.floating):
        if np.isnan(value):
            return ""
        # From 2^53 (2^24 in float32), adjacent ids have already been rounded to one value.
        if not float(value).is_integer() or abs(np.spacing(value)) > 1:
            raise InputError(
                f"The {role} {value} is a floating-point number that is not an exact integer. "
                "Check that this is the right column, and store ids as text or integers."
            )
        return str(int(value))
    if isinstance(value, decimal.Decimal) and value.is_finite():
        return str(int(value)) if value == int(value) else format(value, "f").rstrip("0")
    if isinstance(value, uuid.UUID | datetime.date | np.datetime64):
        return str(value)
    if hasattr(value, "as_py"):
        return _convert_to_text(value.as_py(), role)
    if hasattr(value, "__array__") and not isinstance(value, np.generic) and np.ndim(value) == 0:
        return _convert_to_text(np.asarray(value)[()], role)
    raise InputError(
        f"Each {role} must be a string or an integer, but one has the type {type(value).__name__}: {value!r:.60}."
    )


def _decode_bytes(value: bytes) -> str:
    """Decodes UTF-8 text, which is how TensorFlow holds strings. Binary ids become hexadecimal."""
    try:
        return value.hex() if b"\0" in value else value.decode()
    except UnicodeDecodeError:
        return value.hex()
