import pytest

from tests.timed_logs import build_cluster_model, build_log, sample_rows
from xsimgcl_tf.config.recipes import get_recipe_defaults
from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.data.splits import SplitSettings, split_events
from xsimgcl_tf.ranking.comparison import compare_with_baselines
from xsimgcl_tf.ranking.evaluation import evaluate_ranker
from xsimgcl_tf.ranking.ranker import build_ranker
from xsimgcl_tf.ranking.validation import Validator
from xsimgcl_tf.ranking.weight_fit import fit_scorer_weights


def fit_weights(rows, method="global_time", noise_scale=0.3, **explicit_settings):
    """Returns the recipe's settings, the fitted settings and the split."""
    split = split_events(build_log(rows), SplitSettings(method))
    defaults = get_recipe_defaults("fast", "xsimgcl", 5000, 500, None, split.is_chronological, explicit_settings)
    settings = Settings(**defaults | explicit_settings)
    model = build_cluster_model(split.train, noise_scale)
    return settings, fit_scorer_weights(Validator(split.train, split.valid, settings), model, settings), split


def compare_on_test(settings, split, noise_scale=0.3):
    ranker = build_ranker(build_cluster_model(split.train_and_valid, noise_scale), settings)
    return compare_with_baselines(ranker, split, evaluate_ranker(ranker, split.test, (20,)), (20,))


def test_fitted_weights_beat_the_baselines_on_both_tasks():
    start, fitted, split = fit_weights(sample_rows(repeat=2))
    metrics = compare_on_test(fitted, split)
    assert fitted.scorer_weights != start.scorer_weights
    assert metrics["comparison"]["outcome"] == metrics["comparison_including_seen"]["outcome"] == "better"
    assert metrics["comparison"]["best_baseline"] == "recent_best_sellers"


@pytest.mark.parametrize("method", ["global_time", "random"])
def test_ranker_equals_the_best_baseline_if_there_is_nothing_to_learn(method):
    start, fitted, split = fit_weights(sample_rows(preference=0, trend=0, repeat=0), method, noise_scale=100)
    assert compare_on_test(start, split, 100)["comparison"]["gain"] < -0.005
    assert list(filter(None, fitted.scorer_weights.values())) == [1.0]
    metrics = compare_on_test(fitted, split, 100)
    assert min(abs(metrics["test"]["ndcg@20"] - each["ndcg@20"]) for each in metrics["baselines"].values()) < 0.003


def test_strong_model_without_time_order_keeps_its_ranking():
    start, fitted, _ = fit_weights(sample_rows(preference=6, trend=0, repeat=0), "random", noise_scale=0.1)
    assert fitted == start


def test_fit_keeps_the_ratio_that_neighbour_weight_sets():
    start, fitted, _ = fit_weights(sample_rows(repeat=-30), neighbour_weight=0.8)
    assert fitted.scorer_weights["embedding"] == fitted.scorer_weights["item_knn"] != start.scorer_weights["embedding"]
    assert fitted.scorer_weights_including_seen == fitted.scorer_weights, "the log has no repeats"


def test_fit_adds_no_item_knn_that_is_off_and_keeps_untuned_weights():
    start, fitted, _ = fit_weights(sample_rows(), neighbour_weight=0, tune=("scorer_weights",))
    assert not [name for name in fitted.scorer_weights if "knn" in name]
    assert fitted.scorer_weights_including_seen == start.scorer_weights_including_seen
