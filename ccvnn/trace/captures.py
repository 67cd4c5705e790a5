"""Find what a traced function captured, so that a change to any of it is noticed.

The search starts from the function and from the globals of all the user's code that ran. It follows
closures, items, and the attributes that this code names. It may find more than was really used,
which costs a needless trace at worst. Where it meets something that no check can see into, it
leaves a `doubt`, and the trace serves for one call only.
"""

import array
import functools
import gc
import io
import mmap
import os
import random
import sys
import weakref
from collections import deque
from collections.abc import Container, Iterable, Mapping, MappingView
from contextvars import ContextVar
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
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
    Instance,
    Item,
    Items,
    Members,
    ReadOnly,
    Returns,
    StoredItem,
    members,
    missing,
    own_dict,
)
from ccvnn.trace._watcher import Effect
from ccvnn.trace.c_types import fields_of, slots_of
from ccvnn.trace.copies import snapshot
from ccvnn.trace.names import Key, Link, Names
from ccvnn.trace.symbol import Symbol
from ccvnn.trace.tensors import contents_of, is_readable_tensor
from ccvnn.trace.user_code import is_installed, is_library_code, is_library_module
from ccvnn.trace.variable import Variable
from ccvnn.trace.watcher import Watcher

MAX_CAPTURED = 500_000
SMALL_ARRAY_BYTES = 4096  # cheap enough to compare even if it is read-only
LARGE_MAP_BYTES = 2**24  # a mapped file may not fit in memory, so a larger one is never copied

_COLLECTIONS = (list, tuple, set, frozenset, deque, dict, bytearray, array.array)
# What these hold is seen through the garbage collector's eyes.
_SEEN_THROUGH = (type(functools.cache(len)), MappingProxyType, MappingView, np.ufunc)
_PLAIN = frozenset((str, bytes, bool, int, float, complex, type(None), object))
_ATOMS = (np.number, np.bool_, np.character, np.datetime64, Variable, Symbol, Node)
# The attributes through which a wrapper reaches what it wraps.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_PANDAS_CACHES = ("_cache", "_flags", "_id", "_item_cache", "_references")
_READ_BY_US = "an attribute of a model"  # the link to one that the user's code does not name


class Captures:
    """The guards for one trace, and what they leave open.

    Attributes
    ----------
    doubt : str or None
        Why the guards are not enough, if they are not.
    may_keep_state : bool
        Whether the function may have changed something that it also read.
    generators : list
        The random generators that it could have drawn from.
    """

    def __init__(
        self,
        roots: Iterable[Any],
        ran: Iterable[tuple[CodeType, dict[str, Any]]] = (),
        mutated: Container[int] = (),
    ) -> None:
        self.doubt: str | None = None
        self.may_keep_state = False
        self.generators: list[Any] = []
        self._mutated = mutated
        self._has_renamed_ufunc = False
        self._checks: dict[tuple[Any, ...], Check] = {}
        self._queue: list[tuple[Any, Link | None, str]] = []  # each value, with how it was reached
        self._followed = 0
        self._seen: set[int] = set()
        self._name = "the function"  # of the value that is being visited

        users = [(code, space) for code, space in ran if not is_library_code(code, space)]
        self._names = Names(users)
        self._codes = {id(code) for code, _ in users}
        self._used_classes = {code.co_qualname.partition(".")[0] for code, _ in ran}
        self._unfound = {id(code): code for code, _ in users if code.co_freevars}
        self._follow_all(roots)
        for code, space in users:
            self._start_from(code, space)
        self._start_from_modules()
        self._search()
        if self._unfound:  # closures that are kept where the search does not go
            holders = gc.get_referrers(*self._unfound.values())
            self._follow_all(each for each in holders if isinstance(each, FunctionType))
            self._search()
        if self._has_renamed_ufunc:
            self.may_keep_state |= any(kind is Contents for kind, *_ in self._checks)
        self.guards = Guards(self._checks.values())

    def _start_from(self, code: CodeType, space: dict[str, Any]) -> None:
        named = self._names.globals_of(code)
        for name in list(space) if "globals" in named else named:
            self._item(space, name, name)
        for constant in code.co_consts:  # a closure that the trace itself made
            self._unfound.pop(id(constant), None)

    def _start_from_modules(self) -> None:
        names, modules = self._names, set(self._names.modules)
        if not names.attributes.isdisjoint(("modules", "import_module")):
            for name in list(sys.modules):
                if name in names.texts or not (is_library_module(name) or is_installed(name)):
                    modules.add(name)
        self._follow_all(map(sys.modules.get, modules))
        if "_Environ" in self._used_classes:
            self._follow(os.environ, "os.environ")
        makes_dates = any(name in names for name in ("datetime64", "Timestamp", "to_datetime"))
        if makes_dates and not {"now", "today"}.isdisjoint(names.texts | names.attributes):
            self._doubt("it reads the clock")

    def _search(self) -> None:
        while self._followed < len(self._queue):  # which grows, and keeps every value's id alive
            value, link, self._name = self._queue[self._followed]
            self._followed += 1
            keys = self._names.keys_after(link) if type(value) is dict else None
            if keys is not None:
                self._note_container(value)
                for key in keys:
                    if (Item, id(value), key.value) not in self._checks:
                        self._item(value, key.value, key)
            elif id(value) not in self._seen:
                self._seen.add(id(value))
                self._visit(value, link)
            if len(self._seen) > MAX_CAPTURED:
                raise ValueError(
                    f"the function can reach over {MAX_CAPTURED:,} objects, too many to check "
                    "before each call. Pass the data that it needs as arrays in its arguments"
                )

    def _doubt(self, reason: str) -> None:
        self.doubt = self.doubt or reason

    def _name_of(self, link: Link | None) -> str:
        if isinstance(link, Key):
            return f"{self._name}[{link.value!r}]"
        return self._name if link is None or link.startswith("_") else link

    def _follow(self, value: Any, link: Link | None) -> None:
        if not _is_atom(value):
            self._queue.append((value, link, self._name_of(link)))

    def _follow_all(self, values: Iterable[Any]) -> None:
        for value in values:
            self._follow(value, None)

    def _check(
        self, kind: type[Check], holder: Any, key: Any, value: Any, link: Link | None = None
    ) -> None:
        self._checks[kind, id(holder), key] = kind(holder, key, value, self._name_of(link))
        self.may_keep_state |= link in self._names.stores

    def _item(self, holder: dict[Any, Any], key: Any, link: Link | None) -> None:
        value = holder.get(key, missing)
        is_stored = type(value) is np.ndarray and link in self._names.stores
        self._check(StoredItem if is_stored else Item, holder, key, value, link)
        self._follow(value, link)

    def _attribute(self, holder: Any, name: str, link: Link | None) -> None:
        value = getattr(holder, name, missing)
        self._check(Attribute, holder, name, value, link)
        self._follow(value, link)

    def _items(self, holder: Any) -> None:
        items = tuple(holder)
        if not isinstance(holder, tuple | frozenset):
            self._check(Items, holder, None, items)
            self._note_container(holder)
        self._follow_all(items)

    def _note_container(self, value: Any) -> None:
        self.may_keep_state |= self._names.writes_in_place or id(value) in self._mutated

    def _visit(self, value: Any, link: Link | None) -> None:
        if isinstance(value, np.ndarray):
            self._visit_array(value)
        elif is_readable_tensor(value):
            self._visit_tensor(value)
        elif isinstance(value, np.void):  # a record, which is a view of its array
            self._follow(value.base, None)
        elif isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, BuiltinMethodType):
            self._visit_builtin(value, link)
        elif type(value) in _WRAPPERS:
            self._follow_all(getattr(value, name) for name in _WRAPPERS[type(value)])
        elif hasattr(type(value), "_look_up"):  # a compiled function, whose own is fixed
            self._follow(value.function, None)
        elif isinstance(value, ModuleType):
            self._visit_module(value)
        elif isinstance(value, type):
            self._visit_class(value)
        elif is_generator(value):
            self.generators.append(value)
        elif issubclass(type(value), _SEEN_THROUGH) or type(value).__name__ == "frozendict":
            held = gc.get_referents(value)
            # Under another name, a call that gives it an `out` by position goes unseen.
            self._has_renamed_ufunc |= isinstance(value, np.ufunc) and link not in (
                None,
                _READ_BY_US,
                value.__name__,
            )
            self._follow_all(filter(callable, held) if isinstance(value, np.ufunc) else held)
        elif isinstance(value, weakref.ref | ContextVar):
            get = value if isinstance(value, weakref.ref) else functools.partial(value.get, None)
            self._check(Returns, get, None, get())
            self._follow(get(), None)
            self._note_container(value)
        elif type(value).__name__ in ("Logger", "RootLogger") and hasattr(value, "manager"):
            self._check(Returns, value.getEffectiveLevel, None, value.getEffectiveLevel())
        elif type(value).__name__ == "cython_function_or_method" and _is_librarys(value):
            return
        elif value is not sys.modules and not _is_output(value):
            self._visit_object(value, link)

    def _visit_array(self, value: np.ndarray[Any, Any]) -> None:
        # NumPy may have computed with it unseen, so only its contents can tell.
        owners: list[Any] = [value]
        while getattr(owners[-1], "base", None) is not None:
            owners.append(owners[-1].base)
        *arrays, last = owners
        if isinstance(last, mmap.mmap) and value.nbytes > LARGE_MAP_BYTES:
            self._doubt(f"it reads `{self._name}`, a mapped file that is too large to compare")
        elif value.nbytes > SMALL_ARRAY_BYTES and all(map(_is_read_only, owners)):
            self._check(ReadOnly, arrays[-1] if isinstance(last, bytes) else last, None, None)
        else:
            # A view that repeats its elements has more to compare than its base.
            memory = last if isinstance(last, np.ndarray) and last.nbytes < value.nbytes else value
            self._check(Contents, memory, None, snapshot(np.asarray(memory)))
            self._note_container(value)
        if value.dtype == object:
            self._follow_all(np.asarray(value).flat)
        if hasattr(value, "__dict__") and not isinstance(value, np.memmap):
            for name in vars(value):  # of a subclass, such as a masked array
                self._item(vars(value), name, name)

    def _visit_tensor(self, tensor: Any) -> None:
        self._check(Contents, tensor, contents_of, snapshot(contents_of(tensor)))
        self._note_container(tensor)
        names = self._names
        if hasattr(tensor, "detach"):  # PyTorch's, which has state besides its numbers
            for name in ("grad", "requires_grad", *vars(tensor)):
                if name in names.attributes or name in names.texts:
                    self._attribute(tensor, name, name)

    def _visit_builtin(self, function: BuiltinMethodType, link: Link | None) -> None:
        # The watcher has seen any call that Python made by name, but not one that C code made.
        effect = Watcher.effect_of(function)
        if link is None and effect == Effect.UNKNOWN:
            self._doubt(f"it calls {function.__name__}, whose result cannot be checked")
        self.may_keep_state |= effect == Effect.MUTATES
        if not isinstance(function.__self__, ModuleType):
            self._follow(function.__self__, None)

    def _visit_module(self, module: ModuleType) -> None:
        space, is_library = vars(module), is_library_module(module.__name__)
        for name in self._named(space, module.__name__):
            value = space[name]
            self._check(Item, space, name, value, name)
            # A library's own functions and helpers hold nothing of the user's.
            is_data = isinstance(value, ModuleType | list | dict)
            if is_data or not (is_library and _is_librarys(value)):
                self._follow(value, name)
        if self._names.probes and not is_library:
            shown = space.values() if self._names.reflects else space
            self._check(Items, shown, None, tuple(shown))

    def _visit_function(self, function: FunctionType) -> None:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if is_library_code(code, function.__globals__):  # which may wrap the user's
            self._follow_all(map(_contents, cells.values()))
            return
        for name in self._named(vars(function), function.__module__):
            self._item(vars(function), name, name)
        if id(code) not in self._codes:
            return
        self._unfound.pop(id(code), None)
        self._check(Attribute, function, "__code__", code, function.__name__)
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._attribute(function, name, f"the defaults of {function.__name__}")
        for name, cell in cells.items():
            if name in self._names:
                self._check(Cell, cell, None, _contents(cell), name)
                self._follow(_contents(cell), name)

    def _visit_class(self, kind: type) -> None:
        is_ours = any(str(base.__module__).startswith("ccvnn.") for base in kind.__mro__)
        if is_ours or self._names.reflects:
            self._check(Members, kind, None, members(kind, None), kind.__name__)
        elif not is_library_module(kind.__module__):
            named = frozenset(self._names.attributes)
            self._check(Members, kind, named, members(kind, named), kind.__name__)
        for base in kind.__mro__:
            for name in self._named(vars(base), base.__module__):
                member = vars(base)[name]
                if not (is_library_module(base.__module__) and _is_librarys(member)):
                    self.may_keep_state |= name in self._names.stores
                    self._follow(member, name)

    def _visit_object(self, value: Any, link: Link | None) -> None:
        kind: type = type(value)
        if isinstance(value, _COLLECTIONS):
            self._items(value)
        if isinstance(value, dict):
            self._items(value.values())
        fields = fields_of(kind)
        if fields is None and (buffer := _buffer_of(value)) is not None:
            self._follow(buffer, None)
        elif fields is None and link != _READ_BY_US:
            what = f"{kind.__module__}.{kind.__name__}".removeprefix("builtins.")
            self._doubt(f"it reads `{self._name}`, and the state of a {what} cannot be checked")
            self.may_keep_state |= hasattr(kind, "__next__")
        for name in fields or ():
            self._attribute(value, name, None)
        if kind.__module__ != "builtins":
            self._visit_attributes(value)

    def _visit_attributes(self, value: Any) -> None:
        kind, own = type(value), own_dict(value)
        self._follow(kind, None)
        self._check(Instance, value, kind, own)
        held = dict.fromkeys([*(own or ()), *slots_of(kind)])
        links = {name: name for name in self._named(held, None)}
        # Library code reads attributes too, and its names were not collected.
        packages = {str(base.__module__).partition(".")[0] for base in kind.__mro__}
        if "ccvnn" in packages:
            public = [name for name in own or () if not name.startswith("_")]
            links = dict.fromkeys(public, _READ_BY_US) | links
        elif "pandas" in packages:
            links = {name: name for name in held if name not in _PANDAS_CACHES}
        elif any(map(self._is_used_library_class, kind.__mro__)):
            links, self.may_keep_state = {name: name for name in held}, True
        elif issubclass(kind, Mapping) or packages & {"numpy", "scipy", "collections"}:
            links = {name: name for name in held}
        for name, link in links.items():
            if own is not None and name in own:
                self._item(own, name, link)
            else:
                self._attribute(value, name, link)
        if own is not None and self._names.probes:
            self._check(Items, own, None, tuple(own))
        elif own is not None:  # setting one of these on the instance would hide the class's
            for base in kind.__mro__:
                for name in self._named(vars(base), base.__module__):
                    if name not in own and not hasattr(vars(base)[name], "__set__"):
                        self._item(own, name, name)

    def _is_used_library_class(self, kind: type) -> bool:
        return kind.__name__ in self._used_classes and is_library_module(kind.__module__)

    def _named(self, namespace: Mapping[str, Any], module: str | None) -> list[str]:
        """Return the keys that the code could have read, in a namespace from some module.

        Reflection on a whole package would reach most of the process, so there it finds only the
        names that the code spells out. The values of the rest are checked, but not followed.
        """
        names = self._names
        if not names.reflects:
            return [name for name in namespace if name in names.attributes]
        if is_installed(module) or is_library_module(module):
            return [name for name in namespace if name in names.attributes or name in names.texts]
        return [name for name in namespace if name in names.attributes or not name.startswith("__")]


def _is_atom(value: Any) -> bool:
    return type(value) in _PLAIN or issubclass(type(value), _ATOMS)


def _is_librarys(value: Any) -> bool:
    """Say whether a function or a class, or else an object's class, was defined by a library."""
    is_defined = isinstance(value, type) or hasattr(type(value), "__code__")
    return is_library_module(getattr(value if is_defined else type(value), "__module__", None))


def _is_read_only(owner: Any) -> bool:
    return not owner.flags.writeable if isinstance(owner, np.ndarray) else isinstance(owner, bytes)


def _is_output(value: Any) -> bool:
    """Say whether a value is a stream that is only written to."""
    if value is sys.stdout or value is sys.stderr:
        return True
    return issubclass(type(value), io.IOBase) and (value.closed or not value.readable())


def _buffer_of(value: Any) -> np.ndarray[Any, Any] | None:
    """Return a view of an object that is nothing but memory. Any other may hold more state."""
    packages = {kind.__module__ for kind in type(value).__mro__}
    if isinstance(value, memoryview) or ("_ctypes" in packages and hasattr(value, "_length_")):
        return np.asarray(memoryview(value))
    return None


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return missing


def is_generator(value: Any) -> bool:
    """Say whether a value is a source of random numbers."""
    numpy = sys.modules.get("numpy.random")
    kinds = (numpy.Generator, numpy.RandomState, numpy.BitGenerator) if numpy else ()
    return issubclass(type(value), (random.Random, *kinds))
