"""Symbols: stand-ins for arrays that answer NumPy's protocols by building a graph."""

from __future__ import annotations

import functools
import numbers
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.graph import Dim, Node, Shape
from ccvnn.graph.dim import WAY_OUT
from ccvnn.trace import known
from ccvnn.trace._disguise import Disguise
from ccvnn.trace.aliasing import Memory, Step, Write, steps_between
from ccvnn.trace.batches import batch_of
from ccvnn.trace.context import begin_operation
from ccvnn.trace.labelled import apply_ufunc, has_labels
from ccvnn.trace.registry import FUNCTIONS, METHODS, untraceable
from ccvnn.trace.tree import flatten, map_leaves
from ccvnn.trace.user_code import NeedsValueError

_OUTGROWN = "a Python integer has outgrown 64 bits; pass it as a float, or make it static"


def _binary(ufunc: np.ufunc, *, reflected: bool = False) -> Callable[[Symbol, Any], Any]:
    def method(self: Symbol, other: Any) -> Any:
        if other is None and ufunc in (np.equal, np.not_equal) and self.shape:
            return np.full_like(self, ufunc is np.not_equal, bool)
        if other is None or isinstance(other, str):
            return NotImplemented
        return self._operate(ufunc, *((other, self) if reflected else (self, other)))

    return method


def _unary(ufunc: np.ufunc) -> Callable[[Symbol], Any]:
    return lambda self: self._operate(ufunc, self)


def _in_place(ufunc: np.ufunc) -> Callable[[Symbol, Any], Any]:
    return lambda self, other: ufunc(self, other, out=self)


def _as_python_would(ufunc: np.ufunc, operands: tuple[Any, ...], result: Node) -> Node:
    """Make the call raise where arithmetic on Python integers would not give this int64."""
    reals = [FUNCTIONS[np.astype](x, np.float64) for x in operands]
    if ufunc in (np.floor_divide, np.remainder, np.divmod):
        ok = p.ensure((reals[1] != 0).node, ZeroDivisionError, "integer division by zero")
    elif ufunc in (np.add, np.subtract):  # what wraps around has moved the wrong way
        a, b = (FUNCTIONS[np.astype](x, np.int64).node for x in operands)
        is_reversed = p.less(result, a) if ufunc is np.add else p.less(a, result)
        ok = p.ensure(p.equal(is_reversed, p.less(b, 0)), OverflowError, _OUTGROWN)
    elif ufunc in (np.multiply, np.power, np.left_shift):
        estimate = reals[0] * 2 ** reals[1] if ufunc is np.left_shift else ufunc(*reals)
        ok = p.ensure((abs(estimate) < 2.0**63).node, OverflowError, _OUTGROWN)
    else:
        return result
    return p.where(ok, result, 0)


def _bool_as_int(x: Any) -> Any:
    if isinstance(x, Symbol) and x.dtype == bool:
        return wrap(p.cast(x.node, np.int64))
    return int(x) if type(x) is bool else x


class Symbol:
    """A value in a trace: a `ScalarSymbol` or an `ArraySymbol`. Make one with `wrap`.

    A `weak` symbol stands for a Python number, which takes on the dtype of what it meets.
    """

    __slots__ = ("_node", "weak")
    __array_priority__ = 1000
    __class__ = Disguise()

    def __init__(self, node: Node, *, weak: bool = False) -> None:
        self._node = node
        self.weak = weak

    def stands_for(self) -> type:
        """Return the class of the value that Python would have here, for `isinstance` to see."""
        return np.ndarray

    @property
    def node(self) -> Node:
        """The current value."""
        return self._node

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._node.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self._node.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._node.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._node.size

    # A symbol without axes shares no memory, so these are simple until ArraySymbol overrides them.

    @property
    def dense(self) -> bool:
        """Whether NumPy's array would surely be C-contiguous."""
        return True

    def is_contiguous(self) -> bool | None:
        """Say whether NumPy's array would be C-contiguous, or None if that is not known."""
        return True

    def as_item(self) -> Symbol:
        """Return this as indexing would: without axes, it is a copy."""
        return self

    def window(self, window: p.Window, shape: Shape) -> Symbol:
        """Return a view of a window, with axes of length 1 added or dropped. Nothing is read."""
        return wrap(p.reshape(self._node, shape))

    def view_as(self, node: Node) -> Symbol:
        """Return a symbol for a view op applied to `self.node`, sharing its memory."""
        return wrap(node)

    def view_by(self, read: Callable[[Node], Node], write: Write | None = None) -> Symbol:
        """Return the view that any function of the node gives, read-only without `write`."""
        return wrap(read(self.node))

    def twin(self, node: Node) -> Symbol:
        """Return a symbol that NumPy might or might not have share this one's memory."""
        return wrap(node)

    def is_known(self) -> bool:
        """Say whether the value depends on constants alone."""
        return known.is_known(self.node)

    def _value(self, complaint: str) -> Any:
        if not self.is_known():
            if known.is_a_size(self.node):
                raise TypeError(f"Python needs a value that depends on a size. {WAY_OUT}")
            unknown = f"this {self._node.spec} is only known when the compiled function runs"
            raise NeedsValueError(complaint.format(unknown))
        return known.value_of(self.node)

    def plain(self) -> np.ndarray[Any, Any]:
        """Return the value as a read-only NumPy array, if it is known."""
        return self._value(known.NUMBER)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        begin_operation()
        for x in inputs if method == "__call__" and "out" not in options else ():
            if not isinstance(x, (Symbol, float, int)) and has_labels(x):
                return apply_ufunc(ufunc, method, inputs, options)
        return FUNCTIONS[np.ufunc](ufunc, method, *inputs, **options)

    def __array_function__(
        self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        begin_operation()
        if function in FUNCTIONS:
            return FUNCTIONS[function](*args, **kwargs)
        return on_known_values(function, untraceable(function), args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in METHODS:
            begin_operation()
            return METHODS[name].__get__(self)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        if name in ("nonzero", "compress"):
            raise untraceable(getattr(np, name))
        raise AttributeError(f"ndarray.{name} cannot be traced")

    def __getitem__(self, key: Any) -> Any:
        return self.__getattr__("getitem")(key)

    def _operate(self, ufunc: np.ufunc, *operands: Any) -> Any:
        if not all(map(is_weak, operands)):
            return self.__array_ufunc__(ufunc, "__call__", *operands)
        # Python's own arithmetic: it gives a Python number, and counts True as 1.
        if "bitwise" not in ufunc.__name__:
            begin_operation()
            operands = tuple(map(_bool_as_int, operands))
        results = self.__array_ufunc__(ufunc, "__call__", *operands)
        for result in results if isinstance(results, tuple) else [results]:
            if result.dtype.kind == "i":
                result._node = _as_python_would(ufunc, operands, result.node)
            result.weak = True
        return results

    __add__, __radd__ = _binary(np.add), _binary(np.add, reflected=True)
    __sub__, __rsub__ = _binary(np.subtract), _binary(np.subtract, reflected=True)
    __mul__, __rmul__ = _binary(np.multiply), _binary(np.multiply, reflected=True)
    __truediv__, __rtruediv__ = _binary(np.divide), _binary(np.divide, reflected=True)
    __floordiv__ = _binary(np.floor_divide)
    __rfloordiv__ = _binary(np.floor_divide, reflected=True)
    __mod__, __rmod__ = _binary(np.remainder), _binary(np.remainder, reflected=True)
    __divmod__, __rdivmod__ = _binary(np.divmod), _binary(np.divmod, reflected=True)
    __pow__, __rpow__ = _binary(np.power), _binary(np.power, reflected=True)
    __matmul__, __rmatmul__ = _binary(np.matmul), _binary(np.matmul, reflected=True)
    __and__, __rand__ = _binary(np.bitwise_and), _binary(np.bitwise_and, reflected=True)
    __or__, __ror__ = _binary(np.bitwise_or), _binary(np.bitwise_or, reflected=True)
    __xor__, __rxor__ = _binary(np.bitwise_xor), _binary(np.bitwise_xor, reflected=True)
    __lshift__, __rlshift__ = _binary(np.left_shift), _binary(np.left_shift, reflected=True)
    __rshift__, __rrshift__ = _binary(np.right_shift), _binary(np.right_shift, reflected=True)
    __lt__, __le__ = _binary(np.less), _binary(np.less_equal)
    __gt__, __ge__ = _binary(np.greater), _binary(np.greater_equal)
    __eq__, __ne__ = _binary(np.equal), _binary(np.not_equal)
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)
    __hash__ = None  # type: ignore[assignment]

    def __bool__(self) -> bool:
        return bool(self._value(known.BRANCH))

    def __index__(self) -> int:
        return operator.index(self._value(known.INDEX))

    def __float__(self) -> float:
        return float(self._value(known.NUMBER))

    def __int__(self) -> int:
        return int(self._value(known.NUMBER))

    def __round__(self, ndigits: int | None = None) -> Any:
        return np.round(self, ndigits) if ndigits is not None else round(float(self))

    def item(self, *args: Any) -> Any:
        """Return an element as a Python number, if it is known."""
        return self._value(known.NUMBER).item(*args)

    def tolist(self) -> Any:
        """Return the elements as Python numbers, if they are known."""
        return self._value(known.NUMBER).tolist()

    def __copy__(self, *_: object) -> Symbol:
        return wrap(self.node, weak=self.weak)

    __deepcopy__ = __copy__

    def __format__(self, _: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return f"<traced {self._node.spec}>"


class ScalarSymbol(Symbol):
    """A symbol without axes. Like a NumPy scalar, it is never changed in place.

    It has no length and no ``__array__``, so NumPy puts it in an object array, where a ufunc calls
    the method of its own name. That is how ``np.sin(np.array([s, t]))`` works. Bools and short
    integers stay out of object arrays, whose sums would not widen them.
    """

    __slots__ = ()
    __iter__: Any = None

    def stands_for(self) -> type:
        return type(self.dtype.type().item()) if self.weak else self.dtype.type

    def __getattr__(self, name: str) -> Any:
        if name == "__array__" and self.dtype.kind != "f" and self.dtype.itemsize < 8:
            return lambda dtype=None, copy=None: np.array(self.plain(), dtype, copy=copy)
        if name not in METHODS and isinstance(ufunc := vars(np).get(name), np.ufunc):
            return functools.partial(ufunc, self)
        return super().__getattr__(name)


class ZeroAxesSymbol(ScalarSymbol):
    """An argument that is an array without axes, and not one of NumPy's scalars."""

    __slots__ = ()
    stands_for = Symbol.stands_for


class ArraySymbol(Symbol):
    """A symbol that can be written to: a view of a `Memory`, which other symbols may share."""

    __slots__ = ("_memory", "_steps", "_version", "row_of")

    def __init__(self, node: Node, memory: Memory, steps: tuple[Step, ...] = ()) -> None:
        """Until it is read, `node` only lends its spec."""
        super().__init__(node)
        self._memory, self._steps = memory, steps
        self._version = -1  # of the memory, when the node was read from it
        # The array and the integers that this is a row of, so that ``a[i][j]`` can be ``a[i, j]``.
        self.row_of: tuple[ArraySymbol, tuple[Any, ...]] | None = None

    @property
    def is_view(self) -> bool:
        """Whether it shows its memory otherwise than as it was made."""
        return bool(self._steps)

    @property
    def node(self) -> Node:
        if self._version != self._memory.version:
            self._node, self._version = self._memory.read(self._steps), self._memory.version
        return self._node

    @property
    def dense(self) -> bool:
        return bool(self.is_contiguous())

    def is_contiguous(self) -> bool | None:
        return self._memory.is_contiguous(self._steps)

    def as_item(self) -> Symbol:
        return self if self.shape else wrap(self.node)

    def _viewed(self, node: Node, start: Node) -> ArraySymbol:
        steps = self._steps + steps_between(start, node)
        return ArraySymbol(node, self._memory, steps)

    def window(self, window: p.Window, shape: Shape) -> Symbol:
        return self._viewed(p.reshape(p.crop(self._node, window), shape), self._node)

    def view_as(self, node: Node) -> Symbol:
        view = self._viewed(node, self.node)
        reshapes = node.op is p.reshape and node is not self.node
        shares = self._memory.can_view(view._steps) if reshapes else True
        return view if shares else self.twin(node) if shares is None else wrap(node, dense=True)

    def view_by(self, read: Callable[[Node], Node], write: Write | None = None) -> Symbol:
        node = read(self.node)
        view = ArraySymbol(node, self._memory, (*self._steps, Step(None, read, write)))
        view._version = self._memory.version
        return view

    def twin(self, node: Node) -> Symbol:
        return ArraySymbol(node, self._memory.twin(node))

    def assign(self, value: Node) -> None:
        """Replace the contents by a node of the same spec."""
        self._memory.write(self._steps, value)

    def __getitem__(self, key: Any) -> Any:
        first, *others = key if type(key) is tuple and key else (key,)
        if type(first) is slice and (rows := self._batch(first)) is not None:
            return rows[:, *others]
        return super().__getitem__(key)

    def _batch(self, rows: slice) -> Symbol | None:
        """Return a slice that an integer argument places. It is a copy, so nothing may write."""
        bounds = rows.start, rows.stop
        if rows.step is not None or not all(isinstance(x, Symbol) and x.weak for x in bounds):
            return None
        trace = begin_operation()
        if not (trace.integers and self.shape and self._memory.is_read_only):
            return None
        batch = batch_of(rows.start.node, rows.stop.node, self.shape[0], trace.integers)
        if batch is None:
            return None
        trace.batches.append(batch)
        return argument(self[rows.start + np.arange(self.shape[0] - batch.last)].node)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.__getattr__("setitem")(key, value)

    def __pow__(self, exponent: Any) -> Any:
        squares = type(exponent) is int and exponent == 2 and self.dtype == bool  # into int8
        return self._operate(np.square, self) if squares else Symbol.__pow__(self, exponent)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d array")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(self.shape[0]))

    def plain(self) -> np.ndarray[Any, Any]:
        array = super().plain().copy()  # which owns its elements, so its views keep it alive
        array.flags.writeable = False
        self._memory.lend(array)
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        # Read-only unless it is a copy, because a write to it would not reach the symbol.
        return np.array(self.plain(), dtype, copy=copy)

    __iadd__, __isub__ = _in_place(np.add), _in_place(np.subtract)
    __imul__, __itruediv__ = _in_place(np.multiply), _in_place(np.divide)
    __ifloordiv__, __imod__ = _in_place(np.floor_divide), _in_place(np.remainder)
    __ipow__, __imatmul__ = _in_place(np.power), _in_place(np.matmul)
    __iand__, __ior__ = _in_place(np.bitwise_and), _in_place(np.bitwise_or)
    __ixor__ = _in_place(np.bitwise_xor)
    __ilshift__, __irshift__ = _in_place(np.left_shift), _in_place(np.right_shift)


numbers.Number.register(ScalarSymbol)  # which is what np.isscalar asks


def allocated(node: Node, *, dense: bool) -> ArraySymbol:
    """Return a symbol for a new array that can be written to even if it has no axes."""
    return ArraySymbol(node, Memory(node, dense=dense or node.ndim <= 1))


def wrap(node: Node, *, weak: bool = False, dense: bool = False) -> Symbol:
    """Return a symbol for a new array. `dense` says that NumPy's would be C-contiguous."""
    if not node.shape:
        return ScalarSymbol(node, weak=weak)
    return allocated(node, dense=dense)


def argument(node: Node, *, weak: bool = False) -> Symbol:
    """Return a symbol for an array that belongs to the caller."""
    if not node.shape:
        return ScalarSymbol(node, weak=weak)
    return ArraySymbol(node, Memory(node, read_only=True))


def on_known_values(function: Any, error: Exception, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a function that nothing traces on its arguments' values, or raise if any is unknown."""
    if not all(x.is_known() for x in flatten((args, kwargs))[0] if isinstance(x, Symbol)):
        raise error
    args, kwargs = map_leaves(lambda x: x.plain() if isinstance(x, Symbol) else x, (args, kwargs))
    return function(*args, **kwargs)


def is_weak(x: Any) -> bool:
    """Say whether a value is a Python number, or stands for one."""
    return x.weak if isinstance(x, Symbol) else type(x) in (bool, int, float, Dim)
