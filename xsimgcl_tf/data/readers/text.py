"""Decodes a text file into a temporary UTF-8 copy for DuckDB.

On its own DuckDB refuses mixed line endings and invalid bytes in unused columns, and does not verify gzip's checksum.
"""

import codecs
import contextlib
import logging
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

from xsimgcl_tf.errors import InputError

_logger = logging.getLogger(__name__)

MAX_LINE_LENGTH = 8_000_000
# Undecodable bytes become this noncharacter, so that they are an error only in a column that is used.
INVALID_CHARACTER = "\uffff"
ERROR_HANDLER = "xsimgcl_tf.mark_invalid"
ENCODING_REMEDY = "Give the file's encoding, such as --encoding=cp1252, or save it as UTF-8."
_CHUNK_LENGTH = 1 << 20

codecs.register_error(ERROR_HANDLER, lambda error: (INVALID_CHARACTER, error.end))


def iterate_chunks(start: str, text: TextIO, terminator: str) -> Iterator[str]:
    """Yields `start` and the rest of `text` in chunks that end at `terminator`, apart from the last.

    Raises:
        InputError: More than `MAX_LINE_LENGTH` characters pass without `terminator`.
    """
    remainder = start
    while block := text.read(_CHUNK_LENGTH):
        end = block.rfind(terminator) + 1
        if end:
            yield remainder + block[:end]
            remainder = ""
        remainder += block[end:]
        if len(remainder) > MAX_LINE_LENGTH:
            raise InputError(
                f"A line or JSON object is longer than the limit of {MAX_LINE_LENGTH // 10**6} MB. "
                "Check that this is the right file, with one row per line."
            )
    yield remainder


@contextlib.contextmanager
def write_temporary_copy(chunks: Iterable[str]) -> Iterator[Path]:
    """Yields the path of a file that holds `chunks`. It has no directory entry, so no signal can leave it behind."""
    with tempfile.TemporaryFile() as file:
        invalid_count = 0
        for chunk in chunks:
            invalid_count += chunk.count(INVALID_CHARACTER)
            file.write(chunk.encode())
        if invalid_count:
            _logger.warning("%s characters could not be decoded. %s", f"{invalid_count:,}", ENCODING_REMEDY)
        file.seek(0)
        # On Windows the file has a name, and the system deletes it when the process ends.
        yield Path(file.name if isinstance(file.name, str) else f"/dev/fd/{file.fileno()}")
