"""Converts the columns of `source_rows` to one typed value per item."""

import collections
import logging
import re
from collections.abc import Sequence

import numpy as np

from xsimgcl_tf.data.item_catalog import LABEL_SEPARATOR, STRING_KINDS, CatalogColumn
from xsimgcl_tf.data.readers import columns, sql, text
from xsimgcl_tf.data.readers.column_types import TypedColumn, infer_column_type
from xsimgcl_tf.data.readers.rows import SourceRows
from xsimgcl_tf.errors import InputError

_logger = logging.getLogger(__name__)

_ITEM_STEM = "item|product|prod|movie|film|book|song|track|article|video|game|recipe|anime|business|venue|news|display"
# In order of precedence.
_NAME_PATTERNS = (f"({_ITEM_STEM})(name|title)", "name|title", f"({_ITEM_STEM})?(description|desc)?")
_CATEGORY_NAME = re.compile(r".*(categor(y|ies)|genres?|tags?|brand|department|class)(id|name)?")
_VECTOR = re.compile(r"\[([-+.,\de\s]|nan|null)+\]", re.IGNORECASE)
_SAMPLE_SIZE = 10_000
# A column of a log describes the item if the item explains this share of the variation of its values.
_MIN_EXPLAINED_SHARE = 0.5


def read_attributes(
    connection: sql.Connection, rows: SourceRows, aliases: Sequence[str], item_indices: np.ndarray, is_log: bool
) -> tuple[dict[str, CatalogColumn], str | None]:
    """Reads the attributes of the items.

    Args:
        connection: Holds `source_rows`.
        rows: Describes `source_rows`.
        aliases: The columns to read.
        item_indices: int32 `[row_count]`, the item of each row. Every item has a row.
        is_log: Whether the rows are events, whose columns are kept only if they depend on the item.

    Returns:
        The columns that have values, by name, and the name of the one that holds the display names.
    """
    connection.register("item_indices", {"item_index": item_indices})
    item_count = int(item_indices.max()) + 1
    attributes = {
        rows.get_column_name(alias): column
        for alias in aliases
        if (column := _read_column(connection, rows, alias, item_count, is_log))
    }
    name_column = _choose_name_column(attributes, rows.table.unnamed_rows is not None)
    return {name: _clean_text(name, column, name == name_column) for name, column in attributes.items()}, name_column


def is_name_column(column_name: str) -> bool:
    """Returns whether a column called `column_name` holds names or descriptions."""
    return bool(re.fullmatch("|".join(_NAME_PATTERNS), columns.normalize_name(column_name)))


def _read_column(
    connection: sql.Connection, rows: SourceRows, alias: str, item_count: int, is_log: bool
) -> CatalogColumn | None:
    """Returns one value per item, or None if the column is empty or belongs to the events of a log."""
    name = rows.get_column_name(alias)
    try:
        # A title such as 1984 or [REC] is text too.
        text_column = TypedColumn("text", f"nullif({sql.build_text_expression(connection, alias)}, '')")
        is_text = is_name_column(name) and rows.column_indices[alias] not in rows.table.list_column_indices
        kind, expression = text_column if is_text else infer_column_type(connection, rows, alias)
    except InputError:
        # As text, `release_date > '2020-01-01'` would silently compare strings.
        _logger.warning("The dates in the column %r are ambiguous, so it is ignored. Write them as 2024-11-30.", name)
        return None
    if kind == "list":
        if vectors := _read_vectors(connection, alias, name, item_count):
            return vectors
        expression = f"nullif(array_to_string({expression}, {sql.quote_literal(LABEL_SEPARATOR)}), '')"
    elif kind != "text":
        expression = f"epoch({expression})" if kind == "timestamp" else f"{expression}::DOUBLE"

    indices, item_values = _resolve_values(connection, expression, is_log)
    if not len(indices):
        return None
    if kind in ("text", "list"):
        strings = np.full(item_count, "", dtype=object)
        strings[indices] = item_values
        return CatalogColumn("category" if kind == "list" or _is_categorical(name, item_values) else "text", strings)
    numbers = np.full(item_count, np.nan)
    numbers[indices] = item_values
    return CatalogColumn(kind, numbers)


def _resolve_values(connection: sql.Connection, expression: str, is_log: bool) -> tuple[np.ndarray, np.ndarray]:
    """Returns the indices of the items that have a value, and for each its last value, or in a log its mode."""
    connection.execute(f"""
        CREATE OR REPLACE TABLE item_values AS FROM (
            SELECT item_index, {expression} AS value FROM source_rows POSITIONAL JOIN item_indices
        ) WHERE value IS NOT NULL
    """)
    query = "SELECT item_index, arg_max(value, rowid) AS value FROM item_values GROUP BY item_index"
    if is_log:
        connection.execute("""
            CREATE OR REPLACE TABLE modes AS
            SELECT item_index, arg_max(value, (n, last_row)) AS value, max(n) AS mode_count, sum(n) AS row_count
            FROM (SELECT item_index, value, count(*) AS n, max(rowid) AS last_row FROM item_values GROUP BY ALL)
            GROUP BY item_index
        """)
        # Each item's first row agrees with its mode trivially, so it is not counted.
        [(item_agreement, overall_agreement)] = connection.execute("""
            SELECT sum(mode_count - 1) / nullif(sum(row_count - 1), 0),
                (SELECT max(n) / sum(n) FROM (SELECT count(*) AS n FROM item_values GROUP BY value)) FROM modes
        """).fetchall()
        if not item_agreement or item_agreement - overall_agreement <= _MIN_EXPLAINED_SHARE * (1 - overall_agreement):
            return np.zeros(0), np.zeros(0)
        query = "SELECT item_index, value FROM modes"
    result = connection.execute(query).fetchnumpy()
    return np.asarray(result["item_index"]), np.asarray(result["value"])


def _read_vectors(connection: sql.Connection, alias: str, name: str, item_count: int) -> CatalogColumn | None:
    """Returns a column of lists as vectors, or None if they are lists of labels."""
    text = sql.build_text_expression(connection, alias)
    first_row = sql.find_first_row(connection, f"starts_with({text}, '[') AND {text} <> '[]'", text)
    if not first_row or not _VECTOR.fullmatch(first_row[1]) or _CATEGORY_NAME.fullmatch(columns.normalize_name(name)):
        return None
    # pandas writes a NumPy array to CSV without commas.
    value = (
        alias
        if "," in first_row[1]
        else rf"regexp_replace(regexp_replace({text}, '\s+\]', ']'), '([\d.])\s+', '\1,', 'g')"
    )
    connection.execute(f"""
        CREATE OR REPLACE TABLE vectors AS FROM (
            SELECT item_index, TRY_CAST({value} AS FLOAT[]) AS vector FROM source_rows POSITIONAL JOIN item_indices
        ) WHERE len(vector) > 0
    """)
    [(min_width, width)] = connection.execute("SELECT min(len(vector)), max(len(vector)) FROM vectors").fetchall()
    if min_width != width and "." in first_row[1]:
        raise InputError(f"The vectors in {name!r} have {min_width} to {width} values. Give all the same length.")
    if min_width != width or (width or 0) < 2:
        return None
    indices = connection.execute("SELECT item_index FROM vectors").fetchnumpy()["item_index"]
    values = connection.execute("SELECT unnest(vector) AS value FROM vectors").fetchnumpy()["value"]
    vectors = np.full((item_count, width), np.nan, dtype=np.float32)
    # The last row of a repeated item is assigned last.
    vectors[indices] = np.ma.filled(values, np.nan).reshape(-1, width)
    vectors[~np.isfinite(vectors).all(axis=1)] = np.nan
    return CatalogColumn("vector", vectors)


def _is_categorical(name: str, values: np.ndarray) -> bool:
    """Labels are short and repeat across items, whereas free text is long or distinct."""
    sample = values[:: max(len(values) // _SAMPLE_SIZE, 1)]
    labels = collections.Counter(label for value in sample for label in value.split(LABEL_SEPARATOR))
    is_short = sum(map(len, labels)) <= 40 * len(labels)
    return is_short and (
        2 * len(labels) <= labels.total() or bool(_CATEGORY_NAME.fullmatch(columns.normalize_name(name)))
    )


def _choose_name_column(attributes: dict[str, CatalogColumn], is_unnamed: bool) -> str | None:
    names = [name for name, column in attributes.items() if column.kind in STRING_KINDS]
    matches = (
        name for pattern in _NAME_PATTERNS for name in names if re.fullmatch(pattern, columns.normalize_name(name))
    )
    return next(matches, next((name for name in names if is_unnamed or attributes[name].kind == "text"), None))


def _clean_text(name: str, column: CatalogColumn, is_name: bool) -> CatalogColumn:
    """Replaces the characters that cannot be stored. Undecodable names are an error, since users would see them."""
    if column.kind not in STRING_KINDS:
        return column
    values = column.values
    if any(text.INVALID_CHARACTER in value or "\0" in value for value in values):
        if is_name and any(text.INVALID_CHARACTER in value for value in values):
            raise InputError(f"The names in {name!r} have bytes that cannot be decoded. {text.ENCODING_REMEDY}")
        values = np.fromiter(
            (re.sub(f"[\0{text.INVALID_CHARACTER}]", "\ufffd", value) for value in values), dtype=object
        )
    return CatalogColumn("text" if is_name else column.kind, values)
