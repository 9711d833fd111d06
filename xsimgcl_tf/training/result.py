"""The value that a job returns and a run directory stores."""

import dataclasses
from typing import Any

from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.data.vocabulary import convert_to_ids
from xsimgcl_tf.ranking.ranker import Ranker
from xsimgcl_tf.storage import Arrays
from xsimgcl_tf.training.identity import RunIdentity


@dataclasses.dataclass(frozen=True, eq=False)
class RunResult:
    """A finished run.

    Attributes:
        identity: Which run this is.
        metrics: The content of `metrics.json`.
        ranker: The exported model.
        test_details: The test's scores by user (`user_ids` and one array for each metric) and by item (`*_by_item`).
    """

    identity: RunIdentity
    metrics: dict[str, Any]
    ranker: Ranker
    test_details: Arrays

    @property
    def settings(self) -> Settings:
        """The resolved settings, with the values that validation chose."""
        return Settings(**self.identity.settings | self.metrics.get("chosen", {}))

    def erase_users(self, user_ids: Any) -> tuple["RunResult", int]:
        """Returns the run without these users' ids, events, vectors and test scores, and how many of them it knew."""
        user_ids = convert_to_ids(user_ids)
        if not (self.ranker.user_ids.get_indices(user_ids) >= 0).any():
            return self, 0
        ranker, details = self.ranker.erase_users(user_ids), self.test_details
        if "user_ids" in details:
            is_kept = ranker.user_ids.get_indices(details["user_ids"]) >= 0
            details = {name: each if name.endswith("_by_item") else each[is_kept] for name, each in details.items()}
        erased_count = len(self.ranker.user_ids) - len(ranker.user_ids)
        return dataclasses.replace(self, ranker=ranker, test_details=details), erased_count
