"""Item-kNN in which co-purchases select an item's neighbours, and the trained vectors weight them."""

import numpy as np

from xsimgcl_tf.backend import tf
from xsimgcl_tf.ranking.context import ScorerContext
from xsimgcl_tf.ranking.neighbours import Neighbours, normalize_neighbours
from xsimgcl_tf.ranking.queries import Queries, Tensors
from xsimgcl_tf.ranking.scorers.base import Scorer
from xsimgcl_tf.ranking.scorers.log_item_knn import compute_log_neighbour_scores
from xsimgcl_tf.storage import Arrays

_INVERSE_TEMPERATURE = 8.0
# The mean training pair has a sum of 1.
_SCORE_SCALE = 100.0
_ITEMS_PER_BLOCK = 128


class CosineItemKnnScorer(Scorer):
    """`log(1 + 100 · |H|^-½ Σ_H S[h, i])`, where `S[h, i] ∝ exp(8 · cos(h, i))` for the item-kNN neighbours i of h.

    The cosine with the mean of a long history is low for an item that is close to only a few of its items. This is not.
    """

    name = "cosine_item_knn"
    feature_names = ("cosine_item_knn",)
    signal = "collaborative"
    uses_recency = False
    uses_vectors = True

    @classmethod
    def build_arrays(cls, context: ScorerContext) -> Arrays:
        items, co_purchase_weights = context.statistics.neighbours
        unit_vectors, cosines = context.unit_item_vectors[: len(items)], np.empty_like(co_purchase_weights)
        for start in range(0, len(items), _ITEMS_PER_BLOCK):
            rows = slice(start, start + _ITEMS_PER_BLOCK)
            cosines[rows] = np.matmul(unit_vectors[items[rows]], unit_vectors[rows, :, None])[:, :, 0]
        weights = np.exp(_INVERSE_TEMPERATURE * (cosines - 1)) * (co_purchase_weights > 0)
        return {"weights": normalize_neighbours(context.interactions.matrix, Neighbours(items, weights)).weights}

    @classmethod
    def prepare_arrays(cls, arrays: Arrays, context: ScorerContext) -> Arrays:
        return context.neighbour_arrays | {"neighbour_weights": context.pad_items(arrays["weights"])}

    @staticmethod
    def compute_scores(queries: Queries, tensors: Tensors, weights: Tensors) -> tf.Tensor:
        return compute_log_neighbour_scores(queries, tensors, _SCORE_SCALE) * weights["cosine_item_knn"][:, None]
