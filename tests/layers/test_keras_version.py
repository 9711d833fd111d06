import subprocess
import sys

import pytest

from xsimgcl_tf.backend import tf

ADJACENCY = tf.sparse.from_dense([[0.0, 1], [1, 0]])


@pytest.mark.parametrize(("name", "argument"), [("SignedUniformNoise", 0.1), ("LightGCNPropagation", ADJACENCY)])
def test_layer_in_a_model_of_the_other_version_is_refused(framework, other_framework, name, argument):
    layer = getattr(framework.layers, name)(argument)
    message = f"Keras {framework.version} layer.*Import it from {other_framework.layers.__name__} instead"
    with pytest.raises(TypeError, match=message):
        layer(other_framework.keras.Input([4]))

    class SubclassedModel(other_framework.keras.Model):
        def call(self, inputs):
            return layer(inputs)

    with pytest.raises(TypeError, match=message):
        SubclassedModel()(tf.ones([2, 4]))
    assert layer(tf.ones([2, 4])).shape == (2, 4)


def test_noise_layer_of_the_other_version_is_refused(framework, other_framework):
    with pytest.raises(TypeError, match=f"Keras {framework.version} noise layers"):
        framework.layers.LightGCNPropagation(ADJACENCY, noise=other_framework.layers.SignedUniformNoise())


def test_keras3_layers_and_losses_import_neither_keras2_nor_tfrs():
    program = (
        "import sys, xsimgcl_tf.layers.keras3, xsimgcl_tf.losses, xsimgcl_tf.models.trained_model;"
        "print(sorted({'keras', 'tf_keras', 'tensorflow_recommenders'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "['keras']\n"
