"""Reverse mode through a loop: one loop that keeps some values, and one that walks back over them.

Masks travel through the second beside the cotangents, so a loop hides a NaN that was not selected
just as the unrolled steps would.
"""

from collections.abc import Callable, Sequence

from ccvnn import primitives as p
from ccvnn.graph import Node, Spec, next_serial, postorder
from ccvnn.primitives import Cotangent, OpenLoop, Parts
from ccvnn.primitives.spans import is_concrete
from ccvnn.transforms.autodiff import Masked, Section, spelled_out

# Makes an input's cotangent of the backward loop's results.
Finish = Callable[[Parts], Cotangent]


def reverse_loop(node: Node, forward: OpenLoop, body: Section, cotangents: Masked) -> Masked:
    """Return the cotangents of a loop's inputs, given the loop opened and its body as a section."""
    of_last, of_stacked, of_sums = node.op.results_of(node, cotangents)
    backward = OpenLoop(forward.length, not forward.reverse, since=forward.since)
    turn = next_serial()
    of_stepped = [g and _slice(backward, g) for g in of_stacked]

    of_new = [_join(None, g, g) for g in of_last]
    while True:
        of_old, of_slices, of_whole = node.op.inputs_of(
            node, body.pull_masked([*of_new, *of_stepped, *of_sums])
        )
        # Settle which values have a cotangent before settling which of those need a mask.
        if any(g and not known for g, known in zip(of_old, of_new, strict=True)):
            joined = [
                _join(None, *pair) if pair[1] else x
                for x, *pair in zip(of_new, of_last, of_old, strict=True)
            ]
        else:
            joined = list(map(_join, of_new, of_last, of_old))
        if joined == of_new:
            break
        of_new = joined

    finishers = [
        *[
            x and _carry(backward, x, *pair)
            for x, *pair in zip(of_new, of_last, of_old, strict=True)
        ],
        *[g and _stack(backward, g) for g in of_slices],
        *[g and _sum(backward, g) for g in of_whole],
    ]
    kept = _residuals(forward, backward.outputs, turn)
    if forward.is_while:
        kept = list(dict.fromkeys([forward.old[0], *kept]))
    count = len(forward.stepped)
    forward.stepped += kept
    backward.sequences[:0] = [*forward.sequences, *forward.close().stepped[count:]]
    backward.slices[:0] = [*forward.slices, *kept]
    results = backward.close()
    return [finish and finish(results) for finish in finishers]


def _join(known: Cotangent | None, *others: Cotangent | None) -> Cotangent | None:
    """Return placeholders that can hold any of the cotangents: `known`, if it can."""
    present = [g for g in (known, *others) if g]
    if not present:
        return None
    shapes = [g.mask.shape for g in present if g.mask] + [() for g in others if not g]
    shape = p.broadcast_shapes(*shapes) if shapes else None
    if known and shape == (known.mask and known.mask.shape):
        return known
    mask = None if shape is None else p.placeholder(Spec(shape, p.BOOL))
    return Cotangent(p.placeholder(present[0].value.spec), mask, zeroed=True)


def _slice(loop: OpenLoop, cotangent: Cotangent) -> Cotangent:
    value, mask, _ = cotangent
    if mask and not p.is_stack(mask):
        padded = (1,) * (value.ndim - mask.ndim) + mask.shape
        mask = p.broadcast(p.reshape(mask, padded), (value.shape[0], *padded[1:]))
    return Cotangent(loop.slice(p.settle(cotangent)), mask and loop.slice(mask), zeroed=True)


def _carry(loop: OpenLoop, old: Cotangent, *ends: Cotangent | None) -> Finish:
    i = len(loop.old)
    for x, first, new in zip(old[:2], *[spelled_out(g, old.value) for g in ends], strict=True):
        if x:
            loop.first.append(p.broadcast(first, x.shape))
            loop.old.append(x)
            loop.new.append(p.broadcast(new, x.shape))
    return lambda parts: Cotangent(parts.carried[i], old.mask and parts.carried[i + 1], True)


def _stack(loop: OpenLoop, cotangent: Cotangent) -> Finish:
    i, (value, mask, _) = len(loop.stepped), cotangent
    loop.stepped.append(p.settle(cotangent))
    if mask:
        loop.stepped.append(p.reshape(mask, (1,) * (value.ndim - mask.ndim) + mask.shape))
    return lambda parts: Cotangent(parts.stepped[i], mask and parts.stepped[i + 1], True)


def _sum(loop: OpenLoop, cotangent: Cotangent) -> Finish:
    i, j = len(loop.summed), len(loop.old)
    value, mask = spelled_out(cotangent, cotangent.value)
    loop.summed.append(value)
    if cotangent.mask is None and loop.surely_runs:
        return lambda parts: Cotangent(parts.whole[i])
    loop.new.append(loop.carry(p.full(mask.shape, False, mask)) | mask)
    return lambda parts: Cotangent(parts.whole[i], parts.carried[j], zeroed=True)


def _residuals(forward: OpenLoop, outputs: Sequence[Node], turn: int) -> list[Node]:
    """Choose what to keep of a forward step, for the sake of the nodes made from `turn` on."""
    nodes = [x for x in postorder(outputs, forward.since) if x.serial < turn]
    # What does not change from step to step, or is only a view of a sequence, is at hand anyway.
    changing, sliced = set(forward.old), set(forward.slices)
    for node in nodes:
        if _is_free(node) and sliced.issuperset(node.inputs):
            sliced.add(node)
        elif any(x in changing or x in sliced for x in node.inputs):
            changing.add(node)

    wanted = {*outputs, *(x for node in postorder(outputs, turn) for x in node.inputs)}
    for node in reversed(nodes):
        if node in wanted and _is_free(node) and not _is_sliver(node):
            wanted.update(node.inputs)
    kept, at_hand = [], set()
    for node in filter(changing.__contains__, nodes):
        is_cheap = _is_free(node) or (isinstance(node.op, p.Elementwise) and node.op.cost <= 1)
        if is_cheap and all(x in at_hand or x not in changing for x in node.inputs):
            at_hand.add(node)
        elif node in wanted:
            at_hand.add(node)
            kept.append(node)
    return kept


def _is_free(node: Node) -> bool:
    """Say whether a node is never kept: it costs nothing, or is not an array."""
    return node.op.form == "view" or node.op is p.alias or node.dtype.kind == "V"


def _is_sliver(node: Node) -> bool:
    """Say whether a node crops so little of an array that it is better kept than the array."""
    whole = node.inputs[0] if node.op is p.crop else node
    return is_concrete(whole.shape) and 8 * node.size < whole.size
