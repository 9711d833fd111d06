"""Atomic writes, a record of the package's own output files, and NumPy archives with a JSON part."""

import contextlib
import ctypes
import hashlib
import json
import os
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from xsimgcl_tf.errors import InputError

TEMPORARY_PREFIX = ".xsimgcl-temporary-"
OUTPUT_RECORD_DIRECTORY = ".xsimgcl-outputs"
_JSON_MEMBER = "json"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2

Arrays = dict[str, np.ndarray]


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yields a unique temporary path for a file or directory, which replaces `path` once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=path.parent) as temporary_directory:
        temporary_path = Path(temporary_directory, path.name)
        yield temporary_path
        for file_path in _list_files(temporary_path):
            with file_path.open("rb+") as file:
                os.fsync(file.fileno())
        if path.is_dir() and temporary_path.is_dir():
            _replace_directory(temporary_path, path)
        else:
            temporary_path.replace(path)


def _list_files(path: Path) -> list[Path]:
    return sorted(filter(Path.is_file, [path, *path.rglob("*")]))


def _replace_directory(source: Path, target: Path) -> None:
    """`rename` refuses a target that has content. Linux and macOS can swap two directories in one system call."""
    paths = os.fsencode(source), os.fsencode(target)
    if sys.platform == "linux":
        status = ctypes.CDLL(None).renameat2(_AT_FDCWD, paths[0], _AT_FDCWD, paths[1], _RENAME_EXCHANGE)
    else:
        status = ctypes.CDLL(None).renamex_np(*paths, _RENAME_EXCHANGE) if sys.platform == "darwin" else -1
    if status:
        # Network file systems cannot swap. There `target` is absent for an instant, but never partly written.
        target.rename(source.with_name(f"{source.name}.replaced"))
        source.rename(target)


def _compute_digest(path: Path) -> str:
    digest = hashlib.sha256()
    for file_path in _list_files(path):
        with file_path.open("rb") as file:
            digest.update(os.fsencode(file_path.relative_to(path)) + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _read_recorded_digests(path: Path) -> list[str]:
    record_path = path.parent / OUTPUT_RECORD_DIRECTORY / path.name
    return record_path.read_text().split() if record_path.is_file() else []


def check_replaceable(path: Path, is_recognized: Callable[[Path], bool] | None = None) -> None:
    """Checks that `path` does not exist, is an empty directory, or is an unchanged output of `write_owned`.

    Args:
        path: A file or directory that is about to be written.
        is_recognized: For a path without a record, tells from its content whether the package wrote it.

    Raises:
        InputError: `path` may hold something of the user's.
    """
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    digests = _read_recorded_digests(path)
    is_owned = _compute_digest(path) in digests if digests else is_recognized is not None and is_recognized(path)
    if not is_owned:
        raise InputError(
            f"{path} exists and is not an unchanged output of this package, so it was not replaced. "
            "Move it away, or give another output path."
        )


@contextlib.contextmanager
def write_owned(path: Path, is_recognized: Callable[[Path], bool] | None = None) -> Iterator[Path]:
    """`write_atomically` for a path that the user chose: it replaces only what an earlier call wrote.

    Raises:
        InputError: See `check_replaceable`.
    """
    check_replaceable(path, is_recognized)
    with write_atomically(path) as temporary_path:
        yield temporary_path
        # Both versions are on record, so that the file is recognised whether or not the replacement happens.
        digests = [_compute_digest(version) for version in (path, temporary_path) if version.exists()]
        write_text(path.parent / OUTPUT_RECORD_DIRECTORY / path.name, "\n".join(digests))


def write_text(path: Path, text: str) -> None:
    """Writes UTF-8 text atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    """Writes indented JSON atomically."""
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """Reads a JSON file, or raises `InputError` if it is missing or damaged."""
    with translate_read_errors(path):
        return json.loads(path.read_bytes())


def write_arrays(path: Path, content: Any, arrays: Mapping[str, np.ndarray]) -> None:
    """Writes `arrays` and JSON-serialisable `content` to an uncompressed `.npz` file, atomically."""
    members: dict[str, Any] = {_JSON_MEMBER: np.frombuffer(json.dumps(content).encode(), np.uint8), **arrays}
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, **members)


def read_arrays(path: Path) -> tuple[Any, Arrays]:
    """Returns the content and arrays that `write_arrays` stored, without unpickling, or raises `InputError`."""
    with translate_read_errors(path), np.load(path) as archive:
        arrays = {name: archive[name] for name in archive.files}
        return json.loads(arrays.pop(_JSON_MEMBER).tobytes()), arrays


@contextlib.contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Raises `InputError`, naming `path`, for the errors that a missing file or damaged content causes."""
    try:
        yield
    except (FileNotFoundError, EOFError, LookupError, TypeError, ValueError, zipfile.BadZipFile) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(
            f"{path} is missing or damaged ({cause}). Restore it, or train into a new directory."
        ) from error
