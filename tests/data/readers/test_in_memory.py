import collections
import datetime

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

from xsimgcl_tf.backend import tf
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.errors import InputError

COLUMNS = {"user_id": ["a", "a", "書"], "item_id": [10, 11, 10], "rating": [5, 1, 4], "date": ["2020-10-13"] * 3}
ROWS = list(zip(*COLUMNS.values(), strict=True))
SOURCES = {
    "pandas": lambda: pd.DataFrame({**COLUMNS, "unused": [1, "a", object()]}, index=[9, 9, 0]),
    "pandas objects": lambda: pd.DataFrame(COLUMNS, dtype=object),
    "pandas categories": lambda: pd.DataFrame(COLUMNS, dtype="category"),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "polars categories": lambda: pl.DataFrame(COLUMNS, schema_overrides={"user_id": pl.Categorical}),
    "arrow table": lambda: pa.table(COLUMNS),
    "arrow stream": lambda: pa.table(COLUMNS).to_reader(2),
    "duckdb relation": lambda: duckdb.from_arrow(pa.table(COLUMNS)),
    "dict of columns": lambda: COLUMNS,
    "tuple of columns": lambda: tuple(COLUMNS.values()),
    "tuple of tensors": lambda: tuple(map(tf.constant, COLUMNS.values())),
    "tuples": lambda: ROWS,
    "named tuples": lambda: [collections.namedtuple("Row", list(COLUMNS)[::-1])(*row[::-1]) for row in ROWS],
    "dicts": lambda: [dict(zip(COLUMNS, row, strict=True)) for row in ROWS],
    "dicts of tensors": lambda: list(tf.data.Dataset.from_tensor_slices(COLUMNS)),
    "dataset of dicts": lambda: tf.data.Dataset.from_tensor_slices({**COLUMNS, "tags": tf.ragged.range([1, 2, 3])}),
    "dataset of batches": lambda: tf.data.Dataset.from_tensor_slices(COLUMNS).batch(2),
    "dataset of tuples": lambda: tf.data.Dataset.from_tensor_slices(tuple(COLUMNS.values())),
}


@pytest.mark.parametrize("build_source", SOURCES.values(), ids=SOURCES)
def test_every_type_of_source_gives_the_same_log(format_pairs, build_source):
    interactions = Interactions.of(build_source())
    assert format_pairs(interactions) == "a>10 書>10 a!11"
    assert interactions.events.timestamps.tolist() == [1602547200] * 3


def test_row_filter_applies_to_tables_in_memory(format_pairs):
    assert format_pairs(Interactions.of(pd.DataFrame(COLUMNS), row_filter="rating = 4")) == "書>10"


def test_frame_without_names_is_read_in_order_or_by_label(format_pairs):
    frame = pd.DataFrame([[1, 10], [2, 20]])
    assert format_pairs(Interactions.from_dataframe(frame)) == "1>10 2>20"
    assert format_pairs(Interactions.from_dataframe(frame, user_column=1, item_column=0)) == "10>1 20>2"


@pytest.mark.parametrize(
    "user_ids",
    [["7", None], np.array([7, np.nan]), pd.Series([7, None], dtype="Int64"), pd.Series(["7", pd.NA], dtype="string")],
)
def test_missing_ids_of_any_type_are_dropped(format_pairs, user_ids):
    assert format_pairs(Interactions.from_arrays(user_ids, [1, 2])) == "7>1"


def test_long_integer_ids_are_not_rounded(format_pairs):
    assert format_pairs(Interactions.from_arrays([2**70 + 1, 7.0], np.uint64([2**63 + 1, 1]))) == (
        f"7>1 {2**70 + 1}>{2**63 + 1}"
    )


@pytest.mark.parametrize(
    "times",
    [
        [86400, 172800],
        ["1970-01-02", "1970-01-03"],
        np.array(["1970-01-02", "1970-01-03"], dtype="datetime64[D]"),
        pd.Series(pd.to_datetime(["1970-01-02T02:00+02:00", "1970-01-03T02:00+02:00"])),
        pd.to_datetime(["1970-01-02T02:00+02:00", "1970-01-03T02:00+02:00"]),
        [datetime.date(1970, 1, 2), datetime.datetime(1970, 1, 3)],
    ],
)
def test_times_become_seconds(times):
    assert Interactions.from_arrays([1, 2], [1, 2], times=times).first_timestamps.tolist() == [86400, 172800]


@pytest.mark.parametrize(
    "ratings", [np.array([5, np.nan]), pd.Series([5, None], dtype="Int64"), ["4,5", ""], [True, None]]
)
def test_ratings_may_be_missing_or_of_any_type(format_pairs, ratings):
    assert format_pairs(Interactions.from_arrays([1, 2], [1, 2], ratings, min_rating=1)) == "1>1"


def test_zeros_and_empty_rows_of_a_matrix_are_not_interactions(format_pairs):
    matrix = scipy.sparse.csr_array(([5, 0, 3], [0, 1, 0], [0, 2, 2, 3]), shape=(3, 2))
    interactions = Interactions.from_matrix(matrix, ["c", "b", "a"], ["x", "y"])
    assert format_pairs(interactions) == "a>x c>x"
    assert interactions.matrix.shape == (2, 1)
    assert format_pairs(Interactions.of(matrix, min_rating=4)) == "0>0 2!0"
    assert matrix.nnz == 3


@pytest.mark.parametrize(
    ("matrix", "user_ids", "message"),
    [
        (scipy.sparse.eye_array(2), ["a"], "that many distinct ids"),
        (scipy.sparse.eye_array(2), [7, "7"], "that many distinct ids"),
        (scipy.sparse.eye_array(2) * np.nan, None, "NaN"),
        (scipy.sparse.csr_array((2, 2)), None, "no interactions"),
        (np.eye(2), None, "SciPy sparse"),
    ],
)
def test_invalid_matrix_is_refused(matrix, user_ids, message):
    with pytest.raises(InputError, match=message):
        Interactions.from_matrix(matrix, user_ids)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (np.ones((2, 2)), {}, "Cannot read an object of type ndarray"),
        (([], []), {}, "no interactions"),
        ([], {}, "no rows"),
        (["a", "b"], {}, "Each row must be a tuple"),
        ([(1, 2), (1, 2, 3)], {}, "between 2 and 3 values"),
        ([list("abcde"), list("vwxyz")], {}, "columns, not rows"),
        (([1, 2], [1, 2], [5]), {}, "2 in 'item', 1 in 'rating'"),
        (([[1], [2]], [1, 2]), {}, "Each user must be a string or an integer"),
        ((np.float32([2**24]), [1]), {}, "not an exact integer"),
        (([1], [1]), {"min_rating": 4}, "remove --min_rating"),
        (([1], [1], [3]), {"min_rating": 4}, "the highest is 3"),
        (([1], [1]), {"split": "time"}, "use --split=random"),
        (([1], [1]), {"user_column": "a"}, "user_column does not apply"),
        (([1], [1]), {"min_ratng": 4}, "min_ratng does not apply"),
    ],
)
def test_invalid_source_or_option_is_refused(source, options, message):
    with pytest.raises(InputError, match=message):
        Interactions.of(source, **options)


def test_infinite_dataset_is_refused():
    with pytest.raises(InputError, match="infinite"):
        Interactions.of(tf.data.Dataset.from_tensor_slices(COLUMNS).repeat())
