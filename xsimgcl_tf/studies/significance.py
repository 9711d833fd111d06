"""Significance tests between two models that were scored on the same users."""

import math
from collections.abc import Sequence

import numpy as np
import scipy.stats


def compute_p_value(user_differences: np.ndarray, *seed_scores: Sequence[float]) -> float:
    """Tests whether two models' mean scores differ, treating both the users and the seeds as random samples.

    The variance of the mean difference is the sum of its variance over users and of each model's variance over seeds,
    with Welch-Satterthwaite degrees of freedom. The noise of one user under one seed is part of both terms, so the
    test is conservative. Without two seeds for either model it is the paired t-test over users.

    Args:
        user_differences: `[user_count]`, one model's score minus the other's, each averaged over its seeds.
        seed_scores: For each model, `[seed_count]`: each seed's mean score over the users.

    Returns:
        The two-sided p-value. It is 1 if there is only one user, whose difference has no variance estimate.
    """
    if len(user_differences) < 2:
        return 1.0
    samples = [np.asarray(sample, np.float64) for sample in (user_differences, *seed_scores) if len(sample) > 1]
    sizes = np.array([len(sample) for sample in samples])
    variances = np.array([sample.var(ddof=1) for sample in samples]) / sizes
    difference = abs(samples[0].mean())
    if not variances.any():
        return float(difference == 0)
    degrees_of_freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    return float(2 * scipy.stats.t.sf(difference / math.sqrt(variances.sum()), degrees_of_freedom))


def adjust_p_values(p_values: Sequence[float]) -> list[float]:
    """Applies Holm's correction, which bounds the probability of any false positive among `p_values`."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()
