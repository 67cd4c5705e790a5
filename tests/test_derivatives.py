"""grad, jvp and vjp as users call them. tests/test_cases.py checks each op's derivative."""

import numpy as np
import pytest

import ccvnn
from ccvnn import grad, jit, jvp, value_and_grad, vjp
from tests.checks import assert_same

X = np.array([0.5, 1.0, 2.0])


def test_containers_argnums_and_aux():
    def f(p, x, label):
        return np.sum(p["a"] * x ** p["b"][0]), {"label": label, "x": x}

    (value, aux), (dp, dx) = value_and_grad(f, (0, 1), has_aux=True)({"a": 3.0, "b": [2.0]}, X, "!")
    assert_same((value, aux["x"], dx), (3 * np.sum(X**2), X, 6 * X))
    assert_same(dp, {"a": np.sum(X**2), "b": [np.sum(3 * X**2 * np.log(X))]})
    assert aux["label"] == "!"


def test_gradients_keep_their_arguments_dtypes():
    gradients = grad(lambda a, b, c: np.sum(a * b), (0, 1, 2))(X.astype("float32"), X, X[:2])
    assert_same(gradients, (X.astype("float32"), X, np.zeros(2)))


def by_jvp(f):
    return lambda x: jvp(f, (x,), (1.0,))[1]


def by_vjp(f):
    return lambda x: vjp(f, x)[1](1.0)[0]


@pytest.mark.parametrize(
    "transforms", [(grad,) * 5, (by_jvp,) * 5, (grad, by_jvp, by_vjp, by_jvp, grad)]
)
@pytest.mark.parametrize("between", [lambda f: f, jit])
def test_any_order(transforms, between):
    def f(x):
        return np.sin(2 * x)

    for transform in transforms:
        f = between(transform(f))
    assert f(0.3) == pytest.approx(32 * np.cos(0.6))


def test_nested_derivatives_are_not_confused():
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(2.0) == 1
    assert by_jvp(lambda x: x * by_jvp(lambda y: x * y)(x))(2.0) == 4
    assert jit(lambda x: grad(lambda a, b: a * b * x)(x, x))(3.0) == 9


def test_dicts_match_by_key():
    def f(p):
        return {"sum": p["a"] + 2 * p["b"], "n": 1}

    _, tangent = jvp(f, ({"a": 1.0, "b": 1.0},), ({"b": 10.0, "a": 1.0},))
    assert tangent["sum"] == 21


def test_a_pullback_is_unmoved_by_later_changes():
    x, k = X.copy(), X.copy()
    value, pullback = vjp(lambda x: k * x * x, x)
    x[:], k[:], value[:] = 0, 0, 0
    assert_same(pullback(np.ones(3)), (2 * X * X,))


def test_a_bare_transform_takes_integers_as_python_does():
    def f(x, n):
        for _ in range(n):
            x = x * x
        return x

    assert [grad(f)(2.0, n) for n in (1, 2)] == [4, 32]


def test_a_bare_transform_in_a_loop_traces_once():
    traces = []

    def f(x):
        traces.append(1)
        return x * x

    assert [grad(f)(x) for x in (1.0, 2.0)] == [2, 4]
    assert len(traces) == 1


@pytest.mark.parametrize("shape", [(1,), (1, 1)])
def test_one_number_with_axes_has_a_gradient(shape):
    value, gradient = value_and_grad(lambda x: (x @ x).reshape(shape))(X)
    assert_same((value, gradient), (np.full(shape, X @ X), 2 * X))


def test_an_array_without_axes_is_still_an_array():
    slope = grad(lambda x: x * (2 if isinstance(x, np.ndarray) else 3))
    assert (slope(np.array(1.0)), slope(1.0)) == (2, 3)


def test_ties_share_the_gradient():
    assert_same(grad(np.max)(np.array([1.0, 3, 3])), np.array([0, 0.5, 0.5]))
    assert grad(lambda x: np.maximum(x, x))(1.0) == 1
    assert grad(ccvnn.ops.relu)(0.0) == 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: grad(np.sin)(X), TypeError, r"one floating-point number.*float64\[3\]"),
        (lambda: grad(lambda p: p["n"] * 1.0)({"n": 1}), TypeError, r"\['n'\] is int64"),
        (lambda: grad(np.sum, 1)(X), TypeError, "argnums=1"),
        (lambda: grad(np.sum, has_aux=True)(X), TypeError, r"\(value, aux\)"),
        (lambda: grad(3), TypeError, "needs a function"),
        (lambda: jvp(np.sin, X, X), TypeError, "as tuples"),
        (lambda: jvp(np.sin, (X,), (X[:2],)), ValueError, r"tangents\[0\] has shape \(2,\)"),
        (lambda: jvp(np.add, (X, X), (X,)), ValueError, "tangents should hold"),
        (lambda: vjp(np.sin, X)[1](1.0), ValueError, "has shape"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_running_logaddexp_in_float16():
    slope = grad(lambda x: np.logaddexp.accumulate(x).sum())
    assert_same(slope(np.ones(3, np.float16)), np.float16([11 / 6, 5 / 6, 1 / 3]))
