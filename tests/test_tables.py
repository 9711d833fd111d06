import csv
import io

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from xsimgcl_tf import tables

CELLS = st.text("=+-@'\", \t\r\n\x00＝é\u2028a1", max_size=6)
TABLES = st.integers(1, 3).flatmap(lambda width: st.lists(st.tuples(*[CELLS] * width), min_size=1, max_size=4))


def write_and_parse(rows, **options):
    stream = io.StringIO(newline="")
    header, *body = rows
    writer = tables.CsvWriter(stream, header, **options)
    writer.write_columns([np.array([row[index] for row in body], dtype=object) for index in range(len(header))])
    return [tuple(row) for row in csv.reader(io.StringIO(stream.getvalue(), newline=""))]


@settings(derandomize=True, deadline=None)
@given(TABLES)
@example([("user_id", "item_id"), ("ann", "a\r=1+1")])
def test_csv_round_trip_preserves_cells_and_escapes_formulas(rows):
    assert write_and_parse(rows, escape_formulas=False) == rows
    escaped_rows = write_and_parse(rows)
    assert [tuple(cell.removeprefix("'") for cell in row) for row in escaped_rows] == rows
    assert not any(cell.lstrip().startswith(tuple("=+-@＝")) for row in escaped_rows for cell in row)


def test_csv_writer_appends_blocks_of_typed_columns():
    stream = io.StringIO()
    writer = tables.CsvWriter(stream, ["id", "rank", "score", "known"], float_format=".3g")
    writer.write_columns([np.array(["-1"]), np.array([1]), np.array([-1 / 3], np.float32), np.array([True])])
    writer.write_columns([[], [], [], []])
    writer.write_columns([["b"], [0], [2 / 3], [False]])
    assert stream.getvalue() == "id,rank,score,known\n'-1,1,-0.333,true\nb,0,0.667,false\n"


@pytest.mark.parametrize("columns", [[["a"]], [["a"], ["b", "c"]]])
def test_csv_writer_rejects_mismatched_columns(columns):
    with pytest.raises(ValueError, match=r"columns|longer"):
        tables.CsvWriter(io.StringIO(), ["x", "y"]).write_columns(columns)


def test_format_csv_escapes_text_but_not_numbers():
    text = tables.format_csv([{"name": "=A1", "value": -2.5}, {"note": "a,b"}])
    assert text == 'name,value,note\n\'=A1,-2.5,\n,,"a,b"\n'


def test_format_table_preserves_ids_and_removes_control_characters():
    lines = tables.format_table([{"id": "007", "recall": 0.07234}, {"id": "a\n\x1bb", "count": 12000}]).splitlines()
    assert [line.split() for line in lines] == [["id", "recall", "count"], ["007", "0.0723"], ["a", "b", "12,000"]]
