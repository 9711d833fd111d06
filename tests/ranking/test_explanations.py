import numpy as np

from tests.ranking.factories import compute_entry_terms, convert_to_item_ids
from xsimgcl_tf.ranking import explanations
from xsimgcl_tf.ranking.client import StaticRankerClient


def test_explanations_name_the_largest_terms_of_items_with_enough_buyers(client, monkeypatch):
    monkeypatch.setattr(explanations, "_MAX_QUERIES_PER_PART", 4)
    client = client.derive_client(min_buyers=12)
    ranker, users = client.ranker, range(1, 11)
    lists = client.recommend([f"u{user}" for user in users], 4, histories=[["i149"]] * 10, explain=True)
    has_enough_buyers, hidden_count = ranker.context.has_enough_buyers > 0, 0
    for row, user in enumerate(users):
        history = np.union1d(ranker.context.interactions.matrix[[user]].indices, [149])
        for position, terms in enumerate(
            compute_entry_terms(ranker, history).T[ranker.item_ids.get_indices(lists.item_ids[row])]
        ):
            ordered = history[np.argsort(-terms)]
            expected = convert_to_item_ids(ordered[has_enough_buyers[ordered]][:3])
            assert lists.explanation_item_ids[row, position].tolist() == expected
            assert lists.explanations[row, position] == "; ".join(expected)
            hidden_count += not has_enough_buyers[ordered[:3]].all()
    assert hidden_count


def test_repeats_popular_items_and_padding_have_their_own_explanations(client):
    lists = client.recommend(
        ["nobody"] * 2, 2, histories=[["i140"], []], include_items=["i140"], include_seen=True, explain=True
    )
    assert lists.explanations.tolist() == [["re-order", ""], ["popular", ""]]


def test_popularity_is_named_when_it_outweighs_the_history(ranker):
    for weight, expected in ((100, True), (0.001, False)):
        client = StaticRankerClient(ranker.replace_weights({"embedding": 1, "user_count": weight}))
        assert client.recommend(["u1"], 1, explain=True).explanations[0, 0].startswith("popular") == expected
