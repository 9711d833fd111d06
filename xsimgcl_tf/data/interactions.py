"""The distinct (user, item) pairs of an event log, which is what models train on."""

import dataclasses
import functools
import hashlib
import json
import logging
import os
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.data.event_log import EventLog
from xsimgcl_tf.data.vocabulary import Vocabulary
from xsimgcl_tf.errors import InputError

_logger = logging.getLogger(__name__)


class PositiveEvents(NamedTuple):
    """The likes of the positive pairs, one row per distinct (user, item, timestamp), sorted by user and then time."""

    user_indices: np.ndarray
    item_indices: np.ndarray
    timestamps: np.ndarray | None


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Interactions:
    """The positive pairs of an event log, sorted by user and then item. `len` is their number.

    The vocabularies cover every id of the log, so a user or item that has only dislikes has an index but no pair.
    The `options` of the constructors are the fields of `DataSettings` that apply to that type of source. They raise
    `InputError` if an option or the data is invalid.

    Attributes:
        events: The log that the pairs were derived from.
        user_indices: int32 `[pair_count]`, indices into `user_ids`.
        item_indices: int32 `[pair_count]`, indices into `item_ids`.
        disliked_pair_keys: int64 `[negative_feedback_count]`, `user_index * item_count + item_index`, sorted.
    """

    events: EventLog
    user_indices: np.ndarray
    item_indices: np.ndarray
    disliked_pair_keys: np.ndarray

    @classmethod
    def from_event_log(cls, events: EventLog) -> "Interactions":
        """Derives the pairs of `events`. The latest event of a pair decides whether it is positive."""
        positive_keys, disliked_keys = events.compute_positive_pair_keys()
        return cls(events, *_split_pair_keys(positive_keys, len(events.item_ids)), disliked_keys)

    @classmethod
    def of(cls, source: Any, **options: Any) -> "Interactions":
        """Reads any supported source.

        Args:
            source: `Interactions`, a path, a data frame or Arrow-compatible table, a list of rows, a
                `tf.data.Dataset`, a SciPy sparse matrix, or a tuple `(user_ids, item_ids[, ratings[, times]])`.
            options: Fields of `DataSettings`.
        """
        # Serving a stored model needs this class but no reader, and should not wait for DuckDB to load.
        from xsimgcl_tf.data.readers import sources

        if isinstance(source, Interactions):
            return source.filter_k_core(sources.parse_options(options, "Interactions").k_core)
        return cls.from_source_log(*sources.read_source(source, options))

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **options: Any) -> "Interactions":
        """Reads delimited text, adjacency lists, JSON, Parquet or a database, or a directory or glob of such files."""
        return cls.of(os.fspath(path), **options)

    @classmethod
    def from_dataframe(cls, frame: Any, **options: Any) -> "Interactions":
        """Reads a pandas or Polars DataFrame, or any Arrow-compatible table, with one row per event."""
        return cls.of(frame, **options)

    @classmethod
    def from_arrays(
        cls, user_ids: Any, item_ids: Any, ratings: Any = None, times: Any = None, **options: Any
    ) -> "Interactions":
        """Reads sequences of equal length, with one entry per event."""
        return cls.of((user_ids, item_ids, ratings, times), **options)

    @classmethod
    def from_matrix(cls, matrix: Any, user_ids: Any = None, item_ids: Any = None, **options: Any) -> "Interactions":
        """Reads the non-zero entries of a sparse `[user_count, item_count]` matrix. Ids default to its indices."""
        from xsimgcl_tf.data.readers import sources

        return cls.from_source_log(*sources.read_matrix_source(matrix, user_ids, item_ids, options))

    @classmethod
    def from_source_log(cls, events: EventLog, settings: DataSettings, source_name: str) -> "Interactions":
        """Derives the pairs of a log that has just been read, applies `settings.k_core` and logs the counts."""
        interactions = cls.from_event_log(events).filter_k_core(settings.k_core)
        row_count = len(interactions.events) + sum(interactions.events.dropped_row_counts.values())
        _logger.info("%s: %s, from %s rows.", source_name, interactions, f"{row_count:,}")
        return interactions

    def __len__(self) -> int:
        return len(self.user_indices)

    def __str__(self) -> str:
        dislikes = f" and {self.negative_feedback_count:,} dislikes" if self.negative_feedback_count else ""
        return f"{len(self.user_ids):,} users, {len(self.item_ids):,} items, {len(self):,} pairs{dislikes}"

    def __repr__(self) -> str:
        return f"Interactions({self})"

    @property
    def user_ids(self) -> Vocabulary:
        """The users that have an event."""
        return self.events.user_ids

    @property
    def item_ids(self) -> Vocabulary:
        """The items that have an event."""
        return self.events.item_ids

    @property
    def negative_feedback_count(self) -> int:
        """The number of distinct pairs that are not positive."""
        return len(self.disliked_pair_keys)

    @functools.cached_property
    def matrix(self) -> scipy.sparse.csr_array:
        """float32 ones at the positive pairs, `[user_count, item_count]`. Its entries are in the order of the pairs."""
        return build_pair_matrix(self.user_indices, self.item_indices, (len(self.user_ids), len(self.item_ids)))

    @functools.cached_property
    def seen_matrix(self) -> scipy.sparse.csr_array:
        """Like `matrix`, with the disliked pairs too."""
        if not self.negative_feedback_count:
            return self.matrix
        disliked_indices = _split_pair_keys(self.disliked_pair_keys, len(self.item_ids))
        return self.matrix + build_pair_matrix(*disliked_indices, self.matrix.shape)

    @functools.cached_property
    def event_pair_indices(self) -> np.ndarray:
        """int64 `[event_count]`: the index of each event's pair among the positive pairs, or -1 if it is disliked."""
        event_keys = self.events.compute_pair_keys()
        # Binary search is several times faster for sorted queries, which more than pays for the sort.
        order = np.argsort(event_keys)
        event_keys = event_keys[order]
        pair_keys = np.append(self.user_indices.astype(np.int64) * len(self.item_ids) + self.item_indices, 2**63 - 1)
        positions = np.searchsorted(pair_keys, event_keys)
        pair_indices = np.empty_like(positions)
        pair_indices[order] = np.where(pair_keys[positions] == event_keys, positions, -1)
        return pair_indices

    @functools.cached_property
    def positive_events(self) -> PositiveEvents:
        """The likes of the positive pairs. Without timestamps, these are the pairs."""
        if self.events.timestamps is None:
            return PositiveEvents(self.user_indices, self.item_indices, None)
        is_like = self._compute_like_mask()
        pair_indices, timestamps = self.event_pair_indices[is_like], self.events.timestamps[is_like]
        order = np.lexsort((pair_indices, timestamps, self.events.user_indices[is_like]))
        pair_indices, timestamps = pair_indices[order], timestamps[order]
        is_first = np.ones(len(order), dtype=bool)
        is_first[1:] = (pair_indices[1:] != pair_indices[:-1]) | (timestamps[1:] != timestamps[:-1])
        pair_indices = pair_indices[is_first]
        return PositiveEvents(self.user_indices[pair_indices], self.item_indices[pair_indices], timestamps[is_first])

    @functools.cached_property
    def first_timestamps(self) -> np.ndarray | None:
        """float64 `[pair_count]`, the timestamp of the first like of each positive pair, or None."""
        if self.events.timestamps is None:
            return None
        is_like = self._compute_like_mask()
        first_timestamps = np.full(len(self), np.inf)
        np.minimum.at(first_timestamps, self.event_pair_indices[is_like], self.events.timestamps[is_like])
        return first_timestamps

    def merge(self, other: "Interactions") -> "Interactions":
        """Returns the pairs of both event logs together. See `EventLog.merge`."""
        return Interactions.from_event_log(self.events.merge(other.events))

    def filter_k_core(self, k: int) -> "Interactions":
        """Returns the largest subset in which every user and every item has at least `k` positive pairs.

        Raises:
            InputError: That subset is empty.
        """
        if k <= 1:
            return self
        # Users and items are the nodes of one graph. An iteration visits only the neighbours of the nodes that were
        # just removed, so a long chain of removals does not cost one pass over all pairs per link.
        graph = scipy.sparse.block_array([[None, self.matrix], [self.matrix.T, None]], format="csr")
        degrees = np.diff(graph.indptr).astype(np.int64)
        is_kept = np.ones(len(degrees), dtype=bool)
        removed_nodes = np.flatnonzero(degrees < k)
        while len(removed_nodes):
            is_kept[removed_nodes] = False
            neighbours, removed_edge_counts = np.unique(graph[removed_nodes].indices, return_counts=True)
            degrees[neighbours] -= removed_edge_counts
            removed_nodes = neighbours[is_kept[neighbours] & (degrees[neighbours] < k)]
        if not is_kept.any():
            raise InputError(f"--k_core={k} removes all of {self}. Lower it.")
        row_mask = is_kept[self.events.user_indices] & is_kept[len(self.user_ids) :][self.events.item_indices]
        return Interactions.from_event_log(self.events.select(row_mask, drop_reason="k_core"))

    def compute_fingerprint(self) -> str:
        """Returns a SHA-256 of the positive pairs and their ids, independent of the source's format and row order."""
        user_ids, user_indices = self.user_ids.compact(self.user_indices)
        item_ids, item_indices = self.item_ids.compact(self.item_indices)
        digest = hashlib.sha256(json.dumps([user_ids.ids.tolist(), item_ids.ids.tolist()]).encode())
        for indices in (user_indices, item_indices):
            digest.update(indices.astype("<i4").tobytes())
        return digest.hexdigest()

    def _compute_like_mask(self) -> np.ndarray:
        """Returns bool `[event_count]`: whether the event is a like of a positive pair."""
        is_like = self.event_pair_indices >= 0
        return is_like if self.events.quantities is None else is_like & (self.events.quantities > 0)


def build_pair_matrix(
    user_indices: np.ndarray, item_indices: np.ndarray, shape: tuple[int, int]
) -> scipy.sparse.csr_array:
    """Returns a matrix with sorted indices and a float32 one at each of the given pairs, which must be distinct."""
    values = np.ones(len(user_indices), dtype=np.float32)
    return scipy.sparse.csr_array((values, (user_indices, item_indices)), shape=shape)


def _split_pair_keys(keys: np.ndarray, item_count: int) -> tuple[np.ndarray, np.ndarray]:
    user_indices, item_indices = np.divmod(keys, max(item_count, 1))
    return user_indices.astype(np.int32), item_indices.astype(np.int32)
