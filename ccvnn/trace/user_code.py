"""Telling the user's code from libraries', and pointing errors at the user's line."""

import contextlib
import functools
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any

import numpy as np

from ccvnn.graph import Source

_STANDARD = os.path.dirname(os.__file__) + os.sep
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = tuple(
    folder + os.sep
    for spec in filter(None, map(importlib.util.find_spec, ("numpy", "pandas", "scipy")))
    for folder in spec.submodule_search_locations or ()
)
_INSTALLED = ("site-packages", "dist-packages")


class NeedsValueError(TypeError):
    """Python asked for a value that is not known while tracing."""


def is_our_file(file: str) -> bool:
    """Say whether a file belongs to this package."""
    return file.startswith(_OURS)


@functools.lru_cache(4096)
def is_library_file(file: str) -> bool:
    """Say whether a file belongs to Python itself, NumPy, SciPy, pandas or us."""
    if file.startswith((_OURS, *_LIBRARIES, "<frozen ")) or file.endswith((".pyx", ".pxd")):
        return True
    return file.startswith(_STANDARD) and not file.removeprefix(_STANDARD).startswith(_INSTALLED)


def _file_of(module: str | None) -> str:
    # Not by getattr, which would load a lazy module.
    found = sys.modules.get(module) if isinstance(module, str) else None
    space = object.__getattribute__(found, "__dict__") if isinstance(found, ModuleType) else {}
    return space.get("__file__") or ""


def is_library_module(name: str | None) -> bool:
    """Say whether the module of this name is in a library's file, or is built into Python."""
    return is_library_file(file) if (file := _file_of(name)) else name in sys.builtin_module_names


def is_library_code(code: CodeType, namespace: dict[str, Any]) -> bool:
    """Say whether code is a library's. What `dataclass` writes for one has no file."""
    file = code.co_filename
    return (
        is_library_module(namespace.get("__name__"))
        if file == "<string>"
        else is_library_file(file)
    )


def is_installed(module: str | None) -> bool:
    """Say whether the module of this name belongs to an installed package."""
    return any(folder in _INSTALLED for folder in _file_of(module).split(os.sep))


def calling_line() -> Source | None:
    """Return the innermost line of the user's code on the stack."""
    frame: FrameType | None = sys._getframe(1)
    while frame and is_library_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame and Source(frame.f_code.co_filename, frame.f_lineno)


@contextlib.contextmanager
def located_errors() -> Iterator[None]:
    """Add the user's line to the message of an error that a library raises in the block."""
    try:
        yield
    except (TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
        locate(error)
        raise


def _within_scipy(error: Exception) -> str:
    """Name the SciPy function that an error came through, if it did, and our own version of it."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        package, *folders = frame.f_globals.get("__name__", "").split(".")
        name = frame.f_code.co_name
        if package == "scipy" and name in ("logsumexp", "softmax", "log_softmax"):
            return f"scipy.special.{name} cannot be traced, so use ccvnn.ops.{name}: "
        if package == "scipy" and folders and not folders[0].startswith("_"):
            return f"this function of scipy.{folders[0]} cannot be traced: "
    return ""


def locate(error: Exception) -> None:
    """Add the user's line to an error's message, once."""
    stack = [Source(f.f_code.co_filename, n) for f, n in traceback.walk_tb(error.__traceback__)]
    lines = [source for source in stack if not is_library_file(source.file)]
    source = lines[-1] if lines else calling_line()
    is_axis_error = isinstance(error, np.exceptions.AxisError)  # which words its own message
    message = str(error) if is_axis_error else error.args[0] if len(error.args) == 1 else None
    if source is None or not isinstance(message, str) or "\n  at " in message:
        return
    # NumPy words these two itself, having swallowed what a symbol told it.
    if isinstance(error.__cause__, NeedsValueError):
        message = str(error.__cause__)
    elif lines and stack[-1] == source and message.startswith("only integers, slices"):
        message += ". For a traced index, make the array an argument or use ccvnn.numpy.array"
    elif lines and stack[-1] == source:
        return  # the user's own error
    if isinstance(error.__cause__ or error, NeedsValueError):
        message = _within_scipy(error) + message
    error.args = (f"{message}\n  at {source}",)
    if is_axis_error:
        type(error).__init__(error, *error.args)
