"""The ops of the bundle format: their names, their attributes, and what makes each one sound.

This table is stored data. When a primitive changes, its builder changes, and the format does not.
Kernels trust their operands, so a builder checks all that the tracer would have ensured.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ccvnn import primitives as p
from ccvnn.exchange.bundles import fields
from ccvnn.graph import Node, Op, Shape
from ccvnn.primitives.spans import is_concrete, shape_of, slices
from ccvnn.primitives.windows import Slide, fold, unfold
from ccvnn.trace.checks import require
from ccvnn.trace.functions.ufuncs import UFUNCS

MAX_PRODUCTS = 2**56  # in one contraction
LARGEST_MAP = 2**26  # of which window wrote each element last
REAL = np.float32, np.float64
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
            OPERATIONS[name] = Operation(arity, attributes, own)
        return build

    return declare


def describe(node: Node) -> tuple[str, dict[str, Any]]:
    """Return the name and the attributes that a node is stored under."""
    if node.op is p.size:
        return "size", {"dtype": node.dtype, "value": node.params[1]}
    if node.op is p.recall:
        return "recall", {}
    if isinstance(node.op, p.Switch):
        return "switch", {"branches": node.params.branches}
    if node.op is p.assemble:
        _, windows, overwrites = node.params
        if overwrites:
            return "overlay", {"windows": windows[1:]}
        # If every window covers everything, there is one piece, or else an empty axis to join on.
        axes = p.assemble.loops(node).whole or [i for i, n in enumerate(node.shape) if n == 0]
        return "concatenate", {"axis": axes[0] if axes else 0}
    if node.op.name not in OPERATIONS:
        raise TypeError(f"a bundle cannot hold the op {node.op}")
    return node.op.name, dict(zip(OPERATIONS[node.op.name].attributes, node.params, strict=True))


def takes(sound: Any, *inputs: Node) -> None:
    """Refuse an op's inputs unless something holds."""
    if not sound:
        raise ValueError(f"it cannot take {', '.join(str(x.spec) for x in inputs[:8])}")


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


@functools.lru_cache(1024)
def _has_loop(ufunc: np.ufunc, *dtypes: np.dtype[Any]) -> bool:
    """Say whether NumPy has a loop for exactly these inputs and this result."""
    loops = (map(np.dtype, codes.replace("->", "")) for codes in ufunc.types)
    return any(tuple(loop) == dtypes for loop in loops)


def _ufunc(op: p.Elementwise, *inputs: Node) -> Node:
    node = op.node(inputs)
    takes(_has_loop(op.reference, *[x.dtype for x in inputs], node.dtype), *inputs)
    takes(inputs[0].dtype == bool or not op.name.startswith("logical"), *inputs)
    # NumPy's loop would raise from a kernel at an integer's negative power.
    return UFUNCS[np.power](*inputs) if op is p.power else node


def _on_reals(op: p.Elementwise, *inputs: Node) -> Node:
    takes(inputs[0].dtype in REAL and len({x.dtype for x in inputs}) == 1, *inputs)
    return op.node(inputs)


operation(
    """absolute arccos arccosh arcsin arcsinh arctan arctanh bitwise_count cbrt ceil cos cosh
    deg2rad exp exp2 expm1 floor invert isfinite isinf isnan log log10 log1p log2 logical_not
    magnitude negative rad2deg rint sign signbit sin sinh spacing sqrt square tan tanh trunc""",
    1,
)(_ufunc)
operation(
    """add arctan2 bitwise_and bitwise_or bitwise_xor copysign divide equal floor_divide fmax fmin
    fmod gcd heaviside hypot lcm ldexp left_shift less less_equal logaddexp logaddexp2 logical_and
    logical_or logical_xor maximum minimum minus multiply nextafter not_equal plus power remainder
    right_shift subtract""",
    2,
)(_ufunc)
operation("clip", 3)(functools.partial(_ufunc, p.clip))
operation("erf erfc ndtr relu sigmoid softplus", 1)(_on_reals)

_SCIPY_UNARY = """erfcx erfinv gamma gammaln i0 i0e i1 i1e j0 j1 k0 k0e k1 k1e log_expit log_ndtr
    logit ndtri psi y0 y1"""
_SCIPY_BINARY = "betaln gammainc gammaincc iv ive jv kv xlog1py xlogy yv zeta"
NEED_SCIPY = frozenset(f"{_SCIPY_UNARY} {_SCIPY_BINARY}".split())
operation(_SCIPY_UNARY, 1)(_on_reals)
operation(_SCIPY_BINARY, 2)(_on_reals)

operation("stop_gradient", 1)(p.stop_gradient)
operation("cast", 1, dtype=fields.dtype)(p.cast)


@operation("where", 3)
def _where(condition: Node, a: Node, b: Node) -> Node:
    takes(condition.dtype == bool and a.dtype == b.dtype, condition, a, b)
    return p.where(condition, a, b)


@operation("ensure", 1, error=fields.one_of(*[x.__name__ for x in ERRORS]), message=fields.text)
def _ensure(ok: Node, error: str, message: str) -> Node:
    takes(ok.dtype == bool, ok)
    return p.ensure.node([ok], error, message)


# Views, and putting pieces together

operation("reshape", 1, shape=fields.shape)(p.reshape)
operation("broadcast", 1, shape=fields.shape)(p.broadcast)


@operation("transpose", 1, order=fields.axes)
def _transpose(x: Node, order: Shape) -> Node:
    require(sorted(order) == list(range(x.ndim)), f"{order} does not order {x.ndim} axes")
    return p.transpose(x, order)


def _inside(window: p.Window, shape: Shape) -> p.Window:
    """Return a window that lies within a shape, without the numbers that do not matter."""

    def inside(span: p.Span, n: int) -> p.Span:
        start, step, length = span
        if length == 0:
            return p.Span(0, 1, 0)
        if is_concrete((*span, n)):  # otherwise this file is being traced into another
            ends = start, start + step * (length - 1)
            if not step or min(ends) < 0 or max(ends) >= n:
                raise ValueError(f"{tuple(span)} is not a slice of an axis of size {n}")
        return p.Span(start, 1 if length == 1 else step, length)

    require(len(window) == len(shape), f"a window of {len(window)} axes meets the shape {shape}")
    return tuple(map(inside, window, shape))


@operation("crop", 1, window=fields.window)
def _crop(x: Node, window: p.Window) -> Node:
    return p.crop(x, _inside(window, x.shape))


@operation("concatenate", None, axis=fields.integer)
def _concatenate(*pieces: Node, axis: int) -> Node:
    kinds = {(x.dtype, x.ndim, *x.shape[:axis], *x.shape[axis + 1 :]) for x in pieces}
    takes(len(kinds) == 1 and axis < pieces[0].ndim, *pieces)
    return p.assemble.concatenate(pieces, axis)


@operation("overlay", None, windows=fields.list_of(fields.window, math.inf))
def _overlay(*inputs: Node, windows: Sequence[p.Window]) -> Node:
    require(len(inputs) == len(windows) + 1, "it needs an array, and a value for each window")
    x, *values = inputs
    windows = [_inside(window, x.shape) for window in windows]
    for window, value in zip(windows, values, strict=True):
        takes(value.spec == (shape_of(window), x.dtype), x, value)
    writes = [write for write in zip(windows, values, strict=True) if write[1].size != 0]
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


def _unfolded(x: Node, first: int, slides: Sequence[Slide]) -> Node:
    require(first + len(slides) <= x.ndim, f"{x.shape} has too few axes")
    for slide, n in zip(slides, x.shape[first:], strict=False):
        if is_concrete((*slide, n)) and (min(slide) < 1 or slide.count(n) < 0):
            raise ValueError(f"a window of {tuple(slide)} does not fit an axis of size {n}")
    return unfold(x, first, slides)


operation("unfold", 1, first=fields.integer, slides=fields.slides)(_unfolded)


@operation("fold", 1, shape=fields.shape, first=fields.integer, slides=fields.slides)
def _fold(windows: Node, shape: Shape, first: int, slides: Sequence[Slide]) -> Node:
    takes(_unfolded(p.full(shape, 0, windows), first, slides).shape == windows.shape, windows)
    return fold(windows, shape, first, slides) if windows.size != 0 else p.full(shape, 0, windows)


# Sums and their kin


@operation("sum max min prod", 1, axes=fields.axes)
def _reduce(op: p.Reduction, x: Node, axes: Shape) -> Node:
    require(len(set(axes) & set(range(x.ndim))) == len(axes), f"{x.shape} lacks the axes {axes}")
    return op(x, axes)


@operation(
    """cumsum running_multiply running_maximum running_minimum running_fmax running_fmin
    running_logaddexp running_bitwise_and running_bitwise_or running_bitwise_xor""",
    1,
    axis=fields.integer,
)
def _accumulate(op: Any, x: Node, axis: int) -> Node:
    takes(axis < x.ndim and _has_loop(op.scalar_op.reference, *[x.dtype] * 3), x)
    return op(x, axis)


@operation("contract", 2, left=fields.axes, right=fields.axes, rank=fields.integer)
def _contract(a: Node, b: Node, left: Shape, right: Shape, rank: int) -> Node:
    takes(a.dtype == b.dtype != np.float16 and rank <= fields.MAX_RANK, a, b)
    takes(len(set(left)) == len(left) == a.ndim and len(set(right)) == len(right) == b.ndim, a, b)
    out = set(range(rank))
    require({*left} ^ {*right} <= out <= {*left, *right}, "a label is on only one of the arrays")
    node = p.contract(a, left, b, right, range(rank))
    extents = p.contract.loops(node).extents
    require(not is_concrete(extents) or math.prod(extents) <= MAX_PRODUCTS, "it is too large")
    return node


# Indexing


@operation("gather", 2, axis=fields.integer)
def _gather(table: Node, indices: Node, axis: int) -> Node:
    takes(indices.dtype == np.int64 and axis < table.ndim == indices.ndim, table, indices)
    node = p.gather(table, indices, axis)
    if table.shape[axis] != 0 or node.size == 0:
        return node
    # The kernel checks each index, but has no way to report 0.
    ok = p.ensure(p.constant(False), IndexError, "cannot index into an axis of size 0")
    return p.where(ok, p.full(node.shape, 0, node), 0)


@operation("scatter_add scatter_max", 2, axis=fields.integer, shape=fields.shape)
def _scatter(op: Any, values: Node, indices: Node, axis: int, shape: Shape) -> Node:
    takes(
        indices.dtype == np.int64
        and (op is p.scatter_add or values.dtype == np.int64)
        and axis < values.ndim == indices.ndim == len(shape)
        and all(n in (1, m) for n, m in zip(indices.shape, values.shape, strict=True))
        and all(n in (1, values.shape[i]) for i, n in enumerate(shape) if i != axis),
        values,
        indices,
    )
    if values.size == 0 or 0 in shape:  # an empty result is never computed, so cannot fail
        return p.full(shape, op.empty, values)
    return op(values, indices, axis, shape)


@operation("put", 3, axis=fields.integer)
def _put(table: Node, values: Node, indices: Node, axis: int) -> Node:
    takes(
        indices.dtype == np.int64
        and values.dtype == table.dtype
        and axis < table.ndim == values.ndim == indices.ndim
        and indices.shape[axis] == values.shape[axis]
        and all(n in (1, m) for n, m in zip(indices.shape, values.shape, strict=True))
        and all(n == values.shape[i] for i, n in enumerate(table.shape) if i != axis),
        table,
        values,
        indices,
    )
    return p.put(table, values, indices, axis)


# Calls to NumPy

_SORTS = None, "stable", "quicksort", "mergesort", "heapsort"


@operation("argsort", 1, kind=fields.one_of(*_SORTS))
def _argsort(x: Node, kind: str | None) -> list[Node]:
    takes(x.ndim, x)
    return p.argsort.results([x], kind)


@operation("searchsorted", 2, side=fields.one_of("left", "right"))
def _searchsorted(tables: Node, values: Node, side: str) -> list[Node]:
    takes(tables.ndim and values.shape[: tables.ndim - 1] == tables.shape[:-1], tables, values)
    return p.searchsorted.results([tables, values], side)


@operation("exponent", 1)
def _exponent(x: Node) -> Node:
    takes(x.dtype.kind == "f", x)
    return p.exponent(x)


@operation("cholesky cofactors det inv slogdet", 1)
def _of_matrix(op: p.Host, a: Node, *params: Any) -> list[Node]:
    takes(a.dtype in REAL and a.ndim >= 2 and a.shape[-1] == a.shape[-2], a)
    return op.results([a], *params)


@operation("eigh", 1, triangle=fields.one_of("L", "U"))
def _eigh(a: Node, triangle: str) -> list[Node]:
    return _of_matrix(p.eigh, a, triangle)


@operation("solve", 2)
def _solve(a: Node, b: Node) -> Node:
    takes(a.dtype == b.dtype and a.dtype in REAL and a.ndim >= 2, a, b)
    takes(a.shape[-1] == a.shape[-2] and b.shape[:-1] == a.shape[:-1], a, b)
    return p.solve(a, b)
