"""Reads recommendation lists from a file, such as the output of `recommend` or of another system."""

import dataclasses
from pathlib import Path

import duckdb
import numpy as np

from xsimgcl_tf.data.vocabulary import Vocabulary
from xsimgcl_tf.errors import InputError

# `recommend` puts an apostrophe before text that a spreadsheet would run as a formula.
_ESCAPE_PREFIX = "'"


@dataclasses.dataclass(frozen=True, eq=False)
class StoredLists:
    """The rows of a file of lists, sorted by rank.

    Attributes:
        user_ids: The distinct users.
        item_ids: The distinct items.
        user_indices: `[row_count]`, indices into `user_ids`.
        item_indices: `[row_count]`, indices into `item_ids`.
    """

    user_ids: Vocabulary
    item_ids: Vocabulary
    user_indices: np.ndarray
    item_indices: np.ndarray

    def reindex_rows(self, user_ids: Vocabulary, item_ids: Vocabulary) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows' indices in other vocabularies, with -1 for an unknown id."""
        return (
            _find_indices(self.user_ids, user_ids)[self.user_indices],
            _find_indices(self.item_ids, item_ids)[self.item_indices],
        )


def read_stored_lists(path: str) -> StoredLists:
    """Reads a CSV or Parquet file with the columns `user_id`, `item_id` and optionally `rank`.

    Without `rank`, the order of the rows is the order of each list. An item that a list repeats counts once.

    Raises:
        InputError: The file is missing or empty, lacks a column, or has a row with no id or a rank that is no number.
    """
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"The file of lists {path} does not exist.")
    try:
        with duckdb.connect() as connection:
            if file.suffix.lower() == ".parquet":
                table = connection.read_parquet(str(file))
            else:
                table = connection.read_csv(str(file), header=True, all_varchar=True, quotechar='"', escapechar='"')
            column_names = [name.lower() for name in table.columns]
            if not {"user_id", "item_id"} <= set(column_names):
                raise InputError(
                    f"{path} must have the columns user_id, item_id and optionally rank, as recommend writes them. "
                    f"It has {', '.join(table.columns)[:200]}."
                )
            rank = "coalesce(rank::DOUBLE, 'nan')" if "rank" in column_names else "0::DOUBLE"
            columns = table.project(
                f"coalesce(user_id::VARCHAR, ''), coalesce(item_id::VARCHAR, ''), {rank}"
            ).fetchnumpy()
    except duckdb.Error as error:
        raise InputError(f"{path} cannot be read as a file of lists: {str(error).splitlines()[0]}") from None
    users, items, ranks = map(np.asarray, columns.values())
    if not len(ranks):
        raise InputError(f"The file of lists {path} has no rows.")
    (user_ids, user_indices), (item_ids, item_indices) = Vocabulary.encode(users), Vocabulary.encode(items)
    if (is_incomplete := (user_indices < 0) | (item_indices < 0) | np.isnan(ranks)).any():
        raise InputError(f"Row {is_incomplete.argmax() + 1} of {path} has no user_id, item_id or rank. Remove it.")
    order = np.argsort(ranks, kind="stable")
    pair_keys = user_indices[order].astype(np.int64) * len(item_ids) + item_indices[order]
    order = order[np.sort(np.unique(pair_keys, return_index=True)[1])]
    return StoredLists(user_ids, item_ids, user_indices[order], item_indices[order])


def _find_indices(ids: Vocabulary, vocabulary: Vocabulary) -> np.ndarray:
    indices = vocabulary.get_indices(ids.ids)
    unescaped_indices = vocabulary.get_indices([text.removeprefix(_ESCAPE_PREFIX) for text in ids.ids.tolist()])
    return np.where(indices >= 0, indices, unescaped_indices)
