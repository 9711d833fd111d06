"""Downloads files so that a directory gets all of them, complete and verified, or none."""

import contextlib
import gzip
import hashlib
import logging
import tempfile
import time
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from xsimgcl_tf.errors import InputError

_logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 30
_RETRY_DELAYS_SECONDS = (1, 3, 9)
_TRANSIENT_STATUS_CODES = (429, 500, 502, 503, 504)


class RemoteFile(NamedTuple):
    """A URL and the git blob id of its content. A file without a blob id must be gzip, which has its own checksum."""

    url: str
    blob_id: str | None = None


def compute_blob_id(path: Path) -> str:
    """Returns git's checksum of a file. It hashes a prefix too, so pooch's `known_hash` cannot verify it."""
    prefix = b"blob %d\0" % path.stat().st_size
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha1(prefix, usedforsecurity=False)).hexdigest()


@contextlib.contextmanager
def stage_files(directory: Path) -> Iterator[Path]:
    """Yields a temporary directory, whose files move into `directory` if the block ends without an error."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory, prefix=".partial-") as staging_directory:
            yield Path(staging_directory)
            for path in Path(staging_directory).iterdir():
                path.replace(directory / path.name)
    except OSError as error:
        raise InputError(f"Cannot write to {directory}: {error.strerror}. Give another --data_dir.") from None


def download_files(directory: Path, files: Mapping[str, RemoteFile]) -> None:
    """Saves each of `files` in `directory` under its key.

    Raises:
        InputError: A download fails or has the wrong content. Nothing is saved.
    """
    with stage_files(directory) as staging_directory:
        for name, file in files.items():
            _logger.info("Downloading %s", file.url)
            path = staging_directory / name
            cause = _download_file(file.url, path)
            if cause or not _is_intact(path, file.blob_id):
                steps = " and ".join(f"{other.url} as {directory / other_name}" for other_name, other in files.items())
                raise InputError(
                    f"The download of {name} failed ({cause or 'wrong checksum'}) and was discarded. "
                    f"To fetch it yourself, save {steps}"
                )


def _download_file(url: str, path: Path) -> str | None:
    """Returns None on success, or the cause of failure. A transient status or an interrupted transfer is retried."""
    # Most runs download nothing, and should not wait for these imports.
    import pooch
    import requests

    delays = list(_RETRY_DELAYS_SECONDS)
    while True:
        try:
            pooch.HTTPDownloader(progressbar=True, timeout=_TIMEOUT_SECONDS)(url, str(path), None)
            return None
        except requests.RequestException as error:
            status = None if error.response is None else error.response.status_code
            cause = f"HTTP {status}" if status else type(error).__name__
            is_transient = status in _TRANSIENT_STATUS_CODES or isinstance(
                error, requests.exceptions.ChunkedEncodingError
            )
        if not delays or not is_transient:
            return cause
        _logger.info("The download failed (%s). Retrying in %g s.", cause, delays[0])
        time.sleep(delays.pop(0))


def _is_intact(path: Path, blob_id: str | None) -> bool:
    if blob_id:
        return compute_blob_id(path) == blob_id
    try:
        with gzip.open(path) as file:
            return sum(map(len, iter(lambda: file.read(1 << 22), b""))) > 0
    except (EOFError, zlib.error, gzip.BadGzipFile):
        return False
