"""Tunes the settings that change only how a trained model ranks."""

from typing import NamedTuple

import numpy as np

from xsimgcl_tf.config.search_ranges import RANKING_SEARCH_RANGES
from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.models.trained_model import TrainedModel
from xsimgcl_tf.ranking.metrics import MAIN_K, MAIN_METRIC, is_significant_gain
from xsimgcl_tf.ranking.validation import Validator
from xsimgcl_tf.ranking.weight_fit import fit_scorer_weights
from xsimgcl_tf.training.line_search import run_line_search

# Settings are compared on evenly spaced validation users, so that the cost is bounded.
_MAX_USER_COUNT = 10_000


class ScoredSettings(NamedTuple):
    """Settings, and Recall@20 + NDCG@20 with them for each sampled validation user."""

    settings: Settings
    objective_by_user: np.ndarray


def tune_ranking(validator: Validator, model: TrainedModel, settings: Settings) -> ScoredSettings:
    """Returns `settings` with the values, of the tuned ranking settings, that suit `model`."""

    def score_settings(candidate: Settings) -> ScoredSettings:
        metrics = validator.evaluate(model, candidate, user_limit=_MAX_USER_COUNT).metrics_by_user
        return ScoredSettings(candidate, (metrics[MAIN_METRIC] + metrics[f"ndcg@{MAIN_K}"]).astype(np.float32))

    def try_candidate(candidate: Settings, best: ScoredSettings) -> ScoredSettings | None:
        point = score_settings(candidate)
        return point if point.objective_by_user.mean() > best.objective_by_user.mean() else None

    start = score_settings(settings)
    best = run_line_search(start, RANKING_SEARCH_RANGES, try_candidate)
    if not is_significant_gain(best.objective_by_user, start.objective_by_user):
        best = start
    if "scorer_weights" in (settings.tune or ()):
        return score_settings(fit_scorer_weights(validator, model, best.settings))
    return best
