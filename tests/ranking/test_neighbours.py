import numpy as np
import pytest
import scipy.sparse

from tests.ranking.factories import build_dense_neighbours
from xsimgcl_tf.ranking import neighbours


def compute_dense(matrix):
    return build_dense_neighbours(neighbours.compute_neighbours(scipy.sparse.csr_array(matrix.astype(np.float32))))


def test_neighbours_match_the_dense_formula_in_blocks(monkeypatch):
    monkeypatch.setattr(neighbours, "_PRODUCTS_PER_BLOCK", 500)
    matrix = np.random.default_rng(0).random((50, 40)) < 0.3
    normalized = matrix * matrix.sum(axis=1, keepdims=True) ** -0.25 * matrix.sum(axis=0) ** -0.5
    expected = normalized.T @ normalized * (1 - np.eye(40))
    pair_scores = (matrix / np.sqrt(matrix.sum(axis=1, keepdims=True)) @ expected)[matrix]
    np.testing.assert_allclose(compute_dense(matrix), expected / pair_scores.mean(), rtol=1e-4)


def test_each_item_keeps_its_strongest_neighbours(monkeypatch):
    matrix = np.random.default_rng(0).random((200, 30)) < 0.3
    full = compute_dense(matrix)
    monkeypatch.setattr(neighbours, "_NEIGHBOUR_COUNT", 5)
    np.testing.assert_array_equal(compute_dense(matrix) > 0, full >= np.sort(full, axis=1)[:, -5:-4])


def test_a_few_long_histories_are_left_out(monkeypatch):
    monkeypatch.setattr(neighbours, "_MAX_HISTORY_LENGTH", 5)
    matrix = np.zeros((11, 8), dtype=bool)
    matrix[:10, :2] = matrix[10] = True
    assert np.argwhere(compute_dense(matrix)).tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("single_item_user_count", [0, 2000])
def test_long_histories_are_sampled_if_they_hold_the_data(monkeypatch, single_item_user_count):
    monkeypatch.setattr(neighbours, "_MAX_HISTORY_LENGTH", 10)
    clusters = np.arange(40)[:, None] % 2 == np.arange(40) % 2
    dense = compute_dense(np.concatenate([clusters, np.eye(40, dtype=bool)[np.arange(single_item_user_count) % 40]]))
    assert dense.any(axis=1).all()
    assert not dense[~clusters].any()
