"""What makes a node and a graph sound: all that the kernels may assume of their operands.

The tracer and the passes ensure it as they build. A file is checked node by node before anything is
built of it, and the tests verify every graph that they compile.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ccvnn.graph import Graph, Node, Op, Shape, Spec, graphs_in, postorder
from ccvnn.primitives.control import Loop, is_stack, step_of
from ccvnn.primitives.elementwise import Elementwise
from ccvnn.primitives.leaves import placeholder
from ccvnn.primitives.reductions import Reduction
from ccvnn.primitives.results import Multiple, result
from ccvnn.primitives.running import Running
from ccvnn.primitives.spans import is_concrete, shape_of
from ccvnn.primitives.special import Special
from ccvnn.primitives.views import Window
from ccvnn.primitives.windows import Slide, unfold

REAL = np.float32, np.float64
MISFIT = "its graphs do not fit each other and its inputs"

# Each takes an op, its inputs and then its params. They are listed by an op's name or family.
Check = Callable[..., None]
_CHECKS: dict[str | type[Op], Check] = {}


def verify(graph: Graph) -> None:
    """Raise ValueError unless a graph is closed and all its nodes, at any depth, are sound."""
    inputs = set(graph.inputs)
    _require(len(inputs) == len(graph.inputs), "a graph has an input twice")
    _require(all(x.op is placeholder for x in inputs), "a graph has an input that is computed")
    _require(all(x.dtype.kind != "V" for x in graph.outputs), "a graph's outputs must be arrays")
    for node in postorder(graph.outputs):
        try:
            _require(node.op is not placeholder or node in inputs, "it is no input of its graph")
            _require(all(x.serial < node.serial for x in node.inputs), "it is older than an input")
            check(node.op, node.inputs, *node.params)
            spec = node.op.infer(node.inputs, node.params)
            _require(spec == node.spec, f"its inputs make it {spec}")
            for inner in graphs_in(node.params):
                verify(inner)
        except ValueError as error:
            raise ValueError(f"{node}: {error}") from None


def check(op: Op, inputs: Sequence[Node], *params: Any) -> None:
    """Raise ValueError unless an op can take these inputs and params.

    Shapes that do not broadcast or reshape are left for `Op.infer` to refuse.
    """
    if op is result:
        _takes(isinstance(inputs[0].op, Multiple), inputs)
    else:
        _takes(not any(isinstance(x.op, Multiple) for x in inputs), inputs)
        has_stacks = any(map(is_stack, inputs))
        _require(isinstance(op, Loop) or not has_stacks, "only a loop can read a stack")
    for key in (op.name, *type(op).__mro__):
        if key in _CHECKS:
            _CHECKS[key](op, inputs, *params)
            return


def _checks(*keys: str | type[Op]) -> Callable[[Check], Check]:
    def declare(function: Check) -> Check:
        _CHECKS.update(dict.fromkeys(keys, function))
        return function

    return declare


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _takes(condition: Any, inputs: Sequence[Node]) -> None:
    if not condition:
        raise ValueError(f"it cannot take {', '.join(str(x.spec) for x in inputs[:8])}")


def _specs(nodes: Sequence[Node]) -> list[Spec]:
    return [x.spec for x in nodes]


# Element-wise ops


@functools.lru_cache(1024)
def _has_loop(ufunc: np.ufunc, *dtypes: np.dtype[Any]) -> bool:
    """Say whether NumPy has a loop for exactly these inputs and this result."""
    loops = (map(np.dtype, codes.replace("->", "")) for codes in ufunc.types)
    return any(tuple(loop) == dtypes for loop in loops)


@_checks(Elementwise)
def _elementwise(op: Elementwise, inputs: Sequence[Node]) -> None:
    dtypes = [x.dtype for x in inputs]
    if isinstance(op, Special) or not isinstance(op.reference, np.ufunc):
        _takes(dtypes[0] in REAL and len(set(dtypes)) == 1, inputs)
    else:
        _takes(_has_loop(op.reference, *dtypes, op.node(inputs).dtype), inputs)
        _takes(dtypes[0] == np.bool_ or not op.name.startswith("logical"), inputs)


@_checks("alias", "cast", "copy", "last_order", "stop_gradient")
def _of_any_dtype(op: Op, inputs: Sequence[Node], *_: Any) -> None:
    _takes(len(inputs) == 1, inputs)


@_checks("where")
def _where(op: Op, inputs: Sequence[Node]) -> None:
    condition, a, b = inputs
    _takes(condition.dtype == bool and a.dtype == b.dtype, inputs)


@_checks("ensure")
def _ensure(op: Op, inputs: Sequence[Node], error: str, message: str) -> None:
    _takes(inputs[0].dtype == bool, inputs)


# Views, and putting pieces together


@_checks("transpose")
def _transpose(op: Op, inputs: Sequence[Node], order: Shape) -> None:
    rank = inputs[0].ndim
    _require(sorted(order) == list(range(rank)), f"{order} does not order {rank} axes")


def _window(window: Window, shape: Shape) -> None:
    _require(len(window) == len(shape), f"a window of {len(window)} axes meets the shape {shape}")
    for span, n in zip(window, shape, strict=True):
        if span.length != 0 and is_concrete((*span, n)):
            ends = span.start, span.start + span.step * (span.length - 1)
            if not span.step or min(ends) < 0 or max(ends) >= n:
                raise ValueError(f"{tuple(span)} is not a slice of an axis of size {n}")


@_checks("crop")
def _crop(op: Op, inputs: Sequence[Node], window: Window) -> None:
    _window(window, inputs[0].shape)


@_checks("assemble")
def _assemble(
    op: Op, inputs: Sequence[Node], shape: Shape, windows: Sequence[Window], hidden_by: Any
) -> None:
    _require(len(inputs) == len(windows), "it needs a value for each window")
    for window, x in zip(windows, inputs, strict=True):
        _window(window, shape)
        _takes(x.spec == (shape_of(window), inputs[0].dtype), (inputs[0], x))


def _slides(shape: Shape, first: int, slides: Sequence[Slide]) -> None:
    _require(first + len(slides) <= len(shape), f"{shape} has too few axes")
    for slide, n in zip(slides, shape[first:], strict=False):
        if is_concrete((*slide, n)) and (min(slide) < 1 or slide.count(n) < 0):
            raise ValueError(f"a window of {tuple(slide)} does not fit an axis of size {n}")


@_checks("unfold")
def _unfold(op: Op, inputs: Sequence[Node], first: int, slides: Sequence[Slide]) -> None:
    _slides(inputs[0].shape, first, slides)


@_checks("fold")
def _fold(op: Op, inputs: Sequence[Node], shape: Shape, first: int, slides: Any) -> None:
    _slides(shape, first, slides)
    whole = placeholder(Spec(shape, inputs[0].dtype))
    _takes(unfold(whole, first, slides).spec == inputs[0].spec, inputs)


# Sums and their kin


@_checks(Reduction)
def _reduction(op: Op, inputs: Sequence[Node], axes: Shape) -> None:
    (x,) = inputs
    _require(len(set(axes) & set(range(x.ndim))) == len(axes), f"{x.shape} lacks the axes {axes}")


@_checks("cumsum", Running)
def _accumulation(op: Any, inputs: Sequence[Node], axis: int) -> None:
    (x,) = inputs
    _takes(axis < x.ndim and _has_loop(op.scalar_op.reference, *[x.dtype] * 3), inputs)


@_checks("contract")
def _contract(op: Op, inputs: Sequence[Node], left: Shape, right: Shape, rank: int) -> None:
    a, b = inputs
    _takes(a.dtype == b.dtype != np.float16 and rank <= a.ndim + b.ndim, inputs)
    for x, labels in ((a, left), (b, right)):
        _takes(len(set(labels)) == len(labels) == x.ndim, inputs)
    out = set(range(rank))
    _require({*left} ^ {*right} <= out <= {*left, *right}, "a label is on only one of the arrays")


# Indexing


@_checks("gather")
def _gather(op: Op, inputs: Sequence[Node], axis: int) -> None:
    table, indices = inputs
    _takes(indices.dtype == np.int64 and axis < table.ndim == indices.ndim, inputs)


def _are_indices_of(values: Node, indices: Node, axis: int) -> bool:
    return (
        indices.dtype == np.int64
        and axis < values.ndim == indices.ndim
        and all(n in (1, m) for n, m in zip(indices.shape, values.shape, strict=True))
    )


@_checks("scatter_add", "scatter_max")
def _scatter(op: Op, inputs: Sequence[Node], axis: int, shape: Shape) -> None:
    values, indices = inputs
    _takes(_are_indices_of(values, indices, axis) and len(shape) == values.ndim, inputs)
    _takes(op.name == "scatter_add" or values.dtype == np.int64, inputs)
    _takes(all(n in (1, values.shape[i]) for i, n in enumerate(shape) if i != axis), inputs)


@_checks("put")
def _put(op: Op, inputs: Sequence[Node], axis: int) -> None:
    table, values, indices = inputs
    _takes(_are_indices_of(values, indices, axis) and table.ndim == values.ndim, inputs)
    _takes(values.dtype == table.dtype and indices.shape[axis] == values.shape[axis], inputs)
    _takes(all(n == values.shape[i] for i, n in enumerate(table.shape) if i != axis), inputs)


# Calls to NumPy


@_checks("argsort", "sort")
def _sort(op: Op, inputs: Sequence[Node], kind: str | None) -> None:
    _takes(inputs[0].ndim, inputs)


@_checks("searchsorted")
def _searchsorted(op: Op, inputs: Sequence[Node], side: str) -> None:
    tables, values = inputs
    _takes(tables.ndim and values.shape[: tables.ndim - 1] == tables.shape[:-1], inputs)


@_checks("exponent")
def _exponent(op: Op, inputs: Sequence[Node]) -> None:
    _takes(inputs[0].dtype.kind == "f", inputs)


@_checks("cholesky", "cofactors", "det", "eigh", "inv", "slogdet", "solve")
def _of_matrix(op: Op, inputs: Sequence[Node], *_: Any) -> None:
    a, *right_sides = inputs
    _takes(a.dtype in REAL and a.ndim >= 2 and a.shape[-1] == a.shape[-2], inputs)
    _takes(all(b.dtype == a.dtype and b.shape[:-1] == a.shape[:-1] for b in right_sides), inputs)


# Ops that hold graphs


@_checks("switch")
def _switch(op: Op, inputs: Sequence[Node], branches: Sequence[Graph]) -> None:
    _takes(inputs and not inputs[0].shape and inputs[0].dtype in (bool, np.int64), inputs)
    _require(branches, "it has no branches")
    _alternatives(op, inputs[1:], *branches)


@_checks("checkpoint", "deferred", "shortcut")
def _alternatives(op: Op, inputs: Sequence[Node], *graphs: Graph) -> None:
    wanted = _specs(inputs), _specs(graphs[0].outputs)
    _require(all((_specs(x.inputs), _specs(x.outputs)) == wanted for x in graphs), MISFIT)


@_checks("loop")
def _loop(op: Op, inputs: Sequence[Node], *params: Any) -> None:
    body, length, reverse, carried, sliced, stacked = params
    _require(carried + sliced <= len(inputs) and carried + stacked <= len(body.outputs), MISFIT)
    end = carried + sliced
    first, sequences, whole = inputs[:carried], inputs[carried:end], inputs[end:]
    _takes(not any(map(is_stack, (*first, *whole))), inputs)
    for x in sequences:
        _takes(length is None if is_stack(x) else x.shape[:1] == (length,), [x])
    if length is None and not sequences:
        _require(first and first[0].dtype == bool and not reverse, "nothing says when it ends")
    _require(
        _specs(body.inputs) == [*_specs(first), *map(step_of, sequences), *_specs(whole)]
        and _specs(body.outputs[:carried]) == _specs(first)
        and all(x.dtype.kind == "f" for x in body.outputs[carried + stacked :]),
        MISFIT,
    )


@_checks("custom_vjp")
def _custom_vjp(
    op: Op, inputs: Sequence[Node], primal: Graph, forward: Graph, backward: Graph, count: int
) -> None:
    given, results = _specs(inputs), _specs(primal.outputs)
    again, residuals = forward.outputs[: len(results)], forward.outputs[len(results) :]
    _require(
        _specs(primal.inputs) == _specs(forward.inputs) == given
        and _specs(again) == results
        and _specs(backward.inputs) == _specs(residuals) + results + given
        and _specs(backward.outputs) == given[:count]
        and count <= len(given),
        MISFIT,
    )
