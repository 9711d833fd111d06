"""The scoring function: a weighted sum of scorers, a candidate filter and a top-k.

These functions are pure. `engine` runs them on tensors, plain or compiled by XLA, and `export` on variables.
"""

import functools
import operator
from collections.abc import Mapping
from typing import NamedTuple

from xsimgcl_tf.backend import tf
from xsimgcl_tf.ranking.candidate_filter import CandidateFilter, build_candidate_filter
from xsimgcl_tf.ranking.queries import Queries, Tensors, build_queries
from xsimgcl_tf.ranking.relative_scores import add_relative_scores
from xsimgcl_tf.ranking.request import RecommendationRequest, compute_part_boundaries
from xsimgcl_tf.ranking.scorers.base import Scorer, SparseScores
from xsimgcl_tf.ranking.top_k import select_top_k

ScorerFeatures = tuple[tuple[type[Scorer], tuple[str, ...]], ...]
TensorGroups = Mapping[str, Tensors]


class ScoringPlan(NamedTuple):
    """The static part of a scoring function. Its tensors come in groups: `queries`, `weights` and one for each scorer.

    A feature's entry in the group `weights` has four values: for a query with a usable history, for one that also
    includes seen items, and the same two for a query with no usable history.

    Attributes:
        scorers: The scorers that apply to a usable history, each with its features whose weight is not zero.
        fallback_scorers: The scorers that apply only to queries with no usable history.
        item_count: The number of items that may be listed.
        column_count: The width of the score matrix.
        block_size: See `select_top_k`.
    """

    scorers: ScorerFeatures
    fallback_scorers: ScorerFeatures
    item_count: int
    column_count: int
    block_size: int

    @property
    def values_per_query(self) -> int:
        """What a query counts towards the size of a part. A content scorer keeps several score matrices alive."""
        return self.column_count * (8 if any(scorer.signal == "content" for scorer, _ in self.scorers) else 1)


class ScoringInputs(NamedTuple):
    """A request with its histories looked up.

    Attributes:
        queries: The users and their histories.
        weight_indices: int32 `[query_count]`: which of a feature's four weights applies.
        candidate_filter: The items that may not be listed.
    """

    queries: Queries
    weight_indices: tf.Tensor
    candidate_filter: CandidateFilter


def prepare_inputs(
    plan: ScoringPlan, tensors: TensorGroups, request: RecommendationRequest, entry_capacity: int | None = None
) -> ScoringInputs:
    """Looks up the histories of `request`, and decides which weights and which filter each query gets."""
    queries = build_queries(tensors["queries"], request.user_indices, request.histories, entry_capacity)
    weight_indices = tf.where(queries.history_lengths > 0, 0, 2) + tf.cast(request.include_seen, tf.int32)
    candidate_filter = build_candidate_filter(tensors["queries"], request, queries, plan.column_count, entry_capacity)
    return ScoringInputs(queries, weight_indices, candidate_filter)


def compute_scores(plan: ScoringPlan, tensors: TensorGroups, queries: Queries, weight_indices: tf.Tensor) -> tf.Tensor:
    """Returns the score of every item, `[query_count, column_count]`, before any filter."""

    def add_scorers(scorers: ScorerFeatures, dense_terms: list[tf.Tensor]) -> tf.Tensor:
        sparse_terms = []
        for scorer, feature_names in scorers:
            weights = {name: tf.gather(tensors["weights"][name], weight_indices) for name in feature_names}
            term = scorer.compute_scores(queries, tensors[scorer.name], weights)
            if isinstance(term, SparseScores):
                sparse_terms.append(term)
            else:
                dense_terms.append(term)
        dense_terms = dense_terms or [tf.zeros([tf.size(weight_indices), plan.column_count])]
        total = tf.ensure_shape(functools.reduce(operator.add, dense_terms), [None, plan.column_count])
        for term in sparse_terms:
            total = term.add_to(total, queries)
        return total

    content_scorers = tuple(each for each in plan.scorers if each[0].signal == "content")
    total = scores = add_scorers(tuple(each for each in plan.scorers if each not in content_scorers), [])
    if plan.fallback_scorers:
        needs_fallback = tf.reduce_any(weight_indices >= 2)
        total = tf.cond(needs_fallback, lambda: add_scorers(plan.fallback_scorers, [scores]), lambda: scores)
        total = tf.ensure_shape(total, [None, plan.column_count])
    if not content_scorers:
        return total
    is_known = tensors[content_scorers[0][0].name]["is_known"]
    return add_relative_scores(total, add_scorers(content_scorers, []), is_known, queries, plan.block_size)


def rank_request(
    plan: ScoringPlan,
    tensors: TensorGroups,
    request: RecommendationRequest,
    k: tf.Tensor | int,
    entry_capacity: int | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Ranks a request whose scores fit in memory at once.

    Args:
        plan: The static part of the program.
        tensors: Its tensors.
        request: The batch.
        k: The list length.
        entry_capacity: Only under XLA. See `gather_row_positions`.

    Returns:
        The scores and item indices of each query's list, `[query_count, k]`. See `select_top_k`.
    """
    queries, weight_indices, candidate_filter = prepare_inputs(plan, tensors, request, entry_capacity)
    scores = candidate_filter.apply_to(compute_scores(plan, tensors, queries, weight_indices), plan.item_count)
    return select_top_k(scores, k, plan.block_size)


def rank_request_in_parts(
    plan: ScoringPlan, tensors: TensorGroups, request: RecommendationRequest, k: tf.Tensor | int
) -> tuple[tf.Tensor, tf.Tensor]:
    """`rank_request` for a batch of any size, inside a graph."""
    boundaries = compute_part_boundaries(tensors["queries"], request, plan.values_per_query)
    part_count = tf.size(boundaries) - 1

    def append_part(part: tf.Tensor, *outputs: tf.TensorArray) -> tuple[tf.Tensor | tf.TensorArray, ...]:
        lists = rank_request(plan, tensors, request.slice_rows(boundaries[part], boundaries[part + 1]), k)
        return part + 1, *(output.write(part, values) for output, values in zip(outputs, lists, strict=True))

    outputs = [tf.TensorArray(dtype, part_count, infer_shape=False) for dtype in (tf.float32, tf.int32)]
    _, *outputs = tf.while_loop(lambda part, *_: part < part_count, append_part, (0, *outputs), parallel_iterations=2)
    scores, items = (tf.ensure_shape(output.concat(), [None, None]) for output in outputs)
    return scores, items
