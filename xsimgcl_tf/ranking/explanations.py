"""Explains listed items by differentiating the scoring function itself, so that every scorer is covered."""

from typing import NamedTuple

import numpy as np

from xsimgcl_tf.backend import tf
from xsimgcl_tf.ranking.queries import Queries
from xsimgcl_tf.ranking.ranker import Ranker
from xsimgcl_tf.ranking.request import RecommendationRequest
from xsimgcl_tf.ranking.scoring import ScoringPlan, TensorGroups, compute_scores, prepare_inputs

MAX_REASON_COUNT = 3
# A gradient tape keeps every intermediate score matrix.
_SCORES_PER_PART, _MAX_QUERIES_PER_PART = 2**22, 128


class Explanations(NamedTuple):
    """Why each item was listed.

    Attributes:
        history_items: `[query_count, k, MAX_REASON_COUNT]`: the other items of the history that add most to the score,
            padded with -1. An item with fewer than `min_buyers` users is never among them.
        is_repeat: `[query_count, k]`: the item is in the history.
        is_popular: `[query_count, k]`: popularity, more than the history, lifts it above an average recent purchase.
    """

    history_items: np.ndarray
    is_repeat: np.ndarray
    is_popular: np.ndarray


def explain_lists(ranker: Ranker, request: RecommendationRequest, listed_items: np.ndarray) -> Explanations:
    """Explains `listed_items` (`[query_count, k]`, padded with -1), which `ranker` returned for `request`."""
    engine = ranker.get_engine("histories")
    request = request._replace(included_items=None, excluded_items=None)
    purchase_shares = ranker.context.pad_items(ranker.context.statistics.recent_purchase_shares)
    part_size = int(np.clip(_SCORES_PER_PART // engine.plan.column_count, 1, _MAX_QUERIES_PER_PART))
    parts = [
        _explain_part(
            engine.plan,
            engine.get_tensors(),
            request.slice_rows(start, start + part_size),
            listed_items[start : start + part_size],
            purchase_shares,
        )
        for start in range(0, max(len(listed_items), 1), part_size)
    ]
    return Explanations(*map(np.concatenate, zip(*parts, strict=True)))


def format_explanations(ranker: Ranker, explanations: Explanations) -> np.ndarray:
    """Returns `[query_count, k]` strings, such as `trending; 105 (Blue mug); 112 (Teapot)`."""
    item_ids, names = ranker.item_ids.ids, ranker.context.item_names
    popularity_label = "popular" if ranker.context.statistics.end_timestamp is None else "trending"

    def format_item(item: int) -> str:
        return f"{item_ids[item]} ({names[item]})" if names is not None and names[item] else item_ids[item]

    texts = np.empty(explanations.is_repeat.shape, dtype=object)
    for position in np.ndindex(texts.shape):
        history_items, is_repeat, is_popular = (values[position] for values in explanations)
        reasons = [popularity_label] * bool(is_popular) + [format_item(item) for item in history_items if item >= 0]
        texts[position] = "re-order" if is_repeat else "; ".join(reasons)
    return texts


def _explain_part(
    plan: ScoringPlan,
    tensors: TensorGroups,
    request: RecommendationRequest,
    listed_items: np.ndarray,
    purchase_shares: np.ndarray,
) -> Explanations:
    queries, weight_indices, _ = prepare_inputs(plan, tensors, request)
    columns = np.maximum(listed_items, 0)
    scores, contributions = _compute_contributions(plan, tensors, queries, weight_indices, columns)

    owners, entry_items = queries.entry_queries.numpy(), queries.entry_items.numpy()
    is_listed_item = entry_items[:, None] == listed_items[owners]
    is_repeat = np.zeros(listed_items.shape, dtype=bool)
    np.logical_or.at(is_repeat, owners, is_listed_item)
    may_be_named = tensors["queries"]["has_enough_buyers"].numpy()[entry_items] > 0
    contributions *= may_be_named[:, None] & (listed_items[owners] >= 0) & ~is_repeat[owners]
    history_items = np.full((*listed_items.shape, MAX_REASON_COUNT), -1)
    for position, values in enumerate(contributions.T):
        order = np.lexsort((-values, owners))
        ranks = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
        is_named = (ranks < MAX_REASON_COUNT) & (values[order] > 0)
        history_items[owners[order][is_named], position, ranks[is_named]] = entry_items[order][is_named]

    def compute_lifts(all_scores: np.ndarray) -> np.ndarray:
        return np.take_along_axis(all_scores, columns, axis=1) - (all_scores @ purchase_shares)[:, None]

    popularity_plan = plan._replace(scorers=tuple(each for each in plan.scorers if each[0].signal == "popularity"))
    popularity_lifts = compute_lifts(compute_scores(popularity_plan, tensors, queries, weight_indices).numpy())
    is_popular = popularity_lifts > np.maximum(compute_lifts(scores) - popularity_lifts, 0)
    is_popular |= weight_indices.numpy()[:, None] >= 2
    return Explanations(history_items, is_repeat, is_popular & (listed_items >= 0))


def _compute_contributions(
    plan: ScoringPlan, tensors: TensorGroups, queries: Queries, weight_indices: tf.Tensor, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns all scores, and `[entry_count, k]`: the derivatives of the listed scores by each entry's multiplier.

    That is the entry's exact term in a score that is a sum over the history, and a first-order estimate otherwise.
    """
    multipliers = tf.ones_like(queries.entry_weights)
    history_vectors = tf.gather(tensors["queries"]["history_vectors"], queries.entry_items)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(multipliers)
        # This change is zero, and gives the user's vector its derivative with respect to each entry.
        vector_changes = history_vectors * ((multipliers - 1) * queries.compute_entry_shares())[:, None]
        queries = queries._replace(
            user_vectors=queries.user_vectors + queries.sum_by_query(vector_changes),
            entry_weights=queries.entry_weights * multipliers,
        )
        scores = compute_scores(plan, tensors, queries, weight_indices)
        listed_scores = tf.unstack(tf.gather(scores, columns, batch_dims=1), axis=1)
    gradients = [tape.gradient(each, multipliers, unconnected_gradients="zero") for each in listed_scores]
    return scores.numpy(), np.stack([tf.convert_to_tensor(gradient) for gradient in gradients], axis=1)
