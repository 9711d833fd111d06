"""Opens a table, a view or a query in a SQLite or DuckDB file, read-only."""

import contextlib
import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from xsimgcl_tf.data.readers import sql, structured, text
from xsimgcl_tf.data.readers.table import Table
from xsimgcl_tf.errors import InputError

_BATCH_ROW_COUNT = 100_000


@contextlib.contextmanager
def open_duckdb(connection: sql.Connection, path: Path, table: str | None) -> Iterator[Table]:
    """Yields the rows of `table`, a name or a query. Neither the query nor a stored view can open another file."""
    with sql.connect() as database:
        database.execute(f"ATTACH {sql.quote_literal(str(path.absolute()))} AS source (READ_ONLY); USE source")
        sql.disable_file_access(database)
        names = [name for (name,) in database.execute("SHOW TABLES").fetchall()]
        query = _resolve_query(table, names)
        if [statement.type.name for statement in database.extract_statements(query)] != ["SELECT"]:
            raise InputError(f"--table={table!r} must be one SELECT statement.")
        yield structured.open_arrow(connection, database.sql(query))


@contextlib.contextmanager
def open_sqlite(connection: sql.Connection, path: Path, table: str | None) -> Iterator[Table]:
    """Yields the rows of `table`, a name or a query. Values are read as text, since SQLite's columns have no type."""
    with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
        database.execute("PRAGMA temp_store = MEMORY")
        catalog = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
        query = _resolve_query(table, [name for (name,) in database.execute(catalog)])
        names = [column[0] for column in database.execute(f"SELECT * FROM ({query}\n) LIMIT 0").description]

        # Batches are ranges of rowid, so a view or a query is first copied to a table that has one.
        stored_tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND sql NOT LIKE '%WITHOUT%ROWID%'"
        stored_names = [name for (name,) in database.execute(stored_tables) if query == _build_table_query(name)]

        def build_query(indices: Mapping[str, int]) -> str:
            columns = [sql.quote_identifier(names[index]) for index in indices.values()]
            if not stored_names:
                selected = ", ".join(dict.fromkeys(columns))
                database.execute(f"CREATE TEMP TABLE selected_rows AS SELECT {selected} FROM ({query}\n)")
            batches = _fetch_sqlite_batches(database, (*stored_names, "selected_rows")[0], columns)
            # As query parameters, the arrays would be parsed at planning time, which is several times slower.
            connection.register("sqlite_batches", dict(zip(indices, batches, strict=True)))
            values = (f"""unnest(from_json({alias}, '["VARCHAR"]')) AS {alias}""" for alias in indices)
            return f"SELECT {', '.join(values)} FROM sqlite_batches"

        yield Table("sqlite", names, build_query)


def _fetch_sqlite_batches(database: sqlite3.Connection, table: str, columns: Sequence[str]) -> np.ndarray:
    """Returns `[column_count, batch_count]` JSON arrays, which are much faster to fetch than a tuple per row."""
    # JSON cannot hold a BLOB, and every BLOB sorts after all other values.
    arrays = (f"json_group_array(CASE WHEN {name} >= x'' THEN lower(hex({name})) ELSE {name} END)" for name in columns)
    source = f"FROM {sql.quote_identifier(table)} WHERE _rowid_ >= ?"
    batch_query = f"SELECT {', '.join(arrays)} {source} AND _rowid_ <= ?"
    next_start_query = f"SELECT _rowid_ {source} ORDER BY _rowid_ LIMIT 1 OFFSET {_BATCH_ROW_COUNT}"
    database.text_factory = lambda value: value.decode(errors=text.ERROR_HANDLER)
    batches, start = [], -(2**63)
    while next_start := database.execute(next_start_query, (start,)).fetchone():
        batches.append(database.execute(batch_query, (start, next_start[0] - 1)).fetchone())
        start = next_start[0]
    batches.append(database.execute(batch_query, (start, 2**63 - 1)).fetchone())
    return np.array(batches, dtype=object).T.copy()


def _build_table_query(name: str) -> str:
    return f"SELECT * FROM {sql.quote_identifier(name)}"


def _resolve_query(table: str | None, names: Sequence[str]) -> str:
    if table is None and len(names) == 1:
        table = names[0]
    if table is not None and table.casefold() in map(str.casefold, names):
        return _build_table_query(table)
    if table is not None and re.match(r"\s*(select|with|from)\s", table, re.IGNORECASE):
        return table.rstrip("; \n")
    cause = f"This database has {len(names)} tables" if table is None else f"There is no table {table!r}"
    raise InputError(f"{cause}. Give --table=NAME or --table='SELECT ...'. The tables are {sql.format_names(names)}.")
