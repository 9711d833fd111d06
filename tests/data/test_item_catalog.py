import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.data.item_catalog import ItemCatalog, read_item_catalog
from xsimgcl_tf.errors import InputError

COLUMNS = {
    "sku": ["b", "a", "007"],
    "Product Name": ["Tea, green", "=1+1", None],
    "genres": [["hot", "leaf"], ["hot"], None],
    "stock": [10, 0, None],
    "active": [True, False, None],
    "released": ["2020-10-13", "2021-01-01", None],
    "embedding": [[0.5, 1.0], [0.25, -1.0], None],
}


@pytest.fixture(scope="module")
def catalog():
    return read_item_catalog(pl.DataFrame(COLUMNS))


def test_columns_are_typed_and_in_id_order(catalog):
    assert catalog.item_ids.ids.tolist() == ["a", "b", "007"]
    assert [column.kind for column in catalog.columns.values()] == [
        *("text", "category", "number", "boolean", "timestamp", "vector")
    ]
    assert catalog.names.tolist() == ["=1+1", "Tea, green", ""]
    assert catalog.get_names(["b", "unknown"]).tolist() == ["Tea, green", ""]
    assert catalog.columns["genres"].values.tolist() == ["hot", "hot|leaf", ""]
    np.testing.assert_array_equal(catalog.columns["stock"].values, [0, 10, np.nan])
    np.testing.assert_array_equal(catalog.columns["embedding"].values, [[0.25, -1], [0.5, 1], [np.nan, np.nan]])


@pytest.mark.parametrize("source_type", ["pandas", "rows", "csv", "csv of arrays", "json", "parquet"])
def test_every_type_of_source_gives_the_same_catalog(catalog, tmp_path, source_type):
    frame, source = pd.DataFrame(COLUMNS), tmp_path / "items"
    if source_type == "csv of arrays":
        frame["embedding"] = [vector and np.array(vector) for vector in frame["embedding"]]
    if source_type.startswith("csv"):
        frame.to_csv(source, index=False)
    elif source_type == "json":
        frame.to_json(source, orient="records", lines=True)
    elif source_type == "parquet":
        frame.to_parquet(source)
    else:
        source = frame if source_type == "pandas" else pl.DataFrame(COLUMNS).to_dicts()
    assert read_item_catalog(source).compute_fingerprint() == catalog.compute_fingerprint()


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("stock > 0", ["b"]),
        ("stock IS NULL", ["007"]),
        ("NOT active", ["a"]),
        ("released >= '2020-12-01' OR sku = '007'", ["a", "007"]),
        ("\"Product Name\" ILIKE 'tea%' AND genres LIKE '%leaf%'", ["b"]),
        ("false", []),
    ],
)
def test_filter_sees_typed_columns(catalog, condition, expected):
    assert catalog.filter_items(condition).tolist() == expected


@pytest.mark.parametrize("condition", ["price > 0", "stock", "active; SELECT 1", "active UNION SELECT true", ""])
def test_invalid_filter_is_refused_with_the_column_names(catalog, condition):
    with pytest.raises(InputError, match=r"--item_filter.*'genres', 'stock'"):
        catalog.filter_items(condition)


def test_filter_cannot_read_a_file(catalog, write_file):
    other_path = write_file("id\na\n")
    with pytest.raises(InputError, match="disabled by configuration"):
        catalog.filter_items(f"sku IN (SELECT id FROM read_csv('{other_path}'))")


def test_arrays_round_trip_without_pickle(catalog):
    content, arrays = catalog.to_arrays()
    assert all(array.dtype != object for array in arrays.values())
    restored = ItemCatalog.from_arrays(json.loads(json.dumps(content)), arrays)
    assert restored.names.tolist() == catalog.names.tolist()
    assert restored.compute_fingerprint() == catalog.compute_fingerprint()
    changed_arrays = arrays | {"catalog_column_2": np.zeros(3)}
    assert ItemCatalog.from_arrays(content, changed_arrays).compute_fingerprint() != catalog.compute_fingerprint()
    for corrupt_arrays in ({}, arrays | {"catalog_column_2": np.zeros(2)}):
        with pytest.raises(InputError, match="stored item catalogue"):
            ItemCatalog.from_arrays(content, corrupt_arrays)


def test_repeated_id_gets_its_last_value_in_each_column(write_file):
    catalog = read_item_catalog(write_file("id,title,stock\n1,Tea,5\n,Total,9\n2,Jam,4\n1.0,,0\n"))
    assert catalog.names.tolist() == ["Tea", "Jam"]
    assert catalog.columns["stock"].values.tolist() == [0, 4]
    assert catalog.dropped_row_counts == {"missing_item": 1, "repeated_item": 1}


def test_log_keeps_only_the_columns_that_describe_items(write_file):
    rows = [
        f"{row},{row % 2},{'damaged' if row == 19 else ['Tea', 'Jam'][row % 2]},{row % 2},c{row % 2},City{row % 2},UK\n"
        for row in range(20)
    ]
    header = "InvoiceNo,StockCode,Description,Quantity,CustomerID,Customer City,Country\n"
    catalog = read_item_catalog(write_file(header + "".join(rows)))
    assert list(catalog.columns) == ["Description"]
    assert catalog.names.tolist() == ["Tea", "Jam"]


def test_log_is_read_with_the_flags_of_the_data_set(write_file):
    path = write_file("Kunde;Artikel;Name\n1;10;Käse\n2;10;Käse\n1;11;Tee\n".encode("cp1252"))
    settings = DataSettings(dataset=path, user_column="Kunde", item_column=2, encoding="cp1252")
    catalog = read_item_catalog(path, settings)
    assert list(catalog.columns) == ["Name"]
    assert catalog.names.tolist() == ["Käse", "Tee"]


@pytest.mark.parametrize("title", ["1984", "[REC]"])
def test_title_is_always_text(write_file, title):
    assert read_item_catalog(write_file(f"id,title\n1,{title}\n")).names.tolist() == [title]


def test_first_column_is_the_id_without_a_header(write_file):
    catalog = read_item_catalog(write_file("1::Toy Story (1995)::Animation|Comedy\n2::Heat (1995)::Action\n"))
    assert catalog.get_names([2]).tolist() == ["Heat (1995)"]


@pytest.mark.parametrize("header", ["id,sku,name", "Nummer,Artikel,Bezeichnung"])
def test_ambiguous_id_column_requires_the_flag(write_file, header):
    path = write_file(f"{header}\n1,a,Tea\n2,b,Jam\n")
    with pytest.raises(InputError, match="--item_metadata_column"):
        read_item_catalog(path)
    catalog = read_item_catalog(path, DataSettings(item_metadata_column=header.split(",")[1]))
    assert catalog.get_names(["b"]).tolist() == ["Jam"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("item,name\n", "no items"),
        ("item,name\n1,\n", "No column describes"),
        ("item,name\n1,café\n".encode("cp1252"), "--encoding"),
        ('item,vector\n1,"[0.1, 0.2]"\n2,"[0.1]"\n', "1 to 2 values"),
    ],
)
def test_invalid_catalog_is_refused(write_file, content, message):
    with pytest.raises(InputError, match=message):
        read_item_catalog(write_file(content))
