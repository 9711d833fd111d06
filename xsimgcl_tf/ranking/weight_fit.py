"""Fits the weights of the ranking features on validation data, and falls back to a baseline that they do not beat."""

import dataclasses
import logging
from typing import NamedTuple

import numpy as np
import scipy.sparse

from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.data.held_out import contains_pairs
from xsimgcl_tf.data.timeline import Timeline, format_feature_name
from xsimgcl_tf.models.trained_model import TrainedModel
from xsimgcl_tf.ranking.baselines import (
    COMPARED_METRIC,
    FILL_DECAY_RATE,
    Baseline,
    get_target_matrix,
    sample_scored_users,
    select_baselines,
)
from xsimgcl_tf.ranking.candidate_features import compute_candidate_features
from xsimgcl_tf.ranking.metrics import MAIN_K, MetricAccumulator, is_significant_gain
from xsimgcl_tf.ranking.ranker import Ranker, get_feature_weights
from xsimgcl_tf.ranking.scorers.repeat import RepeatScorer
from xsimgcl_tf.ranking.scorers.trend import BUYER_FEATURES, SALES_FEATURES, TrendScorer
from xsimgcl_tf.ranking.softmax_regression import fit_softmax_regression
from xsimgcl_tf.ranking.validation import Validator

_log = logging.getLogger(__name__)

Weights = dict[str, float]

# The fit scores every item for each of its users, so a larger catalogue gets fewer users.
_MAX_SCORE_COUNT, _MIN_USER_COUNT, _MAX_USER_COUNT = 10**8, 500, 4000
# Only the items near the top of a user's list are compared, so the fit spends nothing on the order of the others.
_CANDIDATE_COUNT = 60
# Candidates are added and the fit is repeated while they hold less than this share of the fitted top-20 lists.
_MIN_CANDIDATE_COVERAGE, _MAX_ROUND_COUNT = 0.9, 3
# Ridge penalties on standardised features. The second is multiplied by the hits per effective item.
_PENALTY, _POPULARITY_PENALTY = 2.0, 2.5
# Without time order, the settings' own ranking stands if it scores this many times as high as the best sellers.
_SUFFICIENT_RATIO = 2.0
# A ranker leaves out a feature whose weight is exactly 0.
_NEGLIGIBLE_WEIGHT = 1e-20


class _ScoredWeights(NamedTuple):
    """Weights, with the NDCG@20 `[user_count]` and the top items `[user_count, _CANDIDATE_COUNT]` that they give."""

    weights: Weights
    scores: np.ndarray
    top_items: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class _ValidationTask:
    """Sampled validation users, and the pairs in `matrix` that their lists should hold."""

    ranker: Ranker
    matrix: scipy.sparse.csr_array
    user_indices: np.ndarray
    include_seen: bool

    def build_ranker(self, weights: Weights) -> Ranker:
        """Keeps every named feature in the ranker, so that all weights of a fit share one traced function."""
        return self.ranker.replace_weights({name: weight or _NEGLIGIBLE_WEIGHT for name, weight in weights.items()})

    def score_weights(self, weights: Weights) -> _ScoredWeights:
        top_items = self.build_ranker(weights).rank_users(self.user_indices, _CANDIDATE_COUNT, self.include_seen)[1]
        accumulator = MetricAccumulator(self.matrix, (MAIN_K,))
        accumulator.add_lists(self.user_indices, top_items[:, :MAIN_K])
        return _ScoredWeights(weights, accumulator.compute_result().metrics_by_user[COMPARED_METRIC], top_items)


def fit_scorer_weights(validator: Validator, trained_model: TrainedModel, settings: Settings) -> Settings:
    """Returns `settings` with the weights that suit the validation pairs.

    The fit covers the features that the settings' weights name, even with a weight of 0, and popularity. A decayed
    popularity feature brings in the others of its kind, and so does `repeat`. If the fit does not beat the best
    baseline by a standard error, the result reproduces that baseline.

    Args:
        validator: The training and validation data.
        trained_model: A model that was trained on the former.
        settings: Gives the starting weights. `scorer_weights_including_seen` is fitted too if `tune` names it.
    """
    ranker, timeline = validator.build_ranker(trained_model, settings), Timeline(validator.train)
    start_weights, start_seen_weights = map(dict, get_feature_weights(settings))
    if not start_weights.get("item_knn"):
        start_weights.pop("item_knn", None)
    uses_time = _is_chronological(validator)
    user_limit = int(np.clip(_MAX_SCORE_COUNT / len(ranker.item_ids), _MIN_USER_COUNT, _MAX_USER_COUNT))

    def select_weights(weights: Weights, include_seen: bool) -> Weights:
        matrix = get_target_matrix(validator.valid, include_seen)
        task = _ValidationTask(ranker, matrix, sample_scored_users(matrix, user_limit), include_seen)
        results = select_baselines(timeline, validator.valid, include_seen, uses_time, user_limit)
        baseline_scores = {baseline: result.metrics_by_user[COMPARED_METRIC] for baseline, result in results.items()}
        return _select_weights(task, weights, baseline_scores, uses_time)

    weights = select_weights(start_weights, include_seen=False)
    if weights != start_weights:
        settings = settings.replace_fields(scorer_weights=weights)
    if "scorer_weights_including_seen" not in (settings.tune or ()):
        return settings
    if validator.valid.matrix_including_seen is not None:
        weights = select_weights(start_seen_weights, include_seen=True)
    return settings.replace_fields(scorer_weights_including_seen=weights)


def _is_chronological(validator: Validator) -> bool:
    """Returns whether the validation events are mostly later than the training events of the same user."""
    train, valid = validator.train.events, validator.valid.interactions.events
    if train.timestamps is None or valid.timestamps is None:
        return False
    last_timestamps = np.full(len(train.user_ids) + 1, -np.inf)  # The last entry stands for unknown users.
    np.maximum.at(last_timestamps, train.user_indices, train.timestamps)
    user_indices = train.user_ids.get_indices(valid.user_ids.ids)[valid.user_indices]
    return bool(np.mean(valid.timestamps > last_timestamps[user_indices]) > 0.9)


def _select_weights(
    task: _ValidationTask, start_weights: Weights, baseline_scores: dict[Baseline, np.ndarray], uses_time: bool
) -> Weights:
    """Returns the fitted weights, `start_weights`, or the weights that reproduce the best baseline."""
    ranked_baselines = sorted(baseline_scores, key=lambda each: -baseline_scores[each].mean())
    best_baseline, best_sellers = (
        ranked_baselines[0],
        next(each for each in ranked_baselines if each.name != "buy_again"),
    )
    prior = _build_prior(start_weights, best_sellers)
    start = task.score_weights(dict.fromkeys(prior, 0.0) | start_weights)
    if not uses_time and start.scores.mean() > _SUFFICIENT_RATIO * baseline_scores[best_baseline].mean() > 0:
        return start_weights
    fitted = _fit_weights(task, task.score_weights(prior))
    is_gain = is_significant_gain(fitted.scores, start.scores, error_count=0 if uses_time else 1)
    weights, scores = (fitted.weights, fitted.scores) if is_gain else (start_weights, start.scores)
    if is_significant_gain(scores, baseline_scores[best_baseline]):
        return weights
    _log.info(
        "On validation data the model does not beat %s%s, so it ranks as that baseline does.",
        best_baseline.name.replace("_", " "),
        " with repeats" * task.include_seen,
    )
    return dict.fromkeys(start_weights, 0.0) | _get_baseline_weights(best_baseline)


def _get_baseline_weights(baseline: Baseline) -> Weights:
    if baseline.name != "buy_again":
        return {format_feature_name("sales" if baseline.include_seen else "buyers", baseline.decay_rate): 1.0}
    count_name, fill_name = (
        format_feature_name("repeat_count", baseline.decay_rate),
        format_feature_name("sales", FILL_DECAY_RATE),
    )
    return {"repeat": 1.0, count_name: 1.0, fill_name: 1e-3}


def _build_prior(start_weights: Weights, best_sellers: Baseline) -> Weights:
    """Returns the weights that the fit is shrunk towards, for every feature that it covers.

    They are the start's personal weights, with popularity at the decay rate that `best_sellers` chose.
    """
    prior = {name: weight for name, weight in start_weights.items() if name not in TrendScorer.feature_names}
    if "repeat" in prior:
        uses_vectors = any("cosine" in name or name == "embedding" for name in prior)
        prior = {name: 0.0 for name in RepeatScorer.feature_names if uses_vectors or "cosine" not in name} | prior
    if not start_weights.keys() & {*BUYER_FEATURES[1:], *SALES_FEATURES[1:]}:
        return prior | _get_baseline_weights(best_sellers._replace(decay_rate=0))
    trend_names = (*SALES_FEATURES, "buyers", "buyers_30") if best_sellers.include_seen else BUYER_FEATURES
    return prior | dict.fromkeys(trend_names, 0.0) | _get_baseline_weights(best_sellers)


def _fit_weights(task: _ValidationTask, prior: _ScoredWeights) -> _ScoredWeights:
    """Fits on the top items under `prior`, and again with the fitted lists' items if many of those are new.

    Each user's score leaves out what that user's own pairs gained in the fit, so it compares fairly with fixed weights.
    """
    candidates, fitted = prior.top_items, prior
    for _ in range(_MAX_ROUND_COUNT):
        weights, optimism = _fit_on_candidates(task, prior.weights, candidates)
        fitted = task.score_weights(weights)
        fitted = fitted._replace(scores=fitted.scores - optimism)
        is_covered = (fitted.top_items[:, :, None] == candidates[:, None]).any(axis=2) | (fitted.top_items < 0)
        if is_covered[:, :MAIN_K].mean() >= _MIN_CANDIDATE_COVERAGE:
            break
        candidates = np.concatenate([candidates, np.where(is_covered, -1, fitted.top_items)], axis=1)
    return fitted


def _fit_on_candidates(task: _ValidationTask, prior: Weights, candidates: np.ndarray) -> tuple[Weights, np.ndarray]:
    """Fits a softmax over each user's `candidates` (`[user_count, n]`, padded with -1).

    Returns:
        The weights, and `[user_count]`: by how much each user's NDCG@20 is higher than after a fit without that user.
    """
    optimism = np.zeros(len(candidates))
    trained_items = np.where(candidates < task.matrix.shape[1], candidates, -1)
    hits = contains_pairs(task.matrix, *np.broadcast_arrays(task.user_indices[:, None], trained_items))
    if not (has_hit := hits.any(axis=1)).any():
        return prior, optimism
    user_indices, candidates, hits = task.user_indices[has_hit], candidates[has_hit], hits[has_hit]
    # A hit counts as it does in NDCG, so that a few users with large baskets do not decide the weights.
    discounts = 1 / np.log2(np.arange(MAIN_K) + 2)
    ideal_gains = np.cumsum(discounts)
    targets = hits / ideal_gains[np.minimum(np.diff(task.matrix.indptr)[user_indices], MAIN_K) - 1, None]

    columns = compute_candidate_features(task.build_ranker(prior), user_indices, np.maximum(candidates, 0))
    # `neighbour_weight` sets the ratio of these two features, so they share one fitted factor.
    tied_ratio = prior["item_knn"] / prior["embedding"] if prior.get("embedding") and "item_knn" in prior else None
    if tied_ratio is not None:
        columns["embedding"] += tied_ratio * columns.pop("item_knn")
    features, is_candidate = np.stack(list(columns.values()), axis=2), candidates >= 0
    features -= features.mean(axis=1, where=is_candidate[:, :, None], keepdims=True)

    # All users share an item's luck, so the evidence about popularity is limited by the number of items that get hits.
    hits_per_item = np.square(np.bincount(candidates[hits], targets[hits])).sum() / targets.sum()
    is_popularity = np.isin(list(columns), TrendScorer.feature_names)
    penalties = (_PENALTY + _POPULARITY_PENALTY * hits_per_item * is_popularity) * (
        features[is_candidate].var(axis=0) + 1e-6
    )
    values, held_out_values = fit_softmax_regression(
        features, targets, is_candidate, np.array([prior[name] for name in columns]), penalties
    )

    def compute_ndcg(values_by_user: np.ndarray) -> np.ndarray:
        scores = np.where(is_candidate, np.matmul(features, values_by_user[..., None])[:, :, 0], -np.inf)
        return np.take_along_axis(targets, np.argsort(-scores, axis=1)[:, :MAIN_K], axis=1) @ discounts

    optimism[has_hit] = compute_ndcg(values) - compute_ndcg(held_out_values)
    weights = dict(zip(columns, values.tolist(), strict=True))
    if tied_ratio is not None:
        weights["item_knn"] = tied_ratio * weights["embedding"]
    return {name: float(f"{weight:.4g}") for name, weight in weights.items()}, optimism
