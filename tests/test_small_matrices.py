"""Small matrices do without a call to NumPy, but keep its values and its errors."""

import numpy as np
import pytest

import ccvnn
from ccvnn import primitives as p
from tests.checks import assert_same

pytestmark = pytest.mark.kernels


def solve(a):
    return np.linalg.solve(a, a[..., ::-1, :1] ** 2)


FUNCTIONS = {"solve": solve} | {
    name: getattr(np.linalg, name) for name in ("inv", "det", "slogdet", "cholesky")
}


def refuse(*args):
    raise AssertionError("NumPy was called")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_need_no_call(name, dtype, monkeypatch):
    monkeypatch.setattr(getattr(p, name), "function", refuse)
    rng = np.random.default_rng(0)
    for shape in [(1, 1), (2, 2), (7, 3, 3), (2, 1, 3, 5, 5), (8, 8), (0, 2, 2)]:
        a = rng.normal(size=shape) + 5 * np.eye(shape[-1])[rng.permutation(shape[-1])]
        a = (a @ a.mT if name == "cholesky" else a).astype(dtype)
        for each in (a, a.mT):
            assert_same(
                ccvnn.jit(lambda a: FUNCTIONS[name](a))(each), FUNCTIONS[name](each), slack=100
            )


@pytest.mark.parametrize("name", FUNCTIONS)
def test_doubtful_matrices_get_numpys_answer_or_error(name):
    function, compiled = FUNCTIONS[name], ccvnn.jit(lambda a: FUNCTIONS[name](a))
    eye, counting = np.eye(3), np.arange(1.0, 10).reshape(3, 3)
    special = [np.diag([1, x, 1]) for x in (0, -1, np.nan, np.inf, 1e-300)]
    for a in (counting, counting / 10, 0 * eye, 1e100 * eye, 1e-200 * eye, *special):
        stack = np.stack([eye, a])
        try:
            with np.errstate(all="ignore"):
                expected = function(stack)
        except np.linalg.LinAlgError as error:
            with pytest.raises(np.linalg.LinAlgError, match=str(error)):
                compiled(stack)
        else:
            assert_same(compiled(stack), expected)


def test_a_stack_with_gaps():
    a = np.random.default_rng(0).normal(size=(4, 5, 2, 2))[:, :3]
    assert_same(ccvnn.jit(lambda a: np.linalg.inv(a))(a), np.linalg.inv(a))
