"""The search: trials on the training data, between which the validation data chooses."""

import dataclasses
import logging
from typing import Any, NamedTuple

import numpy as np

from xsimgcl_tf.config.flagfile import format_flags
from xsimgcl_tf.config.search_ranges import (
    SEARCH_RANGES,
    TRAINING_SEARCH_RANGES,
    requires_retraining,
    scale_learning_rate,
)
from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.models.trained_model import TrainedModel
from xsimgcl_tf.ranking.content.calibration import fit_content_weights
from xsimgcl_tf.ranking.metrics import MAIN_METRIC, is_significant_gain
from xsimgcl_tf.ranking.validation import Validator
from xsimgcl_tf.storage import Arrays
from xsimgcl_tf.training.early_stopping import is_stalled
from xsimgcl_tf.training.history import History, find_best_epoch, get_valid_metrics
from xsimgcl_tf.training.line_search import run_line_search
from xsimgcl_tf.training.plan import JobPlan
from xsimgcl_tf.training.ranking_tuning import tune_ranking
from xsimgcl_tf.training.trainer import Trainer, TrainingSchedule

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Trial:
    """One training against the validation data.

    Attributes:
        history: Its epochs.
        tuned_settings: The values of the tuned settings, with the ranking settings tuned on its best epoch.
        valid_metrics: The validation scores with those values.
        is_kept: Whether it beat the trials before it.
    """

    history: History
    tuned_settings: dict[str, Any]
    valid_metrics: dict[str, float]
    is_kept: bool

    @property
    def best_epoch(self) -> int:
        """The epoch with the best validation score."""
        return find_best_epoch(self.history) or len(self.history)

    def describe(self) -> dict[str, Any]:
        """Returns the trial's row of `searches` in `metrics.json`."""
        return {
            "phase": self.history[0]["phase"],
            "settings": self.tuned_settings,
            "best_epoch": self.best_epoch,
            "valid": self.valid_metrics,
            "kept": self.is_kept,
            "stalled": is_stalled(self.history),
        }


class TuningResult(NamedTuple):
    """The settings and number of epochs to train with, and the trials that chose them."""

    settings: Settings
    epoch_count: int | None
    trials: list[Trial]

    def get_best_trial(self) -> Trial:
        """Returns the last trial that was kept."""
        return next(trial for trial in reversed(self.trials) if trial.is_kept)


class _Incumbent(NamedTuple):
    """The best trial so far."""

    settings: Settings
    model: TrainedModel
    objective_by_user: np.ndarray


def tune_hyperparameters(plan: JobPlan, trainer: Trainer) -> tuple[TuningResult, TrainedModel | None]:
    """Picks the number of epochs, the settings in `--tune`, and the weights of a catalogue's descriptions.

    Returns:
        The choices, and the model of the best trial. Without validation data there is no trial, and so no model.
    """
    result, model = _run_trials(plan, trainer)
    if plan.catalog is not None and result.settings.content_weights is None:
        validation = None if model is None or plan.split.valid is None else (model, plan.split.valid)
        content_weights = fit_content_weights(plan.split.train, plan.catalog, result.settings, validation)
        result = result._replace(settings=result.settings.replace_fields(content_weights=content_weights))
    return result, model


def _run_trials(plan: JobPlan, trainer: Trainer) -> tuple[TuningResult, TrainedModel | None]:
    settings, split = plan.settings, plan.split
    if split.valid is None:
        return TuningResult(settings, settings.epochs, []), None
    validator = Validator(split.train, split.valid, settings, trainer.workers.map_shards)
    schedule = TrainingSchedule(None, plan.initial_model, validator)
    trials: list[Trial] = []

    def run_trial(candidate: Settings, incumbent: _Incumbent | None = None) -> _Incumbent | None:
        phase = f"search-{len(trials) + 1}" if trials else "search"
        model, history = trainer.train_model(phase, candidate, split.train, schedule)
        if (outcome := trainer.checkpoints.read(f"{phase}.outcome")) is None:
            outcome = _assess_trial(validator, model, history, candidate, incumbent)
            trainer.checkpoints.write(f"{phase}.outcome", *outcome)
        trials.append(trial := Trial(history, **outcome[0]))
        if requires_retraining(settings.tune):
            score, verdict = trial.valid_metrics[MAIN_METRIC], "kept" if trial.is_kept else "no significant gain"
            _log.info("%s: validation Recall@20 %.4f%s; %s.", phase, score, _format_choices(trial), verdict)
        if not trial.is_kept:
            return None
        return _Incumbent(candidate.replace_fields(**trial.tuned_settings), model, outcome[1]["objective_by_user"])

    if settings.tuning_width:
        _log.info("Tuning at width %d, for a model of width %d.", settings.tuning_width, settings.embedding_size)
    best = run_trial(_change_width(settings, settings.tuning_width or settings.embedding_size))
    assert best is not None
    best = run_line_search(
        best, TRAINING_SEARCH_RANGES, run_trial, lambda each: plan.model_class.validate_settings(each, split.train)
    )
    if settings.tuning_width:
        _log.info("Searching at width %d.", settings.embedding_size)
        best = run_trial(_change_width(best.settings, settings.embedding_size)) or best
    winner = TuningResult(settings, None, trials).get_best_trial()
    _log_winner(winner, settings)
    return TuningResult(settings.replace_fields(**winner.tuned_settings), winner.best_epoch, trials), best.model


def _assess_trial(
    validator: Validator, model: TrainedModel, history: History, settings: Settings, incumbent: _Incumbent | None
) -> tuple[dict[str, Any], Arrays]:
    """Returns the fields of `Trial` other than its history, and the objective by user, as a checkpoint's content."""
    chosen, objective_by_user = tune_ranking(validator, model, settings) if settings.tune else (settings, np.zeros(0))
    valid_metrics = get_valid_metrics(history[(find_best_epoch(history) or 0) - 1])
    if chosen != settings:
        valid_metrics = validator.evaluate(model, chosen).compute_means()
    content = {
        "tuned_settings": {
            name: value
            for name, value in chosen.model_dump(exclude_none=True).items()
            if name in (settings.tune or ()) or value != getattr(settings, name)
        },
        "valid_metrics": valid_metrics,
        "is_kept": incumbent is None or is_significant_gain(objective_by_user, incumbent.objective_by_user),
    }
    return content, {"objective_by_user": objective_by_user}


def _change_width(settings: Settings, width: int) -> Settings:
    learning_rate = scale_learning_rate(settings.learning_rate, settings.embedding_size, width)
    return settings.replace_fields(embedding_size=width, learning_rate=learning_rate, tuning_width=None)


def _format_choices(trial: Trial) -> str:
    flags = format_flags({name: value for name, value in trial.tuned_settings.items() if name in SEARCH_RANGES})
    return f" with {' '.join(flags)}" if flags else ""


def _log_winner(trial: Trial, settings: Settings) -> None:
    _log.info("Validation picked epoch %d of %d%s.", trial.best_epoch, len(trial.history), _format_choices(trial))
    if is_stalled(trial.history):
        _log.warning(
            "The search ended inside a stall: the training loss shows that the model had yet to start learning. "
            "Raise or drop --max_epochs, --max_steps and --patience."
        )
    elif trial.best_epoch == len(trial.history) and (settings.max_epochs or settings.ranking_loss != "softmax"):
        _log.warning("The search was cut off at its best epoch, so more training may give a better model.")
