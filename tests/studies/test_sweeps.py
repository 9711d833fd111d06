import contextlib
import csv
import json

import numpy as np
import pytest

from tests.studies import custom_model
from tests.support import run_command, write_csv
from xsimgcl_tf.config.settings import RunOptions
from xsimgcl_tf.config.sweep import SweepDefinition, SweepSettings
from xsimgcl_tf.errors import InputError, UsageError
from xsimgcl_tf.studies import outputs
from xsimgcl_tf.studies.points import PointExecutor, build_points
from xsimgcl_tf.studies.runs import find_runs


def build_grid_points(*grids, variants=(), **fixed_values):
    return build_points(SweepDefinition.from_flags(fixed_values, grids, variants, SweepSettings()))


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_shards_divide_the_runs_and_finished_runs_are_not_repeated(finished_sweep):
    assert [row["seeds"] for row in finished_sweep.shard_rows] == [1, 0, 1]
    assert [row["seeds"] for row in finished_sweep.rows] == [2, 0, 2]
    assert finished_sweep.shard_times == {path: path.stat().st_mtime_ns for path in finished_sweep.shard_times}


def test_summary_has_the_recipe_the_statistics_and_the_error(finished_sweep):
    with (finished_sweep.directory / "summary.csv").open() as file:
        slow, failed, best = csv.DictReader(file)
    runs = [run for run in find_runs([finished_sweep.directory]) if run.identity.settings["learning_rate"] == 0.1]
    scores = [run.metrics["test"]["mrr@10"] for run in runs]
    assert [float(best[f"mrr@10_{name}"]) for name in ("mean", "std")] == [np.mean(scores), np.std(scores, ddof=1)]
    assert [row["recipe"] for row in (slow, failed, best)] == ["paper"] * 3
    assert (slow["best"], best["best"], best["baseline"]) == ("false", "true", "true")
    assert float(slow["p_value"]) < 0.01 and "--learning_rate" in failed["error"]
    assert runs[0].identity.settings["loss_scale"] == 2


def test_command_takes_a_custom_flag_and_a_baseline(finished_sweep, sweep_copy):
    flags = [f"--{name}={value}" for name, value in finished_sweep.flags.items()]
    flags += ["--grid=learning_rate=1e-6,0.1", "--seeds=2", "--baseline=learning_rate=1e-6", "--json"]
    (sweep_copy / "summary.csv.partial").mkdir()
    result = run_command("sweep", *flags, f"--output_dir={sweep_copy}")
    assert result.returncode == 0, result.stderr
    assert [(row["baseline"], row["seeds"]) for row in json.loads(result.stdout)] == [(True, 2), (False, 2)]
    assert (sweep_copy / "summary.csv.partial").is_dir()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"changes": {"embedding_size": 4}}, "--embedding_size is 8, not 4"),
        ({"changes": {"loss_scale": "3"}, "shard_count": 7, "shard_index": 6}, "--loss_scale is 2.0, not 3.0"),
        ({"baseline": "lightgcn"}, "--baseline=lightgcn matches no"),
    ],
)
def test_a_refused_rerun_changes_nothing(finished_sweep, sweep_copy, options, message):
    original_files = read_files(sweep_copy)
    with pytest.raises(InputError, match=message):
        finished_sweep.run(sweep_copy, **options)
    assert read_files(sweep_copy) == original_files


def test_an_edited_custom_model_is_not_reported_as_finished(finished_sweep, sweep_copy, monkeypatch):
    monkeypatch.setattr(custom_model.ScaledMF, "loss_terms", lambda self, views, batch: {})
    with pytest.raises(InputError, match="with other code"):
        finished_sweep.run(sweep_copy)


def test_a_sweep_in_which_nothing_finishes_keeps_the_summary(finished_sweep, sweep_copy):
    original_text = (sweep_copy / "summary.csv").read_text()
    [row] = finished_sweep.run(sweep_copy, grid="learning_rate=1e30", seeds=1)
    assert row["error"] and (sweep_copy / "summary.csv").read_text() == original_text


def test_a_sweep_does_not_replace_its_input(finished_sweep, clustered_split, tmp_path):
    data_path = write_csv(tmp_path / "summary.csv", clustered_split[0])
    original_files = read_files(tmp_path)
    with pytest.raises(InputError, match=r"summary\.csv exists"):
        finished_sweep.run(tmp_path, {"dataset": str(data_path)})
    assert read_files(tmp_path) == original_files


@pytest.mark.parametrize(
    ("text", "is_replaceable"),
    [
        ("layers,seeds,valid_recall@20,best,recall@20_mean,p_value,error\r\n2,1,0.5,True,0.25,1e-05,\r\n", True),
        ("layers,seeds,recall@20_mean,notes\n2,1,0.25,keep\n", False),
        ("layers,seeds,recall@20_mean\n2,1,0.25\nmy conclusion\n", False),
        ("layers,seeds\n2,sunflower\n", False),
        ("", False),
    ],
)
def test_a_summary_is_recognized_by_its_content(tmp_path, text, is_replaceable):
    (path := tmp_path / "summary.csv").write_text(text)
    with contextlib.nullcontext() if is_replaceable else pytest.raises(InputError):
        outputs.check_summary_replaceable(path, ["layers"])


@pytest.mark.parametrize(
    ("models", "fixed_values", "expected_recipe"),
    [("mf,xsimgcl", {}, "fast"), ("mf,xsimgcl", {"recipe": "paper"}, "paper"), ("mf,lightgcn", {}, "paper")],
)
def test_all_models_get_one_recipe(models, fixed_values, expected_recipe):
    points = build_grid_points(f"model={models}", dataset="demo", **fixed_values)
    assigned_points = PointExecutor(RunOptions()).assign_common_recipe(points)
    assert [point.explicit_settings["recipe"] for point in assigned_points] == [expected_recipe] * 2


def test_a_model_runs_once_for_a_setting_that_it_does_not_use():
    model = "tests.studies.custom_model:ScaledMF"
    points = build_grid_points(f"model={model},lightgcn", "layers=1,2", "loss_scale=1,0.5")
    assert [point.varied_values for point in points] == [
        {"model": model, "loss_scale": 1.0},
        {"model": model, "loss_scale": 0.5},
        {"model": "lightgcn", "layers": 1},
        {"model": "lightgcn", "layers": 2},
    ]


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ("model=mf,lightgcn", {"clusters": 3}, "does not use --clusters"),
        ("layrs=1,2", {}, "Did you mean layers"),
        ("seed=1,2", {}, "use --seeds"),
        ("layers=1,two", {}, "--layers must be"),
        ("layers=1", {"variants": ["noise=signed,fgsm"]}, "one value"),
    ],
)
def test_an_invalid_grid_is_refused(grid, options, message):
    with pytest.raises(UsageError, match=message):
        build_grid_points(grid, **options)
