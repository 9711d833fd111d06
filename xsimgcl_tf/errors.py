"""The errors that a user can act on. The commands print them as one line, with no traceback."""


class XSimGCLError(Exception):
    """A failure whose message names the cause and the remedy.

    Attributes:
        exit_code: The exit status of a command that ends with this error.
    """

    exit_code = 1


class InputError(XSimGCLError, ValueError):
    """A file, a directory or an argument cannot be used."""

    exit_code = 3


class UsageError(InputError):
    """A flag or setting is unknown, is out of range, or conflicts with another."""

    exit_code = 2


class TrainingError(XSimGCLError, RuntimeError):
    """Training started and cannot continue."""
