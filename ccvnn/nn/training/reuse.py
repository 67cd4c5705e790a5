"""Compiling once for models that differ only in their values, as in a loop over folds or seeds.

This holds only for what is made wholly of our own classes and of plain data, because the attributes
of those objects are then all that a trace can depend on.
"""

import dataclasses
import functools
import inspect
from collections.abc import Hashable
from types import FunctionType
from typing import Any

import numpy as np

from ccvnn.cpu import threads
from ccvnn.trace import Variable
from ccvnn.trace._guards import Guards, members
from ccvnn.trace.captures import Captures
from ccvnn.trace.user_code import calling_line, is_library_module
from ccvnn.transforms._dispatch import Arguments, Compiled
from ccvnn.transforms.compiled import Jitted

KEPT_PROGRAMS = 16
_PLAIN = frozenset([type(None), bool, int, str, np.ufunc, range])


def is_ours(function: Any) -> bool:
    """Say whether a function, compiled or not, was defined in this package."""
    function = function.function if type(function) is Jitted else function
    return getattr(function, "__globals__", {}).get("__name__", "").startswith("ccvnn.")


def _is_patch(method: FunctionType) -> bool:
    """Say whether a method of one of our classes, or what it decorates, is the user's code."""
    functions = method, inspect.unwrap(method)
    homes = [getattr(each, "__globals__", {}).get("__name__") for each in functions]
    return not all(map(is_library_module, homes))


class _UnknownError(Exception):
    """Something is not ours, so it may behave differently from its look-alike."""


class _Identity:
    """Makes any value a key, equal only for that very value."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.value is other.value


class Outline:
    """A `key` that is equal for objects that trace alike, with their `variables` in one order."""

    def __init__(self, root: Any) -> None:
        self.objects: list[Any] = []
        self.variables: dict[Variable, int] = {}
        self._numbers: dict[int, int] = {}
        self._classes: dict[type, Any] = {}
        self._describe(root)
        self.key = tuple(map(self._attributes, self.objects))  # which grows

    def _attributes(self, value: Any) -> Any:
        unread = getattr(value, "_NOT_TRACED", ())
        read = {name: each for name, each in vars(value).items() if name not in unread}
        return type(value), self._members(type(value)), self._describe(read)

    def _members(self, kind: type) -> tuple[Any, ...]:
        """Describe a class of ours, which the user may have patched."""
        if kind not in self._classes:
            found = members(kind, None)
            if any(_is_patch(each) for each in found if isinstance(each, FunctionType)):
                raise _UnknownError
            self._classes[kind] = tuple(map(_Identity, found[1::2]))
        return self._classes[kind]

    def _describe(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN or isinstance(value, np.dtype) or value is tuple or value is dict:
            return kind, value
        if kind is float:
            return kind, value.hex()
        if isinstance(value, tuple | list | dict) and kind.__module__.startswith(
            ("builtins", "ccvnn.")
        ):
            return kind, *map(self._describe, value.items() if isinstance(value, dict) else value)
        if kind is Variable:
            return kind, self.variables.setdefault(value, len(self.variables)), value.spec
        if kind in (Jitted, FunctionType):
            function = getattr(value, "function", value)  # a method would read its object too
            if type(function) is not FunctionType or not is_ours(function) or function.__closure__:
                raise _UnknownError
            return value
        if not kind.__module__.startswith("ccvnn.") or not hasattr(value, "__dict__"):
            raise _UnknownError
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self.objects)
            self.objects.append(value)
        return self._numbers[id(value)]


@functools.lru_cache(KEPT_PROGRAMS)
def _place_for(key: Hashable) -> list[Any]:
    return []


forget = _place_for.cache_clear


class Reusing(Jitted):
    """A compiled method, which takes over the program of an equal object's if there is one.

    The object's `_create_state` makes any variables that a trace would, and says if it could.
    """

    _runs_users_code = True

    def _compile(self, key: Any, arguments: Arguments) -> Compiled:
        owner, target = self.function.__self__, threads.target  # type: ignore[attr-defined]
        try:
            outline = Outline(owner) if owner._create_state() else None
        except _UnknownError:
            outline = None
        if outline is None:
            return super()._compile(key, arguments)
        # A program's errors name the line that it was traced for.
        place = _place_for((outline.key, key, target, calling_line()))
        if not place:
            compiled = super()._compile(key, arguments)
            numbers = [outline.variables.get(each) for each in compiled.recording.variables]
            if compiled.is_lasting and None not in numbers:
                # The variables are left out, or they would outlive the model.
                bare = dataclasses.replace(compiled.recording, variables=[], guards=Guards(()))
                place.append((bare, numbers, compiled.executable, compiled.constants))
            return compiled
        (bare, numbers, executable, constants), variables = place[0], list(outline.variables)
        guards = Captures(outline.objects).guards
        ours = dataclasses.replace(bare, variables=[variables[i] for i in numbers], guards=guards)
        self._programs[key] = Compiled(ours, executable, constants, target, arguments)
        return self._programs[key]
