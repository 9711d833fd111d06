"""Everything that a scorer can build its arrays from."""

import dataclasses
import functools

import numpy as np

from xsimgcl_tf.config.ranking import RankingSettings
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.item_catalog import ItemCatalog
from xsimgcl_tf.data.vocabulary import Vocabulary
from xsimgcl_tf.models.trained_model import TrainedModel
from xsimgcl_tf.ranking.statistics import InteractionStatistics
from xsimgcl_tf.storage import Arrays

_REGRESSION_USER_COUNT = 50_000


@dataclasses.dataclass(frozen=True, eq=False)
class ScorerContext:
    """The inputs of a ranker. Derived arrays are cached, so scorers that return the same one share its memory.

    Attributes:
        trained_model: The vectors and the training data.
        settings: The ranking settings.
        catalog: The item metadata, if any.
        statistics: Values derived from the training data.
        includes_catalog_items: Whether items that are only in the catalogue get an index.
        item_vectors_are_scaled: Whether the scoring settings have already been applied to the item vectors.
    """

    trained_model: TrainedModel
    settings: RankingSettings
    catalog: ItemCatalog | None
    statistics: InteractionStatistics
    includes_catalog_items: bool = False
    item_vectors_are_scaled: bool = False

    @property
    def interactions(self) -> Interactions:
        """The training data."""
        return self.trained_model.interactions

    @functools.cached_property
    def item_ids(self) -> Vocabulary:
        """The trained items in their own order, followed by any items that are only in the catalogue."""
        trained_ids = self.interactions.item_ids
        if self.catalog is None or not self.includes_catalog_items:
            return trained_ids
        catalog_ids = self.catalog.item_ids.ids
        return Vocabulary(np.concatenate([trained_ids.ids, catalog_ids[trained_ids.get_indices(catalog_ids) < 0]]))

    @property
    def new_item_count(self) -> int:
        """The number of `item_ids` that are only in the catalogue."""
        return len(self.item_ids) - len(self.interactions.item_ids)

    @functools.cached_property
    def item_names(self) -> np.ndarray | None:
        """The name of each of `item_ids`, or `""` if it has none. It is None if there is no catalogue with names."""
        if self.catalog is None or self.catalog.names is None:
            return None
        return self.catalog.get_names(self.item_ids.ids)

    @property
    def block_size(self) -> int:
        """The number of adjacent columns that the top-k reduces to one maximum."""
        return 2 ** int(np.clip(np.log2(len(self.item_ids) / 10) // 2, 0, 7))

    @property
    def column_count(self) -> int:
        """The width of a score matrix: a multiple of `block_size` with at least one column of padding."""
        return (len(self.item_ids) // self.block_size + 1) * self.block_size

    def pad_items(self, array: np.ndarray) -> np.ndarray:
        """Extends the first axis of `array` with zeros to `column_count`."""
        return np.pad(array, [(0, self.column_count - len(array))] + [(0, 0)] * (array.ndim - 1))

    @functools.cached_property
    def unit_item_vectors(self) -> np.ndarray:
        """`[column_count, width]`: the item vectors with norm 1, and zeros for an item that has none."""
        return self.pad_items(normalize_rows(self.trained_model.item_vectors))

    @functools.cached_property
    def neighbour_arrays(self) -> Arrays:
        """`neighbour_items` and `neighbour_weights`, `[column_count, n]`."""
        items, weights = map(self.pad_items, self.statistics.neighbours)
        return {"neighbour_items": items, "neighbour_weights": weights}

    @functools.cached_property
    def history_vectors(self) -> np.ndarray:
        """`[column_count, width]` rows V such that `|H|^-½ Σ_H V` is the vector of a user with the history H."""
        exact_vectors = self.trained_model.history_vectors
        return self.pad_items(self._fit_history_vectors() if exact_vectors is None else exact_vectors)

    @functools.cached_property
    def has_enough_buyers(self) -> np.ndarray:
        """float32 `[column_count]`: 1 for the items that have at least `min_buyers` users."""
        return self.pad_items((self.statistics.item_degrees >= self.settings.min_buyers).astype(np.float32))

    def _fit_history_vectors(self) -> np.ndarray:
        """Regresses the trained user vectors on two sums of their items' vectors, for a model that has no formula."""
        item_vectors, matrix = self.trained_model.item_vectors, self.interactions.matrix
        degree_scales = np.maximum(self.statistics.item_degrees, 1).astype(np.float32)[:, None] ** -0.5
        basis = np.concatenate([item_vectors, item_vectors * degree_scales], axis=1)
        sample = slice(None, None, -(-matrix.shape[0] // _REGRESSION_USER_COUNT))
        lengths = np.maximum(np.diff(matrix.indptr)[sample], 1)
        features = (matrix[sample] @ basis) / np.sqrt(lengths)[:, None]
        gram = features.T @ features
        ridge = (1e-3 * np.trace(gram) / len(gram) + 1e-12) * np.eye(len(gram))
        coefficients = np.linalg.solve(gram + ridge, features.T @ self.trained_model.user_vectors[sample])
        return basis @ coefficients.astype(np.float32)


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Scales each row of `vectors` to norm 1. A zero row stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
