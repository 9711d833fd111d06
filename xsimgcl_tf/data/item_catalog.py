"""Item metadata: names, text, categories, numbers and vectors."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.data.vocabulary import Vocabulary
from xsimgcl_tf.errors import InputError

ColumnKind = Literal["text", "category", "number", "boolean", "timestamp", "vector"]
STRING_KINDS = ("text", "category")
# Separates the labels of an item that is in several categories.
LABEL_SEPARATOR = "|"

_SQL_CONVERSIONS = {
    "text": "nullif({}::VARCHAR, '')",
    "category": "nullif({}::VARCHAR, '')",
    "number": "{}",
    "boolean": "{} = 1",
    "timestamp": "make_timestamp(({} * 1e6)::BIGINT)",
}


class CatalogColumn(NamedTuple):
    """One attribute of all items.

    Attributes:
        kind: The type of the attribute.
        values: For text and categories, `str` objects `[item_count]`, empty if missing. For numbers, booleans (0 or 1)
            and timestamps (seconds since 1970), float64 `[item_count]`, NaN if missing. For vectors, float32
            `[item_count, width]`, a row of NaN if missing.
    """

    kind: ColumnKind
    values: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ItemCatalog:
    """Attributes of items, which need not have any interaction. `len` is the number of items.

    Attributes:
        item_ids: The items. Every column is in this order.
        columns: The attributes, by column name, without the id column.
        id_column: The name of the id column.
        name_column: The key of `columns` that holds the display names, or None.
        dropped_row_counts: The number of source rows with no id (`missing_item`) or a repeated id (`repeated_item`).
    """

    item_ids: Vocabulary
    columns: Mapping[str, CatalogColumn]
    id_column: str = "item_id"
    name_column: str | None = None
    dropped_row_counts: Mapping[str, int] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.item_ids)

    def __repr__(self) -> str:
        kinds = ", ".join(f"{name!r} ({column.kind})" for name, column in list(self.columns.items())[:20])
        return f"ItemCatalog({len(self):,} items; {kinds})"

    @property
    def names(self) -> np.ndarray | None:
        """`str` objects `[item_count]`, empty for an item without a name, or None if there is no name column."""
        return None if self.name_column is None else self.columns[self.name_column].values

    def get_names(self, item_ids: Any) -> np.ndarray:
        """Returns the name of each of the flat `item_ids`, or the empty string if it has none or is unknown."""
        indices = self.item_ids.get_indices(item_ids)
        return (
            np.full(len(indices), "", object) if self.names is None else np.where(indices < 0, "", self.names[indices])
        )

    def filter_items(self, condition: str) -> np.ndarray:
        """Returns the ids of the items that satisfy `condition`, one SQL expression such as `stock > 0`.

        Missing values are NULL. Vector columns are not available, and neither is any file.

        Raises:
            InputError: `condition` is not a valid condition on the catalogue's columns.
        """
        # Serving without a filter should not wait for DuckDB to load.
        from xsimgcl_tf.data.readers import sql

        columns = {self.id_column: CatalogColumn("text", self.item_ids.ids), **self.columns}
        names = [name for name, column in columns.items() if column.kind != "vector"]
        referenced = {f"c{index}": names[index] for index in sql.find_referenced_columns(condition, names) or [0]}
        selected = ", ".join(
            f"{_SQL_CONVERSIONS[columns[name].kind].format(alias)} AS {sql.quote_identifier(name)}"
            for alias, name in referenced.items()
        )
        with sql.connect() as connection:
            connection.register("items", {alias: columns[name].values for alias, name in referenced.items()})
            mask = sql.evaluate_condition(connection, f"SELECT {selected} FROM items", condition, "item_filter", names)
        return self.item_ids.ids[mask]

    def compute_fingerprint(self) -> str:
        """Returns a SHA-256 of the ids and the columns, independent of the source's format and row order."""
        content, arrays = self.to_arrays()
        digest = hashlib.sha256(json.dumps([content["name_column"], content["column_kinds"]]).encode())
        for array in arrays.values():
            digest.update(hashlib.sha256(np.ascontiguousarray(array).data).digest())
        return digest.hexdigest()

    def to_arrays(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Returns the JSON content and the arrays, whose names start with `catalog_`, that `from_arrays` takes."""
        content = {
            "id_column": self.id_column,
            "name_column": self.name_column,
            "column_kinds": [[name, column.kind] for name, column in self.columns.items()],
            "dropped_row_counts": dict(self.dropped_row_counts),
        }
        arrays = {"catalog_item_ids": _pack_strings(self.item_ids.ids)}
        for index, (kind, values) in enumerate(self.columns.values()):
            arrays[f"catalog_column_{index}"] = _pack_strings(values) if kind in STRING_KINDS else values
        return content, arrays

    @classmethod
    def from_arrays(cls, content: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "ItemCatalog":
        """Restores the result of `to_arrays`. Entries with other names are ignored.

        Raises:
            InputError: An entry is missing, or has an invalid shape or type.
        """
        try:
            item_ids = Vocabulary.from_stored_ids(_unpack_strings(arrays["catalog_item_ids"]).tolist())
            columns = {}
            for index, (name, kind) in enumerate(content["column_kinds"]):
                values = arrays[f"catalog_column_{index}"]
                values = _unpack_strings(values) if kind in STRING_KINDS else values
                is_valid = kind in (*_SQL_CONVERSIONS, "vector") and (kind in STRING_KINDS or values.dtype.kind == "f")
                if not is_valid or values.ndim != 1 + (kind == "vector") or len(values) != len(item_ids):
                    raise ValueError(f"the column {name!r} has the wrong type or shape")
                columns[name] = CatalogColumn(kind, values)
            name_column = content["name_column"]
            if name_column is not None and columns[name_column].kind not in STRING_KINDS:
                raise ValueError("the names are not text")
            return cls(item_ids, columns, content["id_column"], name_column, content["dropped_row_counts"])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The stored item catalogue is incomplete or corrupt: {error}.") from None


def read_item_catalog(source: Any, settings: DataSettings | None = None) -> ItemCatalog:
    """Reads item metadata.

    Args:
        source: An `ItemCatalog`, or a path or table of any type that `Interactions.of` accepts. It may be the event
            log itself, in which case only the columns that describe the item are kept.
        settings: Its `item_metadata_column` names the id column. Its `item_column` and `encoding` are used where they
            fit, and all its format flags if `source` is `settings.dataset`.

    Raises:
        InputError: `source` is unreadable, or its id column is missing or ambiguous.
    """
    from xsimgcl_tf.data.readers.catalog import read_catalog

    return source if isinstance(source, ItemCatalog) else read_catalog(source, settings or DataSettings())


def _pack_strings(values: np.ndarray) -> np.ndarray:
    """Returns UTF-8 bytes with a NUL after each string. An array of `str` objects could only be stored with pickle."""
    return np.frombuffer("\0".join([*values.tolist(), ""]).encode(), dtype=np.uint8)


def _unpack_strings(array: np.ndarray) -> np.ndarray:
    return np.fromiter(array.tobytes().decode().split("\0")[:-1], dtype=object)
