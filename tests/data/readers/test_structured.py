import json

import pytest

from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.errors import InputError


def test_parquet_keeps_its_types(read_content, build_parquet, format_pairs):
    interactions = read_content(
        build_parquet("""
            SELECT 9007199254740993 AS user_id, 7::DOUBLE AS item_id, 5::TINYINT AS rating, [1] AS tags,
                {'a': 1} AS context, TIMESTAMP '1970-01-02' AS "timestamp"
        """)
    )
    assert format_pairs(interactions) == "9007199254740993>7"
    assert interactions.first_timestamps.tolist() == [86400]


def test_existing_path_is_not_a_glob(write_file, build_parquet, format_pairs):
    write_file(build_parquet("SELECT 2 AS user, 20 AS item"), "user=5/it's 1 a.parquet")
    path = write_file(build_parquet("SELECT 1 AS user, 10 AS item"), "user=5/it's [1] *.parquet")
    assert format_pairs(Interactions.from_file(path)) == "1>10"


def test_column_name_is_not_sql(read_pairs, build_parquet):
    options = {"user_column": 'who\'s "it"', "item_column": "a.b*"}
    assert read_pairs(build_parquet('SELECT 1 AS "who\'s ""it""", 10 AS "a.b*"'), **options) == "1>10"
    assert read_pairs('{"who\'s \\"it\\"": 1, "a.b*": 10}', **options) == "1>10"
    assert read_pairs('"who\'s ""it""",a.b*\n1,10\n', **options) == "1>10"


def test_truncated_parquet_is_refused(read_pairs, build_parquet):
    with pytest.raises(InputError, match="export it again"):
        read_pairs(build_parquet("SELECT 1 AS user, 10 AS item")[:-20])


def test_json_ids_stay_text(read_pairs):
    content = '{"user": "007", "item": "2020-1-1"}\n{"item": 12345678901234567890, "user": 7}\n'
    assert read_pairs(content) == "7>12345678901234567890 007>2020-1-1"


def test_unused_json_keys_are_harmless(read_pairs):
    content = (
        '{"user": 1, "item": "\\ud83d\\ude00", "url": "cut \\ud83d", "a": 1, "a": 2}\n'
        '{"user": 2.0, "item": "b", "URL": "\\ude00", "a": NaN}\n'
        '{"user": null, "item": "c"}\n'
    )
    assert read_pairs(content) == "1>😀 2>b"


def test_wide_json_is_read(read_content):
    unused = {f"key{index}": index for index in range(2000)}
    assert len(read_content("\n".join(json.dumps({"user": row, "item": 1, **unused}) for row in range(100)))) == 100


def test_json_array_may_exceed_the_line_limit(read_content):
    assert len(read_content(json.dumps([{"user": row, "item": 1, "a": "a" * 1000} for row in range(9000)]))) == 9000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"user": 1, "item": "a\\u0000"}\n', "NUL"),
        ('{"user": 1, "item": "a\\ud83d"}\n', "cannot be decoded"),
        ('{"user": 1, "item": 1.5}\n', "not an exact integer"),
        ('{"user": 1, "item": 10}\n{"user": 2, "it', "Malformed JSON"),
        ('# export\n{"user": 1, "item": 10}\n', "Malformed JSON"),
        ('{"user": 1, "item": [10, 11], "a": 1}\n', r"No column is clearly the item.*item\[list\]"),
        ('{"user": 1, "item": 10,}\n', "Malformed JSON"),
        ("[[1, 10], [2, 11]]", "must be a JSON object"),
        ("[]", "no interactions"),
    ],
)
def test_invalid_json_is_refused(read_pairs, content, message):
    with pytest.raises(InputError, match=message):
        read_pairs(content)


@pytest.mark.parametrize(
    ("options", "message"), [({"separator": "tab"}, "to JSON"), ({"table": "a"}, "only to SQLite")]
)
def test_flags_of_other_formats_are_refused(read_pairs, options, message):
    with pytest.raises(InputError, match=message):
        read_pairs('{"user": 1, "item": 10}', **options)
