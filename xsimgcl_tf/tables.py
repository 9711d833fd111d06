"""Formats tables as CSV and as aligned text, so that a user's text is never interpreted as a formula or a new row."""

import functools
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

import numpy as np
from tabulate import tabulate

Row = Mapping[str, Any]

# Text that already starts with an apostrophe gets a second one, so that removing one always restores the text.
_FORMULA_PREFIX = re.compile(r"\s*[=+\-@＝＋－＠]|['\t\r\n]")
_CSV_SPECIAL_CHARACTER = re.compile(r'[,"\r\n]')
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_CELL_CACHE_SIZE = 2**20


class CsvWriter:
    """Streams CSV to a text stream in blocks of columns. Every CSV output of the package goes through this class.

    `csv.writer` is not used because, before Python 3.13, it leaves a carriage return unquoted when lines end in a
    line feed. It also scans every cell, whereas recommendation lists repeat a few ids that are formatted once here.

    Args:
        stream: The destination. Open a file with `newline=""`, so that line breaks inside cells are not translated.
        column_names: The header, which is written immediately.
        escape_formulas: Whether to prefix an apostrophe to text that a spreadsheet would evaluate as a formula.
        float_format: The `format` specification of floats, such as ".6g". The default loses no precision.
    """

    def __init__(
        self, stream: TextIO, column_names: Sequence[str], *, escape_formulas: bool = True, float_format: str = ""
    ) -> None:
        self._stream = stream
        self._column_count = len(column_names)
        self._format_float = f"{{:{float_format}}}".format
        self._format_cell = functools.lru_cache(_CELL_CACHE_SIZE, typed=True)(
            functools.partial(_format_csv_cell, escape_formulas=escape_formulas, float_format=float_format)
        )
        self.write_columns([[name] for name in column_names])

    def write_columns(self, columns: Sequence[Sequence[Any] | np.ndarray]) -> None:
        """Appends a block of rows.

        Args:
            columns: One sequence or array of shape `[row_count]` for each column of the header. Booleans are written
                as `true` and `false`, and None as an empty cell. Numbers are never escaped.

        Raises:
            ValueError: If the columns differ in length, or their count differs from the header's.
        """
        if len(columns) != self._column_count:
            raise ValueError(f"The header has {self._column_count} columns, but {len(columns)} were passed.")
        lines: Iterable[str] = map(",".join, zip(*map(self._format_column, columns), strict=True))
        if self._column_count == 1:
            lines = (line or '""' for line in lines)  # Readers skip an empty line.
        if block := "\n".join(lines):
            self._stream.write(block + "\n")

    def _format_column(self, column: Sequence[Any] | np.ndarray) -> Iterable[str]:
        if isinstance(column, np.ndarray):
            # Floats rarely repeat, so they bypass the cache.
            return map(self._format_float if column.dtype.kind == "f" else self._format_cell, column.tolist())
        return map(self._format_cell, column)


def _format_csv_cell(value: Any, *, escape_formulas: bool, float_format: str) -> str:
    if value is None:
        return ""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating):
        return format(value, float_format)
    if isinstance(value, int | np.integer):
        return str(value)
    text = str(value)
    if escape_formulas and _FORMULA_PREFIX.match(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _CSV_SPECIAL_CHARACTER.search(text) else text


def get_column_names(rows: Iterable[Row]) -> list[str]:
    """Returns every key of `rows`, in order of first appearance."""
    return list(dict.fromkeys(name for row in rows for name in row))


def format_csv(rows: Sequence[Row]) -> str:
    """Returns `rows` as CSV with a header and escaped formulas. A missing key becomes an empty cell."""
    stream, column_names = io.StringIO(newline=""), get_column_names(rows)
    CsvWriter(stream, column_names).write_columns([[row.get(name) for row in rows] for name in column_names])
    return stream.getvalue()


def format_value(value: Any) -> str:
    """Formats a cell for display: metrics get four decimals, large numbers thousands separators, and None nothing."""
    if isinstance(value, float):
        return f"{value:.4f}" if 1e-3 <= abs(value) < 1 else f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"
    return "" if value is None else f"{value:,}" if type(value) is int else str(value)


def format_table(rows: Sequence[Row]) -> str:
    """Returns `rows` as aligned columns under a header line, for a terminal. Control characters become spaces."""
    column_names = get_column_names(rows)
    lines = [column_names, *([format_value(row.get(name)) for name in column_names] for row in rows)]
    header, *body = ([_CONTROL_CHARACTER.sub(" ", cell) for cell in line] for line in lines)
    return tabulate(body, header, tablefmt="plain", disable_numparse=True)
