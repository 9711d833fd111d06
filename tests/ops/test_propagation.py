import numpy as np
import pytest
import scipy.sparse

from tests.support import assert_close, build_dense_adjacency, make_skewed_matrix, normalize_adjacency
from xsimgcl_tf.backend import compile_with_xla, tf
from xsimgcl_tf.ops.graph import NormalizedGraph
from xsimgcl_tf.ops.propagation import propagate_table

ADJACENCY = build_dense_adjacency(make_skewed_matrix())
NODE_COUNT = len(ADJACENCY)
IDENTITY = np.eye(NODE_COUNT, dtype=np.float32)
OPERATORS = {
    "none": normalize_adjacency(ADJACENCY),
    "added": normalize_adjacency(ADJACENCY) + IDENTITY,
    "renormalized": normalize_adjacency(ADJACENCY + IDENTITY),
}
ROW_SUBSET = [0, 2, 41, 41, 7, 2, NODE_COUNT - 1]
KEY = 1


def build_graph(adjacency=ADJACENCY, self_loops="none"):
    return NormalizedGraph(scipy.sparse.csr_array(adjacency), self_loops)


def convert_to_dense(graph):
    return propagate_table(IDENTITY, [graph])[0][1].numpy()


@pytest.mark.parametrize(
    ("self_loops", "hop_count", "node_indices"),
    [
        ("none", 3, ROW_SUBSET),
        ("none", 1, ROW_SUBSET),
        ("none", 2, None),
        ("none", 2, ROW_SUBSET * 20),
        ("added", 2, ROW_SUBSET),
        ("renormalized", 1, None),
    ],
)
def test_layers_and_gradient_match_dense_products(self_loops, hop_count, node_indices):
    graphs = [build_graph(self_loops=self_loops)] * hop_count
    rng, rows = np.random.default_rng(0), np.arange(NODE_COUNT) if node_indices is None else node_indices
    table = rng.normal(size=(NODE_COUNT, 5)).astype(np.float32)
    output_gradients = rng.normal(size=(hop_count + 1, len(rows), 5)).astype(np.float32)

    @compile_with_xla
    def compute_layers_and_gradient(table):
        with tf.GradientTape() as tape:
            tape.watch(table)
            layers = tf.stack(propagate_table(table, graphs, node_indices and tf.constant(node_indices))[0])
        return layers, tape.gradient(layers, table, output_gradients=tf.constant(output_gradients))

    layers, gradient = compute_layers_and_gradient(table)
    powers = [np.linalg.matrix_power(OPERATORS[self_loops], hop)[rows] for hop in range(hop_count + 1)]
    assert_close(layers, [power @ table for power in powers])
    assert_close(gradient, sum(power.T @ rows for power, rows in zip(powers, output_gradients, strict=True)))


def test_isolated_nodes_propagate_to_zeros():
    assert not convert_to_dense(build_graph())[[0, 40]].any()


def test_drop_edges_is_symmetric_and_normalizes_by_the_new_degrees():
    operator = convert_to_dense(build_graph().drop_edges(0.3, KEY))
    adjacency = (operator != 0).astype(np.float32)
    assert (adjacency == adjacency.T).all() and (adjacency <= ADJACENCY).all()
    assert adjacency.sum() / ADJACENCY.sum() == pytest.approx(0.7, abs=0.08)
    assert_close(operator, normalize_adjacency(adjacency))


def test_drop_edges_without_renormalization_preserves_the_expected_weight():
    operator = convert_to_dense(build_graph().drop_edges(0.2, KEY, renormalize=False))
    assert_close(operator, OPERATORS["none"] * (operator != 0) / 0.8)


def test_drop_nodes_removes_exactly_the_incident_edges():
    complete = build_dense_adjacency(np.ones((40, 70)))
    operator = convert_to_dense(build_graph(complete).drop_nodes(0.3, KEY))
    is_kept = operator.any(axis=1)
    assert is_kept.mean() == pytest.approx(0.7, abs=0.12)
    assert_close(operator, normalize_adjacency(complete * is_kept * is_kept[:, None]))
