import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from xsimgcl_tf.studies.significance import adjust_p_values, compute_p_value


def test_one_seed_gives_the_paired_t_test():
    first, second = np.random.default_rng(0).random((2, 30))
    expected = scipy.stats.ttest_rel(first, second).pvalue
    assert compute_p_value(first - second, [first.mean()], [second.mean()]) == pytest.approx(expected)
    assert compute_p_value(first - first) == compute_p_value(first[:1]) == 1


def test_a_constant_difference_over_users_gives_the_welch_test_over_seeds():
    first, second = np.array([0.30, 0.34, 0.35]), np.array([0.28, 0.29, 0.33, 0.25])
    expected = scipy.stats.ttest_ind(first, second, equal_var=False).pvalue
    assert compute_p_value(np.full(50, first.mean() - second.mean()), first, second) == pytest.approx(expected)


def test_seed_variance_keeps_the_false_positive_rate_at_its_level():
    rng, p_values = np.random.default_rng(0), []
    for _ in range(300):
        # Two models of equal quality: [model, seed, user], with an effect of each seed on all users.
        scores = rng.normal(0, 0.1, (2, 3, 1)) + rng.normal(0, 0.3, (2, 3, 500))
        differences = scores[0].mean(axis=0) - scores[1].mean(axis=0)
        p_values.append((compute_p_value(differences), compute_p_value(differences, *scores.mean(axis=2))))
    rate_over_users, rate_over_users_and_seeds = np.mean(np.array(p_values) < 0.05, axis=0)
    assert rate_over_users > 0.5 and rate_over_users_and_seeds < 0.07


def test_holm_correction_matches_a_worked_example():
    assert adjust_p_values([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


@given(st.lists(st.floats(0, 1), max_size=8))
def test_holm_correction_lies_between_none_and_bonferroni(p_values):
    for p_value, adjusted in zip(p_values, adjust_p_values(p_values), strict=True):
        assert p_value <= adjusted <= min(p_value * len(p_values), 1)
