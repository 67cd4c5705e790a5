"""The kernels that this machine runs, and which of them an instruction gets."""

import functools
import importlib
import os
from typing import Any, NamedTuple

import numpy as np

from ccvnn.compiler.program import Chaining, Instruction
from ccvnn.cpu import _chains, _machine
from ccvnn.graph import Op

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
chaining = Chaining(
    frozenset([*_chains.operations, *_build.functions]), _chains.max_operands, _chains.max_members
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
    if instruction.members:
        return _chain(
            instruction.params,
            dtypes,
            max(x.dtype.itemsize for m in instruction.members for x in m.operands),
        )
    return _choose(instruction.form, instruction.kernel, dtypes)


@functools.lru_cache(1024)
def _chain(members: tuple[Any, ...], dtypes: tuple[np.dtype[Any], ...], size: int) -> Choice:
    functions = {name: pair[size == 8] for name, pair in _build.functions.items()}
    links = _chains.assemble(members, tuple([each.kind == "b" for each in dtypes]), functions)
    kernel, short = _build.chain_kernels[size]
    return Choice(kernel, 0, 0, len(dtypes), links, short, vector_bytes // size)


@functools.cache
def _choose(form: str, name: str, dtypes: tuple[np.dtype[Any], ...]) -> Choice:
    result, *inputs = dtypes
    real = inputs[0] in (np.float32, np.float64)
    if form == "contract":
        loop, lanes = (
            _machine.borrow_loop(np.matmul, (result,) * 3),
            vector_bytes // result.itemsize,
        )
        small = _build.real_kernels["small contract"]
        return Choice(_build.real_kernels[name], *loop, short_kernel=small, lanes=lanes)
    if name in ("gather", "put", "ensure"):
        return Choice(_build.universal_kernels[name])
    if form == "map":
        if name in ("copy", "fill"):
            return Choice(_build.universal_kernels[name])
        if size := chaining.width(name, dtypes):
            return _chain(((name, 0, tuple(range(1, len(dtypes)))),), dtypes, size)
        if name in _build.universal_kernels:
            return Choice(_build.universal_kernels[name], repeating=0)
        if real and name in _build.real_kernels:
            return Choice(_build.real_kernels[name], repeating=1)
    elif real and f"{form} {name}" in _build.real_kernels:
        return Choice(_build.real_kernels[f"{form} {name}"])
    signature = (*inputs, result) if form == "map" else (result,) * 3
    if not isinstance(reference := Op.registry[name].reference, np.ufunc):
        raise TypeError(f"{name} cannot be compiled for {inputs[0]}")
    loop = _machine.borrow_loop(reference, signature)
    return Choice(_build.borrowing_kernels[form], *loop)
