import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from xsimgcl_tf.backend import compile_with_xla, tf
from xsimgcl_tf.ops import padded_adjacency
from xsimgcl_tf.ops.padded_adjacency import PaddedAdjacency

COLUMN_COUNT = 30


def build_case(row_lengths):
    """Returns an adjacency, a table of integers, and their expected product."""
    rng = np.random.default_rng(len(row_lengths))
    rows = [rng.integers(COLUMN_COUNT, size=length) for length in row_lengths]
    table = np.vstack([rng.integers(-9, 9, (COLUMN_COUNT, 3)), np.zeros(3)]).astype(np.float32)
    adjacency = PaddedAdjacency(np.cumsum([0, *row_lengths]), np.concatenate(rows), COLUMN_COUNT)
    return adjacency, table, np.stack([*(table[columns].sum(axis=0) for columns in rows), np.zeros(3)])


@given(st.lists(st.integers(0, 20) | st.integers(0, 700), min_size=1, max_size=12))
@example([0, 0])
@example([5000, 0, 1])
@settings(max_examples=12)
def test_product_sums_every_entry_of_every_row(row_lengths):
    adjacency, table, expected = build_case(row_lengths)
    np.testing.assert_array_equal(adjacency.multiply(table), expected)
    np.testing.assert_array_equal(adjacency.count_row_entries(), [*row_lengths, 0])
    row_indices = [len(row_lengths) - 1, 0, 0, len(row_lengths) // 2]
    np.testing.assert_array_equal(adjacency.multiply_rows(tf.constant(row_indices), table), expected[row_indices])


@pytest.mark.parametrize(("chunks_per_iteration", "has_gpu"), [(3, False), (8192, False), (3, True)])
def test_multiply_rows_is_exact_and_has_no_loop_on_a_gpu(monkeypatch, chunks_per_iteration, has_gpu):
    monkeypatch.setattr(padded_adjacency, "_CHUNKS_PER_ITERATION", chunks_per_iteration)
    monkeypatch.setattr(padded_adjacency, "is_gpu_visible", lambda: has_gpu)
    adjacency, table, expected = build_case([900, 2, 0, 333, 41])
    row_indices, multiply_rows = tf.constant([3, 0, 2, 0, 4, 3]), compile_with_xla(adjacency.multiply_rows)
    np.testing.assert_array_equal(multiply_rows(row_indices, table), expected[row_indices])
    assert (" while(" in multiply_rows.experimental_get_compiler_ir(row_indices, tf.constant(table))("hlo")) != has_gpu
