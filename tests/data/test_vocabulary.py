import decimal
import pickle
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xsimgcl_tf.backend import tf
from xsimgcl_tf.data.vocabulary import Vocabulary, convert_to_ids
from xsimgcl_tf.errors import InputError


@given(st.lists(st.text(st.characters(exclude_characters="\0"), min_size=1, max_size=3), max_size=30))
def test_indices_map_back_to_the_ids_in_any_order(ids):
    vocabulary, indices = Vocabulary.encode(ids)
    assert vocabulary.ids[indices].tolist() == ids
    assert len(vocabulary) == len(set(ids))
    assert Vocabulary.encode(ids[::-1])[0] == vocabulary == pickle.loads(pickle.dumps(vocabulary))


def test_integers_keep_their_numeric_order():
    assert Vocabulary.encode(["10", "9", "100", "0"])[0].ids.tolist() == ["0", "9", "10", "100"]


def test_unknown_ids_have_index_minus_one():
    vocabulary = Vocabulary(["7", "a", "007"])
    assert vocabulary.get_indices([7, "007", b"a", "b", "a\0", None, ""]).tolist() == [0, 2, 1, -1, -1, -1, -1]
    assert vocabulary.get_indices(np.array([8, 7])).tolist() == [-1, 0]
    assert vocabulary.get_indices([]).tolist() == []


def test_exact_spelling_takes_precedence_over_the_float_spelling():
    assert Vocabulary(["1", "1.0", "2", "3.0"]).get_indices(["1", "1.0", "2.0", "3", "2.5"]).tolist() == [
        0,
        1,
        2,
        3,
        -1,
    ]


@pytest.mark.parametrize(
    "values",
    [
        np.float32([7, 12]),
        [7.0, "12"],
        [np.int8(7), np.str_("12")],
        [decimal.Decimal("7.00"), b"12"],
        [np.array(7), pa.scalar(12)],
        pd.Series([7, 12], dtype="category"),
        pa.array(["7", "12"]),
        (value for value in (7, 12)),
    ],
)
def test_usual_types_convert_to_the_same_ids(values):
    ids = convert_to_ids(values).tolist()
    assert ids == ["7", "12"]
    assert set(map(type, ids)) == {str}


def test_tensors_convert_to_their_values():
    assert convert_to_ids([tf.constant("書"), tf.constant(7), tf.Variable(8)]).tolist() == ["書", "7", "8"]
    assert convert_to_ids(tf.constant(["a", "b"])).tolist() == ["a", "b"]


def test_uuid_and_long_integer_are_exact():
    assert convert_to_ids([uuid.UUID(int=1), 2**60 + 1, 7.0]).tolist() == [str(uuid.UUID(int=1)), str(2**60 + 1), "7"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["a", "a\0"], "NUL"),
        ([1.5], "not an exact integer"),
        ([np.inf], "not an exact integer"),
        (np.array([2.0**53]), "not an exact integer"),
        ([["a"]], "type list"),
        ([True], "type bool"),
        ([object()], "type object"),
        ([np.array([1])], "type ndarray"),
        ("abc", "flat list"),
        (np.zeros((2, 2)), "flat list"),
        (pd.DataFrame({"a": [1]}), "flat list"),
    ],
)
def test_values_without_one_meaning_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        Vocabulary.encode(values, "user")
