import numpy as np
import pytest

from tests.cases import CASES
from tests.checks import check_batched, check_derivatives, check_values

pytestmark = pytest.mark.kernels
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@every_case
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_values(case, dtype):
    check_values(case.function, *case.arguments(dtype))


@every_case
def test_values_of_awkward_arrays(case):
    """Reversed, gapped, in Fortran order and read-only."""

    def awkward(x):
        if not np.ndim(x):
            return x
        view = np.flip(np.empty([2 * n for n in x.shape], x.dtype, order="F"))
        view = view[(slice(None, None, 2),) * x.ndim]
        view[...] = x
        view.flags.writeable = False
        return view

    check_values(case.function, *map(awkward, case.arguments("float64")))


@every_case
def test_derivatives(case):
    check_derivatives(case.function, *case.arguments("float64"))


@every_case
def test_batched_against_a_loop(case):
    check_batched(case.function, [case.arguments("float64", seed) for seed in range(3)])
