"""Keep one arm of a branch from making the others copy a table.

A branch works in place only if all its arms can. One that cannot, such as one that shifts the whole
table now and then, is given a buffer of its own and copies its result back. That is one more pass
for an arm that makes one anyway, and none for those that only write a few places.
"""

from collections.abc import Collection, Iterator

from ccvnn.compiler.in_place.merging import SMALL_BYTES, Merger, is_local, merge_copies, rename
from ccvnn.compiler.program import Array, Branch, Buffer, Space, Step, count_uses
from ccvnn.compiler.step_list import StepList
from ccvnn.compiler.target import Target


def stage_arms(
    steps: list[Step], carried: Collection[Buffer], outside: set[Buffer], target: Target
) -> None:
    """Rearrange the branches in a loop's body. The new buffers join those `outside` of merging."""
    branches = list(_branches(steps))
    uses = count_uses(steps if branches else ())
    # Each arm with the buffers that other steps name too, which are its operands and its results.
    arms = [
        [
            (body, {x for x, count in count_uses(body).items() if x in outside or count < uses[x]})
            for body in branch.bodies
        ]
        for branch in branches
    ]
    for each in arms:
        if all(x.size <= SMALL_BYTES for _, shared in each for x in shared):
            continue
        for body, shared in each:
            merge_copies(body, shared | outside)
        mergers = [Merger(body, shared) for body, shared in each]
        tables: dict[Buffer, Buffer] = {}  # for each result that some arm makes in place
        for merger, (_, shared) in zip(mergers, each, strict=True):
            for table, result in merger.copies:
                is_free = table in carried or is_local(table, outside)
                is_passed = {table, result} <= shared and table.size > SMALL_BYTES
                if is_free and is_passed and merger.can_follow(table, result):
                    tables.setdefault(result, table)
        for merger, (body, _) in zip(mergers, each, strict=True):
            for result in [x for x in tables if not merger.can_follow(tables[x], x)]:
                outside.add(_copy_back(body, merger.writes[result][0].array, target))


def _branches(steps: list[Step]) -> Iterator[Branch]:
    """Yield the branches among some steps, each after those within it."""
    for step in steps:
        if isinstance(step, Branch):
            for body in step.bodies:
                yield from _branches(body)
            yield step


def _copy_back(body: list[Step], written: Array, target: Target) -> Buffer:
    """Have some steps write to a new buffer, which is returned, and then copy all of that."""
    result, itemsize = written.buffer, written.dtype.itemsize
    own = Array(
        Buffer(Space.ARENA, result.size), 0, written.dtype, (result.size // itemsize,), (itemsize,)
    )
    rename(body, {result: own.buffer})
    ending = StepList(target)
    ending.copy(own._replace(buffer=result), own)
    body += ending.list
    return own.buffer
