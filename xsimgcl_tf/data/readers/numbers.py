"""Builds the SQL that converts text to numbers."""

from xsimgcl_tf.data.readers import sql

_MISSING_VALUES = "('', '-', 'na', 'n/a', '#n/a', '<na>', 'nan', 'nat', 'null', 'none', '\\n')"


def build_missing_condition(text: str) -> str:
    """Returns the SQL condition that the VARCHAR expression `text` is NULL, empty or a marker such as `NA`."""
    return f"coalesce(lower({text}) IN {_MISSING_VALUES}, true)"


def build_number_expression(connection: sql.Connection, column: str, is_count: bool = False) -> str:
    """Returns the SQL for a column of `source_rows` as a DOUBLE, which may be NaN or infinite, or else NULL.

    Text may have spaces between thousands, and may be negative as accounting software writes it: `(2)` or `2-`. A comma
    is a decimal comma, except in `1,000`, which is a thousand if `is_count` and otherwise ambiguous.
    """
    if sql.get_column_type(connection, column) not in ("varchar", "blob", "enum"):
        return f"TRY_CAST({column} AS DOUBLE)"
    text = sql.build_text_expression(connection, column)
    # DuckDB would evaluate a repeated subexpression for every row, even within `coalesce`, so each step occurs once.
    value = rf"regexp_replace(replace({text}, '−', '-'), '\pZ(\d\d\d)\b', '\1', 'g')"
    value = rf"regexp_replace({value}, '^\((.+)\)$|^(.+)-$', '-\1\2')"
    grouped = r"^(-?[1-9]\d?\d?),(\d\d\d)(?:,(\d\d\d))?"
    value = rf"regexp_replace({value}, '{grouped}(\.\d+){'?' if is_count else ''}$', '\1\2\3\4')"
    value = rf"regexp_replace({value}, '{grouped}$', 'ambiguous')"
    return f"coalesce(TRY_CAST({text} AS DOUBLE), TRY_CAST(replace({value}, ',', '.') AS DOUBLE))"
