"""The order of a log's events in time, for the softmax loss, the trend and repeat features and the baselines.

An event's age is the share of the log's events that came after it. Unlike seconds, that suits a log of any length and
unit of time, and one wrong date does not distort it. A decay rate `r` halves an event's weight at an age of `1 / r`.
"""

import dataclasses
import functools

import numpy as np

from xsimgcl_tf.data.interactions import Interactions

# 0 is no decay.
POPULARITY_DECAY_RATES = (0, 3, 10, 30, 100, 300, 1000)
REPEAT_DECAY_RATES = (0, 3, 10, 30)
# Added to a decayed count before its logarithm is taken.
PSEUDO_COUNT = 0.1


def format_feature_name(prefix: str, decay_rate: int) -> str:
    """Returns `buyers_30` for a half-life of 1/30 of the events, and `buyers` for no decay."""
    return f"{prefix}_{decay_rate}" if decay_rate else prefix


def compress_counts(counts: np.ndarray) -> np.ndarray:
    """Returns `log(1 + counts / PSEUDO_COUNT)` as float32, which is 0 for an item with no event."""
    return np.log1p(counts / PSEUDO_COUNT).astype(np.float32)


@dataclasses.dataclass(frozen=True, eq=False)
class Timeline:
    """Decayed counts of `interactions.positive_events`. Without timestamps, each pair is one event of age 0."""

    interactions: Interactions

    @functools.cached_property
    def event_ages(self) -> np.ndarray:
        """float32 `[event_count]`, from 0 for the latest events to below 1."""
        timestamps = self.interactions.positive_events.timestamps
        if timestamps is None:
            return np.zeros(len(self.interactions), np.float32)
        _, time_indices, counts = np.unique(timestamps, return_inverse=True, return_counts=True)
        return (1 - np.cumsum(counts) / len(timestamps)).astype(np.float32)[time_indices]

    @functools.cached_property
    def event_pairs(self) -> np.ndarray:
        """`[event_count]`: the index of each event's pair."""
        interactions, events = self.interactions, self.interactions.positive_events
        item_count = np.int64(len(interactions.item_ids))
        pair_keys = interactions.user_indices * item_count + interactions.item_indices
        return np.searchsorted(pair_keys, events.user_indices * item_count + events.item_indices)

    @functools.cached_property
    def first_ages(self) -> np.ndarray:
        """float32 `[pair_count]`: the age of each pair's first event."""
        return self.reduce_by_pair(np.maximum, self.event_ages, 0)

    @functools.cached_property
    def later_basket_counts(self) -> np.ndarray:
        """float32 `[event_count]`: the number of later baskets of each event's user. A basket has one timestamp."""
        user_indices = self.interactions.positive_events.user_indices
        is_new_user = np.diff(user_indices, prepend=-1) != 0
        basket_indices = np.cumsum(is_new_user | (np.diff(self.event_ages, prepend=-1) != 0))
        last_baskets = basket_indices[np.roll(is_new_user, -1)]
        return (last_baskets[np.cumsum(is_new_user) - 1] - basket_indices).astype(np.float32)

    def reduce_by_pair(self, function: np.ufunc, event_values: np.ndarray, initial_value: float) -> np.ndarray:
        """Reduces float32 `[event_count]` to `[pair_count]` with `function`, such as `np.add`."""
        pair_values = np.full(len(self.interactions), initial_value, np.float32)
        function.at(pair_values, self.event_pairs, event_values)
        return pair_values

    def count_buyers(self, decay_rate: int) -> np.ndarray:
        """Returns `[item_count]`: each item's users, decayed by the age of their first event with it."""
        weights = np.exp2(-decay_rate * self.first_ages) if decay_rate else None
        return np.bincount(self.interactions.item_indices, weights, len(self.interactions.item_ids))

    def count_sales(self, decay_rate: int) -> np.ndarray:
        """Returns `[item_count]`: each item's decayed events, repeats included."""
        item_indices = self.interactions.positive_events.item_indices
        return np.bincount(item_indices, np.exp2(-decay_rate * self.event_ages), len(self.interactions.item_ids))

    def count_purchases(self, decay_rate: int) -> np.ndarray:
        """Returns float32 `[pair_count]`: each pair's decayed events."""
        return self.reduce_by_pair(np.add, np.exp2(-decay_rate * self.event_ages), 0)
