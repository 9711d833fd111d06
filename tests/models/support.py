"""Builds and trains models directly, without a job."""

import numpy as np

from tests.support import list_id_pairs, make_clustered_split
from xsimgcl_tf import Interactions
from xsimgcl_tf.training.settings_resolution import resolve_settings

_POSITIVE_PAIRS, TEST = make_clustered_split(user_count=60, item_count=90, degree=12)
# The last user and the last item occur only in a dislike, so they are isolated nodes.
TRAIN = Interactions.from_arrays(
    *zip(*list_id_pairs(_POSITIVE_PAIRS), ("u_isolated", "i_isolated"), strict=True),
    ratings=[1] * len(_POSITIVE_PAIRS) + [-1],
)
WIDTH = 8


def build_model(interactions=TRAIN, constructor_arguments=None, **explicit_settings):
    defaults = {"recipe": "paper", "batch_size": 200, "embedding_size": WIDTH}
    model_class, settings = resolve_settings(defaults | explicit_settings, train=interactions)
    return model_class(settings, interactions, **(constructor_arguments or {}))


def fit_model(model, epoch_range):
    """Trains with Keras's `fit`, and returns the history."""
    arguments = {"initial_epoch": epoch_range.start, "epochs": epoch_range.stop, "verbose": 0}
    return model.fit(model.build_batches(epoch_range), steps_per_epoch=model.steps_per_epoch, **arguments).history


def assert_states_equal(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name], err_msg=name)
