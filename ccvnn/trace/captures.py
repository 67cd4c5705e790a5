"""Find what a traced function captured, so that a change to any of it is noticed.

The search starts from the function and from the globals of all the user's code that ran. It follows
closures, items, and the attributes that this code names. It may find more than was really used,
which costs a needless trace at worst.
"""

import array
import functools
import gc
import mmap
import random
import sys
import weakref
from collections import deque
from collections.abc import Iterable, Mapping, MappingView
from contextvars import ContextVar
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from ccvnn.graph import Node
from ccvnn.trace._guards import (
    Attribute,
    Cell,
    Check,
    Contents,
    Guards,
    Item,
    Items,
    Returns,
    missing,
)
from ccvnn.trace.names import Link, Names
from ccvnn.trace.symbol import Symbol
from ccvnn.trace.user_code import is_library_file, is_library_module
from ccvnn.trace.variable import Variable

MAX_CAPTURED = 500_000
SMALL_ARRAY_BYTES = 4096  # cheap enough to compare even if it is read-only

_COLLECTIONS = (list, tuple, set, frozenset, deque, dict, bytearray, array.array)
# What these hold is seen through the garbage collector's eyes.
_OPAQUE = (type(functools.cache(len)), MappingProxyType, MappingView)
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
        self.names = names = Names(ran)
        self._codes = {id(code) for code, _ in ran}
        self._checks: dict[tuple[Any, ...], Check] = {}
        self._queue: list[tuple[Any, Link | None]] = [(root, None) for root in roots]
        looks_up_modules = not names.attributes.isdisjoint(("modules", "import_module"))
        for name in list(sys.modules) if looks_up_modules else names.modules:
            self._queue.append((sys.modules.get(name), None))
        for code, space in ran:
            everything = names.reads_namespace and not _is_installed(space.get("__name__"))
            for name in list(space) if everything else Names.globals_of(code):
                self._member(space, name, space.get("__name__"))

        seen = set()
        for value, link in self._queue:  # which grows, and keeps every value's id alive
            keys = names.keys_after(link) if type(value) is dict else None
            if keys is not None:
                for key in keys:
                    if (Item, id(value), key.value) not in self._checks:
                        self._item(value, key.value, key)
            elif id(value) not in seen and not isinstance(value, _ATOMS):
                seen.add(id(value))
                self._visit(value)
            if len(seen) > MAX_CAPTURED:
                raise ValueError(
                    f"the function can reach over {MAX_CAPTURED:,} objects, too many to check "
                    "before each call. Pass the data that it needs as arrays in its arguments"
                )
        self.guards = Guards(self._checks.values())

    def _check(self, kind: type[Check], holder: Any, key: Any, value: Any) -> None:
        self._checks[kind, id(holder), key] = kind(holder, key, value)

    def _item(self, holder: dict[Any, Any], key: Any, link: Link | None) -> None:
        value = holder.get(key, missing)
        self._check(Item, holder, key, value)
        self._queue.append((value, link))

    def _member(self, namespace: dict[str, Any], name: str, module: str | None) -> None:
        """Guard a name in a module. An installed package's code is taken not to change."""
        value = namespace.get(name, missing)
        if _is_installed(module) and (callable(value) or value is missing):
            self._queue.append((value, name))
        else:
            self._item(namespace, name, name)

    def _attribute(self, holder: Any, name: str) -> None:
        try:
            value, again = getattr(holder, name, missing), getattr(holder, name, missing)
        except Exception:  # a descriptor that refuses has nothing to guard
            return
        if value is again or isinstance(value, _ATOMS):  # not one that is made anew each time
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
            self._visit_module(value)
        elif isinstance(value, type):
            self._visit_class(value)
        elif is_generator(value):
            self.generators.append(value)
        elif isinstance(value, _OPAQUE):
            self._queue += [(each, None) for each in gc.get_referents(value)]
        elif isinstance(value, weakref.ref | ContextVar):
            get = value if isinstance(value, weakref.ref) else functools.partial(value.get, None)
            self._check(Returns, get, None, get())
            self._queue.append((get(), None))
        else:
            if isinstance(value, _COLLECTIONS):
                self._items(value)
            if isinstance(value, dict):
                self._items(value.values())
            elif not isinstance(value, _COLLECTIONS):
                self._visit_shared_memory(value)
            self._visit_instance(value)

    def _visit_array(self, value: np.ndarray[Any, Any]) -> None:
        # NumPy may have computed with it unseen, so only its contents can tell.
        owner: Any = value
        while isinstance(owner, np.ndarray) and not owner.flags.writeable:
            owner = owner.base
        is_frozen = isinstance(owner, bytes | None) or getattr(value, "mode", None) == "r"
        if not is_frozen or value.nbytes <= SMALL_ARRAY_BYTES:
            memory = _memory_under(value)
            self._check(Contents, memory, None, np.array(memory, order="A"))
        if value.dtype == object:
            self._queue += [(item, None) for item in np.asarray(value).flat]
        if hasattr(value, "__dict__"):  # a subclass, such as a masked array
            for name in vars(value):
                self._item(vars(value), name, name)

    def _visit_shared_memory(self, value: Any) -> None:
        """Guard another library's array through a view. `__array__` might load or compute it."""
        view = np.from_dlpack if hasattr(type(value), "__dlpack__") else _buffer_of
        try:
            self._queue.append((view(value), None))
        except (
            BufferError,
            RuntimeError,
            TypeError,
            ValueError,
        ):  # it is no array that we can read
            return

    def _visit_module(self, module: ModuleType) -> None:
        if not is_library_module(module.__name__):
            for name in self._named(vars(module), module.__name__):
                self._member(vars(module), name, module.__name__)
            if self.names.probes and not _is_installed(module.__name__):
                self._check(Items, vars(module), None, tuple(vars(module)))

    def _visit_function(self, function: FunctionType) -> None:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if is_library_file(code.co_filename):  # which may wrap the user's, but does not change
            self._queue += [(_contents(cell), None) for cell in cells.values()]
            return
        for name in self._named(vars(function), function.__module__):
            self._item(vars(function), name, name)
        if id(code) not in self._codes:
            return
        if not _is_installed(function.__module__):
            self._check(Attribute, function, "__code__", code)
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._attribute(function, name)
        for name, cell in cells.items():
            if name in self.names:
                self._check(Cell, cell, None, _contents(cell))
                self._queue.append((_contents(cell), name))

    def _visit_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if not is_library_module(base.__module__):
                for name in self._named(vars(base), base.__module__):
                    member = vars(base)[name]
                    if not (_is_installed(base.__module__) and hasattr(member, "__get__")):
                        self._attribute(kind, name)
                    self._queue.append((member, name))

    def _visit_instance(self, value: Any) -> None:
        kind = type(value)
        self._queue.append((kind, None))
        own = getattr(value, "__dict__", None)
        if isinstance(own, dict):
            names = self._named(own, None)
            # Library code reads attributes too, and it was not watched.
            packages = {str(base.__module__).partition(".")[0] for base in kind.__mro__}
            if isinstance(value, Mapping) or packages & {"numpy", "scipy", "collections"}:
                names = list(own)
            elif "ccvnn" in packages:
                names += [name for name in own if not name.startswith("_")]
            for name in names:
                self._item(own, name, name)
            if self.names.probes:
                self._check(Items, own, None, tuple(own))
        for base in kind.__mro__ if kind.__module__ != "builtins" else ():
            for name in self._named(vars(base), base.__module__):
                if isinstance(vars(base)[name], MemberDescriptorType | GetSetDescriptorType):
                    self._attribute(value, name)
                elif isinstance(own, dict) and not self.names.probes:
                    self._item(own, name, name)  # setting it on the instance would hide the class's

    def _named(self, namespace: Mapping[str, Any], module: str | None) -> list[str]:
        """Return the keys that the code could have read, in a namespace from some module."""
        named = self.names.attributes
        if self.names.reflects and not _is_installed(module):
            return [name for name in namespace if name in named or not name.startswith("__")]
        return [name for name in namespace if name in named]


def _is_installed(module: str | None) -> bool:
    return "-packages" in (getattr(sys.modules.get(module or ""), "__file__", None) or "")


def _memory_under(view: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Return the array to compare: the view's base, if the view repeats its elements."""
    base: Any = view
    while getattr(base, "base", None) is not None:
        base = base.base
    return base if isinstance(base, np.ndarray) and base.nbytes < view.nbytes else view


def _buffer_of(value: Any) -> np.ndarray[Any, Any] | None:
    # A map that is viewed cannot be closed.
    return None if isinstance(value, mmap.mmap) else np.asarray(memoryview(value))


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
