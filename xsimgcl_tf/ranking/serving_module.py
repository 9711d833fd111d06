"""The signatures of the SavedModel: from ids to lists, in TensorFlow's own ops and without XLA."""

import numpy as np

from xsimgcl_tf.backend import tf
from xsimgcl_tf.config.ranking import MAX_K
from xsimgcl_tf.data.vocabulary import FLOAT_ID_PATTERN
from xsimgcl_tf.ranking.program import ScoringProgram
from xsimgcl_tf.ranking.ranker import QueryKind, Ranker
from xsimgcl_tf.ranking.request import RecommendationRequest
from xsimgcl_tf.ranking.scoring import rank_request, rank_request_in_parts

Outputs = dict[str, tf.Tensor]

# An unknown rank accepts both a scalar and one value for each row, which a server's batching needs.
_K = tf.TensorSpec(None, tf.int32, "k")
_USER_IDS, _ITEM_IDS = (tf.TensorSpec([None], tf.string, name) for name in ("user_id", "item_id"))
_ITEM_LISTS, _HISTORIES, _INCLUDED, _EXCLUDED = (
    tf.TensorSpec([None, None], tf.string, name) for name in ("item_id", "history", "include_items", "exclude_items")
)
_PADDING, _UNKNOWN = -1, -2


class ServingModule(tf.Module):
    """Each signature returns `item_id` and `score`, `[b, max(k)]`, and `known`, `[b]`.

    Args:
        ranker: What to serve.
        public: Whether to leave out all users' ids, vectors and histories.
    """

    def __init__(self, ranker: Ranker, public: bool = False) -> None:
        super().__init__()
        kinds: tuple[QueryKind, ...] = ("users", "histories", "items")
        programs = [ranker.build_program(kind) for kind in kinds]
        arrays = {id(array): (name, array) for each in programs for name, array in _list_arrays(each)}
        self._variables = [
            tf.Variable(_remove_user_data(name, array, ranker) if public else array, trainable=False)
            for name, array in arrays.values()
        ]
        variables_by_id = dict(zip(arrays, self._variables, strict=True))
        programs_by_kind = dict(zip(kinds, programs, strict=True))

        def rank(kind: QueryKind, request: RecommendationRequest, k: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            plan, program_arrays = programs_by_kind[kind]
            # A gather from a variable itself would make every later read of that variable a copy.
            tensors = tf.nest.map_structure(lambda array: variables_by_id[id(array)].value(), program_arrays)
            if kind != "users":
                return rank_request_in_parts(plan, tensors, request, k)
            # The loop over parts is a tenth of one user's latency. Bypassing it costs one more trace at export.
            return tf.cond(
                tf.size(request.user_indices) == 1,
                lambda: rank_request(plan, tensors, request, k),
                lambda: rank_request_in_parts(plan, tensors, request, k),
            )

        self._rank = rank
        self._item_count = len(ranker.item_ids)
        self._user_table = _build_id_table(ranker.user_ids.ids[: 0 if public else None])
        self._item_table = _build_id_table(ranker.item_ids.ids)
        self._item_ids = tf.Variable(tf.constant(np.append("", ranker.item_ids.ids), tf.string), trainable=False)

    def get_signatures(self) -> dict[str, tf.types.experimental.PolymorphicFunction]:
        """Returns the signatures by name."""
        return {
            "serving_default": self.recommend,
            "from_history": self.from_history,
            "similar_items": self.similar_items,
            "recommend": self.recommend_with_options,
            "filtered_similar_items": self.filtered_similar_items,
        }

    @tf.function(input_signature=[_USER_IDS, _K], autograph=False)
    def recommend(self, user_id: tf.Tensor, k: tf.Tensor) -> Outputs:
        """Lists the best items that each user has not seen."""
        users = tf.maximum(_look_up_ids(self._user_table, user_id), _PADDING)
        return self._answer("users", RecommendationRequest(users, tf.zeros_like(users, tf.bool)), k)

    @tf.function(input_signature=[_ITEM_LISTS, _K], autograph=False)
    def from_history(self, item_id: tf.Tensor, k: tf.Tensor) -> Outputs:
        """Lists the best items for guests, who are given by their items, latest last."""
        return self._answer("histories", self._build_guest_request(item_id), k)

    @tf.function(input_signature=[_ITEM_IDS, _K], autograph=False)
    def similar_items(self, item_id: tf.Tensor, k: tf.Tensor) -> Outputs:
        """Lists the other items that are most similar to each item."""
        return self._answer("items", self._build_guest_request(item_id[:, None]), k)

    @tf.function(input_signature=[_ITEM_IDS, _INCLUDED, _EXCLUDED, _K], autograph=False)
    def filtered_similar_items(
        self, item_id: tf.Tensor, include_items: tf.Tensor, exclude_items: tf.Tensor, k: tf.Tensor
    ) -> Outputs:
        """`similar_items` with filters."""
        request = self._add_filters(self._build_guest_request(item_id[:, None]), include_items, exclude_items)
        return self._answer("items", request, k)

    @tf.function(
        input_signature=[
            _USER_IDS,
            _HISTORIES,
            _INCLUDED,
            _EXCLUDED,
            tf.TensorSpec([None], tf.bool, "include_seen"),
            _K,
        ],
        autograph=False,
    )
    def recommend_with_options(
        self,
        user_id: tf.Tensor,
        history: tf.Tensor,
        include_items: tf.Tensor,
        exclude_items: tf.Tensor,
        include_seen: tf.Tensor,
        k: tf.Tensor,
    ) -> Outputs:
        """Lists the best items for users or guests, with their events since training, and with filters."""
        users = tf.maximum(_look_up_ids(self._user_table, user_id), _PADDING)
        request = RecommendationRequest(users, include_seen, _look_up_ids(self._item_table, history))
        return self._answer("histories", self._add_filters(request, include_items, exclude_items), k)

    def _build_guest_request(self, item_ids: tf.Tensor) -> RecommendationRequest:
        shape = tf.shape(item_ids)[:1]
        return RecommendationRequest(
            tf.fill(shape, -1), tf.fill(shape, False), _look_up_ids(self._item_table, item_ids)
        )

    def _add_filters(
        self, request: RecommendationRequest, included_ids: tf.Tensor, excluded_ids: tf.Tensor
    ) -> RecommendationRequest:
        included, excluded = (_look_up_ids(self._item_table, ids) for ids in (included_ids, excluded_ids))
        return request._replace(
            included_items=tf.where(included == _UNKNOWN, self._item_count, included), excluded_items=excluded
        )

    def _answer(self, kind: QueryKind, request: RecommendationRequest, k: tf.Tensor) -> Outputs:
        row_counts = tf.stack([tf.shape(field)[0] for field in request if field is not None])
        k = tf.reshape(k, [-1, 1])
        has_equal_rows = tf.reduce_all(row_counts == row_counts[0]) & (
            (tf.size(k) == 1) | (tf.size(k) == row_counts[0])
        )
        # A server merges the requests of several clients, so one row's invalid k must not fail the other rows.
        k = tf.where(k <= MAX_K, k, 0)
        has_valid_k = tf.reduce_any(k >= 1) | (tf.size(k) == 0)
        checks = [
            tf.debugging.Assert(has_equal_rows, ["Every input must have the same number of rows, not", row_counts]),
            tf.debugging.Assert(has_valid_k, [f"k must be 1 to {MAX_K}."]),
        ]
        with tf.control_dependencies(checks):
            max_k = tf.maximum(tf.reduce_max(k), 1)
            request = request._replace(user_indices=tf.identity(request.user_indices))
        scores, items = self._rank(kind, request, max_k)
        is_requested = tf.range(max_k) < k
        known = request.user_indices >= 0
        if request.histories is not None:
            known |= tf.reduce_any(request.histories >= 0, axis=1)
        return {
            "item_id": tf.gather(self._item_ids, tf.where(is_requested, items + 1, 0)),
            "score": tf.where(is_requested, scores, tf.float32.min),
            "known": known,
        }


def _list_arrays(program: ScoringProgram) -> list[tuple[str, np.ndarray]]:
    return [(name, array) for group in program.arrays.values() for name, array in group.items()]


def _remove_user_data(name: str, array: np.ndarray, ranker: Ranker) -> np.ndarray:
    """Returns what a public export holds in place of `array`. No query to it reads the parts that are removed."""
    if name.startswith("pair_") or name in ("user_vectors", "history_starts", "dislike_starts"):
        return np.zeros((2, *array.shape[1:]), array.dtype)
    if name in ("neighbour_items", "neighbour_weights", "history_vectors"):
        # The neighbours of an item with one buyer are that buyer's history.
        return array * ranker.context.has_enough_buyers[: len(array), None].astype(array.dtype)
    return array


def _build_id_table(ids: np.ndarray) -> tf.lookup.experimental.MutableHashTable:
    """Maps `ids` to indices. It also maps the other spelling of an integer id, as `Vocabulary.get_indices` does."""
    # This table is saved with the variables. A static one would be a constant of the graph, which is limited to 2 GB.
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, default_value=_UNKNOWN)
    keys, indices = tf.constant(ids, tf.string, [len(ids)]), tf.range(len(ids), dtype=tf.int64)
    table.insert(_convert_to_integer_spelling(keys), indices)
    table.insert(keys, indices)
    table.insert([""], tf.constant([_PADDING], tf.int64))
    return table


def _look_up_ids(table: tf.lookup.experimental.MutableHashTable, ids: tf.Tensor) -> tf.Tensor:
    """Returns int32 indices in the shape of `ids`, with `_PADDING` for `""` and `_UNKNOWN` for an unknown id."""
    indices = tf.ensure_shape(table.lookup(ids), ids.shape)
    unknown_positions = tf.where(indices == _UNKNOWN)
    retried = table.lookup(_convert_to_integer_spelling(tf.gather_nd(ids, unknown_positions)))
    return tf.cast(tf.tensor_scatter_nd_update(indices, unknown_positions, tf.ensure_shape(retried, [None])), tf.int32)


def _convert_to_integer_spelling(ids: tf.Tensor) -> tf.Tensor:
    return tf.strings.regex_replace(ids, f"^{FLOAT_ID_PATTERN}$", r"\1")
