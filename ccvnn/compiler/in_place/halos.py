"""Sums of padded arrays, which is what the gradient of a stencil is made of.

Each window that a stencil reads comes back as a *pad*, a value among zeros, and each one that it
writes as a *hole* in the field. Added up as they stand, every term would take a pass over memory.
Here a pad that fills a hole becomes an update, and the shifted pads of one value become crops of a
single copy of it with a *halo* of zeros, so that their sum is one map.

Only sums made by differentiation are rearranged.
"""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from ccvnn import primitives as p
from ccvnn.compiler.in_place.pieces import is_most, main_piece
from ccvnn.compiler.overlays import is_zero
from ccvnn.graph import Graph, Node, Shape, postorder, rebuild
from ccvnn.primitives import Span, Window

SUMS = p.plus, p.logical_or  # of values, and of their masks
Renamed = Callable[[Node], Node]  # gives what has become of a node


def sum_pads(graph: Graph) -> Graph:
    """Rearrange the sums of pads."""
    if not any(map(main_piece, postorder(graph.outputs))):
        return graph
    graph = _with_sums(graph, _sums(graph), _as_tables_and_pads)
    sums = _sums(graph)
    return _with_sums(graph, sums, _Halos(sums).add_up)


def _window(node: Node) -> Window | None:
    """Return the window that a node writes in a table, if it is just one."""
    is_update = node.op is p.assemble and len(node.inputs) == 2 and node.op.updates(node)
    return node.params.windows[1] if is_update else None


def _is_pad(node: Node) -> bool:
    return _window(node) is not None and is_zero(node.inputs[0])


def _is_large_pad(node: Node) -> bool:
    return _is_pad(node) and is_most(node.params.windows[1], node)


def _pad(x: Node, window: Window, like: Node) -> Node:
    return p.assemble.update(p.full(like.shape, 0, like), window, x)


def _is_sum(node: Node) -> bool:
    return node.op in SUMS and all(x.spec == node.spec for x in node.inputs)


def _sums(graph: Graph) -> dict[Node, list[Node]]:
    """Return the terms of each nest of sums that has a large window among them."""
    nodes = postorder(graph.outputs)
    readers = Counter([*graph.outputs, *(x for node in nodes for x in node.inputs)])
    sums: dict[Node, list[Node]] = {}
    for node in filter(_is_sum, nodes):
        a, b = (sums.pop(x) if x in sums and readers[x] == 1 else [x] for x in node.inputs)
        a += b
        sums[node] = a
    return {node: terms for node, terms in sums.items() if any(map(main_piece, terms))}


def _with_sums(
    graph: Graph,
    sums: dict[Node, list[Node]],
    rearranged: Callable[[Any, list[Node], Renamed], Node | None],
) -> Graph:
    """Replace sums by what a function makes of their op and their terms, unless that is None."""
    new = {x: x for x in graph.inputs}

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node:
        total = rearranged(node.op, sums[node], new.__getitem__) if node in sums else None
        new[node] = total or node.on(inputs)
        return new[node]

    return Graph(graph.inputs, tuple(rebuild(graph.outputs, rule, {**new}))) if sums else graph


def _as_tables_and_pads(add: Any, terms: list[Node], new: Renamed) -> Node:
    """Return a sum in which each window that is added to a table is a pad of its own."""
    terms = [pad for x in terms for pad in _separated(new(x))]
    holes = {_window(x): i for i, x in enumerate(terms) if _window(x) and is_zero(x.inputs[1])}
    # A pad of the table's own values is the best to fill its hole, since that undoes it.
    candidates = [(i, holes.get(_window(x))) for i, x in enumerate(terms) if _is_pad(x)]
    pairs = [(i, j) for i, j in candidates if j is not None and not _is_pad(terms[j])]
    pairs.sort(key=lambda pair: _besides(add, _filled(*[terms[i] for i in pair])) is None)
    filled: dict[int, Node | None] = {}
    for i, j in pairs:
        if i not in filled and j not in filled:
            filled[i], filled[j] = None, _filled(terms[i], terms[j])
    result = []
    for x in filter(None, [filled.get(i, x) for i, x in enumerate(terms)]):
        added = _besides(add, x)
        result += (
            [x]
            if added is None
            else [x.inputs[0], *(_pad(y, x.params.windows[1], x) for y in added)]
        )
    return functools.reduce(add, result)


def _separated(x: Node) -> list[Node]:
    """Return the pads that make up a few windows among zeros, unless they leave no zeros."""
    if main_piece(x) is None or not x.op.updates(x) or not is_zero(x.inputs[0]):
        return [x]
    pieces, windows = x.inputs[1:], x.params.windows[1:]
    if len(pieces) == 1 or sum(y.size for y in pieces) == x.size:
        return [x]
    return [_pad(y, window, x) for y, window in zip(pieces, windows, strict=True)]


def _filled(pad: Node, hole: Node) -> Node:
    return hole.on((hole.inputs[0], pad.inputs[1]))


def _besides(add: Any, x: Node) -> list[Node] | None:
    """If `x` is a table with its own values and perhaps others in a window, return those."""
    if (window := _window(x)) is None:
        return None
    table, value = x.inputs
    parts = list(value.inputs) if value.op is add and _is_sum(value) else [value]
    for part in parts:
        if part.op is p.crop and part.inputs[0] is table and part.params.window == window:
            parts.remove(part)
            return parts
    return None


class _Core(NamedTuple):
    """What several pads have in common: a value, with zeros wherever a mask is not set."""

    value: Node
    mask: Node | None


def _factored(x: Node) -> tuple[_Core, list[tuple[Any, float]]]:
    """Return a value's core, and the products and quotients by constants that lead from it."""
    mask, scalings = None, []
    while True:
        full = [y for y in x.inputs[x.op is p.where :] if y.shape == x.shape]
        number = next((n for y in x.inputs if (n := p.scalar_value(y)) is not None), math.nan)
        if x.op is p.negative:
            scalings.append((p.multiply, -1.0))
        elif x.op is p.where and mask is None and is_zero(x.inputs[2]) and x.inputs[1] in full:
            mask = x.inputs[0]
        elif x.op is p.multiply or (x.op is p.divide and x.inputs[0] in full):
            if not math.isfinite(number) or number == 0:
                break
            scalings.append((x.op, number))
        else:
            break
        x = full[0]
    return _Core(x, mask), scalings[::-1]


class _Halos:
    """Gives a halo to each value that is padded in several ways."""

    def __init__(self, sums: dict[Node, list[Node]]) -> None:
        places: dict[_Core, set[tuple[Window, Shape]]] = defaultdict(set)
        for pad in (x for terms in sums.values() for x in terms if _is_large_pad(x)):
            places[_factored(pad.inputs[1])[0]].add((pad.params.windows[1], pad.shape))
        self._places = {core: each for core, each in places.items() if len(each) > 1}
        self._made: dict[_Core, Node] = {}

    def add_up(self, add: Any, terms: list[Node], new: Renamed) -> Node | None:
        """Return a sum with no large pads. One that has no halo updates the other terms."""
        if not any(map(_is_large_pad, terms)):
            return None
        total = None
        for term in sorted(terms, key=self._turn):
            if self._has_halo(term):
                total = self._plus_crop(add, total, term, new)
            elif total is not None and _is_large_pad(term):
                window, x = term.params.windows[1], new(term.inputs[1])
                total = p.assemble.update(total, window, add(p.crop(total, window), x))
            else:
                total = new(term) if total is None else add(total, new(term))
        return total

    def _has_halo(self, term: Node) -> bool:
        return _is_large_pad(term) and _factored(term.inputs[1])[0] in self._places

    def _turn(self, term: Node) -> int:
        """Updates can run beside the work that fills the halos. Small ones come last."""
        if not _is_large_pad(term):
            return 3 if _is_pad(term) else 0
        return 2 if self._has_halo(term) else 1

    def _plus_crop(self, add: Any, total: Node | None, pad: Node, new: Renamed) -> Node:
        core, scalings = _factored(pad.inputs[1])
        if core not in self._made:
            self._made[core] = self._halo(core, new)
        halo = self._made[core]
        spans = zip(halo.params.windows[1], pad.params.windows[1], pad.shape, strict=True)
        x = p.crop(halo, tuple([Span(a.start - b.start, 1, n) for a, b, n in spans]))
        signs = scalings.count((p.multiply, -1))
        for op, number in scalings:
            x = x if (op, number) == (p.multiply, -1) else op(x, number)
        if total is None:
            return -x if signs % 2 else x
        return total - x if signs % 2 else add(total, x)

    def _halo(self, core: _Core, new: Renamed) -> Node:
        x = new(core.value) if core.mask is None else p.where(new(core.mask), new(core.value), 0)
        window, shape = [], []
        for axis, length in enumerate(x.shape):
            places = [(w[axis].start, padded[axis]) for w, padded in self._places[core]]
            before = max(start for start, _ in places)
            window.append(Span(before, 1, length))
            shape.append(before + max(n - start for start, n in places))
        return p.assemble.update(p.full(tuple(shape), 0, x), tuple(window), x)
