"""How evenly embeddings spread over the sphere (Eq. 12). Lower is more even."""

import dataclasses

import numpy as np
import scipy.sparse

from xsimgcl_tf.backend import tf
from xsimgcl_tf.ranking.context import normalize_rows

_SAMPLE_SIZE, _POPULAR_DEGREE, _MIN_POPULAR_COUNT = 5000, 200, 100
_ROWS_PER_BLOCK = 1024


@dataclasses.dataclass(frozen=True)
class UniformitySample:
    """The paper's sample: 5,000 random users, and the items with more than 200 pairs.

    Where fewer than 100 items have that many, the threshold drops until 100 do, or all. At most 5,000 are taken.
    """

    user_indices: np.ndarray
    item_indices: np.ndarray
    degree_threshold: int

    @classmethod
    def from_matrix(cls, matrix: scipy.sparse.csr_array) -> "UniformitySample":
        """Draws the sample from the training pairs, `[user_count, item_count]`, with a fixed seed."""
        rng, degrees = np.random.default_rng(0), np.bincount(matrix.indices, minlength=matrix.shape[1])
        threshold = min(_POPULAR_DEGREE, int(np.sort(degrees)[-_MIN_POPULAR_COUNT:][0]) - 1)
        item_indices = rng.permutation(np.flatnonzero(degrees > threshold))[:_SAMPLE_SIZE]
        return cls(rng.permutation(matrix.shape[0])[:_SAMPLE_SIZE], item_indices, threshold)

    def describe(self) -> dict[str, int]:
        """Returns the sample's sizes and threshold, for `metrics.json`."""
        counts = {"users": len(self.user_indices), "items": len(self.item_indices)}
        return counts | {"item_pairs_above": self.degree_threshold}

    def compute_uniformity(self, user_vectors: np.ndarray, item_vectors: np.ndarray) -> float:
        """Returns the uniformity of the sampled rows of `[user_count, width]` and `[item_count, width]`."""
        return compute_uniformity(np.concatenate([user_vectors[self.user_indices], item_vectors[self.item_indices]]))


def compute_uniformity(vectors: np.ndarray) -> float:
    """Returns `log mean exp(−2‖a − b‖²)` over all pairs of different rows of `vectors`, each scaled to norm 1."""
    units, count = tf.constant(normalize_rows(vectors)), len(vectors)
    total = sum(
        tf.reduce_sum(tf.exp(tf.matmul(4 * units[start : start + _ROWS_PER_BLOCK], units, transpose_b=True)))
        for start in range(0, count, _ROWS_PER_BLOCK)
    )
    diagonal = tf.reduce_sum(tf.exp(4 * tf.reduce_sum(tf.square(units), axis=1)))
    return float(tf.math.log((total - diagonal) / (count * (count - 1))) - 4)
