"""Builds the SQL that converts a column of `source_rows` to seconds since 1970."""

import functools
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import duckdb

from xsimgcl_tf.data.readers import sql
from xsimgcl_tf.data.readers.numbers import build_number_expression
from xsimgcl_tf.data.readers.rows import SourceRows
from xsimgcl_tf.data.timestamps import get_units_per_second
from xsimgcl_tf.errors import InputError

_DATE_ORDERS = ("dmy", "mdy", "ymd")
_MAX_PATTERN_COUNT = 12
# From 1800 to 2500. strptime's %Y would otherwise read the 24 of 01/02/24 as the year 24.
_PLAUSIBLE_SECONDS = "BETWEEN -5.4e9 AND 1.7e10"
_PLACEHOLDER_DATES = "('0001-01-01', '1753-01-01', '9999-12-31')"
_COMPACT_PATTERNS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
# Spreadsheets count days from the end of 1899. The range is from 1982 to 2064.
_SERIAL_DATE_OF_EPOCH = 25_569
_SERIAL_DATE_RANGE = (30_000, 60_000)
# From 1989 to 2096.
_RECENT_SECONDS_RANGE = (6e8, 4e9)
_CLOCK = re.compile(r"\d\d?:\d\d(?P<seconds>:\d\d(?P<fraction>[.,](?=\d))?\d*)?(?P<meridiem> ?[AP]M\b)?", re.IGNORECASE)
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()  # noqa: SIM905
_DIRECTIVE_BY_WORD = {
    **dict.fromkeys(_MONTHS, "%B"),
    **{month[:3]: "%b" for month in _MONTHS},
    **dict.fromkeys(_WEEKDAYS, "%A"),
    **{weekday[:3]: "%a" for weekday in _WEEKDAYS},
}
# DuckDB's own table misreads BST and lacks the summer times. CST and IST are omitted because they are ambiguous.
_UTC_OFFSET_HOURS = {
    **{"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "BST": 1, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3},
    **{"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10},
    **{"SAST": 2, "HKT": 8, "SGT": 8, "AWST": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
}


class TimeConversion(NamedTuple):
    """The SQL `expression` for seconds, which is NULL where a row has no time, and the date order that it assumes."""

    expression: str
    date_order: str | None = None


# The index and the text of the first row that cannot be read.
_Failure = tuple[int, str] | None
_Attempt = tuple[TimeConversion, _Failure]
# A strptime pattern, and the UTC offset in hours of the zone abbreviation in it.
_Pattern = tuple[str, int]


def build_time_conversion(
    connection: sql.Connection,
    rows: SourceRows,
    column: str,
    time_format: str | None = None,
    expected_date_order: str | None = None,
) -> TimeConversion | None:
    """Infers the format of `column` from all of its rows.

    Args:
        connection: Holds `source_rows`.
        rows: Describes `source_rows`.
        column: The alias of the column.
        time_format: The user's strptime pattern, which replaces inference.
        expected_date_order: The order of a related file. It decides if several orders fit this one.

    Returns:
        The conversion, or None if the column has no value or does not start with a number or a date.

    Raises:
        InputError: A value cannot be read, or several date orders fit all rows.
    """
    column_type = sql.get_column_type(connection, column)
    if column_type.startswith(("timestamp", "date")):
        return TimeConversion(f"epoch({column})")
    value = sql.build_text_expression(connection, column)
    # Placeholders such as `unknown`, `0` and `0000-00-00` have no digit from 1 to 9. Databases also use extreme dates.
    is_present = f"coalesce(regexp_matches({value}, '[1-9]') AND left({value}, 10) NOT IN {_PLACEHOLDER_DATES}, false)"
    first_row = sql.find_first_row(connection, is_present, value) or sql.find_first_row(
        connection, f"TRY_CAST({value} AS DOUBLE) = 0", value
    )
    if first_row is None:
        return None
    if time_format:
        conversion, failure = _apply_user_pattern(connection, value, is_present, time_format)
    elif re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", first_row[1]) and first_row[1].count(".") < 2:
        conversion, failure = _convert_numbers(connection, column, rows.get_column_name(column), is_present, first_row)
    elif len(re.findall(r"\d+", _CLOCK.sub("", first_row[1]))) < 2:
        return None
    else:
        conversion, failure = _convert_dates(connection, value, is_present, first_row[1], expected_date_order)
    if failure is None:
        return conversion
    cause = (
        f"does not fit --time_format={time_format}"
        if time_format
        else "is invalid, or has an unknown or different format"
    )
    if not time_format and (zone := re.search(r"(?<=\d|M) ?([A-Z]{3,5})\b(?<![AP]M)", failure[1].partition(":")[2])):
        cause = cause if zone[1] in _UTC_OFFSET_HOURS else f"has the unknown or ambiguous time zone {zone[1]}"
    raise InputError(
        f"The time {failure[1][:60]!r} in {rows.describe_row(failure[0])} {cause}. Correct it, give the pattern of all "
        "rows with --time_format, such as --time_format='%d/%m/%Y %H:%M', or give --time_column=none."
    )


def _apply_user_pattern(connection: sql.Connection, value: str, is_present: str, pattern: str) -> _Attempt:
    offsets = {pattern: 0}
    if "%Z" in pattern:
        offsets = {pattern.replace("%Z", zone): hours for zone, hours in _UTC_OFFSET_HOURS.items()}
        offsets[pattern] = 0
    expression = _build_coalesce(value, offsets.items())
    try:
        return TimeConversion(expression), sql.find_first_row(
            connection, f"{expression} IS NULL AND {is_present}", value
        )
    except duckdb.InvalidInputException as error:
        raise InputError(f"{sql.format_error(error)}. Correct --time_format.") from None


def _convert_numbers(
    connection: sql.Connection, column: str, name: str, is_present: str, first_row: tuple[int, str]
) -> _Attempt:
    """Numbers are dates such as 20240131 if most are valid as such, or else serial dates, epoch times or ordinals."""
    number = build_number_expression(connection, column)
    digits = first_row[1].removesuffix(".0")
    if digits.startswith(("19", "20")) and len(digits) in _COMPACT_PATTERNS:
        text = f"TRY_CAST({number} AS BIGINT)::VARCHAR"
        expression = _build_strptime(text, _COMPACT_PATTERNS[len(digits)], 0)
        is_invalid = f"({expression} IS NULL OR length({text}) <> {len(digits)}) AND {is_present}"
        failure = sql.find_first_row(connection, is_invalid, column)
        query = f"SELECT 2 * count_if({is_invalid}) < count_if({is_present}) FROM source_rows"
        if not failure or connection.execute(query).fetchall() == [(True,)]:
            return TimeConversion(expression), failure
    [(minimum, maximum, has_other_values)] = connection.execute(f"""
        SELECT coalesce(min(nullif(number, 0)), 0), coalesce(max(number), 0), count(number) < count(*) FROM (
            SELECT CASE WHEN isfinite(value) THEN value END AS number FROM (SELECT {number} AS value FROM source_rows)
        )
    """).fetchall()
    is_invalid = f"CASE WHEN isfinite({number}) THEN false ELSE {is_present} END"
    failure = sql.find_first_row(connection, is_invalid, column) if has_other_values else None
    if "date" in name.lower():
        if _SERIAL_DATE_RANGE[0] <= minimum <= maximum <= _SERIAL_DATE_RANGE[1]:
            return TimeConversion(f"round((nullif({number}, 0) - {_SERIAL_DATE_OF_EPOCH}) * 86400)"), failure
        # As numbers, dates such as 13102020 would sort by their day.
        if all(re.fullmatch(r"\d{3,4}(19|20)\d\d", text) for text in (digits, f"{minimum:.0f}", f"{maximum:.0f}")):
            failure = first_row
    min_units, max_units = get_units_per_second(minimum), get_units_per_second(maximum)
    if min_units != max_units and _RECENT_SECONDS_RANGE[0] <= minimum / min_units <= _RECENT_SECONDS_RANGE[1]:
        # The unit changes within the log, so each value is scaled to between 1e8 and 1e11 seconds.
        return TimeConversion(f"{number} / pow(1000, floor((log10(greatest({number}, 1e8)) - 8) / 3))"), failure
    return TimeConversion(f"{number} / {max_units}"), failure


def _convert_dates(
    connection: sql.Connection, value: str, is_present: str, first_value: str, expected_order: str | None
) -> _Attempt:
    has_central_time = "CST" in first_value or "CDT" in first_value
    zone_offsets = dict(_UTC_OFFSET_HOURS)
    if has_central_time and sql.find_first_row(connection, f"contains({value}, 'CDT')", value):
        zone_offsets["CST"] = -6

    # All orders give the same expression for ISO dates, so the rows are scanned once for it.
    @functools.cache
    def find_failure(expression: str) -> _Failure:
        return sql.find_first_row(connection, f"CASE WHEN {expression} IS NULL THEN {is_present} END", value)

    fits = {order: _fit_patterns(value, order, zone_offsets, find_failure) for order in _DATE_ORDERS}
    expressions = {order: _build_coalesce(value, patterns) for order, patterns in fits.items()}
    failures = {order: find_failure(expression) for order, expression in expressions.items()}
    orders = [order for order in _DATE_ORDERS if failures[order] is None]
    if not orders:
        return TimeConversion("NULL"), max(filter(None, failures.values()))
    if len({expressions[order] for order in orders}) > 1 and "ymd" in orders:
        # 13/10/20 is valid year first too, but the years of a log do not outnumber its days of the month.
        moment = f"to_timestamp({expressions['ymd']})"
        query = f"SELECT count(DISTINCT year({moment})) > count(DISTINCT day({moment})) FROM source_rows"
        if connection.execute(query).fetchall() == [(True,)]:
            orders.remove("ymd")
    orders = [expected_order] if expected_order in orders else orders
    if len({expressions[order] for order in orders}) == 1:
        return TimeConversion(expressions[orders[0]], orders[0] if len(orders) == 1 else None), None
    shared_patterns = set.intersection(*(set(fits[order]) for order in orders))
    patterns = dict.fromkeys(next(p for p in fits[order] if p not in shared_patterns)[0] for order in orders)
    flags = " or ".join(f"--time_format='{pattern}'" for pattern in patterns)
    raise InputError(
        f"The dates, starting with {first_value[:60]!r}, fit several orders of day, month and year. Give {flags}."
    )


def _fit_patterns(
    value: str, order: str, zone_offsets: dict[str, int], find_failure: Callable[[str], _Failure]
) -> list[_Pattern]:
    """Adds the pattern of the first unreadable row for as long as that helps. Rows differ in precision and zone."""
    patterns: list[_Pattern] = []
    while len(patterns) < _MAX_PATTERN_COUNT and (failure := find_failure(_build_coalesce(value, patterns))):
        pattern = _derive_pattern(failure[1], order, zone_offsets)
        if pattern is None or pattern in patterns:
            break
        patterns.append(pattern)
    return patterns


def _build_coalesce(value: str, patterns: Iterable[_Pattern]) -> str:
    return f"coalesce({''.join(f'{_build_strptime(value, *pattern)}, ' for pattern in patterns)}NULL::DOUBLE)"


def _derive_pattern(text: str, order: str, zone_offsets: dict[str, int]) -> _Pattern | None:
    """Returns the strptime pattern of `text` for a date order, or None if it has none."""
    clock = _CLOCK.search(text)
    date_text, zone_text = (text[: clock.start()], text[clock.end() :]) if clock else (text, "")
    clock_pattern = ""
    if clock:
        clock_pattern = ("%I:%M" if clock["meridiem"] else "%H:%M") + (":%S" if clock["seconds"] else "")
        clock_pattern += f"{clock['fraction']}%n" if clock["fraction"] else ""
        clock_pattern += f"{clock['meridiem'][:-2]}%p" if clock["meridiem"] else ""
    zone_text, offset_count = re.subn(r"[-+]\d\d(:?\d\d)?", "%z", zone_text.replace("%", "%%"))
    zone_text = re.sub(r"[A-Za-z]+(/[\w-]+)+", "%Z", zone_text)
    zones = [] if offset_count else re.findall(r"(?<!%)\b[A-Za-z]+", zone_text)
    if len(zones) > 1 or (zones and zones[0].upper() not in zone_offsets):
        return None

    pattern = f"{date_text.replace('%', '%%')}{clock_pattern}{zone_text}"
    pattern = re.sub(r"(?<!%)[A-Za-z]{3,}", lambda word: _DIRECTIVE_BY_WORD.get(word[0].lower(), word[0]), pattern)
    pattern = re.sub(r"(?<!\d)\d{4}(?!\d)", "%Y", pattern)
    fields = "md" if re.match(r"\D*%Y.*\d", pattern) else order.replace("y", "") if "%Y" in pattern else order
    if "%Y" in pattern and order == "ymd" and not pattern.startswith("%Y"):
        return None
    if "%b" in pattern.lower():
        fields = fields.replace("m", "")
    numbers = re.findall(r"\d+", pattern)
    if len(numbers) != len(fields) and not (len(numbers) == 1 and pattern.startswith("%Y")):
        return None
    for field in fields:
        pattern = re.sub(r"\d+", f"%{field}", pattern, count=1)
    return pattern, zone_offsets[zones[0].upper()] if zones else 0


def _build_strptime(value: str, pattern: str, utc_offset_hours: int) -> str:
    seconds = f"epoch(try_strptime({value}, {sql.quote_literal(pattern)}))"
    # %Z is reliable only for names such as Europe/London.
    guard = f"contains({value}, '/') AND regexp_matches({value}, '[a-z]/[A-Z]') AND " if "%Z" in pattern else ""
    return f"(CASE WHEN {guard}{seconds} {_PLAUSIBLE_SECONDS} THEN {seconds} - {3600 * utc_offset_hours} END)"
