import pytest

from tests.studies.fake_runs import make_run, make_seeds
from xsimgcl_tf.config.selector import ModelSelector
from xsimgcl_tf.errors import UsageError
from xsimgcl_tf.studies.latex import format_latex_table
from xsimgcl_tf.studies.results_table import build_results_table, format_results_latex
from xsimgcl_tf.studies.runs import group_runs

RUNS = [
    *make_seeds(0.2, 0.201, model="mf"),
    *make_seeds(0.25, 0.251, model="lightgcn", layers=2, valid=0.3),
    *make_seeds(0.28, 0.281, model="lightgcn", layers=3, valid=0.2),
    *make_seeds(0.3, 0.301, recipe="fast"),
    make_run(0.1, model="mf", split="b"),
]


def build_table(models=(), metrics=("recall@20",), baseline=None, runs=RUNS):
    splits = dict(zip("ABC", group_runs(runs), strict=False))
    selectors = [ModelSelector.parse(text) for text in models]
    return build_results_table(splits, selectors, metrics, baseline and ModelSelector.parse(baseline))


def test_latex_has_the_chosen_rows_with_ranks_marks_and_improvement():
    lines = format_results_latex(build_table(["mf", "lightgcn", "xsimgcl as Ours & co"])).splitlines()
    assert lines[lines.index(r"\toprule") : lines.index(r"\bottomrule")] == [
        r"\toprule",
        r" &  & \multicolumn{1}{c}{A} & \multicolumn{1}{c}{B} \\",
        r"\cmidrule(lr){3-3}\cmidrule(lr){4-4}",
        r"Model & Recipe & Recall@20 & Recall@20 \\",
        r"\midrule",
        r"MF & paper & 0.2005 & 0.1000 \\",
        r"LightGCN & paper & \underline{0.2505} & -- \\",  # Validation selects two layers, though three test higher.
        r"Ours \& co & fast & \textbf{0.3005}\rlap{$^{**}$} & -- \\",
        r"\midrule",
        r"Improvement &  & $+$20.0\% & -- \\",
    ]


def test_a_chosen_baseline_marks_only_scores_above_it():
    table = build_table(baseline="lightgcn layers=2")
    assert [row.name for row in table.rows] == ["MF", "LightGCN layers=2", "LightGCN layers=3", "XSimGCL variant"]
    assert [cell.marks for cell in table.columns[0].cells] == ["", "", "**", "**"]
    assert "above LightGCN layers=2 at" in table.caption


def test_a_selector_never_merges_two_recipes():
    table = build_table(["xsimgcl"], runs=[make_run(0.2, valid=0.2), make_run(0.3, valid=0.3, recipe="fast")])
    assert [(row.name, row.recipe) for row in table.rows] == [("XSimGCL", "paper"), ("XSimGCL variant", "fast")]


def test_rows_line_up_across_data_sets_with_different_presets():
    runs = [
        make_run(0.3, split=preset, preset=preset, noise_radius=radius)
        for preset, default_radius in (("yelp2018", 0.2), ("kindle", 0.1))
        for radius in (default_radius, 0.0)
    ]
    rows = build_table(runs=runs).rows
    assert [(row.name, len(row.groups_by_split)) for row in rows] == [("XSimGCL", 2), ("XSimGCL noise_radius=0.0", 2)]


def test_every_k_gets_a_column_and_a_wide_table_is_stacked():
    table = build_table(metrics=["recall", "ndcg"], runs=[make_run(0.3, split=split) for split in "abc"])
    assert [column.title for column in table.columns[:4]] == ["Recall@10", "NDCG@10", "Recall@20", "NDCG@20"]
    assert [line for line in format_results_latex(table).splitlines() if line.startswith(r"\begin{tabular}")] == [
        r"\begin{tabular}{llcccccccc}",
        r"\begin{tabular}{llcccc}",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": ["gcn"]}, "--models=gcn matches no tested run.*lightgcn layers=2"),
        ({"metrics": ["recall@5"]}, "--metrics=recall@5 matches no stored metric.*recall@10"),
        ({"models": ["xsimgcl"], "runs": [make_run(0.2, layers=1), make_run(0.3, layers=2)]}, "matches several"),
    ],
)
def test_an_invalid_selection_names_the_choices(options, message):
    with pytest.raises(UsageError, match=message):
        build_table(**options)


@pytest.mark.parametrize(
    ("text", "expected"),
    [(r"\input{x}", r"\textbackslash{}input\{x\}"), ("a_b & 5%", r"a\_b \& 5\%"), ("[1]\n\nx", "{[}1]  x")],
)
def test_latex_escapes_user_text(text, expected):
    assert f"{expected} \\\\" in format_latex_table([{"name": text}]).splitlines()
