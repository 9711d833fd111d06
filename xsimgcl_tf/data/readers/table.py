"""The interface between the readers of each format and the code that interprets their columns."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence


@dataclasses.dataclass(frozen=True)
class Table:
    """A source whose column names are known, and whose rows have not been read yet.

    Attributes:
        file_format: A value of `--file_format`, or a name for another type of source.
        names: The column names as the user knows them.
        build_query: Takes column indices by alias, and returns the SQL that selects those columns in row order.
        list_column_indices: The columns whose values are lists.
        unnamed_rows: The first rows of a source that has no header, in which case `names` are numbers.
    """

    file_format: str
    names: Sequence[str]
    build_query: Callable[[Mapping[str, int]], str]
    list_column_indices: frozenset[int] = frozenset()
    unnamed_rows: Sequence[Sequence[str]] | None = None


def build_select(expressions: Sequence[str], source: str, indices: Mapping[str, int]) -> str:
    """Returns the query that selects `expressions[index] AS alias` from `source` for each entry of `indices`."""
    return f"SELECT {', '.join(f'{expressions[index]} AS {alias}' for alias, index in indices.items())} FROM {source}"
