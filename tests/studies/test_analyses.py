import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xsimgcl_tf.studies import analyses


def test_recall_by_popularity_matches_a_worked_example():
    recall, train_counts, test_counts = np.array([0.4, 0.1, 0.2, 0.05]), np.array([9, 1, 3, 2]), np.array([4, 1, 2, 1])
    parts = analyses.compute_recall_by_popularity(recall, train_counts, test_counts, group_count=2)
    assert parts == pytest.approx([0.35, 0.4])


@given(st.integers(0, 1000), st.integers(1, 300))
def test_recall_by_popularity_sums_to_recall(seed, item_count):
    rng = np.random.default_rng(seed)
    recall, counts = rng.random(item_count), rng.integers(5, size=(2, item_count))
    counts[1, 0] = 1
    parts = analyses.compute_recall_by_popularity(recall, *counts)
    assert len(parts) == 10 and parts.sum() == pytest.approx(recall.sum())


def test_samples_come_from_the_top_5_and_bottom_80_percent():
    popular, cold = analyses.sample_popular_and_cold(np.arange(1000), np.random.default_rng(0))
    assert sorted(popular) == list(range(950, 1000)) and len(set(cold)) == 500 and cold.max() < 800


def test_angle_density_is_periodic_and_uniform_for_even_angles():
    angles = np.linspace(-np.pi, np.pi, 100, endpoint=False)
    assert analyses.estimate_angle_density(angles, np.array([-np.pi, 0.3])) == pytest.approx(1 / (2 * math.pi))
    assert analyses.estimate_angle_density(np.array([np.pi]), angles).argmax() == 0


def test_two_clusters_get_opposite_tsne_angles():
    vectors = np.repeat(np.eye(2, 8), 60, axis=0) + np.random.default_rng(0).normal(0, 0.02, (120, 8))
    first_mean, second_mean = np.exp(1j * analyses.compute_tsne_angles(vectors)).reshape(2, 60).mean(axis=1)
    assert abs(first_mean - second_mean) > 1.7


@pytest.mark.parametrize(
    ("is_step_function", "expected_x", "expected_y"),
    [(False, [2, 3], [[2, 3], [10, 20]]), (True, [2, 3, 4], [[1, 3, 3], [10, 10, 30]])],
)
def test_curves_are_aligned_on_their_common_range(is_step_function, expected_x, expected_y):
    curves = [(np.array([1, 3]), np.array([1.0, 3.0])), (np.array([2, 4]), np.array([10.0, 30.0]))]
    x_values, y_values = analyses.align_curves(curves, is_step_function=is_step_function)
    assert (x_values.tolist(), y_values.tolist()) == (expected_x, expected_y)
