"""Fingerprints the code of a user's model, so that an edited model is a different run.

It reads the loaded objects, not their files. So it works in a notebook, and neither a comment nor an unrelated line
of the same script changes the fingerprint.
"""

import argparse
import functools
import hashlib
import inspect
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

_PACKAGE = __name__.partition(".")[0]
_LIBRARY_PATHS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_CONSTANT_TYPES = (type(None), bool, int, float, complex, str, bytes)
# Attributes that Python and Keras add to a class, which may vary between processes.
_GENERATED_ATTRIBUTES = ("__doc__", "__module__", "__firstlineno__", "__slotnames__", "__abstractmethods__")


def compute_code_fingerprint(model_class: type) -> str | None:
    """Returns a SHA-256 of a class and of the user's functions, classes and constants that it refers to.

    A model of this package has no fingerprint, so its runs resume in later releases.
    """
    if _get_package(model_class) == _PACKAGE:
        return None
    tokens = _list_tokens(model_class, _get_package(model_class), {})
    return hashlib.sha256("\n".join(tokens).encode(errors="backslashreplace")).hexdigest()


def _get_package(value: Any) -> str:
    return _get_module_name(value).partition(".")[0]


def _get_module_name(value: Any) -> str:
    return value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None) or ""


def _is_user_code(value: Any, model_package: str) -> bool:
    if _get_package(value) in (model_package, "__main__"):
        return True
    path = getattr(sys.modules.get(_get_module_name(value)), "__file__", None)
    return path is not None and _get_package(value) != _PACKAGE and not path.startswith(_LIBRARY_PATHS)


def _list_tokens(value: Any, model_package: str, visited: dict[int, Any]) -> Iterator[str]:
    if isinstance(value, _CONSTANT_TYPES):
        yield repr(value)
        return
    if inspect.isclass(value) or inspect.isfunction(value):
        yield value.__name__
        if not _is_user_code(value, model_package):
            return
    if hasattr(value, "__dict__") or isinstance(value, list | dict):  # These can form cycles.
        if id(value) in visited:
            return
        visited[id(value)] = value
    for part in _list_parts(value, model_package):
        yield from _list_tokens(part, model_package, visited)


def _list_parts(value: Any, model_package: str) -> list[Any]:
    """Returns the values that define `value`. Objects of other libraries are not part of the fingerprint."""
    if inspect.isclass(value):
        members = {name: member for name, member in vars(value).items() if name not in _GENERATED_ATTRIBUTES}
        return [*value.__bases__, members]
    if inspect.isfunction(value):
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, closure, _find_globals(value, model_package)]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return list(value) if isinstance(value, list | tuple) else sorted(map(repr, value))
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, np.ndarray | np.generic):
        return [str(value.dtype), value.shape, value.tolist() if value.dtype == object else value.tobytes()]
    if isinstance(value, types.SimpleNamespace | argparse.Namespace) or _is_user_code(type(value), model_package):
        return [type(value), getattr(value, "__dict__", None)]
    # Properties, class methods and decorated functions, such as those of `tf.function`, wrap a function.
    wrapped = [getattr(value, name) for name in ("fget", "__func__") if name in vars(type(value))]
    return wrapped + [getattr(value, "__dict__", {}).get(name) for name in ("func", "__wrapped__")]


def _find_globals(function: types.FunctionType, model_package: str) -> list[Any]:
    """Returns the globals that `function` names, and the attributes that it names of the user's modules.

    If it appends to a list, its lists are left out: a model that logs to one would never match its own run.
    """
    names = sorted(_list_names(function.__code__))
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [value for value in values if inspect.ismodule(value) and _is_user_code(value, model_package)]
    values += [vars(module)[name] for module in modules for name in names if name in vars(module)]
    return [value for value in values if not (isinstance(value, list) and "append" in names)]


def _list_names(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(_list_names(each) for each in code.co_consts if isinstance(each, types.CodeType)))
