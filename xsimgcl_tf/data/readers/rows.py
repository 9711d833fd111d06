"""Loads the selected columns of any source into the DuckDB table `source_rows`."""

import bisect
import contextlib
import dataclasses
import gzip
import json
import os
import re
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.data.readers import columns, delimited, files, in_memory, sql
from xsimgcl_tf.data.readers.layout import HeaderPredicate
from xsimgcl_tf.data.readers.table import Table
from xsimgcl_tf.errors import InputError

_GLOB_REMEDY = "To read only some files of a directory, give one file or a glob such as 'orders/*.csv'."


@dataclasses.dataclass(frozen=True)
class SourceRows:
    """Describes the content of the table `source_rows`.

    Attributes:
        table: The first table of the source.
        column_indices: The index in `table` of each column of `source_rows`, by alias.
        file_names: The files that the rows came from.
        file_offsets: The index in the source of each file's first row, followed by the total number of rows.
        source_indices: `[row_count]`, the index in the source of each row, or None if no row has been removed.
    """

    table: Table
    column_indices: Mapping[str, int]
    file_names: Sequence[str]
    file_offsets: Sequence[int]
    source_indices: np.ndarray | None = None

    def get_column_name(self, alias: str) -> str:
        """Returns the user's name for the column `alias`."""
        return self.table.names[self.column_indices[alias]]

    def describe_row(self, row_index: int) -> str:
        """Returns a phrase such as `data row 41 of 2020-09.csv` for an index into `source_rows`."""
        source_index = row_index if self.source_indices is None else int(self.source_indices[row_index])
        file_index = bisect.bisect_right(self.file_offsets, source_index) - 1
        file_name = f" of {self.file_names[file_index]}" if len(self.file_names) > 1 else ""
        return f"data row {source_index - self.file_offsets[file_index] + 1}{file_name}"

    def select_rows(self, connection: sql.Connection, row_mask: np.ndarray) -> "SourceRows":
        """Removes the rows where `row_mask` is false from `source_rows`, and returns the new description."""
        if row_mask.all():
            return self
        connection.register("row_mask", {"is_kept": row_mask})
        connection.execute(
            "CREATE OR REPLACE TABLE source_rows AS "
            "SELECT source_rows.* FROM source_rows POSITIONAL JOIN row_mask WHERE is_kept"
        )
        indices = np.flatnonzero(row_mask) if self.source_indices is None else self.source_indices[row_mask]
        return dataclasses.replace(self, source_indices=indices)


def get_source_name(source: Any) -> str:
    """Returns the name of `source` in messages."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "The input"


def load_rows(
    connection: sql.Connection,
    source: Any,
    settings: DataSettings,
    is_header: HeaderPredicate,
    select_columns: Callable[[Table], Mapping[str, int]],
    expected_format: str | None = None,
) -> SourceRows | None:
    """Creates the table `source_rows`.

    Args:
        connection: The database to create it in.
        source: A file, a directory or glob of files with the same columns, or an object that `open_object` accepts.
        settings: The flags that describe the format.
        is_header: Recognises the header of delimited text.
        select_columns: Takes the first table, and returns the indices of the columns to load, by alias.
        expected_format: The format of a related file.

    Returns:
        The description of the table, or None if the source has no rows.
    """
    if not isinstance(source, str | os.PathLike):
        table = in_memory.open_object(connection, source)
        indices = select_columns(table)
        row_count = _append_rows(connection, table, indices, is_first=True)
        return SourceRows(table, indices, [""], [0, row_count]) if row_count else None

    paths = files.list_files(Path(source).expanduser())
    if not paths:
        raise InputError("No such file exists. Check the path.")
    first_table, file_offsets = None, [0]
    file_names: list[str] = []
    for path in paths:
        file_name, remedy = (path.name, _GLOB_REMEDY) if len(paths) > 1 else (None, "")
        with (
            translate_errors(file_name, remedy),
            files.open_file(connection, path, settings, is_header, expected_format) as file_table,
        ):
            if file_table is None:
                continue
            if first_table is None:
                first_table, indices, expected_format = file_table, select_columns(file_table), file_table.file_format
            file_indices = _align_columns(file_table, first_table, indices, (*file_names, "")[0])
            row_count = _append_rows(connection, file_table, file_indices, is_first=not file_names)
        file_names.append(path.name)
        file_offsets.append(file_offsets[-1] + row_count)
    return SourceRows(first_table, indices, file_names, file_offsets) if first_table and file_offsets[-1] else None


def _align_columns(table: Table, first_table: Table, indices: Mapping[str, int], first_name: str) -> Mapping[str, int]:
    """Returns the indices in `table` of the columns that have `indices` in `first_table`."""
    if table.names == first_table.names:
        return indices
    matches = {alias: columns.match_name(first_table.names[index], table.names) for alias, index in indices.items()}
    name_sets = [set(map(columns.normalize_name, names)) - {""} for names in (table.names, first_table.names)]
    # JSON writers omit keys that have no value, so only the selected keys must be present.
    if any(len(match) != 1 for match in matches.values()) or (
        table.file_format != "json" and name_sets[0] != name_sets[1]
    ):
        raise InputError(
            f"The columns are {sql.format_names(table.names)}, but those of {first_name} are "
            f"{sql.format_names(first_table.names)}. All files of one log must have the same columns."
        )
    return {alias: match[0] for alias, match in matches.items()}


def _append_rows(connection: sql.Connection, table: Table, indices: Mapping[str, int], is_first: bool) -> int:
    """Appends the columns `indices` of `table` to `source_rows`, and returns the number of new rows."""
    name = "source_rows" if is_first else "new_rows"
    [(row_count,)] = connection.execute(f"CREATE OR REPLACE TABLE {name} AS {table.build_query(indices)}").fetchall()
    if not is_first:
        if connection.table(name).types == connection.table("source_rows").types:
            connection.execute("INSERT INTO source_rows FROM new_rows")
        else:
            # UNION ALL converts both sides to a common type, whereas INSERT would round 3.5 to fit an integer column.
            connection.execute("CREATE OR REPLACE TABLE source_rows AS FROM source_rows UNION ALL FROM new_rows")
    return row_count


@contextlib.contextmanager
def translate_errors(source_name: str | None, remedy: str = "") -> Iterator[None]:
    """Converts the errors of reading into an `InputError` whose message starts with `source_name`."""
    try:
        yield
        return
    except InputError as error:
        message = str(error)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        message = "The gzip data is truncated or corrupt. Download or compress it again."
    except OSError as error:
        advice = "Check the path and its permissions." if error.filename else "TMPDIR needs space for a copy."
        message = f"{error.strerror}. {advice}"
    except sqlite3.Error as error:
        message = f"SQLite reports: {error}. Correct --table, or export the database again."
    except json.JSONDecodeError as error:
        message = f"Malformed JSON in {error.doc[:60]!r}: {error.msg}. Correct the data, or export it again."
    except (duckdb.Error, UnicodeError) as error:
        message = _format_parser_error(error)
    raise InputError(" ".join(filter(None, [source_name and f"{source_name}:", message, remedy]))) from None


def _format_parser_error(error: Exception) -> str:
    message = str(error)
    if line := re.search(r"CSV Error on Line: (\d+)", message):
        if widths := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
            comparison = "more" if int(widths[2]) > int(widths[1]) else "fewer"
            return f"Line {line[1]} has {comparison} than the {widths[1]} values of a row. {delimited.RAGGED_REMEDY}"
        if "unterminated quote" in message:
            return f'Line {line[1]} has a quote that does not close. Correct it: a quote inside a value is written "".'
        return f"Line {line[1]} is too long or cannot be split into values. Correct it, or give the --separator."
    if delimited.RAGGED_REMEDY in message:
        return f"{sql.format_error(error)}."
    if isinstance(error, duckdb.OutOfMemoryException):
        return "The rows do not fit in memory. Read fewer files, or use a machine with more memory."
    if isinstance(error, duckdb.BinderException | duckdb.CatalogException | duckdb.ParserException):
        return f"{sql.format_error(error)}. Correct --table, or export the data again."
    return f"{sql.format_error(error)}. Correct the data, or export it again."
