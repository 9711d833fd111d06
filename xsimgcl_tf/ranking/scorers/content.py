"""Scores from the items' descriptions in the catalogue."""

import logging

import numpy as np

from xsimgcl_tf.backend import tf
from xsimgcl_tf.ranking.content.features import count_catalog_coverage, encode_columns
from xsimgcl_tf.ranking.content.tables import build_transfer_arrays, find_similar_descriptions, fit_content_model
from xsimgcl_tf.ranking.context import ScorerContext
from xsimgcl_tf.ranking.queries import Queries, Tensors
from xsimgcl_tf.ranking.scorers.base import Scorer, SparseScores
from xsimgcl_tf.storage import Arrays

_log = logging.getLogger(__name__)

# The weights from which a fit starts.
NEW_ITEM_WEIGHTS = {"new_history": 0.15, "new_item_knn": 0.2, "new_mixture": 1.1, "new_popularity": -0.2}
# With this `new_offset`, a new item is listed only if a filter leaves too few others.
HIDING_OFFSET = -1000.0
UNCALIBRATED_WEIGHTS = NEW_ITEM_WEIGHTS | {"new_offset": HIDING_OFFSET, "description": 6.0}
# Beyond this many new items for each known one, more of them do not get more of a list.
MAX_NEW_ITEM_RATIO = 0.25
# A query with no usable history has this length, so that descriptions outweigh the popularity that it falls back on.
_MIN_HISTORY_LENGTH = 0.03
# What a new item scores for such a query, apart from its description: below the popular items.
_FALLBACK_OFFSET = -3.0
# `rare_description` counts half for an item with this many users.
_RARE_DEGREE = 5
_SIMILARITY_SCALE = 10.0


class ContentScorer(Scorer):
    """Its scores are relative to each query's best known items. See `relative_scores`.

    The `new_*` features score the items that are only in the catalogue. `description` scores all items by their
    similarity to the entries whose purchases may not be used, which are new or have too few buyers. `rare_description`
    scores the known items with few users by their similarity to the other entries.
    """

    name = "content"
    feature_names = (*NEW_ITEM_WEIGHTS, "new_offset", "description", "rare_description")
    signal = "content"
    uses_recency = False

    @classmethod
    def build_arrays(cls, context: ScorerContext) -> Arrays:
        assert context.catalog is not None
        columns = encode_columns(context.catalog, context.catalog.item_ids.get_indices(context.item_ids.ids))
        model = fit_content_model(columns, context.interactions.matrix, len(context.item_ids))
        arrays = dict(zip(("similar_items", "similar_weights"), find_similar_descriptions(model), strict=True))
        if context.new_item_count:
            _log.info(
                "{new:,} items are only in the catalogue, {absent_from_catalog:,} are only in the log, and "
                "{without_description:,} of the catalogue's have no description. Column weights: {}.".format(
                    ", ".join(
                        f"{name!r} {share:.2f}" for name, share in model.parameters.compute_column_shares().items()
                    ),
                    **count_catalog_coverage(context.catalog, context.interactions.item_ids),
                )
            )
            arrays |= build_transfer_arrays(model, context.statistics.neighbours, context.settings.min_buyers)
        return arrays

    @classmethod
    def prepare_arrays(cls, arrays: Arrays, context: ScorerContext) -> Arrays:
        degrees = context.statistics.item_degrees.astype(np.float32)
        return {name: array for name, array in arrays.items() if not name.startswith("anchor_")} | {
            "is_known": context.pad_items(np.ones_like(degrees)),
            "rarities": context.pad_items(_RARE_DEGREE / (_RARE_DEGREE + degrees)),
        }

    @staticmethod
    def compute_scores(queries: Queries, tensors: Tensors, weights: Tensors) -> tf.Tensor:
        column_count, history_lengths = tensors["is_known"].shape[0], tf.stop_gradient(queries.history_lengths)
        zeros = scores = tf.zeros([tf.size(history_lengths), column_count])
        if "popularity" in tensors:
            known_count, new_count = tensors["history_vectors"].shape[0], tensors["popularity"].shape[0]
            features = compute_new_item_features(queries, tensors)
            offsets = weights.get("new_offset", 0.0 * history_lengths) - compute_crowding_penalty(
                new_count, known_count
            )
            logits = sum(
                (weights[name][:, None] * feature for name, feature in features.items() if name in weights),
                offsets[:, None] + tf.zeros([new_count]),
            )
            logits = tf.where(history_lengths[:, None] > 0, logits, _FALLBACK_OFFSET)
            scores = tf.pad(logits, [[0, 0], [known_count, column_count - known_count - new_count]])
        if "rare_description" in weights:
            coefficients = _SIMILARITY_SCALE * queries.compute_entry_shares()
            similarities = _gather_table_rows(queries, tensors, "similar", coefficients).add_to(zeros, queries)
            scores += weights["rare_description"][:, None] * tensors["rarities"] * tf.math.log1p(similarities)
        if "description" in weights:
            shares = queries.gather_by_entry(weights["description"] / (history_lengths + _MIN_HISTORY_LENGTH))
            coefficients = tf.where(queries.entry_weights > 0, 0.0, shares)
            scores = _gather_table_rows(queries, tensors, "similar", coefficients).add_to(scores, queries)
        return scores


def compute_new_item_features(queries: Queries, tensors: Tensors) -> dict[str, tf.Tensor]:
    """Returns `[query_count, new_count]` for each key of `NEW_ITEM_WEIGHTS`.

    Args:
        queries: The batch.
        tensors: The result of `build_transfer_arrays`.
    """
    zeros = tf.zeros([tf.size(queries.history_lengths), tensors["popularity"].shape[0]])
    shares = queries.entry_weights / queries.gather_by_entry(tf.maximum(queries.history_lengths, 1.0))

    history, item_knn = (
        _gather_table_rows(queries, tensors, table, shares).add_to(zeros, queries) for table in ("history", "neighbour")
    )
    vectors = queries.sum_by_query(_gather_entry_rows(queries, tensors["history_vectors"]) * shares[:, None])
    low_rank = tf.matmul(vectors, tensors["new_vectors"], transpose_b=True)
    # The factors, which were chosen on withheld training items, set where each logarithm stops being linear.
    return {
        "new_history": tf.math.log1p(tf.nn.relu(0.5 * history)),
        "new_item_knn": tf.math.log1p(tf.nn.relu(item_knn)),
        "new_mixture": tf.math.log1p(tf.nn.relu(0.5 * history + item_knn + 2.0 * low_rank)),
        "new_popularity": zeros + tensors["popularity"],
    }


def compute_crowding_penalty(new_count: int, known_count: int) -> float:
    """Returns what is subtracted from every new item's score if there are more than `MAX_NEW_ITEM_RATIO` allows."""
    return float(np.log(max(new_count / (MAX_NEW_ITEM_RATIO * known_count), 1.0)))


def interpolate_new_vectors(arrays: Arrays, known_vectors: np.ndarray) -> np.ndarray:
    """Returns `[new_count, width]` from the scorer's stored `arrays` and `known_vectors`, `[known_count, width]`."""
    vectors = np.zeros((len(arrays["anchor_items"]), known_vectors.shape[1]), np.float32)
    for items, weights in zip(arrays["anchor_items"].T, arrays["anchor_weights"].T, strict=True):
        vectors += known_vectors[items] * weights[:, None]
    return vectors


def _gather_entry_rows(queries: Queries, values: tf.Tensor) -> tf.Tensor:
    """An entry beyond `values` reads the last row. It is a new item or padding, so its coefficient is 0."""
    return tf.gather(values, tf.minimum(queries.entry_items, values.shape[0] - 1))


def _gather_table_rows(queries: Queries, tensors: Tensors, table: str, coefficients: tf.Tensor) -> SparseScores:
    items, weights = (_gather_entry_rows(queries, tensors[f"{table}_{field}"]) for field in ("items", "weights"))
    return SparseScores(tf.cast(items, tf.int32), weights * coefficients[:, None])
