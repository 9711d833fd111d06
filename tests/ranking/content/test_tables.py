import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ranking.content.factories import ITEM_COUNT, KNOWN_COUNT, WORDS, make_catalog, make_likes
from tests.ranking.factories import make_interactions
from xsimgcl_tf.data.vocabulary import Vocabulary
from xsimgcl_tf.ranking.content import tables
from xsimgcl_tf.ranking.content.features import count_catalog_coverage, encode_columns
from xsimgcl_tf.ranking.content.kernel import Descriptions, partition_items
from xsimgcl_tf.ranking.neighbours import compute_neighbours

ITEMS, MATRIX = np.arange(ITEM_COUNT), make_interactions(make_likes()[:, :KNOWN_COUNT]).matrix
NOISE = np.random.default_rng(1).normal(size=(ITEM_COUNT, 200)).astype(np.float32)


def fit_model(catalog):
    return tables.fit_content_model(encode_columns(catalog, ITEMS), MATRIX, ITEM_COUNT)


@pytest.mark.parametrize(
    "column",
    [
        ("text", [f"{WORDS[index % 5]}{'s' * (index % 2)} no. {index}" for index in ITEMS]),
        (
            "text",
            [
                ["紅色的茶壺", "白色的蠟燭", "一包餐巾紙", "大號編織籃", "圓形化妝鏡"][i % 5] + "甲乙丙"[i % 3]
                for i in ITEMS
            ],
        ),
        ("category", [f"all|{WORDS[index % 5]}" for index in ITEMS]),
        ("number", 100.0 ** (ITEMS % 5)),
        ("vector", (50 + 0.1 * NOISE + np.eye(200)[ITEMS % 5] * 3).astype(np.float32)),
    ],
    ids=["text", "text without spaces", "category", "number", "vector"],
)
def test_each_column_kind_finds_the_cluster_beside_a_useless_column(column):
    model = fit_model(make_catalog(useless=("number", NOISE[:, 0].astype(float)), useful=column))
    assert model.parameters.compute_column_shares()["useful"] > 0.75
    anchors = tables.build_transfer_arrays(model, compute_neighbours(MATRIX), min_buyers=1)["anchor_items"]
    assert (anchors[:, :4] % 5 == ITEMS[KNOWN_COUNT:, None] % 5).mean() > 0.95


def test_transfer_arrays_match_dense_kernel_ridge_regression(monkeypatch):
    monkeypatch.setattr(tables, "_COEFFICIENT_WIDTH", (0, KNOWN_COUNT, KNOWN_COUNT))
    monkeypatch.setattr(tables, "_VALUES_PER_PART", 3000)
    vectors = NOISE[:, :12] + 3 * np.eye(12, dtype=np.float32)[ITEMS % 5]
    model, neighbours = fit_model(make_catalog(vector=("vector", vectors))), compute_neighbours(MATRIX)
    arrays = tables.build_transfer_arrays(model, neighbours, min_buyers=1)

    centered, (_, sharpness, penalty) = vectors - vectors.mean(axis=0), model.parameters
    centered /= np.linalg.norm(centered, axis=1, keepdims=True)
    kernel = np.expm1(sharpness * centered[:KNOWN_COUNT] @ centered.T) / np.expm1(sharpness)
    expected = np.linalg.solve(kernel[:, :KNOWN_COUNT] + penalty * np.eye(KNOWN_COUNT), kernel[:, KNOWN_COUNT:])
    actual = np.zeros_like(expected)
    np.add.at(actual, (ITEMS[:KNOWN_COUNT, None], arrays["history_items"]), arrays["history_weights"])
    np.testing.assert_allclose(actual / KNOWN_COUNT, expected, atol=1e-4)
    np.testing.assert_allclose(arrays["new_vectors"], expected.T @ model.low_rank.item_vectors, atol=1e-4)


def test_small_blocks_keep_the_clusters(monkeypatch):
    monkeypatch.setattr(tables, "_MAX_REGRESSION_BLOCK_SIZE", 45)
    monkeypatch.setattr(tables, "_SIMILARITY_BLOCK_SIZE", (0, 60, 60))
    model = fit_model(make_catalog())
    anchors = tables.build_transfer_arrays(model, compute_neighbours(MATRIX), min_buyers=1)
    best_anchors = anchors["anchor_items"][np.arange(50), anchors["anchor_weights"].argmax(axis=1)]
    similar = tables.find_similar_descriptions(model)
    best_matches = similar.items[ITEMS, similar.weights.argmax(axis=1)]
    assert (best_anchors % 5 == ITEMS[KNOWN_COUNT:] % 5).mean() > 0.9
    assert (best_matches % 5 == ITEMS % 5).mean() > 0.9
    assert (best_matches != ITEMS).all()


@given(
    st.lists(st.tuples(st.sampled_from(["a", "a|b", "c"]), st.booleans()), min_size=1, max_size=40), st.integers(1, 9)
)
def test_partition_holds_each_item_once_within_the_size(rows, size):
    labels, is_counted = [label for label, _ in rows] * 2, np.array([flag for _, flag in rows] * 2)
    items = np.arange(len(labels))
    columns = encode_columns(make_catalog(items, tags=("category", labels)), items)
    blocks = partition_items(Descriptions.from_columns(columns, {"tags": 1}), items, is_counted, size)
    assert sorted(np.concatenate(blocks)) == list(items)
    assert max(is_counted[block].sum() for block in blocks) <= size


def test_incomplete_rows_are_counted_and_get_no_features():
    catalog = make_catalog(
        [0, 1, 2, 3], title=("text", ["red mug", "", "", "red cup"]), price=("number", np.array([1, 2, np.nan, 4]))
    )
    counts = count_catalog_coverage(catalog, Vocabulary(["i0", "i1", "i2", "i8", "i9"]))
    assert counts == {"new": 1, "absent_from_catalog": 2, "without_description": 1, "repeated_id": 0}
    columns = encode_columns(catalog, np.array([0, 1, 2, -1, 3]))
    assert list(Descriptions.from_columns(columns, {"title": 0.5, "price": 0.5}).find_described_items()) == [0, 1, 4]
    assert catalog.columns["title"].values[-1] == "red cup"
