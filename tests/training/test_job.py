import errno
import itertools
import math
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support import list_id_pairs, make_clustered_split, make_timed_events
from xsimgcl_tf import InputError, Interactions, Recommender, TrainingError
from xsimgcl_tf.backend_keras2 import keras
from xsimgcl_tf.data.datasets import Dataset
from xsimgcl_tf.data.splits import SplitSettings, split_events
from xsimgcl_tf.models import MODELS
from xsimgcl_tf.training import checkpoints, job, model_cache, trainer
from xsimgcl_tf.training.epoch_monitor import EpochMonitor

TRAIN, TEST = make_clustered_split()
ALL = TRAIN.merge(TEST)
TUNED = {"tune": ["learning_rate", "degree_exponent"], "learning_rate": 0.002, "max_epochs": 3}
TUNED |= {"init": "xavier", "neighbour_weight": 0, "tuning_width": 2, "refit": "restart"}


def drop_times(metrics):
    history = [{name: value for name, value in row.items() if "seconds" not in name} for row in metrics["history"]]
    return metrics | {"history": history, "provenance": None}


def get_column(result, phase, name="loss"):
    return [row[name] for row in result.metrics["history"] if row["phase"] == phase]


def assert_same_result(actual, expected):
    assert drop_times(actual.metrics) == drop_times(expected.metrics)
    np.testing.assert_array_equal(actual.ranker.trained_model.user_vectors, expected.ranker.trained_model.user_vectors)


@pytest.fixture(scope="module")
def uninterrupted(run_small_job):
    return run_small_job()


@pytest.fixture(scope="module")
def tuned(run_small_job):
    return run_small_job(**TUNED)


@pytest.fixture
def checkpoint_every_epoch(monkeypatch):
    monkeypatch.setattr(checkpoints, "_MAX_TIME_SHARE", math.inf)


def test_search_picks_the_epoch_and_later_phases_continue_from_it(uninterrupted):
    scores = list(
        zip(*(get_column(uninterrupted, "search", f"valid_{name}@20") for name in ("recall", "ndcg")), strict=True)
    )
    metrics = uninterrupted.metrics
    assert metrics["best_epoch"] == 1 + scores.index(max(scores))
    assert (
        len(get_column(uninterrupted, "trial"))
        == len(get_column(uninterrupted, "final"))
        == metrics["continuation_epochs"]
    )
    assert len(uninterrupted.ranker.trained_model.interactions) == metrics["data"]["interactions"] == len(ALL)
    assert metrics["provenance"]["thread_count"] >= 1 and "tensorflow" in metrics["provenance"]["versions"]


def test_reused_model_gives_the_result_of_a_new_one(run_small_job, uninterrupted):
    assert get_column(run_small_job(seed=1, contrast_weight=0.5), "search") != get_column(uninterrupted, "search")
    assert_same_result(run_small_job(), uninterrupted)


def test_models_that_are_compiled_ahead_give_the_result_of_those_that_are_not(run_small_job, monkeypatch):
    settings = {"model": "mf", "layers": None, "max_epochs": 2}
    monkeypatch.setattr(model_cache, "get_thread_count", lambda: 2)
    assert_same_result(run_small_job(**settings), run_small_job(model_cache=model_cache.ModelCache(), **settings))


def test_repeated_fit_builds_no_model(run_small_job, monkeypatch):
    run_small_job()
    monkeypatch.setattr(MODELS["xsimgcl"], "create", None)
    assert run_small_job(seed=3, max_epochs=2).metrics["best_epoch"] <= 2


def test_test_period_of_one_file_chooses_nothing_on_the_default_path(run_small_job):
    users, items, timestamps = make_timed_events()
    is_test = timestamps >= np.quantile(timestamps, 0.9)
    other_items = items.copy()
    other_items[is_test] = items[is_test][::-1]
    defaults = dict.fromkeys(("layers", "embedding_size", "batch_size", "learning_rate"))
    first, second = (
        run_small_job(dataset=Dataset("made-up", Interactions.from_arrays(users, each, times=timestamps)), **defaults)
        for each in (items, other_items)
    )
    assert first.identity.settings["tune"] and first.metrics["test"] != second.metrics["test"]
    for name in ("searches", "chosen", "best_epoch"):
        assert first.metrics[name] == second.metrics[name]
    assert get_column(first, "trial") == get_column(second, "trial")


def test_tested_ranker_has_seen_everything_before_the_test_and_nothing_of_it(run_small_job, monkeypatch):
    tested_pairs, run_test = [], job.run_test

    def record_pairs(ranker, *arguments):
        tested_pairs.extend(list_id_pairs(ranker.trained_model.interactions))
        return run_test(ranker, *arguments)

    monkeypatch.setattr(job, "run_test", record_pairs)
    run_small_job()
    assert set(tested_pairs) == set(list_id_pairs(ALL)) - set(
        list_id_pairs(split_events(ALL, SplitSettings()).test.interactions)
    )


def test_sampled_users_keep_the_scores_that_they_have_among_all_users(run_small_job):
    complete, sampled = (run_small_job(epochs=1, max_epochs=None, scored_users=count) for count in (0, 7))
    recall_by_user = dict(zip(complete.test_details["user_ids"], complete.test_details["recall@20"], strict=True))
    expected = [recall_by_user[user_id] for user_id in sampled.test_details["user_ids"]]
    assert sampled.metrics["comparison"]["user_count"] == len(expected) == 7
    assert sampled.metrics["test"]["recall@20"] == pytest.approx(np.mean(expected))
    pair_counts = sampled.metrics["test_pairs"]
    assert pair_counts["scored"] + pair_counts["user_not_sampled"] == complete.metrics["test_pairs"]["scored"]


@pytest.mark.parametrize(
    ("write_count", "failure"),
    [
        (2, KeyboardInterrupt()),
        (5, OSError(errno.ENOSPC, "full")),
        (7, KeyboardInterrupt()),
        (None, OSError(errno.ENOSPC, "full")),
    ],
)
def test_run_interrupted_inside_a_write_resumes_to_the_same_result(
    run_small_job, uninterrupted, tmp_path, monkeypatch, checkpoint_every_epoch, write_count, failure
):
    savez, calls = np.savez, itertools.count()

    def fail_while_writing(file, **arrays):
        if next(calls) == write_count or (write_count is None and Path(file.name).name == "model.npz"):
            file.write(b"half of it")
            raise failure
        savez(file, **arrays)

    monkeypatch.setattr(np, "savez", fail_while_writing)
    with pytest.raises(type(failure)):
        run_small_job(tmp_path)
    assert not list(tmp_path.rglob(".xsimgcl-temporary-*"))
    with pytest.raises(InputError, match="has not finished"):
        Recommender.load(tmp_path)

    monkeypatch.undo()
    monkeypatch.setattr(model_cache, "build_initial_table", None)  # Resuming does not compute the spectral start.
    assert_same_result(run_small_job(tmp_path), uninterrupted)
    events = EventAccumulator(
        str(tmp_path / "tensorboard" / "search"), size_guidance={"tensors": 0}, purge_orphaned_data=False
    )
    assert [event.step for event in events.Reload().Tensors("loss")] == get_column(uninterrupted, "search", "epoch")
    assert not list((tmp_path / "checkpoints").iterdir())


def test_tuning_leaves_a_poor_start_and_refits_with_what_it_reports(run_small_job, tuned):
    searches, chosen = tuned.metrics["searches"], tuned.metrics["chosen"]
    assert chosen["learning_rate"] > 0.002 and not all(row["kept"] for row in searches)
    assert tuned.metrics["valid"]["recall@20"] > searches[0]["valid"]["recall@20"]
    fixed = {"tune": None, "max_epochs": None, "epochs": tuned.metrics["best_epoch"], "test_share": 0}
    untuned = run_small_job(**tuned.identity.settings | chosen | fixed)
    np.testing.assert_array_equal(untuned.ranker.scaled_item_vectors, tuned.ranker.scaled_item_vectors)


def test_tuning_is_narrow_and_ends_with_a_trial_at_the_full_width(run_small_job, tuned):
    *narrow_trials, wide_trial = tuned.metrics["searches"]
    narrow_rate = [row for row in narrow_trials if row["kept"]][-1]["settings"]["learning_rate"]
    assert wide_trial["kept"] and tuned.metrics["chosen"]["learning_rate"] == pytest.approx(narrow_rate / 2)
    fixed = tuned.identity.settings | {"tune": "none", "epochs": 3, "max_epochs": None, "test_share": 0}
    dataset = Dataset("made-up", split_events(ALL, SplitSettings()).train)
    first = run_small_job(dataset=dataset, **fixed | {"embedding_size": 2, "learning_rate": 0.004})
    assert get_column(first, "final") == get_column(tuned, "search")
    last = run_small_job(dataset=dataset, **fixed | tuned.metrics["chosen"])
    assert get_column(last, "final") == get_column(tuned, wide_trial["phase"])


@pytest.mark.parametrize("write_count", [2, 3, 5, 14])
def test_interrupted_tuning_resumes_to_the_same_result(
    run_small_job, tuned, tmp_path, monkeypatch, checkpoint_every_epoch, write_count
):
    write, calls = checkpoints.CheckpointStore.write, itertools.count(1)

    def write_and_interrupt(*arguments):
        write(*arguments)
        if next(calls) == write_count:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints.CheckpointStore, "write", write_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_small_job(tmp_path, **TUNED)
    assert_same_result(run_small_job(tmp_path, **TUNED), tuned)


def test_spectral_start_is_computed_once_for_all_trials(run_small_job, monkeypatch):
    calls, build_initial_table = [], model_cache.build_initial_table
    monkeypatch.setattr(model_cache, "build_initial_table", lambda *each: calls.append(1) or build_initial_table(*each))
    result = run_small_job(tune="learning_rate", seed=7)
    assert len(result.metrics["searches"]) > 1 and len(calls) == 1


def test_keras_callbacks_see_validation_scores_and_can_stop_a_phase(run_small_job):
    seen_logs = []
    recorder = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: seen_logs.append(dict(logs)))
    result = run_small_job(callbacks=[recorder, keras.callbacks.EarlyStopping("loss", min_delta=100)])
    assert [logs["valid_recall@20"] for logs in seen_logs[:2]] == get_column(result, "search", "valid_recall@20")


def test_loss_that_turns_nan_exports_nothing(run_small_job, tmp_path):
    with pytest.raises(TrainingError, match="--learning_rate"):
        run_small_job(tmp_path, learning_rate=1e30)
    assert not (tmp_path / "saved_model").exists() and not (tmp_path / "metrics.json").exists()


def test_several_steps_in_a_call_give_the_same_run_and_curves(run_small_job, tmp_path, monkeypatch):
    def read_step_losses(name):
        events = EventAccumulator(str(tmp_path / name / "tensorboard/final"), {"tensors": 0}).Reload()
        return [(event.step, event.tensor_proto) for event in events.Tensors("step/loss")]

    settings = {"recipe": "paper", "epochs": 2, "max_epochs": None, "batch_size": 34}
    expected = run_small_job(str(tmp_path / "single"), **settings)
    last_step_indices, record_step = [], EpochMonitor.on_train_batch_end
    monkeypatch.setattr(trainer, "is_gpu_visible", lambda: True)
    monkeypatch.setattr(
        EpochMonitor,
        "on_train_batch_end",
        lambda self, batch, logs: (last_step_indices.append(batch), record_step(self, batch, logs)),
    )
    assert_same_result(run_small_job(str(tmp_path / "several"), **settings), expected)
    assert last_step_indices[-3:] == [19, 39, math.ceil(len(ALL) / 34) - 1]
    assert read_step_losses("several") == read_step_losses("single") != []

    last_step_indices.clear()
    run_small_job(max_steps=3, **settings)
    assert last_step_indices[:3] == [0, 1, 2]
