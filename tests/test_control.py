"""cond, switch, while_loop, scan and checkpoint, against the same control flow in Python."""

import os
import signal
import threading
from functools import partial

import numpy as np
import pytest

import ccvnn
from ccvnn import cond, grad, jit, scan, switch, vmap, while_loop
from ccvnn.compiler.program import Branch, Instruction, Repeat, walk
from ccvnn.trace import Variable
from tests.checks import assert_same, check_derivatives
from tests.test_random_nests import PYTHON, python_scan

pytestmark = pytest.mark.sanitized
rng = np.random.default_rng(0)


def steps_of(function, *args, kind=Repeat):
    return [x for x in walk(jit(function).program(*args).steps) if isinstance(x, kind)]


def square_while_small(x):
    return while_loop(lambda x: x < 10, lambda x: x * x, x)


def recur(w, h, xs):
    h, ys = scan(lambda h, x: (np.tanh(h @ w + x),) * 2, h, xs)
    return np.sum(h) + np.sum(ys * xs)


def recur_in_python(w, h, xs):
    total = 0
    for x in xs:
        h = np.tanh(h @ w + x)
        total = total + np.sum(h * x)
    return np.sum(h) + total


def test_reverse_mode_through_a_loop_of_unknown_length():
    assert ccvnn.value_and_grad(square_while_small)(1.5) == (25.62890625, 136.6875)
    assert grad(square_while_small)(11.0) == 1
    assert grad(grad(square_while_small))(1.5) == 56 * 1.5**6
    assert grad(grad(grad(square_while_small)))(1.5) == 336 * 1.5**5


def test_each_example_stops_when_it_is_done():
    x, powers = np.array([1.5, 11.0, 4.0, 1.01]), np.array([8, 1, 2, 256])
    assert_same(vmap(square_while_small)(x), x**powers)
    assert_same(vmap(grad(square_while_small))(x), powers * x ** (powers - 1))
    total = grad(lambda x: np.sum(vmap(square_while_small)(x)))
    assert_same(total(x), powers * x ** (powers - 1))
    second = powers * (powers - 1) * x ** (powers - 2)
    assert_same(vmap(grad(grad(square_while_small)))(x), second)
    assert_same(grad(lambda x: np.sum(vmap(grad(square_while_small))(x)))(x), second)
    assert vmap(grad(square_while_small))(x[:0]).shape == (0,)


def test_only_the_chosen_branch_runs():
    table = np.arange(5.0)
    look_up = jit(lambda i: cond(i < 5, lambda: ccvnn.numpy.array(table)[i], lambda: -1.0))
    assert [look_up(i) for i in (7, 3, 9, 4)] == [-1, 3, -1, 4]
    assert vmap(look_up)(np.array([7, 3, 9])).tolist() == [-1, 3, -1]
    assert vmap(look_up)(np.array([7, 8])).tolist() == [-1, -1]


def test_an_idle_example_neither_fails_nor_loops():
    def total(x, n):
        return while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] + x[s[0]]), (0, 0.0))[1]

    x = rng.standard_normal((4, 3))
    expected = np.array([x[0].sum(), 0, x[2, 0], x[3, :2].sum()])
    assert_same(vmap(total)(x, np.array([3, 0, 1, 2])), expected)

    def guarded(x):  # the loop would never end from 0.5
        return cond(x > 1, square_while_small, np.negative, x)

    assert vmap(guarded)(np.array([0.5, 2.0])).tolist() == [-0.5, 16]


def test_a_branch_that_is_not_taken_contributes_no_nan():
    def f(w, x):
        return cond(x[0] > 0, lambda: np.sum(np.sqrt(x) @ w), lambda: np.sum(x * w[0]))

    w, x = np.ones((2, 2)), np.array([[4.0, 9.0], [-1.0, -4.0]])
    expected = np.array([[1.0, -2], [3, 3]])
    assert_same(grad(lambda w, x: f(w, x[0]) + f(w, x[1]))(w, x), expected)
    assert_same(grad(lambda w: np.sum(vmap(f, (None, 0))(w, x)))(w), expected)
    root = vmap(lambda k, x: cond(x > 0, lambda: k * np.sqrt(x), lambda: x), (None, 0))
    assert_same(
        grad(lambda k, x: np.sum(root(k, x)), (0, 1))(2.0, x[:, 0]), (2.0, np.array([0.5, 1]))
    )
    assert grad(lambda k: while_loop(lambda s: s < 0, lambda s: s + np.sqrt(k), 1.0))(0.0) == 0


def test_masks_pass_through_control_flow():
    def check(function, expected):
        for f in (function, ccvnn.checkpoint(function)):
            assert grad(lambda x, f=f: np.sum(f(x)))(np.array([-9.0, 4])).tolist() == expected

    def chosen(x, root):
        return np.where(x > 0, root, x)

    def by_cond(x):
        roots = np.sqrt(x)
        return sum(cond(x[i] > 0, lambda i=i: roots[i], lambda i=i: x[i]) for i in range(2))

    check(by_cond, [1, 0.25])
    check(lambda x: chosen(x, ccvnn.checkpoint(np.sqrt)(x)), [1, 0.25])
    check(lambda x: chosen(x, cond(x[1] > 0, np.sqrt, np.sin, x)), [1, 0.25])
    check(lambda x: chosen(x, scan(lambda _, x: (None, np.sqrt(x)), None, x)[1]), [1, 0.25])
    check(lambda x: scan(lambda _, xs: (None, chosen(*xs)), None, (x, np.sqrt(x)))[1], [1, 0.25])
    check(lambda x: scan(lambda r, _: (np.sqrt(x), chosen(x, r)), x, length=2)[1], [2, 1.25])
    check(lambda x: while_loop(lambda s: s[1] < 0, lambda s: s + np.sqrt(x), x), [1, 1])


def test_switch_indexes_as_a_list_does():
    pick = jit(lambda i, x: switch(i, [np.sin, np.cos, np.exp], x))
    assert [pick(i, 0.0) for i in (0, 1, -3, -1, True)] == [0, 1, 0, 1, 1]
    assert_same(
        vmap(pick, (0, None))(np.array([2, -3, 1]), 1.0), np.array([np.e, np.sin(1), np.cos(1)])
    )
    for i in (3, -4, np.uint64(2**64 - 1)):
        with pytest.raises(IndexError, match=r"3 branches\n  at .*test_control"):
            pick(i, 0.0)


def test_scan_over_containers_in_both_directions():
    def body(state, x):
        return {"n": state["n"] + 1, "sum": state["sum"] + x[0] * x[1]}, [state["sum"], None]

    a, b = rng.standard_normal((2, 5, 3)).astype(np.float32)
    first = {"sum": np.zeros(3, np.float32), "n": 0}
    last, (ys, nothing) = scan(body, first, (a, b[:, ::-1]), reverse=True)
    totals = np.cumsum((a * b[:, ::-1])[::-1], 0)[::-1]
    assert (last["n"], nothing) == (5, None)
    assert_same((last["sum"], ys[:-1]), (totals[0], totals[1:]))
    last, (ys, _) = scan(body, first, (a[:0], b[:0]))
    assert_same((last["sum"], ys), (first["sum"], a[:0]))


def test_a_python_number_takes_the_dtype_that_the_body_gives_it():
    xs = np.ones(3, np.float32)
    assert_same(scan(lambda s, x: (s + x, None), 0, xs)[0], np.float32(3))
    assert_same(scan(lambda i, x: (i + 1, i * x), 0, xs)[1], np.arange(3, dtype=np.float32))
    assert_same(cond(False, lambda: xs[0], lambda: 2), np.float32(2))


def test_carried_values_may_change_places():
    swap = lambda s, _: ((s[1], s[0] + s[1], s[2].T), None)  # noqa: E731
    m = np.arange(4.0).reshape(2, 2)
    assert_same(scan(swap, (0.0, 1.0, m), length=9)[0], (34.0, 55.0, m.T))


@pytest.mark.parametrize("rows", [1, 7, 301])
def test_a_recurrence_and_its_gradient(rows):
    args = [rng.standard_normal(s) / 5 for s in [(24, 24), (rows, 24), (40, rows, 24)]]
    unrolled = ccvnn.value_and_grad(recur_in_python, (0, 1, 2))
    assert_same(ccvnn.value_and_grad(recur, (0, 1, 2))(*args), unrolled(*args), slack=10)


def test_independent_rows_run_their_whole_loop_by_tiles():
    args = [np.ones(s, np.float32) for s in [(32, 32), (2000, 32), (50, 2000, 32)]]
    regions = ccvnn.value_and_grad(recur).program(*args).regions
    assert [(x.rows, x.tile < 200) for x in regions if x.repeats] == [(2000, True)] * 2
    cursors = [x for loop in steps_of(ccvnn.grad(recur), *args) for x in loop.cursors]
    assert any(x.stride and x.start.step for x in cursors)  # what is kept lies tile by tile
    x = rng.uniform(1.001, 20, 50_000)
    assert [each.repeats for each in vmap(square_while_small).program(x).regions].count(True) == 1
    assert_same(
        vmap(square_while_small)(x), x**2 ** np.ceil(np.log2(np.log(10) / np.log(x))).clip(0), 1e4
    )


def test_each_tile_keeps_its_own_clock():
    def total(scan, w, y, sizes):
        def step(state, h):
            t, y = state
            return (t + h, y + h * np.tanh(y @ w + np.sin(t))), t

        (t, y), times = scan(step, (np.float64(0), y), sizes)
        return np.sum(y * y) * t + np.sum(times)

    args = rng.standard_normal((24, 24)), rng.standard_normal((1001, 24)), rng.random(30) / 9
    ours, unrolled = (ccvnn.value_and_grad(partial(total, f), (0, 1)) for f in (scan, python_scan))
    assert_same(ours(*args), unrolled(*args), slack=100)
    assert sum(region.repeats for region in ours.program(*args).regions) == 2


def test_tiles_read_their_own_rows_of_what_a_step_computes_whole():
    def final(scan, w, y, xs):
        def step(state, x):
            t, y = state
            return (t + 1, np.tanh(y @ w + np.cumsum(x * t)[:, None] / 30)), t

        return scan(step, (np.float64(1), y), xs)[0][1]

    args = [rng.standard_normal(s) / 5 for s in [(48, 48), (1000, 48), (3, 1000)]]
    assert_same(jit(partial(final, scan))(*args), final(python_scan, *args), slack=100)


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_a_loops_sums_do_not_overwrite_its_last_state(steps):
    def total(scan, w, y, biases):
        def step(y, b):
            return np.tanh(np.tanh(y @ w / 2 + b) @ w.T / 2), b

        return np.sum(np.sin(scan(step, y, biases)[0]))

    args = [rng.standard_normal(s) / 4 for s in [(48, 48), (65, 48), (steps, 48)]]
    ours, unrolled = (grad(partial(total, f), (0, 1, 2)) for f in (scan, python_scan))
    assert_same(ours(*args), unrolled(*args), slack=100)


def test_a_tile_that_takes_no_step_leaves_the_others_results_alone():
    def has_run(x):
        def step(state):
            return state[0] + 1 + np.tanh(state[0] @ np.eye(8)) ** 2, True

        return while_loop(lambda state: state[0].sum() < 10, step, (x, False))[1]

    x = np.repeat([[0.0] * 8, [100] * 8, [0] * 8, [100] * 8], 5000, 0)
    assert_same(vmap(has_run)(x), x[:, 0] == 0)


def test_rows_that_a_step_couples():
    def body(x, _):
        return np.tanh(x - x.mean(0)) + x[::-1] / 2, x.sum()

    x = y = rng.standard_normal((3000, 20))
    for _ in range(4):
        y, _ = body(y, None)
    assert_same(scan(body, x, length=4)[0], y)


def test_a_small_step_does_only_what_the_next_one_waits_for():
    def energy(scan, a, signal):
        def step(state, u):
            state = np.tanh(a @ state + np.cos(u) * np.eye(3))
            return state, np.sum(state * state) * u

        return np.mean(scan(step, np.eye(3), signal, reverse=True)[1])

    args = rng.standard_normal((3, 3)) / 3, rng.standard_normal(50)
    ours, unrolled = (ccvnn.value_and_grad(partial(energy, f), (0, 1)) for f in (scan, python_scan))
    assert_same(ours(*args), unrolled(*args))
    (loop,) = steps_of(partial(energy, scan), *args)
    assert sum(isinstance(each, Instruction) for each in walk(loop.body)) == 2


def test_a_derivative_does_not_run_the_loop_twice():
    args = np.ones((3, 3)), np.ones(3), np.ones((9, 3))
    assert len(steps_of(ccvnn.value_and_grad(recur), *args)) == 2
    assert len(steps_of(lambda *xs: ccvnn.jvp(recur, xs, xs), *args)) == 1
    assert len(steps_of(ccvnn.value_and_grad(square_while_small), 1.5)) == 2
    pick = lambda x: cond(x > 0, np.sin, np.cos, x)  # noqa: E731
    assert len(steps_of(lambda x: ccvnn.jvp(pick, (x,), (x,)), 1.0, kind=Branch)) == 1


def test_numpy_is_called_from_inside_a_loop():
    def iterate(a, x):
        return scan(lambda x, _: (np.linalg.solve(a * x[0], x), np.sort(x)), x, length=3)

    a, x = np.eye(3) + rng.random((3, 3)) / 9, 1 + rng.random(3)
    check_derivatives(iterate, a, x)
    with pytest.raises(np.linalg.LinAlgError, match="test_control"):
        jit(iterate)(0 * a, x)


def test_a_long_float32_gradient_keeps_its_digits():
    xs = np.full(10**6, 0.1, np.float32)
    total = grad(lambda k: scan(lambda s, x: (s + k * x, None), np.float32(0), xs)[0])
    assert total(np.float32(1)) == pytest.approx(1e5, rel=1e-6)


def test_max_steps():
    run = jit(lambda x, n: while_loop(lambda x: x < 10, lambda x: x * x, x, max_steps=n))
    assert (run(1.5, 3), run(11.0, 0)) == (25.62890625, 11)
    assert vmap(run)(np.array([1.5, 4, 11]), np.array([3, 1, 0])).tolist() == [25.62890625, 16, 11]
    for function in (run, grad(run), lambda x, n: vmap(run, (0, None))(np.array([4, x]), n)):
        for n in (2, 0):
            with pytest.raises(RuntimeError, match=r"max_steps.*\n  at .*test_control"):
                function(1.5, n)


@pytest.mark.parametrize("where", [None, 0, -1])
def test_an_endless_loop_stops_on_ctrl_c(where):
    x = np.full(() if where is None else 100_000, 2.0)
    x[... if where is None else where] = 0.5
    run = jit(square_while_small) if where is None else vmap(square_while_small)
    run(x * 9)
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        run(x)
    assert np.all(run(np.full_like(x, 2)) == 16)


def test_variables_are_carried():
    count, scale = Variable(np.zeros(2)), Variable(2.0)

    def add(x):
        count.write(count.read() + x * scale.read())
        return count.read()

    def body(_, x):
        return None, cond(x > 0, add, lambda x: count.read(), x)

    xs = np.array([1.0, -1, 3])
    assert scan(body, None, xs)[1][:, 0].tolist() == [2, 2, 8]
    assert count.array.tolist() == [8, 8]
    with pytest.raises(IndexError):
        scan(lambda _, i: (None, add(count.read()[i])), None, np.array([0, 1, 2]))
    assert count.array.tolist() == [8, 8]


def test_checkpoint_trades_memory_for_work():
    def block(x, w):
        for _ in range(4):
            x = np.tanh(x @ w)
            x = x - x.mean(0)
        return x

    def deep(block, w, x):
        for _ in range(8):
            x = block(x, w)
        return np.sum(x * x)

    def long(block, w, x):
        return np.sum(scan(lambda x, _: (block(x, w), None), x, length=30)[0] ** 2)

    args = rng.standard_normal((16, 16)) / 3, rng.standard_normal((2000, 16))
    for model in (deep, long):
        plain, lean = (
            grad(lambda *xs, f=f, model=model: model(f, *xs))
            for f in (block, ccvnn.checkpoint(block))
        )
        assert_same(lean(*args), plain(*args), slack=1000)
        assert lean.program(*args).arena_bytes < plain.program(*args).arena_bytes / 2
    check_derivatives(
        vmap(ccvnn.checkpoint(block), (0, None)), rng.random((2, 3, 2)), rng.random((2, 2))
    )


def write_outside(x):
    y = x.copy()
    return cond(x[0] > 0, lambda: y.fill(0), lambda: None), y


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda x: scan(lambda s, _: ({"h": np.append(s["h"], 1)}, None), {"h": x}, length=2),
            r"scan: state\['h'\] enters as float64\[3\] but the body returns float64\[4\]",
        ),
        (
            lambda x: while_loop(lambda s: s[0][0] < 9, lambda s: [s[0].astype("f")], [x]),
            r"while_loop: state\[0\] enters as float64\[3\] but the body returns float32\[3\]",
        ),
        (
            lambda x: while_loop(lambda s: True, lambda s: s[:1], (x, x)),
            r"while_loop: state should hold \[0\], \[1\]",
        ),
        (lambda x: while_loop(lambda s: True, lambda s: None, x), "state should be an array"),
        (lambda x: while_loop(lambda s: s < 1, np.sin, x), r"one value, but is bool\[3\]"),
        (lambda x: while_loop(lambda s: None, np.sin, x), "one value, but is NoneType"),
        (lambda x: while_loop(np.any, np.sin, x, 1e3), "max_steps must be an integer"),
        (
            lambda x: cond(x[0] > 0, lambda: {"a": x}, lambda: {"a": x[1:]}),
            r"if_false's result\['a'\] is float64\[2\], but if_true's .* is float64\[3\]",
        ),
        (lambda x: cond(x[0] > 0, lambda: None, lambda: x), "has arrays where"),
        (lambda x: switch(x[0], [np.sin], x), "one integer"),
        (lambda x: switch(0, [], x), "one or more"),
        (lambda x: scan(lambda s, x: s, x, x), r"must return \(state, y\)"),
        (lambda x: scan(None, x, x), "needs a function"),
        (lambda x: scan(divmod, x, (x, x[1:])), r"3 for xs\[0\], 2 for xs\[1\]"),
        (lambda x: scan(divmod, x, [1.0, 2.0]), "no axis to step along"),
        (lambda x: scan(divmod, x), "needs one length"),
        (lambda x: scan(divmod, x, length=-1), "negative"),
        (write_outside, "cannot write to an array from outside"),
    ],
)
def test_errors(function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jit(function)(np.ones(3))


def test_a_generator_is_refused_inside():
    with pytest.raises(TypeError, match="Draw outside"):
        jit(lambda rng: scan(lambda s, _: (s + rng.random(), None), 0.0, length=3))(rng)


def test_a_mapped_array_that_a_branch_also_reads_whole():
    def f(a):
        return ccvnn.vmap(lambda r: ccvnn.cond(r[0] > 0, lambda: a @ r, lambda: r))(a)

    assert ccvnn.jit(f)(np.array([[1.0, 2], [-3, 9]])).tolist() == [[5, 15], [-3, 9]]


def test_a_mapped_array_that_a_loop_also_reads_whole():
    def f(a):
        def grown(r):
            return ccvnn.while_loop(lambda x: x[0] < 4, lambda x: x + a[1] + r, r)

        return ccvnn.vmap(grown)(a)

    assert ccvnn.jit(f)(np.array([[1.0, 2], [5, 9]])).tolist() == [[7, 13], [5, 9]]


def spiking(flow, weights, v, drives):
    def step(state, drive):
        v, spikes = state

        def fire():
            after = flow.cond(v[1] > 0, lambda: weights @ np.sqrt(v), lambda: weights[spikes % 2])
            return after / 4, spikes + 1

        return flow.cond(v[0] > 1, fire, lambda: (v + drive, spikes)), v

    return flow.scan(step, (v, 0), drives)[1].sum()


def test_cheap_branches_become_selects_under_vmap():
    args = rng.random((2, 2)), rng.standard_normal((300, 2)), rng.random(9) / 2
    ours = vmap(partial(spiking, ccvnn), (None, 0, None))
    assert not steps_of(ours, *args, kind=Branch)
    assert_same(ours(*args), np.array([spiking(PYTHON, args[0], v, args[2]) for v in args[1]]), 100)
    check_derivatives(ours, args[0], args[1][:9], args[2], step=1e-7)


def test_a_select_fails_only_for_the_examples_that_take_the_branch():
    def power(n, is_wanted):
        return cond(is_wanted, lambda: cond(n != 0, lambda: 2**n, lambda: n), lambda: n)

    n = np.array([3, -1, 0])
    assert vmap(power)(n, n >= 0).tolist() == [8, -1, 0]
    with pytest.raises(ValueError, match="negative integer powers"):
        vmap(power)(n, n != 0)
    look_up = vmap(lambda i, x: cond(i != 7, lambda: x[i], lambda: 0.0), (0, None))
    with pytest.raises(IndexError, match="index 5"):
        look_up(np.array([7, 5]), np.ones(3))


@pytest.mark.parametrize("transform", [ccvnn.jit, ccvnn.value_and_grad])
def test_a_state_that_never_changes_is_no_result_of_an_endless_loop(transform):
    def stuck(x):
        return ccvnn.while_loop(lambda s: s[0] > 0, lambda s: (s[0], s[1] + 1), (x, 0), max_steps=9)

    with pytest.raises(RuntimeError, match="max_steps"):
        transform(lambda x: stuck(x)[0])(1.0)
    assert ccvnn.jit(lambda x: stuck(x)[0])(-1.0) == -1


def test_two_writing_branches_on_one_condition_under_vmap():
    def put(a, i, value):
        a = a.copy()
        a[i] = value
        return a

    def f(xs, k):
        def step(a, inputs):
            x, i = inputs
            a = ccvnn.cond(k % 2 == 0, lambda: put(a, i % 5, a[i % 5] * 0.5), lambda: a)
            return ccvnn.cond(k % 2 == 0, lambda: a, lambda: put(a, i % 5, x)), None

        return ccvnn.scan(step, np.ones(5), (xs, np.arange(len(xs))))[0]

    rows = ccvnn.vmap(f)(np.full((9, 120), 3.0), np.arange(9))
    assert (np.resize([0.5**24, 3], 9) == rows.T).all()
