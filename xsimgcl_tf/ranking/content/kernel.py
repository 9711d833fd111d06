"""The similarity of two descriptions, with its parameters chosen by leave-one-out cross-validation."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse

from xsimgcl_tf.ranking.content.features import FeatureMatrix

_SAMPLE_SIZE, _SAMPLED_POPULAR_COUNT = 1000, 4000
_COLUMN_WEIGHTS, _SHARPNESSES, _PENALTIES = (0.0, 0.1, 0.3, 1.0), (2.0, 4.0, 8.0), (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
_POWER_ITERATION_COUNT = 6


class KernelParameters(NamedTuple):
    """The kernel is `expm1(sharpness · s) / expm1(sharpness)`, for the weighted mean `s` of the columns' cosines.

    Attributes:
        column_weights: The weight of each column of the catalogue, by name.
        sharpness: A high value counts only near matches.
        penalty: The ridge penalty of a regression with this kernel.
    """

    column_weights: Mapping[str, float]
    sharpness: float = 2.0
    penalty: float = 1.0

    def compute_column_shares(self) -> dict[str, float]:
        """Returns the weights that are not zero, scaled to a sum of 1."""
        total = sum(self.column_weights.values())
        return {name: weight / total for name, weight in self.column_weights.items() if weight}

    def apply_to(self, cosines: np.ndarray) -> np.ndarray:
        """Converts `cosines` to kernel values in place, and returns them."""
        cosines *= np.float32(self.sharpness)
        np.exp(cosines, out=cosines)
        cosines -= 1
        cosines /= np.float32(np.expm1(self.sharpness))
        return cosines


@dataclasses.dataclass(frozen=True, eq=False)
class Descriptions:
    """The features of all columns side by side, scaled so that a dot product is the weighted mean of their cosines."""

    sparse: scipy.sparse.csr_array
    dense: np.ndarray

    @classmethod
    def from_columns(cls, columns: Mapping[str, FeatureMatrix], shares: Mapping[str, float]) -> "Descriptions":
        """Joins the `columns` that `shares` names, of which there is at least one."""
        scaled = [columns[name] * np.float32(share**0.5) for name, share in shares.items()]
        empty = np.zeros((scaled[0].shape[0], 0), np.float32)
        sparse = [scipy.sparse.csr_array(empty), *filter(scipy.sparse.issparse, scaled)]
        dense = [empty, *(matrix for matrix in scaled if isinstance(matrix, np.ndarray))]
        return cls(scipy.sparse.hstack(sparse, format="csr"), np.hstack(dense))

    def __len__(self) -> int:
        return len(self.dense)

    def select_items(self, indices: np.ndarray | slice) -> "Descriptions":
        """Returns the rows `indices`."""
        return Descriptions(self.sparse[indices], self.dense[indices])

    def find_described_items(self) -> np.ndarray:
        """Returns the indices of the items that have a feature."""
        return np.flatnonzero((np.diff(self.sparse.indptr) > 0) | self.dense.any(axis=1))

    def compute_cosines(self, other: "Descriptions") -> np.ndarray:
        """Returns float32 `[len(self), len(other)]`."""
        from sklearn.utils.extmath import safe_sparse_dot

        cosines = safe_sparse_dot(self.sparse, other.sparse.T.tocsr(), dense_output=True)
        if self.dense.shape[1]:
            cosines += self.dense @ other.dense.T
        return cosines

    def project_on_principal_axis(self, sample: "Descriptions") -> np.ndarray:
        """Returns `[len(self)]`: the coordinates along the direction in which `sample` varies most."""
        coordinates = np.random.default_rng(0).standard_normal(len(sample), np.float32)
        for _ in range(_POWER_ITERATION_COUNT):
            coordinates -= coordinates.mean()
            coordinates /= np.linalg.norm(coordinates) + np.float32(1e-12)
            sparse_axis, dense_axis = sample.sparse.T @ coordinates, coordinates @ sample.dense
            coordinates = sample.sparse @ sparse_axis + sample.dense @ dense_axis
        return self.sparse @ sparse_axis + self.dense @ dense_axis


def select_kernel_parameters(
    columns: Mapping[str, FeatureMatrix], targets: np.ndarray, degrees: np.ndarray
) -> KernelParameters:
    """Chooses the parameters under which other items' descriptions best predict an item's `targets`.

    Args:
        columns: The result of `encode_columns`, with the known items first. It is not empty.
        targets: `[known_count, width]`, vectors that summarise who buys each item.
        degrees: `[known_count]`. The sample is drawn from the items with the most users, whose targets are least noisy.
    """
    popular_items = np.argsort(-degrees, kind="stable")[:_SAMPLED_POPULAR_COUNT]
    items = np.random.default_rng(0).permutation(popular_items)[:_SAMPLE_SIZE]
    targets = targets[items] - targets[items].mean(axis=0)
    samples = {name: Descriptions.from_columns({name: matrix[items]}, {name: 1}) for name, matrix in columns.items()}
    cosines = {name: sample.compute_cosines(sample) for name, sample in samples.items()}

    def compute_error(parameters: KernelParameters) -> float:
        if not (shares := parameters.compute_column_shares()):
            return np.inf
        gram = parameters.apply_to(np.add.reduce([np.float32(share) * cosines[name] for name, share in shares.items()]))
        # With the Cholesky factor L, the inverse is L⁻ᵀL⁻¹. A leave-one-out residual is (K⁻¹y)ᵢ / K⁻¹ᵢᵢ.
        factor = scipy.linalg.lapack.strtri(factorize_gram(gram, parameters.penalty), lower=True)[0]
        residuals = factor.T @ (factor @ targets) / np.square(factor).sum(axis=0)[:, None]
        return float(np.square(residuals).sum())

    best = KernelParameters(dict.fromkeys(columns, 1.0))
    for name in columns if len(columns) > 1 else ():
        candidates = [best._replace(column_weights={**best.column_weights, name: each}) for each in _COLUMN_WEIGHTS]
        best = min(reversed(candidates), key=compute_error)
    best = min((best._replace(sharpness=each) for each in _SHARPNESSES), key=compute_error)
    return min((best._replace(penalty=each) for each in _PENALTIES), key=compute_error)


def factorize_gram(gram: np.ndarray, penalty: float) -> np.ndarray:
    """Returns the lower Cholesky factor of `gram + penalty · I`, and overwrites `gram`, whose diagonal is set to 1."""
    np.fill_diagonal(gram, 1 + penalty)
    return scipy.linalg.cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)


def partition_items(
    descriptions: Descriptions, items: np.ndarray, is_counted: np.ndarray, size: int
) -> list[np.ndarray]:
    """Divides `items` into blocks of similar descriptions, so that work within blocks is linear in their number.

    Args:
        descriptions: The features of all items.
        items: The indices to divide.
        is_counted: bool `[len(descriptions)]`. The other items join the block that their description falls in.
        size: The most counted items in one block.
    """
    counted_items = items[is_counted[items]]
    if len(counted_items) <= size:
        return [np.sort(items)]
    sample = descriptions.select_items(counted_items[:: -(-len(counted_items) // _SAMPLE_SIZE)])
    coordinates = descriptions.select_items(items).project_on_principal_axis(sample)
    order = np.argsort(coordinates, kind="stable")
    counted_positions = np.flatnonzero(is_counted[items[order]])
    # The mean falls between two clusters more often than the median does. The limits bound the depth.
    lower_count = np.count_nonzero(coordinates[order[counted_positions]] < coordinates[is_counted[items]].mean())
    margin = max(len(counted_items) // 4, 1)
    halves = np.split(items[order], [counted_positions[np.clip(lower_count, margin, len(counted_items) - margin)]])
    return [block for half in halves for block in partition_items(descriptions, half, is_counted, size)]
