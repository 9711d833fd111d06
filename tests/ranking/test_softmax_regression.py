import numpy as np
import scipy.optimize
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

from xsimgcl_tf.ranking.softmax_regression import fit_softmax_regression


@given(st.integers(0, 1000), st.floats(0.1, 100), st.floats(0, 10))
def test_fit_reaches_the_minimum_that_scipy_finds(seed, penalty, prior_scale):
    rng = np.random.default_rng(seed)
    features, prior = rng.standard_normal((30, 6, 3)), prior_scale * rng.standard_normal(3)
    is_candidate = np.arange(6) <= rng.integers(6, size=(30, 1))
    targets = is_candidate * (features[:, :, 0] > 0.5) * rng.random((30, 1))

    def compute_loss(weights):
        log_probabilities = scipy.special.log_softmax(np.where(is_candidate, features @ weights, -1e9), axis=1)
        return -np.sum(targets * log_probabilities) + penalty * np.sum((weights - prior) ** 2) / 2

    weights, _ = fit_softmax_regression(features, targets, is_candidate, prior, np.full(3, penalty))
    assert compute_loss(weights) < scipy.optimize.minimize(compute_loss, prior).fun + 0.02


def test_held_out_weights_approximate_a_fit_without_that_list():
    rng = np.random.default_rng(0)
    features, targets = rng.standard_normal((60, 6, 3)), np.eye(6)[rng.integers(6, size=60)]
    is_candidate, prior, penalties = np.ones((60, 6), bool), np.ones(3), np.ones(3)
    weights, held_out_weights = fit_softmax_regression(features, targets, is_candidate, prior, penalties)
    expected, _ = fit_softmax_regression(features[1:], targets[1:], is_candidate[1:], prior, penalties)
    assert np.linalg.norm(held_out_weights[0] - expected) < 0.3 * np.linalg.norm(weights - expected)
