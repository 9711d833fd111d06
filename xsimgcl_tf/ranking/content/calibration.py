"""Fits `content_weights`: how new items rank among themselves, and how much of a list descriptions may decide."""

import logging
from typing import NamedTuple

import numpy as np
import scipy.sparse

from xsimgcl_tf.backend import tf
from xsimgcl_tf.config.ranking import RankingSettings
from xsimgcl_tf.data.held_out import HeldOutPairs, contains_pairs
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.item_catalog import ItemCatalog
from xsimgcl_tf.models.trained_model import TrainedModel
from xsimgcl_tf.ranking.baselines import sample_scored_users
from xsimgcl_tf.ranking.content.evaluation import align_cold_pairs, join_pairs, rank_allowed_items, score_lists
from xsimgcl_tf.ranking.content.features import encode_columns
from xsimgcl_tf.ranking.content.tables import build_transfer_arrays, fit_content_model
from xsimgcl_tf.ranking.engine import Lists
from xsimgcl_tf.ranking.metrics import MAIN_K, is_significant_gain
from xsimgcl_tf.ranking.neighbours import compute_neighbours
from xsimgcl_tf.ranking.queries import build_queries
from xsimgcl_tf.ranking.ranker import Ranker, build_ranker
from xsimgcl_tf.ranking.relative_scores import REFERENCE_COUNT, compute_reference_scale
from xsimgcl_tf.ranking.scorers.content import (
    HIDING_OFFSET,
    MAX_NEW_ITEM_RATIO,
    NEW_ITEM_WEIGHTS,
    UNCALIBRATED_WEIGHTS,
    compute_new_item_features,
)
from xsimgcl_tf.ranking.softmax_regression import fit_softmax_regression

_log = logging.getLogger(__name__)

Weights = dict[str, float]

_MAX_USER_COUNT, _MIN_USER_COUNT, _CANDIDATE_COUNT = 4000, 50, 100
_SCORES_PER_PART, _MAX_USERS_PER_PART = 2**22, 256
_PENALTY = 1.0
_METRIC = f"ndcg@{MAIN_K}"
# The offsets that are tried give new items these shares of the lists.
_LIST_SHARES = (0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)
_TOLERATED_LOSS = 0.005
_RARE_WEIGHTS = (0.5, 1.0, 2.0, 4.0)


class _Simulation(NamedTuple):
    """The training data with a fifth of its items withheld, so that they are as new to the scorer as any.

    Attributes:
        withheld_items: `[withheld_count]`, indices of the training data.
        tensors: The content scorer's arrays, and the histories without those items.
    """

    withheld_items: np.ndarray
    tensors: dict[str, tf.Tensor]

    def find_candidates(self, user_indices: np.ndarray, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
        """Returns each user's best withheld items, `[user_count, n]`, and their features, `[user_count, n, 4]`."""
        part_size = int(np.clip(_SCORES_PER_PART // len(self.withheld_items), 1, _MAX_USERS_PER_PART))
        items, features = [], []
        for users in np.array_split(user_indices.astype(np.int32), -(-len(user_indices) // part_size)):
            columns = compute_new_item_features(build_queries(self.tensors, users, None), self.tensors)
            scores = tf.add_n([weights[name] * column for name, column in columns.items()])
            best = tf.math.top_k(scores, min(_CANDIDATE_COUNT, len(self.withheld_items))).indices.numpy()
            items.append(self.withheld_items[best])
            features.append(np.stack([np.take_along_axis(each.numpy(), best, 1) for each in columns.values()], axis=2))
        return np.concatenate(items), np.concatenate(features)


def fit_content_weights(
    train: Interactions,
    catalog: ItemCatalog,
    settings: RankingSettings,
    validation: tuple[TrainedModel, HeldOutPairs] | None,
) -> Weights:
    """Returns the `content_weights` for a run.

    Args:
        train: The training data, on which the weights of the new items' features are fitted.
        catalog: The item metadata.
        settings: The tuned settings of the other scorers.
        validation: A model that was trained on `train`, and the pairs that choose `new_offset` and `rare_description`.
            Without it, about one item of a list is new.
    """
    if (simulation := _simulate_new_items(train, catalog)) is None:
        return dict(UNCALIBRATED_WEIGHTS)
    new_item_weights, default_offset = _fit_new_item_weights(simulation, train.matrix)
    weights = UNCALIBRATED_WEIGHTS | new_item_weights | {"new_offset": default_offset}
    if validation is not None:
        model, valid = validation
        valid_settings = settings.replace_fields(content_weights=weights)
        cold_pairs = align_cold_pairs(valid.interactions, train, catalog.item_ids)
        has_cold_pairs = np.count_nonzero(np.diff(cold_pairs.indptr)) >= _MIN_USER_COUNT
        ranker = build_ranker(model, valid_settings, catalog, includes_catalog_items=bool(has_cold_pairs))
        weights["rare_description"] = _select_rare_weight(ranker, valid, weights)
        ranker = ranker.replace_content_weights(weights)
        if has_cold_pairs:
            weights["new_offset"] = _select_offset_on_cold_pairs(ranker, valid)
        else:
            weights["new_offset"] = _select_offset_in_simulation(ranker, valid, simulation)
    return {name: float(f"{weight:.4g}") for name, weight in weights.items()}


def _simulate_new_items(train: Interactions, catalog: ItemCatalog) -> _Simulation | None:
    """Returns None if the catalogue holds too few of the training items to withhold any."""
    catalog_indices = catalog.item_ids.get_indices(train.item_ids.ids)
    items = np.flatnonzero((catalog_indices >= 0) & (train.matrix.sum(axis=0) > 0))
    withheld_count = int(len(items) * MAX_NEW_ITEM_RATIO / (1 + MAX_NEW_ITEM_RATIO))
    if withheld_count < 2:
        return None
    withheld_items = np.sort(np.random.default_rng(0).choice(items, withheld_count, replace=False))
    kept_items = np.setdiff1d(np.arange(len(catalog_indices)), withheld_items)
    matrix = train.matrix[:, kept_items]
    columns = encode_columns(catalog, catalog_indices[np.concatenate([kept_items, withheld_items])])
    model = fit_content_model(columns, matrix, len(catalog_indices))
    arrays = build_transfer_arrays(model, compute_neighbours(matrix), min_buyers=1) | {
        "history_starts": np.pad(matrix.indptr.astype(np.int64), (1, 0)),
        "pair_items": matrix.indices,
        "user_vectors": np.zeros((matrix.shape[0], 1), np.float32),
    }
    return _Simulation(withheld_items, {name: tf.constant(array) for name, array in arrays.items()})


def _fit_new_item_weights(simulation: _Simulation, matrix: scipy.sparse.csr_array) -> tuple[Weights, float]:
    """Returns the weights, and the offset that puts a typical user's best new item at the reference level."""
    withheld_pairs = matrix[:, simulation.withheld_items]
    user_indices = sample_scored_users(withheld_pairs, _MAX_USER_COUNT)
    candidates, features = simulation.find_candidates(user_indices, NEW_ITEM_WEIGHTS)
    hits = contains_pairs(matrix, *np.broadcast_arrays(user_indices[:, None], candidates))
    targets = hits / np.diff(withheld_pairs.indptr)[user_indices, None]
    penalties = _PENALTY * (features.var(axis=(0, 1)) + 1e-6)
    prior = np.array(list(NEW_ITEM_WEIGHTS.values()))
    values = fit_softmax_regression(features, targets, np.ones_like(hits), prior, penalties)[0]
    return dict(zip(NEW_ITEM_WEIGHTS, values.tolist(), strict=True)), -float((features @ values).max(axis=1).mean())


def _select_offset_on_cold_pairs(ranker: Ranker, valid: HeldOutPairs) -> float:
    """Chooses the offset on the items that really were first seen in the validation data."""
    matrix = join_pairs(valid, align_cold_pairs(valid.interactions, ranker.context.interactions, ranker.item_ids))
    user_indices = sample_scored_users(matrix, _MAX_USER_COUNT)
    known_items, new_items = np.split(np.arange(matrix.shape[1]), [valid.matrix.shape[1]])
    known_lists, (logits, items) = _rank_relatively(ranker, user_indices, known_items, new_items)
    new_lists = logits - _get_weights(ranker)["new_offset"], items
    return _select_offset(matrix, user_indices, known_lists, new_lists, 1 - valid.matrix.nnz / matrix.nnz)


def _select_offset_in_simulation(ranker: Ranker, valid: HeldOutPairs, simulation: _Simulation) -> float:
    """Chooses the offset on the validation pairs, with the withheld items ranked only by their descriptions."""
    user_indices = sample_scored_users(valid.matrix, _MAX_USER_COUNT)
    weights = {name: _get_weights(ranker)[name] for name in NEW_ITEM_WEIGHTS}
    candidates, features = simulation.find_candidates(user_indices, weights)
    seen_matrix = ranker.context.interactions.seen_matrix
    is_seen = contains_pairs(seen_matrix, *np.broadcast_arrays(user_indices[:, None], candidates))
    new_lists = np.where(is_seen, -np.inf, features @ np.array(list(weights.values()))), candidates
    kept_items = np.setdiff1d(np.arange(valid.matrix.shape[1]), simulation.withheld_items)
    [known_lists] = _rank_relatively(ranker, user_indices, kept_items)
    pair_share = valid.matrix[:, simulation.withheld_items].nnz / valid.matrix.nnz
    return _select_offset(valid.matrix, user_indices, known_lists, new_lists, pair_share)


def _rank_relatively(ranker: Ranker, user_indices: np.ndarray, *item_sets: np.ndarray) -> list[Lists]:
    """Ranks each of `item_sets` alone, on the relative scale that the first gives. Padding scores -inf."""
    reference_ranker = ranker.replace_content_weights(_get_weights(ranker) | {"rare_description": 0.0})
    references = rank_allowed_items(reference_ranker, user_indices, item_sets[0], REFERENCE_COUNT)
    levels, units = map(np.asarray, compute_reference_scale(*references))
    lists = (rank_allowed_items(ranker, user_indices, items, MAIN_K) for items in item_sets)
    return [((np.where(items >= 0, scores, -np.inf) - levels) / units, items) for scores, items in lists]


def _select_offset(
    matrix: scipy.sparse.csr_array, user_indices: np.ndarray, known_lists: Lists, new_lists: Lists, pair_share: float
) -> float:
    """Returns the offset with which each user's two lists, merged, best predict `matrix`.

    Where accuracy hardly depends on it, new items get more of the lists, up to `pair_share`: their share of the pairs.
    """
    (known_logits, known_items), (new_logits, new_items) = known_lists, new_lists
    # A user's n-th best new item is listed from the offset at which it passes the n-th known item from the end.
    best_logits = -np.sort(-new_logits, axis=1)[:, :MAIN_K]
    is_finite = np.isfinite(best_logits)
    thresholds = np.sort(known_logits[:, ::-1][:, : is_finite.shape[1]][is_finite] - best_logits[is_finite])
    positions = {share: int(share * known_items.size) for share in _LIST_SHARES}
    offsets = {share: float(thresholds[index]) for share, index in positions.items() if index < len(thresholds)}
    items = np.concatenate([known_items, new_items], axis=1)

    def score_offset(offset: float) -> float:
        order = np.argsort(-np.concatenate([known_logits, new_logits + offset], axis=1), axis=1, kind="stable")
        lists = np.take_along_axis(items, order[:, :MAIN_K], axis=1)
        return score_lists(matrix, user_indices, lists, (MAIN_K,)).compute_means()[_METRIC]

    if not (scores := {share: score_offset(offset) for share, offset in offsets.items() if np.isfinite(offset)}):
        return HIDING_OFFSET
    reference_score, best_share = score_offset(HIDING_OFFSET), max(scores, key=scores.__getitem__)
    min_score = (1 - _TOLERATED_LOSS) * max(scores[best_share], reference_score)
    share = max([best_share, *(each for each, score in scores.items() if each <= pair_share and score >= min_score)])
    _log.info(
        f"New items get {share:.1%} of the validation lists, which takes NDCG@20 from {reference_score:.4f} to "
        f"{scores[share]:.4f}."
    )
    return offsets[share]


def _get_weights(ranker: Ranker) -> Weights:
    return ranker.settings.content_weights or {}


def _select_rare_weight(ranker: Ranker, valid: HeldOutPairs, weights: Weights) -> float:
    """Raises the weight for as long as that helps, and returns 0 unless the gain is two standard errors."""
    user_indices = sample_scored_users(valid.matrix, _MAX_USER_COUNT)

    def score_weight(weight: float) -> np.ndarray:
        candidate = ranker.replace_content_weights(weights | {"new_offset": HIDING_OFFSET, "rare_description": weight})
        lists = candidate.rank_users(user_indices, MAIN_K)[1]
        return score_lists(valid.matrix, user_indices, lists, (MAIN_K,)).metrics_by_user[_METRIC]

    best_weight, reference_scores = 0.0, score_weight(0.0)
    best_scores = reference_scores
    for weight in _RARE_WEIGHTS:
        if (scores := score_weight(weight)).mean() < best_scores.mean():
            break
        best_weight, best_scores = weight, scores
    return best_weight if is_significant_gain(best_scores, reference_scores, error_count=2) else 0.0
