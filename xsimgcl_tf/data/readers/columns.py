"""Decides which column holds the user, the item, the timestamp and each type of feedback."""

import itertools
import re
from collections.abc import Collection, Sequence

from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.data.readers.sql import format_names
from xsimgcl_tf.data.timestamps import MIN_EPOCH_SECONDS
from xsimgcl_tf.errors import InputError

ID_ROLES = ("user", "item")
ROLES = (*ID_ROLES, "time", "rating", "quantity", "event")
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")
DATE = re.compile(
    r"(\w{3,9},? )?(\d{4}([-/.]\d\d?){2}|(\d\d?[-/.]){2}(\d\d){1,2}"
    r"|(\d\d?[- ][A-Za-z]{3,9}[- ]|[A-Za-z]{3,9} \d\d?,? )(\d\d){1,2})([T, ].*)?"
)
_FRACTION = re.compile(r"-?\d+[.,]\d*[1-9]0*")

# All patterns match a name after `normalize_name`. For each id role: stems that name it; stems that may instead name
# an attribute of the event; names that are labels without a stem; and names that rarely mean it.
_ID_NAMES = {
    "user": (
        "user|customer|cust|buyer|shopper|visitor|reviewer|viewer|reader|listener|person|u",
        "client|member|account",
        "email|userpseudoid",
        "",
    ),
    "item": (
        "item|product|prod|movie|film|book|song|track|article|video|game|recipe|anime|sku|asin|isbn|i"
        "|stock(?=code)|lineitem(?=sku|name)",
        "artist|business|venue|poi|location|content|news|stock",
        "title|parentasin",
        "location|content|news|stock",
    ),
}
_ID_SUFFIX = "id|idx|index|key|code|no|nr|num|number|uuid|sku"
_ACTION = "event|order|ordered|purchase|purchased|invoice|transaction|review|created|rated|rating|click|interaction"
RATING_NAME = "(my|user|star|review|book|movie)?rating(s|val|value)?|(review)?overall|stars"
LABEL_NAME = "label|(is)?liked?|(is)?click(ed)?|clk|votedup"
# The patterns of each other role, in order of precedence.
_VALUE_NAMES = {
    "time": (
        "(unix|event)?timestamp(ms)?|unix(review)?time|ts",
        f"({_ACTION})?(time|date|datetime|timestamp|at|on)|t",
        f"date({_ACTION})|({_ACTION})+(dt|timestamp)|(watched|viewed|played|listened)(at|on|date)|timems",
    ),
    "rating": (RATING_NAME, "label", LABEL_NAME, "score|weight|r", "(my|review)score|vote|thumbs?|feedback"),
    "quantity": (
        "quantity|qty",
        "(item|line|lineitem|order|product)(quantity|qty)|(quantity|qty)(ordered|sold)|units(sold)?",
    ),
    "event": (
        "event(type|name)",
        "(action|activity|behaviou?r|feedback|interaction|transaction)type",
        "event",
        "action|behaviou?r",
        "orderstatus",
        "type",
        "financialstatus|interaction",
        "status",
    ),
}


def get_requested_columns(settings: DataSettings) -> dict[str, str]:
    """Returns the values of the `--*_column` flags that name a column, by role."""
    values = {role: getattr(settings, f"{role}_column") for role in ROLES}
    return {role: value for role, value in values.items() if value not in (None, "none")}


def count_named_roles(cells: Sequence[str], settings: DataSettings, roles: Sequence[str]) -> int:
    """Returns how many of the id `roles` have their column name among `cells`."""
    names = {role: value for role, value in get_requested_columns(settings).items() if not value.isdecimal()}
    return sum(
        bool(match_name(names[role], cells) if role in names else find_candidates(role, cells)) for role in roles
    )


def choose_columns(
    names: Sequence[str], settings: DataSettings, unnamed_rows: Sequence[Sequence[str]] | None = None
) -> dict[str, int]:
    """Assigns columns to roles.

    Args:
        names: The column names.
        settings: Its `*_column` fields override detection.
        unnamed_rows: The first rows of a table that has no header.

    Returns:
        The column index of each of `ROLES` that exists and that `settings` uses. If the date and the time of day are
        separate columns, the latter has the key `clock`.

    Raises:
        InputError: A required role has no column, or a role has several candidates.
    """
    if len(names) < 2:
        raise InputError(f"A user column and an item column are required, but the columns are: {format_names(names)}.")
    chosen: dict[str, int] = {}
    for role, value in get_requested_columns(settings).items():
        index = resolve_column(f"{role}_column", value, names)
        for other_role in (other_role for other_role in chosen if chosen[other_role] == index):
            raise InputError(f"--{other_role}_column and --{role}_column both mean {names[index]!r}. Change one.")
        chosen[role] = index

    if unnamed_rows is None:
        free_names = ["" if index in chosen.values() else name for index, name in enumerate(names)]
        candidates = {role: find_candidates(role, free_names) for role in ROLES}
    else:
        candidates = _find_candidates_by_content(unnamed_rows, len(names), chosen)
    if candidates["quantity"] and settings.min_rating is None:
        # In order lines, `weight` is the mass of the product.
        candidates["rating"] = [index for index in candidates["rating"] if normalize_name(names[index]) != "weight"]
    if "time" not in chosen and (date_and_clock := _match_date_and_clock(candidates["time"], names)):
        candidates["time"], candidates["clock"] = [date_and_clock[0]], [date_and_clock[1]]

    unused_roles = {role for role in ROLES if getattr(settings, f"{role}_column") == "none"}
    unused_roles |= {"clock"} if "time" in unused_roles else set()
    if not settings.detect_dislikes:
        unused_roles |= {"quantity", "event"} | ({"rating"} if settings.min_rating is None else set())
    if settings.split == "random" and len(candidates["time"]) > 1:
        candidates["time"] = []
    candidates |= {role: [index] for role, index in chosen.items()} | {role: [] for role in unused_roles}

    is_required = {"user": True, "item": True, "time": settings.requires_timestamps}
    is_required["rating"] = settings.min_rating is not None
    questions = [
        _format_question(role, [names[index] for index in indices])
        for role, indices in candidates.items()
        if len(indices) > 1 or (not indices and is_required.get(role))
    ]
    if questions:
        raise InputError(f"{' '.join(questions)} The columns are {format_names(names)}.")
    return {role: indices[0] for role, indices in candidates.items() if indices}


def normalize_name(name: str) -> str:
    """Removes case, punctuation, a unit in parentheses, and the type that RecBole appends after a colon."""
    return re.sub(r":(token|float)(_seq)?$|(?<=.)\(.*\)|[\W_]", "", name.casefold())


def match_name(name: str, names: Sequence[str]) -> list[int]:
    """Returns the indices of the `names` that equal `name`, or else of those that do after `normalize_name`."""
    exact_indices = [index for index, other in enumerate(names) if other == name]
    normalized = normalize_name(name)
    return exact_indices or [index for index, other in enumerate(names) if normalize_name(other) == normalized != ""]


def resolve_column(flag: str, value: str, names: Sequence[str]) -> int:
    """Returns the index of the column that `value`, a name or a position from 1, refers to, or raises `InputError`."""
    indices = match_name(value, names)
    if len(indices) == 1:
        return indices[0]
    if not indices and value.isdecimal() and 1 <= int(value) <= len(names):
        return int(value) - 1
    raise InputError(
        f"--{flag}={value} matches {'several columns' if indices else 'no column'}. "
        f"Give a name, or a position from 1 to {len(names)}. The columns are {format_names(names)}."
    )


def find_candidates(role: str, names: Sequence[str]) -> list[int]:
    """Returns the indices of the `names` that are equally plausible for `role`."""
    normalized = [normalize_name(name) for name in names]
    if role in ID_ROLES:
        return sorted(_find_id_candidates(role, normalized))
    return next(filter(None, (list(_match_stems(pattern, normalized)) for pattern in _VALUE_NAMES[role])), [])


def is_user_attribute(name: str) -> bool:
    """Returns whether the column `name`, such as `customer_city`, describes the user."""
    return bool(re.match("|".join(_ID_NAMES["user"][:3]).replace("|u|", "|"), normalize_name(name)))


def _match_stems(pattern: str, names: Sequence[str], excluded_stems: Collection[str] = ()) -> dict[int, str]:
    """Returns the first group of `pattern` for each name that matches it, by index, except for `excluded_stems`."""
    matches = {index: match for index, name in enumerate(names) if name and (match := re.fullmatch(pattern, name))}
    stems = {index: match[1] if match.re.groups else match[0] for index, match in matches.items()}
    return {index: stem for index, stem in stems.items() if stem not in excluded_stems}


def _find_id_candidates(role: str, names: Sequence[str]) -> Collection[int]:
    """An id column outranks the label of the same thing. Columns that name different things are all candidates."""
    strong_stems, weak_stems, generic_labels, unlikely_names = _ID_NAMES[role]
    any_stem = f"({strong_stems}|{weak_stems})"
    ids = _match_stems(f"{any_stem}(?:{_ID_SUFFIX})", names) | _match_stems("(asin|isbn|sku)" * (role == "item"), names)
    bare = _match_stems(f"({strong_stems})", names, ids.values())
    if ids.keys() & _match_stems(f"({strong_stems})(?:{_ID_SUFFIX})?", names).keys():
        return ids | bare
    unlikely = _match_stems(unlikely_names, names)
    weak_bare = {} if ids else _match_stems(f"({weak_stems})", names, unlikely.values())
    found = ids | bare | weak_bare
    found |= _match_stems(f"{any_stem}(?:name|title|email)", names, found.values())
    found |= _match_stems(f"{any_stem}(?:description|desc)", names, found.values())
    if not ids and not bare:
        found |= _match_stems(generic_labels, names)
    if found or not unlikely:
        return found
    # Such a name is the item only if no other column could be.
    other_roles = "|".join(["uid|lat(itude)?|lon(gitude)?|lng", *itertools.chain(*_VALUE_NAMES.values())])
    return [
        i
        for i, name in enumerate(names)
        if name and not is_user_attribute(name) and not re.fullmatch(other_roles, name)
    ]


def _match_date_and_clock(indices: Sequence[int], names: Sequence[str]) -> list[int]:
    """Returns `indices` in the order date, time of day, if they are a pair such as `order_date` and `order_time`."""
    ordered = sorted(indices, key=lambda index: normalize_name(names[index]))
    joined_names = " ".join(normalize_name(names[index]) for index in ordered)
    return ordered if re.fullmatch(r"(\w*)date \1time", joined_names) else []


def _find_candidates_by_content(
    rows: Sequence[Sequence[str]], width: int, chosen: dict[str, int]
) -> dict[str, list[int]]:
    """The field's convention is user, item, then a rating or a timestamp or both. Any other order needs flags."""
    values = [[row[index] for row in rows if index < len(row) and row[index]] for index in range(width)]
    id_roles = [role for role in ID_ROLES if role not in chosen]
    id_indices = [index for index in (0, 1) if index not in chosen.values()]
    is_conventional = (
        width <= 4
        and len(id_indices) == len(id_roles)
        and not any(_matches_majority(values[index], pattern) for index in id_indices for pattern in (DATE, _FRACTION))
    )
    candidates: dict[str, list[int]] = {role: [] for role in ROLES}
    if is_conventional:
        candidates |= {role: [index] for role, index in zip(id_roles, id_indices, strict=True)}
    for index in sorted(set(range(width)) - {*chosen.values(), *candidates["user"], *candidates["item"]}):
        if _matches_majority(values[index], DATE):
            candidates["time"].append(index)
        elif _matches_majority(values[index], NUMBER):
            numbers = [float(value.replace(",", ".")) for value in values[index] if NUMBER.fullmatch(value)]
            candidates["time" if min(numbers) >= MIN_EPOCH_SECONDS else "rating"].append(index)
    return candidates


def _matches_majority(values: Sequence[str], pattern: re.Pattern[str]) -> bool:
    return 2 * sum(bool(pattern.fullmatch(value)) for value in values) > len(values)


def _format_question(role: str, candidate_names: Sequence[str]) -> str:
    if candidate_names:
        opt_out = "" if role in ID_ROLES else f", or give --{role}_column=none"
        return f"The {role} could be {format_names(candidate_names, ' or ')}: choose with --{role}_column{opt_out}."
    alternative = {"rating": ", or remove --min_rating", "time": ", or use --split=random"}.get(role, "")
    return f"No column is clearly the {role}: give --{role}_column{alternative}."
