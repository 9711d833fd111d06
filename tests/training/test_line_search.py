from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xsimgcl_tf import InputError
from xsimgcl_tf.config.search_ranges import SEARCH_RANGES
from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.ranking.metrics import is_significant_gain
from xsimgcl_tf.training.line_search import run_line_search


class Point(NamedTuple):
    settings: Settings


def maximize_score(start, compute_score):
    candidates = []

    def try_candidate(candidate, best):
        candidates.append(candidate)
        return Point(candidate) if compute_score(candidate) > compute_score(best.settings) else None

    return run_line_search(Point(start), SEARCH_RANGES, try_candidate).settings, candidates


@given(st.integers(-3, 3), st.integers(1, 4))
def test_search_finds_the_maximum_of_each_tuned_setting(exponent, layers):
    start, peak = Settings(contrast_weight=0.1, layers=2, tune=("layers", "contrast_weight")), 0.1 * 2.0**exponent
    best, _ = maximize_score(start, lambda each: -abs(np.log(each.contrast_weight / peak)) - abs(each.layers - layers))
    assert best == start.replace_fields(contrast_weight=peak, layers=layers)


def test_search_stops_at_the_first_loss_and_skips_values_out_of_range():
    start = Settings(layers=2, contrast_layer=2, tune=("layers",))
    best, candidates = maximize_score(start, lambda each: -each.layers)
    assert best == start and [each.layers for each in candidates] == [3]


def test_search_skips_invalid_candidates_but_hides_no_failure_of_a_trial():
    def reject_candidate(candidate, best=None):
        raise InputError(f"{candidate.layers} layers")

    start = Point(Settings(layers=2, tune=("layers",)))
    assert run_line_search(start, SEARCH_RANGES, lambda each, _: Point(each), reject_candidate) == start
    with pytest.raises(InputError, match="3 layers"):
        run_line_search(start, SEARCH_RANGES, reject_candidate)


def test_gain_within_its_standard_error_is_not_significant():
    zeros = np.zeros(4)
    assert is_significant_gain(np.array([1, 1, 0, 0]), zeros)
    assert not is_significant_gain(np.array([1, 0, 0, 0]), zeros)
    assert not is_significant_gain(np.array([2, 2, -2, 0]), zeros)
    assert not is_significant_gain(zeros, zeros) and not is_significant_gain(np.ones(1), np.zeros(1))
