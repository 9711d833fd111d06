from pathlib import Path

import pytest

from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.data.datasets import build_dataset, get_source_flags, load_dataset
from xsimgcl_tf.errors import InputError

TRIPLES = "1 10 1\n1 11 1\n2 11 1\n2 12 1\n"
LISTS = "1 10 11 13\n2 11 12\n"


@pytest.fixture
def load_files(write_file, tmp_path):
    def load_files(files, **options):
        for name, content in files.items():
            write_file(content, f"shop/{name}")
        return load_dataset(DataSettings(dataset=tmp_path / "shop", **options))

    return load_files


def test_statistics_count_distinct_pairs_over_all_splits(load_files):
    dataset = load_files({"train.txt": TRIPLES, "valid.csv": "item,user\n12,1\n", "test.txt": "2 10\n2 11\n3 14\n"})
    assert len(dataset.valid) == 1
    assert dataset.get_statistics() == {
        "name": "shop",
        "made_up": False,
        "preset": None,
        "users": 3,
        "items": 4,
        "interactions": 7,
        "negative_feedback_count": 0,
        "dropped_row_counts": {},
    }


def test_one_file_has_only_train_even_if_named_like_a_data_set(write_file, tmp_path, monkeypatch):
    write_file(TRIPLES, "demo")
    monkeypatch.chdir(tmp_path)
    for source in ("./demo", Path("demo")):
        dataset = load_dataset(DataSettings(dataset=source))
        assert (len(dataset.train), dataset.valid, dataset.test) == (4, None, None)


def test_training_file_confirms_the_format_of_a_test_file(load_files, format_pairs):
    assert format_pairs(load_files({"train.txt": TRIPLES, "test.txt": "1 12 1\n2 10 1\n"}).test) == "1>12 2>10"
    assert format_pairs(load_files({"train.txt": LISTS, "test.txt": "2 10 13\n"}).test) == "2>10 2>13"
    with pytest.raises(InputError, match="two ways"):
        load_files({"train.txt": LISTS, "test.txt": "1 12 1\n2 10 1\n"})


def test_only_training_pairs_decide_the_k_core(load_files, format_pairs):
    train = "1 10\n1 11\n2 10\n2 11\n2 12\n3 12\n3 13\n4 13\n4 14\n5 15\n5 16\n6 15\n6 16\n"
    dataset = load_files({"train.txt": train, "test.txt": "1 15\n4 12\n"}, k_core=2)
    assert dataset.train.user_ids.ids.tolist() == ["1", "2", "5", "6"]
    assert format_pairs(dataset.test) == "1>15 4>12"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train-1.txt": TRIPLES, "train-2.txt": TRIPLES, "test-1.txt": TRIPLES}, "put them in train/"),
        ({"train.txt": TRIPLES}, r"no test\.\* file"),
        ({"train.txt": TRIPLES, "train.csv": "", "test.txt": ""}, "more than one train file: train.csv, train.txt"),
        ({"train.txt": TRIPLES, "test.txt": "9 10\n1 99\n1 10\n"}, "1 have a user and 1 an item .* 1 are training"),
        ({"train.txt": TRIPLES, "valid.txt": "1 12\n", "test.txt": "1 12\n"}, r"No pair of .*test\.txt"),
        ({"train.txt": TRIPLES, "valid.txt": "9 12\n", "test.txt": "1 12\n"}, r"No pair of .*valid\.txt"),
    ],
)
def test_invalid_directories_are_refused(load_files, files, message):
    with pytest.raises(InputError, match=message):
        load_files(files)


@pytest.mark.parametrize("name", ["yelp", ""])
def test_unknown_name_lists_the_known_names(name):
    with pytest.raises(InputError, match="yelp2018, kindle"):
        load_dataset(DataSettings(dataset=name))


def test_demo_refuses_flags_that_cannot_apply():
    with pytest.raises(InputError, match="--min_rating does not apply"):
        load_dataset(DataSettings(min_rating=4))


def test_test_file_uses_the_rating_scale_and_date_order_of_the_training_file(load_files, format_pairs):
    header = "user,item,rating,date\n"
    train = header + "1,10,10,13/01/1970\n2,11,9,14/01/1970\n3,12,8,15/01/1970\n"
    test = load_files({"train.csv": train, "test.csv": header + "1,11,5,01/02/1970\n2,10,3,01/02/1970\n"}).test
    assert format_pairs(test) == "1>11 2!10"
    assert test.first_timestamps.tolist() == [31 * 86400]


def test_directory_without_splits_is_one_log(load_files, tmp_path):
    dataset = load_files({"a.csv": "user,item,label\n1,10,1\n,11,1\n", "b.csv": "user,item,label\n2,10,0\n"})
    statistics = dataset.get_statistics()
    assert (statistics["interactions"], statistics["negative_feedback_count"], dataset.test) == (2, 1, None)
    assert statistics["dropped_row_counts"] == {"missing_user": 1}
    assert load_dataset(DataSettings(dataset=str(tmp_path / "shop" / "*.csv"))).get_statistics() == statistics


def test_source_flags_hold_absolute_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = get_source_flags(DataSettings(dataset="log/*.csv", item_metadata="items.csv"))
    assert (flags["dataset"], flags["item_metadata"]) == (str(tmp_path / "log/*.csv"), str(tmp_path / "items.csv"))
    assert [get_source_flags(DataSettings(dataset=name))["dataset"] for name in ("", "demo")] == ["", "demo"]


def test_build_dataset_reads_each_source_with_the_options_that_apply(write_file, caplog):
    path = write_file("a;b\n1;10\n1;11\n2;11\n")
    options = {"user_column": "a", "item_column": "b", "separator": "semicolon"}
    dataset, settings = build_dataset(path, test=([2], [10]), item_metadata={"id": [10], "name": ["Tea"]}, **options)
    assert (len(dataset.train), len(dataset.test), dataset.catalog.names.tolist()) == (3, 1, ["Tea"])
    assert (settings.dataset, settings.item_metadata) == (str(path), None)
    assert "1 of the 2 items are not in the catalogue" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [({"epochs": 3}, "no option epochs"), ({"item_metadata": {"id": ["x"], "name": ["Tea"]}}, "none of the items")],
)
def test_build_dataset_refuses_invalid_options(options, message):
    with pytest.raises(InputError, match=message):
        build_dataset(([1], [10]), **options)
