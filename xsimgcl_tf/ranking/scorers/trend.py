"""An item's popularity at several time scales."""

import numpy as np

from xsimgcl_tf.backend import tf
from xsimgcl_tf.data.timeline import POPULARITY_DECAY_RATES, Timeline, compress_counts, format_feature_name
from xsimgcl_tf.ranking.context import ScorerContext
from xsimgcl_tf.ranking.queries import Queries, Tensors
from xsimgcl_tf.ranking.scorers.base import Scorer
from xsimgcl_tf.storage import Arrays

BUYER_FEATURES = tuple(format_feature_name("buyers", rate) for rate in POPULARITY_DECAY_RATES)
SALES_FEATURES = tuple(format_feature_name("sales", rate) for rate in POPULARITY_DECAY_RATES)


class TrendScorer(Scorer):
    """The logarithms of an item's decayed counts of first-time buyers, and of all sales.

    A positive weight on a fast decay with a negative weight on a slow one favours the items whose popularity is rising.
    """

    name = "trend"
    feature_names = (*BUYER_FEATURES, *SALES_FEATURES)
    signal = "popularity"
    uses_recency = False

    @classmethod
    def build_arrays(cls, context: ScorerContext) -> Arrays:
        timeline = Timeline(context.interactions)
        counters = (timeline.count_buyers, timeline.count_sales)
        counts = np.stack([count(rate) for count in counters for rate in POPULARITY_DECAY_RATES], axis=1)
        return {"log_counts": compress_counts(counts)}

    @classmethod
    def prepare_arrays(cls, arrays: Arrays, context: ScorerContext) -> Arrays:
        return {"log_counts": np.ascontiguousarray(context.pad_items(arrays["log_counts"]).T)}

    @staticmethod
    def compute_scores(queries: Queries, tensors: Tensors, weights: Tensors) -> tf.Tensor:
        # Multiplying the unused rows by zero is cheaper than copying the others out.
        zeros = tf.zeros_like(queries.history_lengths)
        all_weights = tf.stack([weights.get(name, zeros) for name in TrendScorer.feature_names], axis=1)
        return tf.matmul(all_weights, tensors["log_counts"])
