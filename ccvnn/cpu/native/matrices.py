"""Solves and determinants of tiny matrices, written out in registers.

This is the elimination of `cpu/_matrices.pyx`, with selects for its swaps. It gives up where that
does, and the call to NumPy then gives the answer or the error.
"""

import functools
import itertools
import math

import numpy as np

from ccvnn.compiler.program import Array, HostCall, Instruction, Step
from ccvnn.cpu._matrices import largest_size, smallest_pivot
from ccvnn.cpu.native.ir import Function, Value, literal
from ccvnn.cpu.native.registers import Piece, Registers

LARGEST = 4
MOST_ELEMENTS = 24  # on the right side
TASKS = ("cofactors", "det", "inv", "slogdet", "solve")

Matrix = list[list[Value]]


def is_tiny(item: Step | Instruction) -> bool:
    """Say whether a step is a call that `eliminate` can stand in for."""
    if not isinstance(item, HostCall) or item.name not in TASKS:
        return False
    b = item.arguments[-1]
    return (
        len(b.shape) == 2 and 0 < b.shape[0] <= LARGEST and 0 < math.prod(b.shape) <= MOST_ELEMENTS
    )


def elements(array: Array) -> list[Piece]:
    """Return the elements of a matrix row by row, or a scalar's one."""
    points = itertools.product(*map(range, array.shape))
    return [Piece.of(array, int(np.dot(point, array.strides))) for point in points]


def eliminate(f: Function, registers: Registers, call: HostCall) -> tuple[Value, list[Value]]:
    """Return whether the results can be trusted, and all their elements."""

    def read(array: Array) -> Matrix:
        values = [registers.read(piece) for piece in elements(array)]
        values = [x if x.element == "double" else f.convert("fpext", x, "double") for x in values]
        return [values[i : i + array.shape[1]] for i in range(0, len(values), array.shape[1])]

    a = read(call.arguments[0])
    n = len(a)
    if call.name == "solve":
        right = read(call.arguments[1])
    else:
        columns = 0 if call.name in ("det", "slogdet") else n
        right = [[_number(i == j) for j in range(columns)] for i in range(n)]

    size = _sum_of_sizes(f, list(itertools.chain(*a)))
    conditions = [
        _is_less(f, _number(1 / largest_size), size),
        _is_less(f, size, _number(largest_size)),
    ]
    rows, determinant = _triangular(f, [x + y for x, y in zip(a, right, strict=True)])
    least = f.binary("fmul", size, _number(smallest_pivot))
    conditions += [_is_less(f, least, f.intrinsic("fabs", rows[i][i])) for i in range(n)]

    if call.name == "det":
        results = [determinant]
    elif call.name == "slogdet":
        sign = f.intrinsic("copysign", _number(1), determinant)
        results = [sign, f.pure_call("log", f.intrinsic("fabs", determinant))]
    else:
        solution = _substituted(f, rows)
        results = list(itertools.chain(*solution))
        if call.name == "cofactors":
            results = [f.binary("fmul", row[j], determinant) for j in range(n) for row in solution]
        conditions.append(_is_less(f, _sum_of_sizes(f, results), _number(np.inf)))
    if call.results[0].dtype == np.float32:
        results = [f.convert("fptrunc", x, "float") for x in results]
    return functools.reduce(functools.partial(f.binary, "and"), conditions), results


def _triangular(f: Function, rows: Matrix) -> tuple[Matrix, Value]:
    """Clear what lies below the diagonal, with partial pivoting. Return the determinant too."""
    determinant = _number(1)
    for k in range(len(rows)):
        for i in range(k + 1, len(rows)):
            swaps = _is_less(f, *[f.intrinsic("fabs", rows[each][k]) for each in (k, i)])
            determinant = f.select(swaps, f.compute(f"fneg {determinant}", "double"), determinant)
            for j in range(k, len(rows[k])):
                x, y = rows[k][j], rows[i][j]
                rows[k][j], rows[i][j] = f.select(swaps, y, x), f.select(swaps, x, y)
        determinant = f.binary("fmul", determinant, rows[k][k])
        for row in rows[k + 1 :]:
            factor = f.binary("fdiv", row[k], rows[k][k])
            for j in range(k + 1, len(row)):
                row[j] = _less_product(f, row[j], factor, rows[k][j])
    return rows, determinant


def _substituted(f: Function, rows: Matrix) -> Matrix:
    n = len(rows)
    solution = [row[n:] for row in rows]
    for i in reversed(range(n)):
        for column, x in enumerate(solution[i]):
            for j in range(i + 1, n):
                x = _less_product(f, x, rows[i][j], solution[j][column])
            solution[i][column] = f.binary("fdiv", x, rows[i][i])
    return solution


def _number(x: float) -> Value:
    return literal("double", [x])


def _is_less(f: Function, a: Value, b: Value) -> Value:
    return f.compare("fcmp olt", a, b)


def _less_product(f: Function, x: Value, a: Value, b: Value) -> Value:
    return f.intrinsic("fmuladd", f.compute(f"fneg {a}", "double"), b, x)


def _sum_of_sizes(f: Function, values: list[Value]) -> Value:
    sizes = [f.intrinsic("fabs", x) for x in values]
    return functools.reduce(functools.partial(f.binary, "fadd"), sizes)
