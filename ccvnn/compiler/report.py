"""Describing a program to its user."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

from ccvnn import primitives as p
from ccvnn.compiler.program import (
    Branch,
    Form,
    Generated,
    HostCall,
    Instruction,
    Item,
    Program,
    Repeat,
    inner,
)

MACHINE_CODE = "machine code"


def describe(program: Program) -> str:
    """Return the program's steps, with their kernels, and its memory."""
    memory = (
        f"memory: {program.arena_bytes:,} bytes of arena, {program.scratch_bytes:,} of scratch "
        f"per thread, {program.constant_bytes:,} of constants"
    )
    if program.stacks:
        memory += f", and {program.stacks} stacks that grow with the steps of a loop"
    return "\n".join([*_lines(program.steps), memory])


def title(step: Item) -> str:
    """Return a step in a few words."""
    if isinstance(step, Instruction):
        return kernel_name(step)
    if isinstance(step, HostCall):
        return f"call to NumPy: {step.name}"
    if isinstance(step, Generated):
        return MACHINE_CODE
    if isinstance(step, Branch):
        return f"one of {len(step.bodies)} branches"
    if isinstance(step, Repeat):
        return "loop of unknown length" if step.length is None else f"loop of {step.length:,} steps"
    if step.rows == 1:
        return "region, untiled"
    words = f"region of {step.rows:,} rows, in tiles of {step.tile:,}"
    words += ", rows in the vector lanes" * step.rows_in_lanes
    return words + f", in {step.parts} parts" * (step.parts > 1)


def kernel_name(instruction: Instruction) -> str:
    """Return what an instruction is called in reports. Fused statements are in parentheses."""
    form, op = instruction.form, instruction.op
    if len(instruction.statements) > 1:
        return f"({_counted(each.op.name for each in instruction.statements)})"
    if form is Form.MAP:
        return op.name
    return str(form) if op in (p.copy, p.product_plus) else f"{form} {op.name}"


def _counted(names: Iterable[str]) -> str:
    return ", ".join(f"{name} x{n}" if n > 1 else name for name, n in Counter(names).items())


def _lines(items: Iterable[Item]) -> Iterator[str]:
    for kind, group in itertools.groupby(items, type):
        if kind is Instruction:
            yield _counted(kernel_name(x) for x in group if isinstance(x, Instruction))
            continue
        for step in group:
            assert not isinstance(step, Instruction)
            yield title(step) + ":" * (not isinstance(step, HostCall))
            if isinstance(step, Branch):
                for i, body in enumerate(step.bodies):
                    yield f"  {i}:"
                    yield from (f"    {line}" for line in _lines(body))
            elif not isinstance(step, HostCall):
                yield from (f"  {line}" for line in _lines(inner(step)))
