"""Assembles the plan and the arrays of a scoring function from feature weights."""

import difflib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from xsimgcl_tf.errors import InputError
from xsimgcl_tf.ranking.context import ScorerContext
from xsimgcl_tf.ranking.scorers import SCORERS
from xsimgcl_tf.ranking.scorers.base import Scorer
from xsimgcl_tf.ranking.scoring import ScoringPlan
from xsimgcl_tf.storage import Arrays

Weights = Mapping[str, float]


class ScoringProgram(NamedTuple):
    """What the functions of `scoring` need. `arrays` has the groups that `ScoringPlan` describes."""

    plan: ScoringPlan
    arrays: dict[str, Arrays]


def find_scorers(*weight_sets: Weights) -> list[type[Scorer]]:
    """Returns the scorers that have a feature with a weight other than zero.

    Raises:
        InputError: No scorer provides one of the features.
    """
    known_names = [name for scorer in SCORERS for name in scorer.feature_names]
    active_names = {name for weights in weight_sets for name, weight in weights.items() if weight}
    if unknown_names := active_names - set(known_names):
        name = min(unknown_names)
        suggestions = difflib.get_close_matches(name, known_names) or known_names
        raise InputError(f"--scorer_weights has the unknown feature {name!r}. Use one of: {', '.join(suggestions)}.")
    return [scorer for scorer in SCORERS if active_names.intersection(scorer.feature_names)]


def select_fallback_weights(weights: Weights) -> dict[str, float]:
    """Returns the weights for a query with no usable history: those of the features that read no other user's items."""
    signals = {name: scorer.signal for scorer in SCORERS for name in scorer.feature_names}
    # A negative weight corrects for the popularity inside the collaborative features, which are absent here.
    popularity = {name: weight for name, weight in weights.items() if signals.get(name) == "popularity" and weight > 0}
    repeats = {name: weight for name, weight in weights.items() if signals.get(name) == "repeat"}
    return (popularity or {"user_count": 1.0}) | repeats


class ProgramBuilder:
    """Builds the programs of one model. Each scorer's arrays are built and prepared at most once.

    Args:
        context: The model and its data.
        scorer_arrays: Stored results of `Scorer.build_arrays`, by scorer name.
    """

    def __init__(self, context: ScorerContext, scorer_arrays: Mapping[str, Arrays] | None = None) -> None:
        self.context = context
        self._built_arrays = dict(scorer_arrays or {})
        self._prepared_arrays: dict[str, Arrays] = {}

    def get_stored_arrays(self, scorer: type[Scorer]) -> Arrays:
        """Returns the result of `scorer.build_arrays`."""
        if scorer.name not in self._built_arrays:
            shared_arrays = {} if scorer.uses_vectors else self.context.statistics.scorer_arrays
            if scorer.name not in shared_arrays:
                shared_arrays[scorer.name] = scorer.build_arrays(self.context)
            self._built_arrays[scorer.name] = shared_arrays[scorer.name]
        return self._built_arrays[scorer.name]

    def get_prepared_arrays(self, scorer: type[Scorer]) -> Arrays:
        """Returns the result of `scorer.prepare_arrays`."""
        if scorer.name not in self._prepared_arrays:
            self._prepared_arrays[scorer.name] = scorer.prepare_arrays(self.get_stored_arrays(scorer), self.context)
        return self._prepared_arrays[scorer.name]

    def build_program(
        self, weight_sets: tuple[Weights, Weights, Weights, Weights], has_history: bool
    ) -> ScoringProgram:
        """Builds a program.

        Args:
            weight_sets: The weights for each of the four kinds of query in `ScoringPlan`.
            has_history: Whether requests will give events.
        """
        context, scorers, main_scorers = self.context, find_scorers(*weight_sets), find_scorers(*weight_sets[:2])
        features = {
            scorer: tuple(name for name in scorer.feature_names if any(weights.get(name) for weights in weight_sets))
            for scorer in scorers
        }
        has_content = any(scorer.signal == "content" for scorer in scorers)
        plan = ScoringPlan(
            scorers=tuple((scorer, features[scorer]) for scorer in main_scorers),
            fallback_scorers=tuple((scorer, features[scorer]) for scorer in scorers if scorer not in main_scorers),
            item_count=len(context.item_ids if has_content else context.interactions.item_ids),
            column_count=context.column_count,
            block_size=context.block_size,
        )
        query_arrays = {"user_vectors": context.trained_model.user_vectors, **context.statistics.history_arrays}
        if any(scorer.uses_recency for scorer in scorers):
            query_arrays |= context.statistics.recency_arrays
        if has_history:
            query_arrays |= {"history_vectors": context.history_vectors, "has_enough_buyers": context.has_enough_buyers}
        weight_arrays = {
            name: np.array([weights.get(name, 0) for weights in weight_sets], np.float32)
            for names in features.values()
            for name in names
        }
        scorer_arrays = {scorer.name: self.get_prepared_arrays(scorer) for scorer in scorers}
        return ScoringProgram(plan, {"queries": query_arrays, "weights": weight_arrays, **scorer_arrays})
