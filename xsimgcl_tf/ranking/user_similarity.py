"""Finds users with similar vectors."""

import numpy as np

from xsimgcl_tf.backend import tf
from xsimgcl_tf.ranking.context import ScorerContext, normalize_rows
from xsimgcl_tf.ranking.runtime import check_not_forked
from xsimgcl_tf.ranking.top_k import select_top_k

_SCORES_PER_PART = 2**25


def find_similar_users(context: ScorerContext, user_indices: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the cosines and indices, `[query_count, k]`, of each user's nearest other users. -1 has only padding."""
    check_not_forked()
    unit_vectors = normalize_rows(context.trained_model.user_vectors)
    parts = []
    for users in np.array_split(user_indices, len(user_indices) * len(unit_vectors) // _SCORES_PER_PART + 1):
        cosines = unit_vectors[users] @ unit_vectors.T
        cosines[np.arange(len(users)), users] = -np.inf
        cosines[users < 0] = -np.inf
        parts.append(select_top_k(tf.constant(cosines), k, block_size=1))
    scores, neighbours = map(np.concatenate, zip(*parts, strict=True))
    return scores, neighbours
