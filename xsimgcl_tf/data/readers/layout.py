"""Detects the separator and the header of delimited text from its first lines.

DuckDB's `sniff_csv` is not used because it finds neither spaces, `::`, nor a title above the header.
"""

import collections
import csv
import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.data.readers import columns
from xsimgcl_tf.errors import InputError

# In order of precedence: a comma also occurs inside numbers and names, and a space inside almost anything.
_SEPARATORS = {"colons": "::", "tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}
_MAX_TITLE_ROWS = 30
_COMMENT = re.compile(r"#+(\s|$)|%+(\s|$)|sep=.$")
_LIST_OF_NUMBERS = re.compile(r"\d+( +\d+)+")

# Takes the cells of a row, and returns whether they name the required columns.
HeaderPredicate = Callable[[Sequence[str]], bool]


class _Row(NamedTuple):
    cells: list[str]
    start_line: int
    end_line: int


@dataclasses.dataclass(frozen=True)
class Layout:
    """The structure of a text file.

    Attributes:
        separator: The delimiter, or None for any run of spaces and tabs.
        skipped_line_count: The number of lines above the data: titles, comments and the header.
        header: The column names, if there are any.
        rows: The first rows of data.
    """

    separator: str | None
    skipped_line_count: int
    header: list[str] | None
    rows: list[list[str]]

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.header) if self.header else _find_modal_width(self.rows)[0]


def detect_layout(lines: Sequence[str], settings: DataSettings, is_header: HeaderPredicate) -> Layout:
    """Returns the layout of a file that starts with `lines`, or raises `InputError` if it is ambiguous."""
    separator: str | None = _SEPARATORS[settings.separator or _detect_separator(lines, is_header)]
    if separator == " " and not any(line.startswith('"') or ' "' in line for line in lines):
        separator = None
    rows = _split_rows(lines, separator)
    header = _find_named_header(rows, is_header) if settings.header != "no" else None
    if header is None:
        while rows and _COMMENT.match(lines[rows[0].start_line]):
            rows.pop(0)
        header = _find_unknown_header(rows, settings, separator) if settings.header != "no" else None
    if header:
        data_rows = [row.cells for row in rows if row.start_line >= header.end_line]
        return Layout(separator, header.end_line, header.cells, data_rows)
    return Layout(separator, rows[0].start_line if rows else len(lines), None, [row.cells for row in rows])


def _split_rows(lines: Sequence[str], separator: str | None) -> list[_Row]:
    """Returns the rows that are not empty."""
    if separator is None or len(separator) > 1:
        parsed = [(line.split(separator), line_number) for line_number, line in enumerate(lines, 1)]
    else:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        parsed = []
        try:
            parsed.extend((cells, reader.line_num) for cells in reader)
        except csv.Error:
            # A huge value means a wrong separator or an unclosed quote, which the full read reports with its line.
            parsed.append((lines[reader.line_num - 1].split(separator), reader.line_num))
    starts = [0, *(end for _, end in parsed)]
    rows = (_Row(list(map(str.strip, cells)), start, end) for (cells, end), start in zip(parsed, starts, strict=False))
    return [row for row in rows if any(row.cells)]


def _find_modal_width(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """Returns the most frequent number of values in a row, at least two, and the number of rows that have it."""
    width_counts = collections.Counter(len(row) for row in rows if len(row) > 1)
    return width_counts.most_common(1)[0] if width_counts else (2, 0)


def _detect_separator(lines: Sequence[str], is_header: HeaderPredicate) -> str:
    scores = {}
    for name, separator in _SEPARATORS.items():
        if separator == " " or not any(separator in line for line in lines):
            continue
        rows = _split_rows(lines, separator)
        cell_rows = [row.cells for row in rows if not _COMMENT.match(lines[row.start_line])]
        width, regular_row_count = _find_modal_width(cell_rows)
        has_header = _find_named_header(rows, is_header) is not None
        if has_header or 2 * sum(len(row) > 1 for row in cell_rows) > len(cell_rows):
            scores[name] = (has_header, regular_row_count, width)
    best = max(scores, key=scores.__getitem__, default="space")
    if best != "space" and not scores[best][0]:
        # In "1 105 3,5" or "1<tab>105 106" spaces separate values too, unless the ids resemble phone numbers.
        for row in _split_rows(lines, _SEPARATORS[best]):
            if cell := next(filter(_LIST_OF_NUMBERS.fullmatch, row.cells[:2]), None):
                raise InputError(
                    f"On line {row.start_line + 1}, {cell[:60]!r} could be one id or several values. "
                    f"Give --separator={best} for one, or --separator=space for several."
                )
    return best


def _find_named_header(rows: Sequence[_Row], is_header: HeaderPredicate) -> _Row | None:
    """Returns the first row that names the required columns. The rows above it are a title."""
    width, _ = _find_modal_width([row.cells for row in rows])
    for row in rows[:_MAX_TITLE_ROWS]:
        cells = row.cells[1:] if row.cells[0] == "#" and len(row.cells) == width + 1 else row.cells
        is_comment = row.cells[0].startswith("#") and len(cells) != width
        if not is_comment and sum(map(bool, cells)) > 1 and is_header(cells):
            return row._replace(cells=cells)
    return None


def _find_unknown_header(rows: Sequence[_Row], settings: DataSettings, separator: str | None) -> _Row | None:
    """Returns the first row of several values if it holds column names, although not the required ones."""
    index = next((index for index, row in enumerate(rows) if sum(map(bool, row.cells)) > 1), None)
    if index is None:
        return None
    cells, later_rows = rows[index].cells, [row.cells for row in rows[index + 1 :]]
    requested_columns = columns.get_requested_columns(settings).values()
    if settings.header == "yes" or any(not column.isdecimal() for column in requested_columns):
        return rows[index]
    # pandas writes 0,1,2 above columns that have no names.
    is_range = list(filter(None, cells)) == [str(number) for number in range(sum(map(bool, cells)))]
    if separator is None or not is_range or any(row[0] == cells[0] for row in later_rows):
        later_values = {cell for row in later_rows for cell in row if cell}
        if any(columns.NUMBER.fullmatch(cell) or cell in later_values for cell in cells):
            return None
        if columns.count_named_roles(cells, settings, columns.ID_ROLES) or any(
            _differs_in_shape(cell, [row[column] for row in later_rows if column < len(row)])
            for column, cell in enumerate(cells)
        ):
            return rows[index]
        if settings.file_format == "adjacency" or any(map(str.isdigit, "".join(cells))):
            return None
    raise InputError(
        f"Line {rows[index].start_line + 1} could be column names or data: {', '.join(cells)[:100]}. "
        "Specify which with --header=yes or --header=no."
    )


def _differs_in_shape(cell: str, values: Sequence[str]) -> bool:
    """Returns whether `values` differ from each other only in their digits, and `cell` differs from them in more."""
    shapes = {re.sub(r"\d+", "0", value) for value in values}
    return len(shapes) == 1 and "0" in min(shapes) and re.sub(r"\d+", "0", cell) not in shapes
