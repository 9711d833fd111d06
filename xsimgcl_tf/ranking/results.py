"""What the query methods return."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xsimgcl_tf.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_LIST_ATTRIBUTES = ("query_ids", "item_names", "explanations", "explanation_item_ids")


class _Lists(NamedTuple):
    item_ids: np.ndarray
    scores: np.ndarray
    known: np.ndarray


class Recommendations(_Lists):
    """One list for each query. It unpacks as `item_ids, scores, known`.

    Attributes:
        item_ids: `[query_count, k]` of `str`, best first. A list that runs out is padded with `""`.
        scores: float32 `[query_count, k]`.
        known: bool `[query_count]`: whether any id of the query is known. If not, the list holds popular items.
        query_name: The column name of `query_ids`: `user_id`, `history_index` or `similar_to`.
        query_ids: `[query_count]`: what each list is for.
        item_names: `[query_count, k]` if the catalogue has names. An item with no name has `""`.
        explanations: `[query_count, k]` of `str`, if they were requested.
        explanation_item_ids: `[query_count, k, 3]`: the history items that `explanations` names, padded with `""`.
    """

    query_name: str = "user_id"
    query_ids: np.ndarray | None = None
    item_names: np.ndarray | None = None
    explanations: np.ndarray | None = None
    explanation_item_ids: np.ndarray | None = None

    @classmethod
    def concatenate(cls, parts: Sequence["Recommendations"]) -> "Recommendations":
        """Joins the lists of `parts`, which have the same k and the same attributes."""
        if len(parts) == 1:
            return parts[0]
        joined = cls(*map(np.concatenate, zip(*parts, strict=True)))
        joined.query_name = parts[0].query_name
        for name in _LIST_ATTRIBUTES:
            if getattr(parts[0], name) is not None:
                setattr(joined, name, np.concatenate([getattr(part, name) for part in parts]))
        return joined

    def to_columns(self) -> dict[str, np.ndarray]:
        """Returns a table with one row for each listed item, and none for padding."""
        rows, positions = np.nonzero(self.item_ids != "")
        columns = {
            self.query_name: rows if self.query_ids is None else self.query_ids[rows],
            "rank": positions + 1,
            "item_id": self.item_ids[rows, positions],
            "score": self.scores[rows, positions],
            "known": self.known[rows],
        }
        optional_columns = {"item_name": self.item_names, "explanation": self.explanations}
        return columns | {name: each[rows, positions] for name, each in optional_columns.items() if each is not None}

    def to_dataframe(self) -> "pd.DataFrame":
        """Returns `to_columns` as a pandas DataFrame, or raises `InputError` if pandas is not installed."""
        try:
            import pandas as pd
        except ImportError:
            raise InputError("`to_dataframe` needs pandas. Run `pip install pandas`, or use `to_columns`.") from None
        return pd.DataFrame(self.to_columns())


class SimilarUsers(NamedTuple):
    """`user_ids` and cosine `scores`, `[query_count, k]`, and `known`. An unknown user's list is empty."""

    user_ids: np.ndarray
    scores: np.ndarray
    known: np.ndarray


class Embeddings(NamedTuple):
    """`vectors[n]` belongs to `ids[n]`."""

    ids: np.ndarray
    vectors: np.ndarray
