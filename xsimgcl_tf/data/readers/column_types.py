"""Infers the type of a column of `source_rows`, so that `stock > 0` compares numbers in a CSV file too."""

from typing import Literal, NamedTuple

from xsimgcl_tf.data.readers import columns, sql
from xsimgcl_tf.data.readers.ids import NULL_MARKER
from xsimgcl_tf.data.readers.numbers import build_missing_condition, build_number_expression
from xsimgcl_tf.data.readers.rows import SourceRows
from xsimgcl_tf.data.readers.structured import LIST_TYPES
from xsimgcl_tf.data.readers.times import build_time_conversion

# Codes such as 007, and integers too long for a float64, are text.
_CODE_PATTERN = r"'^(0\d|\d{16,}$)'"


class TypedColumn(NamedTuple):
    """The inferred type of a column, and the SQL `expression` that has the corresponding DuckDB type."""

    kind: Literal["text", "number", "boolean", "timestamp", "list"]
    expression: str


def infer_column_type(
    connection: sql.Connection, rows: SourceRows, column: str, time_format: str | None = None
) -> TypedColumn:
    """Returns the narrowest type that fits all values of `column` that are not missing.

    Raises:
        InputError: The column holds dates that cannot be read, or whose order is ambiguous.
    """
    column_type = sql.get_column_type(connection, column)
    if column_type in LIST_TYPES:
        return TypedColumn("list", column)
    if column_type.startswith(("timestamp", "date")):
        return TypedColumn("timestamp", f"{column}::TIMESTAMP")
    text = sql.build_text_expression(connection, column)
    is_present = f"NOT {build_missing_condition(text)}"

    def matches_all(condition: str) -> bool:
        return not sql.find_first_row(connection, f"CASE WHEN {condition} THEN false ELSE {is_present} END", text)

    if matches_all("false"):
        return TypedColumn("text", "NULL::VARCHAR")
    if matches_all(f"lower({text}) IN ('true', 'false')"):
        return TypedColumn("boolean", f"TRY_CAST({text} AS BOOLEAN)")
    number = build_number_expression(connection, column)
    if matches_all(f"isfinite({number}) AND NOT regexp_matches({text}, {_CODE_PATTERN})"):
        return TypedColumn("number", f"nullif({number}, 'NaN'::DOUBLE)")
    if matches_all(f"starts_with({text}, '[') AND ends_with({text}, ']')"):
        return TypedColumn("list", f"TRY_CAST({text} AS VARCHAR[])")
    is_date = time_format or matches_all(f"regexp_full_match({text}, {sql.quote_literal(columns.DATE.pattern)})")
    if is_date and (conversion := build_time_conversion(connection, rows, column, time_format)):
        return TypedColumn("timestamp", f"make_timestamp(({conversion.expression} * 1e6)::BIGINT)")
    return TypedColumn("text", f"nullif(nullif({text}, ''), '{NULL_MARKER}')")
