"""Writes into an array: they give NumPy's values, and cost what they write."""

import math

import numpy as np
import pytest

import ccvnn
from ccvnn.compiler.program import Instruction, Repeat, walk
from ccvnn.trace import Variable
from tests.cases.table import added_at, assigned
from tests.checks import assert_same
from tests.test_compiler import program_of


def written(steps):
    """Return how many elements each instruction writes, in one tile."""
    instructions = [x for x in walk(steps) if isinstance(x, Instruction)]
    return [math.prod(x.operands[0].shape) for x in instructions]


def from_the_last(buffer, i, x):
    return assigned(buffer, i, np.tanh(buffer[i - 1]) * x)


STEPS = {
    "a row": lambda buffer, i, x: assigned(buffer, i, x * x),
    "an element": lambda buffer, i, x: assigned(buffer, (i, i % 3), x[0] * x[1]),
    "from the last": from_the_last,
    "from a fixed row": lambda buffer, i, x: assigned(buffer, i, buffer[0]),
    "part of a row": lambda buffer, i, x: assigned(buffer, np.s_[i, 1:], buffer[i - 1, :2] * x[0]),
    "two rows": lambda buffer, i, x: assigned(buffer, np.stack([i, i // 2]), x * x),
    "add.at": lambda buffer, i, x: added_at(buffer, np.stack([i, i // 2]), x * x),
    "a window": lambda buffer, i, x: assigned(buffer, np.s_[2:4, :2], buffer[3:5, 1:] * x[:2]),
}


def filled(step, loop):
    def scanned(buffer, xs):
        pairs = np.arange(len(xs)), xs
        return ccvnn.scan(lambda buffer, pair: (step(buffer, *pair), None), buffer, pairs)[0]

    def repeated(buffer, xs):
        def body(state):
            return state[0] + 1, step(state[1], state[0], xs[state[0]])

        return ccvnn.while_loop(lambda state: state[0] < len(xs), body, (0, buffer))[1]

    def unrolled(buffer, xs):
        for i, x in enumerate(xs):
            buffer = step(buffer, np.int64(i), x)
        return buffer

    return {"scan": scanned, "while_loop": repeated, "unrolled": unrolled}[loop]


def with_gradients(function):
    return ccvnn.value_and_grad(lambda *args: np.sum(function(*args) ** 2), (0, 1))


@pytest.mark.parametrize("loop", ["scan", "while_loop"])
@pytest.mark.parametrize("name", STEPS)
def test_a_step_costs_what_it_writes(name, loop):
    function, args = with_gradients(filled(STEPS[name], loop)), [np.ones((5000, 3))] * 2
    program = program_of(function, *args)
    loops = [x for x in walk(program.steps) if isinstance(x, Repeat)]
    assert max(n for each in loops for n in written(each.body)) <= 6
    assert program.arena_bytes < 12 * args[0].nbytes

    args = np.random.default_rng(0).normal(size=(2, 40, 3))
    assert_same(function(*args), with_gradients(filled(STEPS[name], "unrolled"))(*args), slack=100)
    assert_same(
        ccvnn.jit(filled(STEPS[name], loop))(*args),
        filled(STEPS[name], "unrolled")(*args),
        slack=100,
    )


@pytest.mark.parametrize(
    "key", [lambda i: np.ix_([i, i + 7], [i, i + 7]), lambda i: np.s_[i : i + 2, i : i + 2]]
)
def test_unrolled_assembly_passes_over_the_matrix_a_fixed_number_of_times(key):
    def energy(parts):
        matrix = np.zeros_like(parts, shape=(60, 60))
        for i, part in enumerate(parts):
            matrix[key(i)] += part
        return np.sum(matrix**2)

    def passes(count):
        program = program_of(ccvnn.value_and_grad(energy), np.ones((count, 2, 2)))
        return sum(n > 400 for n in written(program.steps))

    assert passes(40) == passes(10)


def random_writes(seed, n):
    def function(a, b, at):
        rng, arrays, seen = np.random.default_rng(seed), [a * 2, b.copy()], []

        def key():
            i, j = rng.integers(n - 2, size=2)
            keys = [at[i], at[i : i + 2], (at[i], at[j]), np.s_[:, at[i]], np.s_[i, :], np.s_[:, j]]
            keys += [np.s_[i : i + 2, j : j + 2], np.s_[at[i], 1:], np.s_[1:], np.s_[:-1]]
            keys += [np.s_[None, ..., 1::2, at[j]]]
            return keys[rng.integers(len(keys))]

        for _ in range(8):
            x, y = (arrays[i] for i in rng.integers(2, size=2))
            x, there = x.T if rng.random() < 0.2 else x, key()
            match rng.integers(6):
                case 0:
                    x[there] = y[there]
                case 1:
                    x[there] += np.sin(y[there])
                case 2:
                    np.add.at(x, there, np.mean(y[key()]))
                case 3:
                    seen.append(y[there].copy())
                case 4:
                    x[there] = y[::-1][there] * 0.5
                case 5:
                    arrays[rng.integers(2)] = np.cos(x) + y
        return *arrays, sum((np.sum(x * arrays[0][0, 0]) for x in seen), a[0, 0])

    return function


@pytest.mark.parametrize("seed", range(12))
def test_random_writes(seed):
    rng, n = np.random.default_rng(seed), (5, 12, 150)[seed % 3]
    function, at = random_writes(seed, n), rng.integers(-3, 3, n)
    a, b, towards = rng.normal(size=(3, n, n))

    def looped(a, b, at, scan=ccvnn.scan):
        def step(pair, _):
            *pair, total = function(*pair, at)
            return (*pair,), total

        return scan(step, (a, b), np.arange(3))

    def unrolled(step, pair, xs):
        totals = []
        for x in xs:
            pair, total = step(pair, x)
            totals.append(total)
        return pair, np.stack(totals)

    def loss(a):
        (x, y), totals = looped(a, a * a / 9, ccvnn.stop_gradient(a[0] * 0).astype(int) + at)
        return np.sum(x * y) + np.sum(totals)

    assert_same(ccvnn.jit(function)(a, b, at), function(a, b, at), slack=10**5)
    assert_same(ccvnn.jit(looped)(a, b, at), looped(a, b, at, unrolled), slack=10**5)
    slope = ccvnn.jvp(loss, (a,), (towards,))[1]
    assert np.sum(ccvnn.grad(loss)(a) * towards) == pytest.approx(slope, rel=1e-8)


def test_an_overwritten_nan_stays_out_of_the_gradient():
    def total(x, at):
        return np.sum(assigned(np.sqrt(x), at, np.sqrt(x[:2])))

    for n in (3, 9):  # the last writer is found in two ways
        x = np.array([-1.0, 4.0, *[1.0] * (n - 2)])
        assert ccvnn.grad(total)(x, np.array([0, -n]))[:3].tolist() == [0, 0.5, 0.5]


def test_a_failed_write_leaves_a_variable_as_it_was():
    table = Variable(np.zeros(100))

    @ccvnn.jit
    def write(at):
        table.write(assigned(table.read(), at, 1.0))

    with pytest.raises(IndexError, match="index 100"):
        write(np.array([0, 100]))
    assert not table.array.any()
