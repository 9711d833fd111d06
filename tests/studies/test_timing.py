import json

import pytest

from tests.studies.conftest import CUSTOM_MODEL
from tests.support import run_command
from xsimgcl_tf.config.benchmark import BenchmarkSettings
from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.errors import InputError
from xsimgcl_tf.studies import timing
from xsimgcl_tf.studies.step_timer import measure_model

RELEASE_0_1_TIMING = {
    "format_version": 1,
    "machine": {},
    "steps": 4,
    "settings": {},
    "rows": [{"dataset": "demo", "model": "mf", "step_ms": 1.0}],
}


def test_command_times_a_custom_model_and_replaces_a_benchmark_of_release_0_1(tmp_path):
    (tmp_path / "timing.json").write_text(json.dumps(RELEASE_0_1_TIMING))
    (tmp_path / "timing.csv").write_text("dataset,model,step_ms\r\ndemo,mf,1.0\r\n")
    flags = ["--datasets=demo", f"--models={CUSTOM_MODEL}", "--loss_scale=2", "--steps=4", f"--output_dir={tmp_path}"]
    result = run_command("benchmark", *flags)
    assert result.returncode == 0, result.stderr
    [content] = timing.read_timings([tmp_path]).values()
    [row] = content["rows"]
    assert (row["dataset"], row["model"], row["recipe"], row["made_up"]) == ("demo", CUSTOM_MODEL, "paper", True)
    assert all(row[name] is not None for name in ("step_ms", "epoch_seconds", "eval_seconds", "peak_memory_mb"))
    assert float(content["settings"]["loss_scale"]) == 2 and "tensorflow" in content["machine"]["versions"]
    assert "step_ms" in result.stdout and (tmp_path / "timing.png").read_bytes().startswith(b"\x89PNG")


def test_a_search_that_reaches_max_epochs_is_not_converged():
    settings = {"model": "mf", "max_epochs": 2, "learning_rate": 0.05, "embedding_size": 8}
    row = measure_model(DataSettings(dataset="demo"), settings, step_count=None, evaluate=False)
    assert (row["epochs"], row["converged"], row["eval_seconds"]) == (2, False, None)


@pytest.mark.parametrize("name", ["timing.json", "timing.csv", "timing.png"])
def test_benchmark_does_not_replace_a_users_file(tmp_path, name):
    (tmp_path / name).write_text('{"lap": 3}')
    with pytest.raises(InputError, match=f"{name} exists"):
        timing.run_benchmark(BenchmarkSettings(output_dir=tmp_path), DataSettings(), {})
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"lap": 3}']
    assert timing.read_timings([tmp_path]) == {}


def test_resume_measures_only_what_is_missing_or_changed(tmp_path, monkeypatch):
    measured_models = []

    def record_measurement(initialize_process, data_settings, settings, step_count, evaluate):
        measured_models.append(settings["model"])
        row = {"dataset": "demo", "made_up": True, "step_ms": 1.0, "epochs": None}
        return row | {name: settings[name] for name in ("model", "recipe")}

    monkeypatch.setattr(timing, "_measure_in_subprocess", record_measurement)
    monkeypatch.setattr(timing, "_describe_machine", dict)
    for models, settings in (("mf", {}), ("gcn,mf", {}), ("gcn,mf", {"layers": 3})):
        benchmark = BenchmarkSettings(models=models, resume=True, output_dir=tmp_path)
        timing.run_benchmark(benchmark, DataSettings(), settings)
    assert measured_models == ["mf", "gcn", "gcn"]
    assert [row["model"] for row in json.loads((tmp_path / "timing.json").read_text())["rows"]] == ["gcn", "mf"]
