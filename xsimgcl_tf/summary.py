"""Formats the scores in `metrics.json` for a terminal. It does not import TensorFlow."""

from collections.abc import Mapping
from typing import Any

import tabulate

from xsimgcl_tf.config.flagfile import format_flags
from xsimgcl_tf.data.timestamps import format_timestamp

_PRINTED_METRICS = ("recall", "ndcg")
_OUTCOME_PHRASES = {"better": "beats", "level": "is level with", "worse": "loses to"}


def format_score_summary(metrics: Mapping[str, Any]) -> str:
    """Returns a run's data, choices and test scores. Runs of format 1 have only `test` and `most_popular`."""
    data = metrics["data"]
    lines = [
        f"{data['name']}{' (made-up data)' * data['made_up']}: "
        f"{data['users']:,} users, {data['items']:,} items, {data['interactions']:,} pairs"
    ]
    if "best_epoch" in metrics and (chosen := metrics.get("chosen")):
        # The fitted weights are too many for one line.
        values = {name: value for name, value in chosen.items() if not isinstance(value, Mapping)}
        flags = " ".join(format_flags(values | {"epochs": metrics["best_epoch"]}))
        lines.append(f"Chosen on validation: {flags}{', and the scorer weights' * (len(values) < len(chosen))}")
    if "test" not in metrics:
        return "\n".join([*lines, "Not tested."])
    split = metrics.get("split", {})
    if "test_start" in split:
        lines.append(
            f"Tested on the events from {format_timestamp(split['test_start'])} on, after training on the rest."
        )
    return "\n".join([*lines, "", format_score_tables(metrics, metrics["model"])])


def format_score_tables(metrics: Mapping[str, Any], model_name: str) -> str:
    """Returns one table for each task that `metrics` has, and the verdict."""
    tasks = {
        "New items": metrics if "test" in metrics else None,
        "With repeats": _get_task_including_seen(metrics),
        "New users": metrics.get("new_users"),
    }
    paragraphs = [_format_task_table(title, task, model_name) for title, task in tasks.items() if task]
    if cold_items := metrics.get("cold_items"):
        paragraphs.append(_format_cold_items(cold_items))
    if "verdict" in metrics:
        paragraphs.append(f"± is a 95% interval over users.\n{metrics['verdict']}")
    return "\n\n".join(paragraphs)


def format_verdict(metrics: Mapping[str, Any], subject: str = "the model") -> str:
    """Returns one sentence that compares `subject` with the best baseline of each task on known users."""
    clauses = []
    for suffix, task_phrase in (("", "on new items"), ("_including_seen", "with repeats")):
        if comparison := metrics.get(f"comparison{suffix}"):
            name, metric = comparison["best_baseline"], comparison["metric"]
            baseline_score = metrics[f"baselines{suffix}"][name][metric]
            clauses.append(
                f"{_OUTCOME_PHRASES[comparison['outcome']]} {name.replace('_', ' ')} {task_phrase} "
                f"({format_gain(comparison, baseline_score)})"
            )
    return f"By NDCG@20, {subject} {' and '.join(clauses)}."


def format_gain(comparison: Mapping[str, Any], reference_score: float) -> str:
    """Returns a comparison's gain and margin as percentages of `reference_score`, or as they are if that is 0."""
    gain, margin = comparison["gain"], comparison["margin"]
    if not gain and not margin:
        return "the same score for every user"
    if not reference_score:
        return f"{gain:+.4f} ± {margin:.4f}"
    return f"{gain / reference_score:+.1%} ± {margin / reference_score:.1%}"


def _format_cold_items(scores: Mapping[str, Any]) -> str:
    return (
        f"Items with no training pair, ranked from their descriptions: Recall@20 {scores['test']['recall@20']:.4f} "
        f"among these {scores['item_count']:,} (at random, {scores['random_recall@20']:.4f}).\n"
        f"Such items fill {scores['list_share@20']:.1%} of the lists, which takes Recall@20 on all items from "
        f"{scores['joint_test_without_new_items']['recall@20']:.4f} to {scores['joint_test']['recall@20']:.4f}."
    )


def _get_task_including_seen(metrics: Mapping[str, Any]) -> dict[str, Any]:
    suffix = "_including_seen"
    return {name.removesuffix(suffix): value for name, value in metrics.items() if name.endswith(suffix)}


def _format_task_table(title: str, task: Mapping[str, Any], model_name: str) -> str:
    comparison = task.get("comparison", {})
    names = [name for name in task["test"] if name.partition("@")[0] in _PRINTED_METRICS]
    margins = {name: f" ± {margin:.4f}" for name, margin in comparison.get("test_margins", {}).items()}
    rows = [[model_name, *(f"{task['test'][name]:.4f}{margins.get(name, '')}" for name in names)]]
    others = {"reference": task["reference"]} if "reference" in task else {}
    others |= task.get("baselines") or {"best_sellers": task["most_popular"]}
    rows += [[label.replace("_", " "), *(f"{scores[name]:.4f}" for name in names)] for label, scores in others.items()]
    if comparison:
        title += f", {comparison['user_count']:,} user{'s' * (comparison['user_count'] != 1)}"
    return tabulate.tabulate(rows, [title, *names], tablefmt="plain", disable_numparse=True)
