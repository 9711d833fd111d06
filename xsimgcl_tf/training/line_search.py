"""Searches settings one at a time, each along its range."""

from collections.abc import Callable, Mapping
from typing import Protocol, TypeVar

from xsimgcl_tf.config.search_ranges import SearchRange
from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.errors import InputError


class SearchPoint(Protocol):
    """Settings, with whatever was measured for them."""

    @property
    def settings(self) -> Settings: ...


Point = TypeVar("Point", bound=SearchPoint)


def run_line_search(
    start: Point,
    ranges: Mapping[str, SearchRange],
    try_candidate: Callable[[Settings, Point], Point | None],
    validate_candidate: Callable[[Settings], None] = lambda _: None,
) -> Point:
    """Moves each tuned setting along its range for as long as that helps.

    Args:
        start: The first point. Its `settings.tune` names the settings to move.
        ranges: The ranges to search. A tuned setting that has none here stays as it is.
        try_candidate: Takes a candidate and the best point so far, and returns the candidate's point if it is better.
        validate_candidate: Raises `InputError` for settings that are not to be tried.

    Returns:
        The best point.
    """
    best = start
    for name in (name for name in start.settings.tune or () if name in ranges):
        start_value = getattr(best.settings, name)
        for values in ranges[name].list_values(start_value):
            for value in values:
                try:
                    validate_candidate(candidate := best.settings.replace_fields(**{name: value}))
                except InputError:  # The value is out of range, for the setting or for the model.
                    break
                if (point := try_candidate(candidate, best)) is None:
                    break
                best = point
            if getattr(best.settings, name) != start_value:
                break
    return best
