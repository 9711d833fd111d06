"""Sample recommendations for the report: a few users' histories beside their lists."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xsimgcl_tf.data.item_catalog import ItemCatalog
from xsimgcl_tf.ranking.ranker import Ranker

_USER_COUNT, _ITEM_COUNT = 5, 8


def sample_recommendations(ranker: Ranker, catalog: ItemCatalog | None) -> list[dict[str, Any]]:
    """Returns rows for up to five random users, with their latest items and their lists.

    Items are named from `catalog`, or else from the run's own catalogue, if it has one.
    """
    events, catalog = ranker.trained_model.interactions.positive_events, ranker.catalog if catalog is None else catalog
    user_indices = np.random.default_rng(0).permutation(np.unique(events.user_indices))[:_USER_COUNT]
    _, recommended_items = ranker.rank_users(user_indices, _ITEM_COUNT)

    def describe_items(item_indices: Sequence[int]) -> list[str]:
        ids = ranker.item_ids.ids[item_indices]
        names = [""] * len(ids) if catalog is None else catalog.get_names(ids)
        return [f"{name} ({item_id})" if name else item_id for item_id, name in zip(ids, names, strict=True)]

    rows = []
    for user_index, item_indices in zip(user_indices, recommended_items, strict=True):
        history = list(dict.fromkeys(events.item_indices[events.user_indices == user_index][::-1].tolist()))
        rows.append(
            {
                "user_id": ranker.user_ids.ids[user_index],
                "history_length": len(history),
                "history": describe_items(history[:_ITEM_COUNT]),
                "recommendations": describe_items(item_indices[item_indices >= 0]),
            }
        )
    return rows
