"""When to validate, and when to stop."""

import dataclasses
import math

import numpy as np

from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.training.history import VALID_METRIC, History, find_best_epoch

# Adam moves a weight by about the learning rate in each step, so steps × rate measures progress on any data.
_MIN_PROGRESS, _WAIT_PROGRESS, _MAX_PROGRESS = 5.0, 1.0, 400.0
_STEPS_BETWEEN_VALIDATIONS = 25
# With the softmax loss the score keeps rising slowly, and the fit of the scorer weights makes up for those last gains.
_MIN_SOFTMAX_GAIN = 0.02
# Slow learners improve slowly, so the wait is at least this share of the best epoch's number.
_WAIT_SHARE = 0.15
# BPR is ln 2 for a model that ranks at random. Above this value the model has not fitted even its training pairs.
# It is close to ln 2 because MixGCF, whose negatives are hard, converges at about 0.9 ln 2.
_STALLED_BPR = 0.95 * math.log(2)
# Over the last quarter of the run, a stalled model's distance from ln 2 grows by at least this factor.
_MIN_STALL_GROWTH = 1.05
# Otherwise a loss is stalled if it fell by this share of its value in the last quarter, and faster than before.
_MIN_STALL_DROP, _MIN_ACCELERATION = 0.005, 1.25


def find_last_stalled_epoch(history: History) -> int:
    """Returns the last epoch at which the training loss shows that the model had yet to start learning, or 0.

    A contrastive model first spreads its embeddings out, and its accuracy stays flat or falls while it does. That lasts
    longer on a denser graph. Unlike after convergence, the loss then falls faster and faster.
    """
    epochs = np.arange(4, len(history) + 1)
    quarters = epochs // 4

    def average_quarters(name: str) -> list[np.ndarray]:
        """For each of `epochs`, returns a loss's means over the last three quarters of the run until then."""
        totals = np.cumsum([0, *(row.get(name, 0) for row in history)])
        return [(totals[epochs - n * quarters] - totals[epochs - (n + 1) * quarters]) / quarters for n in (2, 1, 0)]

    def find_accelerating(name: str) -> np.ndarray:
        earlier, previous, latest = average_quarters(name)
        return previous - latest > np.maximum(_MIN_ACCELERATION * (earlier - previous), _MIN_STALL_DROP * abs(latest))

    _, previous_bpr, latest_bpr = average_quarters("bpr")
    is_bpr_leaving_chance = math.log(2) - latest_bpr > _MIN_STALL_GROWTH * (math.log(2) - previous_bpr)
    is_accelerating = find_accelerating("loss") | find_accelerating("bpr")
    return int(epochs[np.where(latest_bpr > _STALLED_BPR, is_bpr_leaving_chance, is_accelerating)].max(initial=0))


def is_stalled(history: History) -> bool:
    """Returns whether the last epoch of `history` is inside a stall."""
    return find_last_stalled_epoch(history) == len(history)


@dataclasses.dataclass(frozen=True)
class StoppingRule:
    """A rule that depends on the history alone, so a resumed run decides as an uninterrupted one would.

    Attributes:
        validation_interval: The number of epochs between validations.
        min_epochs: No stop comes before this epoch.
        wait_epochs: The number of epochs without a better score that end the search.
        is_adaptive: Whether the wait grows with the run and starts again after a stall. `--patience` turns that off.
        max_epochs: The search ends here at the latest.
        min_gain: If not 0, the wait counts from the first score that the best one exceeds by at most this share.
    """

    validation_interval: int
    min_epochs: int
    wait_epochs: int
    is_adaptive: bool
    max_epochs: int
    min_gain: float = 0.0

    @classmethod
    def from_settings(cls, settings: Settings, steps_per_epoch: int) -> "StoppingRule":
        """Returns the rule for a model that takes `steps_per_epoch` steps in an epoch."""

        def count_epochs(progress: float) -> int:
            return math.ceil(progress / settings.learning_rate / steps_per_epoch)

        interval = max(_STEPS_BETWEEN_VALIDATIONS // steps_per_epoch, 1)
        max_epochs = settings.max_epochs or max(count_epochs(_MAX_PROGRESS), 20)
        if settings.patience is not None:
            return cls(min(interval, settings.patience), 0, settings.patience, False, max_epochs)
        min_gain = _MIN_SOFTMAX_GAIN if settings.ranking_loss == "softmax" else 0.0
        # Neither trained weights nor the softmax loss have the early dip that the minimum is for.
        min_epochs = 0 if settings.warm_start is not None or min_gain else count_epochs(_MIN_PROGRESS)
        return cls(interval, min_epochs, max(count_epochs(_WAIT_PROGRESS), 2 * interval), True, max_epochs, min_gain)

    def should_stop(self, history: History) -> bool:
        """Returns whether validation ends the search after the last epoch of `history`."""
        if len(history) < max(self.min_epochs, 1) or VALID_METRIC not in history[-1]:
            return False
        # Scores from before the end of a stall may be high, but say nothing about convergence.
        first_epoch = max(find_last_stalled_epoch(history), 1) if self.is_adaptive else 1
        best_epoch = find_best_epoch(history[first_epoch - 1 :]) or first_epoch
        if self.min_gain:
            rows = [row for row in history[first_epoch - 1 :] if VALID_METRIC in row]
            threshold = max(row[VALID_METRIC] for row in rows) / (1 + self.min_gain)
            best_epoch = next(row["epoch"] for row in rows if row[VALID_METRIC] >= threshold)
        return len(history) >= best_epoch + max(self.wait_epochs, _WAIT_SHARE * best_epoch * self.is_adaptive)
