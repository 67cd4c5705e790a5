"""The kernels that this machine runs, and which of them an instruction gets."""

import functools
import importlib
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ccvnn import primitives as p
from ccvnn.compiler.fusion import Fusing
from ccvnn.compiler.program import Form, Instruction
from ccvnn.cpu import _chains, _machine

INSTRUCTION_SETS = ("baseline", "avx2", "avx512")


def _instruction_set() -> str:
    limit = os.environ.get("CCVNN_ISA") or INSTRUCTION_SETS[-1]
    if limit not in INSTRUCTION_SETS:
        raise ValueError(f"CCVNN_ISA is {limit!r}; it must be one of {', '.join(INSTRUCTION_SETS)}")
    return _machine.instruction_sets()[: INSTRUCTION_SETS.index(limit) + 1][-1]


instruction_set = _instruction_set()
_build = importlib.import_module(f"ccvnn.cpu._{instruction_set}")
vector_bytes: int = _build.vector_bytes
STAGED: int = _build.universal_kernels["staged"]
CHAINED = frozenset([*_chains.operations, *_build.functions])  # the names of the ops


def _lane_bytes(op: p.Elementwise, dtypes: Sequence[np.dtype[Any]]) -> int | None:
    """Return the bytes in a lane of the chains that can hold an op: 0 for any, or None."""
    kinds = {each.char for each in dtypes} - {"?"}
    is_logical = op in (p.logical_and, p.logical_or, p.logical_not)
    if op.name not in CHAINED or len(kinds) > 1:
        return None
    if not kinds:
        return 0 if is_logical else None
    if is_logical or (op is p.cast and dtypes[1].kind != "b"):
        return None
    size = max(each.itemsize for each in dtypes)
    return size if kinds < {"f", "d"} or (op is p.where and size >= 4) else None


CHAINS = Fusing(
    lambda instruction: _lane_bytes(instruction.op, [x.dtype for x in instruction.operands]),
    _chains.max_operands,
    _chains.max_members,
)


class Choice(NamedTuple):
    """The addresses of a kernel, and of any ufunc loop that it calls."""

    kernel: int
    loop: int = 0
    loop_data: int = 0
    repeating: int | None = None  # if operands must be dense, how many may repeat a value instead
    links: bytearray | None = None
    short_kernel: int = 0  # one with less to set up, for rows of a vector or two
    lanes: int = 0


def choose(instruction: Instruction) -> Choice:
    """Return a kernel of ours if there is one, and otherwise one that borrows a ufunc's loop."""
    dtypes = tuple([operand.dtype for operand in instruction.operands])
    if len(instruction.statements) == 1:
        return _choose(instruction.form, instruction.op, dtypes)
    members = tuple([(x.op.name, x.result, x.inputs) for x in instruction.statements])
    size = max([x.itemsize for x in dtypes] + [x.dtype.itemsize for x in instruction.statements])
    return _chain(members, dtypes, size)


@functools.lru_cache(1024)
def _chain(members: tuple[Any, ...], dtypes: tuple[np.dtype[Any], ...], size: int) -> Choice:
    functions = {name: pair[size == 8] for name, pair in _build.functions.items()}
    links = _chains.assemble(members, tuple([each.kind == "b" for each in dtypes]), functions)
    kernel, short = _build.chain_kernels[size]
    return Choice(kernel, 0, 0, len(dtypes), links, short, vector_bytes // size)


@functools.cache
def _choose(form: Form, op: p.Elementwise, dtypes: tuple[np.dtype[Any], ...]) -> Choice:
    result, *inputs = dtypes
    name, real = op.name, inputs[0] in (np.float32, np.float64)
    if form is Form.CONTRACT:
        loop = _machine.borrow_loop(np.matmul, (result,) * 3)
        kernel, small = _build.real_kernels["contract"], _build.real_kernels["small contract"]
        return Choice(kernel, *loop, short_kernel=small, lanes=vector_bytes // result.itemsize)
    if op is p.copy:
        return Choice(_build.copying_kernels[form])
    if op is p.ensure:
        return Choice(_build.universal_kernels[name])
    if form is Form.MAP:
        if size := _lane_bytes(op, dtypes):
            return _chain(((name, 0, tuple(range(1, len(dtypes)))),), dtypes, size)
        if name in _build.universal_kernels:
            return Choice(_build.universal_kernels[name], repeating=0)
        if real and name in _build.real_kernels:
            return Choice(_build.real_kernels[name], repeating=1)
    elif real and f"{form} {name}" in _build.real_kernels:
        return Choice(_build.real_kernels[f"{form} {name}"])
    signature = (*inputs, result) if form is Form.MAP else (result,) * 3
    if not isinstance(op.reference, np.ufunc):
        raise TypeError(f"{name} cannot be compiled for {inputs[0]}")
    return Choice(_build.borrowing_kernels[form], *_machine.borrow_loop(op.reference, signature))
