import shutil

import numpy as np
import pandas as pd
import pytest

from tests.support import list_id_pairs
from xsimgcl_tf import InputError, Interactions, Recommender
from xsimgcl_tf.data.datasets import Dataset

NEW_EVENTS = Interactions.from_arrays(["new"] * 4 + ["u0", "u1"], ["i0", "i5", "i10", "fresh", "fresh", "i0"])


@pytest.fixture(scope="module")
def parent(run_small_job, tmp_path_factory):
    directory = tmp_path_factory.mktemp("parent")
    return directory, run_small_job(directory, degree_exponent=-1.0, tune="degree_exponent", min_buyers=9)


def test_new_events_are_added_and_tuned_settings_are_kept(run_small_job, parent):
    directory, earlier = parent
    result = run_small_job(dataset=Dataset("made-up", NEW_EVENTS), warm_start=directory, learning_rate=1e-9)
    old, new = earlier.ranker.trained_model, result.ranker.trained_model
    assert set(list_id_pairs(new.interactions)) == {*list_id_pairs(old.interactions), *list_id_pairs(NEW_EVENTS)}
    assert result.metrics["warm_start"] == {"kept_pairs": 1600, "new_pairs": 6, "dropped_pairs": 0}
    assert "searches" not in result.metrics and result.settings.min_buyers == 9
    assert result.settings.degree_exponent == earlier.settings.degree_exponent != 0
    user_indices = new.interactions.user_ids.get_indices(old.interactions.user_ids.ids)
    np.testing.assert_allclose(new.weights["table"][user_indices], old.weights["table"][:100], atol=1e-6)
    assert new.user_vectors[new.interactions.user_ids.get_indices(["new"])].any()


def test_replace_events_trains_on_the_new_events_alone(run_small_job, parent):
    result = run_small_job(dataset=Dataset("made-up", NEW_EVENTS), warm_start=parent[0], replace_events=True)
    assert list_id_pairs(result.ranker.trained_model.interactions) == list_id_pairs(NEW_EVENTS)
    assert result.metrics["warm_start"] == {"kept_pairs": 0, "new_pairs": 6, "dropped_pairs": 1600}


def test_k_core_and_returns_apply_to_the_merged_events(parent):
    [(user_id, item_id), *_] = list_id_pairs(parent[1].ranker.trained_model.interactions)
    returns = pd.DataFrame({"user": [user_id], "item": [item_id], "quantity": [-1]})
    child = Recommender("mf", warm_start=parent[0]).fit(returns, k_core=2, progress=False)
    interactions = child.ranker.trained_model.interactions
    assert interactions.negative_feedback_count == 1 and len(interactions.user_ids) == 100


def test_width_cannot_change(run_small_job, parent):
    with pytest.raises(InputError, match="keeps the earlier run's --embedding_size=8"):
        run_small_job(warm_start=parent[0], embedding_size=16)


def test_finished_run_does_not_need_its_parent(parent, tmp_path):
    parent_copy = shutil.copytree(parent[0], tmp_path / "parent")

    def fit_child(data):
        return Recommender("mf", warm_start=parent_copy).fit(data, output_dir=tmp_path / "child", progress=False)

    metrics = fit_child(NEW_EVENTS).metrics
    shutil.rmtree(parent_copy)
    assert fit_child(NEW_EVENTS).metrics == metrics
    with pytest.raises(InputError, match="not a run directory"):
        fit_child(Interactions.from_arrays(["u0"], ["other"]))
