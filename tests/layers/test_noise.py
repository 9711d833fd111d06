import numpy as np
import pytest

from xsimgcl_tf.backend import tf

ROWS = np.random.default_rng(0).normal(size=(50, 16)).astype(np.float32)


@pytest.mark.parametrize("name", ["SignedUniformNoise", "PositiveUniformNoise", "NormalizedGaussianNoise"])
def test_noise_is_seeded_redrawn_in_training_and_has_an_identity_gradient(framework, name):
    layer_class = getattr(framework.layers, name)
    layer, rows = layer_class(0.3, seed=1), tf.constant(ROWS)
    with tf.GradientTape() as tape:
        tape.watch(rows)
        first = layer(rows, training=True)
    assert (tape.gradient(first, rows).numpy() == 1).all()
    noise = first.numpy() - ROWS
    np.testing.assert_allclose(np.linalg.norm(noise, axis=1), 0.3, rtol=1e-4)
    assert (noise >= 0).all() == (name == "PositiveUniformNoise")
    assert (noise * ROWS >= 0).all() == (name == "SignedUniformNoise")
    assert not np.allclose(first, layer(rows, training=True))
    np.testing.assert_array_equal(first, layer_class(0.3, seed=1)(rows, training=True))
    np.testing.assert_array_equal(layer(rows), ROWS)


def test_signed_noise_leaves_zero_vectors_of_any_rank_unchanged(framework):
    assert not framework.layers.SignedUniformNoise()(tf.zeros([2, 3, 4]), training=True).numpy().any()


def test_enclosing_model_passes_the_training_argument(framework):
    model = framework.keras.Sequential([framework.keras.Input([16]), framework.layers.SignedUniformNoise(0.5)])
    model.compile("sgd", "mse", jit_compile=True)
    assert model.fit(ROWS, ROWS, batch_size=25, verbose=0).history["loss"] == pytest.approx([0.25 / 16], rel=1e-3)
    assert model.evaluate(ROWS, ROWS, batch_size=25, verbose=0) == 0


@pytest.mark.parametrize("radius", [-0.1, float("nan")])
def test_invalid_radius_is_refused(framework, radius):
    with pytest.raises(ValueError, match="radius must be at least 0"):
        framework.layers.SignedUniformNoise(radius)
