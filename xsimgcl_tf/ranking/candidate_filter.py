"""Removes seen, excluded and not included items from a score matrix, before the top-k."""

from typing import NamedTuple

import numpy as np

from xsimgcl_tf.backend import tf
from xsimgcl_tf.ranking.queries import Queries, Tensors, gather_row_positions
from xsimgcl_tf.ranking.request import RecommendationRequest


class CandidateFilter(NamedTuple):
    """The items that a batch of queries may not list.

    Attributes:
        seen_queries: int32 `[seen_count]`.
        seen_items: int32 `[seen_count]`.
        score_offsets: `[query_count or 1, column_count]`, -inf for the items that the request's filters remove and 0
            for the others, or None if it has no filter.
    """

    seen_queries: tf.Tensor
    seen_items: tf.Tensor
    score_offsets: tf.Tensor | None

    def apply_to(self, scores: tf.Tensor, item_count: int) -> tf.Tensor:
        """Returns `scores` (`[query_count, column_count]`) with -inf for removed items and from column `item_count`."""
        column_count = scores.shape[1]
        if self.score_offsets is not None:
            scores += self.score_offsets
        padding = tf.range(tf.shape(scores)[0])[:, None] * column_count + tf.range(item_count, column_count)
        positions = tf.concat([self.seen_queries * column_count + self.seen_items, tf.reshape(padding, [-1])], axis=0)
        updates = tf.fill(tf.shape(positions), -np.inf)
        return tf.reshape(
            tf.tensor_scatter_nd_update(tf.reshape(scores, [-1]), positions[:, None], updates), [-1, column_count]
        )


def build_candidate_filter(
    tensors: Tensors, request: RecommendationRequest, queries: Queries, column_count: int, entry_capacity: int | None
) -> CandidateFilter:
    """Collects what `request` may not list. `tensors` holds the stored dislikes, which are seen but are not history."""
    seen_queries, seen_items = queries.entry_queries, queries.entry_items
    if "dislike_starts" in tensors:
        owners, positions, _ = gather_row_positions(tensors["dislike_starts"], request.user_indices, entry_capacity)
        seen_queries = tf.concat([seen_queries, owners], axis=0)
        seen_items = tf.concat([seen_items, tf.cast(tf.gather(tensors["pair_dislikes"], positions), tf.int32)], axis=0)
    # The last column is always padding, so an entry that must have no effect is redirected to it.
    seen_items = tf.where(tf.gather(request.include_seen, seen_queries), column_count - 1, seen_items)

    offsets = None
    if request.included_items is not None:
        items = _merge_empty_rows(request.included_items)
        is_restricted = tf.reduce_any(items >= 0, axis=1, keepdims=True)
        offsets = _build_offsets(tf.where(is_restricted, -np.inf, 0.0), items, 0.0, column_count)
    if request.excluded_items is not None:
        items = _merge_empty_rows(request.excluded_items)
        exclusions = _build_offsets(tf.zeros([tf.shape(items)[0], 1]), items, -np.inf, column_count)
        offsets = exclusions if offsets is None else offsets + exclusions
    return CandidateFilter(seen_queries, seen_items, offsets)


def _merge_empty_rows(items: tf.Tensor) -> tf.Tensor:
    """A signature's filters are required inputs. One that is all padding is cut to one row, which costs far less."""
    if items.shape[0] == 1:
        return items
    return items[: tf.where(tf.reduce_any(items >= 0), tf.shape(items)[0], 1)]


def _build_offsets(row_defaults: tf.Tensor, items: tf.Tensor, value: float, column_count: int) -> tf.Tensor:
    """Returns `[row_count, column_count]` with `value` at `items` (`[row_count, n]`), and `row_defaults` elsewhere."""
    positions = tf.range(tf.shape(items)[0])[:, None] * column_count + tf.where(items < 0, column_count - 1, items)
    offsets = tf.reshape(tf.tile(row_defaults, [1, column_count]), [-1])
    offsets = tf.tensor_scatter_nd_update(offsets, tf.reshape(positions, [-1, 1]), tf.fill([tf.size(items)], value))
    return tf.reshape(offsets, [-1, column_count])
