"""Opens Python objects as tables. No data frame library is imported."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from xsimgcl_tf.data.readers import sql, structured
from xsimgcl_tf.data.readers.table import Table
from xsimgcl_tf.data.vocabulary import convert_to_column, convert_to_ids
from xsimgcl_tf.errors import InputError

_SAMPLE_ROW_COUNT = 1000
_BATCH_SIZE = 1 << 16
_ID_ALIASES = {"user_value": "user", "item_value": "item"}


def open_object(connection: sql.Connection, source: Any) -> Table:
    """Opens a data frame, an Arrow-compatible table, a dict of columns, a list of rows or a `tf.data.Dataset`.

    Raises:
        InputError: `source` is none of these, or its rows or columns differ in length.
    """
    # pandas exports Arrow only through pyarrow, and then refuses a whole frame for one unused column of mixed types.
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return _open_columns(connection, list(source.columns), lambda indices: [source.iloc[:, i] for i in indices])
    if hasattr(source, "__arrow_c_stream__"):
        return structured.open_arrow(connection, source)
    if hasattr(source, "element_spec") and hasattr(source, "as_numpy_iterator"):
        return _open_dataset(connection, source)
    if isinstance(source, Mapping):
        return _open_mapping(connection, source)
    if isinstance(source, list):
        return _open_rows(connection, source)
    raise InputError(
        f"Cannot read an object of type {type(source).__name__}. Give a path, a data frame, an Arrow-compatible table, "
        "a list of rows, a tf.data.Dataset, a SciPy sparse matrix or a tuple (user_ids, item_ids)."
    )


def _open_mapping(connection: sql.Connection, columns: Mapping[Any, Any]) -> Table:
    values = list(columns.values())
    return _open_columns(connection, list(columns), lambda indices: [values[index] for index in indices])


def _open_rows(connection: sql.Connection, rows: list[Any]) -> Table:
    if not rows:
        raise InputError("The list has no rows.")
    if all(isinstance(row, Mapping) for row in rows):
        keys = list(dict.fromkeys(key for row in rows for key in row))
        return _open_columns(connection, keys, lambda indices: [[row.get(keys[i]) for row in rows] for i in indices])
    if any(isinstance(row, str | bytes | Mapping) or not hasattr(row, "__len__") for row in rows):
        raise InputError("Each row must be a tuple such as (user_id, item_id), or each must be a dict.")
    if len(widths := set(map(len, rows))) > 1:
        raise InputError(
            f"The rows have between {min(widths)} and {max(widths)} values. Give all rows the same length."
        )
    if len(rows) < len(rows[0]) > 4 and not hasattr(rows[0], "_fields"):
        raise InputError("This list seems to hold columns, not rows. Give columns as a tuple (user_ids, item_ids).")
    labels = getattr(rows[0], "_fields", range(len(rows[0])))
    return _open_columns(connection, labels, lambda indices: [[row[index] for row in rows] for index in indices])


def _open_dataset(connection: sql.Connection, dataset: Any) -> Table:
    """Elements are dicts or tuples of scalars, or batches of them."""
    spec = dataset.element_spec
    if not isinstance(spec, Mapping | tuple):
        raise InputError('Each element of the tf.data.Dataset must be (user, item) or {"user": ..., "item": ...}.')
    if dataset.cardinality() == -1:
        raise InputError("The tf.data.Dataset is infinite. Remove its call to repeat().")
    keys = list(spec) if isinstance(spec, Mapping) else list(range(len(spec)))

    features = spec.values() if isinstance(spec, Mapping) else spec
    # Batching comes first, since `map` has a high cost per element.
    if any(getattr(feature, "shape", None) is not None and feature.shape.rank == 0 for feature in features):
        dataset = dataset.ragged_batch(_BATCH_SIZE)

    def get_columns(indices: Sequence[int]) -> list[np.ndarray]:
        def select_features(*element: Any) -> tuple[Any, ...]:
            values = element[0] if len(element) == 1 else element
            return tuple(values[keys[index]] for index in indices)

        selected = dataset.map(select_features)
        batches = list(selected.as_numpy_iterator())
        if not batches:
            raise InputError("The tf.data.Dataset has no elements.")
        # `np.hstack` also accepts scalars, which a dataset of unknown rank may yield.
        join: Any = np.concatenate if np.ndim(batches[0][0]) else np.hstack
        columns = [join(parts) for parts in zip(*batches, strict=True)]
        return [column if column.ndim == 1 else np.fromiter(column, dtype=object) for column in columns]

    # A tuple is read once, although its first rows are needed to detect its columns.
    if not isinstance(spec, Mapping):
        return _open_mapping(connection, dict(zip(getattr(spec, "_fields", keys), get_columns(keys), strict=True)))
    return _open_columns(connection, keys, get_columns)


def _open_columns(
    connection: sql.Connection, labels: Sequence[Any], get_columns: Callable[[Sequence[int]], list[Any]]
) -> Table:
    """`get_columns` returns the columns at the given indices, so that unused columns are never converted."""
    names = list(map(str, labels))
    unnamed_rows = None
    if names == [str(index) for index in range(len(names))]:
        samples = [convert_to_column(column[:_SAMPLE_ROW_COUNT], "values") for column in get_columns(range(len(names)))]
        unnamed_rows = [[_convert_to_text(value) or "" for value in row] for row in zip(*samples, strict=False)]

    def build_query(indices: Mapping[str, int]) -> str:
        columns = dict(zip(indices, get_columns(list(indices.values())), strict=True))
        queries, lengths = [], {}
        for alias, column in columns.items():
            name = names[indices[alias]]
            scannable, lengths[name] = _convert_column(column, name, _ID_ALIASES.get(alias))
            connection.register(f"{alias}_column", scannable)
            queries.append(f"(SELECT #1 AS {alias} FROM {alias}_column)")
        if len(set(lengths.values())) > 1:
            counts = ", ".join(f"{length:,} in {name!r}" for name, length in lengths.items())
            raise InputError(f"The columns differ in length: {counts}. Give one value of each per interaction.")
        return f"FROM {' POSITIONAL JOIN '.join(queries)}"

    return Table("object", names, build_query, unnamed_rows=unnamed_rows)


def _convert_column(column: Any, name: str, id_role: str | None) -> tuple[Any, int]:
    """Returns an object that DuckDB can scan as one column of one type, and its length."""
    if hasattr(column, "iloc") and hasattr(column, "to_frame") and column.dtype != object:
        return column.to_frame("value"), len(column)
    array = convert_to_column(column, f"{name} values")
    if array.dtype.kind == "M":
        array = array.astype("datetime64[us]")
    elif array.dtype.kind not in "biuf":
        array = _convert_objects(array.astype(object), id_role)
    return {"value": array}, len(array)


def _convert_objects(array: np.ndarray, id_role: str | None) -> np.ndarray:
    types = set(map(type, array))
    if types in ({str}, {bytes}):
        return array
    if id_role:
        return convert_to_ids(array, id_role)
    if all(issubclass(kind, numbers.Real) for kind in types):
        return np.array(array.tolist())
    return np.fromiter(map(_convert_to_text, array), dtype=object)


def _convert_to_text(value: Any) -> str | None:
    if hasattr(value, "__array__") and not isinstance(value, np.datetime64):
        value = np.asarray(value).tolist()
    return value.decode(errors="replace") if isinstance(value, bytes) else None if value is None else str(value)
