"""Reads any tabular source into an `EventLog`."""

import contextlib
import dataclasses
import logging
from typing import Any

import numpy as np

from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.data.event_log import EventLog
from xsimgcl_tf.data.readers import columns, ids, sql
from xsimgcl_tf.data.readers.feedback import (
    EventTypes,
    Feedback,
    RatingRule,
    Ratings,
    apply_feedback,
    infer_rating_rule,
)
from xsimgcl_tf.data.readers.numbers import build_missing_condition, build_number_expression
from xsimgcl_tf.data.readers.row_filter import evaluate_row_filter, select_filter_columns
from xsimgcl_tf.data.readers.rows import SourceRows, get_source_name, load_rows, translate_errors
from xsimgcl_tf.data.readers.table import Table
from xsimgcl_tf.data.readers.times import build_time_conversion
from xsimgcl_tf.errors import InputError

_logger = logging.getLogger(__name__)

_LIKE_WORD = "t(rue)?|y(es)?|liked?|(thumbs?.?)?up|positive"
_DISLIKE_WORD = "f(alse)?|no?|disliked?|(thumbs?.?)?down|negative"


@dataclasses.dataclass(frozen=True)
class Conventions:
    """What was inferred from a source. A test file is read with the conventions of its training file."""

    file_format: str | None = None
    date_order: str | None = None
    rating_rule: RatingRule | None = None


def read_events(
    source: Any, settings: DataSettings, expected: Conventions | None = None
) -> tuple[EventLog, Conventions]:
    """Reads `source`.

    Args:
        source: Anything that `load_rows` accepts.
        settings: The flags that describe the format and select the rows.
        expected: The conventions of a related source.

    Returns:
        The log, which has at least one event, and the conventions that it was read with.

    Raises:
        InputError: The source is unreadable or ambiguous, or has no events.
    """
    expected = expected or Conventions()
    with sql.connect() as connection, translate_errors(get_source_name(source)):
        rows = load_rows(
            connection,
            source,
            settings,
            is_header=lambda cells: columns.count_named_roles(cells, settings, columns.ID_ROLES) == 2,
            select_columns=lambda table: _select_columns(table, settings),
            expected_format=expected.file_format,
        )
        if rows is None:
            raise InputError("There are no interactions. Rows with a user and an item are required.")
        filter_mask = evaluate_row_filter(connection, rows, settings)
        date_order = expected.date_order
        if not filter_mask.all() and "time_value" in rows.column_indices:
            # The rows that the filter drops may be the only ones that reveal the date order.
            with contextlib.suppress(InputError):
                conversion = build_time_conversion(connection, rows, "time_value", settings.time_format, date_order)
                date_order = conversion.date_order if conversion else date_order
        rows = rows.select_rows(connection, filter_mask)
        events, rows = _read_ids(connection, rows, filtered_row_count=int((~filter_mask).sum()))
        timestamps, date_order = _read_timestamps(connection, rows, settings, date_order)
        feedback = _read_feedback(connection, rows, settings)
        rating_rule = expected.rating_rule
        if feedback.ratings and rating_rule is None:
            rating_rule = infer_rating_rule(feedback.ratings)
        events = apply_feedback(dataclasses.replace(events, timestamps=timestamps), feedback, settings, rating_rule)
    return events, Conventions(rows.table.file_format, date_order, rating_rule)


def _select_columns(table: Table, settings: DataSettings) -> dict[str, int]:
    # The suffix keeps a column of lists from being detected, and explains why in messages.
    names = [f"{name}[list]" if index in table.list_column_indices else name for index, name in enumerate(table.names)]
    indices = columns.choose_columns(names, settings, table.unnamed_rows)
    if table.file_format == "table" or any(role != names[index] for role, index in indices.items()):
        summary = ", ".join(f"{role} = {names[index]!r}" for role, index in indices.items())
        _logger.info("Columns%s: %s.", "" if table.unnamed_rows is None else " (no header)", summary)
    return {f"{role}_value": index for role, index in indices.items()} | select_filter_columns(table, settings)


def _read_ids(connection: sql.Connection, rows: SourceRows, filtered_row_count: int) -> tuple[EventLog, SourceRows]:
    """Returns the events that have a user and an item, and removes the other rows from `source_rows`."""
    names = {role: rows.get_column_name(f"{role}_value") for role in columns.ID_ROLES}
    (user_ids, user_indices), (item_ids, item_indices) = (
        ids.encode_id_column(connection, *pair) for pair in names.items()
    )
    is_missing = {"user": user_indices < 0, "item": (item_indices < 0) & (user_indices >= 0)}
    row_mask = (user_indices >= 0) & (item_indices >= 0)
    if 2 * row_mask.sum() < len(row_mask):
        role, indices = max(("user", user_indices), ("item", item_indices), key=lambda entry: (entry[1] < 0).sum())
        raise InputError(
            f"{(indices < 0).sum():,} of {len(row_mask):,} rows have no {role} in the column {names[role]!r}. Give "
            f"another --{role}_column, or select the other rows with "
            f"--row_filter='{sql.quote_identifier(names[role])} IS NOT NULL'."
        )
    dropped_row_counts = {"row_filter": filtered_row_count} if filtered_row_count else {}
    if filtered_row_count:
        _logger.info("--row_filter drops %s rows.", f"{filtered_row_count:,}")
    for role, mask in is_missing.items():
        if count := int(mask.sum()):
            dropped_row_counts[f"missing_{role}"] = count
            first_row = rows.describe_row(int(mask.argmax()))
            _logger.warning("Dropped %s rows that have no %s. The first is %s.", f"{count:,}", role, first_row)
    events = EventLog(user_ids, item_ids, user_indices, item_indices, dropped_row_counts=dropped_row_counts)
    events = events if row_mask.all() else events.select(row_mask)
    ids.warn_about_placeholder(events.user_ids, events.user_indices, "user", names["user"])
    ids.warn_about_placeholder(events.item_ids, events.item_indices, "item", names["item"])
    return events, rows.select_rows(connection, row_mask)


def _read_timestamps(
    connection: sql.Connection, rows: SourceRows, settings: DataSettings, expected_date_order: str | None
) -> tuple[np.ndarray | None, str | None]:
    """Returns float64 `[row_count]` seconds or None, and the date order."""
    if "time_value" not in rows.column_indices:
        return None, None
    if "clock_value" in rows.column_indices:
        connection.execute(r"""
            CREATE OR REPLACE TABLE source_rows AS SELECT * REPLACE (CASE
                WHEN regexp_matches(clock_value::VARCHAR, '^\d\d?:\d\d')
                THEN regexp_replace(time_value::VARCHAR, '[T ]00:00:00.*', '') || ' ' || clock_value::VARCHAR
                ELSE time_value::VARCHAR END AS time_value) FROM source_rows
        """)
    is_required = bool(settings.requires_timestamps or settings.time_column or settings.time_format)
    name = rows.get_column_name("time_value")
    try:
        conversion = build_time_conversion(connection, rows, "time_value", settings.time_format, expected_date_order)
    except InputError as error:
        if is_required or settings.split != "random":
            raise
        _logger.info("The timestamps are ignored, since --split=random does not need them. %s", error)
        return None, None
    if conversion is None:
        if is_required:
            raise InputError(f"The column {name!r} holds neither dates nor numbers. Give another --time_column.")
        _logger.warning("The column %r holds neither dates nor numbers, so the events have no timestamps.", name)
        return None, None

    timestamps = sql.fetch_floats(connection, conversion.expression)
    is_missing = ~np.isfinite(timestamps)
    if missing_count := int(is_missing.sum()):
        first_row = rows.describe_row(int(is_missing.argmax()))
        cause = f"{missing_count:,} rows have no time in {name!r}. The first is {first_row}."
        if settings.requires_timestamps:
            raise InputError(f"{cause} Correct them, or give --row_filter='{sql.quote_identifier(name)} IS NOT NULL'.")
        if 2 * missing_count > len(timestamps):
            _logger.warning("%s The timestamps are ignored.", cause)
            return None, None
        _logger.warning("%s They are read as the oldest events.", cause)
        timestamps[is_missing] = timestamps[~is_missing].min()
    return timestamps, conversion.date_order


def _read_feedback(connection: sql.Connection, rows: SourceRows, settings: DataSettings) -> Feedback:
    ratings = quantities = event_types = None
    if "rating_value" in rows.column_indices:
        is_declared = settings.rating_column is not None
        values = _read_numbers(connection, rows, "rating", is_declared or settings.min_rating is not None)
        if values is not None:
            ratings = Ratings(rows.get_column_name("rating_value"), values, is_declared)
    if "quantity_value" in rows.column_indices:
        quantities = _read_numbers(connection, rows, "quantity", settings.quantity_column is not None)
    if "event_value" in rows.column_indices:
        text = f"coalesce({sql.build_text_expression(connection, 'event_value')}, '')"
        connection.execute(f"CREATE TYPE event_type AS ENUM (SELECT DISTINCT {text} FROM source_rows ORDER BY 1)")
        [(types,)] = connection.execute("SELECT enum_range(NULL::event_type)").fetchall()
        indices = sql.fetch_floats(connection, f"enum_code({text}::event_type)").astype(np.int32)
        event_types = EventTypes(rows.get_column_name("event_value"), types, indices)
    return Feedback(ratings, quantities, event_types)


def _read_numbers(connection: sql.Connection, rows: SourceRows, role: str, is_required: bool) -> np.ndarray | None:
    """Returns float64 `[row_count]` with NaN for missing values, or None if an optional column is not numeric."""
    column = f"{role}_value"
    text = sql.build_text_expression(connection, column)
    cases = " ".join(
        f"WHEN regexp_full_match({text}, '{pattern}', 'i') THEN {label}"
        for label, pattern in enumerate((_DISLIKE_WORD, _LIKE_WORD))
    )
    number = build_number_expression(connection, column, is_count=role == "quantity")
    number = f"coalesce({number}, CASE {cases} END)"
    values = sql.fetch_floats(connection, number)
    number_count = int(np.isfinite(values).sum())
    if number_count == len(values):
        return values
    is_invalid = f"CASE WHEN isfinite({number}) THEN false ELSE NOT {build_missing_condition(text)} END"
    failure = sql.find_first_row(connection, is_invalid, text)
    if not is_required and (not number_count or (failure and 2 * number_count < len(values))):
        name = rows.get_column_name(column)
        _logger.warning("The column %r does not hold numbers, so it is not read as the %s.", name, role)
        return None
    # Among labels such as `like` and `dislike`, another word, such as `neutral`, is a missing label.
    if failure and (is_required or not failure[1].isalpha() or np.nanmax(values) > 1):
        raise InputError(
            f"The {role} {failure[1][:60]!r} in {rows.describe_row(failure[0])} is not a plain number such as 4 or "
            f"3.5. Correct it, or give another --{role}_column, or --{role}_column=none."
        )
    return np.where(np.isfinite(values), values, np.nan)
