"""What a traced mask selects gives NumPy's answer, or raises."""

import numpy as np
import pytest

import ccvnn
from tests.cases.table import assigned
from tests.checks import assert_same, check_batched, check_derivatives, check_values

EXAMPLES = np.random.default_rng(0).normal(size=(3, 5, 3))
X = EXAMPLES[0]


def scaled(x):
    y = x.copy()
    y[y > 0] *= x[0, 0]
    y[y[:, 1] < 0] += x[1]
    return y


def piecewise(x):
    y, inside = np.zeros_like(x), x > 0
    y[inside] = x[0, 1] * np.sqrt(x[inside]) + np.log(x[x > 0])
    y[~inside] = np.ones(1) / (1 - x[~inside])
    return y


def a_copy(x):
    y, inside = x.copy(), x > 0
    picked = alias = y[inside]
    picked *= 3
    y[:] = 1
    inside[:] = True
    return y, alias.sum()


USES = {
    "in place": scaled,
    "piecewise": piecewise,
    "a copy": a_copy,
    "cast": lambda x: assigned(np.zeros_like(x, int), x > 0, 5 * x[x > 0]),
    "totals": lambda x: (np.sum(np.log(x[x > 0])), x[x > 0].prod(), x[x > 9].sum()),
    "moments": lambda x: (x[x > 0].mean(), np.std(np.log(x[x > 0]), ddof=1), x[x > 0].var()),
    "tests": lambda x: ((x[x > 0] < 0).any(), np.all(x[x > 0] > 0)),
    "rows": lambda x: (x[x[:, 0] > -0.6].mean(0), np.sin(x[x[:, 0] > -0.6].sum(-1)).mean()),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_values_and_transforms(use):
    check_values(use, X)
    check_values(use, X.astype(np.float32))
    check_derivatives(use, X)
    check_batched(use, [[x] for x in EXAMPLES])


def test_what_is_not_selected_adds_no_nan():
    gradient = ccvnn.grad(lambda k, x: np.sum(k * np.sqrt(x[x > 0])), (0, 1))
    assert_same(gradient(2.0, np.array([-9.0, 0, 4])), (2.0, np.array([0, 0, 0.5])))


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x[x > 0],
        lambda x: len(x[x > 0]),
        lambda x: x[x > 0].size,
        lambda x: x[x > 0][0],
        lambda x: x[x > 0].max(),
        lambda x: np.cumsum(x[x > 0]),
        lambda x: x[x > 0] @ x[x > 0],
        lambda x: (x[x > 0] + x.ravel()).sum(),
        lambda x: (x[x[:, 0] > 0] * x[:, 0][x[:, 0] > 0]).sum(),
        lambda x: x[:, x[0] > 0].sum(),
        lambda x: assigned(x, x > 0, x[0]),
        lambda x: assigned(x, 0, x[x > 0]),
    ],
)
def test_what_needs_the_length_is_refused(use):
    with pytest.raises(TypeError, match=r"depends on the data.*np\.where"):
        ccvnn.jit(use)(X)


@pytest.mark.parametrize(
    "use", [lambda x: assigned(x, x > 0, x[x < 0]), lambda x: (x[x > 0] * x[x < 0]).sum()]
)
def test_different_masks_raise(use):
    with pytest.raises(ValueError, match="masks are equal"):
        ccvnn.jit(use)(np.array([1.0, -1.0]))
