"""Converts between timestamps, which are float64 seconds since 1970 in UTC, and their other representations."""

import datetime
import math

from xsimgcl_tf.errors import InputError

# Numbers below this (April 1970) are ordinals, such as day numbers or positions, and not dates.
MIN_EPOCH_SECONDS = 1e7
# This is the year 5138 in seconds, and 1973 in milliseconds.
_MAX_EPOCH_SECONDS = 1e11
_EPOCH = datetime.datetime(1970, 1, 1)


def get_units_per_second(epoch_value: float) -> float:
    """Returns 1, 1e3, 1e6 or 1e9, whichever makes `epoch_value` a plausible number of seconds since 1970."""
    return next((units for units in (1.0, 1e3, 1e6) if abs(epoch_value) < _MAX_EPOCH_SECONDS * units), 1e9)


def parse_timestamp(text: str) -> float:
    """Parses `--test_start_date`.

    Args:
        text: An ISO 8601 date or time, which is UTC unless it has an offset, or a number in the unit of the data.

    Returns:
        A value that is comparable with `EventLog.timestamps`.

    Raises:
        InputError: `text` is neither.
    """
    text = text.strip()
    try:
        # `fromisoformat` would read the first eight digits of a longer number as a date.
        moment = datetime.datetime.fromisoformat("" if text.replace(".", "").isdecimal() and len(text) != 8 else text)
        return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
    except ValueError:
        pass
    try:
        if math.isfinite(number := float(text)):
            return number / get_units_per_second(number)
    except ValueError:
        pass
    raise InputError(f"--test_start_date={text} is not a date. Write it as 2024-11-01 or 2024-11-01T09:30.")


def format_timestamp(timestamp: float) -> str:
    """Returns `2024-11-01`, or `2024-11-01 09:30:00` if not at midnight, in UTC. An ordinal stays a number."""
    if not MIN_EPOCH_SECONDS <= abs(timestamp) < _MAX_EPOCH_SECONDS / 2:
        return f"{timestamp:.15g}"
    return (_EPOCH + datetime.timedelta(seconds=float(timestamp))).isoformat(" ").removesuffix(" 00:00:00")
