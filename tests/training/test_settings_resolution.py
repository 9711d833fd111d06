from typing import ClassVar

import pytest

from tests.support import make_clustered_split
from xsimgcl_tf import InputError, UsageError, declare_setting
from xsimgcl_tf.models import MODELS
from xsimgcl_tf.training.settings_resolution import resolve_settings

TRAIN, _ = make_clustered_split()


class MarginModel(MODELS["mf"]):
    defaults: ClassVar = {"margin": declare_setting(0.5, "The hinge's margin.", ge=0), "is_squared": False}


def test_model_declares_its_own_settings():
    settings = resolve_settings({"model": MarginModel, "margin": "2"}, None, TRAIN)[1]
    assert (settings.margin, settings.is_squared) == (2.0, False)
    with pytest.raises(UsageError, match="--margin must be greater than or equal to 0"):
        resolve_settings({"model": MarginModel, "margin": -1})
    with pytest.raises(UsageError, match="no setting called margin"):
        resolve_settings({"margin": 1})


def test_presets_fill_in_and_a_flag_wins():
    _, settings = resolve_settings({"noise_radius": 0.3}, "yelp2018", TRAIN)
    assert (settings.recipe, settings.temperature, settings.contrast_layer) == ("paper", 0.15, "2")
    assert settings.noise_radius == 0.3
    assert resolve_settings({}, "ifashion", TRAIN)[1].contrast_layer == "3"
    assert resolve_settings({"model": "sgl-rw"}, "ifashion", TRAIN)[1].drop_rate == 0.2
    _, settings = resolve_settings({"learning_rate": 0.02}, None, TRAIN)
    assert (settings.recipe, settings.init, settings.learning_rate) == ("fast", "spectral", 0.02)


def test_a_recipe_tunes_only_what_was_not_explicit_and_what_the_model_uses():
    def get_tuned_names(**explicit):
        return resolve_settings(explicit, None, TRAIN)[1].tune

    assert "contrast_weight" not in get_tuned_names(recipe="best", contrast_weight=0.1)
    assert set(get_tuned_names(recipe="best")) - set(get_tuned_names(recipe="fast")) == {"contrast_weight"}
    assert "contrast_weight" not in get_tuned_names(recipe="best", model="lightgcn")
    assert get_tuned_names(recipe="paper", tune="layers", layers=2) == ("layers",)
    assert (
        get_tuned_names(recipe="paper")
        is get_tuned_names(recipe="best", epochs=3)
        is get_tuned_names(tune="none")
        is None
    )


@pytest.mark.parametrize(
    ("explicit", "width"),
    [
        ({}, 64),
        ({"tune": "layers", "tuning_width": 16}, 16),
        ({"tune": "layers"}, None),
        ({"tune": "embedding_size", "tuning_width": 16}, None),
        ({"embedding_size": 64}, None),
        ({"contrast_weight": 0.1}, None),
        ({"epochs": 3}, None),
        ({"warm_start": "runs/monday"}, None),
    ],
)
def test_tuning_is_narrow_only_where_that_can_save_time(explicit, width):
    assert resolve_settings({"recipe": "best"} | explicit, None, TRAIN)[1].tuning_width == width


def test_the_default_number_of_clusters_adapts():
    assert resolve_settings({"model": "ncl"}, None, TRAIN)[1].clusters == 12


@pytest.mark.parametrize(
    ("explicit", "message"),
    [
        ({"layers": 2, "contrast_layer": 3}, "layer from 1 to 2"),
        ({"contrast_layer": 0}, "layer from 1 to"),
        ({"model": "lightgcn", "noise_radius": 0.1}, "lightgcn does not use --noise_radius"),
        ({"model": "sgl-wa", "drop_rate": 0.1}, "does not use --drop_rate"),
        ({"model": "buir", "regularization": 0.1}, "does not use --regularization"),
        ({"model": "ncl", "clusters": 2000}, "--clusters=2000 exceeds"),
        ({"model": "xsimgl"}, "--model must be one of"),
        ({"model": "pathlib:Path"}, "must subclass"),
        ({"model": "nowhere:Model"}, "cannot be imported"),
        ({"epochs": True}, "--epochs takes a value"),
        ({"replace_events": True}, "without --warm_start"),
        ({"layer": 2}, "Did you mean layers"),
        ({"layers": 0}, "--layers must be greater than or equal to 1"),
        ({"learning_rate": float("nan")}, "finite"),
        ({"epochs": 2, "patience": 3}, "no effect"),
        ({"epochs": 2, "tune": "layers"}, "--tune has no effect"),
        ({"tune": "seed"}, "--tune must be none or among"),
        ({"model": "mf", "tune": "layers"}, "mf does not use --layers, so it cannot be tuned"),
        ({"recipe": "paper", "tune": "neighbour_weight"}, "which is 0"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(explicit, message):
    with pytest.raises(InputError, match=message):
        resolve_settings(explicit, None, TRAIN)
