"""Reads any tabular source into an `ItemCatalog`."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.data.item_catalog import ItemCatalog
from xsimgcl_tf.data.readers import columns, ids, sql
from xsimgcl_tf.data.readers.catalog_columns import is_name_column, read_attributes
from xsimgcl_tf.data.readers.delimited import CATALOG_FORMAT
from xsimgcl_tf.data.readers.rows import get_source_name, load_rows, translate_errors
from xsimgcl_tf.data.readers.table import Table
from xsimgcl_tf.errors import InputError

_logger = logging.getLogger(__name__)


def read_catalog(source: Any, settings: DataSettings) -> ItemCatalog:
    """Implements `read_item_catalog`."""
    source_name = get_source_name(source)
    is_dataset = isinstance(source, str | os.PathLike) and Path(source).absolute() == Path(settings.dataset).absolute()
    format_settings = (
        settings if is_dataset else DataSettings(encoding=settings.encoding, table=settings.item_metadata_table)
    )
    with sql.connect() as connection, translate_errors(source_name):
        rows = load_rows(
            connection,
            source,
            format_settings,
            is_header=lambda cells: bool(_find_id_columns(cells, settings)) or not re.search(r"\d", "".join(cells)),
            select_columns=lambda table: _select_columns(table, settings, is_dataset),
            expected_format=CATALOG_FORMAT,
        )
        if rows is None:
            raise InputError("There are no items. Rows with an item id and its attributes are required.")
        id_column = rows.get_column_name("item_value")
        item_ids, item_indices = ids.encode_id_column(connection, "item", id_column)
        if not len(item_ids):
            raise InputError(f"The id column {id_column!r} is empty. Give another --item_metadata_column.")
        rows = rows.select_rows(connection, item_indices >= 0)
        row_counts = {"missing_item": int((item_indices < 0).sum())}
        item_indices = item_indices[item_indices >= 0]
        row_counts["repeated_item"] = len(item_indices) - len(item_ids)

        event_indices = _find_event_columns(rows.table, settings, is_dataset) if row_counts["repeated_item"] else []
        excluded_indices = {*event_indices, rows.column_indices["item_value"]}
        aliases = [alias for alias, index in rows.column_indices.items() if index not in excluded_indices]
        attributes, name_column = read_attributes(connection, rows, aliases, item_indices, is_log=bool(event_indices))
        if not attributes:
            raise InputError(
                f"No column describes the items in {id_column!r}. Give a file with names or other attributes."
            )

    catalog = ItemCatalog(item_ids, attributes, id_column, name_column, {k: n for k, n in row_counts.items() if n})
    kinds = ", ".join(f"{name!r} ({column.kind})" for name, column in list(attributes.items())[:20])
    _logger.info(
        "%s: %s items; id = %r, name = %r; columns %s.", source_name, f"{len(catalog):,}", id_column, name_column, kinds
    )
    if catalog.dropped_row_counts:
        _logger.info(
            "%s rows of the catalogue have no id, and %s repeat one. A repeated item gets its %s value in each column.",
            *(f"{count:,}" for count in row_counts.values()),
            "most frequent" if event_indices else "last",
        )
    return catalog


def _find_id_columns(names: Sequence[str], settings: DataSettings) -> list[int]:
    for requested in (settings.item_metadata_column, settings.item_column):
        if requested and not requested.isdecimal() and (indices := columns.match_name(requested, names)):
            return indices
    candidates = columns.find_candidates("item", names)
    generic_ids = columns.match_name("id", names)
    # In `id,title` the id is `id`. In `id,sku` either could be the one that the log uses.
    has_only_names = generic_ids and all(is_name_column(names[index]) for index in candidates)
    return generic_ids if has_only_names else sorted(generic_ids + candidates)


def _select_columns(table: Table, settings: DataSettings, is_dataset: bool) -> dict[str, int]:
    names = table.names
    requested = settings.item_metadata_column or (settings.item_column if is_dataset else None)
    if requested:
        candidates = [columns.resolve_column("item_metadata_column", requested, names)]
    elif table.unnamed_rows is not None:
        candidates = [1 if is_dataset else 0]
    else:
        candidates = columns.find_candidates("item", names) if is_dataset else _find_id_columns(names, settings)
    if len(candidates) != 1:
        cause = f"could be {sql.format_names([names[i] for i in candidates], ' or ')}" if candidates else "is unclear"
        raise InputError(
            f"The item id column {cause}. Give --item_metadata_column. The columns are {sql.format_names(names)}."
        )
    # SQL identifiers ignore case, so the first of several names that differ only in case is kept.
    first_indices = {name.casefold(): index for index, name in reversed(list(enumerate(names))) if name}
    first_indices.pop(names[candidates[0]].casefold(), None)
    return {"item_value": candidates[0]} | {f"column_{index}": index for index in sorted(first_indices.values())}


def _find_event_columns(table: Table, settings: DataSettings, is_dataset: bool) -> list[int]:
    """Returns the columns that describe events or users, if `table` is an event log."""
    names = table.names
    if is_dataset and table.unnamed_rows is not None:
        return list(columns.choose_columns(names, settings, table.unnamed_rows).values())
    requested = columns.get_requested_columns(settings)
    indices = {
        role: [columns.resolve_column(f"{role}_column", requested[role], names)]
        if role in requested and (is_dataset or columns.match_name(requested[role], names))
        else columns.find_candidates(role, names)
        for role in columns.ROLES
        if role != "item"
    }
    if not indices["user"]:
        return []
    personal_indices = [index for index, name in enumerate(names) if columns.is_user_attribute(name)]
    return [index for role_indices in (*indices.values(), personal_indices) for index in role_indices]
