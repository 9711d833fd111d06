"""Builds the content scorer's arrays, by kernel ridge regression from descriptions to purchases.

The regression writes a new item as a weighted sum of known items, with the coefficients `(K + λI)⁻¹ k`. Any score of
the known items then carries over to the new one: having bought them, their item-kNN score, and a low-rank score.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse

from xsimgcl_tf.ranking.content.features import FeatureMatrix
from xsimgcl_tf.ranking.content.kernel import (
    Descriptions,
    KernelParameters,
    factorize_gram,
    partition_items,
    select_kernel_parameters,
)
from xsimgcl_tf.ranking.neighbours import Neighbours
from xsimgcl_tf.storage import Arrays

# A table's width is its budget divided by the number of items, within the limits that follow the budget.
_SIMILAR_WIDTH, _COEFFICIENT_WIDTH = (16e6, 16, 100), (16e6, 16, 64)
_TRANSFER_WIDTH, _RANK = (16e6, 16, 400), (32e6, 32, 256)
_SIMILARITY_BLOCK_SIZE = (5e8, 500, 20_000)
_ANCHOR_COUNT = 16
# The regression costs the number of items times the square of the block size.
_REGRESSION_BUDGET, _MAX_REGRESSION_BLOCK_SIZE = 1.5e12, 10_000
_VALUES_PER_PART = 2**23
_MAX_SVD_USER_COUNT = 200_000


class LowRankModel(NamedTuple):
    """`history_vectors[h] · item_vectors[i]` is a smoothed co-purchase score. All are `[known_count, rank]`.

    Attributes:
        history_vectors: Scaled so that the mean score, over the pairs' items h and all items i, is 1.
        item_vectors: Proportional to the item's number of users.
        audience_vectors: The item's normalised column of the interaction matrix, in the singular basis.
    """

    history_vectors: np.ndarray
    item_vectors: np.ndarray
    audience_vectors: np.ndarray


class ContentModel(NamedTuple):
    """Descriptions and purchases of the same items. The known items, which are the columns of `matrix`, come first.

    Attributes:
        descriptions: The features of all items.
        parameters: The chosen kernel.
        degrees: float32 `[known_count]`, the number of users.
        low_rank: A model of the purchases.
    """

    descriptions: Descriptions
    parameters: KernelParameters
    degrees: np.ndarray
    low_rank: LowRankModel


def fit_content_model(
    columns: Mapping[str, FeatureMatrix], matrix: scipy.sparse.csr_array, item_count: int
) -> ContentModel:
    """Chooses the kernel for `columns` (see `encode_columns`) and the pairs `matrix`, `[user_count, known_count]`."""
    degrees = matrix.sum(axis=0).astype(np.float32)
    low_rank = _fit_low_rank_model(matrix, _get_width(_RANK, item_count))
    columns = columns or {"": np.zeros((item_count, 1), np.float32)}
    parameters = select_kernel_parameters(columns, low_rank.audience_vectors, degrees)
    return ContentModel(
        Descriptions.from_columns(columns, parameters.compute_column_shares()), parameters, degrees, low_rank
    )


def find_similar_descriptions(model: ContentModel) -> Neighbours:
    """Returns `[item_count, n]`: the other items with the highest kernel values. It reveals nobody's purchases."""
    descriptions, item_count = model.descriptions, len(model.descriptions)
    table = _create_table(item_count, min(_get_width(_SIMILAR_WIDTH, item_count), item_count))
    block_size = _get_width(_SIMILARITY_BLOCK_SIZE, item_count)
    for block in partition_items(
        descriptions, descriptions.find_described_items(), np.ones(item_count, bool), block_size
    ):
        members = descriptions.select_items(block)
        for rows in _split_rows(len(block), len(block)):
            cosines = members.select_items(rows).compute_cosines(members)
            np.fill_diagonal(cosines[:, rows], 0)
            _store_largest(table, block[rows], np.maximum(cosines, 0, out=cosines), block)
    return Neighbours(table.items, model.parameters.apply_to(table.weights))


def build_transfer_arrays(model: ContentModel, neighbours: Neighbours, min_buyers: int) -> Arrays:
    """Carries the known items' scores over to the new items.

    Args:
        model: The descriptions and the purchases.
        neighbours: The item-kNN matrix of the known items.
        min_buyers: An item with fewer users is never an anchor, because its vector reveals its buyers' other items.

    Returns:
        The arrays below. A table is two arrays, `NAME_items` and `NAME_weights`. New items are counted from 0. Each of
        the three scores is scaled so that its mean over the known items is 1.

        - Table `history`, `[known_count, n]`: the new items that have the largest coefficients of each known item.
        - Table `neighbour`, `[known_count, n]`: the product of the item-kNN matrix and the coefficients.
        - `history_vectors`, `[known_count, rank]`, and `new_vectors`, `[new_count, rank]`: the low-rank score.
        - `popularity`, `[new_count]`: the predicted logarithm of the number of users, less its mean.
        - Table `anchor`, `[new_count, n]`: the known items whose weighted mean vector is the new item's vector.
    """
    degrees, known_count = model.degrees, len(model.degrees)
    log_degrees = np.log(np.maximum(degrees, 1))
    targets = np.column_stack([log_degrees - log_degrees.mean(), model.low_rank.item_vectors])
    coefficients, predictions = _regress_new_items(model, targets)

    width = min(_get_width(_TRANSFER_WIDTH, known_count), len(predictions))
    history = _truncate_rows(coefficients.T.tocsr() * np.float32(known_count), width)
    similarities = _convert_to_matrix(neighbours, known_count)
    similarities *= np.float32(degrees.sum() / max(degrees @ similarities.sum(axis=1), 1e-12))
    history_matrix, transferred = _convert_to_matrix(history, len(predictions)), _create_table(known_count, width)
    for rows in _split_rows(known_count, min(neighbours.items.shape[1] * width, len(predictions))):
        transferred.items[rows], transferred.weights[rows] = _truncate_rows(similarities[rows] @ history_matrix, width)

    coefficients.data *= (coefficients.data > 0) & (degrees >= min_buyers)[coefficients.indices]
    anchors = _truncate_rows(coefficients, _ANCHOR_COUNT)
    anchors.weights[:] /= np.maximum(anchors.weights.sum(axis=1, keepdims=True), 1e-12)
    tables = {"history": history, "neighbour": transferred, "anchor": anchors}
    return {
        **{f"{name}_{field}": array for name, table in tables.items() for field, array in table._asdict().items()},
        "history_vectors": model.low_rank.history_vectors,
        "new_vectors": predictions[:, 1:].copy(),
        "popularity": predictions[:, 0].copy(),
    }


def _fit_low_rank_model(matrix: scipy.sparse.csr_array, rank: int) -> LowRankModel:
    """Projects on the top singular vectors of the normalised matrix, as GF-CF (Shen et al. 2021) does."""
    from sklearn.utils.extmath import randomized_svd

    matrix = matrix[:: -(-matrix.shape[0] // _MAX_SVD_USER_COUNT)]
    user_degrees, degrees = (np.maximum(matrix.sum(axis=axis), 1).astype(np.float32) for axis in (1, 0))
    normalized = scipy.sparse.csr_array(matrix * user_degrees[:, None] ** -0.25 * degrees**-0.5, dtype=np.float32)
    # At full rank the projection would be the identity, which smooths nothing.
    rank = max(min(rank, min(matrix.shape) // 4), 1)
    _, singular_values, basis = randomized_svd(normalized, rank, n_iter=3, random_state=0)
    history_vectors, item_vectors = (basis.T * degrees[:, None] ** exponent for exponent in (-0.5, 0.5))
    # A gradual cut-off, like that of a ridge penalty, depends less on the rank than a sharp one.
    history_vectors *= singular_values**2 / (singular_values**2 + singular_values[2 * rank // 5] ** 2 + 1e-12)
    mean_score = degrees @ history_vectors @ item_vectors.mean(axis=0) / degrees.sum()
    return LowRankModel(history_vectors / max(mean_score, np.float32(1e-12)), item_vectors, basis.T * singular_values)


def _regress_new_items(model: ContentModel, targets: np.ndarray) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """Returns the largest coefficients, `[new_count, known_count]`, and the predictions of `targets` from all."""
    descriptions, parameters = model.descriptions, model.parameters
    known_count, item_count = len(targets), len(descriptions)
    table = _create_table(item_count - known_count, _get_width(_COEFFICIENT_WIDTH, item_count))
    predictions = np.zeros((item_count - known_count, targets.shape[1]), np.float32)
    block_size = min(int((_REGRESSION_BUDGET / item_count) ** 0.5), _MAX_REGRESSION_BLOCK_SIZE)
    is_known = np.arange(item_count) < known_count
    for block in partition_items(descriptions, descriptions.find_described_items(), is_known, block_size):
        known_items, new_items = block[is_known[block]], block[~is_known[block]]
        if not len(known_items) or not len(new_items):
            continue
        known, known_targets = descriptions.select_items(known_items), targets[known_items]
        factor = factorize_gram(parameters.apply_to(known.compute_cosines(known)), parameters.penalty)
        for rows in _split_rows(len(new_items), len(known_items)):
            kernel = parameters.apply_to(descriptions.select_items(new_items[rows]).compute_cosines(known))
            coefficients = scipy.linalg.cho_solve((factor, True), kernel.T, overwrite_b=True, check_finite=False).T
            predictions[new_items[rows] - known_count] = coefficients @ known_targets
            _store_largest(table, new_items[rows] - known_count, coefficients, known_items)
    return _convert_to_matrix(table, known_count), predictions


def _get_width(limits: tuple[float, int, int], item_count: int) -> int:
    return int(np.clip(limits[0] / item_count, *limits[1:]))


def _split_rows(row_count: int, row_length: int) -> Iterator[slice]:
    part_size = max(_VALUES_PER_PART // max(row_length, 1), 1)
    return (slice(start, start + part_size) for start in range(0, row_count, part_size))


def _create_table(row_count: int, width: int) -> Neighbours:
    return Neighbours(np.zeros((row_count, width), np.uint32), np.zeros((row_count, width), np.float32))


def _store_largest(table: Neighbours, rows: np.ndarray, values: np.ndarray, column_items: np.ndarray) -> None:
    """Writes the entries of largest magnitude in each row of `values` to the `rows` of `table`."""
    width = min(table.items.shape[1], values.shape[1])
    columns = np.argpartition(-np.abs(values), width - 1, axis=1)[:, :width]
    table.items[rows, :width], table.weights[rows, :width] = (
        column_items[columns],
        np.take_along_axis(values, columns, 1),
    )


def _truncate_rows(matrix: scipy.sparse.csr_array, width: int) -> Neighbours:
    """Keeps the `width` entries of largest magnitude in each row."""
    table = _create_table(matrix.shape[0], width)
    for row, (start, end) in enumerate(itertools.pairwise(matrix.indptr.tolist())):
        columns, values = matrix.indices[start:end], matrix.data[start:end]
        if end - start > width:
            largest = np.abs(values).argpartition(-width)[-width:]
            columns, values = columns[largest], values[largest]
        table.items[row, : len(values)], table.weights[row, : len(values)] = columns, values
    return table


def _convert_to_matrix(table: Neighbours, column_count: int) -> scipy.sparse.csr_array:
    is_entry = table.weights != 0
    row_starts = np.pad(np.cumsum(is_entry.sum(axis=1), dtype=np.int32), (1, 0))
    entries = table.weights[is_entry], table.items[is_entry].astype(np.int32), row_starts
    return scipy.sparse.csr_array(entries, shape=(len(table.items), column_count))
