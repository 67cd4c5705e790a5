"""Writes mean what they mean in NumPy, or raise."""

import math
import random

import numpy
import pytest

import ccvnn
import ccvnn.numpy as np
from tests.checks import assert_same, check_derivatives, check_values


def random_key(rng, shape):
    def entry(n):
        if n and rng.random() < 0.45:
            return rng.randrange(-n, n)
        ends = [rng.choice([None, rng.randint(-n, n)]) for _ in range(2)]
        return slice(*ends, rng.choice([1, 1, 1, 2, 3, -1, -2]))

    key = [entry(n) for n in shape[: rng.randint(1, len(shape))]]
    if rng.random() < 0.1:
        key.insert(rng.randint(0, len(key)), None)
    return tuple(key)


def random_program(seed, reshapes):
    """Take views of an array and write through them, all at random."""

    def program(x, i):
        rng = random.Random(seed)
        arrays = [x.copy() if rng.random() < 0.7 else x * 1]
        items = [x[0, 0]]
        for _ in range(25):
            a = arrays[0] if rng.random() < 0.5 else rng.choice(arrays)
            key, value = random_key(rng, a.shape), rng.choice(items)
            match rng.randrange(12 if reshapes else 10):
                case 0 | 1:
                    (arrays if a[key].ndim else items).append(a[key])
                case 2:
                    arrays.append(rng.choice([a.T, np.flip(a, 0), a.copy(), a[None]]))
                case 3:
                    a[key] = value
                case 4 | 5:
                    a[key] += np.sin(np.flip(a[key]) + value)
                case 6:
                    items.append(np.sin(np.sum(a[key])))
                case 7:
                    a[key] = np.flip(a)[key]
                case 8 if len(a) > 1:
                    a[rng.choice([i, [0, -1, 0]])] *= np.cos(value)
                case 9 if len(a) > 1 and a.ndim > 1:
                    arrays.append(a[i])
                case 10:
                    arrays.append(rng.choice([a.ravel(), a.ravel("F"), a.flatten()]))
                case 11:
                    arrays.append(a.reshape(a.shape[::-1], order=rng.choice("CF")))
        return arrays, items

    return program


X = numpy.random.default_rng(0).normal(size=(9, 10))


@pytest.mark.parametrize("seed", range(60))
def test_random_writes_through_views(seed):
    check_values(random_program(seed, False), X, 1)


@pytest.mark.parametrize("seed", range(15))
def test_derivatives_of_random_writes(seed):
    program = random_program(seed, False)
    check_derivatives(lambda x, i: program(x, i[()]), X, numpy.int64(1), order=1)


@pytest.mark.parametrize("order", "CF")
def test_random_writes_through_reshapes_agree_or_raise(order):
    refusals = []
    for seed in range(50):
        try:
            check_values(random_program(seed, True), numpy.array(X, order=order), 1)
        except ValueError as error:
            refusals.append(str(error))
    assert all("might or might not share" in message for message in refusals)
    assert len(refusals) < 40


def test_a_diagonal_is_a_read_only_view():
    def f(x):
        a = x * 1
        views = np.diag(a), np.einsum("ii->i", a)
        a[1, 1] = 7
        return views

    check_values(f, X[:3, :3])
    with pytest.raises(ValueError, match="read-only"):
        ccvnn.jit(lambda x: np.diag(x * 1).fill(0))(X)


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T[1], np.ravel, np.asarray])
def test_arguments_cannot_be_written_to(view):
    with pytest.raises(ValueError, match=r"cannot write to its arguments(.|\n)*fill\(0\)"):
        ccvnn.jit(lambda x: view(x).fill(0))(X)


def test_in_place_arithmetic_keeps_the_dtype():
    def f(x):
        y = x.astype("f4")
        y += x
        counts = np.zeros(3, int)
        counts[0] = 10 * x[0, 0]
        return y, counts

    check_values(f, X)
    with pytest.raises(TypeError, match="float64 into one of int64"):
        ccvnn.jit(lambda x: np.zeros(10, int).__iadd__(x[0]))(X)


def recurrence(x):
    y = np.zeros(x.shape)
    for i in range(1, len(x)):
        y[i] = 0.5 * y[i - 1] + x[i]
        y[i, 0] = 0
    return np.sum(y**2)


@pytest.mark.parametrize("transform", [ccvnn.jit, ccvnn.grad])
@pytest.mark.parametrize("width", [1, 5])
def test_filling_in_a_loop_does_linear_work(transform, width):
    def work(n):
        regions = transform(recurrence).program(numpy.ones((n, width))).regions
        return sum(
            math.prod(each.operands[0].shape) * region.rows / region.tile
            for region in regions
            for each in region.instructions
        )

    assert work(160) < 4.5 * work(40)


def test_outside_a_trace_it_is_numpy():
    assert np.sum is numpy.sum
    assert np.linalg is numpy.linalg
    assert type(np.zeros(2)) is numpy.ndarray
    assert np.asarray(X) is X


def test_allocated_arrays_still_serve_as_masks_sizes_and_conditions():
    def f(x):
        sizes = np.array([2, 3]) * 2
        block = x[: sizes[0], : int(sizes.max()) - 2]
        if np.ones(3).sum() > 2:
            block = block[~np.eye(4, dtype=bool)]
        picked = x[np.where(np.linspace(0, 1, 9) > 0.4)]
        return block, picked, np.unique(sizes), numpy.arange(9)[sizes], np.array(["a"]).size

    check_values(f, X)


def test_arrays_and_their_kin():
    def f(x):
        y = np.array(x[0], ndmin=2)
        same, other = np.asarray(y), np.array(y)
        y[0, 0] = 5
        made = np.full((2, 10), x[1]), np.zeros_like(X, "f4"), np.copy(X), np.diag([x[0, 0], 2])
        for each in made:
            each[1, 1] = x[2, 2]
        return same, other, made, np.array([x[0], x[1] * 2], "f4"), np.ascontiguousarray(x.T)

    check_values(f, X)


def test_views_and_allocations_without_axes():
    def f(x):
        y, total = x.copy(), np.zeros(())
        item, view, squeezed, alias = y[0, 0], y[0, 0, ...], y[1:2, :1].squeeze(), total
        y[0, 0] = 5
        squeezed += 1
        total += item
        return y, item, view, alias, np.isscalar(item)

    check_values(f, X)


def test_joining_by_index():
    check_values(lambda x: (np.r_[0, x[0].astype("f4"), [1.5]], np.c_[x[:, 0], x], np.r_[:3]), X)


def test_a_captured_array_is_never_detached_from_its_writes():
    def f(x):
        np.asarray(X)[0] = x[1]

    with pytest.raises(TypeError, match="plain NumPy array"):
        ccvnn.jit(f)(X)
    assert_same(X, numpy.random.default_rng(0).normal(size=(9, 10)))


@pytest.mark.parametrize("ufunc", [np.maximum, np.multiply, np.minimum])
def test_at_reaches_an_allocated_array(ufunc):
    def f(x):
        y = np.array([1.0, 2.0, 5.0])
        ufunc.at(y, [0, 0, 2], np.full(3, 3.0))
        return y * x, np.array([1.0, 2.0, 5.0]) * x

    check_values(f, 2.0)


@pytest.mark.parametrize("view", [numpy.asarray, lambda y: np.rollaxis(y, 1)[0]])
def test_a_plain_view_never_misses_a_write(view):
    def f(x, keep):
        y = np.zeros((2, 2))
        z = view(y) if keep else view(y).copy()
        y[0] = x
        return y + z

    compiled = ccvnn.jit(f, static_argnums=1)
    assert_same(compiled(2.0, False), f(2.0, False))
    with pytest.raises(ValueError, match="would not see the write"):
        compiled(2.0, True)


def test_an_array_made_from_a_scalar_changes_in_place():
    def f(x):
        total = alias = np.array(x[0])
        total += x[1]
        return alias

    check_values(f, numpy.array([1.0, 2.0]))


@pytest.mark.parametrize("name", ["sum", "mean", "std", "median", "max", "argmin", "any", "cumsum"])
def test_reductions_look_inside_lists(name):
    def f(x):
        reduce = getattr(np, name)
        return reduce([x[0], x[1], 2]), reduce((x, x**2), axis=0), reduce([x[0] > 0, x[1] > 0])

    check_values(f, numpy.array([1.0, 3.0]))
    check_derivatives(f, numpy.array([1.5, 3.0]), order=1)
