"""Opens delimited text as a table, whether a line is one event or an adjacency list."""

import contextlib
import functools
import io
import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.data.readers import columns, sql, text
from xsimgcl_tf.data.readers.layout import HeaderPredicate, Layout, detect_layout
from xsimgcl_tf.data.readers.quoting import Quoting, detect_quoting
from xsimgcl_tf.data.readers.table import Table, build_select
from xsimgcl_tf.errors import InputError

# As `expected_format`, this rules out adjacency lists: a catalogue has one line per id and is still a table.
CATALOG_FORMAT = "catalog"
_SAMPLE_LINE_COUNT = 1000
_SAMPLE_LENGTH = 1 << 18
_MAX_COLUMN_COUNT = 10_000
_MAX_USUAL_RATING = 10
_MIN_REGULAR_LINE_SHARE = 0.8
_ADJACENCY_REMEDY = "If each line is a user and that user's items, give --file_format=adjacency."
RAGGED_REMEDY = f"Correct that line, or give the --separator. {_ADJACENCY_REMEDY}"


@contextlib.contextmanager
def open_delimited(
    connection: sql.Connection,
    chunks: Iterator[str],
    settings: DataSettings,
    is_header: HeaderPredicate,
    expected_format: str | None,
) -> Iterator[Table | None]:
    """Yields the table in `chunks`, which end at line breaks, or None if it has no rows.

    `expected_format` is the format of a related file. It decides when this file can be read in two ways.
    """
    first_chunk = io.StringIO(next(chunks))
    lines = first_chunk.readlines(_SAMPLE_LENGTH)
    if "\0" in "".join(lines[:1]):
        raise InputError(f"The first line has NUL characters, so this is binary or UTF-16. {text.ENCODING_REMEDY}")
    layout = detect_layout(lines[:_SAMPLE_LINE_COUNT], settings, is_header)
    if not layout.rows and len(lines) <= _SAMPLE_LINE_COUNT:
        yield None
        return
    # The lines above the data and the rows without values are emptied, not removed, so line numbers stay correct.
    # Concatenated files also contain byte-order marks.
    head = "\n" * layout.skipped_line_count + "".join(lines[layout.skipped_line_count :]) + first_chunk.read()
    blank_line = re.compile(rf'\n(?:[ \t{re.escape(layout.separator or " ")}]|""(?!"))++(?![^\n])')
    cleaned_chunks = (
        blank_line.sub("\n", "\n" + chunk).replace("\ufeff", "")[1:] for chunk in itertools.chain([head], chunks)
    )
    with text.write_temporary_copy(cleaned_chunks) as path:
        if (settings.file_format or _detect_format(connection, path, layout, settings, expected_format)) == "adjacency":
            yield _open_adjacency_lists(path, layout, settings)
        else:
            yield _open_table(path, layout)


def _open_adjacency_lists(path: Path, layout: Layout, settings: DataSettings) -> Table:
    if columns.get_requested_columns(settings) or settings.min_rating is not None or settings.requires_timestamps:
        raise InputError(
            "Adjacency lists have no columns, ratings or timestamps. Remove --min_rating and the --*_column flags, "
            "and use --split=random or --split=leave_one_out."
        )
    names = ["user", "item", "time"] if settings.split == "leave_one_out" else ["user", "item"]
    expressions = ["cells[1]", "unnest(cells[2:])", "unnest(range(1, len(cells)))"]
    return Table("adjacency", names, functools.partial(build_select, expressions, _build_cell_lists(path, layout)))


def _open_table(path: Path, layout: Layout) -> Table:
    width = layout.width
    if width > _MAX_COLUMN_COUNT:
        raise InputError(f"A row has {width:,} values, but the limit is {_MAX_COLUMN_COUNT:,}. {_ADJACENCY_REMEDY}")
    if layout.separator is None:
        message = (
            f"'The line ''' || array_to_string(cells, ' ')[:60] || ''' has ' || len(cells) || "
            f"{sql.quote_literal(f' values, not {width}. {RAGGED_REMEDY}')}"
        )
        check = f"CASE WHEN len(cells) = {width} THEN true ELSE error({message}) END"
        source = f"(FROM {_build_cell_lists(path, layout)} WHERE {check})"
        expressions = [f"cells[{index + 1}]" for index in range(width)]
    else:
        quoting = detect_quoting(path, layout)
        source = _build_read_csv(path, width, layout.separator, quoting)
        expressions = [f"trim(c{index})" for index in range(width)]
        if not quoting.is_quoted and layout.separator == "\t":
            expressions = [rf"""regexp_replace({value}, '^"([^"]*)"$', '\1')""" for value in expressions]
    header = layout.header
    if not header:
        names = [str(index + 1) for index in range(width)]
        return Table("table", names, functools.partial(build_select, expressions, source), unnamed_rows=layout.rows)

    def build_query(indices: Mapping[str, int]) -> str:
        # Concatenated files repeat their header.
        is_data = (
            f"{expressions[i]} IS DISTINCT FROM {sql.quote_literal(header[i])}" for i in indices.values() if header[i]
        )
        return f"{build_select(expressions, source, indices)} WHERE {' OR '.join(is_data) or 'true'}"

    return Table("table", header, build_query)


def _build_read_csv(path: Path, width: int, separator: str, quoting: Quoting) -> str:
    types = ", ".join(f"c{index}: 'VARCHAR'" for index in range(width))
    quote = '"' if quoting.is_quoted else ""
    # The parallel reader guesses where rows start, and misjudges line breaks inside quotes.
    return (
        f"read_csv({sql.quote_path(path)}, auto_detect = false, header = false, columns = {{{types}}}, "
        f"delim = {sql.quote_literal(separator)}, quote = '{quote}', escape = '{quote}', new_line = '\\n', "
        f"max_line_size = {text.MAX_LINE_LENGTH}, buffer_size = {2 * text.MAX_LINE_LENGTH}, "
        f"parallel = {not quoting.is_multiline}, hive_partitioning = false)"
    )


def _build_cell_lists(path: Path, layout: Layout) -> str:
    """Returns a relation with the non-empty values of each line as the list `cells`."""
    if layout.separator is None:
        cells = "string_split(replace(c0, chr(9), ' '), ' ')"
    else:
        cells = f"""list_transform(string_split(c0, {sql.quote_literal(layout.separator)}), lambda x: trim(x, ' "'))"""
    lines = _build_read_csv(path, 1, "\n", Quoting(is_quoted=False, is_multiline=False))
    return f"(SELECT list_filter({cells}, lambda x: x <> '') AS cells FROM {lines} WHERE c0 <> '')"


def _detect_format(
    connection: sql.Connection, path: Path, layout: Layout, settings: DataSettings, expected_format: str | None
) -> str:
    """Tells `1 105 3`, a rating, from `1 105 3`, two items: only in a table does a user have a second line."""
    if not layout.header and all(len(row) < 2 for row in layout.rows) and expected_format != "adjacency":
        raise InputError("Each line has only one value, not a user and an item. Separate them with a comma or a tab.")
    has_repeated_user = len({row[0] for row in layout.rows}) < len(layout.rows)
    if (
        layout.header
        or columns.get_requested_columns(settings)
        or has_repeated_user
        or expected_format == CATALOG_FORMAT
    ):
        return "table"
    [(line_count, user_count, min_width, max_width, regular_line_count, has_ratings)] = connection.execute(f"""
        SELECT count(*), count(DISTINCT cells[1]), min(len(cells)), max(len(cells)),
            count(*) FILTER (len(cells) = {layout.width}),
            bool_and(coalesce(abs(TRY_CAST(replace(cells[3], ',', '.') AS DOUBLE)) <= {_MAX_USUAL_RATING}, false))
                FILTER (len(cells) > 2)
        FROM {_build_cell_lists(path, layout)} WHERE len(cells) > 0
    """).fetchall()
    if not line_count or user_count < line_count:
        return "table"
    if max_width <= 2:
        # The two formats differ only on a line without an item.
        return expected_format or ("adjacency" if min_width < 2 and layout.separator is None else "table")
    if min_width == max_width:
        # One line per user is usual in a test file, so its training file may confirm what the values suggest.
        likely_format = "table" if has_ratings or layout.separator else "adjacency"
        if likely_format == expected_format:
            return likely_format
    elif not (has_ratings and regular_line_count >= _MIN_REGULAR_LINE_SHARE * line_count):
        return "adjacency"
    raise InputError(
        f"Every user has one line, such as '{' '.join(layout.rows[0])[:60]}', which can be read in two ways. "
        f"{_ADJACENCY_REMEDY} If it is one interaction with further columns, give --file_format=table."
    )
