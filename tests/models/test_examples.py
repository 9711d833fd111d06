"""The examples in the pages on models and layers run as written."""

import re

import numpy as np
import pytest

from tests.support import ROOT, make_clustered_split, write_csv
from xsimgcl_tf.data.held_out import align_held_out


def read_examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), flags=re.DOTALL)


def run_example(source):
    namespace = {"__name__": "example"}
    exec(source, namespace)
    return namespace


@pytest.mark.parametrize("source", read_examples("guides/add-a-model.md"), ids=["InputContrast", "ResidualMF"])
def test_custom_model_beats_the_most_popular_items(source):
    metrics = run_example(source)["model"].metrics
    assert metrics["test"]["recall@20"] > 1.5 * metrics["most_popular"]["recall@20"]


@pytest.mark.parametrize("keras_version", [2, 3])
def test_xsimgcl_from_the_public_layers_learns_the_clusters(keras_version, tmp_path, monkeypatch):
    train, test = make_clustered_split(user_count=300)
    monkeypatch.chdir(write_csv(tmp_path / "orders.csv", train).parent)
    source = read_examples("reference/layers.md")[0]
    if keras_version == 2:
        source = source.replace("import keras\n", "import tf_keras as keras\n").replace("layers.keras3", "layers")
    namespace = run_example(source)
    interactions = namespace["interactions"]
    users, items = np.split(namespace["embeddings"].numpy(), [len(interactions.user_ids)])
    top_items = np.argsort(np.where(interactions.matrix.toarray(), np.inf, -users @ items.T), axis=1)[:, :20]
    expected = align_held_out(test, interactions).matrix.toarray()
    # A random ranking finds a tenth of the test pairs.
    assert np.take_along_axis(expected, top_items, axis=1).sum() / expected.sum() > 0.3


def test_sequential_example_has_a_gradient_for_every_node():
    assert run_example(read_examples("reference/layers.md")[1])["gradient"].numpy().any(axis=1).all()
