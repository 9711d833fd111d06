"""Decides what the report shows: a section for each split and for each benchmark."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from xsimgcl_tf.config.flagfile import format_flag_value
from xsimgcl_tf.config.selector import ModelSelector
from xsimgcl_tf.data.item_catalog import ItemCatalog
from xsimgcl_tf.studies import figure_data, figures
from xsimgcl_tf.studies.comparison import rank_by_validation, select_group, summarize_groups
from xsimgcl_tf.studies.figure_data import Rows
from xsimgcl_tf.studies.paper import PAPER_METRICS, format_variant, get_paper_scores
from xsimgcl_tf.studies.runs import RunGroup
from xsimgcl_tf.studies.samples import sample_recommendations
from xsimgcl_tf.training.history import VALID_METRIC

_MAX_CURVES, _MAX_DISTRIBUTIONS = 10, 4
_MIN_HEAT_MAP_CELLS = 3
_BAND_NOTE = "The mean over seeds, with a band of one standard deviation."


@dataclasses.dataclass(frozen=True)
class Block:
    """A table, or a figure with the rows that it is drawn from. `name` is part of its file names."""

    name: str
    title: str
    note: str
    rows: Rows
    figure: Figure | None = None


def build_timing_blocks(timing: dict[str, Any]) -> list[Block]:
    """Returns the table and Fig. 6 for the content of a `timing.json`."""
    machine, rows = timing["machine"], timing["rows"]
    return [
        Block("timing", "Times", f"{machine['processor']}, {machine['cores']} cores.", rows),
        Block("fig6", "Training speed (Fig. 6)", "Compiling is not counted.", rows, figures.draw_timing_bars(rows)),
    ]


def build_split_blocks(
    groups: Sequence[RunGroup], baseline: ModelSelector | None, catalog: ItemCatalog | None
) -> Iterator[Block]:
    """Yields every table and figure that the runs of one split allow. `catalog` replaces the runs' own item names."""
    is_tested = bool(groups[0].test_metric_names)
    yield Block("data", "Data", "Excluded test pairs cannot be scored.", [_get_statistics(groups[0])])
    if is_tested:
        yield _build_results_block(groups, select_group(groups, baseline))
    yield from _build_curve_blocks(groups)
    shown_groups, limit_note = _limit_groups(groups, _MAX_DISTRIBUTIONS)
    rows = figure_data.compute_angle_rows(shown_groups)
    note = "t-SNE of up to 500 of each kind, projected on a circle. Popular is the top 5%, cold the bottom 80%."
    yield Block(
        "fig3", "Spread of the embeddings (Fig. 3)", note + limit_note, rows, figures.draw_angle_distributions(rows)
    )
    if is_tested:
        shown_groups, limit_note = _limit_groups(groups, _MAX_CURVES)
        rows = figure_data.compute_popularity_rows(shown_groups)
        note = "Each group of items has a tenth of the test pairs. A model's bars add up to its Recall@20."
        yield Block(
            "fig7", "Recall by popularity (Fig. 7)", note + limit_note, rows, figures.draw_popularity_bars(rows)
        )
        yield from _build_heat_map_blocks(groups, "fig8", "λ and ε (Fig. 8)", ("contrast_weight", "noise_radius"))
        yield from _build_heat_map_blocks(
            groups, "fig9", "Contrasted layers (Fig. 9)", ("anchor_layer", "contrast_layer")
        )
    best_group = rank_by_validation(groups)[0]
    rows = sample_recommendations(best_group.runs[0].directory.read_ranker(), catalog)
    note = f"From {best_group.label}, for random users. The history shows the latest items if the data has times."
    yield Block("samples", "Sample recommendations", note, rows)


def _limit_groups(groups: Sequence[RunGroup], limit: int) -> tuple[list[RunGroup], str]:
    """Returns at most `limit` groups, chosen on validation, and a sentence for the caption if some are omitted."""
    kept_groups = rank_by_validation(groups)[:limit]
    criterion = "the best on validation" if kept_groups[0].get_scores("valid") else "the first"
    note = f" It shows {limit} of {len(groups)}, {criterion}." if len(groups) > limit else ""
    return [group for group in groups if group in kept_groups], note


def _build_curve_blocks(all_groups: Sequence[RunGroup]) -> Iterator[Block]:
    groups, limit_note = _limit_groups(all_groups, _MAX_CURVES)
    validated_groups = [group for group in groups if group.get_scores("valid")]
    if rows := figure_data.compute_epoch_rows(validated_groups, VALID_METRIC):
        figure = figures.draw_curves(rows, "epoch", "validation Recall@20")
        yield Block("validation", "Validation curves", _BAND_NOTE + limit_note, rows, figure)
    if rows := figure_data.compute_time_rows(validated_groups):
        note = f"{_BAND_NOTE} Set-up and training of every search count; evaluation does not.{limit_note}"
        figure = figures.draw_curves(rows, "seconds", "best validation Recall@20 so far")
        yield Block("time", "Accuracy against time", note, rows, figure)
    if rows := figure_data.compute_epoch_rows(groups, "loss"):
        yield Block("loss", "Training loss", _BAND_NOTE + limit_note, rows, figures.draw_curves(rows, "epoch", "loss"))
    if rows := figure_data.compute_epoch_rows(groups, "uniformity"):
        sample = groups[0].runs[0].metrics["uniformity_sample"]
        note = (
            f"Lower is more even. Over {sample['users']:,} users and {sample['items']:,} items with more than "
            f"{sample['item_pairs_above']} pairs; the paper takes 5,000 users and the items with more than 200."
        )
        figure = figures.draw_curves(rows, "epoch", "uniformity (Eq. 12)")
        yield Block("fig5", "Uniformity (Fig. 5)", note + limit_note, rows, figure)


def _build_heat_map_blocks(
    groups: Sequence[RunGroup], name: str, title: str, axis_names: tuple[str, str]
) -> Iterator[Block]:
    """Yields a heat map for each family of groups that differ only in the two settings of `axis_names`."""
    families: dict[str, list[RunGroup]] = {}
    for group in groups:
        if all(axis_name in group.settings for axis_name in axis_names):
            other_settings = {key: value for key, value in group.settings.items() if key not in axis_names}
            families.setdefault(repr(sorted(other_settings.items())), []).append(group)
    large_families = [family for family in families.values() if len(family) >= _MIN_HEAT_MAP_CELLS]
    for number, family in enumerate(large_families, start=1):
        note = " ".join(word for word in family[0].label.split() if word.partition("=")[0] not in axis_names)
        rows = figure_data.compute_grid_rows(family, axis_names)
        yield Block(f"{name}-{number}", title, note, rows, figures.draw_heat_map(rows, *axis_names))


def _get_statistics(group: RunGroup) -> dict[str, Any]:
    data, pair_counts = group.data_statistics, group.runs[0].metrics.get("test_pairs", {})
    row = {name: data[name] for name in ("users", "items", "interactions")}
    row["density"] = f"{100 * data['interactions'] / data['users'] / data['items']:.3g}%"
    for name, count in pair_counts.items():
        row["test pairs" if name == "scored" else f"excluded: {name.replace('_', ' ')}"] = count
    return row


def _build_results_block(groups: Sequence[RunGroup], baseline: RunGroup | None) -> Block:
    rows = [_format_result_row(group, summary) for group, summary in summarize_groups(groups, baseline).items()]
    metrics = groups[0].runs[0].metrics
    for name, scores in metrics["baselines"].items():
        rows.append({"model": name.replace("_", " ")} | {metric: f"{scores[metric]:.4f}" for metric in PAPER_METRICS})
    note = "Test scores, with the standard deviation over seeds. Coverage is the share of items in some top-20 list."
    if baseline is not None and len(groups) > 1:
        note += (
            f" p is for Recall@20 against {baseline.label}: a two-sided t-test over users, and over seeds where there "
            "are several, with Holm's correction."
        )
    if any(name.startswith("paper ") for row in rows for name in row):
        note += " Columns marked paper are the figures of Yu et al., not measured here."
    return Block("results", "Results", note, rows)


def _format_result_row(group: RunGroup, summary: dict[str, Any]) -> dict[str, Any]:
    row = {"model": group.label, "recipe": summary["recipe"], "seeds": summary["seeds"]}
    for metric in PAPER_METRICS:
        std = summary[f"{metric}_std"]
        row[metric] = f"{summary[f'{metric}_mean']:.4f}" + ("" if std is None else f" ± {std:.4f}")
    optional_cells = {
        "coverage": float(np.mean([run.metrics["coverage@20"] for run in group.runs])),
        "p": summary.get("recall@20_p_adjusted"),
        VALID_METRIC: summary.get(VALID_METRIC),
        "stalled seeds": summary.get("stalled_seeds"),
        "tuned": _format_tuned_settings(group) or None,
        **{name: group.settings.get(name) for name in ("epochs", "max_epochs", "max_steps")},
    }
    paper_scores = get_paper_scores(group.data_statistics["preset"], group.settings)
    return (
        row
        | {name: value for name, value in optional_cells.items() if value is not None}
        | {f"paper {metric}": score for metric, score in paper_scores.items()}
    )


def _format_tuned_settings(group: RunGroup) -> str:
    """Formats the scalar settings that tuning changed. Where seeds disagree, all their values appear."""
    values_by_name: dict[str, dict[str, None]] = {}
    for run in group.runs:
        for name, value in run.metrics.get("chosen", {}).items():
            if not isinstance(value, dict):
                values_by_name.setdefault(name, {})[format_flag_value(value)] = None
    return format_variant(
        {
            name: "/".join(values)
            for name, values in values_by_name.items()
            if list(values) != [format_flag_value(group.settings.get(name))]
        }
    )
