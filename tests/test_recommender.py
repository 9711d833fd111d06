import pickle
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest

from tests.support import list_id_pairs, make_clustered_split
from xsimgcl_tf import InputError, Recommender
from xsimgcl_tf.backend import tf
from xsimgcl_tf.models import MODELS


def test_evaluate_agrees_with_the_run(fitted_recommender, clustered_split):
    train, test = clustered_split
    assert fitted_recommender.evaluate(test).items() >= fitted_recommender.metrics["test"].items()
    with pytest.raises(InputError, match="No pair can be scored"):
        fitted_recommender.evaluate(train)


def test_errors_name_their_cause():
    with pytest.raises(InputError, match="Call `fit`"):
        Recommender().recommend(["u1"])
    with pytest.raises(InputError, match="Training settings go to"):
        Recommender().fit("demo", epochs=3)


def test_recommender_that_has_answered_can_be_pickled(fitted_recommender):
    expected = fitted_recommender.recommend(["u1", "u2"], 5)
    restored = pickle.loads(pickle.dumps(fitted_recommender))
    np.testing.assert_array_equal(restored.recommend(["u1", "u2"], 5).item_ids, expected.item_ids)


def test_erase_users_takes_any_iterable_and_changes_only_that_recommender(fitted_recommender):
    recommender = Recommender.load(fitted_recommender.output_directory)
    assert recommender.erase_users(user_id for user_id in ("u1", "nobody")) == 1
    assert "u1" in set(fitted_recommender.user_embeddings.ids) - set(recommender.user_embeddings.ids)


def test_loaded_run_derives_its_settings_from_the_new_data(fitted_recommender):
    train, test = make_clustered_split(user_count=60, item_count=45, cluster_count=3, degree=4)
    old, new = (
        fitted_recommender.settings,
        Recommender.load(fitted_recommender.output_directory).fit(train, test=test, progress=False).settings,
    )
    assert (new.layers, new.epochs) == (old.layers, old.epochs) and new.learning_rate < old.learning_rate


def test_small_frame_with_odd_ids_beats_most_popular_by_default_and_survives_saving(tmp_path):
    train, test = make_clustered_split(user_count=60, item_count=45, cluster_count=3, degree=8)
    odd_ids = {"u0": "007", "u1": "7", "u2": "Lee, A.", "i0": "書", "i1": "=1+1", "i2": "NA"}
    frame = pd.DataFrame(list_id_pairs(train.merge(test)), columns=["customer", "sku"]).replace(odd_ids)
    frame = pd.concat([frame, pd.DataFrame({"customer": "all", "sku": frame.sku.unique()})])
    model = Recommender().fit(frame, progress=False)
    assert model.metrics["test"]["ndcg@10"] > 2 * model.metrics["most_popular"]["ndcg@10"]

    model.save(tmp_path / "run")
    lists = Recommender.load(tmp_path / "run").recommend(["007", 7, "Lee, A.", "all"], 45)
    np.testing.assert_array_equal(lists.item_ids, model.recommend(["007", "7", "Lee, A.", "all"], 45).item_ids)
    assert lists.known.all() and {"書", "=1+1", "NA"} <= set(lists.item_ids.ravel()) and not any(lists.item_ids[3])


def make_model_class(loss_scale):
    class ScaledModel(MODELS["mf"]):
        defaults: ClassVar = {"offset": 0.5}

        def loss_terms(self, views, batch):
            return super().loss_terms(views, batch) | {"uniformity": tf.constant(loss_scale * self.settings.offset)}

    return ScaledModel


def test_custom_model_keeps_its_settings_and_loss_terms_and_an_edit_is_another_run(clustered_split, tmp_path):
    def fit_model(loss_scale, output_dir):
        recommender = Recommender(make_model_class(loss_scale), epochs=1, offset=2, test_share=0)
        return recommender.fit(clustered_split[0], output_dir=output_dir, progress=False)

    [row] = fit_model(3.0, tmp_path).metrics["history"]
    assert row["loss_uniformity"] == 6 and row["uniformity"] < 0
    assert Recommender.load(tmp_path).settings.offset == 2
    assert fit_model(3.0, tmp_path).metrics["history"] == [row]
    with pytest.raises(InputError, match="with other code"):
        fit_model(4.0, tmp_path)
    with pytest.raises(InputError, match="with other code"):
        fit_model(4.0, None).save(tmp_path)
