"""A whole job, from the split data to the ranker that is exported."""

import math

from xsimgcl_tf.models.trained_model import TrainedModel
from xsimgcl_tf.ranking.ranker import build_ranker
from xsimgcl_tf.training.plan import JobPlan
from xsimgcl_tf.training.result import RunResult
from xsimgcl_tf.training.run_metrics import build_metrics, run_test
from xsimgcl_tf.training.trainer import Trainer, TrainingSchedule
from xsimgcl_tf.training.tuning import tune_hyperparameters

# A phase that continues from trained weights takes this share of the epochs that training them took.
_CONTINUATION_SHARE = 1 / 3


def run_job(plan: JobPlan, trainer: Trainer) -> RunResult:
    """Tunes on the validation data, tests once, and trains the model to export.

    `trainer` loads a phase that is already finished and continues one that has a checkpoint, so resuming is running
    the job again.
    """
    split = plan.split

    tuning, model = tune_hyperparameters(plan, trainer)  # Nothing is trained if the split has no validation data.
    best = tuning.settings

    phase = "trial" if split.test_is_held_out else "final"
    schedule = _plan_schedule(plan, tuning.epoch_count, model)
    model, history = trainer.train_model(phase, best, split.train_and_valid, schedule)
    ranker = build_ranker(model, best, plan.catalog)
    test_result = run_test(ranker, split, best, trainer.workers)

    if split.test_is_held_out:  # The data is one log, so the export also learns from the test period.
        del ranker  # Its memory is free for the last phase.
        schedule = _plan_schedule(plan, tuning.epoch_count, model)
        model, final_history = trainer.train_model("final", best, split.full, schedule)
        ranker, history = build_ranker(model, best, plan.catalog), history + final_history

    metrics = build_metrics(plan, tuning, test_result, history, _count_continuation_epochs(plan, tuning.epoch_count))
    return RunResult(plan.identity, metrics, ranker, test_result.details)


def _plan_schedule(plan: JobPlan, epoch_count: int | None, previous_model: TrainedModel | None) -> TrainingSchedule:
    """Returns where a phase starts and how long it trains. `epoch_count` is None in a warm start with no validation."""
    if previous_model is not None and plan.settings.refit == "continue":
        return TrainingSchedule(_count_continuation_epochs(plan, epoch_count), previous_model)
    return TrainingSchedule(epoch_count or _count_continuation_epochs(plan, None), plan.initial_model)


def _count_continuation_epochs(plan: JobPlan, epoch_count: int | None) -> int:
    """A warm start converges at once, so it keeps the count of the run that trained the weights."""
    inherited_count = plan.warm_start.continuation_epoch_count if plan.warm_start else 1
    own_count = math.ceil(_CONTINUATION_SHARE * (epoch_count or 0))
    return own_count if plan.settings.epochs else max(own_count, inherited_count)
