"""Evidence that a user will choose one of their own items again."""

import numpy as np

from xsimgcl_tf.backend import tf
from xsimgcl_tf.data.timeline import (
    PSEUDO_COUNT,
    REPEAT_DECAY_RATES,
    Timeline,
    compress_counts,
    format_feature_name,
)
from xsimgcl_tf.ranking.context import ScorerContext
from xsimgcl_tf.ranking.queries import Queries, Tensors
from xsimgcl_tf.ranking.scorers.base import Scorer, SparseScores
from xsimgcl_tf.ranking.scorers.cosine import compute_inverse_norms
from xsimgcl_tf.storage import Arrays

_COUNT_FEATURES = tuple(format_feature_name("repeat_count", rate) for rate in REPEAT_DECAY_RATES)
_ITEM_FEATURES = ("repeat_item_rate", "repeat_sales", "repeat_sales_30")
# The more a user's own purchases say about an item, the less these features matter. So each also comes multiplied by
# the logarithm of the pair's events, and by that of the user's baskets.
_SCALED_FEATURES = ("repeat_item_rate", "repeat_sales", "repeat_sales_30", "repeat_cosine")
_PAIR_COLUMNS = (*_COUNT_FEATURES[1:], "basket_count", "age", "user_rate")
# A user's or an item's repeat rate is shrunk towards the log's, as if it had this many more repeats at that rate.
_PRIOR_REPEAT_COUNT = 3.0
_AGE_SCALE = 100.0


class RepeatScorer(Scorer):
    """Features of the items in a user's history. They are 0 for every other item.

    An event that is given in a request counts as a basket of age 0. `docs/reference/recipes.md` defines each feature.
    """

    name = "repeat"
    feature_names = (
        *("repeat", *_COUNT_FEATURES, "repeat_share", "repeat_age", "repeat_baskets", "repeat_history_length"),
        *("repeat_user_rate", *_ITEM_FEATURES, "repeat_cosine"),
        *(f"{name}_by_{factor}" for factor in ("count", "baskets") for name in _SCALED_FEATURES),
    )
    signal = "repeat"

    @classmethod
    def build_arrays(cls, context: ScorerContext) -> Arrays:
        interactions, timeline = context.interactions, Timeline(context.interactions)
        user_indices, item_indices = interactions.user_indices, interactions.item_indices
        later_baskets = timeline.reduce_by_pair(np.maximum, timeline.later_basket_counts, 0)
        basket_counts = np.zeros(len(interactions.user_ids), np.float32)
        np.maximum.at(basket_counts, user_indices, later_baskets + 1)
        # Logarithms keep the users with hundreds of baskets from deciding an item's rate.
        repeats, chances = np.log(timeline.count_purchases(0)), np.log1p(later_baskets)
        pair_columns = (
            *map(timeline.count_purchases, REPEAT_DECAY_RATES[1:]),
            basket_counts[user_indices],
            np.log1p(_AGE_SCALE * timeline.reduce_by_pair(np.minimum, timeline.event_ages, 1)),
            _compute_log_rate_ratios(user_indices, len(interactions.user_ids), repeats, chances)[user_indices],
        )
        item_columns = (
            _compute_log_rate_ratios(item_indices, len(interactions.item_ids), repeats, chances),
            *(compress_counts(timeline.count_sales(rate)) for rate in (0, 30)),
        )
        return {
            "pair_values": np.stack(pair_columns, axis=1, dtype=np.float32),
            "item_values": np.stack(item_columns, axis=1, dtype=np.float32),
        }

    @classmethod
    def prepare_arrays(cls, arrays: Arrays, context: ScorerContext) -> Arrays:
        return {
            "pair_values": arrays["pair_values"],
            "item_values": context.pad_items(arrays["item_values"]),
            "unit_vectors": context.unit_item_vectors,
        }

    @staticmethod
    def compute_scores(queries: Queries, tensors: Tensors, weights: Tensors) -> SparseScores:
        pair_values = tf.unstack(queries.gather_pair_values(tensors["pair_values"]), len(_PAIR_COLUMNS), axis=1)
        item_values = tf.unstack(tf.gather(tensors["item_values"], queries.entry_items), len(_ITEM_FEATURES), axis=1)
        stored, given_counts = dict(zip(_PAIR_COLUMNS, pair_values, strict=True)), queries.entry_given_counts
        counts = {"repeat_count": queries.entry_counts} | {
            name: stored[name] + given_counts for name in _COUNT_FEATURES[1:]
        }
        basket_counts = tf.maximum(stored["basket_count"] + given_counts, 1.0)
        features = {
            "repeat": tf.ones_like(given_counts),
            **{name: tf.math.log1p(values / PSEUDO_COUNT) for name, values in counts.items()},
            "repeat_share": tf.sqrt(queries.entry_counts / (basket_counts + 1)),
            "repeat_age": tf.where(given_counts > 0, 0.0, stored["age"]),
            "repeat_baskets": tf.math.log(basket_counts),
            "repeat_history_length": queries.gather_by_entry(tf.math.log1p(tf.stop_gradient(queries.history_lengths))),
            "repeat_user_rate": stored["user_rate"],
            **dict(zip(_ITEM_FEATURES, item_values, strict=True)),
        }
        if any(name.startswith("repeat_cosine") for name in weights):
            user_vectors = queries.user_vectors * compute_inverse_norms(queries.user_vectors)[:, None]
            item_vectors = tf.gather(tensors["unit_vectors"], queries.entry_items)
            features["repeat_cosine"] = tf.reduce_sum(queries.gather_by_entry(user_vectors) * item_vectors, axis=1)
        factors = {"count": tf.math.log(tf.maximum(queries.entry_counts, 1.0)), "baskets": features["repeat_baskets"]}
        for name in [name for name in weights if name not in features]:
            feature_name, _, factor_name = name.partition("_by_")
            features[name] = features[feature_name] * factors[factor_name]
        entry_weights = queries.gather_by_entry(tf.stack(list(weights.values()), axis=1))
        values = tf.reduce_sum(entry_weights * tf.stack([features[name] for name in weights], axis=1), 1, keepdims=True)
        return SparseScores(queries.entry_items[:, None], values)


def _compute_log_rate_ratios(
    group_indices: np.ndarray, group_count: int, repeats: np.ndarray, chances: np.ndarray
) -> np.ndarray:
    """Returns `[group_count]`: the log of the ratio of each group's repeats to those expected at the overall rate."""
    expected = np.bincount(group_indices, chances, group_count) * repeats.sum() / max(chances.sum(), 1e-9)
    observed = np.bincount(group_indices, repeats, group_count)
    return np.log((observed + _PRIOR_REPEAT_COUNT) / (expected + _PRIOR_REPEAT_COUNT))
