import logging

import numpy as np
import pytest
import scipy.sparse

from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.readers.feedback import Ratings, infer_rating_rule
from xsimgcl_tf.errors import InputError


def build_table(name, *values):
    return f"user;item;{name}\n" + "".join(f"1;{row};{value}\n" for row, value in enumerate(values, 1))


PLAY_COUNTS = [1] * 30 + [2] * 8 + [3, 3, 4, 5]


@pytest.mark.parametrize(
    ("name", "values", "expected_dislikes"),
    [
        ("rating", [0.5, 2, 2.5, 5], [0.5, 2]),
        ("rating", [1, 2, 3, 4], [1, 2]),
        ("rating", [4, 5, 9, 10], [4]),
        ("rating", [40, 41, 95], [40]),
        ("rating", [2, 3, 5] * 50 + [55], [2]),
        ("rating", [1] * 30 + [2] * 5 + [5] * 20, [1, 2]),
        ("rating", [1, 1], []),
        ("rating", PLAY_COUNTS, []),
        ("rating", [1, 20, 300, 4000], []),
        ("rating", [0, 1, 2], [0]),
        ("rating", [1, 2, 3], [1]),
        ("rating", [10, 40, 60, 85], [10, 40]),
        ("rating", [-9.5, -0.5, 0.5, 3, 9.5], [-9.5, -0.5]),
        ("rating", [-1] * 10 + [3, 7, 8, 10], [3]),
        ("rating", [0, 1, 2, 3, 4, 5] * 10, [0, 1, 2]),
        ("rating", [0, 5] * 10, [0]),
        ("rating", [0.1, 0.3, 0.4, 0.8, 1.5, 2.2, 8.5], []),
        ("score", [20, 60, 80, 100], [20]),
        ("label", [0, 1, 2], [0]),
        ("weight", [-1, 1], [-1]),
        ("weight", [0.1, 0.5, 0.9], []),
        ("3", [1, 3, 4, 5], [1]),
        ("3", [0, 1], [0]),
        ("3", PLAY_COUNTS, []),
        ("3", [1, 2, 3, 17], []),
    ],
)
def test_threshold_distinguishes_ratings_from_counts(name, values, expected_dislikes):
    threshold, unrated_value = infer_rating_rule(Ratings(name, np.array(values, dtype=float)))
    assert sorted({value for value in values if value <= threshold} - {unrated_value}) == expected_dislikes


def test_frequent_zero_is_unrated_unless_a_flag_declares_the_scale(read_content, caplog):
    content = build_table("rating", *[0] * 10, 2, 7, 8, 10)
    with caplog.at_level(logging.INFO):
        assert read_content(content).negative_feedback_count == 1
    assert "10 with 0, which is read as not rated" in caplog.text
    for options in ({"min_rating": 5}, {"rating_column": "rating"}):
        assert read_content(content, **options).negative_feedback_count == 11


def test_declared_rating_column_is_never_counts(read_content):
    assert len(read_content(build_table("points", *PLAY_COUNTS), rating_column="points")) == 4


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("rating", ["4,5", "", "2"]),
        ("label", [1, 1, 0]),
        ("liked", ["True", "yes", "false"]),
        ("liked", ["t", "Y", "f"]),
        ("feedback", ["positive", "neutral", "negative"]),
        ("click", [1, 1, 0]),
        ("vote", ["+1", "+1", "-1"]),
        ("feedback", ["thumbs_up", "Up", "Thumbs Down"]),
        ("status", ["Not Returned", "partially_refunded", "Returned"]),
        ("action", ["borrow", "returned", "cancelled"]),
        ("Quantity", [2, 0, "(1)"]),
        ("event_type", ["view", "return_visit", "remove_from_cart"]),
        ("action", ["Product Added", "", "cartRemove"]),
        ("order_status", ["shipped", "paid", "REFUNDED"]),
    ],
)
def test_dislikes_are_seen_but_not_positive(read_pairs, caplog, name, values):
    with caplog.at_level(logging.INFO):
        assert read_pairs(build_table(name, *values)) == "1>1 1>2 1!3"
    assert "Dislikes: 1 rows" in caplog.text
    assert "--nodetect_dislikes" in caplog.text
    assert read_pairs(build_table(name, *values), detect_dislikes=False) == "1>1 1>2 1>3"


def test_partial_return_leaves_a_like(read_pairs):
    assert read_pairs("user,item,qty\n1,1,6\n1,1,-2\n1,2,6\n1,2,-6\n") == "1>1 1!2"
    assert read_pairs("user,item,qty,type\n1,1,6,sale\n1,1,2,return\n1,2,6,sale\n1,2,6,return\n") == "1>1 1!2"


def test_quantities_may_have_thousands_separators(read_content):
    events = read_content(build_table("qty", "1,200", "1\xa0200", "1,200.0", "\u22121,5", "2-")).events
    assert events.quantities.tolist() == [1200, 1200, 1200, -1.5, -2]


def test_latest_rating_wins(read_pairs):
    assert read_pairs("user,item,rating,time\n1,1,1,20\n1,1,5,10\n1,2,5,20\n1,2,1,10\n") == "1>2 1!1"


def test_min_rating_moves_the_threshold_and_drops_unrated_rows(read_content, format_pairs):
    content = build_table("rating", "4,5", "", "NA", "3.9", "4")
    interactions = read_content(content, min_rating=4)
    assert format_pairs(interactions) == "1>1 1>5 1!4"
    assert interactions.events.dropped_row_counts == {"missing_rating": 2}
    interactions = read_content(content, min_rating=4, detect_dislikes=False)
    assert format_pairs(interactions) == "1>1 1>5"
    assert interactions.events.dropped_row_counts == {"missing_rating": 2, "below_min_rating": 1}


def test_float32_rating_reaches_its_own_value():
    assert len(Interactions.from_arrays([1, 2], [1, 2], np.float32([3.1, 3.0]), min_rating=3.1)) == 1


@pytest.mark.parametrize("rating", ["#DIV/0!", "about 3", "1,000", "inf"])
def test_unreadable_rating_is_named(read_pairs, rating):
    with pytest.raises(InputError, match=f"rating '{rating}' in data row 2"):
        read_pairs(build_table("rating", 5, rating))
    assert read_pairs(build_table("rating", 5, rating), rating_column="none") == "1>1 1>2"


def test_rating_column_of_text_is_ignored(read_pairs):
    assert read_pairs(build_table("rating", "PG-13", "R")) == "1>1 1>2"


def test_negative_matrix_entry_is_a_dislike(format_pairs):
    assert format_pairs(Interactions.from_matrix(scipy.sparse.csr_array([[1, -1], [0, 2]]))) == "0>0 1>1 0!1"


def test_log_of_only_dislikes_is_read(read_pairs):
    assert read_pairs(build_table("label", 0, 0)).count("!") == 2
