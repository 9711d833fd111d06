import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from xsimgcl_tf.backend import tf
from xsimgcl_tf.ranking.top_k import select_top_k


@given(block_count=st.integers(1, 30), block_size=st.sampled_from([1, 4, 16]), k=st.integers(1, 100))
def test_top_k_matches_a_stable_sort_with_ties_and_removed_items(block_count, block_size, k):
    scores = np.random.default_rng(k).choice(np.float32([-np.inf, -1, 0, 1, 2]), (3, block_count * block_size))
    best_scores, columns = select_top_k(tf.constant(scores), k, block_size)
    for row, row_scores, row_columns in zip(scores, best_scores.numpy(), columns.numpy(), strict=True):
        expected = [column for column in np.argsort(-row, kind="stable") if np.isfinite(row[column])][:k]
        assert row_columns.tolist() == expected + [-1] * (k - len(expected))
        assert row_scores.tolist() == row[expected].tolist() + [np.finfo(np.float32).min] * (k - len(expected))
