"""Opens JSON and typed relations, such as Parquet and Arrow, as tables. Columns of objects are omitted."""

import collections
import contextlib
import functools
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from xsimgcl_tf.data.readers import sql, text
from xsimgcl_tf.data.readers.table import Table, build_select
from xsimgcl_tf.errors import InputError

_SAMPLE_OBJECT_COUNT = 2000
_OBJECT_TYPES = ("struct", "map", "union")
LIST_TYPES = ("list", "array")
# DuckDB refuses a whole file for one of these, which appear wherever text was truncated inside an emoji.
_LONE_SURROGATE = re.compile(r"\\u(?:d[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..\\u)d[c-f]..)", re.IGNORECASE)


@contextlib.contextmanager
def open_json(connection: sql.Connection, chunks: Iterator[str]) -> Iterator[Table | None]:
    """Yields the table of one object per line, or of one array of objects, or None if it has no rows."""
    with text.write_temporary_copy(_LONE_SURROGATE.sub(r"\\uffff", chunk) for chunk in chunks) as path:
        arguments = f"{sql.quote_path(path)}, format = 'auto', hive_partitioning = false"
        sample = connection.execute(f"FROM read_json_objects({arguments}) LIMIT {_SAMPLE_OBJECT_COUNT}").fetchall()
        yield _open_json_objects(arguments, [row[0] for row in sample]) if sample else None


def _open_json_objects(arguments: str, sample: list[str]) -> Table:
    types_by_key: dict[str, set[type]] = collections.defaultdict(set)
    for row in map(json.loads, sample):
        for key, value in row.items() if isinstance(row, dict) else ():
            types_by_key[key].add(type(value))
    keys = [key for key, types in types_by_key.items() if key and dict not in types]
    if not keys:
        raise InputError('No rows were found. Each must be a JSON object such as {"user": "a", "item": "b"}.')
    # Detected types would convert an id that resembles a date. Only 7.0 must be a number, so that it equals 7.
    sql_types = ["DOUBLE" if types_by_key[key] & {float, str, list} == {float} else "VARCHAR" for key in keys]

    def build_query(indices: Mapping[str, int]) -> str:
        # Declaring only the selected keys keeps wide objects cheap, and unused keys harmless.
        declared = ", ".join(
            f"{sql.quote_literal(keys[index])}: '{sql_types[index]}'" for index in set(indices.values())
        )
        source = f"read_json({arguments}, records = true, columns = {{{declared}}})"
        return build_select(list(map(sql.quote_identifier, keys)), source, indices)

    return Table("json", keys, build_query, frozenset(i for i, key in enumerate(keys) if list in types_by_key[key]))


def open_parquet(connection: sql.Connection, path: Path) -> Table:
    """Returns the table in the Parquet file `path`."""
    return _open_relation(connection, f"read_parquet({sql.quote_path(path)}, hive_partitioning = false)", "parquet")


def open_arrow(connection: sql.Connection, source: Any) -> Table:
    """Returns the table of any object that implements the Arrow PyCapsule stream interface."""
    connection.register("arrow_stream", source.__arrow_c_stream__())
    return _open_relation(connection, "arrow_stream", "arrow")


def _open_relation(connection: sql.Connection, source: str, file_format: str) -> Table:
    relation = connection.sql(f"FROM {source}")
    types = {name: kind.id for name, kind in zip(relation.columns, relation.types, strict=True)}
    names = [name for name in types if types[name] not in _OBJECT_TYPES]
    build_query = functools.partial(build_select, list(map(sql.quote_identifier, names)), source)
    return Table(
        file_format, names, build_query, frozenset(i for i, name in enumerate(names) if types[name] in LIST_TYPES)
    )
