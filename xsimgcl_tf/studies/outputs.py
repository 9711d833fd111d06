"""Writes the output files of a study, replacing only files that this package wrote.

`storage` keeps a record of each output. Outputs of release 0.1 have none, so they are recognised by their content.
So is `summary.csv`, since merging the directories of several shards replaces it without its record.
"""

import csv
import functools
import json
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from xsimgcl_tf import storage
from xsimgcl_tf.errors import InputError

Writer = Callable[[Path], object]

TIMING_FILE_NAMES = ("timing.json", "timing.csv", "timing.png", "timing.pdf")
_SUMMARY_RESULT_COLUMN = re.compile(
    r"split_number|(stalled_)?seeds|best|baseline|p_value|valid_recall@20|\w+@\d+_(mean|std|p_adjusted)"
)
_SUMMARY_RESULT_CELL = re.compile(r"|[Tt]rue|[Ff]alse|nan|[\d.]+(e-?\d+)?")
_UNRECORDED_PAGE_START = (
    b'<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
    b'<meta name="viewport" content="width=device-width, initial-scale=1">\n<title>XSimGCL report</title>\n'
)
_UNRECORDED_REPORT_FILE = re.compile(
    r"\d+-((data|results|samples|timing)\.(csv|tex)|(validation|time|loss|fig\d(-\d+)?)\.pdf)"
)


def create_text_writer(text: str) -> Writer:
    """Returns a writer of `text` as UTF-8, with its line breaks unchanged."""
    return lambda path: path.write_text(text, encoding="utf-8", newline="")


def check_outputs(paths: Collection[Path], recognized_paths: Collection[Path] = ()) -> None:
    """Raises `InputError` if one of `paths` holds something that is neither on record nor in `recognized_paths`."""
    for path in paths:
        storage.check_replaceable(path, recognized_paths.__contains__)


def write_outputs(writers: Mapping[Path, Writer], recognized_paths: Collection[Path] = ()) -> None:
    """Writes each path atomically, in order. If `check_outputs` refuses one of them, none is written."""
    check_outputs(writers, recognized_paths)
    for path, write in writers.items():
        with storage.write_owned(path, recognized_paths.__contains__) as temporary_path:
            write(temporary_path)


def remove_stale_outputs(directory: Path, current_paths: Collection[Path], recognized_paths: Collection[Path]) -> None:
    """Deletes this package's unchanged files in `directory` that are not in `current_paths`."""
    for path in directory.iterdir():
        if path.is_file() and path not in current_paths:
            try:
                check_outputs([path], recognized_paths)
            except InputError:
                continue
            path.unlink()


def check_summary_replaceable(path: Path, setting_names: Collection[str]) -> None:
    """Accepts a missing file, or one that has only a summary's columns, with numbers in the result columns.

    Args:
        path: A sweep's `summary.csv`.
        setting_names: The names that the other columns may have.

    Raises:
        InputError: `path` holds anything else.
    """
    storage.check_replaceable(path, functools.partial(_is_summary, setting_names=setting_names))


def _is_summary(path: Path, setting_names: Collection[str]) -> bool:
    try:
        with path.open(encoding="utf-8", newline="") as file:
            reader = csv.DictReader(file)
            result_columns = set(reader.fieldnames or ()) - {*setting_names, "error"}
            return (
                "seeds" in result_columns
                and all(map(_SUMMARY_RESULT_COLUMN.fullmatch, result_columns))
                and all(
                    None not in row and all(_SUMMARY_RESULT_CELL.fullmatch(row[name]) for name in result_columns)
                    for row in reader
                )
            )
    except (OSError, ValueError, TypeError, csv.Error):
        return False


def recognize_report(page_path: Path, files_directory: Path) -> set[Path]:
    """Returns the page and the files of a report that release 0.1 wrote, if `page_path` is one."""
    if not page_path.is_file():
        return set()
    with page_path.open("rb") as file:
        if file.read(len(_UNRECORDED_PAGE_START)) != _UNRECORDED_PAGE_START:
            return set()
    return {page_path, *(path for path in files_directory.glob("*") if _UNRECORDED_REPORT_FILE.fullmatch(path.name))}


def recognize_benchmark(directory: Path) -> set[Path]:
    """Returns the files of a benchmark that release 0.1 wrote to `directory`, whose rows name no recipe."""
    json_path, csv_path, *figure_paths = (directory / name for name in TIMING_FILE_NAMES)
    timing = read_timing_json(json_path)
    if timing is None or "recipe" in timing["rows"][0]:
        return set()
    signatures = {csv_path: ",".join(timing["rows"][0]).encode()} | dict.fromkeys(figure_paths, b"Matplotlib")
    return {json_path, *(path for path, mark in signatures.items() if path.is_file() and mark in path.read_bytes())}


def read_timing_json(path: Path) -> dict | None:
    """Returns the content of `path` if a benchmark wrote it, and None if it is missing or another program's file."""
    try:
        timing = json.loads(path.read_bytes())
        is_timing = timing["format_version"] == 1 and "machine" in timing and "step_ms" in timing["rows"][0]
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return timing if is_timing else None
