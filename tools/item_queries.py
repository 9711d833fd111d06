"""Measures what queries about items reveal about their buyers, and what --min_buyers costs in accuracy.

python tools/item_queries.py --dataset=retail.csv.gz --first_days=15 --task=leak
"""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from xsimgcl_tf import command
from xsimgcl_tf.config.base import ValidatedSettings, declare_setting
from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.data.datasets import load_dataset
from xsimgcl_tf.data.held_out import contains_pairs
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.tables import format_table

if TYPE_CHECKING:
    from xsimgcl_tf.ranking.client import RankerClient

LIST_LENGTH, MAX_BUYER_COUNT = 10, 10
DEGREE_RANGES = ((1, 4), (5, 9), (10, 49), (50, 10**9))
Rows = list[dict[str, Any]]


class TaskFlags(ValidatedSettings):
    """What to measure. Training flags apply too."""

    task: Literal["leak", "accuracy"] = declare_setting("leak", "accuracy trains without a quarter of the users.")
    first_days: float | None = declare_setting(None, "Use only the log's first days.", gt=0)


def measure_leak(client: "RankerClient") -> list[Rows]:
    """For items with 1 to 10 buyers: the share of the answer that any of them has bought, and the largest for one.

    Each is given for the list of the most popular items, without a minimum of buyers, and with the run's own minimum.
    """
    ranker = client.ranker
    matrix, degrees = ranker.context.interactions.matrix, ranker.context.statistics.item_degrees
    clients = {"unlimited": client.derive_client(min_buyers=1), "default": client}
    any_buyer_rows, one_buyer_rows = [], []
    for buyer_count in range(1, MAX_BUYER_COUNT + 1):
        items = np.flatnonzero(degrees == buyer_count)
        buyers, item_ids = matrix[:, items].T.tocsr().indices.reshape(-1, buyer_count), ranker.item_ids.ids[items]
        answers = {"most_popular": ranker.item_ids.ids[np.argsort(-degrees, kind="stable")[:LIST_LENGTH]]}
        for name, each in clients.items():
            answers[f"similar_{name}"] = each.similar_items(item_ids, LIST_LENGTH).item_ids
            answers[f"history_{name}"] = each.recommend_from_history(item_ids[:, None], LIST_LENGTH).item_ids
        is_bought = {}  # [item_count, buyer_count, LIST_LENGTH]
        for name, listed_ids in answers.items():
            listed = ranker.item_ids.get_indices(listed_ids.ravel()).reshape(-1, 1, LIST_LENGTH)
            is_bought[name] = contains_pairs(matrix, *np.broadcast_arrays(buyers[:, :, None], listed))
        row: dict[str, Any] = {"buyers": buyer_count, "items": len(items)}
        any_buyer_rows.append(row | {name: each.any(axis=1).mean().item() for name, each in is_bought.items()})
        one_buyer_rows.append(
            row | {name: each.mean(axis=2).max(axis=1).mean().item() for name, each in is_bought.items()}
        )
    return [any_buyer_rows, one_buyer_rows]


def measure_similar_items(client: "RankerClient", held_out: Interactions) -> Rows:
    """By the query item's number of buyers: the mean cosine of its held-out buyers with those of each listed item."""
    from xsimgcl_tf.ranking.client import StaticRankerClient
    from xsimgcl_tf.ranking.ranker import build_ranker

    ranker, held_out_degrees = client.ranker, held_out.matrix.sum(axis=0)
    trained_items = ranker.item_ids.get_indices(held_out.item_ids.ids)
    items = np.flatnonzero((trained_items >= 0) & (held_out_degrees > 0))
    degrees = ranker.context.statistics.item_degrees[trained_items[items]]
    shared_counts = held_out.matrix[:, items].T.tocsr() @ held_out.matrix
    variants: dict[str, dict[str, Any]] = {
        "most popular": {"similarity_weights": {"user_count": 1}},
        "cosine alone, no minimum": {"similarity_weights": {"item_cosine": 1}, "min_buyers": 1},
        "default, no minimum": {"min_buyers": 1},
        "default": {},
    }
    rows = []
    for name, changes in variants.items():
        variant = StaticRankerClient(build_ranker(ranker.trained_model, ranker.settings.replace_fields(**changes)))
        lists = variant.similar_items(held_out.item_ids.ids[items], LIST_LENGTH)
        listed = held_out.item_ids.get_indices(lists.item_ids.ravel())
        queries = np.repeat(np.arange(len(items)), LIST_LENGTH)
        norms = np.sqrt(held_out_degrees[items][queries] * np.maximum(held_out_degrees[listed], 1))
        cosines = np.where(listed < 0, 0, shared_counts[queries, listed] / norms).reshape(len(items), LIST_LENGTH)
        means = {f"{low}+": float(cosines[(low <= degrees) & (degrees <= high)].mean()) for low, high in DEGREE_RANGES}
        rows.append({"similar_items": name, **means})
    return rows


def measure_guest_lists(client: "RankerClient", held_out: Interactions) -> Rows:
    """By minimum of buyers: Recall@20 of a held-out user's later items, from their first item or their first half."""
    user_indices, item_indices, timestamps = held_out.positive_events
    sequences = np.split(held_out.item_ids.ids[item_indices], np.flatnonzero(np.diff(user_indices)) + 1)
    if timestamps is None:
        sequences = list(map(np.random.default_rng(0).permutation, sequences))
    histories = [history for history in (list(dict.fromkeys(each)) for each in sequences) if len(history) > 1]
    rows = []
    for min_buyers in range(1, MAX_BUYER_COUNT + 1):
        variant, row = client.derive_client(min_buyers=min_buyers), {"min_buyers": min_buyers}
        for name, lengths in (("one_item", [1] * len(histories)), ("half", [len(each) // 2 for each in histories])):
            given = [history[:length] for history, length in zip(histories, lengths, strict=True)]
            lists = variant.recommend_from_history(given, 20).item_ids
            recalls = [
                np.isin(each[n:], listed).mean() for each, n, listed in zip(histories, lengths, lists, strict=True)
            ]
            row[f"recall@20_{name}"] = np.mean(recalls).item()
        rows.append(row)
    return rows


def main() -> None:
    flags = TaskFlags(**command.get_explicit_flags(TaskFlags))
    data_settings = DataSettings(**command.get_explicit_flags(DataSettings))
    events = load_dataset(data_settings).train.events
    if flags.first_days and events.timestamps is not None:
        events = events.select(events.timestamps < events.timestamps.min() + 86_400 * flags.first_days)
    held_out_share = 0.25 if flags.task == "accuracy" else 0
    is_held_out = (np.random.default_rng(0).random(len(events.user_ids)) < held_out_share)[events.user_indices]
    command.start_tensorflow()
    from xsimgcl_tf import Recommender

    settings: dict[str, Any] = {"test_share": 0} | command.get_explicit_flags(Settings)
    model = Recommender(**settings)
    model.fit(Interactions.from_event_log(events.select(~is_held_out)), split=data_settings.split, progress=False)
    if flags.task == "leak":
        tables = measure_leak(model)
    else:
        held_out = Interactions.from_event_log(events.select(is_held_out))
        tables = [measure_similar_items(model, held_out), measure_guest_lists(model, held_out)]
    command.print_result(tables, "\n\n".join(map(format_table, tables)))


if __name__ == "__main__":
    command.define_flags(TaskFlags, DataSettings, Settings)
    command.run_command(main, main_flags=("dataset", "task", "first_days"))
