import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import assert_close
from xsimgcl_tf import losses
from xsimgcl_tf.backend import compile_with_xla, tf
from xsimgcl_tf.ops import log_sum_exp


def compute_value_and_gradients(function, *inputs):
    inputs = [tf.convert_to_tensor(values) for values in inputs]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        value = function(*inputs)
    return value, *map(tf.convert_to_tensor, tape.gradient(value, inputs))


def compute_reference_info_nce(anchors, positives, temperature, row_indices):
    anchors, positives = (tf.math.l2_normalize(tf.gather(rows, row_indices), axis=1) for rows in (anchors, positives))
    return -tf.reduce_mean(tf.linalg.diag_part(tf.nn.log_softmax(anchors @ tf.transpose(positives) / temperature)))


def test_bpr_matches_a_worked_example():
    users, positives, negatives = tf.constant([[[1.0, 2], [9, 9]], [[1, 1], [9, 9]], [[0, 1], [0, 0]]])
    expected = math.log(1 + math.exp(-1))
    assert float(losses.compute_bpr_loss(users, positives, negatives, mask=tf.constant([1.0, 0]))) == pytest.approx(
        expected
    )
    assert float(losses.compute_bpr_loss(users, positives, negatives)) == pytest.approx(expected / 2)


def test_penalties_match_a_worked_example():
    rows, mask = tf.constant([[3.0, 0], [0, 4], [7, 7]]), tf.constant([1.0, 1, 0])
    assert float(losses.compute_norm_penalty(rows, 2 * rows, mask=mask)) == pytest.approx((5 + 10) / 2)
    assert float(losses.compute_squared_penalty(rows, mask=mask)) == pytest.approx(25 / 2 / 2)


@given(st.integers(3, 40), st.sampled_from([0.005, 0.05, 0.2, 1.0]), st.sampled_from([3, 64]))
@settings(max_examples=12)
def test_info_nce_and_its_gradient_match_a_plain_softmax(row_count, temperature, tile_rows):
    rng = np.random.default_rng(row_count)
    views = rng.normal(size=(2, row_count, 6)).astype(np.float32)
    mask = (rng.random(row_count) < 0.7) | (np.arange(row_count) < 3)

    def compute_actual(*views):
        return compute_value_and_gradients(
            lambda *views: losses.compute_info_nce_loss(*views, temperature, tf.constant(mask, tf.float32)), *views
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log_sum_exp, "_LOGITS_PER_CPU_TILE", 1)
        patch.setattr(log_sum_exp, "_MIN_TILE_ROWS", tile_rows)
        results = (compile_with_xla(compute_actual) if row_count % 4 == 0 else compute_actual)(*views)
    expected_results = compute_value_and_gradients(
        lambda *views: compute_reference_info_nce(*views, temperature, np.flatnonzero(mask)), *views
    )
    for actual, expected in zip(results, expected_results, strict=True):
        assert_close(actual, expected, 1e-3)


@given(st.lists(st.integers(10, 17), min_size=2, max_size=20).filter(lambda nodes: len(set(nodes)) > 1))
@settings(max_examples=12)
def test_distinct_info_nce_uses_the_first_row_of_each_node(nodes):
    views = np.random.default_rng(0).normal(size=(2, len(nodes), 6)).astype(np.float32)
    actual = losses.compute_distinct_info_nce_loss(*tf.constant(views), 0.2, tf.constant(nodes), range(10, 18))
    expected = compute_reference_info_nce(*views, 0.2, np.unique(nodes, return_index=True)[1])
    assert float(actual) == pytest.approx(float(expected), abs=1e-4)


@pytest.mark.parametrize(
    "compute_loss", [lambda rows: losses.compute_info_nce_loss(rows, rows, 0.2), losses.compute_norm_penalty]
)
def test_zero_rows_give_a_finite_loss_and_no_gradient(compute_loss):
    value, gradient = compute_value_and_gradients(compute_loss, np.zeros((4, 3), np.float32))
    assert np.isfinite(value) and not gradient.numpy().any()
