"""The item-kNN matrix: `R̃ᵀR̃` as in GF-CF (Shen et al. 2021), truncated to each item's strongest neighbours."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

_NEIGHBOUR_COUNT = 100
# GF-CF has ½. Discounting active users less did better on validation, beside the embeddings.
_USER_EXPONENT = 0.25
# A user's cost is the square of the history's length, and a long history says little about any two of its items.
_MAX_HISTORY_LENGTH = 1000
_PRODUCTS_PER_BLOCK = 2**23
_SAMPLED_USER_COUNT = 2000


class Neighbours(NamedTuple):
    """For each item, `[item_count, n]`: its neighbours' indices as uint32, and what it adds to their scores."""

    items: np.ndarray
    weights: np.ndarray


def compute_neighbours(matrix: scipy.sparse.csr_array) -> Neighbours:
    """Returns the item-kNN matrix of `matrix` (`[user_count, item_count]`), scaled so that its mean pair scores 1."""
    item_count = matrix.shape[1]
    user_degrees, item_degrees = (np.maximum(matrix.sum(axis=axis), 1).astype(np.float32) for axis in (1, 0))
    normalized = scipy.sparse.csr_array(matrix * user_degrees[:, None] ** -_USER_EXPONENT * item_degrees**-0.5)
    by_user = _limit_histories(normalized)
    by_item = by_user.T.tocsr()
    items = np.zeros((item_count, min(_NEIGHBOUR_COUNT, item_count)), np.uint32)
    weights = np.zeros(items.shape, np.float32)
    product_counts = np.cumsum((by_item != 0) @ np.diff(by_user.indptr).astype(np.int64))
    for rows in np.split(np.arange(item_count), np.flatnonzero(np.diff(product_counts // _PRODUCTS_PER_BLOCK)) + 1):
        block = by_item[rows] @ by_user
        for item, start, end in zip(rows, block.indptr, block.indptr[1:], strict=False):
            columns = block.indices[start:end]
            values = np.where(columns == item, 0, block.data[start:end])
            if len(values) > items.shape[1]:
                strongest = np.argpartition(values, -items.shape[1])[-items.shape[1] :]
                columns, values = columns[strongest], values[strongest]
            items[item, : len(values)], weights[item, : len(values)] = columns, values
    return normalize_neighbours(matrix, Neighbours(items, weights))


def normalize_neighbours(matrix: scipy.sparse.csr_array, neighbours: Neighbours) -> Neighbours:
    """Scales the weights of `neighbours` so that the mean pair of `matrix` scores 1."""
    mean_score = _compute_mean_pair_score(matrix, *neighbours) or 1.0
    return neighbours._replace(weights=neighbours.weights / np.float32(mean_score))


def _limit_histories(matrix: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    """Drops the rows above `_MAX_HISTORY_LENGTH`, or samples them to that length if they hold most of the data."""
    lengths = np.diff(matrix.indptr)
    is_long = lengths > _MAX_HISTORY_LENGTH
    # A history of one item relates no two items, so it does not count as data.
    if lengths[is_long].sum() <= lengths[~is_long & (lengths > 1)].sum():
        return matrix[~is_long]
    is_kept = (
        np.random.default_rng(0).random(matrix.nnz, np.float32) * np.repeat(lengths, lengths) < _MAX_HISTORY_LENGTH
    )
    sampled = matrix.copy()
    sampled.data *= is_kept
    sampled.eliminate_zeros()
    return sampled


def _compute_mean_pair_score(matrix: scipy.sparse.csr_array, items: np.ndarray, weights: np.ndarray) -> float:
    """Returns the mean item-kNN score of the pairs of evenly spaced users."""
    sample, item_count = matrix[:: -(-matrix.shape[0] // _SAMPLED_USER_COUNT)], len(items)
    row_starts = np.arange(item_count + 1) * items.shape[1]
    similarities = scipy.sparse.csr_array(
        (weights.ravel(), items.ravel().astype(np.int32), row_starts), shape=(item_count, item_count)
    )
    shares = np.maximum(np.diff(sample.indptr), 1)[:, None] ** -0.5
    weighted_sample = (sample * shares).tocsr()
    block_size = max(_PRODUCTS_PER_BLOCK // item_count, 100)
    blocks = (slice(start, start + block_size) for start in range(0, sample.shape[0], block_size))
    total = sum((weighted_sample[rows] @ similarities).multiply(sample[rows]).sum() for rows in blocks)
    return float(total / max(sample.nnz, 1))
