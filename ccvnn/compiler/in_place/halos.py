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
from ccvnn.compiler.in_place.pieces import is_most
from ccvnn.graph import Graph, Node, Shape, postorder, rebuild
from ccvnn.primitives import Span, Window

SUMS = p.plus, p.logical_or  # of values, and of their masks
Renamed = Callable[[Node], Node]  # gives what has become of a node


def sum_pads(graph: Graph) -> Graph:
    """Drop the windows that are written twice, and rearrange the sums of pads."""
    if not any(_window(node) for node in postorder(graph.outputs)):
        return graph
    graph = _rebuilt(graph, _overwritten)
    graph = _with_sums(graph, _sums(graph), _fill_holes)
    sums = _sums(graph)
    return _with_sums(graph, sums, _Halos(sums).add_up)


def _rebuilt(graph: Graph, rule: Callable[[Node, tuple[Node, ...]], Node]) -> Graph:
    return Graph(graph.inputs, tuple(rebuild(graph.outputs, rule, {x: x for x in graph.inputs})))


def _window(node: Node) -> Window | None:
    """Return the window that a node writes in a table, if it is just one."""
    is_update = node.op is p.assemble and len(node.inputs) == 2 and node.op.updates(node)
    return node.params.windows[1] if is_update else None


def _is_zero(node: Node) -> bool:
    return p.scalar_value(node.inputs[0] if node.op is p.broadcast else node) == 0


def _is_pad(node: Node) -> bool:
    return _window(node) is not None and _is_zero(node.inputs[0])


def _is_large_pad(node: Node) -> bool:
    return _is_pad(node) and is_most(node.params.windows[1], node)


def _pad(x: Node, window: Window, like: Node) -> Node:
    return p.assemble.update(p.full(like.shape, 0, like), window, x)


def _overwritten(node: Node, inputs: tuple[Node, ...]) -> Node:
    """``a[w] = x; a[w] = y`` -> ``a[w] = y``, as ``a[w] += z`` calls for"""
    if (window := _window(node)) and _window(inputs[0]) == window:
        return node.on((inputs[0].inputs[0], inputs[1]))
    return node.on(inputs)


def _is_sum(node: Node) -> bool:
    return node.op in SUMS and all(x.spec == node.spec for x in node.inputs)


def _sums(graph: Graph) -> dict[Node, list[Node]]:
    """Return the terms of each nest of sums that has a pad among them."""
    nodes = postorder(graph.outputs)
    readers = Counter([*graph.outputs, *(x for node in nodes for x in node.inputs)])
    sums: dict[Node, list[Node]] = {}
    for node in filter(_is_sum, nodes):
        a, b = (sums.pop(x) if x in sums and readers[x] == 1 else [x] for x in node.inputs)
        a += b
        sums[node] = a
    return {node: terms for node, terms in sums.items() if any(map(_is_pad, terms))}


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

    return _rebuilt(graph, rule) if sums else graph


def _fill_holes(add: Any, terms: list[Node], new: Renamed) -> Node | None:
    """(a with zeros at w) + (x at w among zeros) -> a with x at w"""
    terms = list(map(new, terms))
    holes = {_window(x): i for i, x in enumerate(terms) if _window(x) and _is_zero(x.inputs[1])}
    filled: dict[int, Node | None] = {}
    # A pad of the table's own values goes first, since it leaves the table as it was.
    for is_own in True, False:
        for i, pad in enumerate(terms):
            window = _window(pad)
            if window not in holes or not _is_pad(pad) or i in filled or i == holes[window]:
                continue
            assert window is not None
            table, x = terms[holes[window]].inputs[0], pad.inputs[1]
            parts = list(x.inputs) if x.op is add and _is_sum(x) else [x]
            own = [y for y in parts if y.op is p.crop and (*y.inputs, *y.params) == (table, window)]
            if own:
                parts.remove(own[0])
                filled[holes.pop(window)] = table
                filled[i] = _pad(parts[0], window, pad) if parts else None
            elif not is_own:
                filled[holes.pop(window)], filled[i] = p.assemble.update(table, window, x), None
    left = filter(None, [filled.get(i, x) for i, x in enumerate(terms)])
    return functools.reduce(add, left) if filled else None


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
        elif x.op is p.where and mask is None and _is_zero(x.inputs[2]) and x.inputs[1] in full:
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
