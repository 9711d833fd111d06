"""Compares test results with the baselines', with intervals over users."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.special

from xsimgcl_tf.data.interactions import build_pair_matrix
from xsimgcl_tf.data.splits import DatasetSplit
from xsimgcl_tf.data.timeline import Timeline
from xsimgcl_tf.ranking.baselines import COMPARED_METRIC, evaluate_baselines, list_baselines, sample_scored_users
from xsimgcl_tf.ranking.evaluation import evaluate_ranker
from xsimgcl_tf.ranking.metrics import EvaluationResult, MetricAccumulator
from xsimgcl_tf.ranking.ranker import Ranker
from xsimgcl_tf.summary import format_verdict

# The tasks beside the main one are scored on evenly spaced users, so that their cost is bounded.
_MAX_EXTRA_USER_COUNT = 20_000


def compute_margin(values: np.ndarray) -> float:
    """Returns the half-width of the 95% t interval of the mean of `values`, which lie in [-1, 1]. One value gives 1."""
    if len(values) < 2:
        return 1.0
    standard_error = values.std(ddof=1, dtype=np.float64) / np.sqrt(len(values))
    return float(scipy.special.stdtrit(len(values) - 1, 0.975) * standard_error)


def compare_results(result: EvaluationResult, reference: EvaluationResult) -> dict[str, Any]:
    """Compares two results for the same users by NDCG@20.

    Returns:
        `gain`, the mean of the users' differences; `margin`, its 95% interval's half-width; and `outcome`, which is
        `better` or `worse` if that interval excludes 0, and otherwise `level`.
    """
    gains = result.metrics_by_user[COMPARED_METRIC] - reference.metrics_by_user[COMPARED_METRIC]
    gain, margin = float(gains.mean()), compute_margin(gains)
    outcome = "better" if gain > margin else "worse" if gain < -margin else "level"
    return {"metric": COMPARED_METRIC, "gain": gain, "margin": margin, "outcome": outcome}


def describe_task(result: EvaluationResult, baselines: Mapping[str, EvaluationResult]) -> dict[str, Any]:
    """Returns the entries `test`, `baselines` and `comparison` for results on the same users."""
    baseline_means = {name: baseline.compute_means() for name, baseline in baselines.items()}
    best_name = max(baseline_means, key=lambda name: baseline_means[name][COMPARED_METRIC])
    comparison = {
        "user_count": len(result.user_indices),
        "test_margins": {name: compute_margin(values) for name, values in result.metrics_by_user.items()},
        "best_baseline": best_name,
        **compare_results(result, baselines[best_name]),
    }
    return {"test": result.compute_means(), "baselines": baseline_means, "comparison": comparison}


def compare_with_baselines(
    ranker: Ranker, split: DatasetSplit, test_result: EvaluationResult, top_k: Sequence[int]
) -> dict[str, Any]:
    """Returns the entries of `metrics.json` that put a test result in context.

    Args:
        ranker: The tested ranker, trained on `split.train_and_valid`.
        split: A split with test data.
        test_result: The ranker's result on the test pairs that are new to their users.
        top_k: The list lengths.

    Returns:
        The entries of `describe_task`, `most_popular` and `verdict`. If a test period has repeats, the entries of
        `describe_task` again with the suffix `_including_seen`. If it has unknown users, `new_users`.
    """
    assert split.test is not None
    entries = describe_task(test_result, evaluate_baselines(split, top_k, user_indices=test_result.user_indices))
    entries["most_popular"] = entries["baselines"]["best_sellers"]
    if split.test.matrix_including_seen is not None:
        result = evaluate_ranker(ranker, split.test, top_k, include_seen=True, user_limit=_MAX_EXTRA_USER_COUNT)
        task = describe_task(result, evaluate_baselines(split, top_k, True, result.user_indices))
        entries |= {f"{name}_including_seen": value for name, value in task.items()}
    if split.is_chronological and (new_users := describe_new_users(ranker, split, top_k)):
        entries["new_users"] = new_users
    return entries | {"verdict": format_verdict(entries)}


def describe_new_users(ranker: Ranker, split: DatasetSplit, top_k: Sequence[int]) -> dict[str, Any] | None:
    """Returns `describe_task` for the test's users who are not in the training data, or None if there are none.

    They have no history, so they all get the same list. Their pairs with unknown items are left out.
    """
    assert split.test is not None
    train, test, k = split.train_and_valid, split.test.interactions, max(top_k)
    item_indices = train.item_ids.get_indices(test.item_ids.ids)[test.item_indices]
    is_scored = (train.user_ids.get_indices(test.user_ids.ids) < 0)[test.user_indices] & (item_indices >= 0)
    if not is_scored.any():
        return None
    shape = len(test.user_ids), len(train.item_ids)
    matrix = build_pair_matrix(test.user_indices[is_scored], item_indices[is_scored], shape)
    user_indices, timeline = sample_scored_users(matrix, _MAX_EXTRA_USER_COUNT), Timeline(train)

    def evaluate_list(items: np.ndarray) -> EvaluationResult:
        accumulator, padded_items = MetricAccumulator(matrix, top_k), np.append(items, np.full(k, -1))[:k]
        accumulator.add_lists(user_indices, np.broadcast_to(padded_items, (len(user_indices), k)))
        return accumulator.compute_result()

    baselines = {baseline.name: evaluate_list(baseline.sort_items(timeline)) for baseline in list_baselines(split)}
    return describe_task(evaluate_list(ranker.rank_users(np.array([-1]), k)[1][0]), baselines)
