import random

import keras as keras3
import numpy as np
import pytest

from tests.models.support import TRAIN, WIDTH, assert_states_equal, build_model, fit_model
from tests.support import assert_close, list_id_pairs
from xsimgcl_tf import InputError, Interactions
from xsimgcl_tf.backend import tf
from xsimgcl_tf.backend_keras2 import keras as keras2
from xsimgcl_tf.layers import SignedUniformNoise
from xsimgcl_tf.models import Model
from xsimgcl_tf.models.initializers import build_initial_table


def define_custom_model(keras):
    class CustomModel(Model):
        def create(self):
            super().create()
            self.built_dense = keras.layers.Dense(WIDTH)
            self.built_dense.build((None, WIDTH))
            self.lazy_layers = {"dense": keras.layers.Dense(WIDTH), "norm": keras.layers.BatchNormalization()}
            self.dropout = keras.layers.Dropout(0.2)
            self.custom_noise = SignedUniformNoise(0.1)

        def encode_rows(self, rows, training):
            rows = self.lazy_layers["norm"](self.lazy_layers["dense"](self.built_dense(rows)), training=training)
            return self.custom_noise(self.dropout(rows, training=training), training=training)

        def views(self, batch):
            return {"final": self.encode_rows(tf.gather(self.table, batch.nodes), training=True)}

        def loss_terms(self, views, batch):
            return self.ranking(views["final"], batch)

        def embed(self):
            return self.encode_rows(tf.convert_to_tensor(self.table), training=False)

    return CustomModel


@pytest.mark.parametrize("keras", [keras2, keras3], ids=["keras2", "keras3"])
def test_keras_layers_in_create_are_seeded_trained_and_resumed(keras):
    model_class, random_state = define_custom_model(keras), random.getstate()
    model = build_model(model=model_class, seed=1)
    assert random.getstate() == random_state
    dense_layers = [model.built_dense, model.lazy_layers["dense"]]
    initial_state, initial_kernels = model.get_state(), [layer.kernel.numpy() for layer in dense_layers]
    fit_model(model, range(1))
    assert all(
        (layer.kernel.numpy() != kernel).all() for layer, kernel in zip(dense_layers, initial_kernels, strict=True)
    )
    checkpoint = model.get_state()
    fit_model(model, range(1, 2))

    resumed = build_model(model=model_class, seed=2)
    assert (resumed.built_dense.kernel.numpy() != initial_kernels[0]).all()
    resumed.reset_state(model.settings)
    assert_states_equal(resumed.get_state(), initial_state)
    resumed.set_state(checkpoint)
    fit_model(resumed, range(1, 2))
    assert_states_equal(resumed.get_state(), model.get_state())

    resumed.reset_state(model.settings, initial_model=model.to_trained_model())
    np.testing.assert_array_equal(resumed.compute_vectors()[1], model.compute_vectors()[1])


def test_fit_reports_the_epoch_mean_and_vectors_use_the_moving_average():
    model = build_model(model="mf", averaging=1.0)
    np.testing.assert_array_equal(np.concatenate(model.compute_vectors()), model.table)
    losses, tables = [], []
    for encoded_batch in model.build_batches(range(1)):
        model.reset_metrics()
        losses.append(float(model.train_step(encoded_batch)["loss"]))
        tables.append(model.table.numpy())
    trained = model.to_trained_model()
    assert_close(np.concatenate([trained.user_vectors, trained.item_vectors]), np.mean(tables, axis=0), 1e-6)
    assert_close(trained.weights["table"], np.mean(tables, axis=0), 1e-6)
    np.testing.assert_array_equal(model.table, tables[-1])

    model.reset_state(model.settings)
    assert fit_model(model, range(1))["loss"] == pytest.approx([np.mean(losses)], rel=1e-6)
    np.testing.assert_array_equal(model.table, tables[-1])


def test_epoch_key_changes_between_epochs_without_retracing():
    model, keys = build_model(model="mf"), []
    for encoded_batch in model.build_batches(range(2)):
        keys.append(int(model.derive_epoch_key()))
        model.train_step(encoded_batch)
    assert keys == [keys[0]] * 3 + [keys[3]] * 3 and keys[0] != keys[3]
    assert model._compiled_step.experimental_get_tracing_count() == 1


def test_initial_model_supplies_rows_by_id_and_other_weights_by_name():
    source = build_model(model="buir", layers=1, seed=1).to_trained_model()
    user_ids, item_ids = zip(("a_new_user", "a_new_item"), *list_id_pairs(TRAIN)[100:], strict=True)
    interactions = Interactions.from_arrays(user_ids, item_ids)
    model = build_model(interactions, model="buir", layers=1)
    default_rows = dict(zip([*interactions.user_ids.ids, *interactions.item_ids.ids], model.table.numpy(), strict=True))
    source_rows = dict(zip([*TRAIN.user_ids.ids, *TRAIN.item_ids.ids], source.weights["table"], strict=True))

    model.reset_state(model.settings, initial_model=source)
    state = model.get_state()
    np.testing.assert_array_equal(state["table"], [source_rows.get(id_, row) for id_, row in default_rows.items()])
    np.testing.assert_array_equal(state["target"], state["table"])
    np.testing.assert_array_equal(state["predictor_kernel"], source.weights["predictor_kernel"])
    with pytest.raises(InputError, match=f"--embedding_size={WIDTH}"):
        build_model(constructor_arguments={"initial_model": source}, model="mf", embedding_size=4)


def test_precomputed_initial_table_gives_the_same_state():
    model = build_model(model="dnn", init="spectral")
    table = build_initial_table(TRAIN, model.settings)
    precomputed = build_model(constructor_arguments={"initial_table": table}, model="dnn", init="spectral")
    assert np.isfinite(table).all()
    assert_states_equal(precomputed.get_state(), model.get_state())


def test_call_scores_pairs():
    model = build_model(model="mf")
    users, items = model.compute_vectors()
    assert_close(model((tf.constant([3, 1]), tf.constant([0, 7]))), (users[[3, 1]] * items[[0, 7]]).sum(axis=1))


def test_compile_refuses_an_optimizer():
    model = build_model(model="mf")
    model.compile()
    with pytest.raises(InputError, match="compile takes no arguments"):
        model.compile(keras2.optimizers.SGD())
