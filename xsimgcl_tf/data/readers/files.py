"""Lists the files of a path or a glob, and opens each by its content."""

import contextlib
import glob
import gzip
import io
import re
from collections.abc import Iterator
from pathlib import Path

from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.data.readers import databases, delimited, sql, structured, text
from xsimgcl_tf.data.readers.layout import HeaderPredicate
from xsimgcl_tf.data.readers.table import Table
from xsimgcl_tf.errors import InputError

_START_LENGTH = 4096
_JSON_START = re.compile(r"""\s*(\{\s*["'}]|\[\s*[\[\]{"\d])|[#/`].*\n\{"\w""")


def list_files(path: Path) -> list[Path]:
    """Returns `path` itself, the files below that directory, or the matches of that glob, in natural order.

    In a directory, names that start with `.` or `_` are skipped. The list is empty if nothing exists.
    """
    if path.is_dir():
        paths = [
            child for child in path.rglob("*") if all(part[0] not in "._" for part in child.relative_to(path).parts)
        ]
    elif path.exists():
        return [path]
    else:
        paths = list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    return sorted(filter(Path.is_file, paths), key=lambda file: re.sub(r"\d+", lambda run: run[0].zfill(20), str(file)))


@contextlib.contextmanager
def open_file(
    connection: sql.Connection,
    path: Path,
    settings: DataSettings,
    is_header: HeaderPredicate,
    expected_format: str | None,
) -> Iterator[Table | None]:
    """Yields the table in the file `path`, or None if it has no rows. See `open_delimited` for the arguments."""
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        magic = file.peek(16)
        if magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise InputError(
                "This is a workbook or a zip archive. Save the sheet as 'CSV UTF-8', or unpack the archive."
            )
        if magic.startswith(b"SQLite format 3\0") or (magic[8:12] == b"DUCK" and b"\0" in magic):
            _refuse_text_flags(settings, "a database")
            open_database = databases.open_sqlite if magic.startswith(b"SQLite") else databases.open_duckdb
            yield stack.enter_context(open_database(connection, path, settings.table))
            return
        if settings.table:
            raise InputError("--table applies only to SQLite and DuckDB files. Remove it, or use --row_filter.")
        if settings.file_format == "parquet" or (not settings.file_format and magic.startswith(b"PAR1\x15")):
            _refuse_text_flags(settings, "Parquet")
            yield structured.open_parquet(connection, path)
            return
        binary = gzip.GzipFile(fileobj=file) if magic.startswith(b"\x1f\x8b") else file
        stream = stack.enter_context(io.TextIOWrapper(binary, settings.encoding or "utf-8", text.ERROR_HANDLER))
        start = stream.read(_START_LENGTH).removeprefix("\ufeff")
        if settings.file_format == "json" or (not settings.file_format and _JSON_START.match(start)):
            _refuse_text_flags(settings, "JSON")
            yield stack.enter_context(structured.open_json(connection, text.iterate_chunks(start, stream, "}")))
        else:
            chunks = text.iterate_chunks(start, stream, "\n")
            yield stack.enter_context(
                delimited.open_delimited(connection, chunks, settings, is_header, expected_format)
            )


def _refuse_text_flags(settings: DataSettings, format_name: str) -> None:
    if settings.separator or settings.header:
        raise InputError(f"--separator and --header do not apply to {format_name}. Remove them.")
