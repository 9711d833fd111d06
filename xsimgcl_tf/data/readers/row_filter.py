"""Evaluates `--row_filter` on the columns of the source."""

import contextlib
from collections.abc import Collection

import numpy as np

from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.data.readers import sql
from xsimgcl_tf.data.readers.column_types import infer_column_type
from xsimgcl_tf.data.readers.rows import SourceRows
from xsimgcl_tf.data.readers.table import Table
from xsimgcl_tf.errors import InputError


def select_filter_columns(table: Table, settings: DataSettings) -> dict[str, int]:
    """Returns the indices of the columns that `settings.row_filter` may refer to, by alias."""
    return {f"filter_{index}": index for index in sql.find_referenced_columns(settings.row_filter or "", table.names)}


def evaluate_row_filter(connection: sql.Connection, rows: SourceRows, settings: DataSettings) -> np.ndarray:
    """Returns bool `[row_count]`: whether each row of `source_rows` satisfies `settings.row_filter`.

    Raises:
        InputError: The condition is invalid, or no row satisfies it.
    """
    if not (condition := settings.row_filter):
        return np.ones(rows.file_offsets[-1], dtype=bool)
    time_formats = {rows.column_indices.get("time_value"): settings.time_format}
    typed_expressions = {
        alias: infer_column_type(connection, rows, alias, time_formats.get(rows.column_indices[alias])).expression
        for alias in select_filter_columns(rows.table, settings)
    }

    def evaluate_with_text_columns(text_aliases: Collection[str]) -> np.ndarray:
        expressions = typed_expressions | {
            alias: sql.build_text_expression(connection, alias) for alias in text_aliases
        }
        selected = [
            f"{value} AS {sql.quote_identifier(rows.get_column_name(alias))}" for alias, value in expressions.items()
        ]
        query = f"SELECT {', '.join(selected) or 'NULL'} FROM source_rows"
        return sql.evaluate_condition(connection, query, condition, "row_filter", rows.table.names)

    try:
        row_mask = evaluate_with_text_columns([])
    except InputError:
        # A column of digits may be meant as text, as in `zip LIKE '9%'` or `user <> 'NULL'`.
        for text_aliases in (*([alias] for alias in typed_expressions), typed_expressions):
            with contextlib.suppress(InputError):
                row_mask = evaluate_with_text_columns(text_aliases)
                break
        else:
            raise
    if not row_mask.any():
        raise InputError(f"No row satisfies --row_filter={condition!r}. Change the condition.")
    return row_mask
