import numpy as np
import pytest
import scipy.sparse

from tests.support import assert_close, build_dense_adjacency, make_skewed_matrix, normalize_adjacency
from xsimgcl_tf import Interactions
from xsimgcl_tf.backend import compile_with_xla, tf
from xsimgcl_tf.layers import LightGCNPropagation

ADJACENCY = build_dense_adjacency(make_skewed_matrix(12, 14))
SPARSE_ADJACENCY = tf.sparse.from_dense(ADJACENCY)
OPERATOR = normalize_adjacency(ADJACENCY)
TABLE = np.random.default_rng(0).normal(size=(len(OPERATOR), 4)).astype(np.float32)
NODE_INDICES = np.array([2, 13, 2, 0, 25])


def compute_output_and_gradient(layer, table, **arguments):
    """Returns the stacked output, and the gradient of half its squared norm."""
    with tf.GradientTape() as tape:
        tape.watch(table)
        output = tf.convert_to_tensor(layer(table, **arguments))
        loss = tf.reduce_sum(output**2) / 2
    return output, tape.gradient(loss, table)


@pytest.mark.parametrize(
    "adjacency",
    [SPARSE_ADJACENCY, tf.sparse.from_dense(OPERATOR), scipy.sparse.coo_matrix(ADJACENCY)],
    ids=["ones", "normalized", "scipy"],
)
def test_mean_of_layers_and_its_gradient_match_dense_products(adjacency):
    expected = (np.eye(len(OPERATOR)) + OPERATOR) / 2
    output, gradient = compute_output_and_gradient(LightGCNPropagation(adjacency, layers=1), tf.Variable(TABLE))
    assert_close(output, expected @ TABLE)
    assert_close(gradient, expected.T @ expected @ TABLE)


@pytest.mark.parametrize("mode", ["eager", "xla", "dynamic_shape"])
def test_each_layer_is_returned_for_a_row_subset(framework, mode):
    layer = framework.layers.LightGCNPropagation(SPARSE_ADJACENCY, 2, include_input=False, return_layers=True)

    def run_layer(table, node_indices):
        return compute_output_and_gradient(layer, table, node_indices=node_indices)

    signature = [tf.TensorSpec(TABLE.shape), tf.TensorSpec([None], tf.int64)]
    functions = {
        "eager": run_layer,
        "xla": compile_with_xla(run_layer),
        "dynamic_shape": tf.function(run_layer, signature),
    }
    output, gradient = functions[mode](tf.constant(TABLE), tf.constant(NODE_INDICES))
    operators = [OPERATOR[NODE_INDICES], (OPERATOR @ OPERATOR)[NODE_INDICES]]
    assert_close(output, [operator @ TABLE for operator in operators])
    assert_close(gradient, sum(operator.T @ operator @ TABLE for operator in operators))


def test_noise_follows_each_hop_in_training_only(framework):
    noise = framework.layers.SignedUniformNoise(0.2, seed=0)
    layer = framework.layers.LightGCNPropagation(SPARSE_ADJACENCY, 2, noise=noise, return_layers=True)
    layers = np.array(layer(tf.constant(TABLE), training=True))
    noise_norms = np.linalg.norm(layers[1:] - OPERATOR @ layers[:-1], axis=2)
    assert_close(noise_norms, np.tile(0.2 * ADJACENCY.any(axis=1), (2, 1)))
    assert not np.allclose(layers, layer(tf.constant(TABLE), training=True))
    assert_close(layer(tf.constant(TABLE))[2], OPERATOR @ OPERATOR @ TABLE)


def test_interactions_give_the_bipartite_graph_with_users_first():
    interactions = Interactions.from_arrays(["a", "a", "b"], ["x", "y", "y"])
    operator = LightGCNPropagation(interactions, layers=1, include_input=False)(tf.eye(4))
    assert_close(operator, normalize_adjacency(build_dense_adjacency(np.array([[1, 1], [0, 1]]))))


def test_repeated_entry_counts_once():
    adjacency = tf.SparseTensor([[0, 1], [0, 1], [0, 2], [1, 0], [2, 0]], [1.0] * 5, [3, 3])
    operator = LightGCNPropagation(adjacency, layers=1, include_input=False)(tf.eye(3))
    assert_close(operator, normalize_adjacency(np.array([[0, 1, 1], [1, 0, 0], [1, 0, 0]], np.float32)))


@pytest.mark.parametrize(
    ("matrix", "message"),
    [([[0.0, 1, 1]], "square"), ([[0.0, 1], [0, 0]], "symmetric"), ([[0.0, 3], [3, 0]], "no weights")],
)
def test_invalid_adjacency_is_refused(matrix, message):
    with pytest.raises(ValueError, match=message):
        LightGCNPropagation(tf.sparse.from_dense(matrix))


def test_invalid_arguments_are_refused(framework):
    layer_class = framework.layers.LightGCNPropagation
    with pytest.raises(TypeError, match="not ndarray"):
        layer_class(ADJACENCY)
    with pytest.raises(ValueError, match="self_loops must be one of"):
        layer_class(SPARSE_ADJACENCY, self_loops=True)
    with pytest.raises(ValueError, match="one row for each node"):
        layer_class(SPARSE_ADJACENCY)(tf.ones([3, 4]))
    with pytest.raises(ValueError, match="node_indices must have shape"):
        layer_class(SPARSE_ADJACENCY)(tf.constant(TABLE), tf.zeros([2, 2], tf.int32))


def test_model_with_the_layers_trains_saves_and_exports(framework, tmp_path):
    keras, layers = framework.keras, framework.layers
    propagation = layers.LightGCNPropagation(
        SPARSE_ADJACENCY, 1, noise=layers.SignedUniformNoise(0.01), self_loops="added"
    )
    dense = keras.layers.Dense(4, kernel_initializer="identity")
    model = keras.Sequential([keras.Input([4]), dense, propagation, layers.PositiveUniformNoise(0.01, seed=0)])
    model.compile(keras.optimizers.Adam(0.05), "mse")
    losses = model.fit(TABLE, -TABLE, batch_size=len(TABLE), epochs=40, shuffle=False, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 4

    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert_close(loaded(TABLE), model(TABLE))
    # The noise counters are saved too, so the next draw is the same.
    assert_close(loaded(TABLE, training=True), model(TABLE, training=True), 1e-6)
    model.export(str(tmp_path / "exported"))
    exported = tf.saved_model.load(str(tmp_path / "exported"))
    assert_close(exported.serve(TABLE), model(TABLE))
