"""Made-up logs with timestamps, and models for them that need no training."""

import numpy as np
from hypothesis import strategies as st

from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.models.trained_model import TrainedModel

CLUSTER_COUNT = 5
# Distinct (user, item, time) rows of a tiny log.
small_logs = st.lists(
    st.tuples(st.integers(0, 5), st.integers(0, 7), st.integers(1, 9)), min_size=1, max_size=40, unique=True
)


def build_log(rows):
    """Returns the interactions of (user, item, time) numbers, with the ids `u<n>` and `i<n>`."""
    users, items, times = np.array(rows).T
    return Interactions.from_arrays([f"u{n}" for n in users], [f"i{n}" for n in items], times=times.astype(float))


def get_id_numbers(vocabulary):
    return np.array([int(text[1:]) for text in vocabulary.ids])


def sample_rows(preference=3.0, trend=3.0, repeat=3.0, user_count=300, item_count=200, day_count=100, seed=0):
    """Returns (user, item, time) rows. The first three arguments are the strength of each effect, in logits."""
    rng = np.random.default_rng(seed)
    is_preferred = np.arange(user_count)[:, None] % CLUSTER_COUNT == np.arange(item_count) % CLUSTER_COUNT
    base_logits = preference * is_preferred + rng.normal(0, 0.8, item_count)
    peak_days, is_bought, rows = rng.uniform(0, day_count, item_count), np.zeros(base_logits.shape, bool), []
    for day in range(day_count):
        users = rng.choice(user_count, user_count // 4, replace=False)
        logits = base_logits[users] + trend * np.exp(-(((day - peak_days) / 15) ** 2)) + repeat * is_bought[users]
        items = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
        is_bought[users, items] = True
        rows += [(user, item, 1_600_041_600 + 86_400 * day) for user, item in zip(users, items, strict=True)]
    return rows


def build_cluster_model(interactions, noise_scale=0.3, seed=0):
    """Returns vectors that are the one-hot cluster of each id, plus noise. A large `noise_scale` hides the clusters."""
    rng = np.random.default_rng(seed)
    user_vectors, item_vectors = (
        (np.eye(8)[get_id_numbers(ids) % CLUSTER_COUNT] + rng.normal(0, noise_scale, (len(ids), 8))).astype(np.float32)
        for ids in (interactions.user_ids, interactions.item_ids)
    )
    weights = {"table": np.concatenate([user_vectors, item_vectors])}
    return TrainedModel(interactions, user_vectors, item_vectors, item_vectors, weights)
