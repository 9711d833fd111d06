import math

import numpy as np
import pytest
import scipy.sparse

from xsimgcl_tf.ranking.uniformity import UniformitySample, compute_uniformity


def test_uniformity_of_a_worked_example():
    # Two right angles, at a squared distance of 2, and one straight angle, at 4.
    value = compute_uniformity(np.float32([[3, 0], [0, 1], [-1, 0]]))
    assert value == pytest.approx(math.log((2 * math.exp(-4) + math.exp(-8)) / 3), rel=1e-4)


@pytest.mark.parametrize(("size", "threshold", "item_count"), [(400, 200, 200), (250, 150, 100), (30, 0, 30)])
def test_the_sample_lowers_its_degree_threshold_on_small_data(size, threshold, item_count):
    sample = UniformitySample.from_matrix(scipy.sparse.csr_array(np.triu(np.ones((size, size)))))
    assert sample.describe() == {"users": size, "items": item_count, "item_pairs_above": threshold}
