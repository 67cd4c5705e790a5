"""Branches and loops."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from ccvnn import primitives as p
from ccvnn.exchange.onnx.translations.writer import Writer, translates
from ccvnn.graph import Graph, Node, Spec

_COUNTER, _FLAG = Spec((), np.dtype(np.int64)), Spec((), np.dtype(bool))


def _inlined(w: Writer, graph: Graph, inputs: Sequence[Any]) -> list[Node]:
    """Return the outputs of a graph, written for `inputs` that are given by name."""
    w.names |= zip(graph.inputs, inputs, strict=True)
    w.translate(graph.outputs)
    return list(graph.outputs)


def _subgraph(w: Writer, inputs: Sequence[Node], outputs: Sequence[Node]) -> onnx.GraphProto:
    arguments = [(w.name(x), x.spec) for x in inputs]
    return w.graph(arguments, [(w.fresh("result"), x, x.spec) for x in outputs])


@translates("switch")
def switch(w: Writer, node: Node) -> Any:
    index, *captured = map(w.name, node.inputs)
    specs = node.op.specs(node)

    def among(w: Writer, first: int, graphs: Sequence[Graph]) -> list[Any]:
        """Halve the branches until one is left."""
        if len(graphs) == 1:
            return list(map(w.name, _inlined(w, graphs[0], captured)))
        half, sides = len(graphs) // 2, {}
        for side, start, some in [("else", 0, graphs[:half]), ("then", half, graphs[half:])]:
            inner = Writer(w)
            pairs = zip(among(inner, first + start, some), specs, strict=True)
            results = [inner.stand_in(name, *spec) for name, spec in pairs]
            sides[f"{side}_branch"] = _subgraph(inner, [], results)
        chooser = w.stand_in(index, *node.inputs[0].spec)
        upper = chooser if chooser.dtype == bool else chooser >= first + half
        return w.several("If", len(specs), upper, **sides)

    return among(w, 0, node.params.branches)


def _any(flags: Node) -> Node:
    return p.reduce_max(flags, range(flags.ndim))


@translates("loop")
def loop(w: Writer, node: Node) -> Any:
    """A stack is an array whose first axis has a length that we do not know. Sums are carried."""
    body, length, reverse = node.params.body, node.params.length, node.params.reverse
    first, sequences, whole = node.op.inputs_of(node, node.inputs)
    _, stepped, sums = node.op.results_of(node, body.outputs)
    first += [p.full(x.shape, 0, x) for x in sums]
    count = ""
    if length is not None or sequences:
        lengths = w("Shape", sequences[0], end=1) if length is None else w.length(length)
        count = w("Squeeze", lengths)

    inner = Writer(w)
    specs = [_COUNTER, _FLAG, *[x.spec for x in first]]
    i, go, *old = arguments = [inner.stand_in(inner.fresh("carried"), *spec) for spec in specs]
    place = inner.stand_in(count, *_COUNTER) - 1 - i if reverse else i
    slices = [inner("Gather", w.name(x), place) for x in sequences]
    carried = list(map(inner.name, old[: len(old) - len(sums)]))
    outputs = _inlined(inner, body, [*carried, *slices, *map(w.name, whole)])
    new, ys, terms = node.op.results_of(node, outputs)
    new += [total + term for total, term in zip(old[len(new) :], terms, strict=True)]
    graph = _subgraph(inner, arguments, [go if count else _any(new[0]), *new, *ys])

    start = np.array(True) if count else _any(first[0])
    results = w.several("Loop", len(first) + len(ys), count, start, *first, body=graph)
    stacks = results[len(first) :]
    if length is not None:  # after no steps, a runtime may not know the shapes
        pairs = zip(stacks, stepped, strict=True)
        stacks = [w("Reshape", name, [length, *x.shape], allowzero=1) for name, x in pairs]
    if reverse:
        stacks = [w("Slice", name, [-1], [np.iinfo(np.int64).min], [0], [-1]) for name in stacks]
    return [*results[: len(carried)], *stacks, *results[len(carried) : len(first)]]


@translates("recall")
def recall(w: Writer, node: Node) -> Any:
    return node.inputs[0]
