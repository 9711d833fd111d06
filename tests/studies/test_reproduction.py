import pytest

from tests.support import ROOT, write_csv
from xsimgcl_tf.config.experiments import ReproductionSettings, read_experiments
from xsimgcl_tf.config.settings import RunOptions
from xsimgcl_tf.errors import UsageError
from xsimgcl_tf.models import MODELS
from xsimgcl_tf.studies import measured, points, reproduction
from xsimgcl_tf.studies.points import build_points

POINT_COUNTS = {"models": 17, "table1": 15, "table4": 140, "table6": 28, "table7": 18, "table8": 24}
POINT_COUNTS |= {"fig3": 12, "fig5": 5, "fig7": 15, "fig8": 108, "fig9": 30}
MEASURED_ROW = {"experiment": "models", "dataset": "yelp2018", "model": "sgl-ed", "recipe": "paper", "seeds": "1"}
MEASURED_ROW |= {"flags": "layers=2 epochs=20", "recall@20": "0.0661", "ndcg@20": "0.0543", "epochs": "20"}
MEASURED_ROW |= {"device": "CPU", "method": "fixed epochs", "note": ""}


def read_repository_experiments(overrides=None, **flags):
    return read_experiments(ReproductionSettings(flags_dir=ROOT / "flags", **flags), overrides or {})


def test_every_flagfile_defines_valid_points():
    experiments = read_repository_experiments()
    assert next(iter(experiments)) == "models" and "xsimgcl" in experiments.pop("fig6").settings.models
    points_by_name = {name: build_points(definition) for name, definition in experiments.items()}
    assert {name: sum(not point.error for point in each) for name, each in points_by_name.items()} == POINT_COUNTS
    assert {point.model for point in points_by_name["models"]} == set(MODELS)
    assert all(definition.get_seeds() == [0, 1, 2, 3, 4] for definition in experiments.values())


def test_flags_override_sweeps_and_benchmarks():
    sweep, benchmark = read_repository_experiments(
        {"dataset": "d", "epochs": 2}, experiments="fig7,fig6", seeds=1
    ).values()
    assert (len(sweep.varied_values), sweep.fixed_values["epochs"], sweep.get_seeds()) == (5, 2, [0])
    assert (benchmark.settings.datasets, benchmark.values) == (("d",), {"max_epochs": 2})
    with pytest.raises(UsageError, match=r"--experiments=fig4 has no flagfile.*fig5"):
        read_repository_experiments(experiments="fig4")


def test_experiments_share_runs_resume_and_skip_measured_settings(clustered_split, tmp_path, monkeypatch):
    for name, interactions in zip(("train", "test"), clustered_split, strict=True):
        write_csv(tmp_path / "data" / f"{name}.csv", interactions)
    (tmp_path / "first.cfg").write_text("# λ\n--grid=model=mf,sgl-ed\n--layers=2\n--seeds=5\n", encoding="utf-8")
    (tmp_path / "second.cfg").write_text("--variant=model=mf learning_rate=0.001\n")
    monkeypatch.setattr(measured, "read_measured_results", lambda: [MEASURED_ROW | {"dataset": None}])
    settings = ReproductionSettings(flags_dir=tmp_path, output_dir=tmp_path / "out", seeds=1, skip_measured=True)
    experiments = read_experiments(settings, {"dataset": str(tmp_path / "data"), "epochs": 2})
    rows, errors = reproduction.run_reproduction(experiments, settings, RunOptions(progress=False))
    assert not errors and len(list(tmp_path.rglob("metrics.json"))) == 1
    assert [row["method"] for row in rows] == ["fixed epochs", "committed result; fixed epochs", "fixed epochs"]
    assert f"{rows[0]['recall@20']:.4f}" in (tmp_path / "out" / "results.md").read_text()
    assert (tmp_path / "out" / "second_files" / "results.tex").exists()

    monkeypatch.setattr(points, "execute_job", lambda *_, **__: pytest.fail("A finished run was executed again."))
    monkeypatch.setattr(reproduction, "write_report", lambda *_: None)
    assert reproduction.run_reproduction(experiments, settings, RunOptions()) == (rows, [])


@pytest.mark.parametrize(
    ("settings", "changes", "is_found"),
    [
        ({"layers": 2, "drop_rate": 0.1}, {}, True),
        ({"layers": 2}, {"note": "partial"}, False),
        ({"layers": 2}, {"dataset": "kindle"}, False),
        ({"layers": 2, "drop_rate": 0.2}, {}, False),
        ({}, {}, False),
    ],
)
def test_a_measured_result_matches_only_the_same_method(settings, changes, is_found):
    row = measured.find_measured_result([MEASURED_ROW | changes], "yelp2018", {"model": "sgl-ed", **settings})
    assert (row is not None) == is_found


def test_models_table_has_every_model_beside_the_papers_figure_for_its_depth():
    lines = measured.format_measured_tables([MEASURED_ROW]).splitlines()
    [line] = [line for line in lines if "`sgl-ed`" in line]
    assert all(text in line for text in ("0.0661, 0.0543", "0.0668, 0.0549", "-1.0%", "`--layers=2`"))
    assert sum("not measured" in line for line in lines) == len(MODELS) - 1


def test_every_committed_result_has_valid_settings_a_device_and_a_method():
    rows = measured.read_measured_results()
    assert all(row["device"] and row["method"] for row in rows)
    assert all(f"{float(row['recall@20']):.4f}" in measured.format_measured_tables([row]) for row in rows)
