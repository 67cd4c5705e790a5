"""Choosing which values a derivative keeps from the way forwards, and which it computes again.

Each value that the way back reads is either kept, at one cost, or computed at another, and then
its inputs are read in turn. The cheapest choice for all of them together is a minimum cut.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

from ccvnn import primitives as p
from ccvnn.graph import Node, postorder, rebuild, updated
from ccvnn.graph.cuts import minimum_cut
from ccvnn.primitives import estimates

TIE = 1 / 64  # cycles, by which a value that the function computes anyway is preferred


def choose_kept(
    forward: Sequence[Node], backward: Sequence[Node], since: int, prices: Mapping[Node, float]
) -> list[Node]:
    """Return the values to keep, so that the `backward` outputs can be had after the `forward`.

    `prices` has the cost of keeping each input that is not at hand anyway, and any other value for
    which it is unusual. What depends on none of them is never kept.
    """
    computed, nodes = set(postorder(forward, since)), postorder(backward, since)
    # What the way back is given, and the way forwards is not, is a cotangent.
    late = set(inputs_of(backward, since)) - {*inputs_of(forward, since), *prices}
    early = dict.fromkeys(prices)
    for node in nodes:
        if node in prices:
            continue
        if node not in computed and (node.op is p.recall or not late.isdisjoint(node.inputs)):
            late.add(node)
        elif any(x in early for x in node.inputs):
            early[node] = None
    read = [*backward, *(x for node in nodes if node in late for x in node.inputs)]

    def edges() -> Iterator[tuple[Hashable, Hashable, float]]:
        for node in filter(early.__contains__, read):
            yield "wanted", ("read", node), math.inf
        for node in early:
            is_input = node.serial < since or not node.inputs
            keeping = prices[node] if node in prices else _to_keep(node, node in computed)
            computing = math.inf if is_input else _to_compute(node, node in computed)
            yield ("read", node), ("computed", node), keeping
            yield ("computed", node), "paid", computing
            for x in filter(early.__contains__, () if is_input else node.inputs):
                yield ("computed", node), ("read", x), math.inf

    chosen = minimum_cut(edges(), "wanted", "paid")
    kept = [x for x in early if ("read", x) in chosen and ("computed", x) not in chosen]
    # The cut may leave values on the source's side that nothing turns out to read.
    needed = {*backward, *(x for node in postorder(backward, since, {*kept}) for x in node.inputs)}
    return sorted(needed.intersection(kept), key=lambda node: node.serial)


def inputs_of(outputs: Sequence[Node], since: int) -> list[Node]:
    """Return the placeholders and the older nodes that a body reads, but for constants."""
    nodes = postorder(outputs, since)
    read = dict.fromkeys([*outputs, *(x for node in nodes for x in node.inputs)])
    return [x for x in read if x.op is p.placeholder or (x.serial < since and x.inputs)]


def without_idle_state(outputs: Sequence[Node], since: int) -> list[Node]:
    """Start with zeros whatever an inner `while` loop carries in vain, so that none is kept for it.

    The derivative runs such a loop again for a few of its values, and seldom for an array that it
    only writes to.
    """
    used = defaultdict(set)
    for node in postorder(outputs, since):
        if node.op is p.result:
            used[node.inputs[0]].add(node.params.number)

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node:
        if isinstance(node.op, p.Loop) and node.params.is_while:
            needed = node.op.open(node).with_their_state({0, *used[node]})
            idle = set(range(node.params.carried)).difference(needed)
            inputs = tuple(p.full(x.shape, 0, x) if i in idle else x for i, x in enumerate(inputs))
        return updated(node, inputs)

    return rebuild(outputs, rule, since=since)


def _to_keep(node: Node, is_computed: bool) -> float:
    if node.dtype.kind == "V":
        return math.inf
    copying = estimates.to_copy(node) if node.op.form == "view" else 0
    return estimates.to_keep(node) + copying + (0 if is_computed else TIE)


def _to_compute(node: Node, is_computed: bool) -> float:
    """Return what it adds to compute a value on the way back, and not on the way forwards."""
    if isinstance(node.op, p.Loop):
        # An inner loop runs again unless that takes more memory, so that nesting saves memory.
        if is_computed and not any(map(p.is_stack, node.op.specs(node))):
            return math.inf
        return sum(map(estimates.to_copy, node.op.inputs_of(node, node.inputs).carried))
    if not is_computed and not isinstance(node.op, p.Switch):
        return 0
    return estimates.to_compute(node) if _is_repeatable(node) else math.inf


def _is_repeatable(node: Node) -> bool:
    """Say whether an op gives the same bits, whatever it is compiled beside.

    A sum may be blocked in another way, and `plus` may or may not share a rounding with a product.
    """
    op = node.op
    if isinstance(op, p.Switch):
        return all(_is_repeatable(x) for f in node.params.branches for x in postorder(f.outputs))
    if isinstance(op, p.Multiple):
        return False
    if node.dtype.kind != "f" or not node.inputs or op.form in ("view", "result", "assemble"):
        return True
    if isinstance(op, p.Elementwise):
        return op not in (p.plus, p.minus)
    return op in (p.gather, p.put, p.reduce_max, p.reduce_min)
