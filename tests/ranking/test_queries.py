import numpy as np
import pytest

from tests.ranking.factories import make_model
from xsimgcl_tf.backend import tf
from xsimgcl_tf.config.ranking import RankingSettings
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.ranking.queries import build_queries
from xsimgcl_tf.ranking.ranker import build_ranker

EVENTS = [
    ("ann", "a", 10),
    ("ann", "b", 20),
    ("ann", "c", 20),
    ("ann", "a", 30),
    ("ann", "d", 5),
    ("bob", "a", 40),
    ("bob", "e", 40),
]


def list_entries(user_indices, histories, has_times=True):
    """Returns (query, item id) -> (rank, age, count, pair index)."""
    users, items, times = zip(*EVENTS, strict=True)
    model = make_model(Interactions.from_arrays(users, items, times=times if has_times else None))
    ranker = build_ranker(model, RankingSettings(min_buyers=1))
    arrays = ranker.build_program("histories").arrays["queries"] | ranker.context.statistics.recency_arrays
    histories = None if histories is None else tf.constant([ranker.item_ids.get_indices(row) for row in histories])
    queries = build_queries(tf.nest.map_structure(tf.constant, arrays), tf.constant(user_indices), histories)
    keys = zip(queries.entry_queries.numpy(), ranker.item_ids.ids[queries.entry_items], strict=True)
    values = np.stack([queries.entry_ranks, queries.entry_ages, queries.entry_counts, queries.entry_pairs], axis=1)
    return dict(zip(keys, map(tuple, values.tolist()), strict=True))


def test_stored_entries_have_rank_age_and_count_and_a_basket_shares_its_rank():
    assert list_entries([-1, 0], None) == {
        (1, "a"): (0, 10, 2, 0),
        (1, "b"): (1, 20, 1, 1),
        (1, "c"): (1, 20, 1, 2),
        (1, "d"): (3, 35, 1, 3),
    }


def test_given_events_are_the_most_recent_and_merge_with_stored_entries():
    assert list_entries([1, -1], [["e", "b", "", ""], ["c", "unknown", "d", "c"]]) == {
        (0, "a"): (2, 0, 1, 4),
        (0, "e"): (1, 0, 2, 5),
        (0, "b"): (0, 0, 1, -1),
        (1, "c"): (0, 0, 2, -1),
        (1, "d"): (1, 0, 1, -1),
    }


@pytest.mark.parametrize(("item_id", "expected"), [("a", (0, 0, 2, 0)), ("d", (0, 0, 1, 3))])
def test_a_log_without_times_has_counts_and_equal_ranks(item_id, expected):
    assert list_entries([0], None, has_times=False)[0, item_id] == expected
