import csv
import io

import pytest

from xsimgcl_tf.errors import InputError


def test_unusual_ids_are_preserved(read_content):
    ids = ["007", "7", "0439886341", "439886341", "NA", "null", "1e3", "Lee, A.", "=1+1", "書", "#1", '5" nail', "7.0"]
    stream = io.StringIO()
    csv.writer(stream).writerows([("user", "item"), *zip(ids, ids, strict=True)])
    interactions = read_content(stream.getvalue())
    assert set(interactions.user_ids.ids) == set(interactions.item_ids.ids) == set(ids)


def test_integer_ids_saved_as_floats_are_found_by_either_spelling(read_content):
    interactions = read_content("user,item\n17850.0,1.0\n17850,1.1\n7.0,2.0\n")
    assert interactions.user_ids.ids.tolist() == ["7", "17850"]
    assert interactions.user_ids.get_indices(["17850", "17850.0", 17850]).tolist() == [1, 1, 1]
    assert interactions.item_ids.ids.tolist() == ["1.0", "1.1", "2.0"]


def test_decimal_and_binary_ids_are_read(read_content, build_parquet):
    interactions = read_content(
        build_parquet(r"""FROM (VALUES (1::DECIMAL(38,10), '\xFF\x00'::BLOB), (20, 'tea'::BLOB)) AS rows(user, item)""")
    )
    assert interactions.user_ids.ids.tolist() == ["1", "20"]
    assert interactions.item_ids.ids.tolist() == ["tea", "ff00"]
    assert interactions.item_ids.get_indices([b"\xff\0"]).tolist() == [1]


def test_rows_without_an_id_are_dropped_counted_and_named(read_content, format_pairs, caplog):
    interactions = read_content("user,item,date\n1,10,5\n\n\\N,11,6\n2,10,7\n3,10,8\n,12,9\n4,10,9\nTotal,,all days\n")
    assert format_pairs(interactions) == "1>10 2>10 3>10 4>10"
    assert interactions.events.timestamps.tolist() == [5, 7, 8, 9]
    assert interactions.events.dropped_row_counts == {"missing_user": 2, "missing_item": 1}
    assert "2 rows that have no user. The first is data row 2." in caplog.text


def test_mostly_missing_ids_raise_an_error_whose_remedy_works(read_pairs):
    content = "Customer ID,item\nann,10\n,11\n\\N,12\n"
    with pytest.raises(InputError, match="2 of 3 rows have no user in the column 'Customer ID'") as error:
        read_pairs(content)
    assert read_pairs(content, row_filter=str(error.value).partition("--row_filter='")[2][:-2]) == "ann>10"


@pytest.mark.parametrize("placeholder", ["NULL", "guest", "0", "-1"])
def test_shared_placeholder_is_reported_and_can_be_filtered(read_content, caplog, placeholder):
    content = "user,item\n" + "".join(f"{row + 1},{row}\n{placeholder},{row}\n" for row in range(9))
    read_content(content)
    assert f"The user '{placeholder}' has 9 rows" in caplog.text
    assert len(read_content(content, row_filter=f"\"user\" <> '{placeholder}'")) == 9


def test_ordinary_id_zero_is_not_reported(read_content, caplog):
    read_content("user,item\n" + "".join(f"{row % 3},{row}\n" for row in range(30)))
    assert "placeholder" not in caplog.text


@pytest.mark.parametrize(("value", "warning"), [("9.78031E+12", "is in scientific"), ("#N/A", "is a spreadsheet's")])
def test_ids_corrupted_by_an_export_are_reported(read_pairs, caplog, value, warning):
    assert read_pairs(f"user,item\n1,{value}\n") == f"1>{value}"
    assert f"item {value} {warning}" in caplog.text
