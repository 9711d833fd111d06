"""Converts an id column of `source_rows` to a vocabulary and indices."""

import logging
import re

import numpy as np

from xsimgcl_tf.data.readers import sql, text
from xsimgcl_tf.data.readers.structured import LIST_TYPES
from xsimgcl_tf.data.vocabulary import FLOAT_ID_PATTERN, Vocabulary, convert_to_ids
from xsimgcl_tf.errors import InputError

_logger = logging.getLogger(__name__)

# How MySQL, PostgreSQL and Hive write NULL in text.
NULL_MARKER = "\\N"
_PLACEHOLDER = re.compile(r"\(?(null|none|nil|nan|n/?a|<na>|unknown|undefined|guest|anonymous|not set|-1?|0)\)?", re.I)
_MIN_PLACEHOLDER_ROW_COUNT = 5
_FLOAT_ID = re.compile(FLOAT_ID_PATTERN)
_CORRUPT_IDS = {
    r"\d([.,]\d+)?[eE]\+\d\d": "is in scientific notation, so ids may have been rounded. Export them as text.",
    r"#(N/A|DIV/0!|REF!|VALUE!|NAME\?|NUM!)": "is a spreadsheet's error value, and is read as an id. Correct its rows.",
}


def encode_id_column(connection: sql.Connection, role: str, column_name: str) -> tuple[Vocabulary, np.ndarray]:
    """Encodes the column `ROLE_value`. Only its distinct values become Python objects.

    Returns:
        The vocabulary, and int32 `[row_count]`: the index of each row's id, or -1 if the row has none.

    Raises:
        InputError: A value is not a valid id.
    """
    column = f"{role}_value"
    column_type = sql.get_column_type(connection, column)
    if column_type in LIST_TYPES:
        raise InputError(f"The {role} column {column_name!r} holds lists. Give one id per row.")
    # This is the vocabulary's order, which DuckDB reaches much faster than Python does.
    connection.execute(f"""
        CREATE OR REPLACE TABLE distinct_ids AS
        FROM (SELECT DISTINCT {column} AS id FROM source_rows) ORDER BY length(id::VARCHAR), id::VARCHAR
    """)
    expression = {"float": "coalesce(id, 'NaN')", "double": "coalesce(id, 'NaN')", "blob": "id"}.get(
        column_type, "id::VARCHAR"
    )
    values = connection.execute(f"SELECT {expression} AS id FROM distinct_ids").fetchnumpy()["id"]
    texts = convert_to_ids(values if values.dtype.kind == "f" else values.tolist(), role).tolist()
    vocabulary, distinct_indices = Vocabulary.encode(_normalize_ids(texts, role), role)

    joined = connection.execute(f"""
        SELECT source_rows.rowid AS row_index, distinct_ids.rowid::INTEGER AS distinct_index
        FROM source_rows JOIN distinct_ids ON {column} IS NOT DISTINCT FROM id
    """).fetchnumpy()
    # A join returns its rows in any order.
    indices = np.empty(len(joined["row_index"]), dtype=np.int32)
    indices[joined["row_index"]] = distinct_indices[joined["distinct_index"]]
    return vocabulary, indices


def _normalize_ids(texts: list[str], role: str) -> list[str]:
    """Empties the NULL marker, and converts `7.0` to `7` if the column holds only integers."""
    joined = "\n".join(texts)
    if text.INVALID_CHARACTER in joined:
        example = next(value for value in texts if text.INVALID_CHARACTER in value)
        example = example.replace(text.INVALID_CHARACTER, "?")[:60]
        raise InputError(f"The {role} {example!r} has bytes that cannot be decoded. {text.ENCODING_REMEDY}")
    for pattern, warning in _CORRUPT_IDS.items():
        if match := re.search(rf"\n({pattern})\n", f"\n{joined}\n"):
            _logger.warning("The %s %s %s", role, match[1], warning)
    if NULL_MARKER in joined:
        texts = ["" if value == NULL_MARKER else value for value in texts]
    if ".0" in joined:
        stripped = [match[1] if (match := _FLOAT_ID.fullmatch(value)) else value for value in texts]
        if all(value.removeprefix("-").isdecimal() or _PLACEHOLDER.fullmatch(value) for value in stripped if value):
            return stripped
    return texts


def warn_about_placeholder(vocabulary: Vocabulary, indices: np.ndarray, role: str, column_name: str) -> None:
    """Logs a warning if an id such as `NULL` has many more rows than is typical, and so probably means "missing"."""
    row_counts = np.bincount(indices, minlength=len(vocabulary))
    is_frequent = row_counts >= max(_MIN_PLACEHOLDER_ROW_COUNT, 2 * np.median(row_counts))
    for index in np.flatnonzero(is_frequent).tolist():
        value = vocabulary.ids[index]
        # Ids often start at 0, so that id is suspect only if it dwarfs all others.
        if _PLACEHOLDER.fullmatch(value) and (value != "0" or (row_counts > row_counts[index] / 4).sum() == 1):
            condition = f"{sql.quote_identifier(column_name)} <> {sql.quote_literal(value)}"
            _logger.warning(
                "The %s %r has %s rows and is read as one %s. If it is a placeholder, give --row_filter=%s.",
                *(role, value, f"{row_counts[index]:,}", role, '"' + condition.replace('"', '\\"') + '"'),
            )
