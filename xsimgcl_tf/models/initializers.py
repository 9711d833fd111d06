"""Initial weights: random, spectral, or taken from a trained model."""

import numpy as np
import scipy.sparse
from sklearn.utils.extmath import randomized_svd

from xsimgcl_tf.config.recipes import compute_mean_degree
from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.errors import InputError
from xsimgcl_tf.models.trained_model import TrainedModel

# A hop shortens a row by about the square root of the degree, so the initial norm is this multiple of that root.
_SPECTRAL_NORM_FACTOR = 0.09


def sample_xavier_uniform(shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Returns a float32 matrix of `shape`, drawn from `U(±√(6 / (rows + columns)))`."""
    return (2 * rng.random(shape, np.float32) - 1) * np.float32(np.sqrt(6 / sum(shape)))


def sample_fan_in_uniform(input_size: int, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Returns an array of `shape`, drawn from `U(±input_size^-½)` as in PyTorch's dense layers."""
    return rng.uniform(-1, 1, shape) / np.sqrt(input_size)


def sample_random_table(interactions: Interactions, width: int, rng: np.random.Generator) -> np.ndarray:
    """Returns `[user_count + item_count, width]`, Xavier uniform separately for the users and for the items."""
    return np.concatenate([sample_xavier_uniform((row_count, width), rng) for row_count in interactions.matrix.shape])


def compute_singular_vectors(matrix: scipy.sparse.csr_array, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Approximates the leading singular vectors of `D_users^-½ R D_items^-½`.

    Args:
        matrix: R, `[user_count, item_count]`.
        count: The number of vectors. Fewer are returned if a side of `matrix` is smaller.
        seed: Seeds the initial subspace.

    Returns:
        The left vectors `[user_count, count]` and the right vectors `[item_count, count]`.
    """
    user_degrees, item_degrees = (np.maximum(matrix.sum(axis=axis), 1).astype(np.float32) for axis in (1, 0))
    normalized = scipy.sparse.csr_array(matrix * user_degrees[:, None] ** -0.5 * item_degrees**-0.5)
    left_vectors, _, right_vectors = randomized_svd(normalized, count, n_oversamples=16, n_iter=6, random_state=seed)
    return left_vectors, right_vectors.T


def build_initial_table(interactions: Interactions, settings: Settings) -> np.ndarray:
    """Computes the table that a model starts from.

    Args:
        interactions: The training data.
        settings: Only `init`, `embedding_size` and `seed` are read.

    Returns:
        float32 `[user_count + item_count, embedding_size]`: random values, or with `init="spectral"` the normalized
        graph's leading singular vectors.
    """
    table = sample_random_table(interactions, settings.embedding_size, np.random.default_rng(settings.seed))
    if settings.init == "xavier":
        return table
    vectors = np.concatenate(compute_singular_vectors(interactions.matrix, settings.embedding_size, settings.seed))
    # A small random part remains, for columns beyond the graph's rank and for nodes whose singular vectors are zero.
    table *= 1e-3
    table[:, : vectors.shape[1]] += vectors
    row_norm = np.float32(_SPECTRAL_NORM_FACTOR * np.sqrt(compute_mean_degree(len(interactions), len(table))))
    return table * (row_norm / np.linalg.norm(table, axis=1, keepdims=True))


def transfer_weights(
    initial_model: TrainedModel, interactions: Interactions, name: str, default: np.ndarray
) -> np.ndarray:
    """Returns the value of weight `name` for a model on `interactions` that starts from `initial_model`.

    A weight with one row for each node takes the rows of the ids that both share. Another weight is copied if its shape
    is the same. Whatever `initial_model` lacks is taken from `default`.

    Raises:
        InputError: `name` is `table`, and the two tables differ in width.
    """
    source, source_data = initial_model.weights.get(name), initial_model.interactions
    if source is None:
        return default
    if name == "table" and source.shape[1] != default.shape[1]:
        raise InputError(
            f"The initial model's embeddings have width {source.shape[1]}, but --embedding_size={default.shape[1]}. "
            f"Pass --embedding_size={source.shape[1]}."
        )
    node_count = sum(interactions.matrix.shape)
    if name not in initial_model.get_node_weight_names() or default.shape != (node_count, source.shape[1]):
        return source if source.shape == default.shape else default
    user_rows = source_data.user_ids.get_indices(interactions.user_ids.ids)
    item_rows = source_data.item_ids.get_indices(interactions.item_ids.ids)
    rows = np.concatenate([user_rows, np.where(item_rows >= 0, item_rows + len(source_data.user_ids), -1)])
    return np.where(rows[:, None] >= 0, source[rows], default)
