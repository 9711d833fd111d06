"""The ranker: a trained model, the weights of its scorers, and their arrays."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from xsimgcl_tf.config.ranking import RankingSettings
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.item_catalog import ItemCatalog
from xsimgcl_tf.data.vocabulary import Vocabulary, convert_to_ids
from xsimgcl_tf.errors import InputError
from xsimgcl_tf.models.trained_model import TrainedModel
from xsimgcl_tf.ranking import serialization
from xsimgcl_tf.ranking.context import ScorerContext
from xsimgcl_tf.ranking.engine import RankingEngine
from xsimgcl_tf.ranking.id_lists import ItemListEncoder
from xsimgcl_tf.ranking.neighbours import Neighbours
from xsimgcl_tf.ranking.program import ProgramBuilder, ScoringProgram, Weights, find_scorers, select_fallback_weights
from xsimgcl_tf.ranking.request import RecommendationRequest
from xsimgcl_tf.ranking.scorers import SCORERS
from xsimgcl_tf.ranking.scorers.content import (
    HIDING_OFFSET,
    UNCALIBRATED_WEIGHTS,
    ContentScorer,
    interpolate_new_vectors,
)
from xsimgcl_tf.ranking.scorers.embedding import EmbeddingScorer
from xsimgcl_tf.ranking.statistics import InteractionStatistics
from xsimgcl_tf.storage import Arrays

# Stored users alone, users or guests with given events, or items similar to one given item.
QueryKind = Literal["users", "histories", "items"]


class Ranker:
    """Scores items by a weighted sum of `Scorer` features, filters them and selects the top k.

    Use `build_ranker` to create one. It runs no TensorFlow op until its first query.

    Attributes:
        settings: The ranking settings.
        context: The inputs of the scorers.
    """

    def __init__(self, settings: RankingSettings, builder: ProgramBuilder) -> None:
        self.settings, self.context, self._builder = settings, builder.context, builder
        self._engines: dict[QueryKind, RankingEngine] = {}
        scorers = find_scorers(*get_feature_weights(settings), settings.similarity_weights or {})
        if ContentScorer in scorers or set(settings.content_weights or ()) - set(ContentScorer.feature_names):
            raise InputError(f"--content_weights, and no other flag, takes: {', '.join(ContentScorer.feature_names)}.")
        for scorer in scorers + find_scorers(self._get_content_weights()):
            builder.get_prepared_arrays(scorer)

    def __reduce__(self) -> tuple[Any, ...]:
        return Ranker.from_arrays, self.to_arrays()

    @property
    def trained_model(self) -> TrainedModel:
        """The vectors, the weights and the training data."""
        return self.context.trained_model

    @property
    def catalog(self) -> ItemCatalog | None:
        """The item metadata, if any."""
        return self.context.catalog

    @property
    def user_ids(self) -> Vocabulary:
        """The users of the training data."""
        return self.context.interactions.user_ids

    @property
    def item_ids(self) -> Vocabulary:
        """The items of the training data, followed by those that a content scorer adds."""
        return self.context.item_ids

    @functools.cached_property
    def item_list_encoder(self) -> ItemListEncoder:
        """Converts histories and filters to indices into `item_ids`."""
        return ItemListEncoder(self.context)

    @property
    def scaled_item_vectors(self) -> np.ndarray:
        """`[len(item_ids), width]`. A trained item's dot product with a user's vector is the feature `embedding`.

        A new item has a weighted mean of the vectors of trained items with similar descriptions.
        """
        vectors = self._builder.get_prepared_arrays(EmbeddingScorer)["item_vectors"]
        vectors = vectors[: len(self.trained_model.item_vectors)]
        if not self.context.new_item_count:
            return vectors
        return np.concatenate(
            [vectors, interpolate_new_vectors(self._builder.get_stored_arrays(ContentScorer), vectors)]
        )

    def build_program(self, kind: QueryKind) -> ScoringProgram:
        """Returns the scoring function for one kind of query."""
        weights, seen_weights = get_feature_weights(self.settings)
        fallbacks = select_fallback_weights(weights), select_fallback_weights(seen_weights)
        if kind == "items":
            weights = seen_weights = self._get_similarity_weights()
            fallbacks = fallbacks[0], fallbacks[0]
        content_weights = self._get_content_weights(has_history=kind != "users")
        first, second, third, fourth = ({**each, **content_weights} for each in (weights, seen_weights, *fallbacks))
        return self._builder.build_program((first, second, third, fourth), has_history=kind != "users")

    def get_engine(self, kind: QueryKind) -> RankingEngine:
        """Returns the engine that runs `build_program(kind)`."""
        if kind not in self._engines:
            self._engines[kind] = RankingEngine(self.build_program(kind))
        return self._engines[kind]

    def rank_users(self, user_indices: np.ndarray, k: int, include_seen: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Returns the scores and item indices, each `[user_count, k]`, of stored users' lists. -1 is padding."""
        return self.get_engine("users").rank(_build_user_request(user_indices, include_seen), k)

    def compute_scores(self, user_indices: np.ndarray, weights: Weights) -> np.ndarray:
        """Returns `[user_count, item_count]` unfiltered scores. A single weight of 1 gives that feature's values."""
        program = self._builder.build_program((weights,) * 4, has_history=False)
        plan = program.plan._replace(item_count=len(self.item_ids))
        return RankingEngine(program._replace(plan=plan)).compute_scores(_build_user_request(user_indices, False))

    def replace_weights(self, weights: Weights, weights_including_seen: Weights | None = None) -> "Ranker":
        """Returns a ranker with other `scorer_weights`, which shares this one's arrays."""
        changes = {"scorer_weights": weights, "scorer_weights_including_seen": weights_including_seen}
        return Ranker(self.settings.replace_fields(**changes), self._builder)

    def replace_content_weights(self, weights: Weights) -> "Ranker":
        """Returns a ranker with other `content_weights`, which shares this one's arrays."""
        return Ranker(self.settings.replace_fields(content_weights=weights), self._builder)

    def hide_new_items(self) -> "Ranker":
        """Returns a ranker that lists all trained items before any that is only in the catalogue."""
        if not self.context.new_item_count:
            return self
        return self.replace_content_weights(self._get_content_weights() | {"new_offset": HIDING_OFFSET})

    def replace_inputs(self, catalog: ItemCatalog | None = None, min_buyers: int | None = None) -> "Ranker":
        """Returns a ranker with a newer `catalog` or another `min_buyers`. Only content scorers are built again."""
        settings = self.settings.replace_fields(
            min_buyers=self.settings.min_buyers if min_buyers is None else min_buyers
        )
        catalog = self.catalog if catalog is None else catalog
        if catalog is not None and settings.content_weights is None:
            settings = settings.replace_fields(content_weights=UNCALIBRATED_WEIGHTS)
        context = dataclasses.replace(
            self.context,
            settings=settings,
            catalog=catalog,
            statistics=InteractionStatistics(self.context.interactions, self.context.statistics.computed_neighbours),
            includes_catalog_items=_ranks_new_items(settings),
        )
        return Ranker(settings, ProgramBuilder(context, self._get_stored_arrays(excluded_signal="content")))

    def erase_users(self, user_ids: Any) -> "Ranker":
        """Returns a ranker without these users' ids, events and vectors, and without the items that only they had.

        Item-kNN, popularity and every other scorer array are computed again. Item vectors stay as they were trained.

        Raises:
            InputError: No positive pair would remain.
        """
        model, events = self.trained_model, self.context.interactions.events
        erased_indices = self.user_ids.get_indices(convert_to_ids(user_ids))
        interactions = Interactions.from_event_log(events.select(~np.isin(events.user_indices, erased_indices)))
        if not len(interactions):
            raise InputError("Erasing these users would leave no interactions. Delete the run's directory instead.")
        users = self.user_ids.get_indices(interactions.user_ids.ids)
        items = events.item_ids.get_indices(interactions.item_ids.ids)
        nodes = np.concatenate([users, len(self.user_ids) + items])
        remaining_model = TrainedModel(
            interactions,
            model.user_vectors[users],
            model.item_vectors[items],
            None if model.history_vectors is None else model.history_vectors[items],
            model.weights | {name: model.weights[name][nodes] for name in model.get_node_weight_names()},
        )
        context = dataclasses.replace(
            self.context,
            trained_model=remaining_model,
            settings=self.settings,
            statistics=InteractionStatistics(interactions),
        )
        return Ranker(self.settings, ProgramBuilder(context))

    def to_arrays(self) -> tuple[dict[str, Any], Arrays]:
        """Returns the JSON content and the arrays of `model.npz`."""
        return serialization.serialize_ranker(self.context, self.settings, self._get_stored_arrays())

    @classmethod
    def from_arrays(cls, content: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "Ranker":
        """Restores the result of `to_arrays`.

        Raises:
            InputError: An entry is missing, or has a wrong shape or type, or a value that is not finite or in range.
        """
        context, scorer_arrays = serialization.deserialize_ranker(content, arrays)
        return cls(context.settings, ProgramBuilder(context, scorer_arrays))

    @classmethod
    def from_scaled_vectors(
        cls, trained_model: TrainedModel, settings: RankingSettings, neighbours: Neighbours | None
    ) -> "Ranker":
        """Builds a ranker from item vectors to which `settings` are already applied, and their stored item-kNN matrix.

        Its similar items are those of the cosine alone.

        Raises:
            InputError: See `from_arrays`.
        """
        statistics = InteractionStatistics(trained_model.interactions, neighbours)
        settings = _extract_ranking_settings(settings).replace_fields(similarity_weights={"item_cosine": 1.0})
        context = ScorerContext(trained_model, settings, None, statistics, item_vectors_are_scaled=True)
        serialization.validate_context(context)
        return cls(settings, ProgramBuilder(context))

    def _get_stored_arrays(self, excluded_signal: str | None = None) -> dict[str, Arrays]:
        scorers = find_scorers(*get_feature_weights(self.settings), self._get_content_weights())
        return {each.name: self._builder.get_stored_arrays(each) for each in scorers if each.signal != excluded_signal}

    def _get_similarity_weights(self) -> dict[str, float]:
        if self.settings.similarity_weights:
            return self.settings.similarity_weights
        return {name: weight for scorer in SCORERS for name, weight in scorer.similarity_weights.items()}

    def _get_content_weights(self, has_history: bool = True) -> dict[str, float]:
        """Leaves out the features that can have no effect, so that a catalogue without new items costs no time."""
        weights = (self.settings.content_weights or {}) if self.catalog is not None else {}
        return {
            name: weight
            for name, weight in weights.items()
            if (self.context.new_item_count or not name.startswith("new_")) and (has_history or name != "description")
        }


def build_ranker(
    trained_model: TrainedModel,
    settings: RankingSettings,
    catalog: ItemCatalog | None = None,
    statistics: InteractionStatistics | None = None,
    includes_catalog_items: bool = True,
) -> Ranker:
    """Builds the ranker of a trained model.

    Args:
        trained_model: The vectors and the data that they were trained on.
        settings: The ranking settings. Any other fields are ignored.
        catalog: Item metadata.
        statistics: Cached values for the same data and catalogue, if several rankers are built on them.
        includes_catalog_items: Whether `settings.content_weights` also rank the items that are only in `catalog`.

    Raises:
        InputError: `settings` names an unknown feature.
    """
    settings = _extract_ranking_settings(settings)
    statistics = statistics or InteractionStatistics(trained_model.interactions)
    has_content = includes_catalog_items and _ranks_new_items(settings)
    return Ranker(settings, ProgramBuilder(ScorerContext(trained_model, settings, catalog, statistics, has_content)))


def get_feature_weights(settings: RankingSettings) -> tuple[Weights, Weights]:
    """Returns the weights for requests that exclude seen items, and for those that include them."""
    weights = settings.scorer_weights or {"embedding": 1.0, "item_knn": float(settings.neighbour_weight > 0)}
    return weights, settings.scorer_weights_including_seen or weights


def _ranks_new_items(settings: RankingSettings) -> bool:
    return any(weight for name, weight in (settings.content_weights or {}).items() if name.startswith("new_"))


def _extract_ranking_settings(settings: RankingSettings) -> RankingSettings:
    return RankingSettings(**{name: getattr(settings, name) for name in RankingSettings.model_fields})


def _build_user_request(user_indices: np.ndarray, include_seen: bool) -> RecommendationRequest:
    return RecommendationRequest(np.asarray(user_indices, np.int32), np.full(len(user_indices), include_seen))
