from hypothesis import given
from hypothesis import strategies as st

from xsimgcl_tf.config.recipes import get_recipe_defaults
from xsimgcl_tf.config.settings import Settings


def get_time_defaults(**explicit_settings):
    return get_recipe_defaults("fast", "xsimgcl", 200_000, 8000, None, True, explicit_settings)


@given(st.sampled_from(["fast", "best"]), st.integers(1, 2**30), st.floats(0, 1), st.booleans())
def test_recipe_gives_valid_settings_for_any_graph(recipe, pair_count, sparsity, has_timestamps):
    node_count = round(2 * pair_count ** (0.5 + sparsity / 2))
    settings = Settings(**get_recipe_defaults(recipe, "xsimgcl", pair_count, node_count, None, has_timestamps))
    assert settings.batch_size % settings.contrast_sample == 0
    assert 0 < settings.learning_rate <= 0.05
    assert (settings.ranking_loss == "softmax") == (settings.scorer_weights is not None) == has_timestamps


def test_paper_recipe_overrides_nothing():
    assert get_recipe_defaults("paper", "xsimgcl", 200_000, 8000, None, True) == {}


def test_fast_follows_the_size_and_the_density_of_the_graph():
    names = ("batch_size", "learning_rate", "contrast_weight", "layers")
    large, sparse = (get_recipe_defaults("fast", "xsimgcl", *size) for size in ((1_200_000, 66_667), (300, 150)))
    assert [large[name] for name in names] == [8192, 0.027, 0.16, 2]
    assert [sparse[name] for name in names] == [2048, 0.009, 0.02, 3]
    assert (large.get("pair_weight"), sparse["pair_weight"]) == (None, 0.2)


@given(st.integers(2_400_000, 10**8), st.booleans())
def test_epoch_of_a_large_graph_has_a_bounded_number_of_steps(pair_count, has_timestamps):
    values = get_recipe_defaults("fast", "xsimgcl", pair_count, pair_count // 15, None, has_timestamps)
    assert pair_count / values["batch_size"] < 200
    assert values["batch_size"] == values["contrast_blocks"] * (32_768 if has_timestamps else 8192)
    assert values["scored_users"] == 20_000


def test_explicit_batch_size_is_contrasted_in_one_block():
    assert not get_recipe_defaults("fast", "xsimgcl", 10**7, 10**6, None, False, {"batch_size": 4096})[
        "contrast_blocks"
    ]


def test_best_scales_the_width_with_the_graph_and_the_learning_rate_with_the_width():
    def get_width_and_rate(pair_count, embedding_size=None):
        values = get_recipe_defaults("best", "xsimgcl", pair_count, pair_count // 18, embedding_size)
        return values["embedding_size"], values["learning_rate"]

    assert [get_width_and_rate(count)[0] for count in (360, 300_000, 1_200_000, 10**8)] == [128, 256, 512, 512]
    assert [get_width_and_rate(1_200_000, width)[1] for width in (16, 64, 576)] == [0.027, 0.027, 0.009]


def test_explicit_ranking_settings_select_the_features_that_they_act_on():
    def get_personal_features(**explicit_settings):
        return {name for name in get_time_defaults(**explicit_settings)["scorer_weights"] if "buyers" not in name}

    assert get_personal_features() - get_personal_features(neighbour_weight=0) == {"cosine_item_knn"}
    assert get_personal_features(neighbour_weight=0.8) == {"embedding", "item_knn"}
    assert get_personal_features(tune=("degree_exponent",)) == {"embedding", "item_knn"}
    assert get_personal_features(neighbour_weight=0, length_smoothing=1) == {"embedding"}


def test_explicit_weights_are_neither_fitted_nor_replaced_for_repeats():
    defaults = get_time_defaults(scorer_weights={"buyers": 1.0})
    assert defaults["tune"] == ()
    assert "scorer_weights_including_seen" not in defaults
