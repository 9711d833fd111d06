"""What the commands share: flags made from settings, a quiet start, and one message and exit code for each failure."""

import errno
import importlib
import io
import json
import logging
import os
import re
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

from absl import flags
from absl import logging as absl_logging
from pydantic.fields import FieldInfo

from xsimgcl_tf.config.base import ValidatedSettings, declare_setting
from xsimgcl_tf.config.flagfile import expand_flagfiles
from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.errors import InputError, TrainingError, UsageError, XSimGCLError
from xsimgcl_tf.flag_help import format_help, is_boolean
from xsimgcl_tf.threads import THREADS_VARIABLE, apply_thread_limit
from xsimgcl_tf.version import __version__

# What TensorFlow prints on every start: notes, that a machine without a GPU has none, and in 2.19 double registrations.
_START_UP_NOISE = re.compile(
    r"^(I\d{4} |WARNING: All log messages before|=== Source Location Trace|external/xla/|$)"
    r"|cuInit: (UNKNOWN ERROR \(303\)|CUDA_ERROR_NO_DEVICE)"
    r"|Unable to register cu\w+ factory|computation placer already registered"
)
_HELP_FLAGS = {"-h", "-?", "-help", "--help", "--helpshort", "--helpfull"}
_MODEL_LIST = re.compile(r"(?:^|[-=\s])models?[= ]([^\s=]+)")

_settings_classes: list[type[ValidatedSettings]] = []
_fields: dict[str, FieldInfo] = {}
_custom_flag_names: list[str] = []


# The field `json` hides a deprecated method of pydantic's models.
warnings.filterwarnings("ignore", message='Field name "json"')


class CommonOptions(ValidatedSettings):
    """The flags of every command."""

    threads: int | None = declare_setting(
        None, "Maximum number of threads of TensorFlow, DuckDB and BLAS. By default, one for each usable core.", ge=1
    )
    json: bool = declare_setting(False, "Print the result as JSON.")  # type: ignore[assignment]
    version: bool = declare_setting(False, "Print the version and exit.")


def define_flags(*classes: type[ValidatedSettings], without: Collection[str] = ()) -> None:
    """Defines a flag for each field. None has a default, so that `get_explicit_flags` can tell what was given."""
    _settings_classes.extend(classes)
    for name, field in (item for each in classes for item in each.model_fields.items() if item[0] not in without):
        _fields[name] = field
        _define_flag(name, field)


def get_explicit_flags(settings_class: type[ValidatedSettings]) -> dict[str, Any]:
    """Returns the parsed values on the command line for a class's fields. `Settings` includes a user's model's own.

    Raises:
        UsageError: A value has the wrong type or is out of range.
    """
    names = [name for name in settings_class.model_fields if name in _fields and flags.FLAGS[name].value is not None]
    values = {name: settings_class.parse_value(name, flags.FLAGS[name].value) for name in names}
    custom_values = {name: flags.FLAGS[name].value for name in _custom_flag_names if settings_class is Settings}
    return values | {name: value for name, value in custom_values.items() if value is not None}


def print_result(content: Any, text: str) -> None:
    """Prints a command's result: `content` if the command has `--json` and it is set, and otherwise `text`."""
    print(json.dumps(content, allow_nan=False, default=str) if flags.FLAGS.json else text)


def start_tensorflow() -> None:
    """Imports TensorFlow, and passes on everything that it prints except its routine notes."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    with tempfile.TemporaryFile("w+", errors="replace") as captured_output:
        original_stderr = os.dup(2)
        os.dup2(captured_output.fileno(), 2)
        try:
            tf = importlib.import_module("xsimgcl_tf.backend").tf
            tf.config.list_physical_devices()
        finally:
            os.dup2(original_stderr, 2)
            os.close(original_stderr)
            captured_output.seek(0)
            sys.stderr.writelines(line for line in captured_output if not _START_UP_NOISE.search(line))
    tf.get_logger().setLevel(logging.ERROR)


def run_command(main: Callable[[], None], main_flags: Sequence[str] = (), has_json: bool = True) -> None:
    """Parses the flags and calls `main`. An error that the user can act on ends as one message, with no traceback.

    Args:
        main: The command. Its module's docstring starts the help.
        main_flags: The flags that the help lists first.
        has_json: Whether the command prints its result with `print_result`, and so takes `--json`.
    """
    define_flags(CommonOptions, without=() if has_json else ("json",))
    _configure_streams()
    signal.signal(signal.SIGTERM, _raise_termination)
    try:
        arguments = list(expand_flagfiles(sys.argv[1:]))
        if _HELP_FLAGS & set(arguments):
            _define_custom_flags(arguments)
            print(format_help(sys.modules[main.__module__].__doc__ or "", _settings_classes, _fields, main_flags))
        elif "--version" in arguments:
            print(f"xsimgcl-tf {__version__}")
        else:
            _parse_flags(arguments)
            main()
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    except KeyboardInterrupt as interrupt:
        message = "\nInterrupted. What was saved is intact, and the same command continues from there."
        _exit_with_message(message, 128 + (interrupt.args[0] if interrupt.args else signal.SIGINT))
    except flags.Error as error:
        _exit_with_message(f"Error: {str(error).rstrip('.')}. --help lists the flags.", UsageError.exit_code)
    except XSimGCLError as error:
        _exit_with_message(f"Error: {error}", error.exit_code)
    except OSError as error:
        if error.errno == errno.ENOSPC:
            message = f"Error: {error}. What was saved is intact: free some space and start again."
            _exit_with_message(message, TrainingError.exit_code)
        _exit_with_message(f"Error: {error}", InputError.exit_code)
    except MemoryError:
        message = "Error: out of memory. Lower --embedding_size or --batch_size, or raise --k_core."
        _exit_with_message(message, TrainingError.exit_code)


def _define_flag(name: str, field: FieldInfo) -> None:
    define = flags.DEFINE_bool if is_boolean(field) else flags.DEFINE_string
    define(name, None, field.description, flag_values=flags.FLAGS, module_name=sys.argv[0])


def _parse_flags(arguments: list[str]) -> None:
    flags.FLAGS([sys.argv[0], *arguments], known_only=True)
    if thread_count := get_explicit_flags(CommonOptions).get("threads"):
        os.environ[THREADS_VARIABLE] = str(thread_count)
        apply_thread_limit()
    _define_custom_flags(arguments)
    flags.FLAGS.unparse_flags()
    if unexpected_arguments := flags.FLAGS([sys.argv[0], *arguments])[1:]:
        raise UsageError(f"Unexpected argument {unexpected_arguments[0]!r}. Give flags as --name=value.")
    if not flags.FLAGS["verbosity"].present:
        absl_logging.set_verbosity(absl_logging.WARNING)


def _define_custom_flags(arguments: list[str]) -> None:
    """Imports the user's models that `arguments` name, and defines a flag for each setting that they declare."""
    model_lists = _MODEL_LIST.findall(" ".join(arguments)) if Settings in _settings_classes else []
    for model_name in (name for names in model_lists for name in names.split(",") if ":" in name):
        start_tensorflow()
        from xsimgcl_tf.models.registry import resolve_model
        from xsimgcl_tf.training.settings_resolution import build_custom_settings_class

        for name, field in build_custom_settings_class(resolve_model(model_name)[1]).model_fields.items():
            if name in flags.FLAGS and name not in _custom_flag_names:
                raise UsageError(f"{model_name} declares the setting {name}, but that flag is taken. Rename it.")
            if name not in _custom_flag_names:
                _custom_flag_names.append(name)
                _fields[name] = field
                _define_flag(name, field)


def _configure_streams() -> None:
    """Files and pipes get UTF-8 whatever the locale. A terminal gets escapes for what it cannot show."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    logger = logging.getLogger("xsimgcl_tf")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False


def _raise_termination(signal_number: int, _: object) -> NoReturn:
    """Makes SIGTERM unwind the stack as Ctrl-C does, so that temporary files are removed."""
    raise KeyboardInterrupt(signal_number)


def _exit_with_message(message: str, exit_code: int) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(exit_code)
