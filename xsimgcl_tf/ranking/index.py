"""A ranker as a TensorFlow Recommenders index."""

from typing import Any

import numpy as np

from xsimgcl_tf.backend import tf
from xsimgcl_tf.backend_keras2 import tfrs
from xsimgcl_tf.errors import InputError
from xsimgcl_tf.ranking.ranker import Ranker
from xsimgcl_tf.ranking.request import RecommendationRequest
from xsimgcl_tf.ranking.scoring import rank_request_in_parts


class RankerIndex(tfrs.layers.factorized_top_k.TopK):
    """An exact `TopK` layer. It returns scores and identifiers, each `[query_count, k]`.

    A query is a user's index, `[query_count]` or `[query_count, 1]` of integers, and is ranked with all scorers. After
    `index(candidates)` it can also be a vector, `[query_count, width]` of floats, which is ranked by its dot product
    with the candidates alone. Both work eagerly and inside `tf.function`.

    Args:
        ranker: What ranks users.
        k: The default list length.
        include_seen: Whether a user's own items may be listed.
        returns_ids: Whether users' lists hold item ids, padded with `""`, or item indices, padded with -1.
    """

    def __init__(self, ranker: Ranker, k: int = 10, include_seen: bool = False, returns_ids: bool = False) -> None:
        super().__init__(k=k)
        self._ranker, self._include_seen = ranker, include_seen
        self._item_ids = tf.constant(np.append("", ranker.item_ids.ids), tf.string) if returns_ids else None
        self._candidates: tf.Tensor | None = None

    def index(self, candidates: Any, identifiers: Any = None) -> "RankerIndex":
        """Sets the `[candidate_count, width]` vectors that vector queries rank, and what is returned for each."""
        self._candidates = tf.convert_to_tensor(candidates)
        self._identifiers = tf.range(len(candidates)) if identifiers is None else tf.convert_to_tensor(identifiers)
        self._reset_tf_function_cache()
        return self

    def is_exact(self) -> bool:
        return True

    def call(self, queries: Any, k: int | None = None) -> tuple[tf.Tensor, tf.Tensor]:
        queries, k = tf.convert_to_tensor(queries), self._k if k is None else k
        if queries.dtype.is_floating:
            if self._candidates is None:
                raise InputError("Call `index(candidates)` before querying with vectors.")
            scores, candidates = tf.math.top_k(self._compute_score(queries, self._candidates), k)
            return scores, tf.gather(self._identifiers, candidates)
        user_indices = tf.cast(tf.reshape(queries, [-1]), tf.int32)
        if tf.executing_eagerly():
            scores, items = map(tf.constant, self._ranker.rank_users(user_indices.numpy(), int(k), self._include_seen))
        else:
            engine = self._ranker.get_engine("users")
            request = RecommendationRequest(user_indices, tf.fill(tf.shape(user_indices), self._include_seen))
            scores, items = rank_request_in_parts(engine.plan, engine.get_tensors(), request, k)
        return scores, items if self._item_ids is None else tf.gather(self._item_ids, items + 1)
