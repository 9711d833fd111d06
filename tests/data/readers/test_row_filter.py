import pytest

from xsimgcl_tf.errors import InputError

CONTENT = """user,item,Unit Price,zip,code,date,gift
1,10,9.5,94110,007,13/10/2020,true
2,POST,10,10001,7,02/11/2020,false
3,12,,94016,7,01/12/2020,false
"""


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ('"Unit Price" > 9.7', "2>POST"),
        ('"unit price" IS NULL', "3>12"),
        ("item <> 'POST' AND user > 1", "3>12"),
        ("zip LIKE '94%' AND \"Unit Price\" < 10", "1>10"),
        ("code = '007'", "1>10"),
        ("date >= '2020-11-15'", "3>12"),
        ("gift -- a comment", "1>10"),
    ],
)
def test_condition_sees_typed_columns(read_content, format_pairs, condition, expected):
    interactions = read_content(CONTENT, row_filter=condition)
    assert format_pairs(interactions) == expected
    assert interactions.events.dropped_row_counts == {"row_filter": 2}


@pytest.mark.parametrize(
    "condition", ["price > 0", "zip", "gift, gift", "gift; SELECT 1", "gift) OR (true", "count(*) > 0"]
)
def test_invalid_condition_is_refused_with_the_column_names(read_pairs, condition):
    with pytest.raises(InputError, match=r"not a valid condition.*'Unit Price', 'zip'"):
        read_pairs(CONTENT, row_filter=condition)


def test_condition_that_keeps_no_row_is_refused(read_pairs):
    with pytest.raises(InputError, match="No row satisfies"):
        read_pairs(CONTENT, row_filter="user > 9")


def test_condition_cannot_read_another_file(read_pairs, write_file):
    other_path = write_file("id\n1\n", "other.csv")
    with pytest.raises(InputError, match="disabled by configuration"):
        read_pairs(CONTENT, row_filter=f"user IN (SELECT id FROM read_csv('{other_path}'))")


def test_filtered_rows_cause_no_error(read_pairs):
    content = "user,item,rating,date\n1,10,5,2020-01-01\nTotal,all,many,always\n"
    assert read_pairs(content, row_filter="user <> 'Total'") == "1>10"
