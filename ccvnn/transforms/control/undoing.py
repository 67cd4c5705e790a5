"""Taking back writes: an array's old value, from its new one and a log of what was overwritten."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ccvnn import primitives as p
from ccvnn.graph import Node, next_serial
from ccvnn.primitives import OpenLoop


class Undo(NamedTuple):
    """`restore` takes a changed array and values equal to the `log`, and returns it as it was."""

    log: list[Node]
    restore: Callable[[Node, Iterator[Node]], Node]


def undo(old: Node, new: Node) -> Undo | None:
    """Say how to get `old` back, if `new` is made of it by writes to some of its places."""
    steps = []
    while new is not old:
        if new.serial < old.serial or (found := _last_write(new)) is None:
            return None
        new, step = found
        steps.append(step)

    def restore(x: Node, log: Iterator[Node]) -> Node:
        for step in steps:
            x = step.restore(x, log)
        return x

    return Undo([x for step in steps for x in step.log], restore)


def _last_write(node: Node) -> tuple[Node, Undo] | None:
    """Return the array that a node is a change of, and how to take that one change back."""
    if not node.inputs:
        return None
    table = node.inputs[0]
    if node.op in (p.alias, p.copy, p.reshape, p.transpose):
        is_view = node.op.form == "view"
        return table, Undo([], lambda x, _: node.op.transpose(node, x, 0) if is_view else x)
    if node.op is p.put:
        indices = node.inputs[2]
        log = [p.gather(table, indices, *node.params), indices]
    elif node.op is p.assemble and node.op.updates(node):
        log = [p.crop(table, window) for window in node.params.windows[1:]]
    elif node.op is p.result and isinstance(table.op, p.Switch):
        return _through_switch(table, *node.params)
    elif node.op is p.result and isinstance(table.op, p.Loop):
        return _through_loop(table, *node.params)
    else:
        return None
    return table, Undo(log, lambda x, saved: node.on((x, *[next(saved) for _ in log])))


def _through_switch(node: Node, i: int) -> tuple[Node, Undo] | None:
    index, *operands = node.inputs
    spec = node.op.specs(node)[i]
    for table in dict.fromkeys(x for x in operands if x.spec == spec):
        since = next_serial()
        undos = [undo(table, f(*operands)[i]) for f in node.params.branches]
        if all(undos):
            return table, _by_branch(index, list(filter(None, undos)), since)
    return None


def _by_branch(index: Node, undos: list[Undo], since: int) -> Undo:
    slots, places = shared_slots(index, [each.log for each in undos], since)

    def restore(x: Node, log: Iterator[Node]) -> Node:
        chooser, *saved = (next(log) for _ in (index, *slots))
        since = next_serial()
        pairs = zip(undos, places, strict=True)
        branches = [[each.restore(x, (saved[i] for i in own))] for each, own in pairs]
        return p.branch(chooser, branches, since)[0]

    return Undo([index, *slots], restore)


def _through_loop(node: Node, i: int) -> tuple[Node, Undo] | None:
    # The log of a loop of unknown length would be a stack, and no stack can hold another.
    if i >= node.params.carried or node.params.length is None:
        return None
    loop = node.op.open(node)
    if (step := undo(loop.old[i], loop.new[i])) is None:
        return None
    count = len(loop.stepped)
    loop.stepped += step.log

    def restore(x: Node, log: Iterator[Node]) -> Node:
        stacks = [next(log) for _ in step.log]
        back = OpenLoop(loop.length, not loop.reverse)
        back.new.append(step.restore(back.carry(x), map(back.slice, stacks)))
        return back.close().carried[0]

    return loop.first[i], Undo(loop.close().stepped[count:], restore)


def shared_slots(
    index: Node, branches: Sequence[Sequence[Node]], since: int
) -> tuple[list[Node], list[list[int]]]:
    """Return the results of a switch between open branches that give different sorts of values,
    and the places of each branch's values among them. Values of one spec share a place."""
    likes: list[Node] = []
    places: list[list[int]] = []
    for values in branches:
        own: dict[int, None] = {}
        for x in values:
            free = (i for i, like in enumerate(likes) if like.spec == x.spec and i not in own)
            if (place := next(free, len(likes))) == len(likes):
                likes.append(x)
            own[place] = None
        places.append(list(own))
    rows = [dict(zip(*pair, strict=True)) for pair in zip(places, branches, strict=True)]
    filled = [[row.get(i) or p.full(x.shape, 0, x) for i, x in enumerate(likes)] for row in rows]
    return (p.branch(index, filled, since) if likes else []), places
