"""Writes the report: one self-contained HTML page, with figures as PDF and CSV, and tables as CSV and LaTeX."""

import base64
import functools
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from xsimgcl_tf import tables
from xsimgcl_tf.config.report import ReportSettings
from xsimgcl_tf.data.item_catalog import read_item_catalog
from xsimgcl_tf.studies import outputs
from xsimgcl_tf.studies.figures import save_figure
from xsimgcl_tf.studies.latex import format_latex_table
from xsimgcl_tf.studies.report_sections import Block, build_split_blocks, build_timing_blocks
from xsimgcl_tf.studies.results_table import ResultsTable, build_results_table, format_results_latex
from xsimgcl_tf.studies.runs import FinishedRun, RunGroup, group_runs


def write_report(
    runs: Sequence[FinishedRun], timings: Mapping[str, dict[str, Any]], settings: ReportSettings
) -> list[Path]:
    """Writes the page `settings.output`, and the directory `NAME_files` beside it.

    Args:
        runs: The runs to report on. Only runs on the same split share a table or a figure.
        timings: The content of each benchmark's `timing.json`, by a name for its section.
        settings: The output path, and the rows, metrics and baseline of the results table.

    Returns:
        The paths of the files, with the page last.

    Raises:
        InputError: An output path holds a file of the user's, or a selection matches no run. Nothing is written.
    """
    page_path = Path(settings.output).expanduser()
    files_directory = page_path.with_name(f"{page_path.stem}_files")
    recognized_paths = outputs.recognize_report(page_path, files_directory)
    outputs.check_outputs([page_path], recognized_paths)
    catalog = None if settings.item_metadata is None else read_item_catalog(settings.item_metadata)

    groups_by_split = _assign_split_titles(group_runs(runs))
    tested_splits = {title: groups for title, groups in groups_by_split.items() if groups[0].test_metric_names}
    baseline, results = settings.get_baseline_selector(), None
    if baseline is not None:
        groups = [group for split_groups in tested_splits.values() for group in split_groups]
        baseline.require_match("baseline", (group.settings for group in groups), (group.label for group in groups))
    writers: dict[Path, outputs.Writer] = {}
    if tested_splits:
        results = build_results_table(tested_splits, settings.get_model_selectors(), settings.metrics, baseline)
        writers[files_directory / "results.tex"] = outputs.create_text_writer(format_results_latex(results))
        writers[files_directory / "results.csv"] = outputs.create_text_writer(tables.format_csv(results.to_records()))

    sections = {title: list(build_split_blocks(groups, baseline, catalog)) for title, groups in groups_by_split.items()}
    sections |= {f"Timing: {name}": build_timing_blocks(timing) for name, timing in timings.items()}
    for number, (title, blocks) in enumerate(sections.items(), start=1):
        for block in blocks:
            writers |= _get_block_writers(block, files_directory / f"{number}-{block.name}")
        if settings.user_scores and title in tested_splits:
            path = files_directory / f"{number}-user_scores.csv"
            writers[path] = functools.partial(_write_user_scores, tested_splits[title])
    writers[page_path] = outputs.create_text_writer(_render_page(results, sections))
    outputs.write_outputs(writers, recognized_paths)
    outputs.remove_stale_outputs(files_directory, writers, recognized_paths)
    return list(writers)


def _assign_split_titles(splits: Sequence[list[RunGroup]]) -> dict[str, list[RunGroup]]:
    """Titles each split by its data set, and numbers the splits of data sets that have one name."""
    names = [
        data["name"] + " (made-up data)" * data["made_up"] for data in (groups[0].data_statistics for groups in splits)
    ]
    return {
        name + f", split {names[: index + 1].count(name)}" * (names.count(name) > 1): groups
        for index, (name, groups) in enumerate(zip(names, splits, strict=True))
    }


def _get_block_writers(block: Block, stem: Path) -> dict[Path, outputs.Writer]:
    rows = [
        {name: "; ".join(value) if isinstance(value, list) else value for name, value in row.items()}
        for row in block.rows
    ]
    writers = {stem.with_suffix(".csv"): outputs.create_text_writer(tables.format_csv(rows))}
    if block.figure is None:
        return writers | {stem.with_suffix(".tex"): outputs.create_text_writer(format_latex_table(rows))}
    return writers | {stem.with_suffix(".pdf"): functools.partial(save_figure, block.figure, file_format="pdf")}


def _write_user_scores(groups: Sequence[RunGroup], path: Path) -> None:
    """Writes a row for each run and test user, one run at a time."""
    metrics = list(dict.fromkeys(name for group in groups for name in group.test_metric_names))
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = tables.CsvWriter(file, ["model", "recipe", "seed", "user_id", *metrics], float_format=".7g")
        for group in groups:
            for run in group.runs:
                details = run.directory.read_test_details()
                user_count = len(details["recall@20"])
                constants = group.label, group.settings["recipe"], run.identity.settings["seed"]
                columns = [details.get(name, [None] * user_count) for name in ("user_ids", *metrics)]
                writer.write_columns([*([value] * user_count for value in constants), *columns])


def _render_page(results: ResultsTable | None, sections: Mapping[str, Sequence[Block]]) -> str:
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    return environment.get_template("page.html").render(
        results=results,
        sections=sections,
        encode_png=_encode_png,
        format_value=tables.format_value,
        get_column_names=tables.get_column_names,
    )


def _encode_png(figure: Figure) -> str:
    save_figure(figure, image := io.BytesIO(), "png")
    return base64.b64encode(image.getvalue()).decode()
