"""Converts the lists of item ids in a query, its histories and filters, to arrays of indices."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from xsimgcl_tf.errors import InputError
from xsimgcl_tf.ranking.context import ScorerContext

_CACHED_FILTER_COUNT = 8


class ItemListEncoder:
    """Remembers the latest filters, because a server sends the same stock list with request after request."""

    def __init__(self, context: ScorerContext) -> None:
        self._item_ids, self._catalog = context.item_ids, context.catalog
        self._encode_cached_ids = functools.lru_cache(_CACHED_FILTER_COUNT)(self._item_ids.get_indices)
        self._evaluate_cached_condition = functools.lru_cache(_CACHED_FILTER_COUNT)(self._evaluate_condition)

    def encode_histories(self, histories: Iterable[Any]) -> list[np.ndarray]:
        """Returns the indices of each history, with -1 for unknown ids, or raises `InputError` for a flat list."""
        histories = [histories] if isinstance(histories, str | bytes) else list(histories)
        if not all(map(_is_id_list, histories)):
            example = next(each for each in histories if not _is_id_list(each))
            raise InputError(
                f"histories must hold one list of item ids for each user, but it holds {example!r:.40}. "
                'For a single user, wrap the items in another list, as in [["105", "112"]].'
            )
        return [self._item_ids.get_indices(history) for history in histories]

    def encode_filters(
        self, query_count: int, include_items: Any, exclude_items: Any, item_filter: str | None
    ) -> tuple[list[np.ndarray] | None, list[np.ndarray] | None]:
        """Returns the rows of `included_items` and `excluded_items`: one that all queries share, or one for each.

        Raises:
            InputError: A filter has the wrong shape, or `item_filter` is invalid.
        """
        included = self._encode_filter(include_items, "include_items", query_count)
        if item_filter is not None:
            matches = self._evaluate_cached_condition(item_filter)
            included = [matches] if included is None else [row[np.isin(row, matches)] for row in included]
        if included is not None:
            # A row of only padding would allow every item, so each row gets one index that allows nothing.
            included = [np.append(row, np.int32(len(self._item_ids))) for row in included]
        return included, self._encode_filter(exclude_items, "exclude_items", query_count)

    def _encode_filter(self, ids: Any, name: str, query_count: int) -> list[np.ndarray] | None:
        if ids is None:
            return None
        if not _is_id_list(ids):
            raise InputError(f"{name} must be a list of item ids, or one such list for each query, not {ids!r:.40}.")
        ids = ids if hasattr(ids, "__array__") else tuple(ids)
        if not _is_id_list(next(iter(ids), None)):
            is_hashable = isinstance(ids, tuple) and isinstance(next(iter(ids), None), str | int)
            return [self._encode_cached_ids(ids) if is_hashable else self._item_ids.get_indices(ids)]
        if len(ids) != query_count:
            raise InputError(f"{name} has {len(ids)} lists for {query_count} queries. Give one flat list, or one each.")
        return [self._item_ids.get_indices(row) for row in ids]

    def _evaluate_condition(self, condition: str) -> np.ndarray:
        if self._catalog is None:
            raise InputError("item_filter needs a catalogue, and this run has none. Give one as item_metadata.")
        return self._item_ids.get_indices(self._catalog.filter_items(condition))


def pad_rows(rows: Sequence[np.ndarray]) -> np.ndarray:
    """Returns int32 `[row_count, longest]`, padded with -1."""
    if len(rows) == 1:
        return rows[0][None]
    padded = np.full((len(rows), max(map(len, rows), default=0)), -1, np.int32)
    for padded_row, row in zip(padded, rows, strict=True):
        padded_row[: len(row)] = row
    return padded


def _is_id_list(value: Any) -> bool:
    is_scalar_tensor = hasattr(value, "shape") and len(value.shape) == 0
    return isinstance(value, Iterable) and not isinstance(value, str | bytes) and not is_scalar_tensor
