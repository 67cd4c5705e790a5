"""vmap, jacobian, hessian, stop_gradient and custom_vjp, alone and nested."""

import itertools
import pickle
from functools import partial

import numpy as np
import pytest

import ccvnn
from tests.cases.elementwise import scaled_sine
from tests.checks import assert_same

A = np.random.default_rng(0).normal(size=(3, 4))


def along_ones(f):
    return lambda x: ccvnn.jvp(f, (x,), (np.ones_like(x),))[1]


def pulled_ones(f):
    def slope(x):
        y, pullback = ccvnn.vjp(f, x)
        return pullback(np.ones_like(y))[0]

    return slope


# Each keeps an element-wise function of a vector element-wise, and differentiates so many times.
NESTED = {
    "jit": (ccvnn.jit, 0),
    "vmap": (lambda f: lambda x: ccvnn.vmap(f)(x[:, None])[:, 0], 0),
    "grad": (lambda f: ccvnn.grad(lambda x: f(x).sum()), 1),
    "jvp": (along_ones, 1),
    "vjp": (pulled_ones, 1),
    "jacobian": (lambda f: lambda x: np.diag(ccvnn.jacobian(f)(x)), 1),
}


@pytest.mark.parametrize("f", [np.sin, lambda x: scaled_sine(x, 1.0)], ids=["plain", "custom"])
@pytest.mark.parametrize(("inner", "outer"), list(itertools.product(NESTED, repeat=2)))
def test_nesting_in_any_order(f, inner, outer):
    order = 0
    for transform, times in (NESTED[inner], NESTED[outer], NESTED[inner]):
        f, order = transform(f), order + times
    assert_same(f(A[0]), np.sin(A[0] + order * np.pi / 2))


def test_vmap_axes_follow_the_containers():
    def f(p, x, scale):
        return {"y": p["w"] * x * scale, "same": p["b"], "constant": 1.0}

    mapped = ccvnn.vmap(f, ({"w": 1, "b": None}, None), {"y": -1, "same": None, "constant": 0})
    result = mapped({"w": A, "b": 2.0}, A[:, 0], scale=A[0])
    assert_same(result, [A * A[:, :1] * A[0], 2.0, np.ones(4)])


def test_vmap_within_vmap_sees_the_outer_example():
    table = ccvnn.vmap(lambda a: ccvnn.vmap(lambda b: a * b + a)(A[1]))(A[0])
    assert_same(table, np.outer(A[0], A[1] + 1))


@pytest.mark.parametrize("size", [0, 1])
def test_vmap_over_few_examples(size):
    assert_same(
        ccvnn.vmap(lambda a: np.sort(a @ A.T)[1:])(A[:size]), np.sort(A[:size] @ A.T)[:, 1:]
    )
    assert_same(ccvnn.vmap(lambda: 1.0, axis_size=size)(), np.ones(size))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"in_axes": (0, 1)}, r"3 for in_axes\[0\], 4 for in_axes\[1\]"),
        ({"in_axes": (0,)}, "in_axes should hold"),
        ({"in_axes": 2}, r"not an axis of float64\[3, 4\]"),
        ({"in_axes": None}, "has none"),
        ({"out_axes": None}, "differs between the examples"),
    ],
)
def test_vmap_errors(options, message):
    with pytest.raises(ValueError, match=message):
        ccvnn.vmap(np.add, **options)(A, A)


def test_vmap_refuses_draws_but_only_inside():
    rng = np.random.default_rng(0)
    with pytest.raises(TypeError, match="same numbers"):
        ccvnn.vmap(lambda x, rng: x + rng.normal(), (0, None))(A, rng)
    noisy = ccvnn.jit(lambda x, rng: ccvnn.vmap(np.sum)(x) + rng.normal(size=3))
    assert_same(noisy(A, rng), A.sum(1) + np.random.default_rng(0).normal(size=3))


@pytest.mark.parametrize("rows", [1, 3], ids=["reverse", "forward"])
def test_jacobian_of_containers(rows):
    def f(p, k):
        return {"y": A[:rows, :2] @ p["x"] * k, "z": np.tile(k, rows)}, "aux"

    x = np.array([1.0, 2.0])
    result, aux = ccvnn.jacobian(f, (0, 1), has_aux=True)({"x": x}, 3.0)
    assert aux == "aux"
    assert_same(result["y"][0]["x"], 3 * A[:rows, :2])
    assert_same(result["y"][1], A[:rows, :2] @ x)
    assert_same(result["z"], (np.zeros((rows, 2)), np.ones(rows)))


def test_hessian_blocks():
    blocks = ccvnn.hessian(lambda x, y: x @ A @ y + x @ x, (0, 1))(A[:, 0], A[0])
    assert_same(blocks, ((2 * np.eye(3), A), (A.T, np.zeros((4, 4)))))


def test_an_infinite_slope_stays_in_its_own_place():
    jacobian = ccvnn.jacobian(np.sqrt)(np.array([0.0, 4.0]))
    assert_same(np.diag(jacobian), np.array([np.inf, 0.25]))
    assert jacobian[1, 0] == 0 or np.isnan(jacobian[1, 0])


def test_stop_gradient():
    def f(x):
        return x * ccvnn.stop_gradient({"a": x**2})["a"]

    assert (f(3.0), ccvnn.grad(f)(3.0), ccvnn.hessian(f)(3.0)) == (27, 9, 0)
    assert ccvnn.jvp(f, (3.0,), (1.0,))[1] == 9


@partial(ccvnn.custom_vjp, nondiff_argnums=(0,))
def clip_gradient(limit, x):
    return x


clip_gradient.defvjp(lambda limit, x: (x, None), lambda limit, _, g: (np.clip(g, -limit, limit),))


def test_a_custom_rule_is_used_under_every_transform():
    def f(x):
        return 5 * clip_gradient(2, x)

    assert f(A) is not A
    assert_same(ccvnn.vmap(ccvnn.grad(f))(A[0]), np.full(4, 2.0))
    assert_same(ccvnn.grad(lambda x: ccvnn.vmap(f)(x).sum())(A[0]), np.full(4, 2.0))
    assert_same(ccvnn.jacobian(f)(A[0]), 2 * np.eye(4))
    assert ccvnn.grad(lambda x, limit: 5 * clip_gradient(limit, x))(1.0, 3.0) == 3


def test_a_custom_rule_with_containers_integers_and_plain_residuals():
    @ccvnn.custom_vjp
    def pick(p, i, scale=2.0):
        return {"value": p["x"][i] * scale, "index": i}

    def backward(saved, g):
        n, i = saved
        return {"x": (np.arange(n) == i) * g["value"] * 10, "unused": None}, None, None

    pick.defvjp(lambda p, i, scale: (pick(p, i, scale), (len(p["x"]), i)), backward)
    slopes = ccvnn.grad(lambda p: pick(p, i=1)["value"])({"x": A[0], "unused": 1.0})
    assert_same(slopes, [np.array([0.0, 10, 0, 0]), 0.0])


def scaling(k):
    f = ccvnn.custom_vjp(lambda x: k * x)
    f.defvjp(lambda x: (k * x, None), lambda _, g: (-k * g,))
    return f


def test_a_custom_rule_may_capture_what_is_not_differentiated():
    assert_same(ccvnn.vmap(lambda k: ccvnn.grad(scaling(k))(1.0))(A[0]), -A[0])
    assert_same(
        ccvnn.grad(lambda x: ccvnn.vmap(lambda k: scaling(k)(x))(A[0]).sum())(1.0), -A[0].sum()
    )
    assert ccvnn.grad(lambda x: scaling(ccvnn.stop_gradient(x))(x))(2.0) == -2
    for derivative in (ccvnn.grad, along_ones):
        with pytest.raises(TypeError, match="captured"):
            derivative(lambda k: scaling(k)(1.0))(2.0)


def test_a_changed_rule_is_noticed():
    f = scaling(2.0)
    slope = ccvnn.grad(f)
    assert slope(1.0) == -2
    f.defvjp(lambda x: (x, None), lambda _, g: (7 * g,))
    assert slope(1.0) == 7


def test_faulty_custom_rules():
    f = ccvnn.custom_vjp(lambda x: x.sum())
    with pytest.raises(TypeError, match="defvjp"):
        ccvnn.grad(f)(A)
    f.defvjp(lambda x: (x.sum(), None), lambda _, g: g)
    with pytest.raises(TypeError, match="tuple of 1 gradients"):
        ccvnn.grad(f)(A)
    f.defvjp(lambda x: (x.sum(), None), lambda _, g: (g,))
    with pytest.raises(ValueError, match=r"has shape \(\), but should have \(3, 4\)"):
        ccvnn.grad(f)(A)


@pytest.mark.parametrize("transform", [ccvnn.vmap, ccvnn.jacobian, ccvnn.hessian])
@pytest.mark.parametrize("f", [np.tanh, partial(clip_gradient, 0.5)])
def test_transforms_pickle(transform, f):
    assert_same(pickle.loads(pickle.dumps(transform(f)))(A[0]), transform(f)(A[0]))
