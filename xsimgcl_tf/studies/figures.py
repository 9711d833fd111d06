"""Draws each figure from rows alone, so that its CSV file holds what it shows. Needs the extra `report`."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from xsimgcl_tf.studies.analyses import estimate_angle_density
from xsimgcl_tf.tables import Row

_LEGEND_STYLE: dict[str, Any] = {"loc": "outside lower center", "frameon": False, "fontsize": "small"}
_LEGEND_WIDTH = 80


def save_figure(figure: Figure, destination: Path | IO[bytes], file_format: str) -> None:
    """Saves `figure` as "png" or "pdf". A PDF embeds TrueType fonts, since publishers reject the default, Type 3."""
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(destination, format=file_format, dpi=160)


def draw_curves(rows: Sequence[Row], x_column: str, y_label: str) -> Figure:
    """Draws each model's mean with a band of one standard deviation. With uniformity as the value, this is Fig. 5.

    Args:
        rows: `model`, `x_column`, `mean` and `std`.
        x_column: "epoch", or "seconds", which is drawn as a step function on a logarithmic axis.
        y_label: The name of the value.
    """
    rows_by_model, is_time = _group_rows(rows, "model"), x_column == "seconds"
    figure, axes = _create_single_panel(list(rows_by_model))
    for index, (model, model_rows) in enumerate(rows_by_model.items()):
        x_values, means, stds = (_get_column(model_rows, name) for name in (x_column, "mean", "std"))
        style: dict[str, Any] = {"marker": "." if len(means) < 30 else None, "color": f"C{index}"}
        axes.plot(x_values, means, drawstyle="steps-post" if is_time else None, label=_escape_label(model), **style)
        axes.fill_between(
            x_values, means - stds, means + stds, step="post" if is_time else None, color=f"C{index}", alpha=0.2, lw=0
        )
    if is_time:
        axes.set_xscale("log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter="")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _style_axes(axes, "seconds of training" if is_time else x_column, y_label)
    figure.legend(**_LEGEND_STYLE)
    return figure


def draw_popularity_bars(rows: Sequence[Row]) -> Figure:
    """Draws Fig. 7 from rows of `model`, `item_group`, `mean` and `std`."""
    figure, axes = _create_single_panel(list(_group_rows(rows, "model")))
    _draw_grouped_bars(axes, rows, "item_group", "mean")
    _style_axes(axes, "items by popularity, least to most", "part of test Recall@20")
    figure.legend(**_LEGEND_STYLE)
    return figure


def draw_angle_distributions(rows: Sequence[Row]) -> Figure:
    """Draws Fig. 3 from rows of `model`, `node_kind` and `angle`. Each kind has its own ring, so none is occluded."""
    rows_by_model, kinds = _group_rows(rows, "model"), list(_group_rows(rows, "node_kind"))
    figure = Figure(figsize=(max(3.1 * len(rows_by_model), 4.6), 5.2), layout="constrained")
    panels = figure.subplots(2, len(rows_by_model), squeeze=False, height_ratios=(2, 1))
    query_angles = np.linspace(-np.pi, np.pi, 200)
    for (model, model_rows), circle_axes, density_axes in zip(rows_by_model.items(), *panels, strict=True):
        for kind, kind_rows in _group_rows(model_rows, "node_kind").items():
            angles, index = _get_column(kind_rows, "angle"), kinds.index(kind)
            radius, color = 1 - 0.11 * index, f"C{index}"
            circle_axes.scatter(radius * np.cos(angles), radius * np.sin(angles), 9, color, alpha=0.35, lw=0)
            density_axes.plot(query_angles, estimate_angle_density(angles, query_angles), color, lw=1, label=kind)
        all_angles = _get_column(model_rows, "angle")
        density_axes.plot(query_angles, estimate_angle_density(all_angles, query_angles), "k", label="all")
        circle_axes.set_aspect("equal")
        circle_axes.set_axis_off()
        circle_axes.set_title(_escape_label(model, 34), fontsize="medium")
        density_axes.sharey(panels[1, 0])
        density_axes.set_xticks([-np.pi, 0, np.pi], ["−π", "0", "π"])
        _style_axes(density_axes, "angle", "density" if density_axes is panels[1, 0] else "")
    panels[1, 0].set_ylim(bottom=0)
    figure.legend(handles=panels[1, 0].lines, ncols=3 if len(rows_by_model) < 2 else 5, **_LEGEND_STYLE)
    return figure


def draw_heat_map(rows: Sequence[Row], y_setting: str, x_setting: str) -> Figure:
    """Draws Fig. 8 or 9 from rows of the two settings and the `mean` test Recall@20."""
    y_values, x_values = (sorted({row[name] for row in rows}) for name in (y_setting, x_setting))
    cells = np.full((len(y_values), len(x_values)), np.nan)
    for row in rows:
        cells[y_values.index(row[y_setting]), x_values.index(row[x_setting])] = row["mean"]
    figure = Figure(figsize=(2.6 + 0.7 * len(x_values), 1.4 + 0.5 * len(y_values)), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(cells, cmap="Blues", aspect="auto")
    dark_threshold = 0.4 * np.nanmin(cells) + 0.6 * np.nanmax(cells)
    for y, x in np.argwhere(~np.isnan(cells)):
        color = "white" if cells[y, x] > dark_threshold else "black"
        axes.text(x, y, f"{cells[y, x]:.4f}", ha="center", va="center", color=color, fontsize="small")
    axes.set(xlabel=x_setting, ylabel=y_setting)
    axes.set_xticks(range(len(x_values)), list(map(str, x_values)))
    axes.set_yticks(range(len(y_values)), list(map(str, y_values)))
    figure.colorbar(image, label="test Recall@20")
    return figure


def draw_timing_bars(timing_rows: Sequence[Row]) -> Figure:
    """Draws Fig. 6 from the rows of `timing.json`. Epochs and total time appear if every model ran a search."""
    y_labels = {"step_ms": "ms per batch"}
    if all(row["epochs"] for row in timing_rows):
        y_labels |= {"epochs": "epochs to converge", "total_seconds": "total seconds"}
    rows = [
        {
            **row,
            "dataset": row["dataset"] + " (made up)" * row["made_up"],
            "model": row["model"] + f" recipe={row['recipe']}" * (row["recipe"] != "paper"),
        }
        for row in timing_rows
    ]
    figure = Figure(figsize=(max(len(y_labels) * (2 + 0.3 * len(rows)), 6), 3.6), layout="constrained")
    panels = figure.subplots(1, len(y_labels), squeeze=False)[0]
    for axes, (column, y_label) in zip(panels, y_labels.items(), strict=True):
        _draw_grouped_bars(axes, rows, "dataset", column)
        for bars, model_rows in zip(axes.containers, _group_rows(rows, "model").values(), strict=True):
            axes.bar_label(bars, [_format_timing_label(row, column) for row in model_rows], fontsize="x-small")
        _style_axes(axes, "", y_label)
    figure.legend(handles=panels[0].containers, ncols=min(len(panels[0].containers), 5), **_LEGEND_STYLE)
    return figure


def _format_timing_label(row: Row, column: str) -> str:
    """The epochs and the total time of a search that was cut off are only lower bounds."""
    is_lower_bound = column != "step_ms" and not row["converged"]
    return "≥" * is_lower_bound + f"{row[column]:,.{1 if row[column] < 10 and column != 'epochs' else 0}f}"


def _draw_grouped_bars(axes: Axes, rows: Sequence[Row], x_column: str, y_column: str) -> None:
    rows_by_model, ticks = _group_rows(rows, "model"), list(_group_rows(rows, x_column))
    bar_width = 0.8 / len(rows_by_model)
    for index, (model, model_rows) in enumerate(rows_by_model.items()):
        positions = np.array([ticks.index(row[x_column]) for row in model_rows]) + (index + 0.5) * bar_width - 0.4
        stds = _get_column(model_rows, "std")
        axes.bar(
            positions,
            _get_column(model_rows, y_column),
            bar_width,
            yerr=None if np.isnan(stds).all() else stds,
            error_kw={"elinewidth": 0.8},
            color=f"C{index}",
            label=_escape_label(model),
        )
    axes.set_xticks(range(len(ticks)), [_escape_label(str(tick), 20) for tick in ticks])


def _group_rows(rows: Sequence[Row], column: str) -> dict[Any, list[Row]]:
    rows_by_value: dict[Any, list[Row]] = {}
    for row in rows:
        rows_by_value.setdefault(row[column], []).append(row)
    return rows_by_value


def _get_column(rows: Sequence[Row], column: str) -> np.ndarray:
    """Returns float values, with NaN for None."""
    return np.array([row.get(column) for row in rows], np.float64)


def _escape_label(label: str, width: int = _LEGEND_WIDTH) -> str:
    """Wraps `label`, and keeps matplotlib from parsing it as mathematics or hiding it for a leading underscore."""
    return " " * label.startswith("_") + textwrap.fill(label.replace("$", r"\$"), width)


def _create_single_panel(legend_labels: Sequence[str]) -> tuple[Figure, Axes]:
    """The height grows with the legend's line count, so that the plot area keeps its size."""
    line_count = sum(len(_escape_label(label).splitlines()) for label in legend_labels)
    figure = Figure(figsize=(6.4, 3.4 + 0.2 * line_count), layout="constrained")
    return figure, figure.subplots()


def _style_axes(axes: Axes, x_label: str, y_label: str) -> None:
    axes.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
