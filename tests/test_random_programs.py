"""A quick run of the random programs. ``python -m tests.random_programs`` makes long ones."""

import numpy as np
import pytest

from tests.random_programs import Verdict, check, random_program
from tests.random_programs.program import FAULTY, Program

BATCH = 25


@pytest.mark.kernels
@pytest.mark.parametrize("first", range(0, 300, BATCH))
def test_random_programs_agree_with_numpy(first):
    verdicts = [check(random_program(seed)) for seed in range(first, first + BATCH)]
    assert verdicts.count(Verdict.UNSETTLED) <= 3


@pytest.mark.parametrize(
    ("ours", "numpys", "message"),
    [
        ("x", "x + 1e-3", "is off by"),
        ("x.astype(np.float32)", "x", "the results are"),
        ("x", "x * np.arange(2)[stray]", "IndexError was not raised"),
    ],
)
def test_a_difference_is_noticed(ours, numpys, message):
    result = f"{numpys} if hasattr(np, 'bias') else {ours}"  # only the oracle has that
    program = Program(
        seed=0,
        source=f"def program(x, stray, factor): return ({result},)",
        arguments=[np.ones(3), *FAULTY],
        dtypes=[np.float64],
        has_float32=False,
        has_derivatives=False,
    )
    with pytest.raises(AssertionError, match=message):
        check(program)


@pytest.mark.parametrize("seed", [101009])
def test_programs_that_once_failed(seed):
    assert check(random_program(seed)) is not Verdict.UNSETTLED
