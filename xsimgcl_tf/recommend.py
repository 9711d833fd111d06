"""Writes lists from a finished run as CSV or Parquet: for some users, a guest's history, similar items, or every user.

python -m xsimgcl_tf.recommend --run_dir=runs/shop --users=ann,bob --k=5
"""

import logging
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from xsimgcl_tf import command, storage
from xsimgcl_tf.config.base import ValidatedSettings, declare_setting
from xsimgcl_tf.config.ranking import MAX_K, StoredRunOptions
from xsimgcl_tf.errors import UsageError
from xsimgcl_tf.id_flags import parse_id_list, read_id_file

if TYPE_CHECKING:
    from xsimgcl_tf.ranking.client import RankerClient
    from xsimgcl_tf.ranking.ranker import Ranker
    from xsimgcl_tf.ranking.results import Recommendations

_logger = logging.getLogger("xsimgcl_tf.recommend")
_ID_FILE_FLAGS = ("users_file", "include_items", "exclude_items")
_CONFLICTING_FLAGS = {
    "users": ("users_file",),
    "history": ("users_file", "recent_events"),
    "similar_to": ("users", "users_file", "history", "recent_events", "include_seen", "explain"),
}


class QueryFlags(ValidatedSettings):
    """Whose lists to write. A list of ids is one row of CSV, so an id with a comma goes in double quotes."""

    k: int = declare_setting(10, "Items in each list.", ge=1, le=MAX_K)
    users: str | None = declare_setting(None, 'User ids, as in ann,bob,"Lee, A.". By default, every user.')
    users_file: str | None = declare_setting(None, "A file of user ids, one to a line.")
    history: str | None = declare_setting(
        None, "Item ids, latest last: a guest's items, or the events since training of the one user in --users."
    )
    recent_events: str | None = declare_setting(None, "A log of events since training, in the format of the run's log.")
    similar_to: str | None = declare_setting(None, "Item ids to find similar items for.")
    include_items: str | None = declare_setting(None, "A file of the only item ids that may be listed, one to a line.")
    exclude_items: str | None = declare_setting(None, "A file of item ids that may not be listed, one to a line.")
    item_filter: str | None = declare_setting(None, 'A SQL condition on the catalogue\'s columns, such as "stock > 0".')
    include_seen: bool = declare_setting(False, "Items that the user already has may be listed.")
    explain: bool = declare_setting(False, "Add the column explanation: the items of the history that count most.")
    output: str | None = declare_setting(None, "A .csv or .parquet file to write. By default, CSV is printed.")
    raw_ids: bool = declare_setting(False, "Write text as it is, even if a spreadsheet would run it as a formula.")


def _parse_ids(query: QueryFlags, flag_name: str) -> list[str] | None:
    if (value := getattr(query, flag_name)) is None:
        return None
    return (read_id_file if flag_name in _ID_FILE_FLAGS else parse_id_list)(value, flag_name)


def _validate_flags(query: QueryFlags) -> None:
    for name, other_names in _CONFLICTING_FLAGS.items():
        for other_name in other_names:
            if getattr(query, name) and getattr(query, other_name):
                raise UsageError(f"--{name} and --{other_name} cannot be combined. Give only one of them.")
    if query.history and len(_parse_ids(query, "users") or ()) > 1:
        raise UsageError("--history belongs to one user. For several --users, give their events as --recent_events.")
    if query.output is not None:
        if Path(query.output).suffix.lower() not in (".csv", ".parquet"):
            raise UsageError(f"--output must end in .csv or .parquet, not {query.output!r}.")
        storage.check_replaceable(Path(query.output))


def _warn_about_unknown_items(ranker: "Ranker", item_ids: list[str] | None, flag_name: str) -> None:
    unknown_ids = (
        [item_ids[index] for index in np.flatnonzero(ranker.item_ids.get_indices(item_ids) < 0)] if item_ids else []
    )
    if unknown_ids:
        examples = ", ".join(unknown_ids[:5])
        _logger.warning(
            "%d ids of --%s are not in the model, and are ignored: %s", len(unknown_ids), flag_name, examples
        )


def _query_lists(
    client: "RankerClient", run_directory: str, query: QueryFlags, user_ids: list[str] | None, options: dict[str, Any]
) -> Iterable["Recommendations"]:
    from xsimgcl_tf.ranking.recent_events import build_recent_event_arguments
    from xsimgcl_tf.stored_run import read_later_events

    if item_ids := _parse_ids(query, "similar_to"):
        return [client.similar_items(item_ids, query.k, **options)]
    arguments: dict[str, Any] = options | {
        "user_ids": user_ids,
        "include_seen": query.include_seen,
        "explain": query.explain,
    }
    if history := _parse_ids(query, "history"):
        _warn_about_unknown_items(client.ranker, history, "history")
        arguments |= {"user_ids": user_ids or [""], "histories": [history]}
    elif query.recent_events is not None:
        recent = read_later_events(run_directory, query.recent_events)
        arguments = build_recent_event_arguments(client.ranker, recent, arguments)
    return (lists for _, lists in client.stream(k=query.k, **arguments))


def _log_counts(parts: Iterable["Recommendations"]) -> Iterator["Recommendations"]:
    unknown_count = empty_count = 0
    for lists in parts:
        unknown_count += int(np.count_nonzero(~lists.known))
        empty_count += int(np.count_nonzero(lists.item_ids[:, 0] == ""))
        yield lists
    if unknown_count:
        _logger.warning("%d of the queries have no id that the model knows, and get popular items.", unknown_count)
    if empty_count:
        _logger.warning("%d of the lists are empty, because every item is seen or filtered out.", empty_count)


def main() -> None:
    query = QueryFlags(**command.get_explicit_flags(QueryFlags))
    _validate_flags(query)
    run_options = StoredRunOptions(**command.get_explicit_flags(StoredRunOptions))
    user_ids = _parse_ids(query, "users") or _parse_ids(query, "users_file")
    filters = {name: _parse_ids(query, name) for name in ("include_items", "exclude_items")}
    command.start_tensorflow()
    from xsimgcl_tf.ranking.list_writers import write_csv, write_lists
    from xsimgcl_tf.stored_run import load_client

    client = load_client(run_options)
    # `Path.is_file` raises for a list of ids that is longer than a file name may be.
    is_file = query.users is not None and os.path.isfile(query.users)  # noqa: PTH113
    if is_file and client.ranker.user_ids.get_indices([query.users])[0] < 0:
        raise UsageError(f"--users={query.users} names a file, and no user has that id. Give it as --users_file.")
    for flag_name, item_ids in filters.items():
        _warn_about_unknown_items(client.ranker, item_ids, flag_name)
    options = filters | {"item_filter": query.item_filter}
    parts = _log_counts(_query_lists(client, run_options.run_dir, query, user_ids, options))
    if query.output is None:
        write_csv(parts, sys.stdout, escape_formulas=not query.raw_ids)
    else:
        write_lists(parts, Path(query.output), escape_formulas=not query.raw_ids)


if __name__ == "__main__":
    command.define_flags(StoredRunOptions, QueryFlags)
    command.run_command(main, main_flags=("run_dir", "users", "k", "history", "similar_to"), has_json=False)
