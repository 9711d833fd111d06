"""Turns a log of events since training into the arguments of `RankerClient.stream`."""

from typing import Any

import numpy as np

from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.vocabulary import Vocabulary, convert_to_ids
from xsimgcl_tf.ranking.ranker import Ranker


def build_recent_event_arguments(ranker: Ranker, recent: Interactions, arguments: dict[str, Any]) -> dict[str, Any]:
    """Adds each user's likes in `recent` as a history, in order of time, and their dislikes as exclusions.

    Args:
        ranker: The ranker that will answer.
        recent: The events. Likes that are not later than the training data are ignored.
        arguments: `user_ids`, `include_items` and `exclude_items`, each a flat list or None, and any other options.

    Returns:
        The updated arguments. By default the users are the ranker's, followed by the new ones in `recent`.
    """
    events, end_timestamp = recent.events, ranker.context.statistics.end_timestamp
    if arguments["user_ids"] is None:
        is_new = ranker.user_ids.get_indices(recent.user_ids.ids) < 0
        user_ids = np.concatenate([ranker.user_ids.ids, recent.user_ids.ids[is_new]])
    else:
        user_ids = convert_to_ids(arguments["user_ids"])

    def group_by_user(user_indices: np.ndarray, item_indices: np.ndarray) -> list[np.ndarray]:
        order = np.argsort(user_indices, kind="stable")
        # The last group is empty, and serves the users whose index is -1.
        ends = np.searchsorted(user_indices[order], np.arange(1, len(recent.user_ids) + 1))
        groups = np.split(recent.item_ids.ids[item_indices[order]], ends)
        return [groups[index] for index in recent.user_ids.get_indices(user_ids)]

    user_indices, item_indices, timestamps = recent.positive_events
    if timestamps is None:
        is_positive = recent.event_pair_indices >= 0
        user_indices, item_indices = events.user_indices[is_positive], events.item_indices[is_positive]
    elif end_timestamp is not None:
        user_indices, item_indices = user_indices[timestamps > end_timestamp], item_indices[timestamps > end_timestamp]
    arguments = arguments | {"user_ids": user_ids, "histories": group_by_user(user_indices, item_indices)}
    if not recent.negative_feedback_count:
        return arguments
    return arguments | {
        "include_items": _merge_filters(ranker.item_ids, arguments["include_items"], arguments["exclude_items"]),
        "exclude_items": group_by_user(*np.divmod(recent.disliked_pair_keys, len(recent.item_ids))),
    }


def _merge_filters(item_ids: Vocabulary, included_ids: Any, excluded_ids: Any) -> Any:
    """Returns the ids that both filters allow, so that the shared exclusions are not repeated for every user."""
    if excluded_ids is None:
        return included_ids
    included = np.arange(len(item_ids)) if included_ids is None else item_ids.get_indices(included_ids)
    return item_ids.ids[np.setdiff1d(included[included >= 0], item_ids.get_indices(excluded_ids))]
