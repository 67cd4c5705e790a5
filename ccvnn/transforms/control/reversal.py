"""Reverse mode through a loop: one loop that keeps some values, and one that walks back over them.

Masks travel through the second beside the cotangents, so a loop hides a NaN that was not selected
just as the unrolled steps would.
"""

from collections.abc import Callable

from ccvnn import primitives as p
from ccvnn.compiler import simplify
from ccvnn.graph import Node, Spec, postorder, substitute
from ccvnn.primitives import Cotangent, OpenLoop, Parts, estimates
from ccvnn.transforms.autodiff import Masked, Section, spelled_out
from ccvnn.transforms.control.keeping import choose_kept, without_idle_state
from ccvnn.transforms.control.undoing import Undo, undo

SMALL_SHARE = 8  # writes are undone if keeping the whole array costs this many times more

# Makes an input's cotangent of the backward loop's results.
Finish = Callable[[Parts], Cotangent]


def reverse_loop(node: Node, forward: OpenLoop, body: Section, cotangents: Masked) -> Masked:
    """Return the cotangents of a loop's inputs, given the loop opened and its body as a section."""
    of_last, of_stacked, of_sums = node.op.results_of(node, cotangents)
    backward = OpenLoop(forward.length, not forward.reverse, since=forward.since)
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
    results = _close(forward, backward)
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


def _close(forward: OpenLoop, backward: OpenLoop) -> Parts:
    """Close both loops, with the first handing the second what that reads of each step."""
    count = len(forward.outputs)
    outputs = simplify([*forward.outputs, *backward.outputs], forward.since)
    outputs = without_idle_state(outputs, forward.since)
    forward.outputs, backward.outputs = outputs[:count], outputs[count:]

    prices = {x: estimates.to_keep(x) + estimates.to_copy(x) for x in forward.old}
    prices |= {x: 1.0 for x in forward.stepped if x.serial > forward.since and x.inputs}
    prices |= dict.fromkeys(forward.slices, 0.0)
    undos = _cheap_undos(forward, backward)
    for i, each in undos.items():
        prices[forward.old[i]] = prices[forward.new[i]] = _price(each)
    kept = choose_kept(forward.outputs, backward.outputs, forward.since, prices)

    # The way back may carry a value too, from its last state. Then the new state is at hand, and
    # the old one is had by undoing the step's writes, or else is kept.
    retraced: dict[int, Undo] = {}
    for i, (old, new) in enumerate(zip(forward.old, forward.new, strict=True)):
        if i in undos and (old in kept or new in kept):
            retraced[i] = undos[i]
        elif old in kept and new in kept and new.inputs and new not in forward.stepped:
            retraced[i] = Undo([old], lambda _, log: next(log))
    at_hand = {x for i in retraced for x in (forward.old[i], forward.new[i])}
    stacked = [x for x in kept if x not in at_hand] + [x for u in retraced.values() for x in u.log]
    if forward.length is None:
        stacked.insert(0, (forward.slices or forward.old)[0])

    stacked = list(dict.fromkeys(stacked))
    count = len(forward.stepped)
    sequences = dict(zip(forward.slices, forward.sequences, strict=True))
    fresh = [x for x in stacked if x not in sequences]
    forward.stepped += fresh
    last, stacks, _ = forward.close()
    sequences |= zip(fresh, stacks[count:], strict=True)

    of_cotangents = backward.sequences, backward.slices
    backward.sequences, backward.slices = [], []
    known = {x: backward.slice(sequences[x]) for x in stacked}
    backward.sequences += of_cotangents[0]
    backward.slices += of_cotangents[1]
    earlier = []
    for i, each in retraced.items():
        later = backward.carry(last[i])
        earlier.append(each.restore(later, iter([known[x] for x in each.log])))
        known = {forward.new[i]: later, forward.old[i]: earlier[-1]} | known
    backward.outputs = substitute(backward.outputs, known)
    backward.new += earlier
    return backward.close()


def _cheap_undos(forward: OpenLoop, backward: OpenLoop) -> dict[int, Undo]:
    """Return, by their numbers, how to undo a step's few writes to large carried arrays."""
    read = set(postorder(backward.outputs, forward.since))
    undos = {}
    for i, (old, new) in enumerate(zip(forward.old, forward.new, strict=True)):
        is_large = estimates.elements(old.shape) > SMALL_SHARE
        each = undo(old, new) if is_large and old in read else None
        if each and SMALL_SHARE * _price(each) <= estimates.to_keep(old):
            undos[i] = each
    return undos


def _price(undoing: Undo) -> float:
    return sum(estimates.to_keep(x) + estimates.to_copy(x) + 2 for x in undoing.log)
