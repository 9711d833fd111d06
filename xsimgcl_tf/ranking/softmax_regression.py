"""Fits a linear score so that each list's softmax puts its mass on the relevant candidates."""

import numpy as np
import scipy.special

_MAX_ITERATION_COUNT = 20
# The fit ends when a full Newton step would lower the loss by less than about this.
_TOLERANCE = 1e-2
_STEP_SIZES = 0.5 ** np.arange(10)


def fit_softmax_regression(
    features: np.ndarray, targets: np.ndarray, is_candidate: np.ndarray, prior: np.ndarray, penalties: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Minimises `-Σ targets · log softmax(features @ w) + ½ Σ penalties · (w - prior)²` by Newton's method.

    Args:
        features: `[list_count, candidate_count, feature_count]`.
        targets: `[list_count, candidate_count]`, the weight of each relevant candidate and 0 for the others.
        is_candidate: bool `[list_count, candidate_count]`, False for padding. Each list has a candidate.
        prior: `[feature_count]`, where the fit starts.
        penalties: `[feature_count]`, positive.

    Returns:
        The weights `w`, `[feature_count]`, and `[list_count, feature_count]`: for each list, the weights after one
        Newton step on the loss without that list. They approximate leave-one-out cross-validation.
    """
    features, list_masses = features.astype(np.float64), targets.sum(axis=1)
    flat_features = features.reshape(-1, len(prior))
    target_sum = targets.ravel() @ flat_features

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores = np.where(is_candidate, (flat_features @ weights).reshape(targets.shape), -np.inf)
        log_sums = scipy.special.logsumexp(scores, axis=1)
        loss = list_masses @ log_sums - target_sum @ weights + penalties @ (weights - prior) ** 2 / 2
        return float(loss), np.exp(scores - log_sums[:, None])

    weights = prior.astype(np.float64)
    loss, probabilities = compute_loss(weights)
    for _ in range(_MAX_ITERATION_COUNT):
        means = np.matmul(probabilities[:, None], features)[:, 0]
        gradient = list_masses @ means - target_sum + penalties * (weights - prior)
        scaled_features = flat_features * np.sqrt(probabilities * list_masses[:, None]).reshape(-1, 1)
        hessian = scaled_features.T @ scaled_features - (means.T * list_masses) @ means + np.diag(penalties)
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < _TOLERANCE:
            break
        for step_size in _STEP_SIZES:
            new_loss, probabilities = compute_loss(weights - step_size * step)
            if new_loss < loss:
                break
        else:
            break
        weights, loss = weights - step_size * step, new_loss
    list_gradients = list_masses[:, None] * means - np.matmul(targets[:, None], features)[:, 0]
    return weights, weights + np.linalg.solve(hessian, list_gradients.T).T
