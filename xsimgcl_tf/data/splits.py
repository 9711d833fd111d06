"""Splits a data set into the parts that train, validate and test a model."""

import dataclasses
import hashlib
import logging
from typing import Any, NamedTuple

import numpy as np

from xsimgcl_tf.data.held_out import HeldOutPairs, align_held_out, find_seen_pairs
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.partitions import (
    Partition,
    hold_out_last_pair,
    hold_out_latest_pairs,
    hold_out_pairs,
    hold_out_period,
)
from xsimgcl_tf.errors import InputError, UsageError

_log = logging.getLogger(__name__)

# The test's share of all data, and the validation's share of the remainder. Periods are shares of the events.
_PAIR_SHARES, _PERIOD_SHARES = (0.2, 1 / 8), (0.1, 1 / 9)
# With fewer users than this, a validation score is mostly noise.
MIN_HELD_OUT_USERS = 50
# Equal timestamps may make a period this many times its share before they count as too coarse.
_MAX_PERIOD_FACTOR = 3


@dataclasses.dataclass(frozen=True)
class SplitSettings:
    """How to split.

    Attributes:
        method: A value of `--split`, or None to split by date where the data allows it and at random otherwise.
        test_share: See `--test_share`. None is the method's default.
        test_start: The timestamp of `--test_start_date`.
        needs_validation: Whether to hold out validation data if the data set has none.
        seed: See `--split_seed`.
    """

    method: str | None = None
    test_share: float | None = None
    test_start: float | None = None
    needs_validation: bool = True
    seed: int = 0


@dataclasses.dataclass(frozen=True, eq=False)
class DatasetSplit:
    """The data of each stage of a job.

    Attributes:
        train: What the search trains on.
        valid: What picks the epoch and the tuned settings, aligned with `train`.
        train_and_valid: What the tested model trains on.
        test: What it is tested on, aligned with `train_and_valid`.
        full: What the exported model trains on.
        method: A value of `--split`.
        test_share: The share that was asked for the test, or None if the data set has its own test split.
        valid_start: The timestamp at which the validation period starts, in a split by date.
        test_start: The same for the test period.
    """

    train: Interactions
    valid: HeldOutPairs | None
    train_and_valid: Interactions
    test: HeldOutPairs | None
    full: Interactions
    method: str
    test_share: float | None
    valid_start: float | None = None
    test_start: float | None = None

    @property
    def test_is_held_out(self) -> bool:
        """Whether the test was cut from the user's one log, so that the export should learn from it too."""
        return self.test is not None and self.test_share is not None

    @property
    def is_chronological(self) -> bool:
        """Whether the task is to predict later events from earlier ones."""
        return self.method in ("global_time", "time")

    def list_training_sets(self) -> list[Interactions]:
        """Returns the data of each phase of a job, in order."""
        return [self.train] * (self.valid is not None) + [self.train_and_valid] + [self.full] * self.test_is_held_out

    def describe(self) -> dict[str, Any]:
        """Returns the entry `split` of `metrics.json`. Runs with one `test_fingerprint` can be compared by user."""
        digest = hashlib.sha256(self.train_and_valid.compute_fingerprint().encode())
        if self.test is not None:
            digest.update(np.concatenate([self.test.matrix.indptr, self.test.matrix.indices], dtype="<i8").tobytes())
        starts = {"valid_start": self.valid_start, "test_start": self.test_start}
        known_starts = {name: start for name, start in starts.items() if start is not None and np.isfinite(start)}
        return {"method": self.method, **known_starts, "test_fingerprint": digest.hexdigest()}


class _Sources(NamedTuple):
    """The data arguments of `split_events`."""

    log: Interactions
    valid: Interactions | None
    test: Interactions | None
    pretrained: Interactions | None


def split_events(
    log: Interactions,
    settings: SplitSettings,
    valid: Interactions | None = None,
    test: Interactions | None = None,
    pretrained: Interactions | None = None,
) -> DatasetSplit:
    """Holds the test and validation data out of `log`, unless they are given.

    Args:
        log: The user's events, or the training part of a data set that comes split.
        settings: How to split.
        valid: The data set's own validation part.
        test: The data set's own test part.
        pretrained: What a warm start's model has learnt. It is never held out, since scoring on it would be a leak.
            If too few new pairs remain, they all go to the test and the split has no validation data.

    Returns:
        The split.

    Raises:
        InputError: The settings do not apply to the data, or no held-out pair can be scored.
    """
    sources = _Sources(log, valid, test, pretrained)
    method = settings.method or ("global_time" if settings.test_start is not None else None)
    _check_applicable(sources, dataclasses.replace(settings, method=method))
    if method is None:
        method, reason = "random", _get_date_split_error(log, settings, valid, test)
        if reason is None:
            split = _split_with_fallback("global_time", sources, settings)
            if (reason := _get_period_error(split, pretrained, has_own_valid=valid is not None)) is None:
                return _check_scorable(split, pretrained)
        if log.events.timestamps is not None:
            _log.info("Splitting at random, not by date, because %s.", reason)
    return _check_scorable(_split_with_fallback(method, sources, settings), pretrained)


def _check_applicable(sources: _Sources, settings: SplitSettings) -> None:
    log, valid, test, pretrained = sources
    if not len(log):
        raise InputError(
            f"All {log.negative_feedback_count:,} pairs are dislikes. "
            "Lower --min_rating, or pass --nodetect_dislikes to read every row as a like."
        )
    if settings.method not in (None, "random") and log.events.timestamps is None:
        raise InputError(f"--split={settings.method} needs timestamps. Give --time_column, or --split=random.")
    if settings.test_start is not None and settings.method != "global_time":
        raise UsageError(f"--test_start_date does not apply to --split={settings.method}. Drop one of them.")
    if settings.test_start is not None and settings.test_share is not None:
        raise UsageError("--test_start_date and --test_share both set the test period. Drop one of them.")
    if settings.method == "leave_one_out" and settings.test_share:
        raise UsageError("--split=leave_one_out holds out one pair of each user. Drop --test_share, or set it to 0.")
    if test is not None and (settings.test_share, settings.test_start) != (None, None):
        flag = "--test_share" if settings.test_start is None else "--test_start_date"
        raise UsageError(f"The data has its own test split, so {flag} does not apply. Drop it.")
    if settings.method == "global_time" and valid is not None and test is None and settings.test_share != 0:
        raise UsageError("A test period must follow the validation data. Give the test data too, or --test_share=0.")
    learnt_timestamps = None if pretrained is None else pretrained.events.timestamps
    if (
        settings.test_start is not None
        and learnt_timestamps is not None
        and settings.test_start <= learnt_timestamps.max()
    ):
        raise UsageError(
            "The run in --warm_start has learnt events from after --test_start_date. Give a later date, or drop it."
        )


def _get_date_split_error(
    log: Interactions, settings: SplitSettings, valid: Interactions | None, test: Interactions | None
) -> str | None:
    """Returns why the parts that the data set comes in rule out a split by date, or None."""
    if log.events.timestamps is None:
        return "the data has no timestamps"
    if valid is not None and test is None and settings.test_share != 0:
        return "a test period cut from the training data would not follow the given validation data"
    for part in (valid, test):
        if part is not None and (
            part.events.timestamps is None or part.events.timestamps.min() < log.events.timestamps.max()
        ):
            return "the given held-out data does not follow the training data in time"
    return None


def _get_period_error(split: DatasetSplit, pretrained: Interactions | None, has_own_valid: bool) -> str | None:
    """Returns why the periods that were cut for `split` are not worth scoring, or None."""
    if pretrained is not None:
        return "the earlier run has no timestamps" if pretrained.events.timestamps is None else None
    periods = {
        "validation": (None if has_own_valid else split.valid, _PERIOD_SHARES[1], split.train_and_valid),
        "test": (split.test if split.test_is_held_out else None, split.test_share or 0, split.full),
    }
    for name, (period, share, source) in periods.items():
        if period is not None and len(period.interactions.events) > _MAX_PERIOD_FACTOR * share * len(source.events):
            return f"the timestamps are too coarse to cut a {name} period of {share:.0%} of the events"
    for name, (period, _, _) in periods.items():
        if period is not None and period.user_count < MIN_HELD_OUT_USERS:
            return (
                f"only {period.user_count} users return with a new item in the {name} period, "
                f"and {MIN_HELD_OUT_USERS} are needed"
            )
    return None


def _split_with_fallback(method: str, sources: _Sources, settings: SplitSettings) -> DatasetSplit:
    """Splits again without validation if a warm start has too few new pairs for it."""
    split = _split_by_method(method, sources, settings)
    has_few_users = sources.valid is None and split.valid is not None and split.valid.user_count < MIN_HELD_OUT_USERS
    if sources.pretrained is not None and has_few_users:
        return _split_by_method(method, sources, dataclasses.replace(settings, needs_validation=False))
    return split


def _split_by_method(method: str, sources: _Sources, settings: SplitSettings) -> DatasetSplit:
    log, valid, test, pretrained = sources
    default_test_share, valid_share = _PERIOD_SHARES if method == "global_time" else _PAIR_SHARES
    test_share = default_test_share if settings.test_share is None else settings.test_share
    has_own_test, valid_start, test_start = test is not None, None, None

    def partition(interactions: Interactions, share: float, start: float | None) -> Partition:
        if start is not None:
            return hold_out_period(interactions, start)
        protected = find_seen_pairs(interactions, pretrained) | find_seen_pairs(interactions, valid)
        if method == "leave_one_out":
            return hold_out_last_pair(interactions, settings.seed, protected)
        hold_out = hold_out_latest_pairs if method == "time" else hold_out_pairs
        return hold_out(interactions, share, settings.seed, protected if protected.any() else None)

    full = train_and_valid = log if valid is None else log.merge(valid)
    train = log
    if not has_own_test and test_share:
        if method == "global_time":
            test_start = settings.test_start or _find_period_start(log, test_share, pretrained)
        train, test = partition(log, test_share, test_start)
        train_and_valid = train if valid is None else train.merge(valid)
    if not settings.needs_validation:
        train, valid = train_and_valid, None
    elif valid is None and len(train):
        if method == "global_time":
            valid_start = _find_period_start(train, valid_share, pretrained)
        train, valid = partition(train, valid_share, valid_start)
    return DatasetSplit(
        train=train,
        valid=None if valid is None else align_held_out(valid, train, pretrained),
        train_and_valid=train_and_valid,
        test=None if test is None else align_held_out(test, train_and_valid, pretrained),
        full=full,
        method=method,
        test_share=None if has_own_test else test_share,
        valid_start=valid_start,
        test_start=test_start,
    )


def _find_period_start(interactions: Interactions, share: float, pretrained: Interactions | None) -> float:
    """Returns the first timestamp of the last `share` of the events, or the first after `pretrained` if later."""
    timestamps = interactions.events.timestamps
    assert timestamps is not None
    start = float(np.quantile(timestamps, 1 - share, method="higher"))
    if pretrained is None or pretrained.events.timestamps is None:
        return start
    return max(start, float(timestamps.min(where=timestamps > pretrained.events.timestamps.max(), initial=np.inf)))


def _check_scorable(split: DatasetSplit, pretrained: Interactions | None) -> DatasetSplit:
    """Logs the held-out counts. A warm start whose new events hold nothing to score goes on without a test."""
    if pretrained is not None and split.test_is_held_out and split.test is not None and not split.test.matrix.nnz:
        _log.info("No pair that is new since the earlier run can be scored, so this run is not tested.")
        return DatasetSplit(split.full, None, split.full, None, split.full, split.method, split.test_share)
    for name, held_out in (("validation", split.valid), ("test", split.test)):
        if held_out is None:
            continue
        if not held_out.matrix.nnz:
            remedy = "Give more data, or train without scoring: --epochs=N" + " --test_share=0" * bool(split.test_share)
            if split.method == "global_time":
                remedy = "Give another --test_start_date, or --split=random"
            if name == "test" and not split.test_is_held_out:
                remedy = "Give a test split with new pairs"
            raise InputError(
                f"No {name} pair can be scored: it must be new to its user, and both its user and its item must be "
                f"in the training data. {remedy}."
            )
        _log.info(
            f"{held_out.matrix.nnz:,} {name} pairs of {held_out.user_count:,} users can be scored. Left out: "
            f"{held_out.cold_users:,} with a cold user, {held_out.cold_items:,} with a cold item, "
            f"{held_out.also_in_train:,} also in train."
        )
    return split
