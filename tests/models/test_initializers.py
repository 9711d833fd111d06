import numpy as np
import scipy.sparse
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from tests.models.support import TRAIN
from tests.support import assert_close, build_dense_adjacency, normalize_adjacency
from xsimgcl_tf import Interactions
from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.models.initializers import build_initial_table, compute_singular_vectors


def test_singular_vectors_give_the_best_low_rank_approximation():
    user_count = TRAIN.matrix.shape[0]
    normalized = normalize_adjacency(build_dense_adjacency(TRAIN.matrix.toarray()))[:user_count, user_count:]
    left, values, right = np.linalg.svd(normalized)
    users, items = compute_singular_vectors(TRAIN.matrix, 5, 0)
    assert_close(users * values[:5] @ items.T, left[:, :5] * values[:5] @ right[:5], 1e-3)


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9)).filter(np.any))
def test_spectral_table_has_rows_of_equal_norm_for_any_rank(matrix):
    interactions = Interactions.from_matrix(scipy.sparse.csr_array(matrix))
    table = build_initial_table(interactions, Settings(init="spectral", embedding_size=6, seed=2**32 - 1))
    assert table.shape == (sum(interactions.matrix.shape), 6) and table.dtype == np.float32
    norms = np.linalg.norm(table, axis=1)
    assert norms[0] > 0
    assert_close(norms, np.full_like(norms, norms[0]))
