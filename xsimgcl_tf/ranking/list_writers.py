"""Streams recommendation lists to CSV and Parquet."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from xsimgcl_tf import storage
from xsimgcl_tf.ranking.results import Recommendations
from xsimgcl_tf.tables import CsvWriter


def write_lists(parts: Iterable[Recommendations], path: Path, escape_formulas: bool) -> None:
    """Writes one or more parts atomically, as Parquet if `path` has that suffix and otherwise as CSV."""
    with storage.write_owned(path) as temporary_path:
        if path.suffix.lower() == ".parquet":
            _write_parquet(parts, temporary_path)
        else:
            with temporary_path.open("w", encoding="utf-8", newline="") as file:
                write_csv(parts, file, escape_formulas)


def write_csv(parts: Iterable[Recommendations], stream: TextIO, escape_formulas: bool) -> None:
    """Writes a header and one row for each listed item."""
    tables = (part.to_columns() for part in parts)
    first_table = next(tables)
    writer = CsvWriter(stream, list(first_table), escape_formulas=escape_formulas, float_format=".6g")
    for table in itertools.chain([first_table], tables):
        writer.write_columns(list(table.values()))


def _write_parquet(parts: Iterable[Recommendations], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    tables = (part.to_columns() for part in parts)
    first_table = next(tables)
    # The types are explicit because none can be inferred from an empty column of objects.
    schema = pa.schema(
        {
            name: "string" if each.dtype == object else pa.from_numpy_dtype(each.dtype)
            for name, each in first_table.items()
        }
    )
    with pq.ParquetWriter(path, schema) as writer:
        for table in itertools.chain([first_table], tables):
            writer.write_table(pa.table(table, schema))
