"""What ranking derives from the training data alone, whatever the model."""

import functools

import numpy as np
import scipy.sparse

from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.ranking.neighbours import Neighbours, compute_neighbours
from xsimgcl_tf.storage import Arrays


class InteractionStatistics:
    """Each value is computed on first use. All rankers that validation builds on the same data share one instance.

    Args:
        interactions: The training data.
        neighbours: Its item-kNN matrix, if that was stored.

    Attributes:
        scorer_arrays: The results of `Scorer.build_arrays` that do not depend on the model, by scorer name.
    """

    def __init__(self, interactions: Interactions, neighbours: Neighbours | None = None) -> None:
        self.interactions = interactions
        self.computed_neighbours = neighbours
        self.scorer_arrays: dict[str, Arrays] = {}

    @property
    def neighbours(self) -> Neighbours:
        """The item-kNN matrix."""
        if self.computed_neighbours is None:
            self.computed_neighbours = compute_neighbours(self.interactions.matrix)
        return self.computed_neighbours

    @functools.cached_property
    def item_degrees(self) -> np.ndarray:
        """`[item_count]`: the number of users who have a positive pair with each item."""
        return np.bincount(self.interactions.item_indices, minlength=len(self.interactions.item_ids))

    @functools.cached_property
    def end_timestamp(self) -> float | None:
        """The time of the latest event, from which ages are measured."""
        timestamps = self.interactions.events.timestamps
        return None if timestamps is None else float(timestamps.max())

    @functools.cached_property
    def recent_purchase_shares(self) -> np.ndarray:
        """float32 `[item_count]`: each item's share of the latest tenth of the likes, or of all, without times."""
        _, item_indices, timestamps = self.interactions.positive_events
        if timestamps is not None:
            item_indices = item_indices[timestamps >= np.quantile(timestamps, 0.9)]
        return (np.bincount(item_indices, minlength=len(self.item_degrees)) / len(item_indices)).astype(np.float32)

    @functools.cached_property
    def history_arrays(self) -> Arrays:
        """The users' positive and disliked items, in the layout that `gather_row_positions` reads."""
        matrix = self.interactions.matrix
        arrays = {"history_starts": _get_row_starts(matrix), "pair_items": matrix.indices.astype(np.uint32)}
        if self.interactions.negative_feedback_count:
            dislikes = self.interactions.seen_matrix - matrix
            arrays |= {"dislike_starts": _get_row_starts(dislikes), "pair_dislikes": dislikes.indices.astype(np.uint32)}
        return arrays

    @functools.cached_property
    def recency_arrays(self) -> Arrays:
        """The rank, age and count of each positive pair, as `Queries` defines them."""
        interactions, pair_count = self.interactions, len(self.interactions)
        if self.end_timestamp is None:
            is_like = interactions.event_pair_indices >= 0
            if interactions.events.quantities is not None:
                is_like &= interactions.events.quantities > 0
            return {"pair_counts": np.bincount(interactions.event_pair_indices[is_like]).astype(np.float32)}
        user_indices, item_indices, timestamps = interactions.positive_events
        assert timestamps is not None
        item_count = len(interactions.item_ids)
        pair_keys = interactions.user_indices.astype(np.int64) * item_count + interactions.item_indices
        pair_indices = np.searchsorted(pair_keys, user_indices.astype(np.int64) * item_count + item_indices)
        ages = np.full(pair_count, np.inf)
        np.minimum.at(ages, pair_indices, self.end_timestamp - timestamps)

        # Pairs with equal times, such as one basket, all get the rank of the first of them.
        order = np.lexsort((ages, interactions.user_indices))
        is_first = (np.diff(ages[order], prepend=-1) != 0) | (np.diff(interactions.user_indices, prepend=-1) != 0)
        first_positions = np.maximum.accumulate(np.where(is_first, np.arange(pair_count), 0))
        ranks = np.empty(pair_count, np.float32)
        ranks[order] = first_positions - interactions.matrix.indptr[interactions.user_indices]
        counts = np.bincount(pair_indices, minlength=pair_count)
        return {"pair_ranks": ranks, "pair_ages": ages.astype(np.float32), "pair_counts": counts.astype(np.float32)}


def _get_row_starts(matrix: scipy.sparse.csr_array) -> np.ndarray:
    return np.pad(matrix.indptr.astype(np.int64), (1, 0))
