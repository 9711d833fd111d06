"""The interface of a ranking signal."""

import abc
from collections.abc import Mapping
from typing import ClassVar, Literal, NamedTuple

from xsimgcl_tf.backend import tf
from xsimgcl_tf.ranking.context import ScorerContext
from xsimgcl_tf.ranking.queries import Queries, Tensors
from xsimgcl_tf.storage import Arrays


class SparseScores(NamedTuple):
    """Terms that each history entry adds to the scores of its own query.

    Attributes:
        item_indices: int32 `[entry_count, n]`. An item may occur more than once.
        values: float32 `[entry_count, n]`.
    """

    item_indices: tf.Tensor
    values: tf.Tensor

    def add_to(self, scores: tf.Tensor, queries: Queries) -> tf.Tensor:
        """Returns `scores` (`[query_count, column_count]`) plus these terms."""
        positions = queries.entry_queries[:, None] * scores.shape[1] + self.item_indices
        flat_scores = tf.tensor_scatter_nd_add(
            tf.reshape(scores, [-1]), tf.reshape(positions, [-1, 1]), tf.reshape(self.values, [-1])
        )
        return tf.reshape(flat_scores, [-1, scores.shape[1]])


class Scorer(abc.ABC):
    """Named features of a query and an item. A ranker's score is the weighted sum of its scorers' features.

    A scorer has no state: `build_arrays` returns what is stored with a run, `prepare_arrays` what is loaded into
    TensorFlow, and `compute_scores` reads only its arguments. One traced function then serves every model of a shape.

    Attributes:
        name: The prefix of its arrays in `model.npz`.
        feature_names: The keys of `scorer_weights` that it provides.
        signal: What the features are computed from. `collaborative` features use other users' purchases, and must
            weight history entries by `Queries.entry_weights`. A query with no usable history gets only the
            `popularity` and `repeat` features. A `content` scorer takes its weights from `content_weights`, applies to
            every query, and returns dense scores on the scale of `relative_scores`.
        similarity_weights: The weights of its features in `similar_items`, where the history is the one item.
        uses_recency: Whether it reads the ranks, ages or counts of history entries.
        uses_vectors: Whether `build_arrays` reads the trained vectors or the settings. If not, it is called once.
    """

    name: ClassVar[str]
    feature_names: ClassVar[tuple[str, ...]]
    signal: ClassVar[Literal["collaborative", "popularity", "repeat", "content"]]
    similarity_weights: ClassVar[Mapping[str, float]] = {}
    uses_recency: ClassVar[bool] = True
    uses_vectors: ClassVar[bool] = False

    @classmethod
    def build_arrays(cls, context: ScorerContext) -> Arrays:
        """Returns the arrays to store with the run."""
        return {}

    @classmethod
    def prepare_arrays(cls, arrays: Arrays, context: ScorerContext) -> Arrays:
        """Returns the arrays that `compute_scores` gets as tensors. It runs after every load, so it must be cheap.

        Args:
            arrays: The result of `build_arrays`.
            context: `context.pad_items` extends an item axis to `column_count`.

        Returns:
            Arrays by name. One with a row for each positive pair must have a name that starts with `pair_`, so that a
            public export leaves it out.
        """
        return arrays

    @staticmethod
    @abc.abstractmethod
    def compute_scores(queries: Queries, tensors: Tensors, weights: Tensors) -> tf.Tensor | SparseScores:
        """Returns the weighted sum of the features, using only ops that XLA compiles.

        Args:
            queries: The batch. Its query and entry counts are dynamic.
            tensors: The result of `prepare_arrays`, with static shapes.
            weights: float32 `[query_count]` for each feature whose weight is not zero. The others are absent.

        Returns:
            float32 `[query_count, column_count]`, or sparse terms. Every value must be finite.
        """
