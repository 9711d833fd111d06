import csv
import gzip
import io
import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import xsimgcl_tf
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.readers import sql, text
from xsimgcl_tf.errors import InputError

ROWS = [(1, 10, 5, 1600000003), (1, 11, 3, 1600000001), (2, 10, 4, 1600000002)]
ALL_POSITIVE, ONE_DISLIKED = "1>10 1>11 2>10", "1>10 2>10 1!11"


def format_rows(pattern):
    return "".join(pattern.format(*row) for row in ROWS)


RATED_FORMS = {
    "header": "user,item,rating,timestamp\n" + format_rows("{},{},{},{}\n"),
    "movielens": "userId,movieId,rating,timestamp\r\n" + format_rows("{},{},{}.0,{}\r\n"),
    "tabs": format_rows("{}\t{}\t{}\t{}\n"),
    "colons": format_rows("{}::{}::{}::{}\n"),
    "triples": format_rows("{} {} {}\n"),
    "aligned": format_rows("  {}   {}  {} \n"),
    "pipes": "Stars|Product ID|Customer ID\n" + format_rows("{2}|{1}|{0}\n"),
    "recbole": "user_id:token\titem_id:token\trating:float\n" + format_rows("{}\t{}\t{}\n"),
    "spreadsheet": "\ufeffOrders export;;\r\n;;\r\nUser;Item;Rating\r\n" + format_rows("{};{};{},0\r\n;;\r\n"),
    "decimal commas, no header": format_rows("{};{};{},0\n"),
    "separator hint": "sep=;\nuser;item;rating\n" + format_rows("{};{};{}\n"),
    "comments": "# made on Monday, by a script\n# two\n" + format_rows("{},{},{}\n"),
    "commented header": "# item user rating\n" + format_rows("{1} {0} {2}\n"),
    "quoted empty row": "user,item,rating\n" + format_rows('{},{},{}\n"","",""\n'),
    "padded": "user , item , rating\n" + format_rows("{} , {} , {}\n  \n"),
    "quoted among spaces": '"user" "item" "rating"\n' + format_rows('"{}" "{}" {}\n'),
    "pandas index": ",user,item,rating\n" + format_rows("{3},{0},{1},{2}\n"),
    "trailing separators": "user,item,rating\n" + format_rows("{},{},{},\n"),
    "concatenated files": format_rows("\ufeffuser,item,rating\n{},{},{}\n"),
    "mixed line ends": "user,item,rating\r1,10,5\r\n1,11,3\n2,10,4",
    "multiline text": "user,note,item,rating\n" + format_rows('{},"a, ""b""\nc",{},{}\n'),
    "json lines": "\ufeff"
    + format_rows('{{"overall": {2}.0, "reviewerID": "{0}", "asin": "{1}", "style": {{"a": 1}}}}\n'),
    "json array": "[\n" + format_rows('{{"user": {}, "item": {}.0, "rating": {}}},\n')[:-2] + "\n]",
}


@pytest.mark.parametrize("content", RATED_FORMS.values(), ids=RATED_FORMS)
def test_each_format_is_read_without_flags(read_pairs, content):
    assert read_pairs(content) == ALL_POSITIVE
    assert read_pairs(gzip.compress(content.encode()), min_rating=4) == ONE_DISLIKED


IDS = st.text("ab07,;:|\t \"'\\#é{", min_size=1, max_size=5).filter(lambda value: value == value.strip())


@settings(phases=[Phase.generate])
@given(st.lists(st.tuples(IDS, IDS), min_size=1, max_size=12), st.sampled_from(",;\t|"))
def test_output_of_the_csv_module_round_trips(tmp_path_factory, pairs, separator):
    path = tmp_path_factory.mktemp("csv") / "pairs.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("user", "item"), *pairs])
    events = Interactions.from_file(path).events
    ids = events.user_ids.ids[events.user_indices], events.item_ids.ids[events.item_indices]
    assert list(zip(*ids, strict=True)) == pairs


def test_columns_stay_aligned_in_a_long_file(read_content):
    rows = (f"{row // 7 if row % 1000 else ''},{row % 1009},{row}\n" for row in range(260_000))
    events = read_content("user,item,time\n" + "".join(rows), row_filter="time % 777 <> 1").events
    assert events.dropped_row_counts == {"row_filter": 335, "missing_user": 259}
    assert (events.user_indices == events.timestamps // 7).all()
    assert (events.item_indices == events.timestamps % 1009).all()
    assert (events.timestamps[1:] > events.timestamps[:-1]).all()


def test_columns_and_counts_are_logged(read_pairs, caplog):
    with caplog.at_level(logging.INFO):
        read_pairs("Product ID,Date,Customer ID\n10,2020-10-09,1\n11,2020-10-09,1\n11,2020-10-10,1\n")
    assert "user = 'Customer ID', item = 'Product ID', time = 'Date'" in caplog.text
    assert "1 users, 2 items, 2 pairs, from 3 rows" in caplog.text


COMPRESSED = gzip.compress("".join(f"{row // 3},{row}\n" for row in range(2000)).encode())
INVALID_FILES = {
    "empty": ("", "no interactions"),
    "header only": ("user,item\n", "no interactions"),
    "one column": ("user\n1\n2\n", "only one value"),
    "short line": ("Title\nuser,item,rating\n1,10,5\n2,1\n", "Line 4 has fewer than the 3 values"),
    "long line": ("user,item,note\n1,10,a\nLee, A.,11,b\n", "Line 3 has more than the 3 values"),
    "short triple": ("1 10 5\n1 11 5\n2 1\n", "The line '2 1' has 2 values, not 3"),
    "unclosed quote": ('user,item\n1,10\n2,"11\n3,12\n', "Line 3 has a quote that does not close"),
    "truncated gzip": (COMPRESSED[:-900], "truncated or corrupt"),
    "wrong gzip checksum": (COMPRESSED[:-8] + bytes(4) + COMPRESSED[-4:], "truncated or corrupt"),
    "latin-1": ("user,item\n1,café\n".encode("latin-1"), r"'caf\?' has bytes .*--encoding"),
    "utf-16": ("user,item\n1,2\n".encode("utf-16"), "--encoding"),
    "nul": ("user,item\n1,a\0\n", "NUL"),
    "workbook": (b"PK\x03\x04....", "CSV UTF-8"),
    "too many columns": ("user,item" + ",a" * 10_000 + "\n1,2\n", "limit is 10,000"),
}


@pytest.mark.parametrize(("content", "message"), INVALID_FILES.values(), ids=INVALID_FILES)
def test_error_names_the_file_and_the_cause(read_pairs, content, message):
    with pytest.raises(InputError, match=f"input.txt: .*{message}"):
        read_pairs(content)


def test_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: .*Check the path"):
        Interactions.from_file(tmp_path / "absent.csv")


@pytest.mark.parametrize("encoding", ["cp932", "utf-16"])
def test_encoding_flag_decodes_the_file(read_pairs, encoding):
    assert read_pairs("user,item\n1,書\n".encode(encoding), encoding=encoding) == "1>書"


@pytest.mark.parametrize("encoding", ["utf-99", "hex"])
def test_unknown_encoding_is_refused(read_pairs, encoding):
    with pytest.raises(InputError, match="not a text encoding"):
        read_pairs("user,item\n1,2\n", encoding=encoding)


def test_invalid_text_in_an_unused_column_is_harmless(read_pairs):
    assert read_pairs(b"user,item,r\xe9sum\xe9\n1,10,caf\xe9\n2,11,a\0b\n") == "1>10 2>11"


@pytest.mark.parametrize("terminator", ["\n", "}"])
def test_overlong_line_is_refused_without_reading_the_rest(terminator):
    stream = io.StringIO("a" * 3 * text.MAX_LINE_LENGTH)
    with pytest.raises(InputError, match="limit of 8 MB"):
        list(text.iterate_chunks("", stream, terminator))
    assert stream.tell() < 1.2 * text.MAX_LINE_LENGTH


def test_directory_and_glob_are_one_log(write_file, tmp_path, format_pairs, caplog):
    write_file("user,item,rating\n1,10,5\n1,11,4\n", "log/day2.csv")
    write_file(gzip.compress(b"Rating;Item;User\n3;12;\n1;10;1.0\n4.5;10;2\n"), "log/day10.csv.gz")
    write_file("user,item,rating\n", "log/day3.csv")
    write_file('{"user": 3, "item": 10, "rating": 3.5, "note": ""}', "log/later/day11.json")
    write_file("not data", "log/_SUCCESS")
    write_file("not data", "log/.DS_Store")
    assert format_pairs(Interactions.from_file(tmp_path / "log")) == "1>11 2>10 3>10 1!10"
    assert "The first is data row 1 of day10.csv.gz" in caplog.text
    assert format_pairs(Interactions.from_file(tmp_path / "log" / "*.csv")) == "1>10 1>11"


@pytest.mark.parametrize("content", ["user,item,rating\n2,11,1\n", "user,sku\n2,11\n", "2,11\n2,12\n"])
def test_files_with_different_columns_are_refused(write_file, tmp_path, content):
    write_file("user,item\n1,10\n", "a.csv")
    write_file(content, "b.csv")
    with pytest.raises(InputError, match=r"b\.csv: .*those of a\.csv.*glob"):
        Interactions.from_file(tmp_path)


def run_python(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *arguments]
    package_parent = Path(xsimgcl_tf.__file__).parents[1]
    return subprocess.run(command, cwd=package_parent, env=os.environ | environment, capture_output=True, text=True)


def test_reading_needs_neither_pandas_nor_tensorflow(write_file):
    script = (
        "import sys; sys.modules.update(pandas=None, pyarrow=None, tensorflow=None)\n"
        "from xsimgcl_tf import Interactions\n"
        "print(len(Interactions.of(sys.argv[1], min_rating=4)), len(Interactions.of(([1], [2], None, ['2020-01-01']))))"
    )
    result = run_python(script, write_file(RATED_FORMS["header"]))
    assert result.stdout == "2 1\n", result.stderr


def test_sigterm_leaves_no_temporary_copy(write_file, tmp_path):
    script = (
        "import os, signal, sys\n"
        "from xsimgcl_tf import Interactions\n"
        "from xsimgcl_tf.data.readers import rows\n"
        "rows._append_rows = lambda *args, **kwargs: os.kill(os.getpid(), signal.SIGTERM)\n"
        "Interactions.of(sys.argv[1])"
    )
    temporary_directory = tmp_path / "temporary"
    temporary_directory.mkdir()
    result = run_python(script, write_file(RATED_FORMS["header"]), TMPDIR=str(temporary_directory))
    assert result.returncode == -signal.SIGTERM
    assert list(temporary_directory.iterdir()) == []


def test_interrupted_query_raises_keyboard_interrupt():
    with pytest.raises(KeyboardInterrupt), sql.connect():
        raise RuntimeError("Query interrupted")
