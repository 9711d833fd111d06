"""The settings that `--tune` can choose, and the values that it tries for each."""

import math
from collections.abc import Iterable
from typing import NamedTuple


class SearchRange(NamedTuple):
    """Evenly spaced values on either side of a starting value.

    Attributes:
        steps: The step of each direction, in the order in which the directions are tried.
        is_geometric: Whether a step is a factor, not a term.
        max_step_count: The maximum number of steps in one direction.
    """

    steps: tuple[float, ...]
    is_geometric: bool
    max_step_count: int

    def list_values(self, start: float) -> list[list[float]]:
        """Returns the values of each direction, nearest first. Some may be outside the setting's bounds."""
        counts = range(1, self.max_step_count + 1)
        return [
            [round(start * step**count if self.is_geometric else start + step * count, 10) for count in counts]
            for step in self.steps
        ]


# Each value of these needs its own trial. The width is last, so that the others are tried while trials are cheap.
TRAINING_SEARCH_RANGES = {
    "contrast_weight": SearchRange((2, 0.5), True, 3),
    "pair_weight": SearchRange((0.15, -0.05), False, 2),
    "layers": SearchRange((1, -1), False, 2),
    "temperature": SearchRange((0.05, -0.05), False, 3),
    "noise_radius": SearchRange((0.5, 2), True, 2),
    "learning_rate": SearchRange((0.5, 2), True, 2),
    "embedding_size": SearchRange((4,), True, 1),
}
# These change only how trained vectors are ranked.
RANKING_SEARCH_RANGES = {
    "degree_exponent": SearchRange((0.05, -0.05), False, 12),
    "length_smoothing": SearchRange((0.5, -0.5), False, 2),
    "neighbour_weight": SearchRange((2, 0.5), True, 4),
}
SEARCH_RANGES = TRAINING_SEARCH_RANGES | RANKING_SEARCH_RANGES
# The scorer weights are fitted, not searched.
TUNABLE_SETTINGS = (*SEARCH_RANGES, "scorer_weights", "scorer_weights_including_seen")


def requires_retraining(tuned_settings: Iterable[str] | None) -> bool:
    """Returns whether tuning these settings takes more than one trial."""
    return any(name in TRAINING_SEARCH_RANGES for name in tuned_settings or ())


def scale_learning_rate(rate: float, width: int, new_width: int) -> float:
    """Returns the rate that moves a row of `new_width` as far. Adam moves every column by about the rate."""
    return rate * math.sqrt(width / new_width)
