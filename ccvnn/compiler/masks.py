"""Dropping the masks that are known to be all true, above all from backward loops.

A mask may be so from the start. More often it fills up: nothing flows into a loop's last state,
or only into one cell of a grid, and a few steps later everything does. Those steps then become a
short loop of their own, and the others run without masks.
"""

from collections.abc import Sequence

from ccvnn import primitives as p
from ccvnn.compiler.truths import Steps, Truth, Truths, is_same, is_uniform
from ccvnn.graph import Node, postorder, rebuild, substitute, updated
from ccvnn.primitives import OpenLoop, Parts, estimates

MOST_STEPS = 256  # that are followed to see whether the masks settle,
MOST_ELEMENTS = 1 << 26  # and of the masks in all those steps
SHORT_SHARE = 4  # the loop is at least this many times longer than those steps
LEAST_SAVING = 20_000  # cycles, to be worth compiling a body twice,
LEAST_SHARE = 0.05  # and as a part of the loop's time


def drop_known_masks(outputs: Sequence[Node], since: int) -> list[Node]:
    """Return the outputs, with constants for the booleans that are all true or all false."""
    return _folded(outputs, Truths(outputs, {}, since), {}, since, splits=True)


def _folded(
    outputs: Sequence[Node], truths: Truths, given: dict[Node, Node], since: int, *, splits: bool
) -> list[Node]:
    def fold(node: Node, inputs: tuple[Node, ...]) -> Node | list[Node]:
        if splits and isinstance(node.op, p.Loop) and _has_masks(node):
            return _leaner(updated(node, inputs), Steps(node, [truths[x] for x in node.inputs]))
        return updated(node, inputs)

    nodes = postorder(outputs, since)
    read = {*outputs, *(x for node in nodes for x in node.inputs)}
    known = [x for x in read if x.dtype == bool and is_uniform(truths[x]) and not _is_constant(x)]
    constants = {
        x: p.full(x.shape, bool(truths[x] > 0), x) for x in sorted(known, key=lambda x: x.serial)
    }
    return rebuild(outputs, fold, given | constants, since)


def _is_constant(node: Node) -> bool:
    return p.scalar_value(node.inputs[0] if node.op is p.broadcast else node) is not None


def _has_masks(node: Node) -> bool:
    inputs = node.inputs[1:] if node.params.is_while else node.inputs
    return any(x.dtype == bool for x in inputs)


def _leaner(node: Node, steps: Steps) -> list[Node]:
    """Return the results of a loop, computed with fewer masks."""
    first, sequences, whole = node.op.inputs_of(node, node.inputs)
    length, reverse, always = node.params.length, node.params.reverse, steps.always()
    count, settled = _settling(node, steps)
    if not count or not _is_worth_splitting(node, steps, always, settled):
        last, stepped, sums = _run(node, length, Parts(first, sequences, whole), steps, always)
        return [*last, *stepped, *sums]

    early, late = p.Span(0, 1, count), p.Span(count, 1, length - count)
    if reverse:
        early, late = early._replace(start=length - count), late._replace(start=0)

    def part(span: p.Span, first: list[Node], state: list[Truth]) -> Parts:
        cropped = [p.crop(x, p.along(x.shape, 0, span)) for x in sequences]
        return _run(node, span.length, Parts(first, cropped, whole), steps, state)

    head = part(early, first, always)
    tail = part(late, head.carried, settled)
    pieces = zip(*[x.stepped for x in ((tail, head) if reverse else (head, tail))], strict=True)
    stepped = [p.assemble.concatenate(pair, 0) for pair in pieces]
    return [*tail.carried, *stepped, *map(p.plus, head.whole, tail.whole)]


def _settling(node: Node, steps: Steps) -> tuple[int, list[Truth]]:
    """Return after how many steps what is known of the state stops changing, or else 0, and it."""
    state, length = steps.first, node.params.length
    if isinstance(length, int):
        size = 1 + sum(
            estimates.elements(x.shape) for x in node.inputs[: len(state)] if x.dtype == bool
        )
        for count in range(min(MOST_STEPS, length // SHORT_SHARE, MOST_ELEMENTS // size) + 1):
            if is_same(state, later := steps.after(state)):
                return count, state
            state = later
    return 0, state


def _is_worth_splitting(
    node: Node, steps: Steps, always: list[Truth], settled: list[Truth]
) -> bool:
    body = node.params.body
    before, after = (
        Truths(body.outputs, dict(zip(body.inputs, [*state, *steps.others], strict=True)))
        for state in (always, settled)
    )
    # A mask costs about as much to keep up as to apply.
    saving = sum(
        2 * estimates.to_compute(x)
        for x in postorder(body.outputs)
        if x.op is p.where and after[x.inputs[0]].all() and not before[x.inputs[0]].all()
    )
    stepped = node.op.results_of(node, body.outputs).stepped
    saving -= sum(estimates.to_keep(x) for x in stepped if x.dtype != bool)  # to join the two parts
    is_noticeable = saving >= LEAST_SHARE * estimates.to_run(body)
    return is_noticeable and saving * node.params.length >= LEAST_SAVING


def _run(node: Node, length: int | None, inputs: Parts, steps: Steps, state: list[Truth]) -> Parts:
    """Return the results of a loop's body over some steps, in all of which `state` holds."""
    loop = OpenLoop(length, node.params.reverse)
    arguments = [*map(loop.carry, inputs.carried), *map(loop.slice, inputs.stepped), *inputs.whole]
    outputs = node.params.body(*arguments)
    known = dict(zip(arguments, [*state, *steps.others], strict=True))
    truths = Truths(outputs, known, loop.since)
    # A mask that is known in full is the same in every step, so the first state can give it, once.
    masks = [x.inputs[0] for x in postorder(outputs, loop.since) if x.op is p.where]
    fixed = [x for x in masks if truths[x].shape and truths[x].all()]
    firsts = {old: x for old, x in zip(loop.old, loop.first, strict=True) if x.dtype == bool}
    given = dict(zip(fixed, substitute(fixed, firsts), strict=True))
    outputs = _folded(outputs, truths, given, loop.since, splits=False)
    loop.new, loop.stepped, loop.summed = node.op.results_of(node, outputs)
    for i, truth in enumerate(state):
        if truth.all():
            loop.new[i] = loop.old[i]
    return loop.close()
