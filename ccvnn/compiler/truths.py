"""What is known of boolean arrays before a program runs, element by element.

A `Truth` holds FALSE, UNKNOWN or TRUE for each element, and broadcasts to its node's shape. It has
no axes if all elements are alike. With the three in this order, `and` is a minimum.
"""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ccvnn import primitives as p
from ccvnn.graph import Graph, Node, postorder
from ccvnn.primitives.spans import is_concrete, slices

Truth = NDArray[np.int8]
FALSE, UNKNOWN, TRUE = (np.array(level, np.int8) for level in (-1, 0, 1))
PATIENCE = 3  # steps for which a loop's changing masks are followed element by element


def is_uniform(truth: Truth) -> bool:
    """Say whether the elements are known to be all true, or all false."""
    return not truth.shape and bool(truth)


def either(*truths: Truth) -> Truth:
    """Return what is known of a value that is one of several."""
    return _compact(functools.reduce(lambda a, b: a * (a == b), truths))


def is_same(ours: Sequence[Truth], theirs: Sequence[Truth]) -> bool:
    """Say whether two lists tell the same."""
    return all(np.all(a == b) for a, b in zip(ours, theirs, strict=True))


class Truths:
    """What is known of the nodes that lead to some outputs, given what is known of a few."""

    def __init__(
        self, outputs: Sequence[Node], given: Mapping[Node, Truth], since: int = 0
    ) -> None:
        self._known = dict(given)
        self._of_results: dict[Node, list[Truth]] = {}
        nodes = postorder(outputs, since, given)
        # An index into booleans must still be checked, unless it also serves numbers.
        self._checked = {_index_of(x) for x in nodes if x.dtype != bool}
        for node in nodes:
            if node.dtype == bool:
                self._known[node] = _compact(self._derive(node))

    def __getitem__(self, node: Node) -> Truth:
        if node in self._known:
            return self._known[node]
        if node.op is p.broadcast:
            node = node.inputs[0]
        if node.dtype != bool or p.scalar_value(node) is None:
            return UNKNOWN
        return TRUE if p.scalar_value(node) else FALSE

    def _derive(self, node: Node) -> Truth:
        op, inputs = node.op, [self[x] for x in node.inputs]
        if op is p.constant:
            return 2 * p.constant.value(node).astype(np.int8) - 1
        if node.size == 0 or any(x.op is p.ensure or x.size == 0 for x in node.inputs):
            return UNKNOWN
        if op is p.logical_and:
            return np.minimum(*inputs)
        if op is p.logical_or:
            return np.maximum(*inputs)
        if op is p.logical_not:
            return -inputs[0]
        if op is p.where:
            return either(*inputs[1:])
        if op is p.result:
            return self._results(node.inputs[0])[node.params.number]
        if op in (p.gather, p.put) and _index_of(node) in self._checked:
            table = _throughout(inputs[0])
            return table if op is p.gather else either(inputs[0], _throughout(inputs[1]))
        if op in (p.broadcast, p.reshape, p.transpose, p.crop, p.reduce_max, p.assemble):
            return _rearranged(node, inputs)
        return UNKNOWN

    def _results(self, node: Node) -> list[Truth]:
        if node not in self._of_results:
            inputs = [self[x] for x in node.inputs]
            if isinstance(node.op, p.Switch):
                rows = [of_outputs(graph, inputs[1:]) for graph in node.params.branches]
                found = [either(*column) for column in zip(*rows, strict=True)]
            elif isinstance(node.op, p.Loop):
                found = Steps(node, inputs).results()
            else:
                found = [UNKNOWN] * len(node.op.specs(node))
            self._of_results[node] = found
        return self._of_results[node]


def of_outputs(graph: Graph, inputs: Sequence[Truth]) -> list[Truth]:
    """Return what is known of a graph's outputs."""
    truths = Truths(graph.outputs, dict(zip(graph.inputs, inputs, strict=True)))
    return [truths[x] for x in graph.outputs]


class Steps:
    """Follows what is known of a loop's state from one step to the next."""

    def __init__(self, node: Node, inputs: Sequence[Truth]) -> None:
        self._node = node
        self.first, sequences, whole = node.op.inputs_of(node, inputs)
        pairs = zip(sequences, node.op.inputs_of(node, node.inputs).stepped, strict=True)
        self.others = [*(_of_any_step(truth, x) for truth, x in pairs), *whole]

    def after(self, state: Sequence[Truth]) -> list[Truth]:
        """Return what is known of the state one step later."""
        return self._outputs(state).carried

    def always(self) -> list[Truth]:
        """Return what is known of the state after any number of steps."""
        state, patience = self.first, PATIENCE
        while not is_same(state, wider := list(map(either, state, self.after(state)))):
            patience -= 1
            pairs = zip(state, wider, strict=True)
            state = wider if patience > 0 else [a if np.all(a == b) else UNKNOWN for a, b in pairs]
        return state

    def results(self) -> list[Truth]:
        """Return what is known of the loop's results."""
        state, length = self.always(), self._node.params.length
        new, stepped, sums = self._outputs(state)
        return [*(new if isinstance(length, int) and length > 0 else state), *stepped, *sums]

    def _outputs(self, state: Sequence[Truth]) -> p.Parts:
        outputs = of_outputs(self._node.params.body, [*state, *self.others])
        return self._node.op.results_of(self._node, outputs)


def _index_of(node: Node) -> tuple[Node, int] | None:
    """Return the indices that a node checks, and the length that it checks them against."""
    if node.op not in (p.gather, p.put):
        return None
    return node.inputs[-1], node.inputs[0].shape[node.params.axis]


def _compact(truth: Truth) -> Truth:
    if truth.size == 0:
        return UNKNOWN
    return np.array(truth.min()) if truth.min() == truth.max() else truth


def _throughout(truth: Truth) -> Truth:
    """Return what is known of any one element."""
    return UNKNOWN if truth.shape else truth


def _of_any_step(truth: Truth, sequence: Node) -> Truth:
    if truth.ndim < sequence.ndim or not truth.shape:
        return truth
    return either(truth.min(0), truth.max(0))


def _rearranged(node: Node, inputs: list[Truth]) -> Truth:
    if node.op is p.broadcast or all(not x.shape and x == inputs[0].flat[0] for x in inputs):
        return inputs[0]
    windows = node.params.windows if node.op is p.assemble else ()
    if node.op is p.crop:
        windows = (node.params.window,)
    shapes = [node.shape, node.inputs[0].shape, *(span for each in windows for span in each)]
    if not all(map(is_concrete, shapes)):
        return UNKNOWN
    if node.op is p.assemble:
        result = np.empty(node.shape, np.int8)
        for window, piece in zip(windows, inputs, strict=True):
            result[slices(window)] = piece
        return result
    x = np.broadcast_to(inputs[0], node.inputs[0].shape)
    if node.op is p.crop:
        return x[slices(node.params.window)]
    if node.op is p.reduce_max:
        return x.max(node.params.axes)
    return x.reshape(node.shape) if node.op is p.reshape else x.transpose(node.params.order)
