"""Tells quoted values that span lines from stray quotes, which would merge all rows between them into one value."""

import mmap
import re
from pathlib import Path
from typing import NamedTuple

from xsimgcl_tf.data.readers.layout import Layout
from xsimgcl_tf.errors import InputError

_BLOCK_SIZE = 1 << 22
_OTHER_BYTES = bytes(set(range(256)) - set(b'"\n'))


class Quoting(NamedTuple):
    """Whether `"` delimits values in a file, and whether any quoted value contains a line break."""

    is_quoted: bool
    is_multiline: bool


def detect_quoting(path: Path, layout: Layout) -> Quoting:
    """Scans the UTF-8 file `path` for stray quotes.

    Tab-separated files are often written without quoting, so one that has a stray quote is read that way.

    Raises:
        InputError: A file with another separator has a stray quote.
    """
    separator = layout.separator
    if separator is None or len(separator) > 1:
        return Quoting(is_quoted=False, is_multiline=False)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content.find(b'"') < 0 or (separator != "\t" and not _has_odd_quote_count(content)):
            return Quoting(is_quoted=True, is_multiline=False)
        stray_offset, is_multiline = _scan_quoted_values(content, separator, layout)
        if stray_offset is None:
            return Quoting(is_quoted=True, is_multiline=is_multiline)
        if separator == "\t":
            return Quoting(is_quoted=False, is_multiline=False)
        line_number = content[:stray_offset].count(b"\n") + 1
    raise InputError(
        f"Line {line_number} has a quote that does not close in its own row, so the rows after it would be lost. "
        'Correct it: a value that contains a quote is enclosed in quotes, and the inner quote is written "".'
    )


def _has_odd_quote_count(content: mmap.mmap) -> bool:
    """Returns whether any line has an odd number of quotes. This is much faster than parsing."""
    content.seek(0)
    blocks = iter(lambda: content.read(_BLOCK_SIZE) + content.readline(), b"")
    return any(b'"' in block.translate(None, _OTHER_BYTES).replace(b'""', b"") for block in blocks)


def _scan_quoted_values(content: mmap.mmap, separator: str, layout: Layout) -> tuple[int | None, bool]:
    """Returns the offset of the first stray opening quote or None, and whether a value before it spans lines."""
    boundary = re.escape(separator) + r"\n"
    opening_quote = rf'"(?:(?<![^{boundary}]")|(?<=[{boundary}] "))'
    quoted_value = re.compile(rf'{opening_quote}(?:[^"]++|"")*+(" *(?![^{boundary}]))?'.encode())
    row_pattern = _build_row_pattern(separator, layout)
    is_multiline = False
    for match in quoted_value.finditer(content):
        if match[1] is None:
            return match.start(), is_multiline
        if line_break_count := match[0].count(b"\n"):
            line_end = content.find(b"\n", match.end())
            lines = content[match.start() : line_end if line_end >= 0 else len(content)]
            if 2 * len(row_pattern.findall(lines)) > line_break_count:
                return match.start(), is_multiline
            is_multiline = True
    return None, is_multiline


def _build_row_pattern(separator: str, layout: Layout) -> re.Pattern[bytes]:
    """Matches a line break followed by a line that resembles the file's rows more than it resembles prose."""
    character = rf"[^{re.escape(separator)}\n]"
    rows = [row for row in layout.rows if len(row) == layout.width]
    # A column of tokens with digits, such as ids or dates, is the best evidence. In prose a space follows a comma.
    is_token_column = [
        all(re.fullmatch(r"(\S*\d\S*)?", value) for value in column) for column in zip(*rows, strict=True)
    ]
    token = rf" *(?:(?=[^{re.escape(separator)}\s]*\d)[^{re.escape(separator)}\s]+ *)?"
    text = f"{character}*" if any(is_token_column) else f"(?! ){character}*"
    cells = [token if is_token else text for is_token in is_token_column] or [text] * layout.width
    return re.compile(rf"\n{re.escape(separator).join(cells)}(?![^\n])".encode())
