import pytest

from tests.studies.fake_runs import make_run, make_seeds
from xsimgcl_tf.config.selector import ModelSelector
from xsimgcl_tf.errors import UsageError
from xsimgcl_tf.studies.comparison import select_group, summarize_groups
from xsimgcl_tf.studies.paper import get_paper_scores
from xsimgcl_tf.studies.runs import group_runs
from xsimgcl_tf.training.settings_resolution import resolve_settings, serialize_settings


def test_two_runs_with_one_seed_count_once():
    [[group]] = group_runs([make_run(0.3, path="first"), make_run(0.3, path="copy")])
    summary = summarize_groups([group], None)[group]
    assert (summary["seeds"], summary["recall@20_std"]) == (1, None)


def test_runs_on_different_splits_are_not_compared():
    splits = group_runs([make_run(0.3, split="a"), make_run(0.4, split="b", seed=1), make_run(0.2, model="mf")])
    assert [[group.label for group in groups] for groups in splits] == [["xsimgcl", "mf"], ["xsimgcl"]]


def test_run_that_scored_a_sample_of_the_users_is_not_compared_with_a_complete_one():
    runs = [make_run(0.3), make_run(0.2, model="mf")]
    runs[1].metrics["test_pairs"] = {"scored": 5, "user_not_sampled": 9}
    assert len(group_runs(runs)) == 2


def test_an_edited_model_is_not_another_seed():
    runs = [make_run(0.3, model="my:Model", model_code=code * 64, seed=seed) for seed, code in enumerate("ab")]
    assert [group.label for group in group_runs(runs)[0]] == ["my:Model code=aaaaaaaa", "my:Model code=bbbbbbbb"]


@pytest.mark.parametrize(
    ("settings", "expected_label"),
    [
        ({"layers": 2, "epochs": 3}, "xsimgcl"),
        ({"recipe": "fast", "neighbour_weight": 0.4}, "xsimgcl recipe=fast"),
        ({"neighbour_weight": 0.4}, "xsimgcl neighbour_weight=0.4"),
    ],
)
def test_only_the_published_method_has_the_bare_label(settings, expected_label):
    assert group_runs([make_run(0.3, **settings)])[0][0].label == expected_label


def test_labels_omit_a_setting_that_follows_from_the_depth():
    runs = [make_run(0.3, preset="ifashion", contrast_layer=str(layers), layers=layers) for layers in (2, 3)]
    assert [group.label for group in group_runs(runs)[0]] == ["xsimgcl layers=2", "xsimgcl layers=3"]


def test_validation_and_not_the_test_selects_the_default_baseline():
    [groups] = group_runs([make_run(0.4, valid=0.1, model="mf"), make_run(0.3, valid=0.2)])
    rows = summarize_groups(groups, select_group(groups, None))
    assert [(row["best"], row["baseline"]) for row in rows.values()] == [(False, False), (True, True)]


def test_summary_counts_the_seeds_that_ended_in_a_stall():
    runs = make_seeds(0.1, 0.3, 0.3)
    for run, stalled in zip(runs, (True, False), strict=False):
        run.metrics["searches"] = [{"kept": True, "stalled": stalled}, {"kept": False, "stalled": True}]
    [[group]] = group_runs(runs)
    assert summarize_groups([group], None)[group]["stalled_seeds"] == 1


def test_every_metric_is_tested_against_the_chosen_baseline_with_the_seed_variance():
    runs = [*make_seeds(0.2, 0.201, model="mf"), *make_seeds(0.16, 0.3, model="gcn"), *make_seeds(0.3, 0.301)]
    [groups] = group_runs(runs)
    baseline, unstable, stable = summarize_groups(groups, select_group(groups, ModelSelector.parse("mf"))).values()
    assert baseline["baseline"] and baseline["ndcg@10_p_adjusted"] is None
    assert unstable["p_value"] < 1e-6 and unstable["ndcg@10_p_adjusted"] > 0.5 and stable["ndcg@10_p_adjusted"] < 0.01


def test_selector_compares_numbers_by_value_and_rejects_two_models():
    selector = ModelSelector.parse("my.module:Model learning_rate=1e-3 self_loops=true as My model")
    settings = {"model": "my.module:Model", "learning_rate": 0.001, "self_loops": True}
    assert selector.display_name == "My model" and selector.matches(settings)
    assert not selector.matches(settings | {"learning_rate": 0.01})
    assert not selector.matches({"model": "my.module:Model"})
    with pytest.raises(UsageError, match="does not select one model"):
        ModelSelector.parse("mf lightgcn")


@pytest.mark.parametrize(
    ("preset", "explicit_settings", "expected_recall"),
    [
        ("yelp2018", {"seed": 4}, 0.0723),
        ("kindle", {"model": "sgl-ed", "layers": 2}, 0.2084),
        ("yelp2018", {"noise": "gaussian"}, 0.0722),
        ("yelp2018", {"noise_radius": 0}, 0.0684),
        ("yelp2018", {"noise_radius": 0, "contrast_weight": 0}, 0.0655),
        ("yelp2018", {"embedding_size": 32}, None),
        ("yelp2018", {"recipe": "fast"}, None),
        ("gowalla", {}, None),
        (None, {}, None),
    ],
)
def test_paper_scores_require_the_papers_settings(preset, explicit_settings, expected_recall, clustered_split):
    settings = serialize_settings(*resolve_settings(explicit_settings, preset, clustered_split[0]))
    assert get_paper_scores(preset, settings).get("recall@20") == expected_recall
