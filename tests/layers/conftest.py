import importlib
import types

import pytest


def import_keras(version):
    """Returns a namespace with one version's `keras` module and this package's `layers` for it."""
    keras_name, layers_name = {2: ("tf_keras", "layers"), 3: ("keras", "layers.keras3")}[version]
    layers = importlib.import_module(f"xsimgcl_tf.{layers_name}")
    return types.SimpleNamespace(version=version, keras=importlib.import_module(keras_name), layers=layers)


@pytest.fixture(params=[2, 3], ids=["keras2", "keras3"])
def framework(request):
    return import_keras(request.param)


@pytest.fixture
def other_framework(framework):
    return import_keras(5 - framework.version)
