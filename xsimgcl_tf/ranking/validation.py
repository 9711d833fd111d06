"""Scores the models of a search on the validation pairs."""

from typing import TYPE_CHECKING

from xsimgcl_tf.config.ranking import RankingSettings
from xsimgcl_tf.data.held_out import HeldOutPairs
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.models.trained_model import TrainedModel
from xsimgcl_tf.ranking.evaluation import MapShards, evaluate_ranker, map_single_shard
from xsimgcl_tf.ranking.metrics import EvaluationResult
from xsimgcl_tf.ranking.ranker import Ranker, build_ranker
from xsimgcl_tf.ranking.statistics import InteractionStatistics

if TYPE_CHECKING:
    from xsimgcl_tf.config.settings import Settings


class Validator:
    """Computes item-kNN and whatever else depends only on the training data once, for all trials and epochs.

    Args:
        train: The data that the models are trained on.
        valid: The pairs to score, aligned with `train`.
        settings: Gives `top_k` and `scored_users`.
        map_shards: Divides the users between devices.
    """

    def __init__(
        self,
        train: Interactions,
        valid: HeldOutPairs,
        settings: "Settings",
        map_shards: MapShards = map_single_shard,
    ) -> None:
        self.train, self.valid = train, valid
        self._top_k, self._user_limit, self._map_shards = settings.top_k, settings.scored_users, map_shards
        self._statistics = InteractionStatistics(train)

    def build_ranker(self, trained_model: TrainedModel, settings: RankingSettings) -> Ranker:
        """Returns the ranker of a model that was trained on `train`."""
        return build_ranker(trained_model, settings, statistics=self._statistics)

    def evaluate_ranker(
        self, ranker: Ranker, user_limit: int | None = None, include_seen: bool = False
    ) -> EvaluationResult:
        """Scores `ranker` on the validation users, within the limits of `scored_users` and `user_limit`."""
        user_limit = min(filter(None, (user_limit, self._user_limit)), default=None)
        return evaluate_ranker(ranker, self.valid, self._top_k, self._map_shards, include_seen, user_limit)

    def evaluate(
        self, trained_model: TrainedModel, settings: RankingSettings, user_limit: int | None = None
    ) -> EvaluationResult:
        """Builds the ranker of `trained_model` with `settings`, and scores it."""
        return self.evaluate_ranker(self.build_ranker(trained_model, settings), user_limit)
