import numpy as np
import scipy.sparse
import scipy.stats
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from xsimgcl_tf.backend import tf
from xsimgcl_tf.ops.negative_sampling import NegativeSampler


def sample_negatives(is_positive, count):
    sampler = NegativeSampler(scipy.sparse.csr_array(is_positive))
    return map(np.asarray, sampler.sample_items(tf.range(len(is_positive)), count, 0))


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9)).filter(np.any))
def test_support_is_exactly_the_negative_items(is_positive):
    item_indices, has_negative = sample_negatives(is_positive, 300)
    np.testing.assert_array_equal(has_negative, ~is_positive.all(axis=1))
    for user_index in np.flatnonzero(has_negative):
        assert set(item_indices[user_index]) == set(np.flatnonzero(~is_positive[user_index]))


def test_samples_are_uniform():
    is_positive = np.random.default_rng(0).random((1, 50)) < 0.5
    item_indices, _ = sample_negatives(is_positive, 20_000)
    assert scipy.stats.chisquare(np.bincount(item_indices[0], minlength=50)[~is_positive[0]]).pvalue > 1e-3


def test_user_with_every_item_is_masked_and_gets_a_valid_index():
    item_indices, has_negative = sample_negatives(np.array([[1, 1, 1], [1, 0, 1]]), 2)
    assert has_negative.tolist() == [False, True]
    assert item_indices.max() < 3
