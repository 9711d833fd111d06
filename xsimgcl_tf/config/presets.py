"""The paper's settings for each named data set (Table V). On other data a model's own defaults hold."""

from typing import Any

_SGL = {
    "yelp2018": {"contrast_weight": 0.1, "drop_rate": 0.1},
    "kindle": {"contrast_weight": 0.05, "drop_rate": 0.1},
    "ifashion": {"contrast_weight": 0.05, "drop_rate": 0.2},
    "electronics": {"contrast_weight": 0.1, "drop_rate": 0.1},
}

PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "xsimgcl": {
        "yelp2018": {"contrast_weight": 0.2, "noise_radius": 0.2, "contrast_layer": 2, "temperature": 0.15},
        "kindle": {"contrast_weight": 0.2, "noise_radius": 0.1, "contrast_layer": 1},
        "ifashion": {"contrast_weight": 0.05, "noise_radius": 0.05, "contrast_layer": 4},
        "electronics": {"contrast_weight": 0.2, "noise_radius": 0.1, "contrast_layer": 3},
    },
    "simgcl": {
        "yelp2018": {"contrast_weight": 0.5, "noise_radius": 0.1},
        "kindle": {"contrast_weight": 0.1, "noise_radius": 0.1},
        "ifashion": {"contrast_weight": 0.05, "noise_radius": 0.1},
        "electronics": {"contrast_weight": 0.2, "noise_radius": 0.1},
    },
    **dict.fromkeys(("sgl-nd", "sgl-ed", "sgl-rw", "sgl-wa"), _SGL),
}
