import numpy as np
import pytest
import scipy.special

from tests.timed_logs import build_log
from xsimgcl_tf.backend import tf
from xsimgcl_tf.models.batch import Batch
from xsimgcl_tf.models.period_softmax import BLOCK_SIZE, build_pair_values, compute_period_softmax_loss


@pytest.mark.parametrize(("size", "valid_count"), [(1, 1), (50, 50), (256, 256), (300, 290), (300, 100)])
def test_loss_equals_a_softmax_within_time_sorted_blocks(size, valid_count):
    rng = np.random.default_rng(size)
    users, items = rng.integers(40, size=(2, size), dtype=np.int32)
    vectors, ages, weights = rng.standard_normal((2, size, 8), np.float32), rng.random(size), rng.uniform(1, 3, size)
    unit_users, unit_items = vectors / np.linalg.norm(vectors, axis=2, keepdims=True)
    order, pair_losses = np.argsort(ages[:valid_count]), np.zeros(valid_count)
    for position, row in enumerate(order):
        block = order[position - position % BLOCK_SIZE :][:BLOCK_SIZE]
        columns = [row, *block[(users[block] != users[row]) & (items[block] != items[row])]]
        logits = unit_items[columns] @ unit_users[row] / 0.2 + np.log(weights[columns])
        pair_losses[row] = -scipy.special.log_softmax(logits)[0]

    valid_mask = tf.constant(np.arange(size) < valid_count, tf.float32)
    batch = Batch(tf.constant(users), tf.constant(items), None, valid_mask, valid_mask, None, None, None)
    pair_values, variable = tf.constant(np.stack([ages, weights], axis=1), tf.float32), tf.Variable(vectors)
    with tf.GradientTape() as tape:
        loss = compute_period_softmax_loss(variable[0], variable[1], pair_values, batch, 0.2)
    gradient = tape.gradient(loss, variable).numpy()
    assert float(loss) == pytest.approx(np.average(pair_losses, weights=weights[:valid_count]), abs=1e-4)
    assert np.isfinite(gradient).all()
    assert not gradient[:, valid_count:].any()


def test_pair_values_are_the_first_age_and_the_weight_of_repeats():
    values = build_pair_values(build_log([(0, 0, 1), (0, 1, 2), (0, 0, 3), (1, 0, 4)]))
    np.testing.assert_allclose(values, [[0.75, 1 + np.log(2)], [0.5, 1], [0, 1]], rtol=1e-6)
