"""A made-up shop in which user `u<n>` buys items `i<m>` with m = n modulo 5, and a word names each item's cluster."""

import numpy as np

from tests.ranking.factories import make_interactions
from xsimgcl_tf.data.item_catalog import CatalogColumn, ItemCatalog
from xsimgcl_tf.data.vocabulary import Vocabulary
from xsimgcl_tf.models.trained_model import TrainedModel

USER_COUNT, KNOWN_COUNT, ITEM_COUNT = 300, 200, 250
WORDS = np.array(["teapot", "candle", "napkin", "basket", "mirror"], object)


def make_likes(seed=0):
    """Returns bool `[USER_COUNT, ITEM_COUNT]`."""
    is_match = np.arange(USER_COUNT)[:, None] % 5 == np.arange(ITEM_COUNT) % 5
    return is_match & (np.random.default_rng(seed).random(is_match.shape) < 0.3)


def make_catalog(item_indices=range(ITEM_COUNT), **columns):
    """By default the only column is a title: the cluster's word and one of seven that mean nothing."""
    columns = columns or {"title": ("text", [f"{WORDS[index % 5]} size{index % 7}" for index in item_indices])}
    return ItemCatalog(
        Vocabulary(f"i{index}" for index in item_indices),
        {
            name: CatalogColumn(kind, np.array(values, object) if isinstance(values, list) else values)
            for name, (kind, values) in columns.items()
        },
    )


def make_cluster_model(likes):
    """Returns a model of `likes` whose item vectors are noisy indicators of the clusters."""
    interactions, clusters = make_interactions(likes), np.arange(likes.shape[1]) % 5
    vectors = (np.eye(5)[clusters] + np.random.default_rng(0).normal(0, 0.1, (len(clusters), 5))).astype(np.float32)
    user_vectors = (likes @ vectors / np.sqrt(np.maximum(likes.sum(axis=1, keepdims=True), 1))).astype(np.float32)
    return TrainedModel(interactions, user_vectors, vectors, vectors, {"table": np.vstack([user_vectors, vectors])})


def get_item_numbers(item_ids):
    """Returns m for each id `i<m>`."""
    return np.char.lstrip(np.asarray(item_ids).astype(str), "i").astype(int)
