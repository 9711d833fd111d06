"""Runs a scoring program from Python: as a plain graph, or compiled by XLA where the work repays the compilation."""

import collections
import functools
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from xsimgcl_tf.backend import disable_tf32, tf
from xsimgcl_tf.ranking import scoring
from xsimgcl_tf.ranking.program import ScoringProgram
from xsimgcl_tf.ranking.request import RecommendationRequest, compute_part_boundaries
from xsimgcl_tf.ranking.runtime import check_not_forked
from xsimgcl_tf.ranking.scoring import ScoringPlan, TensorGroups

MIN_SCORES_TO_COMPILE = 5e9
# XLA adds sparse terms to the scores far faster than TensorFlow's own kernel.
MIN_ENTRIES_TO_COMPILE = 3e5
# Compiling takes under a second and halves the time of one user's request, so a recurring kind of request is compiled.
MIN_REPEATS_TO_COMPILE = 20
# Traced functions take a model's arrays as arguments, so models of equal shapes share them. The cache is bounded,
# because every new data set has new shapes.
_TRACE_CACHE_SIZE = 16
_ROW_START_NAMES = ("history_starts", "dislike_starts")

Lists = tuple[np.ndarray, np.ndarray]
_GroupSpecs = tuple[tuple[str, tuple[tuple[str, tf.TensorSpec], ...]], ...]


class _Signature(NamedTuple):
    """What a trace depends on, besides the shapes of the model.

    Attributes:
        function: Takes the plan, the tensors, the request and, if it ranks, `k` and `entry_capacity`.
        plan: The static part of the program.
        field_shapes: The shape of each field of the request, or None for an absent field.
        k: The static list length of a compiled function. A plain one takes it as a tensor.
        entry_capacity: The static number of history entries of a compiled function, and None for a plain one.
    """

    function: Callable[..., Any]
    plan: ScoringPlan
    field_shapes: tuple[tuple[int | None, ...] | None, ...]
    k: int | None = None
    entry_capacity: int | None = None


class RankingEngine:
    """Holds the tensors of one program on each device that has used it."""

    def __init__(self, program: ScoringProgram) -> None:
        self.plan, self._arrays = program
        self._specs: _GroupSpecs = tuple(
            (group, tuple((name, tf.TensorSpec(array.shape, array.dtype)) for name, array in arrays.items()))
            for group, arrays in self._arrays.items()
        )
        self._tensors_by_device: dict[str, TensorGroups] = {}
        self._traced_functions: dict[_Signature, Any] = {}
        self._request_counts: collections.Counter[_Signature] = collections.Counter()

    def get_tensors(self) -> TensorGroups:
        """Returns the program's tensors on the current device."""
        check_not_forked()
        with tf.init_scope():
            device = tf.constant(0.0).device
            if device not in self._tensors_by_device:
                arrays_by_id = {id(array): array for array in tf.nest.flatten(self._arrays)}
                tensors_by_id = {key: tf.identity(array) for key, array in arrays_by_id.items()}
                self._tensors_by_device[device] = tf.nest.map_structure(lambda a: tensors_by_id[id(a)], self._arrays)
        return self._tensors_by_device[device]

    def rank(self, request: RecommendationRequest, k: int) -> Lists:
        """Returns the scores and item indices of each query's list, `[query_count, k]`. See `select_top_k`."""
        tensors = self.get_tensors()
        with disable_tf32():
            if len(request.user_indices) <= 1:
                return self._rank_part(tensors, request, k, row_count=1, min_repeats=MIN_REPEATS_TO_COMPILE)
            boundaries = compute_part_boundaries(tensors["queries"], request, self.plan.values_per_query).numpy()
            row_count = int(np.diff(boundaries).max()) if self._is_worth_compiling(request) else None
            device = tf.constant(0.0).device

            def rank_rows(rows: tuple[int, int]) -> Lists:
                with tf.device(device):
                    return self._rank_part(tensors, request.slice_rows(*rows), k, row_count)

            if len(boundaries) == 2:
                return self._rank_part(tensors, request, k, row_count)
            # The top-k runs on one core, so it is overlapped with the next part's matrix product.
            with ThreadPoolExecutor(2) as pool:
                scores, items = zip(*pool.map(rank_rows, itertools.pairwise(boundaries)), strict=True)
        return np.concatenate(scores), np.concatenate(items)

    def compute_scores(self, request: RecommendationRequest) -> np.ndarray:
        """Returns the score of every item before any filter, `[query_count, item_count]`, all in memory at once."""
        with disable_tf32():
            signature = _Signature(_compute_request_scores, self.plan, _get_dynamic_shapes(request))
            return np.asarray(self._call(signature, self.get_tensors(), request, 0))[:, : self.plan.item_count]

    def _count_entries(self, user_indices: np.ndarray, starts_name: str = "history_starts") -> np.ndarray:
        row_starts = self._arrays["queries"].get(starts_name)
        return np.zeros(1, int) if row_starts is None else row_starts[user_indices + 2] - row_starts[user_indices + 1]

    def _is_worth_compiling(self, request: RecommendationRequest) -> bool:
        if any(items is not None and len(items) > 1 for items in (request.included_items, request.excluded_items)):
            return False
        entry_count = self._count_entries(request.user_indices).sum() * (len(self.plan.scorers) > 1)
        score_count = len(request.user_indices) * self.plan.column_count * len(self.plan.scorers) ** 2
        return bool(score_count > MIN_SCORES_TO_COMPILE or entry_count > MIN_ENTRIES_TO_COMPILE)

    def _rank_part(
        self, tensors: TensorGroups, request: RecommendationRequest, k: int, row_count: int | None, min_repeats: int = 0
    ) -> Lists:
        """Ranks with XLA, padded to `row_count` rows, once the same shapes have come `min_repeats` times before."""
        query_count = len(request.user_indices)
        signature = _Signature(scoring.rank_request, self.plan, _get_dynamic_shapes(request))
        # Merging given events with stored ones has shapes that depend on the data, which XLA cannot compile.
        if row_count is not None and query_count and request.histories is None:
            padded_request = _pad_request(request, row_count)
            lengths, dislikes = (self._count_entries(request.user_indices, name) for name in _ROW_START_NAMES)
            static_signature = _Signature(
                scoring.rank_request,
                self.plan._replace(fallback_scorers=()) if lengths.all() else self.plan,
                tuple(None if field is None else field.shape for field in padded_request),
                k,
                _round_up_size(int(max(lengths.sum(), dislikes.sum(), 4 * row_count))),
            )
            self._request_counts[static_signature] += 1
            if self._request_counts[static_signature] > min_repeats:
                signature, request = static_signature, padded_request
        scores, items = self._call(signature, tensors, request, k)
        return scores.numpy()[:query_count], items.numpy()[:query_count]

    def _call(self, signature: _Signature, tensors: TensorGroups, request: RecommendationRequest, k: int) -> Any:
        if (traced := self._traced_functions.get(signature)) is None:
            traced = self._traced_functions[signature] = _trace_function(signature, self._specs)
        arguments = [tensors[group][name] for group, specs in self._specs for name, _ in specs]
        arguments += [tf.constant(field) for field in (*request, None if signature.k else k) if field is not None]
        # The public call binds its arguments in Python, which takes longer than ranking for one user.
        return traced._call_flat(arguments, traced.captured_inputs)


def _compute_request_scores(
    plan: ScoringPlan, tensors: TensorGroups, request: RecommendationRequest, *_: object
) -> tf.Tensor:
    queries, weight_indices, _filter = scoring.prepare_inputs(plan, tensors, request)
    return scoring.compute_scores(plan, tensors, queries, weight_indices)


@functools.lru_cache(_TRACE_CACHE_SIZE)
def _trace_function(signature: _Signature, group_specs: _GroupSpecs) -> Any:
    """Traces `signature.function` with flat arguments: the program's tensors, the request's fields, a dynamic k."""
    function, plan, field_shapes, static_k, entry_capacity = signature

    def call_with_structure(*flat_arguments: tf.Tensor) -> Any:
        arguments = iter(flat_arguments)
        tensors = {group: {name: next(arguments) for name, _ in specs} for group, specs in group_specs}
        request = RecommendationRequest(*[None if shape is None else next(arguments) for shape in field_shapes])
        return function(plan, tensors, request, static_k or next(arguments), entry_capacity)

    fields = zip(RecommendationRequest._fields, field_shapes, strict=True)
    traceable = tf.function(call_with_structure, autograph=False, jit_compile=entry_capacity is not None or None)
    return traceable.get_concrete_function(
        *(spec for _, specs in group_specs for _, spec in specs),
        *(tf.TensorSpec(shape, tf.bool if name == "include_seen" else tf.int32) for name, shape in fields if shape),
        *([] if static_k else [tf.TensorSpec([], tf.int32)]),
    )


def _get_dynamic_shapes(request: RecommendationRequest) -> tuple[tuple[None, ...] | None, ...]:
    return tuple(None if field is None else (None,) * field.ndim for field in request)


def _round_up_size(count: int) -> int:
    """Returns the next power of 4 from 256, so that few shapes are compiled."""
    return 4 ** ((max(count, 256) - 1).bit_length() + 1 >> 1)


def _pad_request(request: RecommendationRequest, row_count: int) -> RecommendationRequest:
    """Pads a request that has no histories and only shared filters."""

    def pad(values: np.ndarray, length: int, fill_value: int) -> np.ndarray:
        padded = np.full((*values.shape[:-1], length), fill_value, values.dtype)
        padded[..., : values.shape[-1]] = values
        return padded

    filters = (each if each is None else pad(each, _round_up_size(each.shape[1]), -1) for each in request[3:])
    return RecommendationRequest(
        pad(request.user_indices, row_count, -1), pad(request.include_seen, row_count, 0), None, *filters
    )
