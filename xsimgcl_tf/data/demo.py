"""A made-up data set with genre preferences and no timestamps."""

import numpy as np

from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.partitions import hold_out_pairs

USER_COUNT, ITEM_COUNT = 1000, 800
_GENRE_COUNT = 16
_SEED = 0


def sample_log_preferences(rng: np.random.Generator, popularity_scale: float) -> np.ndarray:
    """Returns `[USER_COUNT, ITEM_COUNT]` logits of popularity times preference.

    Each item has a genre, and a log popularity with the standard deviation `popularity_scale`. Each user has a
    favourite genre and a second one.
    """
    genres = rng.integers(_GENRE_COUNT, size=ITEM_COUNT)
    favourite_genres, second_genres = rng.integers(_GENRE_COUNT, size=(2, USER_COUNT, 1))
    preferences = 1 + 60 * (genres == favourite_genres) + 20 * (genres == second_genres)
    return np.log(preferences) + rng.normal(0, popularity_scale, ITEM_COUNT)


def generate_demo_split() -> tuple[Interactions, Interactions]:
    """Returns the training and test pairs of `demo`, which are the same on every call."""
    rng = np.random.default_rng(_SEED)
    logits = sample_log_preferences(rng, 0.9)
    degrees = 8 + rng.negative_binomial(3, 3 / 20, (USER_COUNT, 1))
    # The largest logits after Gumbel noise are a weighted sample without replacement.
    ranks = np.argsort(np.argsort(-(logits + rng.gumbel(size=logits.shape))))
    users, items = np.nonzero(ranks < degrees)
    pairs = Interactions.from_arrays([f"user{user}" for user in users], [f"item{item}" for item in items])
    return hold_out_pairs(pairs, 0.2, _SEED)
