"""A sampled softmax loss whose negatives are the items that other users chose at about the same time."""

import numpy as np

from xsimgcl_tf.backend import tf
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.timeline import Timeline
from xsimgcl_tf.models.batch import Batch

BLOCK_SIZE = 128
_MASKED_LOGIT = -1e9


def build_pair_values(interactions: Interactions) -> np.ndarray:
    """Returns float32 `[pair_count, 2]`: the age of each pair's first event, and its weight, `1 + log(event count)`."""
    timeline = Timeline(interactions)
    return np.stack([timeline.first_ages, 1 + np.log(timeline.count_purchases(0))], axis=1)


def compute_period_softmax_loss(
    user_vectors: tf.Tensor, item_vectors: tf.Tensor, pair_values: tf.Tensor, batch: Batch, temperature: float
) -> tf.Tensor:
    """Sorts a batch by time, and computes an in-batch softmax loss within each block of `BLOCK_SIZE` pairs.

    A block's items are a sample of the popularity `p(t)` at its time. So this is the sampled form of a softmax over
    all items with the logits `cos(u, i) / temperature + log p_i(t)`, in which the offset and the sampling correction
    cancel. The vectors learn only what popularity does not explain, at a cost that does not depend on the item count.

    Args:
        user_vectors: `[batch.size, width]`.
        item_vectors: `[batch.size, width]`, the vectors of the positive items.
        pair_values: `[batch.size, 2]`, the batch's rows of `build_pair_values`. A pair counts as often as its weight
            says, both as a positive and as a negative.
        batch: The step's batch. Another pair of the same user or the same item is not a negative.
        temperature: Divides the cosines.

    Returns:
        The weighted mean loss of the batch's valid pairs.
    """
    block_size = min(BLOCK_SIZE, batch.size)
    padding = [[0, -batch.size % block_size]]
    ages, pair_weights = tf.unstack(pair_values, axis=1)
    order = tf.pad(tf.argsort(ages + 2 * (1 - batch.valid_mask), stable=True), padding)
    order = tf.reshape(order, [-1, block_size])
    valid_mask = tf.gather(batch.valid_mask, order) * tf.reshape(tf.pad(tf.ones(batch.size), padding), order.shape)
    pair_weights = tf.gather(pair_weights, order)

    users, items = (tf.gather(tf.math.l2_normalize(vectors, axis=1), order) for vectors in (user_vectors, item_vectors))
    logits = tf.matmul(users / temperature, items, transpose_b=True) + tf.math.log(pair_weights)[:, None, :]
    is_masked = valid_mask[:, None, :] == 0
    for nodes in (tf.gather(batch.users, order), tf.gather(batch.positive_items, order)):
        is_masked |= nodes[:, :, None] == nodes[:, None, :]
    is_masked &= ~tf.eye(block_size, dtype=tf.bool)
    log_sums = tf.reduce_logsumexp(tf.where(is_masked, _MASKED_LOGIT, logits), axis=2)
    pair_losses = log_sums - tf.reduce_sum(users * items, axis=2) / temperature - tf.math.log(pair_weights)
    return tf.reduce_sum(pair_losses * pair_weights * valid_mask) / tf.reduce_sum(pair_weights * valid_mask)
