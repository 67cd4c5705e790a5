"""The derivatives and batches of a switch, which are switches again."""

from collections.abc import Sequence

from ccvnn import primitives as p
from ccvnn.graph import Graph, Node, next_serial
from ccvnn.primitives import Cotangent
from ccvnn.transforms.autodiff import Masked, Maybe, Section, dense, spelled_out
from ccvnn.transforms.control.lanes import guarded, selected, stand_in, who_takes


class Switch(p.Switch):
    """A derivative runs the chosen branch again, so no other branch has a part in it."""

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
        rows = [
            Section.over(f, operands, needed[1:]).pull_masked(cotangents)
            for f in node.params.branches
        ]
        reached = [i for i in range(len(operands)) if any(row[i] for row in rows)]
        spelled = [[x for i in reached for x in spelled_out(row[i], operands[i])] for row in rows]
        results = iter(p.branch(index, _of_equal_shapes(spelled), since))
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
