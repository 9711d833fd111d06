import numpy as np
import pytest

from tests.ranking.content import factories
from tests.ranking.content.factories import ITEM_COUNT, KNOWN_COUNT, WORDS, make_catalog, make_cluster_model, make_likes
from tests.ranking.factories import make_interactions, make_model
from xsimgcl_tf import Recommender
from xsimgcl_tf.config.ranking import RankingSettings
from xsimgcl_tf.data.held_out import align_held_out
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.ranking.content.calibration import fit_content_weights
from xsimgcl_tf.ranking.content.evaluation import evaluate_cold_items
from xsimgcl_tf.ranking.ranker import build_ranker
from xsimgcl_tf.summary import format_score_summary

# New items sell about twice as well as known ones.
LIKES = make_likes() | make_likes(seed=3) & (np.arange(ITEM_COUNT) >= KNOWN_COUNT)
# 0 is training, 1 validation and 2 test. New items have no training pairs.
PARTS = np.random.default_rng(1).choice(3, LIKES.shape, p=[0.6, 0.2, 0.2])
TRAIN_LIKES = (LIKES & (PARTS == 0))[:, :KNOWN_COUNT]
USELESS_CATALOG = make_catalog(title=("text", list(np.random.default_rng(2).choice(WORDS, ITEM_COUNT))))


def calibrate_and_test(catalog, valid_item_count, model=None):
    model = model or make_cluster_model(TRAIN_LIKES)
    valid, test = (
        align_held_out(make_interactions((LIKES & (part == PARTS))[:, :count]), model.interactions)
        for part, count in ((1, valid_item_count), (2, ITEM_COUNT))
    )
    weights = fit_content_weights(model.interactions, catalog, RankingSettings(), (model, valid))
    return weights, evaluate_cold_items(
        build_ranker(model, RankingSettings(content_weights=weights), catalog), test, (20,)
    )


@pytest.mark.parametrize("valid_item_count", [KNOWN_COUNT, ITEM_COUNT], ids=["simulated", "cold validation pairs"])
def test_only_a_useful_catalog_gets_a_share_of_the_lists(valid_item_count):
    _, useful = calibrate_and_test(make_catalog(), valid_item_count)
    assert useful["test"]["recall@20"] > 0.99
    assert 0.03 < useful["list_share@20"] < 0.6
    weights, useless = calibrate_and_test(USELESS_CATALOG, valid_item_count)
    assert useless["list_share@20"] < 0.05 and weights["rare_description"] == 0
    assert useless["joint_test"]["recall@20"] > 0.96 * useless["joint_test_without_new_items"]["recall@20"]


def test_descriptions_help_known_items_whose_vectors_are_noise():
    weights, _ = calibrate_and_test(make_catalog(), KNOWN_COUNT, make_model(make_interactions(TRAIN_LIKES)))
    assert weights["rare_description"] > 0


def test_weights_without_validation_data_list_some_new_items():
    model, catalog = make_cluster_model(TRAIN_LIKES), make_catalog()
    weights = fit_content_weights(model.interactions, catalog, RankingSettings(), None)
    lists = build_ranker(model, RankingSettings(content_weights=weights), catalog).rank_users(np.arange(100), 20)[1]
    assert 0.01 < (lists >= KNOWN_COUNT).mean() < 0.5


def test_run_reports_new_items_and_takes_a_newer_catalog(tmp_path):
    def convert_to_interactions(likes):
        users, items = np.nonzero(likes)
        return Interactions.from_arrays([f"u{user}" for user in users], [f"i{item}" for item in items])

    rows = [f"i{index},{WORDS[index % 5]} size{index % 7}" for index in (*range(1, ITEM_COUNT), 3)]
    (path := tmp_path / "items.csv").write_text("\n".join(["item_id,title", *rows, "i900,"]))
    train, test = convert_to_interactions(TRAIN_LIKES), convert_to_interactions(LIKES & (PARTS == 2))
    Recommender(model="mf", max_epochs=2).fit(
        train, test=test, item_metadata=path, output_dir=tmp_path / "run", progress=False
    )

    recommender = Recommender.load(tmp_path / "run")
    metrics = recommender.metrics
    assert metrics["catalog"] == {"new": 51, "absent_from_catalog": 1, "without_description": 1, "repeated_id": 1}
    assert metrics["cold_items"]["pair_count"] == (LIKES & (PARTS == 2))[:, KNOWN_COUNT:].sum()
    assert metrics["cold_items"]["test"]["recall@20"] > 0.99
    assert metrics["chosen"]["content_weights"] == recommender.ranker.settings.content_weights
    assert "ranked from their descriptions" in format_score_summary(metrics)
    path.write_text("\n".join(["item_id,title", *rows, "i901,tall candle"]))
    assert (factories.get_item_numbers(recommender.derive_client(path).similar_items(["i901"]).item_ids) % 5 == 1).all()
