"""Loops that change their arrays in place: NumPy's values, for the price of what is written."""

import math
import random
from types import SimpleNamespace

import numpy as np
import pytest

import ccvnn
from benchmarks.simulations import PROGRAMS
from ccvnn.compiler import schedule
from ccvnn.compiler.in_place import seams
from ccvnn.compiler.program import Branch, Instruction, Region, Repeat, inner, walk
from ccvnn.cpu import tiling as cpu_tiling
from tests.cases.table import added_at, assigned
from tests.checks import assert_same
from tests.test_compiler import program_of


def python_scan(step, state, xs):
    ys = []
    for x in xs:
        state, y = step(state, x)
        ys.append(y)
    return state, None if ys[0] is None else np.stack(ys)


def python_while(test, step, state):
    while test(state):
        state = step(state)
    return state


PYTHON = SimpleNamespace(
    scan=python_scan,
    while_loop=python_while,
    cond=lambda test, yes, no, *args: (yes if test else no)(*args),
)


def random_simulation(seed):
    """Return a function of a library and three fields, which it changes in many ways."""
    pick = random.Random(seed)
    shape = pick.choice([(70,), (300,), (9, 11), (17, 17), (40, 60), (33, 3), (19, 10, 12)])

    def windows():
        cuts = [pick.choice([0, 1, 2, 2]) if n > 3 else 0 for n in shape]
        starts = [[pick.randint(0, cut) for cut in cuts] for _ in range(4)]
        starts[1] = pick.choice(starts[:2])
        return [
            tuple(slice(i, i + n - cut) for i, n, cut in zip(each, shape, cuts, strict=True))
            for each in starts
        ]

    def few(t):
        """Return an index of a small part, given the number of the step."""
        axis, at = pick.randrange(len(shape)), pick.choice([0, 1, -1])
        return pick.choice(
            [
                lambda t: (slice(None),) * axis + (at,),
                lambda t: (at,) * len(shape),
                lambda t: (t + at) % shape[0],
                lambda t: tuple((t * 2 + at) % n for n in shape),
            ]
        )

    def statement(depth):
        i, j, k = (pick.randrange(3) for _ in range(3))
        (to, a, b, c), here, there = windows(), few(0), few(0)
        order, axis, count = (
            pick.sample(range(3), 3),
            pick.randrange(len(shape)),
            pick.randint(1, 4),
        )
        kind = pick.randrange(-2, 15 if depth < 2 else 11)
        bodies = [block(depth + 1) for _ in range(2 if kind > 10 else 0)]

        def run(lib, u, t):
            u = list(u)
            match kind:
                case -2:
                    wide = np.pad(u[j], 1, ["wrap", "edge", "constant", "reflect"][count - 1])
                    near = [
                        wide[
                            tuple(
                                slice(x.start, x.start + n)
                                for x, n in zip(each, shape, strict=True)
                            )
                        ]
                        for each in (a, b, c)
                    ]
                    u[i] = 0.3 * (near[0] + near[1] * np.cos(u[k][0])) - 0.2 * near[2]
                case -1:
                    shared = np.sin(u[k]) + np.roll(u[j], -1, 0)
                    u[i], u[k] = shared / 2, (shared - np.roll(shared * u[i][..., :1], 1, axis)) / 3
                case 0 | 1:
                    u[i] = u[i].copy()
                    u[i][to] += 0.3 * (u[j][a] - u[j][b]) - u[k][c] / 4
                case 2:
                    u[i] = assigned(u[k], to, u[j][a] * np.cos(u[j][b] + u[j][c]))
                case 3:
                    u[i] = assigned(np.zeros_like(u[i]), to, u[j][a] + 0.5 * u[j][b])
                case 4:
                    u[i] = assigned(u[i], to, u[j][a])
                case 5:
                    u[i] = assigned(u[i], here(t), np.sin(np.mean(u[j][there(t)])))
                case 6:
                    u[i] = added_at(u[i], here(t), 0.5 * u[j][here(t + 1)])
                case 7:
                    u = [u[n] for n in order]
                case 8:
                    u[i] = 0.5 * u[j] - 0.4 * u[k] if count % 2 else u[j]
                case 9:
                    u[i] = (np.roll(u[j], 1, axis) + np.roll(u[j], -count, 0) - u[k]) / 2
                case 10:
                    yes = assigned(u[i], here(t), u[j][here(t)] / 2)
                    yes = assigned(yes, there(t), np.sin(yes[there(t + 1)]))
                    no = assigned(u[i], there(t), u[i][there(t + 1)]) if count % 2 else u[i]
                    u[i] = np.where(t % 2 == 0, yes, no)
                case 11 | 12:
                    other = bodies[1] if kind == 11 else lambda lib, u, t: tuple(u)
                    yes, no = (lambda u, f=f: f(lib, u, t) for f in (bodies[0], other))
                    u = lib.cond((t + count) % 3 > 0, yes, no, tuple(u))
                case 13:
                    steps = np.arange(count)
                    u = lib.scan(lambda u, s: (bodies[0](lib, u, t + s), None), tuple(u), steps)[0]
                case 14:
                    u = lib.while_loop(
                        lambda x: x[0] < (t + count) % 3,
                        lambda x: (x[0] + 1, bodies[0](lib, x[1], x[0])),
                        (0, tuple(u)),
                    )[1]
            return tuple(u)

        return run

    def block(depth):
        statements = [statement(depth) for _ in range(pick.randint(1, 5 - 2 * depth))]

        def run(lib, u, t):
            for each in statements:
                u = each(lib, u, t)
            return u

        return run

    body, steps, probe = block(0), pick.randint(1, 5), few(0)

    def simulate(lib, *fields):
        def step(u, t):
            new = body(lib, u, t)
            return new, np.sum(u[0][probe(t)]) + np.sum(new[1][probe(t)])

        fields, probes = lib.scan(step, (fields[0], fields[1] * 2, fields[2]), np.arange(steps))
        return *fields, probes

    return simulate, np.random.default_rng(seed).normal(size=(2, 3, *shape))


def check_simulation(seed, monkeypatch):
    pick = random.Random(seed)

    def random_region(group, machine, shared, steps, carried):
        tile = min(group.rows, pick.choice([1, 2, 5, 16, 48]))
        parts = min(pick.choice([1, 2, 3]), -(-group.rows // tile))
        return Region(group.rows, tile, parts, pick.random() < 0.3, repeats=steps > 0)

    def random_rows(tasks, *_):
        for task in tasks:
            task.row = pick.choice([None, *task.divisible, *task.divisible[:1] * 4])

    if seed % 3:
        monkeypatch.setattr(cpu_tiling, "plan_region", random_region)
    if seed % 3 == 2:
        monkeypatch.setattr(schedule, "choose_rows", random_rows)
    monkeypatch.setattr(seams, "FEWEST_ELEMENTS", 200)
    simulate, (fields, towards) = random_simulation(seed)
    results = ccvnn.jit(lambda *fields: simulate(ccvnn, *fields))(*fields)
    for actual, expected in zip(results, simulate(PYTHON, *fields), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)

    def loss(lib, *fields):
        return sum(np.sum(np.sin(x)) for x in simulate(lib, *fields)[seed % 2 :])

    gradient = ccvnn.grad(lambda *fields: loss(ccvnn, *fields), (0, 1, 2))(*fields)
    slope = loss(PYTHON, *(fields + 1e-30j * towards)).imag * 1e30
    assert np.sum(np.array(gradient) * towards) == pytest.approx(slope, rel=1e-8, abs=1e-8)


@pytest.mark.parametrize("seed", range(36))
def test_random_simulations(seed, monkeypatch):
    check_simulation(seed, monkeypatch)


def touched(steps, rows=1):
    """Return the most bytes that one instruction writes, in all the tiles of its region."""
    most = 0
    for step in steps:
        if isinstance(step, Instruction):
            most = max(most, rows * math.prod(step.extents) * step.operands[0].dtype.itemsize)
        else:
            tiles = -(-step.rows // step.tile) if isinstance(step, Region) else rows
            most = max(most, touched(inner(step), tiles))
    return most


def when(test, change, *arrays):
    return ccvnn.cond(test, change, lambda *same: same if len(same) > 1 else same[0], *arrays)


def each(count, step, state):
    return ccvnn.scan(lambda state, j: (step(state, j), None), state, np.arange(count))[0]


def conditional(a, i, x):
    return when(x > 0, lambda a: assigned(a, (i, 0), x * a[i - 1, 0]), a)


def one_or_the_other(a, i, x):
    return ccvnn.cond(x > 0, lambda a: assigned(a, i, x), lambda a: assigned(a, (0, 1), a[i, 0]), a)


def either(a, i, x):
    branches = [lambda a: assigned(a, i, x), lambda a: added_at(a, (i, 1), a[0, 0]), lambda a: a]
    return ccvnn.switch(i % 3, branches, a)


def nested_conditions(a, i, x):
    return when(x > -1, lambda a: conditional(assigned(a, (i, 2), np.sin(a[i, 1])), i, x), a)


def selected(a, i, x):
    return np.where(x > 0, assigned(a, (i, 0), x * a[i - 1, 0]), a)


def ring(a, i, x):
    oldest = a[i % 7, 0]
    a = assigned(a, (i % 7, 0), x + 0.5 * a[(i - 1) % 7, 0])
    return assigned(a, (-1, -1), a[-1, -1] + oldest * a[i % 7, 0])


def swap(a, i, x):
    ours, first = a[i, 0], a[0, 1]
    return assigned(assigned(a, (i, 0), first * x), (0, 1), ours)


def read_the_old_last(a, i, x):
    changed = assigned(a, (i, 0), x * x)
    return added_at(changed, (i, 1), a[(i * i) % 5, 0] * a[1, 1])


def table(a, i, x):
    return each(4, lambda a, j: assigned(a, (i, j), np.tanh(a[i - 1, j] + x * a[i, j - 1])), a)


def table_with_conditions(a, i, x):
    def cell(a, j):
        return when(a[i, j] > x, lambda a: assigned(a, (i, j), a[i - 1, j] * x), a)

    return when(i % 4 > 0, lambda a: each(4, cell, a), a)


def search(a, i, x):
    def body(state):
        j, a = state
        return j + 1, assigned(a, (i, j), a[i - 1, j] * x)

    return ccvnn.while_loop(lambda state: state[0] < i % 4, body, (0, a))[1]


def read_in_a_loop(a, i, x):
    return assigned(a, (i, 0), x * each(3, lambda total, j: total + np.sin(a[i - 1, j]), x))


def read_in_a_branch(a, i, x):
    return assigned(a, (i, 0), ccvnn.cond(x > 0, lambda: a[i - 1, 0] * x, lambda: a[0, 1]))


def column_and_row(a, i, x):
    corner = assigned(a[:8], np.s_[:, 0], a[:8, 1] * x)
    return assigned(assigned(a, np.s_[:8], corner), np.s_[-1], corner[2])


def row_by_row(a, i, x):
    a = a.reshape(2, -1).copy()
    row = a[i % 2]
    a[1][i] = np.sin(a[0][i - 1]) + x
    row[i + 1] += a[1][i] * row[0]
    return a.reshape(-1, 4)


def transposed(a, i, x):
    return assigned(a.T, np.s_[:, i], np.sin(a.T[:, i - 1]) + x).T


def late_reader(a, i, x):
    total = np.sum(np.tanh(np.cumsum(np.tanh(a[i] * np.ones((20, 1))), 0)))
    a = conditional(a, i, x)
    return assigned(a, (0, 0), total / 100)


WRITES = [
    *(conditional, either, nested_conditions, selected, ring, swap, read_the_old_last, table),
    *(table_with_conditions, search, read_in_a_loop, read_in_a_branch, late_reader),
    *(column_and_row, row_by_row, transposed),
]
KEEPS_TABLES = {search}  # in reverse mode


@pytest.mark.parametrize("is_gradient", [False, True], ids=["value", "gradient"])
@pytest.mark.parametrize("write", WRITES, ids=lambda write: write.__name__)
def test_a_step_touches_only_what_it_writes(write, is_gradient):
    def loss(a, xs):
        return np.sum(each(len(xs), lambda a, i: write(a, i, xs[i]), a) ** 2)

    function = ccvnn.grad(loss, (0, 1)) if is_gradient else loss
    program = program_of(function, np.ones((5000, 4)), np.ones(5000))
    loops = [step for step in walk(program.steps) if isinstance(step, Repeat)]
    outermost = [step for step in program.steps if isinstance(step, Repeat)]
    assert len(outermost) <= 1 + is_gradient
    if not (is_gradient and write in KEEPS_TABLES):
        assert max(touched(loop.body) for loop in loops) <= 1024
        assert program.arena_bytes < 5000 * 1024

    if is_gradient:
        rng = np.random.default_rng(0)
        args, towards = ((rng.normal(size=(70, 4)), rng.normal(size=70)) for _ in range(2))
        slope = sum(np.sum(g * t) for g, t in zip(function(*args), towards, strict=True))
        assert slope == pytest.approx(ccvnn.jvp(loss, args, towards)[1], rel=1e-9)


@pytest.mark.parametrize("heavy", [np.tanh, lambda a: np.roll(a, 1, 0), lambda a: a / np.sum(a)])
def test_an_arm_that_changes_everything_costs_the_others_nothing(heavy):
    def run(lib, a, xs):
        def step(a, i):
            return lib.cond(i % 9 == 0, heavy, lambda a: assigned(a, i, xs[i]), a), None

        return lib.scan(step, a, np.arange(len(xs)))[0]

    args = np.random.default_rng(0).random((500, 4)), np.linspace(1, 2, 30)
    steps = program_of(lambda *args: run(ccvnn, *args), *args).steps
    (branch,) = (step for step in walk(steps) if isinstance(step, Branch))
    assert touched(branch.bodies[0]) == 32
    assert_same(ccvnn.jit(lambda *args: run(ccvnn, *args))(*args), run(PYTHON, *args), slack=100)


def passes(function, *args):
    """Return, for each tiled region of the last loop, its rows and the names of its ops."""
    loop = [x for x in walk(program_of(function, *args).steps) if isinstance(x, Repeat)][-1]
    regions = [x for x in walk(loop.body) if isinstance(x, Region)]
    field = max(x.nbytes for x in args)
    assert all(touched([x]) < field / 8 for x in regions if x.parts == 1)
    return [
        (x.rows, {s.op.name for y in walk([x]) if isinstance(y, Instruction) for s in y.statements})
        for x in regions
        if x.parts > 1
    ]


@pytest.mark.parametrize(
    ("name", "size", "forwards", "backwards"),
    [("heat_2d", 3, 1, 2), ("heat_3d", 1, 1, 3), ("fdtd_2d", 1, 2, 4), ("fdtd_3d", 1, 2, 4)],
)
def test_a_stencil_makes_few_passes_along_its_outer_axis(name, size, forwards, backwards):
    program = PROGRAMS[name]
    *shape, _ = program.sizes[size]
    args = [
        np.empty(shape) if x.ndim > 1 else x for x in program.arguments(*program.small[:-1], 12)
    ]
    regions = passes(program.in_ccvnn(), *args)
    assert len(regions) == forwards
    assert all(shape[0] - 2 <= rows <= shape[0] and "copy" not in ops for rows, ops in regions)
    regions = passes(program.in_ccvnn(gradient=True), *args)
    assert len(regions) <= backwards
    assert all(shape[0] - 2 <= rows <= shape[0] for rows, _ in regions)


def rolled(u):
    return sum(np.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))


def padded(u):
    wide = np.pad(u, 1, "wrap")
    return wide[2:, 1:-1] + wide[:-2, 1:-1] + wide[1:-1, 2:] + wide[1:-1, :-2]


@pytest.mark.parametrize("neighbours", [rolled, padded])
def test_a_periodic_stencil_is_one_pass(neighbours):
    def diffuse(u):
        return each(10, lambda u, _: 0.6 * u + 0.1 * neighbours(u), u)

    assert [rows for rows, _ in passes(diffuse, np.empty((300, 400)))] == [298]
    assert program_of(diffuse, np.empty((300, 400))).arena_bytes < 1.1 * 300 * 400 * 8


def test_three_levels_of_a_wave_take_two_buffers_and_no_copy():
    def step(state, _):
        before, now = state
        return now, assigned(now, np.s_[1:-1], now[2:] + now[:-2] - before[1:-1])

    args = np.ones(100_000), np.ones(100_000)
    for count in 10, 11:
        function = lambda *state, count=count: each(count, step, state)  # noqa: E731
        assert [ops for _, ops in passes(function, *args)] == [{"add", "subtract"}]
        assert program_of(function, *args).arena_bytes < 1000


@pytest.mark.parametrize(
    "write",
    [conditional, one_or_the_other, nested_conditions, selected, ring],
    ids=lambda f: f.__name__,
)
def test_many_simulations_touch_only_what_they_write(write):
    def run(a, xs):
        return each(len(xs), lambda a, i: write(a, i, xs[i]), a)

    program = program_of(ccvnn.vmap(run), np.ones((16, 500, 4)), np.ones((16, 500)))
    assert max(touched(x.body) for x in walk(program.steps) if isinstance(x, Repeat)) <= 1024

    a, xs = np.random.default_rng(0).normal(size=(2, 3, 20, 4))
    expected = np.stack([ccvnn.jit(run)(*pair) for pair in zip(a, xs[..., 0], strict=True)])
    assert_same(ccvnn.vmap(run)(a, xs[..., 0]), expected, slack=100)

    def loss(run):
        return ccvnn.grad(lambda *args: np.sum(run(*args) ** 2), (0, 1))

    gradients = [loss(run)(*pair) for pair in zip(a, xs[..., 0], strict=True)]
    expected = tuple(map(np.stack, zip(*gradients, strict=True)))
    assert_same(loss(ccvnn.vmap(run))(a, xs[..., 0]), expected, slack=1000)


def test_an_idle_lane_writes_nowhere():
    def write(a, i):
        return ccvnn.cond(i < len(a), lambda a: assigned(a, i, 1.0), lambda a: a, a)

    assert ccvnn.vmap(write)(np.zeros((2, 2)), np.array([1, 7])).tolist() == [[0, 1], [0, 0]]
    with pytest.raises(IndexError):
        ccvnn.vmap(write)(np.zeros((2, 2)), np.array([-3, 7]))


@pytest.mark.parametrize(
    "read",
    [lambda a: a[:, 0], lambda a: a[::-1, 0], lambda a: a[:, 0].sum(), lambda a: a[:, 0:3].T[1]],
)
def test_a_choice_by_rows_between_tables_that_were_written_twice(read):
    def choose(a, test):
        changed = assigned(a, np.s_[:, 0], 7.0)
        changed = assigned(changed, np.s_[:, 1], changed[:, 0] + read(changed))
        return np.where(test[:, None], changed, a)

    args = np.arange(9.0).reshape(3, 3), np.array([True, False, False])
    assert_same(ccvnn.jit(choose)(*args), choose(*args))


def test_rows_that_are_indexed_again_stay_views():
    def change(a, at):
        a, (i, j) = a.copy(), at
        plane, line = a[i], a[1][j]
        a[i][j][-1] = line[0] + plane[0][i]
        plane[j] += line
        line[i] = a[at[:1]][0][j][2] * plane[j, -1]
        a[0][i][:2] = plane.T[j][0]
        return a, plane, line

    a = np.arange(24.0).reshape(2, 3, 4)
    for at in np.array([[1, 2], [0, -1], [-1, 0]]):
        assert_same(ccvnn.jit(change)(a, at), change(a, at))
    with pytest.raises(IndexError):
        ccvnn.jit(lambda a, at: a.copy()[0][at[0]][0])(a, np.array([3]))


def test_lanes_that_fill_a_buffer_stop_at_different_steps():
    def fill(lib, x, count):
        def step(state):
            i, a = state
            return i + 1, assigned(a, i, np.sqrt(count - 0.5 - i) * x[i] + np.sin(a[i - 1]))

        def goes_on(state):
            i, a = state
            return (i < count) & (a[i - 1] < 100)

        return lib.while_loop(goes_on, step, (0, np.zeros(len(x))))[1]

    many = ccvnn.vmap(lambda *args: fill(ccvnn, *args))
    gradient = ccvnn.grad(lambda *args: np.sum(many(*args) ** 2))
    for function in many, gradient:
        steps = program_of(function, np.ones((4, 2000)), np.arange(4)).steps
        assert max(touched(x.body) for x in walk(steps) if isinstance(x, Repeat)) <= 1024

    xs, counts = np.random.default_rng(0).normal(size=(4, 9)), np.array([0, 9, 3, 1])
    pairs = list(zip(xs, counts, strict=True))
    assert_same(many(xs, counts), np.stack([fill(PYTHON, *pair) for pair in pairs]), slack=100)
    one = ccvnn.grad(lambda *args: np.sum(fill(ccvnn, *args) ** 2))
    assert_same(gradient(xs, counts), np.stack([one(*pair) for pair in pairs]), slack=100)
    assert_same(ccvnn.vmap(one)(xs, counts), gradient(xs, counts), slack=100)
    with pytest.raises(IndexError):
        many(xs, counts + 1)
