"""The derivatives and batches of a switch, which are switches again."""

from collections.abc import Sequence

from ccvnn import primitives as p
from ccvnn.compiler import simplify
from ccvnn.graph import Graph, Node, next_serial, rebuild
from ccvnn.primitives import Cotangent, estimates
from ccvnn.transforms.autodiff import Masked, Maybe, Section, dense, spelled_out
from ccvnn.transforms.control.keeping import choose_kept, inputs_of, without_idle_state
from ccvnn.transforms.control.lanes import guarded, selected, stand_in, who_takes
from ccvnn.transforms.control.undoing import shared_slots

SMALL_SHARE = 8  # of an operand, which is better kept than the operand


class Switch(p.Switch):
    """Only the chosen branch has a part in a derivative."""

    def push_all(self, node: Node, tangents: Maybe) -> Maybe:
        since, (index, *operands) = next_serial(), node.inputs
        rows = [
            Section.over(f, operands, tangents[1:]).push_some(tangents[1:])
            for f in node.params.branches
        ]
        likes = {i: x for row in rows for i, x in enumerate(row) if x}
        results = p.branch(
            index, [[dense(row[i], x) for i, x in likes.items()] for row in rows], since
        )
        return list(map(dict(zip(likes, results, strict=True)).get, range(len(rows[0]))))

    def pull_masked(self, node: Node, cotangents: Masked, needed: Sequence[bool]) -> Masked:
        since, (index, *operands) = next_serial(), node.inputs
        sections = [Section.over(f, operands, needed[1:]) for f in node.params.branches]
        rows = [section.pull_masked(cotangents) for section in sections]
        reached = [i for i in range(len(operands)) if any(row[i] for row in rows)]
        spelled = [[x for i in reached for x in spelled_out(row[i], operands[i])] for row in rows]
        forward = [section.outputs for section in sections]
        results = iter(_after(index, forward, _of_equal_shapes(spelled), since))
        pulled: list[Cotangent | None] = [None] * len(operands)
        for i, value, mask in zip(reached, results, results, strict=True):
            is_whole = all((g := row[i]) and g.mask is None for row in rows)
            pulled[i] = Cotangent(value, None if is_whole else mask, zeroed=True)
        return [None, *pulled]

    def batch_all(
        self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]
    ) -> Sequence[Node]:
        index, *operands = inputs
        if not batched[0]:
            since = next_serial()
            branches = [p.inline_batched(graph, operands) for graph in node.params.branches]
            return p.branch(index, _of_equal_shapes(branches), since)

        takers = who_takes(index, len(node.params.branches))
        pairs = zip(node.params.branches, takers, strict=True)
        return selected(takers, [_for_lanes(graph, operands, active) for graph, active in pairs])


switch = Switch("switch")


def _after(
    index: Node, forward: list[list[Node]], backward: list[list[Node]], since: int
) -> list[Node]:
    """Return the results of a switch between the `backward` branches, which read the `forward`.

    What they keep of those comes from another switch, which the compiler merges with the first.
    """
    branches, kept = [], []
    for first, second in zip(forward, backward, strict=True):
        both = without_idle_state(simplify([*first, *second], since), since)
        first, second = both[: len(first)], both[len(first) :]
        # An operand is at hand, but a loop around this would rather keep a small part of it.
        prices = {x: estimates.to_keep(x) / SMALL_SHARE for x in inputs_of(first, since)}
        branches.append(second)
        kept.append([x for x in choose_kept(first, second, since, prices) if x not in prices])
    slots, places = shared_slots(index, kept, since)
    start = next_serial()
    rebuilt = [
        rebuild(outputs, Node.on, {x: slots[i] for x, i in zip(values, own, strict=True)}, since)
        for outputs, values, own in zip(branches, kept, places, strict=True)
    ]
    return p.branch(index, rebuilt, start)


def _of_equal_shapes(branches: list[list[Node]]) -> list[list[Node]]:
    shapes = [p.broadcast_shapes(*[x.shape for x in each]) for each in zip(*branches, strict=True)]
    return [list(map(p.broadcast, outputs, shapes)) for outputs in branches]


def _for_lanes(graph: Graph, operands: Sequence[Node], active: Node) -> list[Node]:
    """Return a branch's results, which are right in the active lanes and harmless in the others."""
    shapes = [(*active.shape, *x.shape) for x in graph.outputs]
    if harmless := guarded(graph):
        return list(map(p.broadcast, p.inline_batched(harmless, [active, *operands]), shapes))

    is_wanted = p.reduce_max(active, [0])
    since = next_serial()
    has_lanes = [x.ndim > like.ndim for x, like in zip(operands, graph.inputs, strict=True)]
    sound = stand_in(active, operands, has_lanes)
    values = list(map(p.broadcast, p.inline_batched(graph, sound), shapes))
    return p.branch(is_wanted, [[p.full(x.shape, 0, x) for x in values], values], since)
