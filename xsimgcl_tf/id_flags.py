"""Reads the lists of ids that commands take."""

import csv
import io
from pathlib import Path

from xsimgcl_tf.errors import InputError, UsageError


def parse_id_list(text: str, flag: str) -> list[str]:
    """Returns the ids in a flag's value, which is CSV, so that an id with a comma goes in double quotes.

    Raises:
        UsageError: There is no id.
    """
    cells = (cell.strip() for row in csv.reader(io.StringIO(text), skipinitialspace=True) for cell in row)
    if not (ids := list(filter(None, cells))):
        raise UsageError(f"--{flag} needs at least one id.")
    return ids


def read_id_file(path: str, flag: str) -> list[str]:
    """Returns the ids in a UTF-8 file that has one on each line. Blank lines and surrounding spaces are dropped.

    Raises:
        InputError: The file cannot be read.
    """
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig") as file:
            return list(filter(None, map(str.strip, file)))
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"--{flag}={path} cannot be read as UTF-8 text with one id on each line: {error}.") from None
