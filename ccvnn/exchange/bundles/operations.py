"""The ops of the bundle format: their names, their attributes, and how each is built.

This table is stored data. When a primitive changes, its builder changes, and the format does not.
Kernels trust their operands, so the verifier checks each op before it is built.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ccvnn import primitives as p
from ccvnn.exchange.bundles import fields
from ccvnn.graph import Node, Op, Shape
from ccvnn.primitives.spans import is_concrete, slices
from ccvnn.primitives.verifier import REAL, check
from ccvnn.primitives.windows import Slide, fold, unfold
from ccvnn.trace.checks import require
from ccvnn.trace.functions.ufuncs import UFUNCS

MAX_PRODUCTS = 2**56  # in one contraction
LARGEST_MAP = 2**26  # of which window wrote each element last
ERRORS = IndexError, ValueError, OverflowError, ZeroDivisionError, FloatingPointError, RuntimeError


class Operation(NamedTuple):
    """`build` takes the inputs, `arity` of them or any number, and the attributes by name."""

    arity: int | None
    attributes: dict[str, Any]
    build: Callable[..., Node | Sequence[Node]]


OPERATIONS: dict[str, Operation] = {}


def operation(names: str, arity: int | None, /, **attributes: Any) -> Callable[[Any], Any]:
    """Declare ops. A builder that serves several takes the primitive of that name first."""

    def declare(build: Any) -> Any:
        for name in names.split():
            own = build if name == names else functools.partial(build, Op.registry[name])
            OPERATIONS[name] = Operation(arity, attributes, functools.partial(_checked, name, own))
        return build

    return declare


def _checked(name: str, build: Any, /, *inputs: Node, **attributes: Any) -> Any:
    """Build an op. If it is a primitive, its attributes are its params, in order."""
    if name in Op.registry:
        check(Op.registry[name], inputs, *attributes.values())
    return build(*inputs, **attributes)


def describe(node: Node) -> tuple[str, dict[str, Any]]:
    """Return the name and the attributes that a node is stored under."""
    if node.op is p.size:
        return "size", {"dtype": node.dtype, "value": node.params.length}
    if node.op is p.recall:
        return "recall", {}
    if isinstance(node.op, p.Switch):
        return "switch", {"branches": node.params.branches}
    if node.op is p.assemble:
        windows, overwrites = node.params.windows, node.params.hidden_by
        if overwrites:
            return "overlay", {"windows": windows[1:]}
        # If every window covers everything, there is one piece, or else an empty axis to join on.
        axes = p.assemble.loops(node).whole or [i for i, n in enumerate(node.shape) if n == 0]
        return "concatenate", {"axis": axes[0] if axes else 0}
    if node.op.name not in OPERATIONS:
        raise TypeError(f"a bundle cannot hold the op {node.op}")
    return node.op.name, dict(zip(OPERATIONS[node.op.name].attributes, node.params, strict=True))


# Leaves


@operation("scalar", 0, dtype=fields.dtype, bytes=fields.text)
def _scalar(dtype: np.dtype[Any], bytes: str) -> Node:
    data = bytearray.fromhex(bytes)
    is_whole = len(data) == dtype.itemsize and (dtype.kind != "b" or data[0] < 2)
    require(is_whole, "its bytes are not those of its dtype")
    return p.constant(np.frombuffer(data, dtype)[0])


@operation("size", 0, dtype=fields.dtype, value=fields.number)
def _size(dtype: np.dtype[Any], value: Any) -> Node:
    require(dtype in (np.int64, *REAL), "a size is an int64 or a real")
    return p.size(value, dtype)


# Element-wise ops


def _elementwise(op: p.Elementwise, *inputs: Node) -> Node:
    # NumPy's loop would raise from a kernel at an integer's negative power.
    return UFUNCS[np.power](*inputs) if op is p.power else op.node(inputs)


operation(
    """absolute arccos arccosh arcsin arcsinh arctan arctanh bitwise_count cbrt ceil cos cosh
    deg2rad exp exp2 expm1 floor invert isfinite isinf isnan log log10 log1p log2 logical_not
    magnitude negative rad2deg rint sign signbit sin sinh spacing sqrt square tan tanh trunc""",
    1,
)(_elementwise)
operation(
    """add arctan2 bitwise_and bitwise_or bitwise_xor copysign divide equal floor_divide fmax fmin
    fmod gcd heaviside hypot lcm ldexp left_shift less less_equal logaddexp logaddexp2 logical_and
    logical_or logical_xor maximum minimum minus multiply nextafter not_equal plus power remainder
    right_shift subtract""",
    2,
)(_elementwise)
operation("clip", 3)(p.clip)
operation("erf erfc ndtr relu sigmoid softplus", 1)(_elementwise)

_SCIPY_UNARY = """erfcx erfinv gamma gammaln i0 i0e i1 i1e j0 j1 k0 k0e k1 k1e log_expit log_ndtr
    logit ndtri psi y0 y1"""
_SCIPY_BINARY = "betaln gammainc gammaincc iv ive jv kv xlog1py xlogy yv zeta"
NEED_SCIPY = frozenset(f"{_SCIPY_UNARY} {_SCIPY_BINARY}".split())
operation(_SCIPY_UNARY, 1)(_elementwise)
operation(_SCIPY_BINARY, 2)(_elementwise)

operation("stop_gradient", 1)(p.stop_gradient)
operation("cast", 1, dtype=fields.dtype)(p.cast)
operation("where", 3)(p.where)


@operation("ensure", 1, error=fields.one_of(*[x.__name__ for x in ERRORS]), message=fields.text)
def _ensure(ok: Node, error: str, message: str) -> Node:
    return p.ensure.node([ok], error, message)


# Views, and putting pieces together

operation("reshape", 1, shape=fields.shape)(p.reshape)
operation("broadcast", 1, shape=fields.shape)(p.broadcast)
operation("transpose", 1, order=fields.axes)(p.transpose)


def _plain(window: p.Window) -> p.Window:
    """Return a window without the numbers that do not matter."""
    return tuple(
        p.Span(0 if length == 0 else start, 1 if length in (0, 1) else step, length)
        for start, step, length in window
    )


@operation("crop", 1, window=fields.window)
def _crop(x: Node, window: p.Window) -> Node:
    return p.crop(x, _plain(window))


@operation("concatenate", None, axis=fields.integer)
def _concatenate(*pieces: Node, axis: int) -> Node:
    require(pieces and all(axis < x.ndim for x in pieces), f"it needs arrays with an axis {axis}")
    node = p.assemble.concatenate(pieces, axis)
    whole = [(*node.shape[:axis], x.shape[axis], *node.shape[axis + 1 :]) for x in pieces]
    require([x.shape for x in pieces] == whole, "its arrays differ on the other axes")
    check(p.assemble, pieces, *node.params)
    return node


@operation("overlay", None, windows=fields.list_of(fields.window, math.inf))
def _overlay(*inputs: Node, windows: Sequence[p.Window]) -> Node:
    require(inputs, "it needs an array, and a value for each window")
    x, *values = inputs
    check(p.assemble, inputs, x.shape, [p.whole(x.shape), *windows], ())
    writes = [(_plain(w), y) for w, y in zip(windows, values, strict=True) if y.size != 0]
    hidden_by = _hidden_by(x.shape, [window for window, _ in writes]) if len(writes) > 1 else None
    if hidden_by is None:
        return functools.reduce(lambda x, write: p.assemble.update(x, *write), writes, x)
    return p.assemble.overlay(x, *zip(*writes, strict=True), hidden_by)  # type: ignore[call-arg]


def _hidden_by(shape: Shape, windows: list[p.Window]) -> list[list[int]] | None:
    """List the later windows that overwrite some of each, or give None if that would be slow."""
    cut = [i for i, span in enumerate(p.whole(shape)) if any(w[i] != span for w in windows)]
    lengths = tuple(shape[i] for i in cut)
    parts = [tuple(window[i] for i in cut) for window in windows]
    numbers = [n for part in parts for span in part for n in span]
    if not cut or not is_concrete((*lengths, *numbers)) or math.prod(lengths) > LARGEST_MAP:
        return None
    writer = np.zeros(lengths, np.int32)
    hidden_by: list[list[int]] = [[] for _ in windows]
    for number, part in enumerate(parts, 1):
        place = writer[slices(part)]
        for earlier in set(place[place > 0].tolist()):
            hidden_by[earlier - 1].append(number)
        place[...] = number
    return hidden_by


operation("unfold", 1, first=fields.integer, slides=fields.slides)(unfold)


@operation("fold", 1, shape=fields.shape, first=fields.integer, slides=fields.slides)
def _fold(windows: Node, shape: Shape, first: int, slides: Sequence[Slide]) -> Node:
    return fold(windows, shape, first, slides) if windows.size != 0 else p.full(shape, 0, windows)


# Sums and their kin


@operation("sum max min prod", 1, axes=fields.axes)
def _reduce(op: p.Reduction, x: Node, axes: Shape) -> Node:
    return op(x, axes)


@operation(
    """cumsum running_multiply running_maximum running_minimum running_fmax running_fmin
    running_logaddexp running_bitwise_and running_bitwise_or running_bitwise_xor""",
    1,
    axis=fields.integer,
)
def _accumulate(op: Any, x: Node, axis: int) -> Node:
    return op(x, axis)


@operation("contract", 2, left=fields.axes, right=fields.axes, rank=fields.integer)
def _contract(a: Node, b: Node, left: Shape, right: Shape, rank: int) -> Node:
    require(rank <= fields.MAX_RANK, "it has too many axes")
    node = p.contract(a, left, b, right, range(rank))
    extents = p.contract.loops(node).extents
    require(not is_concrete(extents) or math.prod(extents) <= MAX_PRODUCTS, "it is too large")
    return node


# Indexing


@operation("gather", 2, axis=fields.integer)
def _gather(table: Node, indices: Node, axis: int) -> Node:
    node = p.gather(table, indices, axis)
    if table.shape[axis] != 0 or node.size == 0:
        return node
    # The kernel checks each index, but has no way to report 0.
    ok = p.ensure(p.constant(False), IndexError, "cannot index into an axis of size 0")
    return p.where(ok, p.full(node.shape, 0, node), 0)


@operation("scatter_add scatter_max", 2, axis=fields.integer, shape=fields.shape)
def _scatter(op: Any, values: Node, indices: Node, axis: int, shape: Shape) -> Node:
    if values.size == 0 or 0 in shape:  # an empty result is never computed, so cannot fail
        return p.full(shape, op.empty, values)
    return op(values, indices, axis, shape)


operation("put", 3, axis=fields.integer)(p.put)


# Calls to NumPy

_SORTS = None, "stable", "quicksort", "mergesort", "heapsort"


def _on_host(op: p.Host, *inputs: Node, **attributes: Any) -> list[Node]:
    return op.results(inputs, *attributes.values())


operation("cholesky cofactors det exponent inv slogdet", 1)(_on_host)
operation("argsort", 1, kind=fields.one_of(*_SORTS))(functools.partial(_on_host, p.argsort))
operation("eigh", 1, triangle=fields.one_of("L", "U"))(functools.partial(_on_host, p.eigh))
operation("solve", 2)(p.solve)
operation("searchsorted", 2, side=fields.one_of("left", "right"))(
    functools.partial(_on_host, p.searchsorted)
)
