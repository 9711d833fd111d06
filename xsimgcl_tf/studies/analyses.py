"""The numerical analyses behind the figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.stats

_SAMPLE_SIZE = 500
_POPULAR_SHARE, _COLD_SHARE = 0.05, 0.8
_KERNEL_CONCENTRATION = 30.0

Curve = tuple[np.ndarray, np.ndarray]


def compute_recall_by_popularity(
    recall_by_item: np.ndarray, train_pair_counts: np.ndarray, test_pair_counts: np.ndarray, *, group_count: int = 10
) -> np.ndarray:
    """Decomposes Recall over groups of items that hold equal numbers of test pairs, as far as whole items allow.

    Args:
        recall_by_item: `[item_count]`, each item's contribution to the mean Recall.
        train_pair_counts: `[item_count]`, which defines popularity.
        test_pair_counts: `[item_count]`.
        group_count: The number of groups.

    Returns:
        `[group_count]`, from the least popular group to the most popular. It sums to the mean Recall.
    """
    order = np.argsort(train_pair_counts, kind="stable")
    quantiles = (np.cumsum(test_pair_counts[order]) - test_pair_counts[order] / 2) / test_pair_counts.sum()
    group_indices = np.minimum(quantiles * group_count, group_count - 1).astype(int)
    return np.bincount(group_indices, recall_by_item[order], group_count)


def sample_popular_and_cold(degrees: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Returns up to 500 indices from the top 5% of `degrees` (`[node_count]`), and up to 500 from the bottom 80%."""
    order = np.argsort(degrees, kind="stable")
    popular, cold = order[-max(round(_POPULAR_SHARE * len(order)), 1) :], order[: int(_COLD_SHARE * len(order))]
    return rng.permutation(popular)[:_SAMPLE_SIZE], rng.permutation(cold)[:_SAMPLE_SIZE]


def compute_tsne_angles(vectors: np.ndarray) -> np.ndarray:
    """Projects the directions of `vectors` (`[count, width]`) to the plane by t-SNE, and returns their polar angles."""
    from sklearn.manifold import TSNE
    from sklearn.preprocessing import normalize

    tsne = TSNE(perplexity=min(30, (len(vectors) - 1) / 3), init="random", random_state=0)
    points = tsne.fit_transform(normalize(vectors))
    return np.arctan2(points[:, 1], points[:, 0])


def estimate_angle_density(angles: np.ndarray, query_angles: np.ndarray) -> np.ndarray:
    """Returns the kernel density of `angles` at `query_angles`. The von Mises kernel is continuous at ±π."""
    return scipy.stats.vonmises.pdf(query_angles[:, None] - angles, _KERNEL_CONCENTRATION).mean(axis=1)


def align_curves(curves: Sequence[Curve], *, is_step_function: bool = False) -> Curve:
    """Resamples the curves of several seeds on common x values, so that they can be averaged.

    Only the range that the most curves cover is kept. A mean would otherwise jump wherever one seed stops.

    Args:
        curves: For each seed, increasing x values and their y values. At least one point each.
        is_step_function: Whether a value holds until the next one, and after the last. The default interpolates
            linearly.

    Returns:
        The x values, `[point_count]`, and the y values, `[seed_count, point_count]`, NaN where a curve has none.
    """
    x_values = np.unique(np.concatenate([x for x, _ in curves]))
    if is_step_function:
        y_values = np.array([np.append(np.nan, y)[np.searchsorted(x, x_values, "right")] for x, y in curves])
    else:
        y_values = np.array([np.interp(x_values, x, y, np.nan, np.nan) for x, y in curves])
    curve_counts = np.isfinite(y_values).sum(axis=0)
    is_covered = curve_counts == curve_counts.max()
    return x_values[is_covered], y_values[:, is_covered]


def summarize_seeds(values: Sequence[float] | np.ndarray) -> dict[str, Any]:
    """Returns the `mean`, the sample `std` (None for one value) and the count, `seeds`, of the finite `values`."""
    finite_values = np.asarray(values, np.float64)[np.isfinite(values)]
    std = float(finite_values.std(ddof=1)) if len(finite_values) > 1 else None
    return {"mean": float(finite_values.mean()), "std": std, "seeds": len(finite_values)}
