import csv
import html
import importlib.util
import re
import shutil

import pandas
import pytest

from tests.studies.conftest import SPECIAL_TEXT
from tests.support import ROOT
from xsimgcl_tf.config.report import ReportSettings
from xsimgcl_tf.data.item_catalog import read_item_catalog
from xsimgcl_tf.errors import InputError
from xsimgcl_tf.studies import outputs
from xsimgcl_tf.studies.extras import require_report_extra
from xsimgcl_tf.studies.report_writer import write_report
from xsimgcl_tf.studies.runs import find_runs
from xsimgcl_tf.studies.samples import sample_recommendations

RELEASE_0_1_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>XSimGCL report</title>
"""


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def report(finished_sweep, tmp_path_factory):
    """The page of the sweep and of a run of release 0.1, written over that release's report and a user's file."""
    page_path = tmp_path_factory.mktemp("report") / "report.html"
    page_path.write_text(RELEASE_0_1_PAGE)
    (files_directory := page_path.with_name("report_files")).mkdir()
    for name in ("1-results.csv", "3-fig7.pdf", "notes.txt"):
        (files_directory / name).write_text("earlier")
    runs = find_runs([finished_sweep.directory, ROOT / "tests" / "stored" / "format1"])
    write_report(runs, {}, ReportSettings(output=page_path, user_scores=True))
    return page_path.read_text(encoding="utf-8"), files_directory


def test_page_is_self_contained_and_has_the_results(report, finished_sweep):
    page, files_directory = report
    assert {source[:15] for source in re.findall('(?:src|href)="([^"#]+)', page)} == {"data:image/png;"}
    assert f"{finished_sweep.rows[2]['recall@20_mean']:.4f} ±" in page
    assert [row["recipe"] for row in read_rows(files_directory / "1-results.csv")[:2]] == ["paper"] * 2
    assert read_rows(files_directory / "2-results.csv")[0]["model"] == "xsimgcl recipe=fast"
    assert r"\toprule" in (files_directory / "results.tex").read_text()


def test_every_figure_has_truetype_fonts_and_a_csv_file(report):
    figure_paths = list(report[1].glob("1-*.pdf"))
    assert {path.stem[2:] for path in figure_paths} == {"validation", "time", "loss", "fig3", "fig5", "fig7"}
    for path in figure_paths:
        assert b"/FontFile2" in path.read_bytes() and b"/Type3" not in path.read_bytes()
        assert {row["recipe"] for row in read_rows(path.with_suffix(".csv"))} == {"paper"}


def test_samples_show_catalog_names_as_text(report):
    page, files_directory = report
    assert "<b>" not in page and f"<li>{html.escape(SPECIAL_TEXT)} mug " in page
    assert "\\x" not in (files_directory / "1-samples.tex").read_text()
    for row in read_rows(files_directory / "1-samples.csv"):
        assert all(row[name].startswith(f"'{SPECIAL_TEXT}") for name in ("user_id", "history", "recommendations"))
        history, recommended = (set(re.findall(r"\((i\d+)\)", row[name])) for name in ("history", "recommendations"))
        assert len(recommended) == 8 and history and not history & recommended


def test_another_catalog_replaces_the_runs_item_names(finished_sweep):
    ranker = find_runs([finished_sweep.directory])[0].directory.read_ranker()
    first_id = re.search(r"\((i\d+)\)", sample_recommendations(ranker, None)[0]["history"][0])[1]
    catalog = read_item_catalog(pandas.DataFrame({"item": [first_id], "name": ["Teapot"]}))
    first_name, second_name, *_ = sample_recommendations(ranker, catalog)[0]["history"]
    assert first_name == f"Teapot ({first_id})" and re.fullmatch(r"i\d+", second_name)


def test_user_scores_have_ids_and_average_to_the_summary(report, finished_sweep):
    rows = [row for row in read_rows(report[1] / "1-user_scores.csv") if row["model"].endswith("=0.1")]
    assert len({(row["seed"], row["user_id"]) for row in rows}) == len(rows)
    assert all(row["user_id"].startswith(f"'{SPECIAL_TEXT}u") for row in rows)
    mean_score = sum(float(row["ndcg@20"]) for row in rows) / len(rows)
    assert mean_score == pytest.approx(finished_sweep.rows[2]["ndcg@20_mean"], rel=1e-5)


def test_report_removes_its_stale_files_and_keeps_the_users(report):
    assert not (report[1] / "3-fig7.pdf").exists() and (report[1] / "notes.txt").read_text() == "earlier"


def test_report_does_not_replace_an_unrelated_page(finished_sweep, tmp_path):
    (page_path := tmp_path / "index.html").write_text("<title>My home page</title>")
    with pytest.raises(InputError, match=r"index\.html exists"):
        write_report(find_runs([finished_sweep.directory]), {}, ReportSettings(output=page_path))
    assert list(tmp_path.iterdir()) == [page_path] and "home" in page_path.read_text()


def test_one_edited_output_prevents_every_write(report, tmp_path):
    directory = shutil.copytree(report[1], tmp_path / "files")
    writers = {directory / name: outputs.create_text_writer("new") for name in ("results.csv", "results.tex")}
    (directory / "results.tex").write_text("edited")
    with pytest.raises(InputError, match=r"results\.tex exists"):
        outputs.write_outputs(writers)
    assert "recall" in (directory / "results.csv").read_text()
    (directory / "results.tex").unlink()
    outputs.write_outputs(writers)
    assert [path.read_text() for path in writers] == ["new", "new"]


def test_a_missing_extra_names_what_to_install(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r'pip install "\.\[report\]"'):
        require_report_extra()
