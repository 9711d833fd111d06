"""The results table of a paper: models by data sets and metrics, with significance marks and the improvement."""

import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from xsimgcl_tf.config.selector import ModelSelector
from xsimgcl_tf.errors import UsageError
from xsimgcl_tf.studies.analyses import summarize_seeds
from xsimgcl_tf.studies.comparison import compute_adjusted_p_values, rank_by_validation, select_group
from xsimgcl_tf.studies.latex import escape_latex, format_latex_row, format_tabular
from xsimgcl_tf.studies.paper import format_variant, get_published_name, is_checked_against_paper
from xsimgcl_tf.studies.runs import RunGroup

_SIGNIFICANCE_LEVELS = (0.05, 0.01)
_DECIMALS = 4
# Wider tables are stacked as panels, so that each fits the text width of a two-column page.
_MAX_PANEL_COLUMNS = 8
_METRIC_TITLES = {"recall": "Recall", "precision": "Prec.", "hit_rate": "HR"}


@dataclasses.dataclass(frozen=True)
class TableRow:
    """A model under one recipe, with its group of runs on each split that has one."""

    name: str
    recipe: str
    groups_by_split: Mapping[str, RunGroup]


@dataclasses.dataclass(frozen=True)
class TableCell:
    """One model's score.

    Attributes:
        group: The runs behind the score.
        mean: The mean over seeds.
        std: The standard deviation over seeds, or None for one seed.
        rank: 1 for the highest value of the column as it is printed, 2 for the next, and so on. Ties share a rank.
            It is None if the column has no other score.
        p_adjusted: The Holm-adjusted p-value against the column's baseline, or None.
        marks: One asterisk for each significance level at which the score is above the baseline's.
    """

    group: RunGroup
    mean: float
    std: float | None
    rank: int | None
    p_adjusted: float | None
    marks: str

    @property
    def text(self) -> str:
        return f"{self.mean:.{_DECIMALS}f}"


@dataclasses.dataclass(frozen=True)
class TableColumn:
    """One metric on one split: a cell or None for each row, and the last row's relative improvement."""

    split_title: str
    metric: str
    cells: Sequence[TableCell | None]
    improvement: float | None

    @property
    def title(self) -> str:
        name, _, k = self.metric.partition("@")
        return f"{_METRIC_TITLES.get(name, name.upper())}@{k}"

    @property
    def improvement_text(self) -> str:
        return "" if self.improvement is None else f"{self.improvement:+.1%}"


@dataclasses.dataclass(frozen=True)
class ResultsTable:
    """The content of the table. `baseline_name` describes what the marks and the improvement refer to."""

    rows: Sequence[TableRow]
    columns: Sequence[TableColumn]
    baseline_name: str

    @property
    def has_improvement(self) -> bool:
        return any(column.improvement is not None for column in self.columns)

    @property
    def caption(self) -> str:
        seed_counts = sorted({len(cell.group.runs) for column in self.columns for cell in column.cells if cell})
        seed_range = " to ".join(map(str, dict.fromkeys((seed_counts[0], seed_counts[-1]))))
        sentences = ["Test scores of one seed." if seed_range == "1" else f"Mean test scores over {seed_range} seeds."]
        if len(self.rows) > 1:
            sampled = "users" if seed_range == "1" else "users and seeds"
            sentences += [
                "The best is bold and the second is underlined.",
                f"* and ** mark scores above {self.baseline_name} at p < 0.05 and p < 0.01 "
                f"(two-sided t-test over {sampled}, with Holm's correction in each column).",
            ]
        if self.has_improvement:
            sentences.append(f"The improvement is that of the last model over {self.baseline_name}.")
        if any(row.recipe != "paper" for row in self.rows):
            sentences.append("Only the recipe paper is the published method; other recipes are variants of it.")
        return " ".join(sentences)

    def to_records(self) -> list[dict[str, Any]]:
        """Returns a record for each cell, with the unrounded values and the label of the runs behind it."""
        return [
            {"model": row.name, "recipe": row.recipe, "runs": cell.group.label, "dataset": column.split_title}
            | {"metric": column.metric, "mean": cell.mean, "std": cell.std, "seeds": len(cell.group.runs)}
            | {"p_adjusted": cell.p_adjusted}
            for column in self.columns
            for row, cell in zip(self.rows, column.cells, strict=True)
            if cell
        ]


def build_results_table(
    groups_by_split: Mapping[str, Sequence[RunGroup]],
    selectors: Sequence[ModelSelector],
    metric_patterns: Sequence[str],
    baseline: ModelSelector | None,
) -> ResultsTable:
    """Computes the table.

    Args:
        groups_by_split: The tested groups, by the title of their split. At least one.
        selectors: The rows, in order. Where one matches several groups of a recipe, validation chooses. If empty,
            every group has a row.
        metric_patterns: Metrics such as "recall@20", or "recall" for every k.
        baseline: What the rows are tested against. If None, the highest of all rows but the last in each column.

    Raises:
        UsageError: A selector or a metric matches no run, or a selector is ambiguous.
    """
    rows = [row for selector in selectors for row in _select_rows(groups_by_split, selector)]
    rows = rows or _list_all_rows(groups_by_split)
    columns = []
    for title, groups in groups_by_split.items():
        row_groups = [row.groups_by_split.get(title) for row in rows]
        for metric in _expand_metrics([group for group in row_groups if group], metric_patterns):
            tested = [group if group and metric in group.test_metric_names else None for group in row_groups]
            if baseline is None:
                competitors = [group for group in tested[:-1] if group]
                baseline_group = max(competitors, key=lambda group: _compute_mean(group, metric), default=None)
            else:
                baseline_group = select_group(
                    [group for group in groups if metric in group.test_metric_names], baseline
                )
            columns.append(_build_column(title, metric, tested, baseline_group))
    for pattern in metric_patterns:
        if not any(pattern in (column.metric, column.metric.partition("@")[0]) for column in columns):
            names = dict.fromkeys(
                name for row in rows for group in row.groups_by_split.values() for name in group.test_metric_names
            )
            raise UsageError(f"--metrics={pattern} matches no stored metric. Select from: {', '.join(names)}.")
    return ResultsTable(rows, columns, _describe_baseline(rows, baseline))


def format_results_latex(table: ResultsTable) -> str:
    """Returns a `table*` float with a caption. It needs only the package `booktabs`."""
    panels: list[list[TableColumn]] = [[]]
    for _, split_columns in itertools.groupby(table.columns, key=lambda column: column.split_title):
        columns = list(split_columns)
        for start in range(0, len(columns), _MAX_PANEL_COLUMNS):
            block = columns[start : start + _MAX_PANEL_COLUMNS]
            if len(panels[-1]) + len(block) > _MAX_PANEL_COLUMNS:
                panels.append([])
            panels[-1] += block
    return (
        "% Requires \\usepackage{booktabs}.\n"
        f"\\begin{{table*}}[t]\n\\centering\n\\caption{{{escape_latex(table.caption)}}}\n\\label{{tab:results}}\n"
        "\\smallskip\\footnotesize\\setlength{\\tabcolsep}{4pt}\n"
        + "\\par\\medskip\n".join(_format_panel(table, columns) for columns in panels)
        + "\\end{table*}\n"
    )


def _select_rows(groups_by_split: Mapping[str, Sequence[RunGroup]], selector: ModelSelector) -> list[TableRow]:
    all_groups = [group for groups in groups_by_split.values() for group in groups]
    selector.require_match("models", (group.settings for group in all_groups), (group.label for group in all_groups))
    matches: dict[tuple[str, str], dict[str, list[RunGroup]]] = {}
    for title, groups in groups_by_split.items():
        for group in (group for group in groups if selector.matches(group.settings)):
            key = group.settings["model"], group.settings["recipe"]
            matches.setdefault(key, {}).setdefault(title, []).append(group)
    rows = []
    variant = {name: value for name, value in selector.conditions.items() if name not in ("model", "recipe")}
    for (_, recipe), matches_by_split in matches.items():
        selected = {title: _select_unambiguous(groups, selector) for title, groups in matches_by_split.items()}
        name = selector.display_name or _format_row_name(list(selected.values()), variant)
        rows.append(TableRow(name, recipe, selected))
    return rows


def _select_unambiguous(groups: Sequence[RunGroup], selector: ModelSelector) -> RunGroup:
    if len(groups) > 1 and not all(group.get_scores("valid") for group in groups):
        raise UsageError(
            f"--models={selector.text} matches several settings, and not all have a validation score to choose by. "
            f"Select one of: {'; '.join(group.label for group in groups)}."
        )
    return rank_by_validation(groups)[0]


def _list_all_rows(groups_by_split: Mapping[str, Sequence[RunGroup]]) -> list[TableRow]:
    rows: dict[tuple[str, str], dict[str, RunGroup]] = {}
    for title, groups in groups_by_split.items():
        for group in groups:
            rows.setdefault((_format_default_name(group), group.settings["recipe"]), {})[title] = group
    return [TableRow(name, recipe, row_groups) for (name, recipe), row_groups in rows.items()]


def _format_default_name(group: RunGroup) -> str:
    """Omits varied settings that have the paper's value, which depends on the data set, so that rows line up."""
    variant = {name: value for name, value in group.deviations.items() if name != "recipe"} | {
        name: group.settings[name] for name in group.varied_names if not is_checked_against_paper(group.settings, name)
    }
    return _format_row_name([group], variant)


def _format_row_name(groups: Sequence[RunGroup], variant: Mapping[str, Any]) -> str:
    """A name that does not spell out every deviation from the paper's method says "variant"."""
    is_variant = any(group.deviations.keys() - variant.keys() for group in groups)
    name = get_published_name(groups[0].settings["model"]) + " variant" * is_variant
    return f"{name} {format_variant(variant)}".strip()


def _describe_baseline(rows: Sequence[TableRow], baseline: ModelSelector | None) -> str:
    if baseline is None:
        return "the strongest other model"
    names = [
        row.name for row in rows if any(baseline.matches(group.settings) for group in row.groups_by_split.values())
    ]
    return baseline.display_name or (names[0] if len(names) == 1 else baseline.text)


def _expand_metrics(groups: Sequence[RunGroup], patterns: Sequence[str]) -> list[str]:
    """Returns the stored metrics that match `patterns`, ordered by k and then as the patterns are."""
    stored_names = dict.fromkeys(name for group in groups for name in group.test_metric_names)
    names = [name for pattern in patterns for name in stored_names if pattern in (name, name.partition("@")[0])]
    return sorted(dict.fromkeys(names), key=lambda name: int(name.partition("@")[2]))


def _compute_mean(group: RunGroup, metric: str) -> float:
    return summarize_seeds(group.get_scores("test", metric))["mean"]


def _build_column(
    split_title: str, metric: str, groups: Sequence[RunGroup | None], baseline: RunGroup | None
) -> TableColumn:
    summaries = {group: summarize_seeds(group.get_scores("test", metric)) for group in groups if group}
    printed_values = sorted({round(summary["mean"], _DECIMALS) for summary in summaries.values()}, reverse=True)
    p_values = compute_adjusted_p_values(list(summaries), baseline, metric) if baseline else {}
    baseline_mean = _compute_mean(baseline, metric) if baseline else 0.0
    cells = {}
    for group, summary in summaries.items():
        mean, p_value = summary["mean"], p_values.get(group)
        marks = "*" * sum(p_value is not None and p_value < level for level in _SIGNIFICANCE_LEVELS)
        rank = printed_values.index(round(mean, _DECIMALS)) + 1 if len(summaries) > 1 else None
        cells[group] = TableCell(group, mean, summary["std"], rank, p_value, marks if mean > baseline_mean else "")
    last_group, improvement = groups[-1], None
    if last_group and last_group is not baseline and baseline_mean > 0:
        improvement = cells[last_group].mean / baseline_mean - 1
    return TableColumn(split_title, metric, [cells[group] if group else None for group in groups], improvement)


def _format_panel(table: ResultsTable, columns: Sequence[TableColumn]) -> str:
    titles, rules, first_index = ["", ""], [], 3
    for title, split_columns in itertools.groupby(columns, key=lambda column: column.split_title):
        count = len(list(split_columns))
        titles.append(f"\\multicolumn{{{count}}}{{c}}{{{escape_latex(title)}}}")
        rules.append(f"\\cmidrule(lr){{{first_index}-{first_index + count - 1}}}")
        first_index += count
    metric_titles = format_latex_row(["Model", "Recipe", *(escape_latex(column.title) for column in columns)])
    body = [
        format_latex_row(
            [escape_latex(row.name), row.recipe, *(_format_cell(column.cells[index]) for column in columns)]
        )
        for index, row in enumerate(table.rows)
    ]
    improvements = [re.sub("^[+-]", r"$\g<0>$", escape_latex(column.improvement_text)) or "--" for column in columns]
    footer = [format_latex_row(["Improvement", "", *improvements])] if table.has_improvement else []
    return format_tabular(
        "ll" + "c" * len(columns), [format_latex_row(titles), "".join(rules), metric_titles], body, footer
    )


def _format_cell(cell: TableCell | None) -> str:
    if cell is None:
        return "--"
    text = {1: f"\\textbf{{{cell.text}}}", 2: f"\\underline{{{cell.text}}}"}.get(cell.rank or 0, cell.text)
    # The marks take no width, so that the digits of a column stay aligned.
    return text + (f"\\rlap{{$^{{{cell.marks}}}$}}" if cell.marks else "")
