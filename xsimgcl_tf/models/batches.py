"""The input pipeline: training pairs in batches of one shape."""

from collections.abc import Iterator

import numpy as np

from xsimgcl_tf.backend import tf
from xsimgcl_tf.data.interactions import Interactions

# An encoded batch has these rows: user indices, item indices, the validity mask, and pair indices.
ENCODED_FIELD_COUNT = 4


def count_steps_per_epoch(pair_count: int, batch_size: int) -> int:
    """Returns the number of batches that hold `pair_count` pairs."""
    return -(-pair_count // batch_size)


def _sample_pairs_by_user(interactions: Interactions, rng: np.random.Generator) -> np.ndarray:
    """Returns `len(interactions)` pair indices. Each is a uniform pair of a uniform user that has a pair."""
    offsets = interactions.matrix.indptr
    user_indices = rng.choice(np.flatnonzero(np.diff(offsets)), len(interactions))
    return rng.integers(offsets[user_indices], offsets[user_indices + 1])


def encode_epoch(interactions: Interactions, batch_size: int, sampler: str | None, seed: int, epoch: int) -> np.ndarray:
    """Draws one epoch's batches, which depend only on the arguments.

    Args:
        interactions: The training data.
        batch_size: The number of pairs in a batch, at most `len(interactions)`.
        sampler: `users` draws users uniformly, with one pair each. `pairs` or None visits each pair once.
        seed: The run's seed.
        epoch: The epoch's index, from 0.

    Returns:
        int32 `[step_count, ENCODED_FIELD_COUNT, batch_size]`. The last batch is padded with repeats of its first
        pair, whose mask is 0.
    """
    pair_count, rng = len(interactions), np.random.default_rng([seed, epoch])
    step_count = count_steps_per_epoch(pair_count, batch_size)
    order = _sample_pairs_by_user(interactions, rng) if sampler == "users" else rng.permutation(pair_count)
    order = np.pad(
        order, (0, step_count * batch_size - pair_count), constant_values=order[(step_count - 1) * batch_size]
    )
    valid_mask = np.arange(len(order)) < pair_count
    fields = (interactions.user_indices[order], interactions.item_indices[order], valid_mask, order)
    return np.stack([field.reshape(step_count, batch_size) for field in fields], axis=1, dtype=np.int32)


def build_batch_dataset(
    interactions: Interactions, batch_size: int, sampler: str | None, seed: int, epoch_range: range
) -> tf.data.Dataset:
    """Returns the batches of `encode_epoch` for each epoch of `epoch_range`, one element per step."""
    step_count = count_steps_per_epoch(len(interactions), batch_size)

    def generate_epochs() -> Iterator[np.ndarray]:
        for epoch in epoch_range:
            yield encode_epoch(interactions, batch_size, sampler, seed, epoch)

    epochs = tf.data.Dataset.from_generator(
        generate_epochs, output_signature=tf.TensorSpec([step_count, ENCODED_FIELD_COUNT, batch_size], tf.int32)
    )
    # Closing an iterator waits for the autotuner's thread, which can sleep for up to a minute.
    options = tf.data.Options()
    options.autotune.enabled = False
    batches = epochs.unbatch().apply(tf.data.experimental.assert_cardinality(step_count * len(epoch_range)))
    return batches.prefetch(2).with_options(options)
