"""Scores a finished run, or anyone's lists, on later events. With a reference, the exit status is 4 if they are worse.

python -m xsimgcl_tf.evaluate --run_dir=runs/shop --test=this-week.csv
python -m xsimgcl_tf.evaluate --run_dir=runs/new --test=today.csv --reference_run_dir=runs/live
"""

import sys
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic

from xsimgcl_tf import command
from xsimgcl_tf.config.base import ValidatedSettings, declare_setting
from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.config.ranking import MAX_K
from xsimgcl_tf.summary import format_gain, format_score_tables

WORSE_EXIT_CODE = 4
# These select or split a data set. The other data flags say how to read a file, and apply to `--test`.
_UNUSED_DATA_FLAGS = (
    *("dataset", "data_dir", "k_core", "split", "test_start_date"),
    *("item_metadata", "item_metadata_column", "item_metadata_table"),
)


class EvaluationFlags(ValidatedSettings):
    """What to score, and what to compare it with."""

    run_dir: str = declare_setting("", "A finished run. Its training data defines the known users and their items.")
    test: str = declare_setting("", "The later events: a file, or a directory or glob of files.")
    recommendations: str | None = declare_setting(
        None, "Score this CSV or Parquet file of user_id, item_id and rank, in place of the run's lists."
    )
    reference_run_dir: str | None = declare_setting(None, "Another run to compare with, such as the one in service.")
    reference_recommendations: str | None = declare_setting(None, "A file of lists to compare with.")
    tolerance: float | None = declare_setting(
        None,
        "The share of the reference's NDCG@20 that may be lost, such as 0 or 0.02. By default the lists are worse "
        "only if the whole 95% interval of the difference is below 0.",
        ge=0,
        le=1,
    )
    include_seen: bool = declare_setting(False, "A user's own items may be listed, and repeats count as hits.")
    top_k: tuple[Annotated[int, pydantic.Field(ge=1, le=MAX_K)], ...] = declare_setting(
        (10, 20), "List lengths to score. 20 is always among them."
    )

    @pydantic.model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if not self.run_dir or not self.test:
            raise ValueError("Give the directory of a finished run as --run_dir, and the later events as --test.")
        if self.reference_run_dir and self.reference_recommendations:
            raise ValueError("--reference_run_dir and --reference_recommendations cannot be combined. Give only one.")
        if self.tolerance is not None and not (self.reference_run_dir or self.reference_recommendations):
            raise ValueError("--tolerance needs --reference_run_dir or --reference_recommendations.")
        return self


def evaluate_run(options: EvaluationFlags, data_flags: dict[str, Any]) -> dict[str, Any]:
    """Returns the result of `evaluate_on_later_events`, with `is_worse` if there is a reference.

    Args:
        options: What to score.
        data_flags: How to read `options.test`. The flags that read the run's own data are the defaults.

    Raises:
        InputError: A run or a file cannot be read, or nothing can be scored.
    """
    from xsimgcl_tf.ranking.later_evaluation import ListSource, build_later_split, evaluate_on_later_events
    from xsimgcl_tf.ranking.stored_lists import read_stored_lists
    from xsimgcl_tf.stored_run import read_later_events
    from xsimgcl_tf.training.run_directory import RunDirectory

    ranker = RunDirectory(Path(options.run_dir)).read_ranker()
    later = read_later_events(options.run_dir, options.test, **data_flags)
    source: ListSource = read_stored_lists(options.recommendations) if options.recommendations else ranker
    train = ranker.context.interactions
    reference: ListSource | None = None
    if options.reference_run_dir:
        reference = RunDirectory(Path(options.reference_run_dir)).read_ranker()
        train = train.merge(reference.context.interactions)
    elif options.reference_recommendations:
        reference = read_stored_lists(options.reference_recommendations)
    split, top_k = build_later_split(train, later), sorted({20, *options.top_k})
    result = evaluate_on_later_events(split, source, reference, top_k, options.include_seen)
    if comparison := result.get("reference_comparison"):
        reference_score = result["reference" + "_including_seen" * options.include_seen][comparison["metric"]]
        allowed_loss = comparison["margin"] if options.tolerance is None else options.tolerance * reference_score
        result["is_worse"] = comparison["gain"] < -allowed_loss
        result["reference_verdict"] = (
            f"By NDCG@20, that is {'worse' if result['is_worse'] else 'no worse'} than the reference "
            f"({format_gain(comparison, reference_score)})."
        )
    return result


def main() -> None:
    options = EvaluationFlags(**command.get_explicit_flags(EvaluationFlags))
    data_flags = command.get_explicit_flags(DataSettings)
    command.start_tensorflow()
    result = evaluate_run(options, data_flags)
    tables = format_score_tables(result, "lists" if options.recommendations else "model")
    command.print_result(result, "\n".join(filter(None, (tables, result.get("reference_verdict")))))
    if result.get("is_worse"):
        sys.exit(WORSE_EXIT_CODE)


if __name__ == "__main__":
    command.define_flags(EvaluationFlags, DataSettings, without=_UNUSED_DATA_FLAGS)
    command.run_command(main, main_flags=("run_dir", "test", "recommendations", "reference_run_dir", "include_seen"))
