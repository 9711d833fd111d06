"""What every registered model must do. Each model is compiled once, and reset between the tests."""

import functools

import numpy as np
import pytest

from tests.models.reference_losses import ReferenceLoss, extract_adjacency
from tests.models.support import TEST, TRAIN, WIDTH, assert_states_equal, build_model
from tests.support import assert_close
from xsimgcl_tf.backend import tf
from xsimgcl_tf.config.model import MODEL_NAMES
from xsimgcl_tf.data.held_out import align_held_out
from xsimgcl_tf.layers import LightGCNPropagation, SignedUniformNoise
from xsimgcl_tf.models import MODELS, GraphModel
from xsimgcl_tf.models.batches import encode_epoch

BATCH_SIZE, VALID_COUNT = 24, 21
VARIANTS = [
    {"contrast_layer": "random", "noise": "gaussian", "include_layer0": True, "layers": 2, "penalty": "norm"},
    {"contrast_layer": 2, "anchor_layer": 3, "noise": "positive", "self_loops": True, "penalty": "squared"},
    {"noise": "fgsm", "layers": 2},
    {"noise_radius": 0.0, "layers": 1, "contrast_sample": 8, "pair_weight": 0.3, "penalty": "mean_norm"},
    {"layers": 1, "contrast_sample": 6, "contrast_blocks": 3, "pair_weight": 0.3},
    {"contrast_weight": 0.0, "layers": 1},
    {"model": "sgl-wa", "bpr_weight": 0.0, "layers": 1, "contrast_sample": 8, "contrast_blocks": 2},
    {"model": "ncl", "prototype_epoch": 1, "prototype_weight": 0.01, "contrast_weight": 0.01, "layers": 2},
    {"model": "ncl", "contrast_weight": 0.01, "layers": 2, "contrast_sample": 8, "contrast_blocks": 2},
]


@pytest.fixture(scope="module", params=MODELS)
def compiled_model(request):
    # Compile time grows with the depth, so a model has a second hop only if its logic depends on it.
    layer_count = 2 if request.param in ("xsimgcl", "simgcl", "sgl-rw", "ncl", "gcn-nbc") else 1
    depth = {"layers": layer_count} if "layers" in MODELS[request.param].defaults else {}
    model = build_model(model=request.param, batch_size=BATCH_SIZE, **depth)
    return model, model.settings


@pytest.fixture
def model(compiled_model):
    model, settings = compiled_model
    model.reset_state(settings)
    return model


def encode_padded_batch():
    """Returns a batch with repeated users, repeated items and padding."""
    repeats = np.flatnonzero(TRAIN.item_indices == TRAIN.item_indices[0])[1:3]
    pair_indices = np.concatenate([[0, 1, 2], repeats, np.arange(1, BATCH_SIZE - 4) * 27])
    valid_mask = np.arange(BATCH_SIZE) < VALID_COUNT
    return tf.constant(
        np.int32([TRAIN.user_indices[pair_indices], TRAIN.item_indices[pair_indices], valid_mask, pair_indices])
    )


@functools.lru_cache(maxsize=1)
def trace_train_step(model):
    """Returns the step as `fit` runs it. Calling it eagerly too would compile it a second time."""
    return tf.function(model.train_step, autograph=False)


def train_epochs(model, epoch_count):
    train_step = trace_train_step(model)
    for epoch in range(epoch_count):
        model.start_epoch(epoch + 1)
        for encoded_batch in encode_epoch(TRAIN, BATCH_SIZE, model.settings.sampler, model.settings.seed, epoch):
            train_step(encoded_batch)


def assert_step_matches_reference(model, encoded_batch):
    model.reset_state(model.settings.replace_fields(regularization=0.05))
    model.reset_metrics()
    model.start_epoch(1)
    before = model.get_state()
    weights = {name: tf.constant(value) for name, value in before.items()}
    trainable_weights = {name: value for name, value in weights.items() if f"{name}.momentum" in before}
    with tf.GradientTape() as tape:
        tape.watch(trainable_weights)
        expected = ReferenceLoss(model, model.decode_batch(encoded_batch, tf.range(WIDTH)), weights).compute_loss()
    gradients = tape.gradient(expected, trainable_weights)

    assert float(trace_train_step(model)(encoded_batch)["loss"]) == pytest.approx(float(expected), rel=1e-4)
    after = model.get_state()
    for name, expected_gradient in gradients.items():
        # After one step Adam's momentum is a tenth of the gradient, and PyTorch's update is rate · g / (|g| + ε).
        gradient = 10 * after[f"{name}.momentum"]
        assert_close(gradient, tf.convert_to_tensor(expected_gradient), 1e-3)
        assert_close(before[name] - after[name], 1e-3 * gradient / (np.abs(gradient) + 1e-8), 1e-2)


def test_loss_gradient_and_update_match_the_reference(model):
    assert_step_matches_reference(model, encode_padded_batch())


def test_model_learns_the_clusters_and_stays_finite_on_isolated_nodes(model):
    # With a higher λ, the contrastive models take many more epochs to start learning.
    contrast_weight = model.settings.contrast_weight and min(model.settings.contrast_weight, 0.02)
    model.reset_state(model.settings.replace_fields(learning_rate=0.01, contrast_weight=contrast_weight))
    train_epochs(model, 12)
    trained = model.to_trained_model()
    scores = trained.user_vectors @ trained.item_vectors.T
    assert np.isfinite(scores).all()
    top_items = np.argsort(np.where(TRAIN.matrix.toarray(), np.inf, -scores), axis=1)[:, :10]
    expected = align_held_out(TEST, TRAIN).matrix.toarray()
    # A random ranking finds an eighth of the test pairs.
    assert np.take_along_axis(expected, top_items, axis=1).sum() / expected.sum() > 0.4

    assert (trained.history_vectors is not None) == (model.settings.model in ("xsimgcl", "simgcl"))
    if trained.history_vectors is not None:
        degrees = np.maximum(TRAIN.matrix.sum(axis=1), 1)[:, None]
        assert_close(TRAIN.matrix @ trained.history_vectors / np.sqrt(degrees), trained.user_vectors)


def test_restored_state_continues_identically(model):
    encoded_batch = encode_padded_batch()
    trace_train_step(model)(encoded_batch)
    checkpoint = model.get_state()
    trace_train_step(model)(encoded_batch)
    expected = model.get_state()
    model.reset_state(model.settings)
    model.set_state(checkpoint)
    trace_train_step(model)(encoded_batch)
    assert_states_equal(model.get_state(), expected)


def test_model_is_built_from_the_public_layers(model):
    expected = [SignedUniformNoise] * bool(model.settings.noise_radius)
    expected += [LightGCNPropagation] * isinstance(model, GraphModel)
    assert [type(layer) for layer in model.layers] == expected


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: "-".join(map(str, variant.values())))
def test_variant_matches_the_reference(variant):
    assert_step_matches_reference(build_model(batch_size=BATCH_SIZE, **variant), encode_padded_batch())


def test_batch_with_more_rows_than_nodes_matches_the_reference():
    model = build_model(model="mf-nbc")
    assert_step_matches_reference(model, list(model.build_batches(range(1)))[-1])


def test_model_names_match_the_registry():
    assert tuple(MODELS) == MODEL_NAMES


@pytest.mark.parametrize(("name", "shares_graph"), [("sgl-rw", False), ("sgl-ed", True)])
def test_only_sgl_rw_samples_a_graph_for_each_hop(name, shares_graph):
    first, second = map(extract_adjacency, build_model(model=name, layers=2).sample_graphs(0))
    assert (first == second).all() == shares_graph


def test_buir_updates_only_the_target_rows_in_the_batch():
    model = build_model(model="buir", layers=1, momentum=0.75, batch_size=BATCH_SIZE)
    encoded_batch, expected = encode_padded_batch(), model.get_state()["target"].copy()
    trace_train_step(model)(encoded_batch)
    nodes = np.unique([encoded_batch[0], encoded_batch[1] + model.user_count])
    expected[nodes] = 0.75 * expected[nodes] + 0.25 * model.table.numpy()[nodes]
    assert_close(model.target, expected, 1e-6)
