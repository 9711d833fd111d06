"""Compares the groups of runs on one split: means over seeds, and significance against a baseline."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xsimgcl_tf.config.selector import ModelSelector
from xsimgcl_tf.ranking.metrics import MAIN_METRIC
from xsimgcl_tf.studies.analyses import summarize_seeds
from xsimgcl_tf.studies.runs import RunGroup
from xsimgcl_tf.studies.significance import adjust_p_values, compute_p_value
from xsimgcl_tf.training.history import VALID_METRIC


def rank_by_validation(groups: Sequence[RunGroup]) -> list[RunGroup]:
    """Sorts `groups` by mean validation Recall@20, best first. Those without validation follow in their order."""
    return sorted(groups, key=lambda group: -np.mean(group.get_scores("valid") or [-1]))


def select_group(groups: Sequence[RunGroup], selector: ModelSelector | None) -> RunGroup | None:
    """Returns the best on validation of the groups that `selector` matches (all, if it is None), or None."""
    matches = [group for group in groups if selector is None or selector.matches(group.settings)]
    return next(iter(rank_by_validation(matches)), None)


def compute_adjusted_p_values(groups: Sequence[RunGroup], baseline: RunGroup, metric: str) -> dict[RunGroup, float]:
    """Tests each other group that has `metric` against `baseline`, with Holm's correction over these tests."""
    others = [group for group in groups if group is not baseline and metric in group.test_metric_names]
    p_values = [
        compute_p_value(
            group.mean_scores_by_user[metric] - baseline.mean_scores_by_user[metric],
            group.get_scores("test", metric),
            baseline.get_scores("test", metric),
        )
        for group in others
    ]
    return dict(zip(others, adjust_p_values(p_values), strict=True))


def summarize_groups(groups: Sequence[RunGroup], baseline: RunGroup | None) -> dict[RunGroup, dict[str, Any]]:
    """Computes the result columns of `summary.csv`.

    Args:
        groups: The groups of one split.
        baseline: The group that the others are tested against, or None for no tests.

    Returns:
        A row for each group. Test scores choose nothing: `best` marks the highest validation score.
    """
    best_group = select_group(groups, None)
    rows: dict[RunGroup, dict[str, Any]] = {}
    for group in groups:
        row = rows[group] = {"recipe": group.settings["recipe"], "seeds": len(group.runs)}
        if group.stalled_seed_count:
            row["stalled_seeds"] = group.stalled_seed_count
        if valid_scores := group.get_scores("valid"):
            row |= {VALID_METRIC: float(np.mean(valid_scores)), "best": group is best_group}
        for metric in group.test_metric_names:
            summary = summarize_seeds(group.get_scores("test", metric))
            row |= {f"{metric}_mean": summary["mean"], f"{metric}_std": summary["std"]}
    if baseline is None or not baseline.test_metric_names:
        return rows
    for group in groups:
        differences = group.mean_scores_by_user[MAIN_METRIC] - baseline.mean_scores_by_user[MAIN_METRIC]
        p_value = None if group is baseline else compute_p_value(differences)
        rows[group] |= {"baseline": group is baseline, "p_value": p_value}
    for metric in baseline.test_metric_names:
        adjusted_p_values = compute_adjusted_p_values(groups, baseline, metric)
        for group in groups:
            rows[group][f"{metric}_p_adjusted"] = adjusted_p_values.get(group)
    return rows
