"""Loops as machine code give what NumPy and the interpreter give, and fail and stop as they do."""

import concurrent.futures
import gc
import itertools
import weakref

import numpy as np
import pytest

import ccvnn
from ccvnn.cpu.native import engine
from tests.back_ends import generating, has_machine_code, interpreting
from tests.checks import assert_same, check_derivatives
from tests.processes import run_script
from tests.random_programs import Verdict, check, random_program

pytest.importorskip("llvmlite")
pytestmark = pytest.mark.kernels

LONG = 20_000


@pytest.fixture
def always():
    with generating():
        yield


def step_by_step(function, *sequences):
    """Apply a function in a loop, tied to its state so that no pass can move the work out."""

    def step(is_running, inputs):
        tied = [np.where(is_running, x, np.zeros_like(x)) for x in inputs]
        return is_running | (inputs[0].ravel()[0] == 1), function(*tied)

    compiled = ccvnn.jit(lambda start, *xs: ccvnn.scan(step, start, xs)[1])
    assert has_machine_code(compiled, np.array(True), *sequences)
    return compiled(np.array(True), *sequences)


def edges(dtype):
    if dtype.kind == "f":
        numbers = [0, -0.0, 1, -1, 0.5, 2.5, -1.5, 3, 1e-40, 1e30, np.inf, -np.inf, np.nan]
    elif dtype.kind == "b":
        numbers = [False, True]
    else:
        info = np.iinfo(dtype)
        numbers = [0, 1, 2, 7, info.bits - 1, info.bits, info.max, info.min]
        numbers += [-1, -2, -7] if dtype.kind == "i" else []
    return np.array(numbers, dtype)


def all_pairs(dtype, count, width):
    """Return every combination of edge values, in steps of so many elements."""
    columns = np.array(list(itertools.product(edges(dtype), repeat=count)), dtype).T
    return [np.resize(x, (-(-len(x) // width) + 1, width)) for x in columns]


EXACT = {
    1: "negative square absolute sign sqrt floor ceil trunc rint isnan isinf isfinite signbit "
    "invert logical_not",
    2: "add subtract multiply divide maximum minimum fmax fmin copysign less less_equal greater "
    "equal not_equal logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor "
    "left_shift right_shift floor_divide remainder",
    3: "clip",
}
SIGNED_ZEROS_VARY = ("maximum", "minimum", "fmax", "fmin", "clip")  # among NumPy's own loops


@pytest.mark.parametrize("width", [1, 7, 75], ids=["scalars", "unrolled", "looped"])
@pytest.mark.parametrize("dtype", [*map(np.dtype, "dfbilBL?")], ids=str)
def test_ops_give_numpys_bits_at_every_edge(always, dtype, width):
    for count, names in EXACT.items():
        inputs, expected = all_pairs(dtype, count, width), {}
        for name in names.split():
            try:
                with np.errstate(all="ignore"):
                    expected[name] = getattr(np, name)(*inputs)
            except TypeError:
                continue
        actual = step_by_step(lambda *xs, at=expected: [getattr(np, n)(*xs) for n in at], *inputs)
        for result, (name, wanted) in zip(actual, expected.items(), strict=True):
            np.testing.assert_array_equal(result, wanted, name, strict=True)
            if wanted.dtype.kind == "f" and name not in SIGNED_ZEROS_VARY:
                assert (np.signbit(result) == np.signbit(wanted))[wanted == 0].all(), name


@pytest.mark.parametrize("dtype", [*map(np.dtype, "df")], ids=str)
def test_functions_of_lone_numbers(always, dtype):
    unary = "exp log sin cos tan sinh cosh tanh expm1 log1p exp2 log2 log10 arcsin arccos arctan"
    for count, names in ((1, unary + " arcsinh cbrt"), (2, "hypot fmod arctan2 logaddexp")):
        functions, inputs = [getattr(np, x) for x in names.split()], all_pairs(dtype, count, 1)
        actual = step_by_step(lambda *xs, each=functions: [f(*xs) for f in each], *inputs)
        for result, function in zip(actual, functions, strict=True):
            with np.errstate(all="ignore"):
                expected = function(*inputs)
            tolerance = {"rtol": 4 * np.finfo(dtype).eps, "atol": 1e-44}
            np.testing.assert_allclose(result, expected, **tolerance, err_msg=function.__name__)


@pytest.mark.parametrize("width", [1, 7])
@pytest.mark.parametrize("source", [*map(np.dtype, "dfebilBIL?")], ids=str)
def test_casts(always, source, width):
    numbers = [0, 1, 2.75, 100, 127] if source.kind == "f" else edges(source)
    x, targets = np.resize(np.array(numbers, source), (12, width)), "dfebhilBHIL?"
    with np.errstate(over="ignore"):
        expected = [x.astype(each) for each in targets]
    actual = step_by_step(lambda x: [x.astype(each) for each in targets], x)
    for result, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


def mixed_work(a, order):
    table = a.copy()
    table[order[0]] = a[order[1]] * 2
    return (
        *(a.sum(0), a.max(1), a.min(), a.prod(1), (a > 0).any(0), (a > -2).all(), np.cumsum(a, 0)),
        *(a @ a.T, a.T @ a[:, 0], a[0] @ a[-1], a[order], a.T[:, order], table, a[::-1, ::2] + 1),
    )


@pytest.mark.parametrize("shape", [(2, 2), (3, 4), (5, 7), (4, 9), (30, 11)], ids=str)
@pytest.mark.parametrize("dtype", "df")
def test_every_form_of_work(always, shape, dtype):
    rng = np.random.default_rng(0)
    arrays = rng.standard_normal((6, *shape)).astype(dtype)
    orders = rng.integers(-shape[0], shape[0], (6, 3))
    expected = map(np.stack, zip(*map(mixed_work, arrays, orders), strict=True))
    assert_same(step_by_step(mixed_work, arrays, orders), list(expected))


@pytest.mark.parametrize("first", range(1000, 1100, 25))
def test_random_programs(always, first):
    verdicts = [check(random_program(seed)) for seed in range(first, first + 25)]
    assert verdicts.count(Verdict.UNSETTLED) <= 3


def linear_algebra(a, b):
    return np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.det(a), *np.linalg.slogdet(a)


@pytest.mark.parametrize("n", range(1, 6))
@pytest.mark.parametrize("dtype", "df")
def test_tiny_matrices(always, n, dtype):
    rng = np.random.default_rng(n)
    a = rng.permuted(np.tile(np.eye(n), (40, 1, 1))[:, rng.permutation(n)], axis=0)
    a = (3 * a + rng.uniform(-0.5, 0.5, a.shape)).astype(dtype)
    b = rng.standard_normal((40, n, 2)).astype(dtype)
    a[5, 0] *= 1e-12  # left to NumPy
    for result, wanted in zip(
        step_by_step(linear_algebra, a, b), linear_algebra(a, b), strict=True
    ):
        for actual, expected in zip(result, wanted, strict=True):
            assert_same(actual, expected)
    a[7] = 0
    with pytest.raises(np.linalg.LinAlgError, match=r"Singular matrix\n.*test_native.py"):
        step_by_step(linear_algebra, a, b)


def test_derivatives_through_tiny_matrices(always):
    def f(a, drives):
        def step(m, drive):
            return a + 0.3 * np.linalg.inv(m) * drive, np.linalg.det(m)

        return ccvnn.scan(step, a, drives)[1].sum()

    check_derivatives(f, np.array([[0.2, 2.0], [1.5, 0.1]]), np.linspace(0, 1, 5))


@pytest.mark.parametrize("rows", [3, 16, 37, 500])
def test_mapped_loops_of_any_number_of_rows(rows, threads):
    def settle(rate, table):
        def step(state):
            x, n = state
            return x + rate * (table[n % 5] - np.tanh(x)), n + 1

        return ccvnn.while_loop(lambda s: s[1] * rate < 3, step, (np.zeros(2), np.int64(0)))

    def loss(rates, table):
        return ccvnn.vmap(settle, (0, None))(rates, table)[0].sum()

    args = np.linspace(0.02, 0.3, rows), np.linspace(-0.5, 0.9, 5)
    with interpreting():
        expected = ccvnn.value_and_grad(loss, (0, 1))(*args)
    with generating():
        assert_same(ccvnn.value_and_grad(loss, (0, 1))(*args), expected)


@ccvnn.jit
def walk_a_table(table, moves):
    def step(state, move):
        place, total = state
        return (place + move, total + table[place]), None

    return ccvnn.scan(step, (np.int64(0), 0.0), moves)[0][1]


def test_a_fault_names_the_line_and_spoils_nothing():
    table, moves = np.arange(5.0), np.resize([1, -1], LONG)
    assert has_machine_code(walk_a_table, table, moves)
    with pytest.raises(IndexError, match=r"index 9 .* size 5\n.*test_native.py.*table\[place\]"):
        walk_a_table(table, np.where(np.arange(LONG) == 5000, 9, moves))
    assert walk_a_table(table, moves) == LONG / 2


def test_reports_show_the_machine_code():
    args = np.arange(5.0), np.resize([1, -1], LONG)
    assert "machine code:\n  loop of 20,000 steps" in walk_a_table.explain(*args)
    profile = walk_a_table.profile(*args)
    assert max(profile.kernels, key=profile.kernels.get) == "machine code"
    assert max(profile.steps, key=lambda step: step[1])[0].startswith("machine code for a loop")
    assert any("table[place]" in line for line in profile.lines)


def test_threads_compile_and_run_at_once():
    def run(k):
        f = ccvnn.jit(lambda xs: ccvnn.scan(lambda s, x: (s / 2 + k * x, None), 0.0, xs)[0])
        return f(np.ones(LONG)), walk_a_table(np.full(5, k / 1), np.zeros(LONG, int))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(2, 10))) == [(2 * k, LONG * k) for k in range(2, 10)]


def test_code_is_freed_with_its_function(monkeypatch):
    made, freed = [], []
    compile_code, free = engine.Compiled, engine._free
    monkeypatch.setattr(engine, "_free", lambda *args: freed.append(free(*args)))

    def noting(functions):
        made.append(weakref.ref(code := compile_code(functions)))
        return code

    monkeypatch.setattr(engine, "Compiled", noting)
    f = ccvnn.jit(lambda xs: ccvnn.scan(lambda s, x: (s / 2 + x, None), 0.0, xs)[0])
    assert (f(np.ones(LONG)), len(made), freed) == (2, 1, [])
    del f
    gc.collect()
    assert (made[0](), len(freed)) == (None, 1)


RECURRENCE = """
import ccvnn
halving = ccvnn.jit(lambda xs: ccvnn.scan(lambda s, x: (s / 2 + x, None), 0.0, xs)[0])
"""


def test_only_a_long_loop_imports_llvmlite():
    script = """
    for length in (100, 20_000):
        print(halving(np.ones(length)), "llvmlite" in sys.modules)
    """
    assert run_script(RECURRENCE, script) == ["2.0", "False", "2.0", "True"]


def test_a_forked_child_runs_and_compiles():
    script = """
    def keep_compiling():
        for length in range(20_000, 20_030):
            halving(np.ones(length))

    halving(np.ones(30_000))
    (thread := threading.Thread(target=keep_compiling)).start()
    for length in range(40_000, 40_004):
        if not (child := os.fork()):
            os._exit(int(halving(np.ones(30_000)) + halving(np.ones(length))))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    thread.join()
    """
    assert run_script(RECURRENCE, script) == ["4"] * 4


def test_ctrl_c_stops_nests_of_loops():
    script = """
    import ccvnn

    def count_to(limit, x):
        return ccvnn.while_loop(lambda y: y < limit, lambda y: y + 1, x)

    def nest(x):
        return ccvnn.while_loop(lambda y: y >= 0, lambda y: count_to(y + 3, y) / 2, x)

    for function, x in ((nest, 0.0), (ccvnn.vmap(nest), np.zeros(999))):
        compiled = ccvnn.jit(function)
        assert "machine code" in compiled.explain(x)
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            compiled(x)
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run_script(script) == ["stopped"] * 2


@pytest.mark.parametrize("shape", [(9, 70), (40, 30, 5), (301,)], ids=str)
def test_stencils_with_steps_and_short_rows(always, shape, threads):
    def sweep(u, _):
        u, inside = u.copy(), (slice(1, -1),) * (u.ndim - 1)
        u[*inside, 1:-1:2] = (u[*inside, :-2:2] + u[*inside, 2::2]) / 2
        return u + u[..., ::-1] / 4, None

    expected = start = np.random.default_rng(0).standard_normal(shape)
    for _ in range(3):
        expected, _ = sweep(expected, None)
    assert_same(ccvnn.scan(sweep, start, length=3)[0], expected)


def test_a_mapped_gather_does_not_copy_its_table():
    def delayed(xs):
        def step(ring, inputs):
            x, i = inputs
            ring = ring.copy()
            ring[i % 500] = ring[i % 500] / 2 + x
            return ring, None

        return ccvnn.scan(step, np.zeros(500), (xs, np.arange(len(xs))))[0]

    mapped, xs = ccvnn.vmap(delayed), np.ones((37, 1000))
    assert has_machine_code(mapped, xs)
    assert mapped.program(xs).scratch_bytes < 4000
    assert (mapped(xs) == 1.5).all()


def test_a_kernel_reads_a_state_before_a_fused_loop_overwrites_it(always):
    assert check(random_program(51003)) is Verdict.AGREED
