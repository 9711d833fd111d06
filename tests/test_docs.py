"""The examples in the docs run as they are written, and the docs agree with the code."""

import re
import shlex

import pytest

from tests.support import ROOT, make_clustered_split, run_command, write_csv
from xsimgcl_tf.studies.measured import format_measured_tables, read_measured_results

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def read_code_blocks(page, language):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), flags=re.DOTALL)
    assert blocks
    return blocks


def run_python_blocks(page):
    namespace = {}
    for block in read_code_blocks(page, "python"):
        exec(block, namespace)
    return namespace


@pytest.fixture
def orders_directory(tmp_path, monkeypatch):
    write_csv(tmp_path / "orders.csv", make_clustered_split(60, 45, 3, 8)[0])
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_examples_of_the_readme_and_the_serving_page(orders_directory):
    lines = [
        line for block in read_code_blocks("README.md", "sh") for line in block.splitlines() if "runs/shop" in line
    ]
    results = [run_command(words[2].rpartition(".")[2], *words[3:]) for words in map(shlex.split, lines)]
    assert [result.returncode for result in results] == [0, 0]
    assert results[1].stdout.startswith("user_id,rank,item_id")
    assert run_python_blocks("README.md")["lists"]["known"].numpy().all()
    assert run_python_blocks("docs/reference/serving.md")["item_ids"].shape == (2, 5)


def test_examples_of_the_api_page(orders_directory):
    assert run_python_blocks("docs/reference/python.md")["lists"].item_ids.shape == (3, 5)
    assert len((orders_directory / "epochs.csv").read_text().splitlines()) == 4


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor


def test_results_page_has_the_tables_of_the_results_file():
    assert format_measured_tables(read_measured_results()).strip() in (ROOT / "docs/results.md").read_text("utf-8")


def test_ci_calls_the_test_command_of_the_readme():
    [line] = [line for block in read_code_blocks("README.md", "sh") for line in block.splitlines() if "pytest" in line]
    assert line in (ROOT / ".ci" / "run").read_text()
