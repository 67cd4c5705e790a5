"""The derivatives and batches of a loop, which are loops again.

Each new loop keeps the old one's inputs and results as the first of each kind, which lets the
compiler see that the old one need not run as well.
"""

import itertools
from collections.abc import Sequence

from ccvnn import primitives as p
from ccvnn.graph import Graph, Node, Shape, Spec, postorder, rebuild, updated
from ccvnn.primitives import OpenLoop
from ccvnn.transforms.autodiff import Masked, Maybe, Section, dense, dependents
from ccvnn.transforms.control.lanes import any_in_lane, by_lane, guarded, stand_in
from ccvnn.transforms.control.reversal import reverse_loop


class Loop(p.Loop):
    """What is carried has a tangent, a cotangent or lanes if any number of steps gives it them."""

    def push_all(self, node: Node, tangents: Maybe) -> Maybe:
        loop, section = self._linearize(node, tangents)
        of_first, of_sequences, of_whole = self.inputs_of(node, tangents)
        of_slices = [t and loop.slice(t) for t in of_sequences]
        of_old = {i: loop.carry(t) for i, t in enumerate(of_first) if t}
        while True:
            given = [*map(of_old.get, range(len(of_first))), *of_slices, *of_whole]
            of_new, of_stepped, of_summed = self.results_of(node, section.push_some(given))
            fresh = [i for i, t in enumerate(of_new) if t and i not in of_old]
            if not fresh:
                break
            of_old |= {i: loop.carry(dense(None, of_new[i])) for i in fresh}
        loop.new += [dense(of_new[i], like) for i, like in of_old.items()]
        loop.stepped += filter(None, of_stepped)
        loop.summed += filter(None, of_summed)
        last, stacked, sums = loop.close()
        of_last = dict(zip(of_old, last[len(of_first) :], strict=True))
        others = iter([*stacked[len(of_stepped) :], *sums[len(of_summed) :]])
        return [
            *map(of_last.get, range(len(of_first))),
            *[t and next(others) for t in (*of_stepped, *of_summed)],
        ]

    def pull_masked(self, node: Node, cotangents: Masked, needed: Sequence[bool]) -> Masked:
        return reverse_loop(node, *self._linearize(node, needed), cotangents)

    def _linearize(self, node: Node, varying: Sequence[object]) -> tuple[OpenLoop, Section]:
        """Open a loop, with its body as a function of all that varies."""
        body, carried = node.params.body, node.params.carried
        seeds = {x for x in itertools.compress(body.inputs, varying) if x.dtype.kind == "f"}
        while True:
            reached = {*seeds, *dependents(seeds, body.outputs)}
            more = {body.inputs[i] for i in range(carried) if body.outputs[i] in reached}
            if more <= seeds:
                break
            seeds |= more
        first, sequences, whole = self.inputs_of(node, node.inputs)
        loop = OpenLoop(node.params.length, node.params.reverse)
        inputs = [*map(loop.carry, first), *map(loop.slice, sequences), *whole]
        section = Section.over(body, inputs, [x in seeds for x in body.inputs])
        loop.new, loop.stepped, loop.summed = self.results_of(node, section.outputs)
        return loop, section

    def batch_all(
        self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]
    ) -> Sequence[Node]:
        body, length = node.params.body, node.params.length
        count = inputs[batched.index(True)].shape[0]
        flags, is_ragged = self._with_lanes(node, list(batched), count)
        first, sequences, whole = self.inputs_of(node, inputs)
        of_first, of_sequences, of_whole = self.inputs_of(node, flags)
        first = list(map(p.broadcast, first, _shapes(body.inputs, of_first, count)))
        if length is not None:
            pairs = zip(sequences, of_sequences, strict=True)
            sequences = [p.move_axis(x, 0, 1) if has_lanes else x for x, has_lanes in pairs]

        sound = first
        harmless = _guarded_writes(node) if is_ragged else None
        if is_ragged and not sequences and not harmless:
            started = any_in_lane(first[0])
            sound = stand_in(started, first, [False, *of_first[1:]])
            whole = stand_in(started, whole, of_whole)
        loop = OpenLoop(node.params.length, node.params.reverse)
        old = list(map(loop.carry, sound))
        arguments = [*old, *map(loop.slice, sequences), *whole]
        if harmless:
            outputs = p.inline_batched(harmless, [any_in_lane(old[0]), *arguments])
        else:
            outputs = p.inline_batched(body, arguments)
        new, loop.stepped, loop.summed = self.results_of(node, outputs)
        loop.new = [p.broadcast(x, like.shape) for x, like in zip(new, old, strict=True)]

        if is_ragged:
            active = any_in_lane((loop.slices or old)[0])
            likes = self.results_of(node, body.outputs).whole
            terms = map(p.broadcast, loop.summed, [(count, *x.shape) for x in likes])
            loop.summed = [by_lane(active, x, 0) for x in terms]
            if loop.is_while and not harmless:
                return _repeating_last_steps(loop, first)
            for i, x in enumerate(old):
                if not (harmless and _is_put_into(harmless.outputs[i], harmless.inputs[1 + i])):
                    loop.new[i] = by_lane(active, loop.new[i], x)
        last, stepped, sums = loop.close()
        for i, like in enumerate(self.results_of(node, body.outputs).stepped):
            if length is not None and loop.stepped[i].ndim > like.ndim:
                stepped[i] = p.move_axis(stepped[i], 1, 0)
        return [*last, *stepped, *sums]

    def _with_lanes(self, node: Node, flags: list[bool], count: int) -> tuple[list[bool], bool]:
        """Say which of the body's inputs have lanes, and whether lanes stop at different steps."""
        body, length, carried = node.params.body, node.params.length, node.params.carried
        while length is not None or not flags[0 if node.params.is_while else carried]:
            pairs = zip(body.inputs, _shapes(body.inputs, flags, count), strict=True)
            new = p.inline_batched(
                body, [p.placeholder(Spec(shape, x.dtype)) for x, shape in pairs]
            )
            more = [i for i in range(carried) if new[i].ndim > body.inputs[i].ndim and not flags[i]]
            if not more:
                return flags, False
            flags = [flag or i in more for i, flag in enumerate(flags)]
        return [True] * carried + flags[carried:], True


loop_op = Loop("loop")


def _shapes(nodes: Sequence[Node], flags: Sequence[bool], count: int) -> list[Shape]:
    return [(count, *x.shape) if flag else x.shape for x, flag in zip(nodes, flags, strict=False)]


def _guarded_writes(node: Node) -> Graph | None:
    """Return the guarded body of a while loop that writes at an index, if it has one.

    A lane that repeated its last step would need the table both before and after that. Here an
    idle lane writes back what is there.
    """
    if not node.params.is_while or node.params.stacked or not _writes(node.params.body):
        return None
    if (graph := guarded(node.params.body)) is None:
        return None

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node:
        if node.op is not p.put:
            return updated(node, inputs)
        table, values, indices = inputs
        there = p.gather(table, indices, node.params.axis)
        return node.on((table, p.where(graph.inputs[0], values, there), indices))

    return Graph(graph.inputs, tuple(rebuild(graph.outputs, rule)))


def _is_put_into(x: Node, table: Node) -> bool:
    while x.op in (p.put, p.reshape):
        x = x.inputs[0]
    return x is table


def _writes(graph: Graph) -> bool:
    return any(
        x.op is p.put or (isinstance(x.op, p.Switch) and any(map(_writes, x.params.branches)))
        for x in postorder(graph.outputs)
    )


def _repeating_last_steps(loop: OpenLoop, first: list[Node]) -> list[Node]:
    """Close a loop whose lanes stop at different times. One that has stopped repeats its last step.

    `first` is what the lanes that take no step at all are left with.
    """
    active = any_in_lane(loop.old[0])
    go, *values = loop.new
    go = go & p.reshape(active, (*active.shape, *[1] * (go.ndim - 1)))
    goes_on = any_in_lane(go)
    held = [by_lane(goes_on, *pair) for pair in zip(values, loop.old[1:], strict=True)]
    loop.new = [go, *held, *values]
    for x in first[1:]:
        loop.carry(x)
    last, stepped, sums = loop.close()
    started = any_in_lane(first[0])
    ends = [by_lane(started, *pair) for pair in zip(last[len(first) :], first[1:], strict=True)]
    return [last[0], *ends, *stepped, *sums]
