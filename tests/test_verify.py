"""The verifier of programs, which every test runs, notices each kind of fault."""

import numpy as np
import pytest

from ccvnn.compiler.program import Instruction, Space, count_uses
from ccvnn.compiler.verify import verify
from tests.test_compiler import program_of


def smoothed(x):
    a, b = np.sin(x), np.cos(x)
    return a[1:, 1:] + b[:-1, :-1]


def first_region(program):
    region = program.steps[0]
    assert region.tile < region.rows
    assert isinstance(region.instructions[0], Instruction)
    return region


def change_result(program, **changes):
    instructions = first_region(program).instructions
    result, *inputs = instructions[0].operands
    instructions[0] = instructions[0]._replace(operands=(result._replace(**changes), *inputs))


def share_a_place(program):
    a, b = (x for x in count_uses(program.steps) if x.space is Space.ARENA)
    b.place = a.place


def read_a_neighbour(program):
    instructions = first_region(program).instructions
    result = instructions[0].operands[0]
    instructions.append(Instruction.copy(result, result._replace(offset=result.step), 0))


FAULTS = {
    "leaves its buffer": lambda program: change_result(program, offset=8),
    "a result is not made": lambda program: change_result(program, dtype=np.dtype(np.float32)),
    "holds nothing": lambda program: program.steps.pop(0),
    "share a place": share_a_place,
    "touches what another writes": read_a_neighbour,
    "every tile writes the same": lambda program: change_result(program, step=0),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_found(message):
    program = program_of(smoothed, np.ones((400, 400)))
    verify(program)
    FAULTS[message](program)
    with pytest.raises(AssertionError, match=message):
        verify(program)
