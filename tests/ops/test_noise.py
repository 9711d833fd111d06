import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from tests.support import assert_close
from xsimgcl_tf.backend import tf
from xsimgcl_tf.layers import hashing
from xsimgcl_tf.ops.noise import Dropout, RandomNoise

ROWS = np.random.default_rng(0).normal(size=(500, 16)).astype(np.float32)
NODE_INDICES, COLUMN_INDICES = tf.range(500), tf.range(16)
KEY = hashing.derive_key(0, "test")


def add_noise(distribution, radius, key=KEY, layer=1):
    return RandomNoise(distribution, radius, key, 16, COLUMN_INDICES)(ROWS, NODE_INDICES, layer).numpy()


@given(st.integers(0, 2**32 - 1), st.floats(0.01, 2), st.sampled_from(["signed", "positive", "gaussian"]))
def test_noise_norm_equals_the_radius(seed, radius, distribution):
    noise = add_noise(distribution, radius, tf.constant(seed, tf.int64)) - ROWS
    np.testing.assert_allclose(np.linalg.norm(noise, axis=1), radius, rtol=1e-3)


def test_signed_noise_matches_the_formula():
    values = hashing.uniform(hashing.derive_key(KEY, 2), NODE_INDICES, COLUMN_INDICES).numpy()
    expected = ROWS + 0.2 * np.sign(ROWS) * values / np.linalg.norm(values, axis=1, keepdims=True)
    assert_close(add_noise("signed", 0.2, layer=2), expected, 1e-6)


def test_positive_and_gaussian_noise_ignore_the_sign():
    assert np.min(add_noise("positive", 1.0) - ROWS) >= 0
    assert np.mean(np.sign(add_noise("gaussian", 1.0) - ROWS) == np.sign(ROWS)) == pytest.approx(0.5, abs=0.03)


@given(st.integers(0, 15))
def test_noise_of_a_submatrix_equals_the_submatrix_of_the_noise(start):
    add_to_columns = RandomNoise("signed", 0.2, KEY, 16, COLUMN_INDICES[start:])
    submatrix = add_to_columns(ROWS[[7, 3], start:], tf.constant([7, 3]), 1)
    assert_close(submatrix, add_noise("signed", 0.2)[[7, 3], start:], 1e-6)


def test_hashed_values_are_uniform_and_independent():
    keys = [[hashing.derive_key(0, step, layer) for layer in range(3)] for step in range(4)]
    values = np.array([[hashing.uniform(key, tf.range(2000), tf.range(64)) for key in row] for row in keys])
    assert scipy.stats.kstest(values.ravel(), "uniform").pvalue > 1e-3
    for axis in range(4):
        slices = np.moveaxis(values, axis, 0)
        joint_counts = np.histogram2d(slices[:-1].ravel(), slices[1:].ravel(), bins=8)[0]
        assert scipy.stats.chisquare(joint_counts.ravel()).pvalue > 1e-3
    column_correlations = np.corrcoef(values.reshape(-1, 64).T) - np.eye(64)
    assert np.abs(column_correlations).max() < 5 / np.sqrt(values.size / 64)


def test_dropout_preserves_the_mean():
    output = Dropout(0.25, KEY, COLUMN_INDICES)(tf.ones([500, 16]), NODE_INDICES, 0).numpy()
    assert np.unique(output) == pytest.approx([0, 4 / 3])
    assert output.mean() == pytest.approx(1, abs=0.03)
