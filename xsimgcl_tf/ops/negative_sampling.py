"""Negative sampling inside the compiled step."""

import numpy as np
import scipy.sparse

from xsimgcl_tf.backend import add_optimization_barrier, tf
from xsimgcl_tf.ops.hashing import derive_key, sample_int_below
from xsimgcl_tf.ops.indexing import cast_indices, count_at_most, create_index_variable


class NegativeSampler(tf.Module):
    """Draws items uniformly from those that are not positive for a user.

    It draws a rank among those items and finds the item by binary search, so no sample is rejected.

    Args:
        positive_matrix: `[user_count, item_count]` with sorted indices. Each stored entry is a positive pair.
    """

    def __init__(self, positive_matrix: scipy.sparse.csr_array) -> None:
        super().__init__()
        starts, degrees = positive_matrix.indptr[:-1], np.diff(positive_matrix.indptr)
        self._item_count, self._max_degree = positive_matrix.shape[1], int(degrees.max())
        self._starts, self._degrees = create_index_variable(starts), create_index_variable(degrees)
        ranks = np.arange(positive_matrix.nnz) - np.repeat(starts, degrees)
        self._preceding_negative_counts = create_index_variable(positive_matrix.indices - ranks)

    def sample_items(self, user_indices: tf.Tensor, count: int, key: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Draws `count` negative items for each user, with replacement.

        Args:
            user_indices: int32 `[batch_size]`.
            count: The number of items for each user.
            key: A scalar; see `hashing`.

        Returns:
            Item indices, int32 `[batch_size, count]`, and bool `[batch_size]`: whether the user has a negative item.
        """
        batch_size = user_indices.shape[0]
        starts = cast_indices(tf.gather(self._starts, user_indices))[:, None]
        degrees = cast_indices(tf.gather(self._degrees, user_indices))[:, None]
        bits = derive_key(key, tf.reshape(tf.range(batch_size * count), [batch_size, count]))
        ranks = add_optimization_barrier(sample_int_below(bits, self._item_count - degrees))
        preceding_counts = cast_indices(self._preceding_negative_counts)
        item_indices = ranks + count_at_most(preceding_counts, starts, degrees, ranks, self._max_degree)
        return tf.minimum(item_indices, self._item_count - 1), degrees[:, 0] < self._item_count
