"""The rows of a data source: which user did what with which item, and when."""

import dataclasses
import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xsimgcl_tf.data.vocabulary import Vocabulary
from xsimgcl_tf.errors import InputError

# The quantity of an explicit dislike. It cancels all earlier events of its pair, like a return of everything.
DISLIKE = -np.inf

_COLUMN_TYPES = {"user_indices": np.int32, "item_indices": np.int32, "timestamps": np.float64, "quantities": np.float32}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class EventLog:
    """Events in the order of their source. A (user, item) pair may have any number of them.

    Attributes:
        user_ids: The users that have an event.
        item_ids: The items that have an event.
        user_indices: int32 `[event_count]`, indices into `user_ids`.
        item_indices: int32 `[event_count]`, indices into `item_ids`.
        timestamps: float64 `[event_count]`, seconds since 1970 (or any numbers that order the events), or None.
        quantities: float32 `[event_count]`: positive for a like, negative for a return of that many units, and
            `DISLIKE` for an explicit dislike. None means that every event is a like of quantity 1.
        dropped_row_counts: The number of source rows that are not in the log, by reason.
    """

    user_ids: Vocabulary
    item_ids: Vocabulary
    user_indices: np.ndarray
    item_indices: np.ndarray
    timestamps: np.ndarray | None = None
    quantities: np.ndarray | None = None
    dropped_row_counts: Mapping[str, int] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.user_indices)

    def __repr__(self) -> str:
        return f"EventLog({len(self.user_ids):,} users, {len(self.item_ids):,} items, {len(self):,} events)"

    def compute_pair_keys(self) -> np.ndarray:
        """Returns int64 `[event_count]`, `user_index * item_count + item_index`."""
        keys = np.multiply(self.user_indices, len(self.item_ids), dtype=np.int64)
        keys += self.item_indices
        return keys

    def select(self, row_mask: np.ndarray, drop_reason: str | None = None) -> "EventLog":
        """Returns the events where `row_mask` (bool `[event_count]`) is true, with compacted vocabularies.

        If `drop_reason` is given, the other rows are counted under that key of `dropped_row_counts`.
        """
        user_ids, user_indices = self.user_ids.compact(self.user_indices[row_mask])
        item_ids, item_indices = self.item_ids.compact(self.item_indices[row_mask])
        dropped_row_counts = Counter(self.dropped_row_counts)
        if drop_reason:
            dropped_row_counts += Counter({drop_reason: len(self) - len(user_indices)})
        timestamps, quantities = (
            None if column is None else column[row_mask] for column in (self.timestamps, self.quantities)
        )
        return EventLog(
            user_ids, item_ids, user_indices, item_indices, timestamps, quantities, dict(dropped_row_counts)
        )

    def merge(self, other: "EventLog") -> "EventLog":
        """Returns the events of this log followed by those of the later log `other`.

        An event that both logs hold counts once. If only `other` has timestamps, this log's events are dated one
        second before its first. If only this log has them, the events of `other` get its last timestamp.
        """
        user_ids, user_indices = _merge_indices(self.user_ids, self.user_indices, other.user_ids, other.user_indices)
        item_ids, item_indices = _merge_indices(self.item_ids, self.item_indices, other.item_ids, other.item_indices)
        quantities = None
        if self.quantities is not None or other.quantities is not None:
            quantities = np.concatenate([self._get_quantities(), other._get_quantities()])
        dropped_row_counts = dict(Counter(self.dropped_row_counts) + Counter(other.dropped_row_counts))
        timestamps = _merge_timestamps(self, other)
        merged = EventLog(user_ids, item_ids, user_indices, item_indices, timestamps, quantities, dropped_row_counts)

        # Two events are the same if they agree in everything that both logs record.
        identity = [merged.compute_pair_keys()]
        if timestamps is not None and self.timestamps is not None and other.timestamps is not None:
            identity.append(timestamps)
        if quantities is not None:
            identity.append(np.sign(quantities) if self.quantities is None or other.quantities is None else quantities)
        is_kept = np.ones(len(merged), dtype=bool)
        if self.timestamps is not None and other.timestamps is None:
            # The copy that has a real timestamp is the one to keep.
            is_kept[::-1][_find_repeated_rows([column[::-1] for column in identity], len(other))] = False
        else:
            is_kept[_find_repeated_rows(identity, len(self))] = False
        return merged.select(is_kept)

    def compute_positive_pair_keys(self) -> tuple[np.ndarray, np.ndarray]:
        """Decides which pairs are positive: those with a like that later returns and dislikes do not cancel.

        Events with equal or no timestamps apply in row order, except that returns apply last.

        Returns:
            The sorted, distinct keys (see `compute_pair_keys`) of the positive pairs, and of the disliked pairs.
        """
        keys = self.compute_pair_keys()
        if self.quantities is None or (is_like := self.quantities > 0).all():
            return _sort_distinct(keys), keys[:0].copy()
        liked_keys, negative_keys = _sort_distinct(keys[is_like]), _sort_distinct(keys[~is_like])
        mixed_keys = negative_keys[_contains_keys(liked_keys, negative_keys)]

        # Only the pairs that have both kinds of event need their events in order.
        has_mixed_pair = np.zeros(len(self.user_ids), dtype=bool)
        has_mixed_pair[mixed_keys // len(self.item_ids)] = True
        rows = np.flatnonzero(has_mixed_pair[self.user_indices])
        rows = rows[_contains_keys(mixed_keys, keys[rows])]
        quantities = self.quantities[rows].astype(np.float64)
        time_keys = () if self.timestamps is None else (self.timestamps[rows],)
        order = np.lexsort(((quantities < 0) & (quantities != DISLIKE), *time_keys, keys[rows]))
        has_balance = _has_positive_balance(quantities[order], np.searchsorted(keys[rows][order], mixed_keys))

        disliked_keys = negative_keys[~_contains_keys(mixed_keys[has_balance], negative_keys)]
        return liked_keys[~_contains_keys(mixed_keys[~has_balance], liked_keys)], disliked_keys

    def compute_fingerprint(self) -> str:
        """Returns a SHA-256 of the events. Row order matters only where it decides whether a pair is positive."""
        digest = hashlib.sha256(json.dumps([self.user_ids.ids.tolist(), self.item_ids.ids.tolist()]).encode())
        # Sorting one mixed 64-bit value per event is several times faster than sorting by three columns.
        row_hashes = self.compute_pair_keys().view(np.uint64)
        for column in (self.timestamps, self._get_quantities()):
            if column is not None:
                row_hashes = _mix_bits(row_hashes) ^ (column.astype(np.float64) + 0.0).view(np.uint64)
        row_hashes.sort()
        digest.update(row_hashes.astype("<u8", copy=False).data)
        if self.quantities is not None:
            digest.update(self.compute_positive_pair_keys()[1].astype("<i8", copy=False).data)
        return digest.hexdigest()

    def to_arrays(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Returns the JSON content and the arrays, whose names start with `event_`, that `from_arrays` takes."""
        content = {
            "user_ids": self.user_ids.ids.tolist(),
            "item_ids": self.item_ids.ids.tolist(),
            "dropped_row_counts": dict(self.dropped_row_counts),
        }
        return content, {f"event_{name}": array for name in _COLUMN_TYPES if (array := getattr(self, name)) is not None}

    @classmethod
    def from_arrays(cls, content: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "EventLog":
        """Restores the result of `to_arrays`. Entries with other names are ignored.

        Raises:
            InputError: An entry is missing, or has an invalid shape, type or value.
        """
        user_ids, item_ids = (Vocabulary.from_stored_ids(content.get(name)) for name in ("user_ids", "item_ids"))
        id_counts = {"user_indices": len(user_ids), "item_indices": len(item_ids)}
        columns: dict[str, Any] = {}
        for name, dtype in _COLUMN_TYPES.items():
            array = arrays.get(f"event_{name}")
            if array is None and name not in id_counts:
                continue
            if array is None or array.shape != (arrays["event_user_indices"].size,):
                raise InputError(f"The stored array event_{name} is missing or has the wrong shape.")
            if array.dtype.kind != np.dtype(dtype).kind:
                is_valid = False
            elif name in id_counts:
                is_valid = not len(array) or 0 <= array.min() <= array.max() < id_counts[name]
            else:
                is_valid = bool((np.isfinite(array) if name == "timestamps" else array < np.inf).all())
            if not is_valid:
                raise InputError(f"The stored array event_{name} has the wrong type or a value that is out of range.")
            columns[name] = array.astype(dtype, copy=False)
        return cls(user_ids, item_ids, **columns, dropped_row_counts=content.get("dropped_row_counts", {}))

    def _get_quantities(self) -> np.ndarray:
        return np.ones(len(self), dtype=np.float32) if self.quantities is None else self.quantities


def _merge_indices(
    ids: Vocabulary, indices: np.ndarray, other_ids: Vocabulary, other_indices: np.ndarray
) -> tuple[Vocabulary, np.ndarray]:
    merged_ids, new_indices = Vocabulary.encode(np.concatenate([ids.ids, other_ids.ids]))
    return merged_ids, new_indices[np.concatenate([indices, other_indices + len(ids)])]


def _merge_timestamps(earlier: EventLog, later: EventLog) -> np.ndarray | None:
    if earlier.timestamps is not None and later.timestamps is not None:
        return np.concatenate([earlier.timestamps, later.timestamps])
    if later.timestamps is not None and len(later):
        return np.concatenate([np.full(len(earlier), later.timestamps.min() - 1), later.timestamps])
    if earlier.timestamps is not None and len(earlier):
        return np.concatenate([earlier.timestamps, np.full(len(later), earlier.timestamps.max())])
    return None


def _find_repeated_rows(columns: Sequence[np.ndarray], boundary: int) -> np.ndarray:
    """Returns the rows before `boundary` that a row after it equals in all `columns`. Each row matches at most one."""
    pair_keys = columns[0]
    shared_keys = np.intersect1d(
        _sort_distinct(pair_keys[:boundary].copy()), _sort_distinct(pair_keys[boundary:].copy()), assume_unique=True
    )
    rows = np.flatnonzero(_contains_keys(shared_keys, pair_keys))
    rows = rows[np.lexsort([column[rows] for column in columns])]
    is_start = np.arange(len(rows)) == 0
    for column in columns:
        is_start[1:] |= column[rows[1:]] != column[rows[:-1]]
    group_indices = np.cumsum(is_start) - 1
    later_counts = np.bincount(group_indices, weights=rows >= boundary)
    ranks = np.arange(len(rows)) - np.flatnonzero(is_start)[group_indices]
    return rows[(rows < boundary) & (ranks < later_counts[group_indices])]


def _has_positive_balance(quantities: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """For each run of `quantities` that begins at `starts`, whether the sum of some suffix is positive.

    That is a running balance that never falls below zero, so a return of goods bought before the log began does not
    cancel a later purchase.
    """
    if not len(starts):
        return np.zeros(0, dtype=bool)
    lengths = np.diff(starts, append=len(quantities))
    ends = np.repeat(starts + lengths, lengths)
    is_dislike = quantities == DISLIKE
    totals = np.concatenate([[0], np.cumsum(np.where(is_dislike, 0, quantities))])
    dislike_totals = np.concatenate([[0], np.cumsum(is_dislike)])
    # The tolerance absorbs the rounding of fractional quantities.
    is_positive = (totals[ends] - totals[:-1] > 1e-4) & (dislike_totals[ends] == dislike_totals[:-1])
    return np.logical_or.reduceat(is_positive, starts)


def _sort_distinct(keys: np.ndarray) -> np.ndarray:
    """Sorts `keys` in place and returns the distinct ones. `np.unique` hashes integers, which is far slower."""
    keys.sort()
    is_first = np.ones(len(keys), dtype=bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    return keys[is_first]


def _contains_keys(sorted_keys: np.ndarray, queries: np.ndarray) -> np.ndarray:
    if not len(sorted_keys):
        return np.zeros(len(queries), dtype=bool)
    return sorted_keys.take(np.searchsorted(sorted_keys, queries), mode="clip") == queries


def _mix_bits(values: np.ndarray) -> np.ndarray:
    """Applies the finalizer of SplitMix64, a bijection on uint64."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)
