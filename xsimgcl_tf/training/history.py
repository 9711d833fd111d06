"""A phase's history: one row for each epoch, with its times, mean losses and validation scores."""

from typing import Any

from xsimgcl_tf.ranking.metrics import MAIN_K, MAIN_METRIC

History = list[dict[str, Any]]

VALID_PREFIX = "valid_"
VALID_METRIC = VALID_PREFIX + MAIN_METRIC
# The entries of a row that are not loss terms, apart from the validation scores.
DIAGNOSTIC_NAMES = ("phase", "epoch", "setup_seconds", "train_seconds", "eval_seconds", "uniformity")


def find_best_epoch(history: History) -> int | None:
    """Returns the first epoch with the highest validation Recall@20, or None if no epoch was validated.

    NDCG@20 breaks ties, which are common with a small catalogue.
    """
    rows = [row for row in history if VALID_METRIC in row]
    return (
        max(rows, key=lambda row: (row[VALID_METRIC], row[f"{VALID_PREFIX}ndcg@{MAIN_K}"]))["epoch"] if rows else None
    )


def get_valid_metrics(row: dict[str, Any]) -> dict[str, float]:
    """Returns a row's validation scores, by the metric's own name."""
    return {name.removeprefix(VALID_PREFIX): value for name, value in row.items() if name.startswith(VALID_PREFIX)}


def name_loss_term(name: str) -> str:
    """Returns the key of a loss term in a row. It gets a prefix if the term's own name would hide another entry."""
    return f"loss_{name}" if name in DIAGNOSTIC_NAMES or name.startswith(VALID_PREFIX) else name
