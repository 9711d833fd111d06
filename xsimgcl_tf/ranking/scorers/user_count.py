"""The number of an item's users."""

import numpy as np

from xsimgcl_tf.backend import tf
from xsimgcl_tf.ranking.context import ScorerContext
from xsimgcl_tf.ranking.queries import Queries, Tensors
from xsimgcl_tf.ranking.scorers.base import Scorer
from xsimgcl_tf.storage import Arrays


class UserCountScorer(Scorer):
    """Ranks for queries with no usable history, if the ranker has no other popularity feature."""

    name = "user_count"
    feature_names = ("user_count",)
    signal = "popularity"
    uses_recency = False

    @classmethod
    def prepare_arrays(cls, arrays: Arrays, context: ScorerContext) -> Arrays:
        return {"user_counts": context.pad_items(context.statistics.item_degrees.astype(np.float32))}

    @staticmethod
    def compute_scores(queries: Queries, tensors: Tensors, weights: Tensors) -> tf.Tensor:
        return weights["user_count"][:, None] * tensors["user_counts"]
