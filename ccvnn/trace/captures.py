"""Find what a traced function captured, so that a change to any of it is noticed.

The search starts from the function and from the globals of all the user's code that ran. It follows
closures, items, and the attributes that this code names. It may find more than was really used,
which costs a needless trace at worst.
"""

import array
import functools
import random
import sys
from collections import deque
from collections.abc import Iterable, Mapping
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from ccvnn.graph import Node
from ccvnn.trace._guards import Attribute, Cell, Check, Contents, Guards, Item, Items, missing
from ccvnn.trace.names import Link, Names
from ccvnn.trace.symbol import Symbol
from ccvnn.trace.user_code import is_library_file, is_library_module
from ccvnn.trace.variable import Variable

_ATOMS = (str, bytes, int, float, complex, type(None), np.generic, np.ufunc, Variable, Symbol, Node)
# The attributes through which a wrapper reaches what it wraps.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    BuiltinMethodType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


class Captures:
    """The guards for one trace, and the random generators that it could have drawn from."""

    def __init__(
        self, roots: Iterable[Any], ran: Iterable[tuple[CodeType, dict[str, Any]]]
    ) -> None:
        ran = [(code, space) for code, space in ran if not is_library_file(code.co_filename)]
        self.generators: list[Any] = []
        self._codes = {id(code) for code, _ in ran}
        self._names = Names(code for code, _ in ran)
        self._checks: dict[tuple[Any, ...], Check] = {}
        self._queue: list[tuple[Any, Link | None]] = [(root, None) for root in roots]
        looks_up_modules = not self._names.attributes.isdisjoint(("modules", "import_module"))
        modules = list(sys.modules) if looks_up_modules else self._names.modules
        self._queue += [(sys.modules.get(name), None) for name in modules]
        for code, space in ran:
            for name in list(space) if self._names.reads_namespace else Names.globals_of(code):
                self._item(space, name, None if self._names.reads_namespace else name)

        seen = set()
        for value, link in self._queue:  # which grows, and keeps every value's id alive
            keys = self._names.keys_after(link) if type(value) is dict else None
            if keys is not None:
                for key in keys:
                    if (Item, id(value), key.value) not in self._checks:
                        self._item(value, key.value, key)
            elif id(value) not in seen and not isinstance(value, _ATOMS):
                seen.add(id(value))
                self._visit(value)
        self.guards = Guards(self._checks.values())

    def _check(self, kind: type[Check], holder: Any, key: Any, value: Any) -> None:
        self._checks[kind, id(holder), key] = kind(holder, key, value)

    def _item(self, holder: dict[Any, Any], key: Any, link: Link | None) -> None:
        value = holder.get(key, missing)
        self._check(Item, holder, key, value)
        self._queue.append((value, link))

    def _attribute(self, holder: Any, name: str) -> None:
        try:
            value, again = getattr(holder, name, missing), getattr(holder, name, missing)
        except Exception:  # a descriptor that refuses has nothing to guard
            return
        if value is again or isinstance(value, _ATOMS):
            self._check(Attribute, holder, name, value)
        self._queue.append((value, name))

    def _items(self, holder: Any) -> None:
        items = tuple(holder)
        if not isinstance(holder, tuple | frozenset):
            self._check(Items, holder, None, items)
        self._queue += [(item, None) for item in items if not isinstance(item, _ATOMS)]

    def _visit(self, value: Any) -> None:
        if isinstance(value, np.ndarray):
            self._visit_array(value)
        elif isinstance(value, FunctionType):
            self._visit_function(value)
        elif type(value) in _WRAPPERS:
            self._queue += [(getattr(value, name), None) for name in _WRAPPERS[type(value)]]
        elif hasattr(type(value), "_look_up"):  # a compiled function, whose own is fixed
            self._queue.append((value.function, None))
        elif isinstance(value, ModuleType):
            if not is_library_module(value.__name__):
                for name in self._named(vars(value)):
                    self._item(vars(value), name, name)
        elif isinstance(value, type):
            self._visit_class(value)
        elif is_generator(value):
            self.generators.append(value)
        else:
            if isinstance(
                value, list | tuple | set | frozenset | deque | dict | bytearray | array.array
            ):
                self._items(value)
            if isinstance(value, dict):
                self._items(value.values())
            self._visit_instance(value)

    def _visit_array(self, value: np.ndarray[Any, Any]) -> None:
        # NumPy may have computed with it unseen, so only its contents can tell.
        owner: Any = value
        while isinstance(owner, np.ndarray) and not owner.flags.writeable:
            owner = owner.base
        if not isinstance(owner, bytes | None) and getattr(value, "mode", None) != "r":
            self._check(Contents, value, None, np.array(value, order="A"))
        if value.dtype == object:
            self._queue += [(item, None) for item in value.flat]

    def _visit_function(self, function: FunctionType) -> None:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if is_library_file(code.co_filename):  # which may wrap the user's, but does not change
            self._queue += [(_contents(cell), None) for cell in cells.values()]
            return
        for name in self._named(vars(function)):
            self._item(vars(function), name, name)
        if id(code) not in self._codes:
            return
        self._check(Attribute, function, "__code__", code)
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._attribute(function, name)
        for name, cell in cells.items():
            if name in self._names:
                self._check(Cell, cell, None, _contents(cell))
                self._queue.append((_contents(cell), name))

    def _visit_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if not is_library_module(base.__module__):
                for name in self._named(vars(base)):
                    self._attribute(kind, name)
                    self._queue.append((vars(base)[name], name))

    def _visit_instance(self, value: Any) -> None:
        kind = type(value)
        self._queue.append((kind, None))
        own = getattr(value, "__dict__", None)
        if isinstance(own, dict):
            names = self._named(own)
            # Library code reads attributes too, and it was not watched.
            packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
            if isinstance(value, Mapping) or packages & {"numpy", "scipy", "collections"}:
                names = list(own)
            elif "ccvnn" in packages:
                names += [name for name in own if not name.startswith("_")]
            for name in names:
                self._item(own, name, name)
        for base in kind.__mro__ if kind.__module__ != "builtins" else ():
            for name in self._named(vars(base)):
                if isinstance(vars(base)[name], MemberDescriptorType | GetSetDescriptorType):
                    self._attribute(value, name)
                elif isinstance(own, dict):
                    self._item(own, name, name)  # setting it on the instance would hide the class's

    def _named(self, namespace: Mapping[str, Any]) -> list[str]:
        """Return the keys of a namespace that the code could have read."""
        if self._names.reflects:
            return [n for n in namespace if n in self._names.attributes or not n.startswith("__")]
        return [name for name in namespace if name in self._names.attributes]


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return missing


def is_generator(value: Any) -> bool:
    """Say whether a value is a source of random numbers."""
    numpy = sys.modules.get("numpy.random")
    kinds = (numpy.Generator, numpy.RandomState, numpy.BitGenerator) if numpy else ()
    return isinstance(value, (random.Random, *kinds))
