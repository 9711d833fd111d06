import os
import signal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ranking.factories import USER_COUNT, make_model, make_ranker
from xsimgcl_tf.backend import tf
from xsimgcl_tf.errors import InputError
from xsimgcl_tf.ranking import engine, request
from xsimgcl_tf.ranking.client import StaticRankerClient
from xsimgcl_tf.ranking.ranker import build_ranker
from xsimgcl_tf.ranking.request import RecommendationRequest, compute_part_boundaries
from xsimgcl_tf.ranking.scorers import SCORERS


def count_compiled_functions(ranker):
    return sum(signature.entry_capacity is not None for signature in ranker.get_engine("users")._traced_functions)


@pytest.mark.parametrize("compiled", [False, True])
def test_ranking_in_parts_equals_ranking_at_once(monkeypatch, compiled):
    client = StaticRankerClient(make_ranker())
    user_ids, options = [*client.user_embeddings.ids, "nobody"], {"exclude_items": ["i149"]}
    expected = client.recommend(user_ids, 20, **options)
    monkeypatch.setattr(request, "MAX_QUERIES_PER_PART", 16)
    monkeypatch.setattr(request, "MAX_ENTRIES_PER_PART", 300)
    monkeypatch.setattr(engine, "MIN_SCORES_TO_COMPILE", 0 if compiled else np.inf)
    actual = client.recommend(user_ids, 20, **options)
    assert bool(count_compiled_functions(client.ranker)) == compiled
    np.testing.assert_array_equal(actual.item_ids, expected.item_ids)
    np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-5)


def test_recurring_single_requests_are_compiled_and_give_the_same_lists_with_every_scorer():
    names = [name for scorer in SCORERS if scorer.signal != "content" for name in scorer.feature_names]
    client = StaticRankerClient(make_ranker(scorer_weights=dict.fromkeys(names, 0.1)))
    user_ids = client.user_embeddings.ids
    options = {"include_items": [f"i{item}" for item in range(0, 150, 2)], "include_seen": True}
    lists = [client.recommend([user_id], **options).scores[0] for user_id in user_ids]
    assert count_compiled_functions(client.ranker) == 1
    np.testing.assert_allclose(lists, client.recommend(user_ids, **options).scores, atol=1e-4)


@given(lengths=st.lists(st.sampled_from([0, 40, 770, 100_000]), max_size=40), column_count=st.sampled_from([10, 2**24]))
def test_a_part_holds_a_bounded_number_of_scores_and_history_entries(lengths, column_count):
    lengths = np.repeat(np.array(lengths, np.int64), 50)
    batch = RecommendationRequest(np.arange(len(lengths), dtype=np.int32), None)
    boundaries = compute_part_boundaries({"history_starts": np.cumsum([0, 0, *lengths])}, batch, column_count).numpy()
    assert (boundaries[0], boundaries[-1]) == (0, len(lengths))
    for part in np.split(lengths, boundaries[1:-1]):
        assert len(part) * column_count <= request.MAX_SCORES_PER_PART
        assert part[1:].sum() < request.MAX_ENTRIES_PER_PART


def test_new_vectors_and_weights_reuse_the_traced_function(ranker):
    users = np.arange(USER_COUNT)
    first_lists = ranker.rank_users(users, 5)[1]
    trace_count = engine._trace_function.cache_info().misses
    settings = ranker.settings.replace_fields(scorer_weights={"embedding": 2, "item_knn": 3})
    other_lists = build_ranker(make_model(ranker.context.interactions, seed=1), settings).rank_users(users, 7)[1]
    assert engine._trace_function.cache_info().misses == trace_count
    assert (first_lists != other_lists[:, :5]).any()


def test_tensor_float_32_is_off_while_ranking_and_restored_afterwards(ranker, monkeypatch):
    states, is_enabled = [], tf.config.experimental.tensor_float_32_execution_enabled
    monkeypatch.setattr(engine.RankingEngine, "_rank_part", lambda *_: states.append(is_enabled()))
    ranker.rank_users(np.arange(3), 5)
    assert (states, is_enabled()) == ([False], True)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_after_a_query_fails_with_the_remedy(client):
    client.recommend(["u1"])
    if not (child_pid := os.fork()):
        exit_code = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(120)
            client.recommend(["u1"])
        except InputError as error:
            exit_code = 0 if "spawn" in str(error) else 2
        finally:
            os._exit(exit_code)
    assert os.waitpid(child_pid, 0)[1] == 0
