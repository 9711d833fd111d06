"""Settings that select, read and split the interactions."""

from typing import Literal

import pydantic

from xsimgcl_tf.config.base import ValidatedSettings, declare_setting

_COLUMN_HELP = "a name, or a position from 1. Detected if not given."


class DataSettings(ValidatedSettings):
    """The source of the interactions, its format, the rows to keep and the split method."""

    dataset: str = declare_setting(
        "shop-demo",
        "A file of interactions; a directory or glob of files with the same columns; a directory with train.*, test.* "
        "and optionally valid.*; yelp2018, kindle, ifashion, electronics or gowalla; or the made-up shop-demo or demo.",
    )
    item_metadata: str | None = declare_setting(
        None, "The item catalogue: a file with an item column, and names, text, categories, numbers or vectors."
    )
    item_metadata_column: str | None = declare_setting(None, f"The catalogue's column of item ids: {_COLUMN_HELP}")
    item_metadata_table: str | None = declare_setting(None, "Like --table, for a catalogue in a database file.")
    data_dir: str = declare_setting("data", "The directory of the named data sets, which are downloaded if missing.")
    user_column: str | None = declare_setting(None, f"The column of user ids: {_COLUMN_HELP}")
    item_column: str | None = declare_setting(None, f"The column of item ids: {_COLUMN_HELP}")
    time_column: str | None = declare_setting(None, f"The column of timestamps, or none: {_COLUMN_HELP}")
    rating_column: str | None = declare_setting(None, f"The column of ratings or 0/1 labels, or none: {_COLUMN_HELP}")
    quantity_column: str | None = declare_setting(
        None, f"The column of quantities, in which returns are negative, or none: {_COLUMN_HELP}"
    )
    event_column: str | None = declare_setting(
        None, f"The column of event types, such as remove_from_cart, or none: {_COLUMN_HELP}"
    )
    time_format: str | None = declare_setting(
        None, "The strptime pattern of the timestamps, such as %d/%m/%Y. Detected if only one date order fits all rows."
    )
    file_format: Literal["table", "adjacency", "json", "parquet"] | None = declare_setting(
        None,
        "table has one interaction per line, adjacency a user and all of that user's items. Detected if not given.",
    )
    separator: Literal["comma", "semicolon", "tab", "pipe", "colons", "space"] | None = declare_setting(
        None, "The delimiter between the values of a line. Detected if not given."
    )
    header: Literal["yes", "no"] | None = declare_setting(
        None, "Whether a table starts with column names. Detected if not given."
    )
    encoding: str | None = declare_setting(None, "The encoding of text that is not UTF-8, such as cp1252 or shift_jis.")
    table: str | None = declare_setting(
        None, "The table or view to read from a SQLite or DuckDB file, or a SELECT query on that file."
    )
    row_filter: str | None = declare_setting(
        None, 'Keep only the rows that satisfy this SQL condition on the source\'s columns, such as "price > 0".'
    )
    detect_dislikes: bool = declare_setting(
        True,
        "Read low ratings, labels of 0, returns and removals as dislikes, which count as seen but are never positives. "
        "With --nodetect_dislikes every row is a positive, and --min_rating drops rows.",
    )
    min_rating: float | None = declare_setting(
        None, "The lowest rating that is a like. By default a like is above 40% of the top of the rating scale."
    )
    k_core: int = declare_setting(
        1, "Keep only the users and items that have at least this many positive pairs among those kept.", ge=1
    )
    split: Literal["random", "time", "global_time", "leave_one_out"] | None = declare_setting(
        None,
        "How test pairs are held out: at random, each user's latest (time), after one cut-off date (global_time), or "
        "each user's last (leave_one_out). The default is global_time if the data has timestamps, otherwise random.",
    )
    test_start_date: str | None = declare_setting(
        None,
        "The cut-off of --split=global_time, such as 2024-11-01. By default the last tenth of the events is tested.",
    )

    @pydantic.field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str | None) -> str | None:
        try:
            "text".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(
                f"--encoding={encoding} is not a text encoding. Give one such as cp1252 or utf-16."
            ) from None
        return encoding

    @property
    def requires_timestamps(self) -> bool:
        """Whether the requested split is impossible without timestamps."""
        return self.split in ("time", "global_time") or self.test_start_date is not None
