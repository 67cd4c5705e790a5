"""Write new values straight over the inputs that they replace, where nobody could tell."""

from ccvnn.compiler.in_place.merging import Merger
from ccvnn.compiler.program import Array, Instruction, Program, Region, cycles_of

LONGEST_COMMIT = 200_000_000  # cycles during which Ctrl-C may go unheard

Pairs = list[tuple[Array, Array]]  # an old value and the new one that replaces it


def write_in_place(program: Program, pairs: Pairs) -> Pairs:
    """Move a program's new values into its inputs, and return the pairs that still need a copy.

    Only what is written after the last instruction that can fail may move. The program's commit
    then starts at the first such write.
    """
    program.commit = len(program.steps)
    if not pairs:
        return pairs
    safe = _safe_from(program)
    merger = Merger(program.steps, [x.buffer for pair in pairs for x in pair])
    left: Pairs = []
    committing: set[int] = set()  # the identities of regions
    for old, new in pairs:
        places = [x.place for x in merger.writes[new.buffer]]
        is_safe = all(x.order >= safe.get(id(x.region), x.order + 1) for x in places)
        is_possible = is_safe and old.strides == new.strides
        if is_possible and merger.merge(old.buffer, new.buffer, into=old.buffer):
            committing.update(id(x.place.region) for x in merger.changes(old.buffer))
        else:
            left.append((old, new))
    merger.finish()
    steps = enumerate(program.steps)
    program.commit = next((i for i, step in steps if id(step) in committing), len(program.steps))
    return left


def _safe_from(program: Program) -> dict[int, int]:
    """Return, by the identity of each last region, its first instruction that may commit."""
    safe: dict[int, int] = {}
    cycles = 0.0
    for step in reversed(program.steps):
        cycles += cycles_of([step])
        if not isinstance(step, Region) or step.repeats or cycles > LONGEST_COMMIT:
            break
        each = enumerate(step.instructions)
        failing = [i for i, x in each if isinstance(x, Instruction) and x.may_fail]
        if not failing or step.tile >= step.rows:
            safe[id(step)] = failing[-1] + 1 if failing else 0
        if failing:
            break
    return safe
