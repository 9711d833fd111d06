"""The stored runs were written by releases, and are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from xsimgcl_tf import InputError, Interactions, Recommender, storage
from xsimgcl_tf.backend import tf
from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.data.datasets import Dataset
from xsimgcl_tf.training.plan import plan_job
from xsimgcl_tf.training.run_directory import RunDirectory

STORED = Path(__file__).parent.parent / "stored"


def read_expected(name):
    return json.loads((STORED / f"{name}.json").read_text())


def resume_run(name, tmp_path):
    """Starts the run again with the settings in its own `run.json`, as `--flagfile=RUN/flags.cfg` does."""
    directory = shutil.copytree(STORED / name, tmp_path / "run")
    settings = json.loads((directory / "run.json").read_text())["settings"]
    return Recommender(**settings).fit(STORED / "pairs.csv", output_dir=directory, progress=False)


def test_finished_format1_run_gives_the_lists_of_its_own_saved_model(tmp_path):
    name = "format1"
    stored = Recommender.load(STORED / name)
    assert stored.recommend(["u1"], 3).item_ids.tolist() == read_expected(name)["lists"]
    details = RunDirectory(STORED / name).read_test_details()
    assert stored.metrics["test"]["recall@20"] == pytest.approx(details["recall@20"].mean())
    stored.save(tmp_path)
    signatures = tf.saved_model.load(str(STORED / name / "saved_model")).signatures
    users, items = stored.user_embeddings.ids, stored.item_embeddings.ids
    for recommender in (stored, Recommender.load(tmp_path)):
        assert recommender.settings.embedding_size == 4
        for lists, signature, inputs in (
            (recommender.recommend(users, 5), "serving_default", {"user_id": users}),
            (recommender.similar_items(items, 5), "similar_items", {"item_id": items}),
            (recommender.recommend_from_history(items[:, None], 5), "from_history", {"item_id": items[:, None]}),
        ):
            expected = signatures[signature](k=tf.constant(5), **{key: tf.constant(ids) for key, ids in inputs.items()})
            assert lists.item_ids.tolist() == expected["item_id"].numpy().astype(str).tolist()


def test_finished_format1_run_is_recognized_by_its_command(tmp_path):
    assert resume_run("format1", tmp_path).metrics == Recommender.load(STORED / "format1").metrics


def test_format1_checkpoint_resumes_to_the_released_result(tmp_path):
    history = storage.read_arrays(STORED / "format1-unfinished/checkpoints/latest.npz")[0]["metrics"]["history"]
    resumed = resume_run("format1-unfinished", tmp_path)
    assert history[-1]["phase"] == "final" and history[-1] in resumed.metrics["history"]
    expected = Recommender.load(STORED / "format1").user_embeddings.vectors
    np.testing.assert_allclose(resumed.user_embeddings.vectors, expected, atol=1e-3)


def test_format1_tuning_makes_the_choices_that_its_release_made(tmp_path):
    with pytest.raises(InputError, match=r"To continue it, give --flagfile=.*flags\.cfg"):
        directory = shutil.copytree(STORED / "format1-tuning", tmp_path / "other")
        Recommender(recipe="best").fit(STORED / "pairs.csv", output_dir=directory, progress=False)
    metrics, expected = resume_run("format1-tuning", tmp_path).metrics, read_expected("format1-tuning")
    for name in ("chosen", "best_epoch"):
        assert metrics[name] == pytest.approx(expected[name])


def test_format1_run_that_contrasted_its_whole_batch_still_does():
    flags = {"model": "sgl-wa", "recipe": "fast", "epochs": 1}
    dataset = Dataset("pairs", Interactions.of(STORED / "pairs.csv"))
    new_plan = plan_job(dataset, flags, DataSettings())
    settings = {name: value for name, value in new_plan.identity.settings.items() if name != "contrast_sample"}
    stored = new_plan.identity.model_copy(update={"settings": settings, "original_format_version": 1})
    resumed_plan = plan_job(dataset, flags, DataSettings(), stored)
    assert new_plan.settings.contrast_sample == 2048 < resumed_plan.settings.contrast_sample
    assert "contrast_sample" not in resumed_plan.identity.settings


def test_finished_format2_run_gives_the_lists_of_its_own_saved_model():
    stored = Recommender.load(STORED / "format2")
    assert stored.recommend(["u1"], 3).item_ids.tolist() == read_expected("format2")["lists"]
    signatures = tf.saved_model.load(str(STORED / "format2" / "saved_model")).signatures
    lists = signatures["similar_items"](item_id=tf.constant(["i1", "i31"]), k=tf.constant(3))["item_id"]
    assert stored.similar_items(["i1", "i31"], 3).item_ids.tolist() == lists.numpy().astype(str).tolist()


def test_format2_checkpoint_resumes(tmp_path):
    directory = shutil.copytree(STORED / "format2-unfinished", tmp_path / "run")
    history = storage.read_arrays(directory / "checkpoints" / "trial.npz")[0]["history"]
    recommender = Recommender(**RunDirectory(directory).read_identity().get_setting_flags())
    flags = {"item_metadata": STORED / "catalog.csv", "split": "global_time"}
    metrics = recommender.fit(STORED / "events.csv", output_dir=directory, progress=False, **flags).metrics
    assert (
        history[-1] in metrics["history"]
        and metrics["chosen"].keys() == Recommender.load(STORED / "format2").metrics["chosen"].keys()
    )
