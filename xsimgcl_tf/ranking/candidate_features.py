"""Reads a ranker's features for given users and items, for fitting their weights."""

import itertools

import numpy as np
import scipy.sparse

from xsimgcl_tf.backend import tf
from xsimgcl_tf.ranking.queries import build_queries
from xsimgcl_tf.ranking.ranker import Ranker
from xsimgcl_tf.ranking.request import RecommendationRequest, compute_part_boundaries
from xsimgcl_tf.ranking.scorers.base import SparseScores

# Parts are this many times smaller than in ranking, because eager ops keep more score matrices alive.
_PART_DIVISOR = 8


def compute_candidate_features(
    ranker: Ranker, user_indices: np.ndarray, item_indices: np.ndarray
) -> dict[str, np.ndarray]:
    """Evaluates every feature that has a weight in `ranker`, with the scorers' own code.

    The scorers run eagerly, one feature at a time, which is faster than tracing a graph for each feature.

    Args:
        ranker: The ranker.
        user_indices: `[user_count]`, stored users.
        item_indices: `[user_count, candidate_count]`.

    Returns:
        float32 `[user_count, candidate_count]` for each feature, by name.
    """
    engine, user_indices = ranker.get_engine("users"), user_indices.astype(np.int32)
    tensors, column_count = engine.get_tensors(), engine.plan.column_count
    request = RecommendationRequest(user_indices, None)
    boundaries = compute_part_boundaries(tensors["queries"], request, _PART_DIVISOR * column_count).numpy()
    features = {name: np.empty(item_indices.shape, np.float32) for _, names in engine.plan.scorers for name in names}
    for start, end in itertools.pairwise(boundaries):
        part_queries = build_queries(tensors["queries"], user_indices[start:end], None)
        for scorer, names in engine.plan.scorers:
            queries, rows = part_queries, np.arange(end - start)
            if scorer.signal == "popularity":  # These features are the same for every user.
                queries, rows = build_queries(tensors["queries"], user_indices[:1], None), np.zeros_like(rows)
            for name in names:
                scores = scorer.compute_scores(
                    queries, tensors[scorer.name], {name: tf.ones_like(queries.history_lengths)}
                )
                positions = np.broadcast_arrays(rows[:, None], item_indices[start:end])
                if isinstance(scores, SparseScores):
                    owners = np.repeat(queries.entry_queries, scores.values.shape[1])
                    entries = np.ravel(scores.values), (owners, np.ravel(scores.item_indices))
                    matrix = scipy.sparse.csr_array(entries, shape=(end - start, column_count))
                    features[name][start:end] = matrix[positions[0].ravel(), positions[1].ravel()].reshape(
                        end - start, -1
                    )
                else:
                    features[name][start:end] = np.asarray(scores)[tuple(positions)]
    return features
