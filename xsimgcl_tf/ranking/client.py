"""The query and export methods of `Recommender`, in the user's own ids."""

import abc
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import numpy as np

from xsimgcl_tf import storage
from xsimgcl_tf.backend import tf
from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.config.ranking import MAX_K
from xsimgcl_tf.data.item_catalog import read_item_catalog
from xsimgcl_tf.data.vocabulary import convert_to_ids
from xsimgcl_tf.errors import InputError
from xsimgcl_tf.ranking import export, vector_export
from xsimgcl_tf.ranking.explanations import explain_lists, format_explanations
from xsimgcl_tf.ranking.id_lists import pad_rows
from xsimgcl_tf.ranking.ranker import QueryKind, Ranker
from xsimgcl_tf.ranking.request import RecommendationRequest
from xsimgcl_tf.ranking.results import Embeddings, Recommendations, SimilarUsers
from xsimgcl_tf.ranking.runtime import check_not_forked
from xsimgcl_tf.ranking.user_similarity import find_similar_users

if TYPE_CHECKING:
    from xsimgcl_tf.ranking.index import RankerIndex

# Bounds the lists and the padded inputs of one part of a stream.
_ENTRIES_PER_PART = 2**20


class ItemFilters(TypedDict, total=False):
    """Filters apply before the top-k. An item must pass all that are given.

    Attributes:
        include_items: The only item ids that may be listed: one list for all queries, or a list for each.
        exclude_items: Item ids that may not be listed, in the same form.
        item_filter: A SQL condition on the catalogue's columns, such as `stock > 0`.
    """

    include_items: Any
    exclude_items: Any
    item_filter: str | None


class QueryOptions(ItemFilters, total=False):
    """The options of a query for users.

    Attributes:
        include_seen: Whether items that the user already has may be listed.
        explain: Whether to fill in `Recommendations.explanations`.
    """

    include_seen: bool
    explain: bool


class RankerClient(abc.ABC):
    """Every method raises `InputError` for an invalid argument, and may be called from several threads."""

    @property
    @abc.abstractmethod
    def ranker(self) -> Ranker:
        """The ranker that answers."""

    @property
    def user_embeddings(self) -> Embeddings:
        """The users' ids and vectors, `[user_count, width]`."""
        return Embeddings(self.ranker.user_ids.ids, self.ranker.trained_model.user_vectors.copy())

    @property
    def item_embeddings(self) -> Embeddings:
        """The items' ids and vectors, trained items first. See `Ranker.scaled_item_vectors`."""
        return Embeddings(self.ranker.item_ids.ids, self.ranker.scaled_item_vectors.copy())

    def recommend(
        self, user_ids: Any, k: int = 10, *, histories: Iterable[Any] | None = None, **options: Unpack[QueryOptions]
    ) -> Recommendations:
        """Lists the best items for each user.

        Args:
            user_ids: `[query_count]` ids.
            k: The list length.
            histories: For each user, the item ids of the events since training, latest last.
            options: See `QueryOptions` and `ItemFilters`.

        Returns:
            `[query_count, k]` lists. A user who is unknown and has no history gets popular items.
        """
        return Recommendations.concatenate(
            [part for _, part in self.stream(user_ids, k, histories=histories, **options)]
        )

    def stream(
        self,
        user_ids: Any = None,
        k: int = 10,
        *,
        histories: Iterable[Any] | None = None,
        **options: Unpack[QueryOptions],
    ) -> Iterator[tuple[np.ndarray, Recommendations]]:
        """`recommend` in parts of bounded size, each with its users' ids. By default it covers every user."""
        ranker = self.ranker
        ids = ranker.user_ids.ids if user_ids is None else convert_to_ids(user_ids)
        history_rows = None if histories is None else ranker.item_list_encoder.encode_histories(histories)
        if history_rows is not None and len(history_rows) != len(ids):
            raise InputError(f"histories has {len(history_rows)} lists for {len(ids)} users. Give one for each user.")
        kind: QueryKind = "users" if histories is None else "histories"
        parts = _answer_in_parts(
            ranker, kind, "user_id", ids, ranker.user_ids.get_indices(ids), history_rows, k, options
        )
        return ((np.asarray(part.query_ids), part) for part in parts)

    def recommend_from_history(
        self, histories: Iterable[Any], k: int = 10, **options: Unpack[QueryOptions]
    ) -> Recommendations:
        """`recommend` for guests. Each of `histories` is a list of item ids, latest last."""
        rows = self.ranker.item_list_encoder.encode_histories(histories)
        guests = np.full(len(rows), -1, np.int32)
        parts = _answer_in_parts(
            self.ranker, "histories", "history_index", np.arange(len(rows)), guests, rows, k, options
        )
        return Recommendations.concatenate(list(parts))

    def similar_items(self, item_ids: Any, k: int = 10, **filters: Unpack[ItemFilters]) -> Recommendations:
        """Lists the other items that are most similar to each of `item_ids`. See `ItemFilters` for `filters`."""
        ids = convert_to_ids(item_ids)
        rows, guests = list(self.ranker.item_ids.get_indices(ids)[:, None]), np.full(len(ids), -1, np.int32)
        parts = _answer_in_parts(self.ranker, "items", "similar_to", ids, guests, rows, k, filters)
        return Recommendations.concatenate(list(parts))

    def similar_users(self, user_ids: Any, k: int = 10) -> SimilarUsers:
        """Lists the other users whose vectors have the highest cosine with those of `user_ids`."""
        vocabulary = self.ranker.user_ids
        user_indices = vocabulary.get_indices(user_ids)
        scores, neighbours = find_similar_users(self.ranker.context, user_indices, validate_k(k))
        return SimilarUsers(_gather_strings(vocabulary.ids, neighbours), scores, user_indices >= 0)

    def derive_client(self, item_metadata: Any = None, min_buyers: int | None = None, **reading: Any) -> "RankerClient":
        """Returns an object with the same query and export methods, and another catalogue or minimum of buyers.

        Args:
            item_metadata: A newer catalogue, as a path or a table.
            min_buyers: See `--min_buyers`.
            reading: Flags that say how to read the catalogue, such as `item_metadata_column`.
        """
        catalog = None if item_metadata is None else read_item_catalog(item_metadata, DataSettings(**reading))
        return StaticRankerClient(self.ranker.replace_inputs(catalog, min_buyers))

    def build_index(self, k: int = 10, include_seen: bool = False) -> "RankerIndex":
        """Returns a TFRS `TopK` layer that lists item ids, for vectors or for indices into `user_embeddings.ids`."""
        from xsimgcl_tf.ranking.index import RankerIndex

        check_not_forked()
        ids, vectors = self.item_embeddings
        index = RankerIndex(self.ranker, validate_k(k), include_seen, returns_ids=True)
        return index.index(vectors, tf.constant(ids, tf.string))

    def export_saved_model(self, directory: str | os.PathLike[str], public: bool = False) -> Path:
        """Writes a SavedModel and returns its path. A `public` one holds no user ids, vectors or histories.

        Like the other exports, it replaces `directory` only if that is an unchanged earlier export.
        """
        export.check_load_path(Path(directory))
        with storage.write_owned(Path(directory)) as temporary_path:
            export.write_saved_model(self.ranker, temporary_path, public)
        return Path(directory)

    def publish(self, model_base_path: str | os.PathLike[str], public: bool = False) -> Path:
        """Adds a SavedModel to a server's model directory as its next version, atomically, and returns its path."""
        return export.publish_saved_model(self.ranker, Path(model_base_path), public)

    def export_vectors(self, directory: str | os.PathLike[str], public: bool = False) -> Path:
        """Writes ids, names and vectors as Parquet. `public` leaves out the users, and the items with few buyers."""
        with storage.write_owned(Path(directory)) as temporary_path:
            vector_export.write_vectors(self.ranker, temporary_path, public)
        return Path(directory)

    def export_projector(self, directory: str | os.PathLike[str], public: bool = False) -> Path:
        """Writes the item vectors and their names as a log directory for TensorBoard's projector."""
        with storage.write_owned(Path(directory)) as temporary_path:
            vector_export.write_projector(self.ranker, temporary_path, public)
        return Path(directory)


class StaticRankerClient(RankerClient):
    """A client of one given ranker."""

    def __init__(self, ranker: Ranker) -> None:
        self._ranker = ranker

    @property
    def ranker(self) -> Ranker:
        return self._ranker


def validate_k(k: Any) -> int:
    """Returns `k` as an int, or raises `InputError` if it is not a valid list length."""
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or not 1 <= k <= MAX_K:
        raise InputError(f"k must be an integer from 1 to {MAX_K:,}, not {k!r}.")
    return int(k)


def _answer_in_parts(
    ranker: Ranker,
    kind: QueryKind,
    query_name: str,
    query_ids: np.ndarray,
    user_indices: np.ndarray,
    histories: list[np.ndarray] | None,
    k: int,
    options: Any,
) -> Iterator[Recommendations]:
    """Validates the arguments at once, and ranks each part when the iterator reaches it."""
    option_names = (ItemFilters if kind == "items" else QueryOptions).__annotations__
    if unknown_names := options.keys() - option_names.keys():
        raise InputError(f"There is no option {min(unknown_names)}. The options are: {', '.join(option_names)}.")
    k, filter_arguments = validate_k(k), map(options.get, ItemFilters.__annotations__)
    item_lists = (histories, *ranker.item_list_encoder.encode_filters(len(query_ids), *filter_arguments))
    longest = max((len(row) for rows in item_lists if rows and len(rows) > 1 for row in rows), default=0)
    part_size = max(_ENTRIES_PER_PART // max(k, longest), 1)

    def answer_part(rows: slice) -> Recommendations:
        request = RecommendationRequest(
            user_indices[rows],
            np.full(len(user_indices[rows]), bool(options.get("include_seen"))),
            *(each if each is None else pad_rows(each if len(each) == 1 else each[rows]) for each in item_lists),
        )
        scores, items = ranker.get_engine(kind).rank(request, k)
        known = request.user_indices >= 0
        if request.histories is not None:
            known |= (request.histories >= 0).any(axis=1)
        lists = Recommendations(_gather_strings(ranker.item_ids.ids, items), scores, known)
        lists.query_name, lists.query_ids = query_name, query_ids[rows]
        if ranker.context.item_names is not None:
            lists.item_names = _gather_strings(ranker.context.item_names, items)
        if options.get("explain"):
            explanations = explain_lists(ranker, request, items)
            lists.explanations = format_explanations(ranker, explanations)
            lists.explanation_item_ids = _gather_strings(ranker.item_ids.ids, explanations.history_items)
        return lists

    return (answer_part(slice(start, start + part_size)) for start in range(0, max(len(query_ids), 1), part_size))


def _gather_strings(strings: np.ndarray, indices: np.ndarray) -> np.ndarray:
    gathered = strings[indices]
    gathered[indices < 0] = ""
    return gathered
