"""Both modes of differentiation, on graphs. The rules are the primitives' own."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ccvnn import primitives as p
from ccvnn.compiler import simplify
from ccvnn.graph import Graph, Node, current_source, next_serial, postorder
from ccvnn.primitives import Cotangent
from ccvnn.primitives.masks import either, placed
from ccvnn.primitives.spans import disjoint_layers, is_concrete
from ccvnn.transforms.corners import has_corners, one_sided
from ccvnn.transforms.norms import as_norm
from ccvnn.transforms.saturation import terms_of

Maybe = Sequence[Node | None]  # None stands for zero
Masked = Sequence[Cotangent | None]


def dense(x: Node | None, like: Node) -> Node:
    """Return a derivative as an array, even if it is zero."""
    return x or p.full(like.shape, 0, like)


def spelled_out(cotangent: Cotangent | None, like: Node) -> tuple[Node, Node]:
    """Return a cotangent as plain numbers and a mask, even if nothing or everything flows."""
    if cotangent is None:
        return dense(None, like), p.constant(False)
    return p.settle(cotangent), cotangent.mask or p.constant(True)


def dependents(inputs: Collection[Node], outputs: Sequence[Node], since: int = 0) -> list[Node]:
    """Return the nodes through which a derivative can pass from inputs to outputs, in order."""
    found, depends = [], set(inputs)
    for node in postorder(outputs, since):
        is_flat = isinstance(node.op, p.Elementwise) and node.op.partials is None
        if node.dtype.kind in "fV" and not is_flat and not depends.isdisjoint(node.inputs):
            depends.add(node)
            found.append(node)
    return found


class Section:
    """The part of a graph that is built from now on, as a function of some earlier nodes.

    Each input gets an identity of its own, so a function that also captures the same value, or an
    enclosing derivative with respect to it, is kept apart.
    """

    def __init__(self, inputs: Sequence[Node]) -> None:
        self.inputs = [p.alias(x) for x in inputs]
        self.outputs: list[Node] = []
        self._since = next_serial()
        self._nodes: list[Node] = []  # those that depend on the inputs, in order
        self._depends = set(self.inputs)

    @classmethod
    def over(cls, graph: Graph, inputs: Sequence[Node], varying: Sequence[object]) -> "Section":
        """Return a graph, repeated on some inputs, as a function of those marked as varying."""
        section = cls(inputs)
        section._depends = set(itertools.compress(section.inputs, varying))
        section.close(graph(*section.inputs))
        return section

    def close(self, outputs: Sequence[Node]) -> None:
        """Name the outputs. Equal subgraphs merge first, so that each is differentiated once."""
        self.outputs = simplify(outputs, self._since)
        self._nodes = dependents(self._depends, self.outputs, self._since)
        self._depends.update(self._nodes)

    def push(self, tangents: Maybe) -> list[Node]:
        """Return the outputs' tangents, given the inputs'."""
        return self._at_corners(list(map(dense, self.push_some(tangents), self.outputs)))

    def pull(self, cotangents: Maybe) -> list[Node]:
        """Return the inputs' cotangents, given the outputs'."""
        pulled = self.pull_masked([Cotangent(g) if g else None for g in cotangents])
        pairs = zip(pulled, self.inputs, strict=True)
        return self._at_corners([dense(g and p.settle(g), x) for g, x in pairs])

    def _at_corners(self, derivatives: list[Node]) -> list[Node]:
        """Take one side of each corner, if the outputs already hold a slope at one."""
        if not has_corners(self.inputs, self.outputs, self._since):
            return derivatives
        return one_sided(self.inputs, derivatives, self._since)

    def push_some(self, tangents: Maybe) -> Maybe:
        """As `push`, but leave zeros as None."""
        known: dict[Node, Any] = dict(zip(self.inputs, tangents, strict=True))
        for node in self._nodes:
            incoming = [known.get(x) for x in node.inputs]
            if all(tangent is None for tangent in incoming):
                continue
            current_source.set(node.source)
            if isinstance(node.op, p.Multiple):
                known[node] = node.op.push_all(node, incoming)
                continue
            if node.op is p.result:
                tangent = known[node.inputs[0]][node.params.number]
            elif norm := as_norm(node, self._depends):
                tangent = norm.push(known)
            elif terms := terms_of(node, self._depends):
                parts = [term.push(t, node) for term in terms if (t := known.get(term.source))]
                tangent = sum(parts[1:], parts[0])
            else:
                tangent = node.op.push(node, incoming)
            known[node] = tangent and p.broadcast(tangent, node.shape)
        return [known.get(x) for x in self.outputs]

    def pull_masked(self, cotangents: Masked) -> Masked:
        """As `pull`, but with masks, and None where nothing flows."""
        known: dict[Node, Cotangent] = {}
        of_results: dict[Node, list[Cotangent | None]] = {}
        of_crops: dict[Node, list[tuple[Node, Cotangent]]] = defaultdict(list)

        def receive(node: Node, cotangent: Cotangent | None) -> None:
            if cotangent is not None:
                cotangent = p.unbroadcast(cotangent, node.shape)
                known[node] = _add(known[node], cotangent) if node in known else cotangent

        for node, given in zip(self.outputs, cotangents, strict=True):
            if node in self._depends:
                receive(node, given)
        for node in reversed(self._nodes):
            current_source.set(node.source)
            for cotangent in _from_crops(node, of_crops.pop(node, [])):
                receive(node, cotangent)
            if node.op is p.crop and node in known:
                of_crops[node.inputs[0]].append((node, known.pop(node)))
            elif node in of_results:
                needed = [x in self._depends for x in node.inputs]
                pulled = node.op.pull_masked(node, of_results.pop(node), needed)
                for x, each in itertools.compress(zip(node.inputs, pulled, strict=True), needed):
                    receive(x, each)
            elif node.op is p.result and node in known:
                (whole,) = node.inputs
                slots = of_results.setdefault(whole, [None] * len(whole.op.specs(whole)))
                slots[node.params.number] = known.pop(node)
            elif node in known and (norm := as_norm(node, self._depends)):
                for x, cotangent in norm.pull(known.pop(node)):
                    receive(x, cotangent)
            elif node in known and (terms := terms_of(node, self._depends)):
                cotangent = known.pop(node)
                for term in terms:
                    receive(term.source, term.pull(cotangent))
            elif node in known:
                cotangent = known.pop(node)
                for i, x in enumerate(node.inputs):
                    if x in self._depends:
                        receive(x, node.op.pull(node, cotangent, i))
        for node in self.inputs:
            for cotangent in _from_crops(node, of_crops.pop(node, [])):
                receive(node, cotangent)
        return [known.get(x) for x in self.inputs]


def _from_crops(x: Node, crops: list[tuple[Node, Cotangent]]) -> Iterator[Cotangent]:
    """Yield the cotangents that an array's crops send it.

    Crops that do not overlap share one, or a loop over the elements would cost an array for each.
    """
    many = len(crops) > 2 and is_concrete(x.shape)
    windows = [crop.params.window for crop, _ in crops]
    for layer in disjoint_layers(x.shape, windows) if many else [[i] for i in range(len(crops))]:
        places, cotangents = [windows[i] for i in layer], [crops[i][1] for i in layer]
        value = p.assemble.overlay(p.full(x.shape, 0, x), places, list(map(p.settle, cotangents)))
        yield Cotangent(value, placed(x.shape, places, [g.mask for g in cotangents]), zeroed=True)


def _add(a: Cotangent, b: Cotangent) -> Cotangent:
    if p.is_stack(a.value):
        mask = a.mask and b.mask and p.map_stacks(p.logical_or, a.mask, b.mask)
        return Cotangent(p.map_stacks(p.plus, a.value, b.value), mask, zeroed=True)
    if a.mask is b.mask:
        return Cotangent(a.value + b.value, a.mask, a.zeroed and b.zeroed)
    return Cotangent(p.settle(a) + p.settle(b), either(a.mask, b.mask), zeroed=True)
