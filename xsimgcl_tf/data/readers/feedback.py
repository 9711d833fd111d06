"""Decides which events are dislikes, from ratings, labels, quantities and event types."""

import dataclasses
import logging
import re
from typing import NamedTuple

import numpy as np

from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.data.event_log import DISLIKE, EventLog
from xsimgcl_tf.data.readers import columns
from xsimgcl_tf.errors import InputError

_logger = logging.getLogger(__name__)

_DISLIKE_SHARE_OF_SCALE = 0.4
_SCALE_TOPS = (1, 2, 3, 5, 7, 10, 20, 100)
# The scale is inferred from this quantile and not from the maximum, so that a few mistyped ratings cannot change it.
_SCALE_QUANTILE = 0.99
# The mean of a long-tailed measure, such as hours played, is a smaller share of its scale than that of ratings.
_MIN_MEAN_SHARE_OF_SCALE = 0.3
_MIN_SAMPLE_SIZE = 6
_BELOW_ZERO = -1e-30
# Larger values are data errors, and would cost the running totals of other pairs their precision.
_MAX_QUANTITY = 1e6
# These match whole words of an event type, in lower case and separated by spaces.
_RETURN_EVENT = re.compile(r"\b(return(s|ed)?|refund(s|ed)?|cancel(l?ed|l?ation)?|chargeback)\b(?! (visit|to|policy))")
_NEGATED_OR_PARTIAL_EVENT = re.compile(r"\b(not?|non|partial(ly)?|partly) (return|refund|cancel)")
_LOAN_EVENT = re.compile(r"\b(borrow(ed)?|loan(ed)?|rent(ed|al)?)\b")
_REMOVAL_EVENT = re.compile(
    r"\b(remove[ds]?|(?<!hair )removal|deleted?|dislike[ds]?|^hid(e|den)$|down ?vote[ds]?|thumbs? ?down|not ?interested"
    r"|un ?(like|follow|save|subscribe|fav|favou?rite|star|bookmark)(e?d)?|(remove|delete)from\w+)\b"
)


class Ratings(NamedTuple):
    """A column of ratings, labels or counts.

    Attributes:
        name: The column name.
        values: float64 `[event_count]`, with NaN where a row has none.
        is_declared: Whether `--rating_column` names the column, which rules out that it holds counts.
    """

    name: str
    values: np.ndarray
    is_declared: bool = False


class RatingRule(NamedTuple):
    """Values up to `threshold` are dislikes, except for `unrated_value`, which marks a row that has no rating."""

    threshold: float
    unrated_value: float | None = None


class EventTypes(NamedTuple):
    """A column of event types: its `name`, its distinct `values`, and int32 `[event_count]` `indices` into them."""

    name: str
    values: list[str]
    indices: np.ndarray


@dataclasses.dataclass(frozen=True)
class Feedback:
    """The feedback columns of a source. `quantities` is float64 `[event_count]`, with NaN where a row has none."""

    ratings: Ratings | None = None
    quantities: np.ndarray | None = None
    event_types: EventTypes | None = None


def infer_rating_rule(ratings: Ratings) -> RatingRule:
    """Returns which values of `ratings` are dislikes. For counts and for signed scales, only negative values are."""
    name = columns.normalize_name(ratings.name)
    values, frequencies = np.unique(ratings.values[~np.isnan(ratings.values)], return_counts=True)
    if re.fullmatch(columns.LABEL_NAME, name) or (len(values) > 1 and set(values.tolist()) <= {-1, 0, 1}):
        return RatingRule(0.0)
    if len(values) < 2:
        return RatingRule(_BELOW_ZERO)
    ranks = frequencies.sum() * np.array([1 - _SCALE_QUANTILE, _SCALE_QUANTILE])
    low_value, high_value = values[np.searchsorted(np.cumsum(frequencies), ranks)]
    if high_value / 2 <= -low_value <= 2 * high_value:
        return RatingRule(_BELOW_ZERO)
    scale_top = next((top for top in _SCALE_TOPS if high_value <= top), high_value)
    rule = RatingRule(round(_DISLIKE_SHARE_OF_SCALE * scale_top, 6))
    if ratings.is_declared:
        return rule
    if scale_top >= 5 and _starts_with_unrated_value(values, frequencies, rule.threshold):
        rule, values, frequencies = RatingRule(rule.threshold, float(values[0])), values[1:], frequencies[1:]
    if re.fullmatch(columns.RATING_NAME, name):
        mean = np.average(values.clip(0, scale_top), weights=frequencies)
        is_on_scale = scale_top in _SCALE_TOPS and mean >= _MIN_MEAN_SHARE_OF_SCALE * scale_top
    else:
        is_mostly_likes = 2 * frequencies[values > rule.threshold].sum() >= frequencies.sum()
        is_on_scale = scale_top in (5, 10, 100) and values[-1] == scale_top and is_mostly_likes
    return rule if is_on_scale and not _resembles_counts(values, frequencies) else RatingRule(_BELOW_ZERO)


def _starts_with_unrated_value(values: np.ndarray, frequencies: np.ndarray, threshold: float) -> bool:
    """A lowest value of 0 or -1 means "not rated" if it is over twice as frequent as all other dislikes together."""
    other_dislike_count = frequencies[1:][values[1:] <= threshold].sum()
    return len(values) > 3 and values[0] in (0, -1) and frequencies[0] > max(2 * other_dislike_count, _MIN_SAMPLE_SIZE)


def _resembles_counts(values: np.ndarray, frequencies: np.ndarray) -> bool:
    """Counts are integers that are most often 1 and rarer as they grow, whereas ratings cluster near the top."""
    if (values % 1).any() or values[frequencies.argmax()] != 1 or frequencies.sum() < _MIN_SAMPLE_SIZE:
        return False
    return bool(frequencies[values == 2].sum() > 2 * frequencies[values > 2][-1:].sum())


def apply_feedback(events: EventLog, feedback: Feedback, settings: DataSettings, rule: RatingRule | None) -> EventLog:
    """Returns `events` with quantities that mark its dislikes, and logs the decision.

    Args:
        events: The log, without quantities.
        feedback: Its feedback columns.
        settings: `min_rating` replaces `rule`. Without `detect_dislikes`, lower ratings are dropped.
        rule: Which ratings are dislikes. It must be given if there are ratings and no `min_rating`.

    Raises:
        InputError: No row reaches `min_rating`.
    """
    is_low_rating, rating_reason = _find_low_ratings(feedback.ratings, settings.min_rating, rule)
    drop_masks = {}
    if settings.detect_dislikes:
        quantities, reasons = _compute_quantities(feedback, len(events))
        if is_low_rating is not None:
            quantities[is_low_rating] = DISLIKE
        if summary := "; ".join(filter(None, [rating_reason, *reasons])):
            _logger.info("Dislikes: %s. --nodetect_dislikes reads every row as a like.", summary)
        events = events if (quantities == 1).all() else dataclasses.replace(events, quantities=quantities)
    elif is_low_rating is not None:
        drop_masks["below_min_rating"] = is_low_rating
    if settings.min_rating is not None and feedback.ratings:
        drop_masks["missing_rating"] = np.isnan(feedback.ratings.values)

    counts = {reason: count for reason, mask in drop_masks.items() if (count := int(mask.sum()))}
    if not counts:
        return events
    if "missing_rating" in counts:
        _logger.warning("--min_rating drops the %s rows that have no rating.", f"{counts['missing_rating']:,}")
    events = dataclasses.replace(events, dropped_row_counts={**events.dropped_row_counts, **counts})
    return events.select(~np.logical_or.reduce(list(drop_masks.values())))


def _find_low_ratings(
    ratings: Ratings | None, min_rating: float | None, rule: RatingRule | None
) -> tuple[np.ndarray | None, str]:
    """Returns bool `[event_count]` or None, and the reason to log."""
    if min_rating is not None:
        if ratings is None or np.isnan(ratings.values).all():
            raise InputError("There are no ratings, which --min_rating needs. Give them, or remove --min_rating.")
        # A rating of 3.1 that was stored as float32 is slightly below the float64 3.1, and should still pass.
        tolerant_minimum = min(min_rating, float(np.float32(min_rating)))
        if (maximum := np.nanmax(ratings.values)) < tolerant_minimum:
            raise InputError(f"No rating is {min_rating:g} or more: the highest is {maximum:g}. Lower --min_rating.")
        is_low = ratings.values < tolerant_minimum
        return is_low, f"{is_low.sum():,} rows have {ratings.name!r} below --min_rating={min_rating:g}"
    if ratings is None or rule is None:
        return None, ""
    is_low = ratings.values <= rule.threshold
    if rule.threshold >= 0 or is_low.any():
        condition = f"at most {rule.threshold:g}" if rule.threshold >= 0 else "below 0"
        if rule.unrated_value is not None:
            is_unrated = ratings.values == rule.unrated_value
            is_low &= ~is_unrated
            condition += f", apart from {is_unrated.sum():,} with {rule.unrated_value:g}, which is read as not rated"
        return is_low, f"{is_low.sum():,} rows have {ratings.name!r} {condition} (--min_rating changes this)"
    if np.nanmin(ratings.values) == np.nanmax(ratings.values):
        return None, ""
    return None, f"none from {ratings.name!r}, which is read as counts (--min_rating reads it as ratings)"


def _compute_quantities(feedback: Feedback, event_count: int) -> tuple[np.ndarray, list[str]]:
    """Returns `EventLog.quantities` from the quantities and the event types, and the reasons to log."""
    quantities, reasons = np.ones(event_count, dtype=np.float32), []
    if feedback.quantities is not None:
        is_nonzero = np.abs(feedback.quantities) > 0
        quantities[is_nonzero] = feedback.quantities[is_nonzero].clip(-_MAX_QUANTITY, _MAX_QUANTITY)
        if return_count := (quantities < 0).sum():
            reasons.append(f"{return_count:,} rows have a negative quantity")
    if feedback.event_types:
        name, values, indices = feedback.event_types
        phrases = [re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", value).lower() for value in values]
        phrases = [_NEGATED_OR_PARTIAL_EVENT.sub("_", phrase) for phrase in phrases]
        if any(map(_LOAN_EVENT.search, phrases)):
            # In a log of loans, a return is the normal end of a loan.
            phrases = [phrase.replace("return", "_") for phrase in phrases]
        is_return = np.array([bool(_RETURN_EVENT.search(phrase)) for phrase in phrases])
        is_negative = is_return | [bool(_REMOVAL_EVENT.search(phrase)) for phrase in phrases]
        # Without quantities there is no partial return.
        is_partial = is_return & (feedback.quantities is not None)
        np.copysign(quantities, -1, out=quantities, where=is_partial[indices])
        quantities[(is_negative & ~is_partial)[indices]] = DISLIKE
        if is_negative.any():
            examples = " or ".join(repr(values[index][:30]) for index in np.flatnonzero(is_negative)[:5])
            reasons.append(f"{is_negative[indices].sum():,} rows have {name!r} {examples}")
    return quantities, reasons
