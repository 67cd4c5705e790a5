"""Compare a compiled program with the oracle."""

import enum

import numpy as np

import ccvnn
from tests.random_programs.oracle import Oracle
from tests.random_programs.program import REPAIRS
from tests.random_programs.statements import random_program

FAULTS = (IndexError, np.linalg.LinAlgError)


class Verdict(enum.Enum):
    AGREED = "agreed"
    RAISED = "raised as NumPy does"
    UNSETTLED = "left to rounding"  # chaotic, or a decision was too close to call


def function_and_arguments(seed):
    """Return a function to compile and its arguments. Some raise one of `FAULTS` when they run."""
    program = random_program(seed)
    return program.function(ccvnn, np), program.arguments


def check(program):
    """Return the verdict on a program, or raise if ccvnn gets it wrong."""
    compiled = ccvnn.jit(program.function(ccvnn, np))
    try:
        expected = _expect(program, program.arguments, Oracle())
    except FAULTS as fault:
        return _check_fault(program, compiled, type(fault))
    return _compare(program, program.arguments, compiled(*program.arguments), expected)


def _check_fault(program, compiled, fault):
    """A fault need not be raised if its value is never used, so that any repair would serve."""
    first, second = ([*program.arguments[:-2], *repair] for repair in REPAIRS)
    expected = _expect(program, first, Oracle())
    try:
        actual = compiled(*program.arguments)
    except fault:
        verdict = _compare(program, first, compiled(*first), expected)  # it must still work
        return Verdict.RAISED if verdict is Verdict.AGREED else verdict
    if _errors(_expect(program, second, Oracle()), expected).max() > _tolerance(program):
        raise AssertionError(f"{fault.__name__} was not raised")
    return _compare(program, first, actual, expected)


def _compare(program, arguments, actual, expected):
    types = [(x.shape, x.dtype) for x in actual]
    wanted = [(x.shape, dtype) for x, dtype in zip(expected, program.dtypes, strict=True)]
    if types != wanted:
        raise AssertionError(f"the results are {types}, not {wanted}")
    errors = _errors(actual, expected)
    if errors.max() <= _tolerance(program):
        return Verdict.AGREED
    is_wrong = errors > _tolerance(program) + 10 * _doubts(program, arguments, expected)
    if not is_wrong.any():
        return Verdict.UNSETTLED
    i = np.argmax(is_wrong)
    raise AssertionError(f"result {i} is off by {errors[i]:.1e}\n{actual[i]}\n{expected[i]}")


def _doubts(program, arguments, expected):
    """Return how far each of the oracle's results moves with a little noise and another step."""
    rng, noise = np.random.default_rng(0), 1e-6 if program.has_float32 else 1e-12

    def shaken(x):
        return x + noise * rng.standard_normal(x.shape) if x.dtype.kind == "f" else x

    runs = [
        _expect(program, [*map(shaken, arguments[:-2]), *arguments[-2:]], oracle)
        for oracle in [Oracle(5e-4, 10 * noise), Oracle(7e-4, -10 * noise)]
    ]
    return np.max([_errors(results, expected) for results in runs], axis=0)


def _expect(program, arguments, oracle):
    widened = [x.astype(float) if x.dtype.kind == "f" else x for x in arguments]
    with np.errstate(all="ignore"):
        return program.function(oracle, oracle)(*widened)


def _tolerance(program):
    if program.has_float32:
        return 1e-4
    return 1e-7 if program.has_derivatives else 1e-11


def _errors(actual, expected):
    """Return the largest error of each result, on the scale of its values or of the inputs."""
    errors = []
    with np.errstate(all="ignore"):
        for a, e in zip(actual, expected, strict=True):
            a, e = np.asarray(a, float), np.asarray(e, float)
            errors.append(np.max(np.abs(a - e), initial=0) / np.max(np.abs(e), initial=1))
    return np.nan_to_num(errors, nan=np.inf, posinf=np.inf)
