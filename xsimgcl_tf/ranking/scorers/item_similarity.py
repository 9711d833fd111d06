"""The similarity of two items, for `similar_items`."""

import numpy as np

from xsimgcl_tf.backend import tf
from xsimgcl_tf.ranking.context import ScorerContext
from xsimgcl_tf.ranking.queries import Queries, Tensors
from xsimgcl_tf.ranking.scorers.base import Scorer
from xsimgcl_tf.storage import Arrays


class ItemSimilarityScorer(Scorer):
    """`item_cosine` is the cosine of two trained vectors, or 0 unless both items have `min_buyers` users.

    `item_support` is `log(1 + users)` of the listed item. The vector of an item with few users is mostly noise, and
    among many such items some have a high cosine by chance; this term asks more of them.
    """

    name = "item_similarity"
    feature_names = ("item_cosine", "item_support")
    signal = "collaborative"
    similarity_weights = {"item_cosine": 1.0, "item_support": 0.1}  # noqa: RUF012
    uses_recency = False

    @classmethod
    def prepare_arrays(cls, arrays: Arrays, context: ScorerContext) -> Arrays:
        return {
            "unit_vectors": context.unit_item_vectors,
            "has_enough_buyers": context.has_enough_buyers,
            "log_user_counts": context.pad_items(np.log1p(context.statistics.item_degrees, dtype=np.float32)),
        }

    @staticmethod
    def compute_scores(queries: Queries, tensors: Tensors, weights: Tensors) -> tf.Tensor:
        terms = []
        if "item_cosine" in weights:
            entry_vectors = tf.gather(tensors["unit_vectors"], queries.entry_items) * queries.entry_weights[:, None]
            query_vectors = queries.sum_by_query(entry_vectors) * weights["item_cosine"][:, None]
            cosines = tf.matmul(query_vectors, tensors["unit_vectors"], transpose_b=True)
            terms.append(cosines * tensors["has_enough_buyers"])
        if "item_support" in weights:
            terms.append(weights["item_support"][:, None] * tensors["log_user_counts"])
        return tf.add_n(terms)
