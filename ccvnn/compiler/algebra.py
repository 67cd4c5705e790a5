"""Algebraic simplification.

No rule changes a special value or reassociates what the user wrote: ``x * 0`` and ``x - x`` stay.
"""

import math
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.compiler.in_place.selects import select_what_is_written
from ccvnn.compiler.rewrite import Rewriter
from ccvnn.graph import Graph, Node, postorder, rebuild
from ccvnn.primitives.arithmetic import is_order_flag
from ccvnn.primitives.spans import is_concrete

# These rules keep derivatives as well as values, so they also run before differentiation.
simplify = Rewriter()
# These run once no transform is left to see the graph.
last_rules = Rewriter(simplify)

TINY_PRODUCT = 128  # multiplications, by the einsum cells of the benchmark's cliffs


def expanded(graph: Graph) -> list[Node]:
    """Replace each node that only stands for a subgraph by that subgraph, at every depth."""
    if not any(isinstance(node.op, p.Multiple) for node in postorder(graph.outputs)):
        return list(graph.outputs)
    return rebuild(graph.outputs, _expanded_node, {x: x for x in graph.inputs})


def _expanded_node(node: Node, inputs: tuple[Node, ...]) -> Node | list[Node]:
    if not isinstance(node.op, p.Multiple):
        return node.on(inputs)
    if (body := node.op.body(node)) is not None:
        return _expanded_param(body)(*inputs)
    return node.op.node(inputs, *map(_expanded_param, node.params))


def _expanded_param(param: Any) -> Any:
    if type(param) is tuple:
        return tuple(map(_expanded_param, param))
    return Graph(param.inputs, tuple(expanded(param))) if isinstance(param, Graph) else param


@simplify.rule(p.alias, p.copy)
def drop_identity(node: Node) -> Node | None:
    """alias(x) -> x"""
    return node.inputs[0]


last_rules.rule(p.stop_gradient)(drop_identity)


@simplify.rule(p.reshape, p.transpose, p.crop)
def view_of_scalar(node: Node) -> Node | None:
    """view(broadcast(s)) -> broadcast(s), where s has one element"""
    (x,) = node.inputs
    if x.op is p.broadcast and x.inputs[0].size == 1:
        return p.broadcast(p.reshape(x.inputs[0], ()), node.shape)
    return None


@simplify.rule(p.reshape, p.broadcast)
def merge_views(node: Node) -> Node | None:
    """reshape(reshape(x, a), b) -> reshape(x, b), and the same for broadcast"""
    (x,) = node.inputs
    if x.op is node.op or x.shape == node.shape:
        return node.op(x.inputs[0] if x.op is node.op else x, node.shape)
    return None


@simplify.rule(p.transpose)
def merge_transposes(node: Node) -> Node | None:
    """transpose(transpose(x)) -> transpose(x)"""
    (x,), order = node.inputs, node.params.order
    if x.op is p.transpose:
        return p.transpose(x.inputs[0], [x.params.order[axis] for axis in order])
    return None


@simplify.rule(p.crop)
def merge_crops(node: Node) -> Node | None:
    """crop(crop(x)) -> crop(x)"""
    (x,), window = node.inputs, node.params.window
    if x.op is not p.crop:
        return None
    pairs = zip(x.params.window, window, strict=True)
    spans = [p.Span(a.start + a.step * b.start, a.step * b.step, b.length) for a, b in pairs]
    return p.crop(x.inputs[0], tuple(spans))


@simplify.rule(p.contract)
def absorb_transposes(node: Node) -> Node | None:
    """contract(transpose(a), b) -> contract(a, b), so that a's gradient is laid out as a is"""
    if all(x.op is not p.transpose for x in node.inputs):
        return None
    arguments: list[Any] = []
    for x, labels in zip(node.inputs, node.params.labels, strict=True):
        if x.op is p.transpose:
            x, labels = x.inputs[0], [labels[x.params.order.index(i)] for i in range(x.ndim)]
        arguments += x, labels
    a, left, b, right = arguments
    return p.contract(a, left, b, right, range(node.ndim))


@simplify.rule(p.gather, p.put)
def index_before_transposing(node: Node) -> Node | None:
    """a.T[i] -> a[:, i].T, and the same for a write, so that a is changed where it lies"""
    table, *others = node.inputs
    if table.op is not p.transpose or others[-1].size != 1:
        return None
    order = table.params.order
    back = [order.index(axis) for axis in range(node.ndim)]
    inputs = [table.inputs[0], *[p.transpose(x, back) for x in others]]
    return p.transpose(node.op.node(inputs, order[node.params.axis]), order)


@simplify.rule(p.crop)
def read_piece(node: Node) -> Node | None:
    """crop(assemble(..., x at w, ...), w) -> x, if nothing has overwritten it"""
    (x,), window = node.inputs, node.params.window
    if x.op is p.assemble:
        windows, hidden_by = x.params.windows, x.params.hidden_by
        if len(windows) <= 64 and window in windows:  # a longer search would be quadratic
            i = windows.index(window)
            return None if hidden_by and hidden_by[i] else x.inputs[i]
    return None


@simplify.rule(p.Elementwise)
def postpone_broadcast(node: Node) -> Node | None:
    """f(broadcast(x), y) -> broadcast(f(x, y))"""
    if all(x.op is not p.broadcast for x in node.inputs) or node.size == 0:
        return None
    inputs = [x.inputs[0] if x.op is p.broadcast else x for x in node.inputs]
    return p.broadcast(node.op.node(inputs, *node.params), node.shape)


@simplify.rule(p.Elementwise)
def fold_constants(node: Node) -> Node | None:
    """f(2, 3) -> a constant"""
    if node.shape or any(x.op is not p.constant for x in node.inputs):
        return None
    if isinstance(node.op, p.Special):
        return None  # its reference would import SciPy
    values = [p.constant.value(x) for x in node.inputs]
    if node.op is p.ensure and not values[0]:
        return None  # it fails when the function is called
    with np.errstate(all="ignore"):
        return p.constant(node.op.reference(*values, *node.params), node.dtype)


@simplify.rule(p.cast)
def cast_to_bool(node: Node) -> Node | None:
    """bool(x) -> x != 0"""
    return p.not_equal(node.inputs[0], 0) if node.dtype == bool else None


@simplify.rule(p.multiply, p.divide, p.plus, p.minus, p.logical_and, p.logical_or)
def drop_neutral(node: Node) -> Node | None:
    """x * 1 -> x. A user's x + 0 stays, since it turns -0 into 0."""
    neutral = 0 if node.op in (p.plus, p.minus, p.logical_or) else 1
    a, b = node.inputs
    if p.scalar_value(b) == neutral:
        return a
    return b if node.op.commutative and p.scalar_value(a) == neutral else None


@simplify.rule(p.where)
def known_condition(node: Node) -> Node | None:
    """where(True, a, b) -> a"""
    condition, a, b = node.inputs
    known = p.scalar_value(condition)
    return None if known is None else p.broadcast(a if known else b, node.shape)


@simplify.rule(p.where)
def swap_sides(node: Node) -> Node | None:
    """where(~c, a, b) -> where(c, b, a)"""
    condition, a, b = node.inputs
    return p.where(condition.inputs[0], b, a) if condition.op is p.logical_not else None


simplify.rule(p.where)(select_what_is_written)


@simplify.rule(p.negative, p.logical_not)
def cancel_negations(node: Node) -> Node | None:
    """--x -> x"""
    (x,) = node.inputs
    return x.inputs[0] if x.op is node.op else None


@simplify.rule(p.multiply)
def lift_negation(node: Node) -> Node | None:
    """-a * b -> -(a * b), where a later sum can absorb it"""
    for a, b in (node.inputs, node.inputs[::-1]):
        if a.op is p.negative and a.shape == node.shape:
            return a.inputs[0] * -b if p.scalar_value(b) is not None else -(a.inputs[0] * b)
    return None


@simplify.rule(p.plus)
def absorb_negation(node: Node) -> Node | None:
    """a + -b -> a - b"""
    for a, b in (node.inputs, node.inputs[::-1]):
        if b.op is p.negative:
            return a - b.inputs[0]
    return None


@simplify.rule(p.power)
def small_power(node: Node) -> Node | None:
    """x**2 -> square(x), and so on. The cube and the fourth power round twice, within 1.5 ULP."""
    x, exponent = node.inputs
    match p.scalar_value(exponent):
        case 0:
            return p.full(node.shape, 1, x)
        case 1:
            return x
        case 2:
            return p.square(x)
        case 3:
            return p.square(x) * x
        case 4:
            return p.square(p.square(x))
        case 0.5:
            return p.sqrt(x)
        case -1 if x.dtype.kind == "f":
            return 1 / x
    return None


@simplify.rule(p.square, p.multiply)
def square_of_magnitude(node: Node) -> Node | None:
    """abs(x)**2 -> x**2, and norm(x)**2 -> sum(x**2), which saves two roundings.

    These are smooth at 0, where the parts have a corner that would hide the curvature.
    """
    x = node.inputs[0]
    if x is not node.inputs[-1] or x.op not in (p.absolute, p.magnitude):
        return None
    return p.square(x.inputs[0]) if x.op is p.absolute else x.inputs[0]


def _is_tiny(node: Node) -> bool:
    """Say whether a contraction is many products, each of which is less work than a call."""
    left, right, rank = node.params.left, node.params.right, node.params.rank
    extents = node.op.loops(node).extents
    if not extents or not is_concrete(extents):
        return False
    batch = [n for label, n in enumerate(extents[:rank]) if label in left and label in right]
    count = math.prod(batch) if batch else max(extents) * (sum(n > 1 for n in node.shape) > 2)
    return count >= 16 and math.prod(extents) <= count * TINY_PRODUCT


@last_rules.rule(p.less, p.less_equal)
def fold_order_flag(node: Node) -> Node | None:
    """b <= b -> True, and b < b -> False, for booleans"""
    return p.full(node.shape, node.op is p.less_equal, node) if is_order_flag(node) else None


@last_rules.rule(p.magnitude)
def plain_root(node: Node) -> Node | None:
    """magnitude(x) -> sqrt(x), which differ only in their derivatives"""
    return p.sqrt(*node.inputs)


@last_rules.rule(p.gather)
def sort_directly(node: Node) -> Node | None:
    """gather(x, argsort(x)) -> sort(x)"""
    x, order = node.inputs
    source = order.inputs[0] if order.op is p.result else order
    if source.op is p.argsort and source.inputs[0] is x and node.params.axis == x.ndim - 1:
        return p.sort.results([x], *source.params)[0]
    return None


@last_rules.rule(p.contract)
def contract_without_matrix(node: Node) -> Node | None:
    """Integer products, tiny ones and dot products of matching rows become a product and a sum."""
    left, right, rank = node.params.left, node.params.right, node.params.rank
    if node.dtype.kind == "f" and (set(left) != set(right) or not rank) and not _is_tiny(node):
        return None
    return p.contract.written_out(node)
