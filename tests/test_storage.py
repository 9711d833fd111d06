import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xsimgcl_tf import InputError, storage


def write_owned_text(path, text):
    with storage.write_owned(path) as temporary_path:
        temporary_path.write_text(text)


def test_failed_write_leaves_the_old_file_and_its_neighbours(tmp_path):
    (tmp_path / "a.txt").write_text("old")
    (tmp_path / "a.txt.partial").mkdir()
    with pytest.raises(KeyboardInterrupt), storage.write_atomically(tmp_path / "a.txt") as temporary_path:
        temporary_path.write_text("new")
        raise KeyboardInterrupt
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.txt", "a.txt.partial"]
    assert (tmp_path / "a.txt").read_text() == "old"


def test_directory_is_replaced_whole(tmp_path):
    for name in ("old", "new"):
        with storage.write_atomically(tmp_path / "model") as temporary_directory:
            temporary_directory.mkdir()
            (temporary_directory / name).touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["model", "new"]


def test_only_an_unchanged_own_output_is_replaced(tmp_path):
    for text in ("first", "second"):
        write_owned_text(tmp_path / "summary.csv", text)
    assert (tmp_path / "summary.csv").read_text() == "second"
    for name in ("summary.csv", "unrelated.csv"):
        (tmp_path / name).write_text("the user's")
        with pytest.raises(InputError, match="was not replaced"):
            write_owned_text(tmp_path / name, "third")
        assert (tmp_path / name).read_text() == "the user's"


@given(st.lists(st.text()), st.lists(st.integers(0, 9)))
def test_arrays_and_content_round_trip(tmp_path_factory, content, values):
    path = tmp_path_factory.getbasetemp() / "round-trip.npz"
    storage.write_arrays(path, content, {"group/values": np.array(values)})
    stored_content, arrays = storage.read_arrays(path)
    assert stored_content == content and arrays["group/values"].tolist() == values
