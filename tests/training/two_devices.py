"""The body of a test that needs two virtual devices."""

import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import make_clustered_split
from xsimgcl_tf import InputError, Recommender
from xsimgcl_tf.backend import tf
from xsimgcl_tf.backend_keras2 import keras
from xsimgcl_tf.models import sharding

sharding._VALUES_PER_BLOCK = 1000  # Each table is gathered in three blocks, of which the last is shorter.
tf.config.set_visible_devices([], "GPU")
[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
MIRRORED = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
TRAIN, TEST = make_clustered_split()


def fit_model(model, strategy, directory=None, callbacks=(), **settings):
    settings = {"recipe": "paper", "embedding_size": 8, "batch_size": 500, "epochs": 3, **settings}
    return Recommender(model, **settings).fit(
        TRAIN, test=TEST, strategy=strategy, output_dir=directory, callbacks=callbacks, progress=False
    )


def assert_same_model(actual, expected):
    np.testing.assert_allclose(actual.user_embeddings.vectors, expected.user_embeddings.vectors, atol=2e-5)
    assert actual.metrics["test"] == pytest.approx(expected.metrics["test"], abs=5e-3)
    assert actual.metrics["history"][-1]["loss"] == pytest.approx(expected.metrics["history"][-1]["loss"], rel=1e-4)


for name, settings in {"sgl-ed": {"layers": 1}, "mf": {}}.items():
    assert_same_model(fit_model(name, MIRRORED, **settings), fit_model(name, "single", **settings))

settings = {"layers": 2, "averaging": 1.0}
expected = fit_model("xsimgcl", "single", **settings)


def interrupt_training(epoch, logs):
    raise KeyboardInterrupt


# One epoch on two devices, one on one, and the last on two again.
for strategy in (MIRRORED, "single"):
    with pytest.raises(KeyboardInterrupt):
        fit_model(
            "xsimgcl",
            strategy,
            Path(sys.argv[1]),
            [keras.callbacks.LambdaCallback(on_epoch_end=interrupt_training)],
            **settings,
        )
resumed = fit_model("xsimgcl", MIRRORED, Path(sys.argv[1]), **settings)
assert_same_model(resumed, expected)
np.testing.assert_allclose(
    *(each.recommend_from_history([["i1", "i6"]]).scores for each in (resumed, expected)), atol=1e-5
)

for name, settings, reason in [
    ("ncl", {}, "every column of every node"),
    ("xsimgcl", {"noise": "fgsm"}, "FGSM"),
    ("mf", {"embedding_size": 7}, "multiple of the number of replicas"),
]:
    with pytest.raises(InputError, match=reason):
        fit_model(name, MIRRORED, **settings)
