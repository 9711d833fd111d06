import gzip
import hashlib
import http.server
import json
import logging
import socket
import threading

import pytest

from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.data import download, named
from xsimgcl_tf.data.datasets import load_dataset
from xsimgcl_tf.errors import InputError

FILES = {"train.txt": b"1 10 1\n1 11 1\n2 11 1\n2 12 1\n", "test.txt": b"1 12 1\n2 10 1\n"}
BLOB_IDS = [hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest() for content in FILES.values()]


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path[1:]
        self.server.requested.append(name)
        content = self.server.files.get(name, b"")
        self.send_response(self.server.statuses.pop() if self.server.statuses else 200 if content else 404)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[:5] if name in self.server.truncated else content)

    def log_message(self, *_):
        pass


def redirect_urls(monkeypatch, port):
    url = f"http://127.0.0.1:{port}"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    files = {
        name[:-4]: download.RemoteFile(f"{url}/{name}", blob_id) for name, blob_id in zip(FILES, BLOB_IDS, strict=True)
    }
    monkeypatch.setattr(named, "PUBLISHED_SPLITS", dict.fromkeys(named.PUBLISHED_SPLITS, files))
    monkeypatch.setattr(download, "_RETRY_DELAYS_SECONDS", (0, 0))
    monkeypatch.setattr(named, "REVIEWS_URL", f"{url}/reviews")


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Replaces every URL with a local server, so that no test can reach a real host."""
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.truncated, server.requested, server.statuses = dict(FILES), set(), [], []
        redirect_urls(monkeypatch, server.server_port)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def load_named(tmp_path):
    return lambda name="kindle": load_dataset(DataSettings(dataset=name, data_dir=tmp_path))


def test_checksum_is_the_git_blob_id(write_file):
    assert download.compute_blob_id(write_file("")) == "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"


def test_data_set_is_downloaded_once(load_named, server, tmp_path, capsys):
    assert len(load_named().train) == len(load_named().train) == 4
    assert load_named().preset == "kindle"
    assert server.requested == list(FILES)
    assert {path.name: path.read_bytes() for path in (tmp_path / "kindle").iterdir()} == FILES
    assert capsys.readouterr().out == ""


def test_existing_files_are_used_unchanged(load_named, server, write_file):
    write_file("1 10 11\n2 12\n", "kindle/train.txt")
    with pytest.raises(InputError, match=r"test\.txt is missing"):
        load_named()
    write_file("2 10\n", "kindle/test.txt")
    assert load_named().get_statistics()["interactions"] == 4
    assert server.requested == []


def test_missing_half_of_a_standard_split_is_downloaded(load_named, server, write_file):
    write_file(FILES["train.txt"], "kindle/train.txt")
    load_named()
    assert server.requested == ["test.txt"]


@pytest.mark.parametrize(
    ("content", "is_truncated", "message"),
    [(FILES["test.txt"], True, "failed"), (b"<html>", False, "wrong checksum"), (b"", False, "HTTP 404")],
)
def test_failed_download_leaves_no_file(load_named, server, tmp_path, content, is_truncated, message):
    server.files["test.txt"] = content
    server.truncated = {"test.txt"} if is_truncated else set()
    with pytest.raises(InputError, match=message):
        load_named()
    assert list((tmp_path / "kindle").iterdir()) == []


def test_connection_error_lists_each_url_and_path(load_named, tmp_path, monkeypatch):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        redirect_urls(monkeypatch, closed_socket.getsockname()[1])
        with pytest.raises(InputError) as error:
            load_named()
    for name in FILES:
        assert f"/{name} as {tmp_path / 'kindle' / name}" in str(error.value)


def test_unwritable_data_directory_is_named(write_file):
    with pytest.raises(InputError, match="another --data_dir"):
        load_dataset(DataSettings(dataset="kindle", data_dir=write_file("a file")))


def test_electronics_is_derived_from_positive_reviews(load_named, server, caplog):
    reviews = [
        {"overall": 3.0 + item % 3, "reviewerID": f"A{user}", "asin": f"00{item}"}
        for user in range(10)
        for item in range(15)
    ]
    server.files["reviews"] = gzip.compress("\n".join(map(json.dumps, reviews)).encode())
    with caplog.at_level(logging.INFO):
        dataset = load_named("electronics")
    assert (len(dataset.train), len(dataset.test)) == (80, 20)
    assert "001" in dataset.train.item_ids.ids
    assert "10 users (the paper: 719,376)" in caplog.text


def test_corrupt_reviews_give_no_split(load_named, write_file, tmp_path):
    write_file(
        gzip.compress(b'{"overall": 5, "reviewerID": "A", "asin": "B"}\n')[:-4], "electronics/Electronics_5.json.gz"
    )
    with pytest.raises(InputError, match="truncated"):
        load_named("electronics")
    assert [path.name for path in (tmp_path / "electronics").iterdir()] == ["Electronics_5.json.gz"]


def test_transient_error_is_retried_a_limited_number_of_times(load_named, server):
    server.statuses = [503] * 5
    with pytest.raises(InputError, match="HTTP 503"):
        load_named()
    assert len(load_named().train) == 4
    assert server.requested == ["train.txt"] * 6 + ["test.txt"]


@pytest.mark.parametrize("content", [b"<html>Sign in</html>", gzip.compress(b"{}" * 100)[:-6]])
def test_download_without_a_known_checksum_must_be_complete_gzip(load_named, server, tmp_path, content):
    server.files["reviews"] = content
    with pytest.raises(InputError, match="was discarded"):
        load_named("electronics")
    assert list((tmp_path / "electronics").iterdir()) == []


def test_named_data_set_has_no_dislikes(load_named, write_file):
    write_file("1 10 5\n1 11 1\n2 11 4\n", "kindle/train.txt")
    write_file("2 10 1\n2 12 5\n", "kindle/test.txt")
    assert load_named().get_statistics()["negative_feedback_count"] == 0
