"""A trained model as NumPy arrays. This module imports neither TensorFlow nor Keras."""

import dataclasses

import numpy as np

from xsimgcl_tf.data.interactions import Interactions


@dataclasses.dataclass(frozen=True, eq=False)
class TrainedModel:
    """The result of training: what ranking reads, and what a later training can start from.

    Attributes:
        interactions: The training data. Its vocabularies give the ids of the rows below.
        user_vectors: `[user_count, width]`. The dot product with an item's vector is the model's score.
        item_vectors: `[item_count, width]`.
        history_vectors: `[item_count, width]` rows V such that a user with the history H has the vector
            `|H|^-½ Σ_H V`, or None if a user's vector is not a function of the items alone.
        weights: The model's weights by name, averaged if the run averages. `weights["table"]` is layer 0,
            `[user_count + item_count, embedding_size]`, with the users first.
    """

    interactions: Interactions
    user_vectors: np.ndarray
    item_vectors: np.ndarray
    history_vectors: np.ndarray | None
    weights: dict[str, np.ndarray]

    def get_node_weight_names(self) -> list[str]:
        """Returns the names of the weights that have one row for each user and item, such as `table`."""
        node_count = sum(self.interactions.matrix.shape)
        return [name for name, weight in self.weights.items() if weight.ndim == 2 and len(weight) == node_count]
