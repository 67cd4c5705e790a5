import numpy as np
import pytest

import ccvnn
from ccvnn.trace.tree import flatten, unflatten
from tests.checks import check_values
from tests.science import examples

every_function = pytest.mark.parametrize(
    ("function", "args"), [pytest.param(*each, id=each[0].__name__) for each in examples().items()]
)


@every_function
def test_value(function, args):
    check_values(function, *args, slack=10)


@every_function
def test_both_modes_against_differences_in_numpy(function, args):
    first, *rest = args
    leaves, structure = flatten(first)
    rng = np.random.default_rng(0)
    direction = [rng.normal(size=x.shape) for x in leaves]

    def moved(step):
        pairs = zip(leaves, direction, strict=True)
        return function(unflatten(structure, [x + step * d for x, d in pairs]), *rest)

    @ccvnn.jit
    def forward(first, *rest):
        tangent = unflatten(structure, direction)
        return ccvnn.jvp(lambda x: function(x, *rest), (first,), (tangent,))[1]

    gradient = flatten(ccvnn.grad(function)(*args))[0]
    reverse = sum(np.vdot(g, d) for g, d in zip(gradient, direction, strict=True))
    expected = (moved(1e-6) - moved(-1e-6)) / 2e-6
    np.testing.assert_allclose([forward(*args), reverse], expected, rtol=1e-6)
