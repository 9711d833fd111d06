"""Formats settings as absl flags, and reads flagfiles."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from xsimgcl_tf.errors import UsageError


def format_flag_value(value: Any) -> str:
    """Returns the text that a flag parses back into `value`."""
    if isinstance(value, Mapping):
        return ",".join(f"{name}:{weight}" for name, weight in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def format_flags(values: Mapping[str, Any]) -> list[str]:
    """Returns `--name=value` for each value that is not None."""
    return [f"--{name}={format_flag_value(value)}" for name, value in values.items() if value is not None]


def expand_flagfiles(arguments: Sequence[str], parents: tuple[Path, ...] = ()) -> Iterator[str]:
    """Yields `arguments` with each `--flagfile` replaced by its lines. `parents` are the flagfiles being read.

    absl would read a flagfile in the locale's encoding, and take a byte-order mark as part of the first flag.

    Raises:
        UsageError: A flagfile cannot be read, or includes itself.
    """
    remaining = iter(arguments)
    for argument in remaining:
        name, separator, value = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            yield argument
            continue
        path = Path(value if separator else next(remaining, "")).expanduser().resolve()
        if path in parents:
            raise UsageError(f"The flagfile {path} includes itself.")
        try:
            lines = map(str.strip, path.read_text(encoding="utf-8-sig").splitlines())
        except (OSError, UnicodeDecodeError) as error:
            raise UsageError(f"The flagfile {path} cannot be read as UTF-8 text: {error}.") from None
        yield from expand_flagfiles(
            [line for line in lines if line and not line.startswith(("#", "//"))], (*parents, path)
        )
