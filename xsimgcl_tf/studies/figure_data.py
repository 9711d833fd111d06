"""Computes the rows that each figure is drawn from."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xsimgcl_tf.ranking.metrics import MAIN_METRIC
from xsimgcl_tf.studies import analyses
from xsimgcl_tf.studies.runs import RunGroup
from xsimgcl_tf.training.history import VALID_METRIC

Rows = list[dict[str, Any]]


def get_epoch_curve(metrics: dict[str, Any], name: str) -> analyses.Curve:
    """Returns the epochs and values of history column `name` in the kept search, or else in the first phase."""
    history = metrics["history"]
    phase = [history[0], *(search for search in metrics.get("searches", []) if search["kept"])][-1]["phase"]
    rows = [row for row in history if row["phase"] == phase and name in row]
    return np.array([row["epoch"] for row in rows]), np.array([row[name] for row in rows])


def get_best_score_curve(metrics: dict[str, Any]) -> analyses.Curve:
    """Returns the cumulative seconds of set-up and training in all searches, and the best validation score so far.

    The best epoch of a search counts with its tuned ranking settings.
    """
    tuned_scores = {(row["phase"], row["best_epoch"]): row["valid"][MAIN_METRIC] for row in metrics["searches"]}
    search_phases = {phase for phase, _ in tuned_scores}
    rows = [row for row in metrics["history"] if row["phase"] in search_phases]
    seconds = np.cumsum([row.get("setup_seconds", 0) + row["train_seconds"] for row in rows])
    scores = np.array([tuned_scores.get((row["phase"], row["epoch"]), row.get(VALID_METRIC, np.nan)) for row in rows])
    return seconds, np.fmax.accumulate(scores)


def compute_epoch_rows(groups: Sequence[RunGroup], name: str) -> Rows:
    """Returns the mean and standard deviation over seeds of history column `name`, for each group and epoch."""
    return [
        row
        for group in groups
        for row in _summarize_curves(group, "epoch", [get_epoch_curve(run.metrics, name) for run in group.runs])
    ]


def compute_time_rows(groups: Sequence[RunGroup]) -> Rows:
    """Returns the best validation score so far against seconds of training, summarised over seeds."""
    return [
        row
        for group in groups
        for row in _summarize_curves(group, "seconds", [get_best_score_curve(run.metrics) for run in group.runs])
    ]


def compute_popularity_rows(groups: Sequence[RunGroup]) -> Rows:
    """Returns each group's test Recall@20 in ten parts by item popularity (Fig. 7), summarised over seeds."""
    rows: Rows = []
    for group in groups:
        parts_by_seed = [
            analyses.compute_recall_by_popularity(
                details["recall_by_item"], details["train_pairs_by_item"], details["test_pairs_by_item"]
            )
            for details in (run.directory.read_test_details() for run in group.runs)
        ]
        rows += [
            _get_row_prefix(group) | {"item_group": number} | analyses.summarize_seeds(parts)
            for number, parts in enumerate(np.transpose(parts_by_seed), start=1)
        ]
    return rows


def compute_angle_rows(groups: Sequence[RunGroup]) -> Rows:
    """Returns the t-SNE angles of sampled users and items (Fig. 3), for the first seed of each group."""
    rows: Rows = []
    for group in groups:
        model, rng = group.runs[0].directory.read_ranker().trained_model, np.random.default_rng(0)
        samples: dict[str, np.ndarray] = {}
        for side, vectors, node_indices in (
            ("users", model.user_vectors, model.interactions.user_indices),
            ("items", model.item_vectors, model.interactions.item_indices),
        ):
            degrees = np.bincount(node_indices)
            connected = np.flatnonzero(degrees)  # A node without a positive pair has no trained direction.
            popular, cold = analyses.sample_popular_and_cold(degrees[connected], rng)
            samples |= {f"popular {side}": vectors[connected[popular]], f"cold {side}": vectors[connected[cold]]}
        angles = analyses.compute_tsne_angles(np.concatenate(list(samples.values())))
        kinds = [kind for kind, sample in samples.items() for _ in sample]
        rows += [
            _get_row_prefix(group) | {"node_kind": kind, "angle": angle}
            for kind, angle in zip(kinds, angles.tolist(), strict=True)
        ]
    return rows


def compute_grid_rows(groups: Sequence[RunGroup], setting_names: Sequence[str]) -> Rows:
    """Returns each group's values of `setting_names` and its test Recall@20 (Figs. 8 and 9), summarised over seeds."""
    return [
        _get_row_prefix(group)
        | {name: group.settings[name] for name in setting_names}
        | analyses.summarize_seeds(group.get_scores("test"))
        for group in groups
    ]


def _summarize_curves(group: RunGroup, x_column: str, curves: Sequence[analyses.Curve]) -> Rows:
    curves = [curve for curve in curves if len(curve[0])]
    if not curves:
        return []
    x_values, y_values = analyses.align_curves(curves, is_step_function=x_column == "seconds")
    return [
        _get_row_prefix(group) | {x_column: x_value} | analyses.summarize_seeds(seed_values)
        for x_value, seed_values in zip(x_values.tolist(), y_values.T, strict=True)
    ]


def _get_row_prefix(group: RunGroup) -> dict[str, Any]:
    return {"model": group.label, "recipe": group.settings["recipe"]}
