"""A batch of recommendation requests, in indices, and its division into parts of bounded memory."""

from typing import Any, NamedTuple

from xsimgcl_tf.backend import tf
from xsimgcl_tf.ranking.queries import Tensors

MAX_SCORES_PER_PART = 2**27
MAX_QUERIES_PER_PART = 1023
# Item-kNN expands each history entry to 100 terms.
MAX_ENTRIES_PER_PART = 60_000


class RecommendationRequest(NamedTuple):
    """Arrays or tensors with one row for each query. A filter may instead have a single row that applies to all.

    Attributes:
        user_indices: int32 `[query_count]`, -1 for a guest or an unknown user.
        include_seen: bool `[query_count]`: whether the user's own items may be listed.
        histories: int32 `[query_count, n]`: events that the model was not trained on, latest last, padded with -1.
        included_items: int32 `[query_count or 1, n]`: the only items that may be listed, padded with -1. A row of
            padding allows every item. An unknown id is the number of items, so that it allows nothing.
        excluded_items: int32 `[query_count or 1, n]`: items that may not be listed, padded with -1.
    """

    user_indices: Any
    include_seen: Any
    histories: Any = None
    included_items: Any = None
    excluded_items: Any = None

    def slice_rows(self, start: Any, end: Any) -> "RecommendationRequest":
        """Returns the queries from `start` to `end`. A field whose static length is 1 is shared, and stays whole."""
        return RecommendationRequest(
            *(field if field is None or field.shape[0] == 1 else field[start:end] for field in self)
        )


def compute_part_boundaries(tensors: Tensors, request: RecommendationRequest, column_count: int) -> tf.Tensor:
    """Returns int32 `[part_count + 1]` row offsets, such that no part holds too many scores or history entries.

    Args:
        tensors: The stored histories. See `build_queries`.
        request: The batch. An empty one has one empty part.
        column_count: The width of the score matrix.
    """
    row_starts, users = tensors["history_starts"], request.user_indices
    lengths = tf.gather(row_starts, users + 2) - tf.gather(row_starts, users + 1)
    if request.histories is not None:
        lengths += tf.math.count_nonzero(request.histories >= 0, axis=1)
    block_size = min(max(MAX_SCORES_PER_PART // column_count, 1), MAX_QUERIES_PER_PART)
    rows = tf.range(tf.size(users))
    entry_totals = tf.cumsum(lengths)
    entries_in_block = entry_totals - tf.gather(entry_totals - lengths, rows - rows % block_size)
    groups = entries_in_block // MAX_ENTRIES_PER_PART
    is_start = (rows[1:] % block_size == 0) | (groups[1:] != groups[:-1])
    return tf.concat([[0], tf.cast(tf.where(is_start)[:, 0], tf.int32) + 1, [tf.size(users)]], axis=0)
