"""The ways to divide interactions in two. Each function returns the part that is kept and the part that is held out.

`protected` marks the positive pairs that must be kept, such as those that a warm start's model has already learnt.
"""

import numpy as np

from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.errors import InputError

# Users with several pairs make up for users who have none to hold out, but only up to this multiple of the share.
_MAX_SHARE_FACTOR = 1.25

Partition = tuple[Interactions, Interactions]


def hold_out_pairs(
    interactions: Interactions, share: float, seed: int, protected: np.ndarray | None = None
) -> Partition:
    """Holds out a random `share` of each user's positive pairs. Every user keeps at least one.

    Raises:
        InputError: `share` is not between 0 and 1.
    """
    if not 0 < share < 1:
        raise InputError(f"The share to hold out must be between 0 and 1, not {share}.")
    is_held = _select_share(interactions, share, seed, protected, timestamps=None)
    return _partition_events(interactions, _mask_events(interactions, is_held))


def hold_out_latest_pairs(
    interactions: Interactions, share: float, seed: int, protected: np.ndarray | None = None
) -> Partition:
    """Holds out about `share` of each user's pairs, the latest. Pairs with the same timestamp stay together."""
    is_held = _select_share(interactions, share, seed, protected, interactions.first_timestamps)
    return _partition_events(interactions, _compare_with_cutoffs(interactions, is_held, protected) >= 0)


def hold_out_last_pair(interactions: Interactions, seed: int, protected: np.ndarray | None = None) -> Partition:
    """Holds out the last pair of each user who has several. Ties are broken at random."""
    ranks = _rank_pairs(interactions, np.random.default_rng(seed), protected, interactions.first_timestamps)
    is_held = (ranks == 0) & (np.bincount(interactions.user_indices)[interactions.user_indices] > 1)
    if protected is not None:
        is_held &= ~protected
    is_later = _compare_with_cutoffs(interactions, is_held, protected) > 0
    return _partition_events(interactions, _mask_events(interactions, is_held) | is_later)


def hold_out_period(interactions: Interactions, start: float) -> Partition:
    """Holds out every event from the timestamp `start` on."""
    assert interactions.events.timestamps is not None
    return _partition_events(interactions, interactions.events.timestamps >= start)


def _partition_events(interactions: Interactions, is_held: np.ndarray) -> Partition:
    kept, held_out = (Interactions.from_event_log(interactions.events.select(mask)) for mask in (~is_held, is_held))
    return kept, held_out


def _mask_events(interactions: Interactions, pair_mask: np.ndarray) -> np.ndarray:
    """Converts a mask of positive pairs to a mask of events. The events of a disliked pair are False."""
    return np.append(pair_mask, False)[interactions.event_pair_indices]


def _compare_with_cutoffs(interactions: Interactions, is_held: np.ndarray, protected: np.ndarray | None) -> np.ndarray:
    """Returns each event's time after its user's first held-out pair, or -inf if the event must be kept."""
    assert interactions.first_timestamps is not None
    cutoffs = np.full(len(interactions.user_ids), np.inf)
    np.minimum.at(cutoffs, interactions.user_indices[is_held], interactions.first_timestamps[is_held])
    offsets = interactions.events.timestamps - cutoffs[interactions.events.user_indices]
    return offsets if protected is None else np.where(_mask_events(interactions, protected), -np.inf, offsets)


def _rank_pairs(
    interactions: Interactions, rng: np.random.Generator, protected: np.ndarray | None, timestamps: np.ndarray | None
) -> np.ndarray:
    """Returns each pair's rank within its user: protected pairs last, otherwise latest first, otherwise at random."""
    user_indices = interactions.user_indices
    # Pairs are sorted by user, so these orders move a pair only among its user's pairs.
    order = np.argsort((user_indices.astype(np.int64) << 32) | rng.permutation(len(user_indices)))
    if timestamps is not None:
        order = order[np.lexsort((-timestamps[order], user_indices))]
    if protected is not None:
        order = order[np.lexsort((protected[order], user_indices))]
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - interactions.matrix.indptr[user_indices]
    return ranks


def _select_share(
    interactions: Interactions, share: float, seed: int, protected: np.ndarray | None, timestamps: np.ndarray | None
) -> np.ndarray:
    """Returns a mask of the pairs to hold out."""
    rng, user_indices = np.random.default_rng(seed), interactions.user_indices
    ranks = last_ranks = _rank_pairs(interactions, rng, protected, timestamps)
    if timestamps is not None:
        ranks, last_ranks = _share_ranks_within_baskets(interactions, ranks, timestamps)
    degrees = np.diff(interactions.matrix.indptr)
    free_degrees = degrees if protected is None else np.bincount(user_indices[~protected], minlength=len(degrees))
    # A user's pairs are spread evenly over [0, 1) from a random offset, and the lowest of all are held out. That rounds
    # each user's quota up or down at random; rounding to the nearest would take nothing from users with few pairs.
    positions = (ranks + rng.random(len(degrees))[user_indices]) / np.maximum(free_degrees, 1)[user_indices]
    positions[last_ranks >= np.minimum(free_degrees, degrees - 1)[user_indices]] = np.inf
    if not np.isfinite(positions).any():
        return np.zeros(len(positions), dtype=bool)
    count = max(round(share * free_degrees.sum()), 1)
    threshold = min(np.partition(positions, count - 1)[count - 1], _MAX_SHARE_FACTOR * share)
    return positions <= max(threshold, positions.min())


def _share_ranks_within_baskets(
    interactions: Interactions, ranks: np.ndarray, timestamps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean and the highest rank of each pair's basket: the pairs with its user and timestamp."""
    order = np.argsort(interactions.matrix.indptr[interactions.user_indices] + ranks)
    is_first = (ranks[order] == 0) | (np.diff(timestamps[order], prepend=np.nan) != 0)
    basket_indices = np.empty(len(order), np.int64)
    basket_indices[order] = np.cumsum(is_first) - 1
    first_ranks, sizes = ranks[order][is_first][basket_indices], np.bincount(basket_indices)[basket_indices]
    return first_ranks + (sizes - 1) / 2, first_ranks + sizes - 1
