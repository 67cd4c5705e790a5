import numpy as np
import pytest

from tests.cases import CASES
from tests.cases.table import Real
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


def _special(x):
    rng = np.random.default_rng(x.size)
    specials = rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1], x.shape)
    return np.where(rng.random(x.shape) < 0.25, specials, x)


VARIANTS = {
    "float16": lambda x: x.astype(np.float16),
    "int8": lambda x: (3 * x).astype(np.int8),
    "bool": lambda x: x > 0.5,
    "special values": _special,
    "ties": np.round,
    "empty": lambda x: x[:0] if x.ndim else x,
}


@every_case
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_values_of_other_kinds(case):
    """Wherever NumPy has an answer."""
    for name, change in VARIANTS.items():
        pairs = zip(case.arguments("float64"), case.specs, strict=True)
        args = [change(x) if isinstance(spec, Real) else x for x, spec in pairs]
        try:
            case.function(*args)
        except (TypeError, ValueError, IndexError, ZeroDivisionError):
            continue
        if name not in case.skips:
            check_values(case.function, *args)
