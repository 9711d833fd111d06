"""Joins users' stored histories with the events given in a request."""

from collections.abc import Mapping
from typing import NamedTuple

from xsimgcl_tf.backend import tf

Tensors = Mapping[str, tf.Tensor]


class Queries(NamedTuple):
    """A batch of users. A history has one entry for each distinct positive item, and entries are in no fixed order.

    Attributes:
        user_vectors: `[query_count, width]`: the trained vector, updated for given events, or zero.
        history_lengths: float32 `[query_count]`: the sum of the query's `entry_weights`.
        entry_queries: int32 `[entry_count]`: the query that the entry belongs to.
        entry_items: int32 `[entry_count]`.
        entry_weights: 1, or 0 for a given item with fewer than `min_buyers` users. Explanations are the derivatives of
            a score with respect to these.
        entry_pairs: int32: the index of the stored positive pair, or -1 if the item was only given in the request.
        entry_given_counts: float32: how often the item was given in the request.
        entry_ranks: float32: how many of the query's items are more recent. It is 0 for all if the log has no times.
        entry_ages: float32: seconds from the item's latest event to the end of the training log; 0 for a given item.
        entry_counts: float32: the number of events, stored and given.
    """

    user_vectors: tf.Tensor
    history_lengths: tf.Tensor
    entry_queries: tf.Tensor
    entry_items: tf.Tensor
    entry_weights: tf.Tensor
    entry_pairs: tf.Tensor
    entry_given_counts: tf.Tensor
    entry_ranks: tf.Tensor
    entry_ages: tf.Tensor
    entry_counts: tf.Tensor

    def sum_by_query(self, values: tf.Tensor) -> tf.Tensor:
        """Sums `[entry_count, ...]` to `[query_count, ...]`."""
        return tf.math.unsorted_segment_sum(values, self.entry_queries, tf.shape(self.history_lengths)[0])

    def gather_by_entry(self, values: tf.Tensor) -> tf.Tensor:
        """Gathers `[query_count, ...]` to `[entry_count, ...]`."""
        return tf.gather(values, self.entry_queries)

    def gather_pair_values(self, pair_values: tf.Tensor) -> tf.Tensor:
        """Gathers `[pair_count, ...]` to `[entry_count, ...]`, with zeros for the entries that are not stored."""
        return _gather_or_zero(pair_values, self.entry_pairs)

    def compute_entry_shares(self) -> tf.Tensor:
        """Returns `[entry_count]`: each entry's coefficient in the normalised sum `|H|^-½ Σ_H` over its history H."""
        return self.entry_weights * self.gather_by_entry(tf.math.rsqrt(tf.maximum(self.history_lengths, 1.0)))


def _gather_or_zero(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    mask = tf.reshape(indices >= 0, [-1] + [1] * (values.shape.rank - 1))
    return tf.gather(values, tf.maximum(indices, 0)) * tf.cast(mask, values.dtype)


def gather_row_positions(
    row_starts: tf.Tensor, row_indices: tf.Tensor, entry_capacity: int | None
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Lists the entries in some rows of a CSR matrix.

    Args:
        row_starts: `[1 + row_count + 1]`: the matrix's `indptr` after a leading 0, which makes row -1 empty.
        row_indices: int32 `[query_count]`.
        entry_capacity: Under XLA, the static length of the result. Surplus entries belong to the query `query_count`.
            That index is out of range, so XLA's scatters and segment sums drop them, and its gathers clamp it.

    Returns:
        Each entry's index in `row_indices`, its position in the matrix, and the `[query_count]` row lengths, as int32.
    """
    starts, ends = (tf.cast(tf.gather(row_starts, row_indices + offset), tf.int32) for offset in (1, 2))
    lengths = ends - starts
    entry_ends, entries = tf.cumsum(lengths), tf.range(entry_capacity or tf.reduce_sum(lengths))
    # An entry's query is the number of rows that end at or before it.
    owners = tf.cumsum(tf.math.unsorted_segment_sum(tf.ones_like(lengths), entry_ends, tf.size(entries) + 1)[:-1])
    return owners, entries + tf.gather(ends - entry_ends, owners), lengths


def build_queries(
    tensors: Tensors, user_indices: tf.Tensor, histories: tf.Tensor | None, entry_capacity: int | None = None
) -> Queries:
    """Builds the queries for known users, guests, and known users with events since training.

    Args:
        tensors: `ScoringProgram.arrays["queries"]`, as tensors.
        user_indices: int32 `[query_count]`, -1 for a guest.
        histories: int32 `[query_count, n]`: given items, latest last, with -1 for padding and unknown ids.
        entry_capacity: See `gather_row_positions`.
    """
    owners, pairs, lengths = gather_row_positions(tensors["history_starts"], user_indices, entry_capacity)
    zeros = tf.zeros(tf.shape(pairs))
    stored = Queries(
        _gather_or_zero(tensors["user_vectors"], user_indices),
        tf.cast(lengths, tf.float32),
        owners,
        tf.cast(tf.gather(tensors["pair_items"], pairs), tf.int32),
        zeros + 1,
        pairs,
        zeros,
        *(
            tf.gather(tensors[name], pairs) if name in tensors else zeros
            for name in ("pair_ranks", "pair_ages", "pair_counts")
        ),
    )
    return stored if histories is None else _add_given_events(tensors, stored, histories)


def _add_given_events(tensors: Tensors, stored: Queries, histories: tf.Tensor) -> Queries:
    query_count, stored_count = tf.shape(histories)[0], tf.size(stored.entry_items)
    column_count = tensors["has_enough_buyers"].shape[0]

    # Reversed, each query's distinct items come out of `unique` latest first, so their offsets are their ranks.
    latest_first = tf.reverse(histories, [1])
    positions = tf.where(latest_first >= 0)
    event_keys = positions[:, 0] * column_count + tf.cast(tf.gather_nd(latest_first, positions), tf.int64)
    given_keys, _, given_counts = tf.unique_with_counts(event_keys)
    given_queries = tf.cast(given_keys // column_count, tf.int32)
    given_lengths = tf.math.unsorted_segment_sum(tf.ones_like(given_queries), given_queries, query_count)
    given_ranks = tf.range(tf.size(given_keys)) - tf.gather(tf.cumsum(given_lengths, exclusive=True), given_queries)

    # Stored entries keep their indices, and an item that is both stored and given stays one entry.
    stored_keys = tf.cast(stored.entry_queries, tf.int64) * column_count + tf.cast(stored.entry_items, tf.int64)
    keys, entry_indices = tf.unique(tf.concat([stored_keys, given_keys], axis=0))
    owners, items = tf.cast(keys // column_count, tf.int32), tf.cast(keys % column_count, tf.int32)

    def extend_stored(values: tf.Tensor, fill_value: int = 0) -> tf.Tensor:
        return tf.pad(values, [[0, tf.size(keys) - stored_count]], constant_values=fill_value)

    def scatter_given(values: tf.Tensor) -> tf.Tensor:
        return tf.scatter_nd(entry_indices[stored_count:, None], tf.cast(values, tf.float32), tf.shape(keys))

    counts = scatter_given(given_counts)
    shifted_ranks = extend_stored(stored.entry_ranks) + tf.cast(tf.gather(given_lengths, owners), tf.float32)
    new_queries, new_items = owners[stored_count:], items[stored_count:]
    new_weights = tf.gather(tensors["has_enough_buyers"], new_items)
    lengths = stored.history_lengths + tf.math.unsorted_segment_sum(new_weights, new_queries, query_count)

    # A user's vector is |H|^-½ Σ_H V, so new items extend the sum without retraining.
    new_vectors = tf.gather(tensors["history_vectors"], new_items) * new_weights[:, None]
    scales = tf.math.rsqrt(tf.maximum(lengths, 1.0))
    old_scales = tf.sqrt(stored.history_lengths / tf.maximum(lengths, 1.0))
    new_sums = tf.math.unsorted_segment_sum(new_vectors, new_queries, query_count)
    return Queries(
        user_vectors=stored.user_vectors * old_scales[:, None] + new_sums * scales[:, None],
        history_lengths=lengths,
        entry_queries=owners,
        entry_items=items,
        entry_weights=tf.concat([stored.entry_weights, new_weights], axis=0),
        entry_pairs=extend_stored(stored.entry_pairs, -1),
        entry_given_counts=counts,
        entry_ranks=tf.where(counts > 0, scatter_given(given_ranks), shifted_ranks),
        entry_ages=tf.where(counts > 0, 0.0, extend_stored(stored.entry_ages)),
        entry_counts=extend_stored(stored.entry_counts) + counts,
    )
