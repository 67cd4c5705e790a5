"""The commands, on every kind of array. NumPy and SciPy give the expected values."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from scipy import special

import ccvnn
from ccvnn import ops
from tests.checks import assert_same, check_derivatives

pytestmark = pytest.mark.kernels

UFUNCS = {
    ops.add: np.add,
    ops.multiply: np.multiply,
    ops.divide: np.divide,
    ops.power: np.power,
    ops.reciprocal: np.reciprocal,
    ops.exp: np.exp,
    ops.log: np.log,
    ops.sqrt: np.sqrt,
    ops.sin: np.sin,
    ops.cos: np.cos,
    ops.abs: np.abs,
}
ACTIVATIONS = {
    ops.relu: lambda x: np.maximum(x, 0),
    ops.leaky_relu: lambda x: np.maximum(x, 0.01 * x),
    ops.sigmoid: special.expit,
    ops.log_sigmoid: special.log_expit,
    ops.softplus: lambda x: np.logaddexp(0, x),
    ops.swish: lambda x: x * special.expit(x),
    ops.gelu: lambda x: x * special.ndtr(x),
    functools.partial(ops.gelu, approximate=True): (
        lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))
    ),
    ops.softmax: lambda x: special.softmax(x, -1),
    functools.partial(ops.log_softmax, axis=0): lambda x: special.log_softmax(x, 0),
    ops.logsumexp: special.logsumexp,
    functools.partial(ops.logsumexp, axis=1): lambda x: special.logsumexp(x, 1),
}
DTYPES = st.sampled_from(["f4", "f4", "f8", "f8", "f2", "i1", "u1", "i2", "i4", "i8", "u8", "?"])
SHAPES = {"max_dims": 5, "min_side": 0, "max_side": 4}


@st.composite
def arrays(draw, shape, dtypes=DTYPES):
    """Values from 1 to 4, under any order of axes, steps, alignment and byte order."""
    dtype = np.dtype(draw(dtypes)).newbyteorder(draw(st.sampled_from("===S")))
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, -1, 2, -3, 0])) for _ in shape]
    full = [shape[axis] * abs(steps[axis]) if steps[axis] else 1 for axis in order]
    offset = draw(st.sampled_from([0, 0, 0, 1]))
    memory = np.empty(offset + int(np.prod(full)) * dtype.itemsize, np.uint8)
    base = np.ndarray(full, dtype, memory, offset)
    base[...] = np.random.default_rng(draw(st.integers(0, 99))).uniform(1, 4, full)
    view = base.transpose(np.argsort(order))[(*[slice(None, None, s or 1) for s in steps], ...)]
    return np.broadcast_to(view, shape)


@st.composite
def broadcastable(draw, count, dtypes=DTYPES):
    shapes = draw(hnp.mutually_broadcastable_shapes(num_shapes=count, **SHAPES)).input_shapes
    long = draw(st.sampled_from([1, 1, 5, 11, 16]))  # to reach either side of a vector's length
    return [
        draw(
            arrays(
                tuple(n * long if n == 3 and i == len(s) - 1 else n for i, n in enumerate(s)),
                dtypes,
            )
        )
        for s in shapes
    ]


@settings(max_examples=400)
@given(st.sampled_from(list(UFUNCS)), st.data())
def test_any_layout_and_dtype(command, data):
    inputs = data.draw(broadcastable(UFUNCS[command].nin))
    assert_same(command(*inputs), UFUNCS[command](*inputs))


def expressions():
    """Functions of three arrays, built from ufuncs that keep values in a tame range."""
    leaves = st.sampled_from([0, 1, 2]).map(lambda i: lambda xs: xs[i])
    unary = st.sampled_from(
        [np.sin, np.tanh, np.abs, np.square, lambda x: x * 2, lambda x: x + 0.5]
    )
    binary = st.sampled_from([np.add, np.multiply, np.maximum, np.minimum, np.hypot])

    def extend(inner):
        return st.one_of(
            st.builds(lambda f, a: lambda xs: f(a(xs)), unary, inner),
            st.builds(lambda f, a, b: lambda xs: f(a(xs), b(xs)), binary, inner, inner),
            st.builds(lambda a, b: lambda xs: np.where(xs[0] > 2, a(xs), b(xs)), inner, inner),
        )

    return st.recursive(leaves, extend, max_leaves=5)


@settings(max_examples=200)
@given(expressions(), broadcastable(3, st.sampled_from(["f4", "f8", "i2", "i8"])))
def test_random_expressions(expression, inputs):
    single = any(x.itemsize < 8 for x in inputs)
    actual, expected = ccvnn.jit(expression)(inputs), expression(inputs)
    assert actual.dtype == expected.dtype.newbyteorder("=")
    np.testing.assert_allclose(
        actual, expected, rtol=1e-4 if single else 1e-11, atol=1e-4 * single + 1e-11
    )


@settings(max_examples=300)
@given(st.sampled_from([ops.add, ops.multiply, ops.divide, ops.sin]), st.data())
def test_out_may_overlap_in_any_way(command, data):
    memory = np.random.default_rng(0).uniform(1, 2, 300)
    n = data.draw(st.sampled_from([1, 7, 64, 100]))

    def view():
        step = data.draw(st.sampled_from([1, 1, -1, 2]))
        return memory[data.draw(st.sampled_from([0, 0, 1, 50, 100])) :][::step][:n]

    count = {ops.sin: 1, ops.divide: 2}.get(command, 3)
    out, *inputs = (view() for _ in range(count + 1))
    expected = command(*[x.copy() for x in inputs])
    assert command(*inputs, out=out) is out
    np.testing.assert_array_equal(out, expected)


def test_out_converts_and_broadcasts_as_a_ufuncs_does():
    out = np.zeros((2, 3), ">f4")
    ops.add([1.0, 2, 3], 1, out=out)
    np.testing.assert_array_equal(out, [[2, 3, 4]] * 2)
    assert_same(ccvnn.jit(lambda x: ops.exp(x, out=np.zeros_like(x)))(out), np.exp(out))


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.zeros(2), ValueError, "broadcast"),
        (np.zeros(1), ValueError, r"out has shape \(1,\)"),
        (np.zeros(3, int), TypeError, "Cannot cast"),
        (np.broadcast_to(0.0, 3), ValueError, "read-only"),
        ([0, 0, 0], TypeError, "must be a NumPy array"),
    ],
)
def test_a_bad_out_is_left_alone(out, error, message):
    with pytest.raises(error, match=message):
        ops.exp(np.ones(3), out=out)
    assert not np.any(out)


@settings(max_examples=100)
@given(st.sampled_from(list(UFUNCS)), st.booleans(), st.data())
def test_backward(command, has_g, data):
    inputs = data.draw(broadcastable(UFUNCS[command].nin, st.just("f8")))
    shape = np.broadcast_shapes(*[x.shape for x in inputs])
    g = data.draw(arrays(shape, st.just("f8"))) if has_g else None
    gradients = command.backward(g, *inputs)
    assert [x.shape for x in gradients] == [x.shape for x in inputs]
    for i, gradient in enumerate(gradients):
        direction = np.random.default_rng(i).random(gradient.shape)
        ends = [
            UFUNCS[command](*inputs[:i], inputs[i] + step * direction, *inputs[i + 1 :])
            for step in (1e-6, -1e-6)
        ]
        expected = np.sum((ends[0] - ends[1]) / 2e-6 * (1 if g is None else g))
        assert np.sum(gradient * direction) == pytest.approx(expected, rel=1e-5, abs=1e-5)


def test_backward_gives_a_gradient_for_each_array():
    x = np.array([0, 1, 2], "float32")
    assert_same(ops.power.backward(None, x, 2), (2 * x,))
    assert_same(
        ops.multiply.backward(None, x, 2.0, x + 1, x), (2 * x * (x + 1), 2 * x * x, 2 * x * (x + 1))
    )
    assert_same(ops.sin.backward([1, 2], np.array([0, 0])), (np.array([1.0, 2]),))
    assert_same(ops.logsumexp.backward(None, x, 0), (special.softmax(x),))


def test_gradients_at_the_edges():
    zero = np.zeros(1)
    assert ops.abs.backward(None, zero)[0] == 0
    assert ops.power.backward(None, zero, 0.0)[0] == 0
    assert_same(ops.power.backward(None, zero, zero + 2), (zero, zero))
    x = np.array([-2.0, -1, 0, 1, 2])
    assert_same(ops.clip.backward(None, x, -1, 1), (np.array([0.0, 1, 1, 1, 0]),))
    assert_same(ops.clip.backward(None, x, max=0), (np.array([1.0, 1, 1, 0, 0]),))


@pytest.mark.parametrize("bounds", [(0, 1), (0, None), (None, 1), (None, None), (np.zeros(4), 1.0)])
def test_clip(bounds):
    x = np.array([-1, 0.5, 2, np.nan], "float32")
    assert_same(ops.clip(x, *bounds), np.clip(x, *bounds))
    assert_same(ops.clip(np.arange(-2, 2), *bounds), np.clip(np.arange(-2, 2), *bounds))


def test_errors():
    with pytest.raises(ValueError, match="min <= max"):
        ops.clip(np.ones(3), 2, 1)
    with pytest.raises(ValueError, match="negative integer powers"):
        ops.power(np.arange(3), -1)
    with pytest.raises(TypeError, match="at least one"):
        ops.add()


def test_any_rank():
    x = np.arange(16.0).reshape((1,) * 30 + (2, 2) + (1,) * 30 + (2, 2))
    np.testing.assert_array_equal(ops.add(x, x.T[..., :1, :1], 1), x + x.T[..., :1, :1] + 1)


@pytest.mark.parametrize("ours", ACTIVATIONS)
def test_activations(ours):
    x = np.random.default_rng(0).uniform(-6, 6, (5, 19))
    for dtype in ("float16", "float32", "float64"):
        assert_same(
            ours(x.astype(dtype)), ACTIVATIONS[ours](x.astype(dtype).astype(float)).astype(dtype)
        )
    check_derivatives(ours, x)
    extreme = np.array([[-1e4, 0, 1e4], [1e4, 1e4, -1e4]])
    assert_same(ours(extreme), ACTIVATIONS[ours](extreme))
    assert np.isfinite(ccvnn.grad(lambda x: ours(x).sum())(extreme)).all()


def test_the_softmax_family_at_infinities():
    x = np.array([[-np.inf, 0], [-np.inf, -np.inf], [np.inf, 0]])
    np.testing.assert_array_equal(ops.logsumexp(x, 1), [0, -np.inf, np.inf])
    np.testing.assert_array_equal(ops.softmax(x[0]), [0, 1])
    np.testing.assert_array_equal(ccvnn.grad(ops.logsumexp)(x[0]), [0, 1])
    assert ops.logsumexp(np.zeros(0)) == -np.inf


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("function", [np.add, np.subtract, np.multiply, np.divide, np.maximum])
def test_one_op_on_long_rows_gives_numpys_bits(function, dtype):
    x, y = np.random.default_rng(0).standard_normal((2, 3, 1501)).astype(dtype)
    for args in [(x, y), (x, y[:, :1]), (x[:, :1], y), (x[0, 1:], y[0, 0]), (x[:, 3:], y[0, 3:])]:
        np.testing.assert_array_equal(ccvnn.jit(function)(*args), function(*args), strict=True)
    np.testing.assert_array_equal(ccvnn.jit(np.abs)(x), np.abs(x), strict=True)
