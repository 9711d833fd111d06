import errno
import fcntl
import json
import shutil

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from xsimgcl_tf import InputError, Recommender, storage
from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.data.datasets import Dataset
from xsimgcl_tf.training.plan import plan_job
from xsimgcl_tf.training.run_directory import RunDirectory


@pytest.fixture(scope="module")
def stored_run(run_small_job, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    (directory / "lost+found").mkdir()
    for name in (".gitkeep", ".DS_Store"):
        (directory / name).touch()
    return directory, run_small_job(directory)


@pytest.fixture
def run_copy(stored_run, tmp_path):
    return shutil.copytree(stored_run[0], tmp_path / "run")


def test_directory_is_never_taken_from_another_run(run_small_job, stored_run, clustered_split):
    directory, result = stored_run
    write_times = {path: path.stat().st_mtime_ns for path in directory.rglob("*.*") if path.name != ".lock"}
    assert run_small_job(directory).metrics == result.metrics
    with pytest.raises(InputError, match="--seed is 0, not 1"):
        run_small_job(directory, seed=1)
    with pytest.raises(InputError, match="on other data"):
        run_small_job(directory, Dataset("made-up", clustered_split[0]))
    with pytest.raises(InputError, match="not a run's"):
        run_small_job(directory / "saved_model")
    with RunDirectory(directory).acquire_lock(result.identity), pytest.raises(InputError, match="Another process"):
        run_small_job(directory)
    assert write_times == {path: path.stat().st_mtime_ns for path in write_times}


def test_stored_flags_plan_the_same_run_when_tuning_is_off(clustered_split):
    dataset = Dataset("made-up", clustered_split[0])
    identity = plan_job(dataset, {"tune": ("none",)}, DataSettings()).identity
    for explicit_settings in (identity.get_setting_flags(), identity.explicit_settings):
        assert plan_job(dataset, explicit_settings, DataSettings()).identity.describe_difference(identity) is None


def test_missing_saved_model_is_exported_again(run_small_job, run_copy):
    shutil.rmtree(run_copy / "saved_model")
    run_small_job(run_copy)
    assert RunDirectory(run_copy).has_saved_model()


@pytest.mark.parametrize("name", ["model.npz", "metrics.json", "test.npz", "saved_model/saved_model.pb"])
def test_save_repairs_a_damaged_run(run_copy, name):
    recommender = Recommender.load(run_copy)
    (run_copy / name).write_text("damaged")
    recommender.save(run_copy)
    assert (run_copy / name).read_bytes() != b"damaged" and Recommender.load(run_copy).metrics == recommender.metrics


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("run.json", '{"format_version": 3}', "Upgrade"),
        ("run.json", '{"format_version": 2}', "run.json is missing or damaged"),
        ("metrics.json", "[]", "metrics.json is missing or damaged"),
        ("model.npz", "PK", "model.npz is missing or damaged"),
    ],
)
def test_unreadable_file_is_named(run_copy, name, content, message):
    (run_copy / name).write_text(content)
    with pytest.raises(InputError, match=message):
        Recommender.load(run_copy)


def test_invalid_array_is_named(run_copy):
    content, arrays = storage.read_arrays(run_copy / "model.npz")
    for damaged in (
        arrays | {"item_vectors": arrays["item_vectors"] * np.nan},
        {"user_vectors": arrays["user_vectors"]},
    ):
        storage.write_arrays(run_copy / "model.npz", content, damaged)
        with pytest.raises(InputError, match=r"model\.npz .*The stored array"):
            Recommender.load(run_copy)


def test_stored_model_name_is_never_imported(run_copy, tmp_path, monkeypatch):
    (tmp_path / "side_effect.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    content = json.loads((run_copy / "run.json").read_text())
    content["settings"]["model"] = content["explicit_settings"]["model"] = "side_effect:Model"
    (run_copy / "run.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match="never imports code"):
        Recommender.load(run_copy).fit("demo")


def test_file_system_without_locks_is_named(run_small_job, tmp_path, monkeypatch):
    def refuse_lock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", refuse_lock)
    with pytest.raises(InputError, match="does not support file locks"):
        run_small_job(tmp_path)


def test_tensorboard_gets_hyperparameters_with_scores(stored_run):
    events = EventAccumulator(str(stored_run[0] / "tensorboard" / "result")).Reload()
    assert b"learning_rate" in events.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    assert {"valid_recall@20", "test_recall@20"} <= set(events.Tags()["tensors"])
