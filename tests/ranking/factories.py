"""Made-up models with random vectors, and a dense NumPy reference of the scoring function."""

import numpy as np

from xsimgcl_tf.config.ranking import RankingSettings
from xsimgcl_tf.data.event_log import DISLIKE, EventLog
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.vocabulary import Vocabulary
from xsimgcl_tf.models.trained_model import TrainedModel
from xsimgcl_tf.ranking.ranker import build_ranker

USER_COUNT, ITEM_COUNT = 60, 150


def make_interactions(likes, dislikes=None):
    """Returns the pairs of boolean `[user_count, item_count]` matrices, with the ids `u<n>` and `i<n>`."""
    users, items = np.nonzero(likes if dislikes is None else likes | dislikes)
    quantities = None if dislikes is None else np.where(dislikes[users, items], DISLIKE, 1).astype(np.float32)
    user_ids, item_ids = (
        Vocabulary(f"{prefix}{n}" for n in range(count)) for prefix, count in zip("ui", likes.shape, strict=True)
    )
    events = EventLog(user_ids, item_ids, users.astype(np.int32), items.astype(np.int32), None, quantities)
    return Interactions.from_event_log(events)


def make_model(interactions, width=8, seed=0):
    """Returns random item vectors, and user vectors that follow the history formula exactly."""
    rng, matrix = np.random.default_rng(seed), interactions.matrix
    item_vectors, history_vectors = rng.standard_normal((2, matrix.shape[1], width), np.float32)
    lengths = np.maximum(np.diff(matrix.indptr), 1).astype(np.float32)
    user_vectors = matrix @ history_vectors / np.sqrt(lengths)[:, None]
    weights = {"table": np.concatenate([user_vectors, item_vectors])}
    return TrainedModel(interactions, user_vectors, item_vectors, history_vectors, weights)


def make_ranker(catalog=None, **settings):
    """Item degrees rise from 1 to about 25. Every user has some dislikes, and `u0` has nothing else."""
    rng = np.random.default_rng(0)
    likes = rng.random((USER_COUNT, ITEM_COUNT)) < np.linspace(0, 0.4, ITEM_COUNT)
    likes[np.arange(ITEM_COUNT) % (USER_COUNT - 1) + 1, np.arange(ITEM_COUNT)] = True
    likes[0] = False
    dislikes = ~likes & (rng.random(likes.shape) < 0.04)
    dislikes[0, -3:] = True
    settings = RankingSettings(**{"neighbour_weight": 0.4, "length_smoothing": 0.5} | settings)
    return build_ranker(make_model(make_interactions(likes, dislikes)), settings, catalog)


def build_dense_neighbours(neighbours):
    dense = np.zeros((len(neighbours.items),) * 2)
    np.add.at(dense, (np.arange(len(dense))[:, None], neighbours.items), neighbours.weights)
    return dense


def compute_entry_terms(ranker, history):
    """Returns `[len(history), item_count]`: what each of the distinct item indices `history` adds to every score."""
    terms = ranker.trained_model.history_vectors[history].astype(np.float64) @ ranker.scaled_item_vectors.T
    return (terms + build_dense_neighbours(ranker.context.statistics.neighbours)[history]) / np.sqrt(len(history))


def compute_reference_list(ranker, k, user=None, given=(), included=None, excluded=(), include_seen=False):
    """Returns the item ids and scores of one query, by a full sort. The arguments are indices."""
    interactions, degrees = ranker.context.interactions, ranker.context.statistics.item_degrees
    stored = [] if user is None else list(interactions.matrix[[user]].indices)
    history = sorted({*stored, *(item for item in given if degrees[item] >= ranker.settings.min_buyers)})
    scores = compute_entry_terms(ranker, history).sum(axis=0) if history else degrees
    seen = {*given, *([] if user is None else interactions.seen_matrix[[user]].indices)}
    removed = {*excluded, *(() if include_seen else seen)}
    order = np.argsort(-scores, kind="stable")
    items = [item for item in order if item not in removed and (included is None or item in included)][:k]
    return convert_to_item_ids(items) + [""] * (k - len(items)), scores[items]


def convert_to_item_ids(indices):
    return None if indices is None else [f"i{index}" for index in indices]
