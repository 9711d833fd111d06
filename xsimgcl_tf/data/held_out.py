"""Aligns held-out pairs with the indices of the data that a model was trained on."""

import dataclasses

import numpy as np
import scipy.sparse

from xsimgcl_tf.data.interactions import Interactions, build_pair_matrix


@dataclasses.dataclass(frozen=True, eq=False)
class HeldOutPairs:
    """The held-out positive pairs that a model can be scored on, and the counts of the others.

    Attributes:
        interactions: All held-out events, with their own ids.
        matrix: `[users, items]` in the training data's indices: the pairs that are new to their user.
        matrix_including_seen: The same with repeated pairs, or None if the data has no timestamps or no repeats.
        cold_users: The number of pairs whose user is not in the training data.
        cold_items: The number of pairs of a known user whose item is not in the training data.
        also_in_train: The number of pairs that the model has seen in training.
    """

    interactions: Interactions
    matrix: scipy.sparse.csr_array
    matrix_including_seen: scipy.sparse.csr_array | None
    cold_users: int
    cold_items: int
    also_in_train: int

    @property
    def user_count(self) -> int:
        """The number of users who have a pair in `matrix`."""
        return int(np.count_nonzero(np.diff(self.matrix.indptr)))

    def get_excluded_counts(self) -> dict[str, int]:
        """Returns the three counts of pairs that are not in `matrix`, by name."""
        return {"cold_users": self.cold_users, "cold_items": self.cold_items, "also_in_train": self.also_in_train}


def contains_pairs(matrix: scipy.sparse.csr_array, user_indices: np.ndarray, item_indices: np.ndarray) -> np.ndarray:
    """Returns whether `matrix` has an entry at each position. The indices have one shape, and -1 has no entry."""
    is_known = (user_indices >= 0) & (item_indices >= 0)
    is_present = np.zeros(is_known.shape, dtype=bool)
    if is_known.any():
        is_present[is_known] = matrix[user_indices[is_known], item_indices[is_known]] != 0
    return is_present


def find_seen_pairs(interactions: Interactions, other: Interactions | None) -> np.ndarray:
    """Returns, for each positive pair of `interactions`, whether `other` has seen it. None has seen nothing."""
    if other is None:
        return np.zeros(len(interactions), dtype=bool)
    return contains_pairs(other.seen_matrix, *_reindex_pairs(interactions, other))


def _reindex_pairs(interactions: Interactions, other: Interactions) -> tuple[np.ndarray, np.ndarray]:
    return (
        other.user_ids.get_indices(interactions.user_ids.ids)[interactions.user_indices],
        other.item_ids.get_indices(interactions.item_ids.ids)[interactions.item_indices],
    )


def align_held_out(held_out: Interactions, train: Interactions, pretrained: Interactions | None = None) -> HeldOutPairs:
    """Converts the positive pairs of `held_out` to the indices of `train`.

    Args:
        held_out: The validation or test data.
        train: The training data.
        pretrained: The data of the model that training starts from. Its pairs count as training pairs.

    Returns:
        The pairs that can be scored, and the counts of those that cannot.
    """
    user_indices, item_indices = _reindex_pairs(held_out, train)
    is_known = (user_indices >= 0) & (item_indices >= 0)
    is_seen = contains_pairs(train.seen_matrix, user_indices, item_indices) | find_seen_pairs(held_out, pretrained)
    cold_user_count, seen_count = int((user_indices < 0).sum()), int((is_known & is_seen).sum())

    def build_matrix(mask: np.ndarray) -> scipy.sparse.csr_array:
        return build_pair_matrix(user_indices[mask], item_indices[mask], train.matrix.shape)

    has_repeats = seen_count and held_out.events.timestamps is not None and train.events.timestamps is not None
    return HeldOutPairs(
        interactions=held_out,
        matrix=build_matrix(is_known & ~is_seen),
        matrix_including_seen=build_matrix(is_known) if has_repeats else None,
        cold_users=cold_user_count,
        cold_items=int((~is_known).sum()) - cold_user_count,
        also_in_train=seen_count,
    )
