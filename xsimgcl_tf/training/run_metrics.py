"""Tests a ranker, and assembles the content of `metrics.json`."""

import datetime
import importlib.metadata
import platform
from typing import Any, NamedTuple

import numpy as np

from xsimgcl_tf.backend import tf
from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.data.splits import DatasetSplit
from xsimgcl_tf.ranking.comparison import compare_with_baselines
from xsimgcl_tf.ranking.content.evaluation import evaluate_cold_items
from xsimgcl_tf.ranking.content.features import count_catalog_coverage
from xsimgcl_tf.ranking.evaluation import evaluate_ranker
from xsimgcl_tf.ranking.ranker import Ranker
from xsimgcl_tf.ranking.uniformity import UniformitySample
from xsimgcl_tf.storage import Arrays
from xsimgcl_tf.threads import get_thread_count
from xsimgcl_tf.training.distribution import WorkerGroup
from xsimgcl_tf.training.history import History
from xsimgcl_tf.training.identity import FORMAT_VERSION
from xsimgcl_tf.training.plan import JobPlan
from xsimgcl_tf.training.tuning import TuningResult
from xsimgcl_tf.version import __version__


class TestResult(NamedTuple):
    """The test's entries of `metrics.json`, and `RunResult.test_details`. Both are empty if there is no test."""

    metrics: dict[str, Any]
    details: Arrays


def run_test(ranker: Ranker, split: DatasetSplit, settings: Settings, workers: WorkerGroup) -> TestResult:
    """Scores `ranker`, which was trained on `split.train_and_valid`, and the baselines on `split.test`."""
    if split.test is None:
        return TestResult({}, {})
    top_k, train, user_limit = settings.top_k, split.train_and_valid, settings.scored_users or None
    cold_items = evaluate_cold_items(ranker, split.test, top_k) if ranker.context.new_item_count else None
    ranker = ranker.hide_new_items()  # The other scores, like the baselines', are on the trained items.
    result = evaluate_ranker(ranker, split.test, top_k, workers.map_shards, user_limit=user_limit)
    scored_pairs = split.test.matrix[result.user_indices]
    unsampled_count = split.test.matrix.nnz - scored_pairs.nnz
    metrics = {
        "test": result.compute_means(),
        **compare_with_baselines(ranker, split, result, top_k),
        "test_pairs": {
            "scored": scored_pairs.nnz,
            **split.test.get_excluded_counts(),
            **({"user_not_sampled": unsampled_count} if unsampled_count else {}),
        },
        "coverage@20": float(np.mean(result.list_count_by_item > 0)),
        **({"cold_items": cold_items} if cold_items else {}),
    }
    item_count = len(train.item_ids)
    details = {
        "user_ids": train.user_ids.ids[result.user_indices],
        **{name: values.astype(np.float32) for name, values in result.metrics_by_user.items()},
        "recall_by_item": result.recall_by_item[:item_count],
        "train_pairs_by_item": np.bincount(train.item_indices, minlength=item_count),
        "test_pairs_by_item": np.bincount(scored_pairs.indices, minlength=item_count),
    }
    return TestResult(metrics, details)


def build_metrics(
    plan: JobPlan, tuning: TuningResult, test_result: TestResult, history: History, continuation_epoch_count: int
) -> dict[str, Any]:
    """Returns the content of `metrics.json`. `history` has the epochs of the phases after the search."""
    metrics: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "model": plan.settings.model,
        "recipe": plan.settings.recipe,
        "data": plan.dataset.get_statistics(),
        "split": plan.split.describe(),
    }
    if plan.warm_start is not None:
        metrics |= {"warm_start": plan.warm_start.counts, "chosen": plan.warm_start.tuned_settings}
    if tuning.trials:
        winner = tuning.get_best_trial()
        metrics |= {
            "searches": [trial.describe() for trial in tuning.trials],
            "best_epoch": winner.best_epoch,
            "valid": winner.valid_metrics,
            "chosen": metrics.get("chosen", {}) | winner.tuned_settings,
        }
    if plan.catalog is not None:
        metrics["catalog"] = count_catalog_coverage(plan.catalog, plan.split.full.item_ids)
    if tuning.settings.content_weights != plan.settings.content_weights:
        metrics["chosen"] = metrics.get("chosen", {}) | {"content_weights": tuning.settings.content_weights}
    return metrics | {
        **test_result.metrics,
        "continuation_epochs": continuation_epoch_count,
        "uniformity_sample": UniformitySample.from_matrix(plan.split.full.matrix).describe(),
        "provenance": _describe_environment(),
        "history": [row for trial in tuning.trials for row in trial.history] + history,
    }


def _describe_environment() -> dict[str, Any]:
    gpus = tf.config.get_visible_devices("GPU")
    gpu_names = [tf.config.experimental.get_device_details(gpu).get("device_name", "GPU") for gpu in gpus]
    return {
        "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "versions": {
            "xsimgcl-tf": __version__,
            "tensorflow": tf.__version__,
            "tensorflow-recommenders": importlib.metadata.version("tensorflow-recommenders"),
            "numpy": np.__version__,
            "python": platform.python_version(),
        },
        "devices": gpu_names or [f"CPU ({platform.machine()})"],
        "thread_count": get_thread_count(),
    }
