"""What a trace read is either checked before each call, or read again by a new trace."""

import collections
import concurrent.futures
import copy
import ctypes
import dataclasses
import datetime
import enum
import functools
import heapq
import importlib
import io
import itertools
import logging
import math
import os
import pathlib
import pdb
import queue
import subprocess
import sys
import threading
import time
import tracemalloc
import types
import warnings

import numpy as np
import pytest
from scipy import interpolate, sparse, spatial, stats

import ccvnn
from benchmarks.simulations import PROGRAMS
from ccvnn import nn
from ccvnn.trace import Argument, captures, record
from ccvnn.trace.tree import flatten
from ccvnn.transforms import compiled
from tests.checks import assert_same

X = np.array([1.0, 2.0])


@pytest.fixture
def work(monkeypatch):
    """Count the traces and the compilations."""
    counts, record, build = collections.Counter(), compiled.record, compiled.build
    monkeypatch.setattr(compiled, "record", lambda *a: counts.update(["traces"]) or record(*a))
    monkeypatch.setattr(compiled, "build", lambda *a: counts.update(["builds"]) or build(*a))
    return counts


def check(function, *changes, doubt=None):
    """Follow some changes, either by guards or for the reason that `explain` gives."""
    f = ccvnn.jit(function)
    for change in changes:
        for _ in range(3):
            assert_same(before := f(X), np.asarray(function(X)))
        first_line = f.explain(X).partition("\n")[0]
        assert doubt in first_line if doubt else "traced again" not in first_line
        change()
        assert not np.array_equal(before, function(X))
        assert_same(f(X), np.asarray(function(X)))


def test_scipys_objects():
    spline, law = interpolate.CubicSpline([0, 1, 2], [1.0, 3, 2]), stats.norm(0, 1)
    check(
        lambda x: x * spline(0.5) * law.pdf(0.3),
        lambda: spline.c.__imul__(2),
        lambda: setattr(spline, "c", spline.c + 1),
        lambda: setattr(law, "args", (0, 2)),
    )
    turns = spatial.transform.Rotation.from_rotvec([[0, 0, 1], [0, 1, 0]])
    f = ccvnn.jit(lambda x: x * turns.magnitude())
    f(X), f(X), turns.__setitem__(0, turns[1] * turns[1])
    assert_same(f(X), X * [2, 1])


def test_a_row_of_a_record_array():
    table = np.ones(2, [("k", float), ("m", float)]).view(np.recarray)
    row, plain = table[0], np.asarray(table)[1]
    check(
        lambda x: x * row.k + plain["m"],
        lambda: table.k.fill(2),
        lambda: plain.__setitem__("m", 5),
    )


def test_pandas_objects():
    pd = pytest.importorskip("pandas")
    series = pd.Series([1.0, 2], index=["a", "b"])
    check(
        lambda x: x * series["a"],
        lambda: setattr(series, "index", ["b", "a"]),
        lambda: series.iloc.__setitem__(1, 7),
        lambda: series.__imul__(2),
    )
    frame = pd.DataFrame({"a": [1.0, 2], "b": pd.array([3, 4]), "c": ["u", "v"]})
    check(
        lambda x: x * frame["a"].values.astype(float) + frame.b[frame.c == "u"].sum(),
        lambda: frame.loc.__setitem__((0, "b"), 9),
        lambda: frame.loc.__setitem__((1, "c"), "u"),
        lambda: setattr(frame, "columns", ["b", "a", "c"]),
        lambda: frame.__setitem__("c", "v"),
    )


def test_a_frame_takes_few_checks(work):
    frame = pytest.importorskip("pandas").DataFrame({"a": [1.0, 2], "b": [3.0, 4]})
    f = ccvnn.jit(lambda x: x * frame["a"].values)
    for _ in range(3):
        assert_same(f(X), X * frame["a"].values), frame.describe()
    assert work["traces"] == 1
    assert len(f._look_up((X,), {})[0].recording.guards) < 80


def test_a_torch_tensor():
    torch = pytest.importorskip("torch")
    k = torch.ones(2, requires_grad=True)
    check(
        lambda x: x * k.detach().numpy() + k[0].item(),
        lambda: k.data.mul_(2),
        lambda: setattr(k, "data", torch.full([2], 5.0)),
        lambda: k.detach().numpy().fill(7),
    )
    k.sum().backward()
    check(lambda x: x * np.asarray(k.grad), lambda: k.sum().backward())
    table = torch.ones(2, 2).T
    check(
        lambda x: x @ np.asarray(table) * len(table),
        lambda: table.add_(1),
        lambda: table.unsqueeze_(0).fill_(3),
    )
    step = ccvnn.jit(lambda x: x + table.add_(1).max().item())
    assert [step(0.0) for _ in range(3)] == [4, 5, 6]
    f = ccvnn.jit(lambda x: x + torch.randn(2).numpy())
    torch.manual_seed(0)
    ours = [f(X) for _ in range(3)]
    torch.manual_seed(0)
    assert_same(ours, [f.function(X) for _ in range(3)])


def test_a_jax_array():
    held = Holder(pytest.importorskip("jax.numpy").ones(2))
    check(
        lambda x: np.multiply(x, held.k) + np.asarray(held.k).sum() * float(held.k[0]),
        lambda: setattr(held, "k", held.k + 1),
    )


def test_h5py_and_polars(tmp_path):
    h5py, polars = pytest.importorskip("h5py"), pytest.importorskip("polars")
    with h5py.File(tmp_path / "k.h5", "w") as file:
        k = file.create_dataset("k", data=X)
        check(lambda x: x * k[:], lambda: k.__setitem__(0, 5), doubt="cannot be checked")
    column = polars.Series([1.0, 2])
    check(lambda x: x * column.to_numpy(), lambda: column.__setitem__(0, 5), doubt="checked")


@pytest.mark.parametrize("folder", ["site-packages", "my-packages", "my-packages/numpy"])
def test_a_package_that_rebinds_a_function(folder, tmp_path, monkeypatch):
    (tmp_path / folder).mkdir(parents=True)
    (tmp_path / folder / "physics.py").write_text(
        "import numpy as np\nlaw = np.sin\nother = np.tanh\n"
        "def use(new):\n global law\n law = new\n"
        "def force(x):\n return law(x) * Spring().stiffness()\n"
        "class Spring:\n def stiffness(self):\n  return 1\n"
    )
    monkeypatch.syspath_prepend(tmp_path / folder)
    physics = importlib.import_module("physics")
    try:
        check(
            lambda x: physics.force(x),
            lambda: physics.use(np.cos),
            lambda: setattr(physics.Spring, "stiffness", lambda self: 2),
            lambda: setattr(physics, "force", np.exp),
        )
        check(
            lambda x: getattr(physics, "OTHER".lower())(x), lambda: vars(physics).update(other=abs)
        )
    finally:
        del sys.modules["physics"]


def test_a_patched_library(monkeypatch):
    check(
        lambda x: np.cbrt(x) * math.tau,
        lambda: monkeypatch.setattr(np, "cbrt", np.sqrt),
        lambda: monkeypatch.setattr(math, "tau", 6),
    )


def test_a_read_in_a_class_body():
    k = 2

    def f(x):
        class Settings:
            gain = k

        return x * Settings.gain

    check(f, lambda: setattr(f.__closure__[0], "cell_contents", 3))


def test_a_read_on_another_thread():
    settings = {"k": 2}

    def with_a_thread(x):
        found = []
        thread = threading.Thread(target=lambda: found.append(settings["k"]))
        thread.start()
        thread.join()
        return x * found[0]

    check(with_a_thread, lambda: settings.update(k=3), doubt="thread")
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        check(
            lambda x: x * pool.submit(lambda: settings["k"]).result(),
            lambda: settings.update(k=4),
            doubt="cannot be checked",
        )
    local = threading.local()
    local.k = 1
    check(lambda x: x * local.k, lambda: setattr(local, "k", 2), doubt="`local`")


def test_classes_that_change():
    class Slow:
        @classmethod
        def rate(cls):
            return 1

    class Fast(Slow):
        rate = classmethod(lambda cls: 2)

    thing = Slow()
    check(
        lambda x: x * thing.rate(),
        lambda: setattr(thing, "__class__", Fast),
        lambda: setattr(Fast, "rate", classmethod(lambda cls: 3)),
        lambda: delattr(Fast, "rate"),
        lambda: setattr(thing, "__dict__", {"rate": lambda: 4}),
    )


def test_a_first_call_at_the_debuggers_prompt(work):
    space = {"K": 2}
    space["f"] = f = ccvnn.jit(eval("lambda x: x * K", space))
    commands = io.StringIO("p f(1.0)\ncontinue\n")
    debugger = pdb.Pdb(stdin=commands, stdout=io.StringIO(), nosigint=True, readrc=False)
    debugger.run("pass", space)
    assert "2.0" in debugger.stdout.getvalue()
    space["K"] = 3
    assert f(1.0) == f(1.0) == 3
    assert work["traces"] == 2


@pytest.mark.parametrize("limit", [0, 2**24])
def test_a_read_only_memory_map(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(captures, "LARGE_MAP_BYTES", limit)
    writer = np.memmap(tmp_path / "k", float, "w+", shape=2000)
    k = np.memmap(tmp_path / "k", float, "r")
    plain, doubt = np.asarray(k), None if limit else "mapped file"
    check(lambda x: x * k.sum(), lambda: writer.fill(1), doubt=doubt)
    check(lambda x: x * plain.sum(), lambda: writer.fill(2), doubt=doubt)


def test_an_array_that_is_made_writable_again():
    k = np.ones(2000)
    k.flags.writeable = False
    check(lambda x: x * k.sum(), lambda: k.setflags(write=True) or k.fill(2))


def test_a_file(tmp_path):
    path = tmp_path / "k.txt"
    for read in (lambda: float(path.read_text()), lambda: np.loadtxt(path), lambda: stat(path)):
        path.write_text("2")
        check(lambda x, read=read: x * read(), lambda: path.write_text("30"), doubt="it calls")


def stat(path):
    return os.path.getsize(path)


@pytest.mark.parametrize("read", [lambda: os.environ["GAIN"], lambda: os.getenv("GAIN")])
def test_the_environment(read, monkeypatch):
    monkeypatch.setenv("GAIN", "2")
    check(lambda x: x * float(read()), lambda: monkeypatch.setenv("GAIN", "3"))


@pytest.mark.parametrize(
    "clock",
    [
        lambda: time.perf_counter(),
        functools.partial(time.monotonic),
        lambda: datetime.datetime.now().timestamp(),
    ],
)
def test_the_clock(clock):
    f = ccvnn.jit(lambda x: x + clock())
    first = f(0.0)
    time.sleep(0.001)
    assert f(0.0) > first


def test_memory_of_other_kinds():
    number, numbers = ctypes.c_double(1), (ctypes.c_double * 2)(1, 2)
    check(lambda x: x * number.value, lambda: setattr(number, "value", 2), doubt="`number`")
    check(lambda x: x * numbers[0], lambda: numbers.__setitem__(0, 3))


def test_the_program_is_reused_while_the_graph_is_the_same(work, tmp_path):
    path = tmp_path / "k.txt"
    path.write_text("2")
    f = ccvnn.jit(
        ccvnn.grad(lambda x: ccvnn.scan(lambda c, _: (c * float(path.read_text()), c), x, X)[0])
    )
    assert [f(1.0) for _ in range(3)] == [4] * 3
    path.write_text("3")
    assert [f(1.0) for _ in range(3)] == [9] * 3
    assert work["builds"] == 2


def test_reporting_is_no_reason_to_trace_again(work, tmp_path):
    log, lock = logging.getLogger("lab"), threading.Lock()

    @ccvnn.jit
    def f(x):
        with lock:
            print("tracing", x, file=file)
            log.warning("tracing")
            warnings.warn("tracing", stacklevel=1)
        return x * math.pi if x.ndim else time.time()

    with open(tmp_path / "log", "w") as file, pytest.warns(UserWarning, match="tracing"):
        assert_same([f(X), f(X), f(X)], [X * math.pi] * 3)
    assert work["traces"] == 1


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_benchmarks_simulations_are_traced_once(name):
    program = PROGRAMS[name]
    arguments = program.arguments(*program.small)
    leaves, structure = flatten((arguments, {}))
    specs = [Argument(ccvnn.Spec(leaf.shape, leaf.dtype)) for leaf in map(np.asarray, leaves)]
    assert record(program.in_ccvnn().function, structure, specs).is_current()


def popping():
    items = [3, 4, 5]
    return lambda x: x + items.pop()


def from_a_queue():
    items = queue.Queue()
    list(map(items.put, (5, 4, 3)))
    return lambda x: x + items.get()


def from_a_heap():
    items = [-5, -4, -3]
    return lambda x: x - heapq.heappop(items)


def iterating():
    items = itertools.count(5, -1)
    return lambda x: x + next(items)


def ticking():
    clock = types.SimpleNamespace(t=6)

    def f(x):
        clock.t -= 1
        return x + clock.t

    return f


def writing_through_an_alias():
    level = np.full(1, 6)

    def lower(array):
        array -= 1
        return array[0]

    return lambda x: x + lower(level)


def writing_through_a_ufunc():
    level = np.full(1, 6)

    def f(x):
        np.subtract(level, 1, level)
        return x + level[0]

    return f


def keeping_what_out_gives():
    level = np.full(1, 6)
    return lambda x: x + np.subtract(level, 1, level)[0]


def passing_out_to_an_alias():
    level, lower = np.full(1, 6), np.subtract
    return lambda x: x + lower(level, 1, level)[0]


def passing_out_to_a_method():
    level = np.full(1, 6)
    return lambda x: x + (level - 1).clip(0, 9, level)[0]


def setting_by_name():
    held = Holder(6)
    return lambda x: setattr(held, "k", held.k - 1) or x + held.k


def branching_on_a_count():
    held = Holder(0)

    def f(x):
        held.k += 1
        if held.k > 1:
            print(held.k)
            x = x - 1
        if held.k > 2:
            x = x - 1
        return x + 5

    return f


def reporting_to_the_users_own():
    held = Holder(0)

    def info(n, notes):
        notes.append(n)

    def f(x):
        notes = []
        held.k += 1
        info(held.k, notes)
        return x + 6 - notes[0]

    return f


def counting_its_log():
    log = []

    def f(x):
        log.append(None)
        return x + 6 - len(log)

    return f


def counting_in_a_dict():
    calls = {"n": 0}

    def f(x):
        calls["n"] += 1
        return x + 6 - calls["n"]

    return f


STATEFUL = [
    popping,
    from_a_queue,
    from_a_heap,
    iterating,
    ticking,
    writing_through_an_alias,
    writing_through_a_ufunc,
    keeping_what_out_gives,
    passing_out_to_an_alias,
    passing_out_to_a_method,
    setting_by_name,
    branching_on_a_count,
    reporting_to_the_users_own,
    counting_its_log,
    counting_in_a_dict,
]


@pytest.mark.parametrize("make", STATEFUL)
def test_state_is_used_up_as_in_python(make):
    f = ccvnn.jit(make())
    assert [f(0.0) for _ in range(3)] == [5, 4, 3]


@pytest.mark.parametrize("make", STATEFUL)
@pytest.mark.parametrize(
    "repeat", [ccvnn.vmap, lambda f: lambda x: ccvnn.scan(lambda c, each: (c, f(each)), 0.0, x)]
)
def test_state_cannot_be_used_up_in_a_body(make, repeat):
    with pytest.raises(TypeError, match="changes a value that it captured"):
        repeat(make())(X)


def test_ordinary_python_is_not_doubted():
    class Mode(enum.Enum):
        FAST = 2

    @dataclasses.dataclass
    class Settings:
        terms: list = dataclasses.field(default_factory=list)

    mode, folder, settings = Mode.FAST, pathlib.Path("runs"), Settings()
    matrix, cached = sparse.eye(2).tocsr(), functools.lru_cache(2)(np.ones)

    def f(x):
        with np.errstate(all="ignore"):
            x = x * mode.value * len(folder.name) + len(copy.deepcopy(settings).terms)
        return x * (matrix @ cached(2)) * stats.norm.pdf(0) * np.finfo(float).eps

    check(f, lambda: matrix.data.fill(2), lambda: settings.terms.append(1))


def test_a_write_that_changes_nothing_costs_one_more_trace(work):
    k = np.ones(2)

    @ccvnn.jit
    def f(x):
        total = 0
        total += x * k
        return total

    assert_same([f(X) for _ in range(5)], [X] * 5)
    assert work == {"traces": 2, "builds": 1}


class Holder:
    def __init__(self, k):
        self.k = k


def as_a_global(held, x):
    global STORED
    STORED = x[0]
    return STORED


def as_attributes(held, x):
    held.k, held.grid = x[0], np.arange(3.0)
    return held.k * held.grid[1]


def under_a_key(held, x):
    held.k["a"] = x
    return held.k["a"][0]


def by_update(held, x):
    held.k.update(a=x[0])
    return held.k["a"]


def in_new_containers(held, x):
    held.k, held.other, held.row = {"a": [x, 1]}, Holder(x[0]), np.array([x[0], x[1]])
    return (held.k["a"][0][0] + held.other.k + held.row[0]) / 3


@pytest.mark.parametrize(
    "store", [as_a_global, as_attributes, under_a_key, by_update, in_new_containers]
)
def test_storing_a_value_before_reading_it_is_no_reason_to_keep_tracing(store, work):
    held = Holder({})
    value = ccvnn.jit(lambda x: store(held, x) ** 2)
    slope = ccvnn.grad(lambda x: store(held, x) ** 2)
    for k in range(1, 6):
        assert value(k * X) == k**2
        assert_same(slope(k * X), np.array([2.0 * k, 0]))
    assert work == {"traces": 4, "builds": 2}


def test_a_stored_value_that_is_read_first_is_not_stale():
    held = Holder(None)

    @ccvnn.jit
    def asks(x):
        n, held.k = 0 if held.k is None else len(held.k), x
        return x + n

    assert [asks(x)[0] for x in (X, X, X, X[:1], X, X)] == [1, 3, 3, 3, 2, 3]
    held.k = None
    assert asks(X)[0] == 1

    @ccvnn.jit
    def uses(x):
        held.k = held.k * x
        return held.k

    held.k = 2.0
    assert_same(uses(X), 2 * X)
    with pytest.raises(TypeError, match="stored by another call"):
        uses(X)


def test_a_function_that_is_traced_at_each_call_warns_once(work):
    f = ccvnn.jit(lambda x: x * (time.time() > 0))
    with pytest.warns(RuntimeWarning, match="because it calls time.time") as caught:
        assert_same([f(X) for _ in range(50)], [X] * 50)
    assert len(caught) == work["builds"] == 1


def test_our_own_files(tmp_path):
    path = tmp_path / "k.ckpt"
    ccvnn.save(path, {"k": 1.0})
    with ccvnn.Store(path, "a") as store:
        check(lambda x: x * store["k"], lambda: store.update(k=2.0), doubt="cannot be checked")
    check(
        lambda x: x * ccvnn.load(path)["k"],
        lambda: ccvnn.save(path, {"k": 3.0}),
        doubt="cannot be checked",
    )


def test_an_open_npz_file(tmp_path):
    np.savez(tmp_path / "k.npz", k=X)
    with np.load(tmp_path / "k.npz") as file:
        assert_same(ccvnn.jit(lambda x: x * file["k"] * file.f.k)(X), X**3)


def test_trees_and_factorizations():
    points = np.eye(2)  # which the tree does not copy
    tree, factors = spatial.KDTree(points), sparse.linalg.splu(2 * sparse.eye(2, format="csc"))
    check(lambda x: x * tree.data[0] * factors.solve(X), lambda: points.fill(3))


def test_a_count_that_is_only_reported_is_not_checked(work):
    held, calls, log = Holder(0), [0], logging.getLogger("lab")

    @ccvnn.jit
    def f(x):
        held.k += 1
        calls[0] += 1
        if held.k % 1000 == 0:
            print(f"call {held.k}", flush=True)
        log.debug("call %d", calls[0])
        return -x

    assert_same([f(X) for _ in range(5)], [-X] * 5)
    assert work["traces"] <= 2


def test_other_keys_may_change(work):
    config = {"k": 2.0, "step": 0}
    f = ccvnn.jit(lambda x: x * config["k"] + config.get("offset", 0))
    for config["step"] in range(3):
        assert_same(f(X), 2 * X)
    assert work["traces"] == 1


def test_a_patched_layer_between_two_fits(monkeypatch):
    def fit(model):
        return model.fit(X[:, None], X[:, None], epochs=1, rng=0)["loss"][0]

    def make():
        return nn.Sequential([nn.Dense(1), nn.Tanh()])

    old = make()
    assert fit(old) != 2.5
    monkeypatch.setattr(nn.Tanh, "forward", lambda self, x: 0 * x)
    assert fit(make()) == fit(old) == 2.5
    monkeypatch.undo()
    assert fit(make()) != 2.5


@pytest.mark.parametrize("use", [lambda x, k: x * k[:9].sum(), lambda x, k: x * (x[0] * k).sum()])
def test_a_large_array_is_copied_once(use):
    k = np.arange(250_000.0)
    f = ccvnn.jit(lambda x: use(x, k))
    tracemalloc.start()
    for n in range(1, 11):
        assert_same(f(np.ones(n)), use(np.ones(n), k))
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 2 * k.nbytes
    k[0] = 5
    assert_same(f(X), use(X, k))


def test_many_shapes_in_turn_compile_once(work):
    f = ccvnn.jit(np.sum)
    for n in [*range(70), *range(70)]:
        assert f(np.ones(n)) == n
    assert work == {"traces": 70, "builds": 70}


@pytest.mark.parametrize(
    "rows", [lambda x, i: x[2 * i : 2 * i + 2], lambda x, i: x[(i - 1) * 2 + 2 : (1 + i) * 2, ...]]
)
def test_an_integer_that_places_a_batch_compiles_once(rows, work):
    data = np.arange(122.0).reshape(61, 2)
    f = ccvnn.grad(lambda w, x, i: np.mean(rows(x, i) @ w) * len(rows(x, i)))
    for i in range(30):
        assert_same(f(X, data, i), rows(data, i).sum(0))
    assert work == {"traces": 1, "builds": 1}
    for i in (30, -2, 3):  # a short batch, one counted from the end, and a whole one
        assert_same(f(X, data, i), rows(data, i).sum(0))
    assert work["traces"] == 3


def test_a_short_batch_may_come_first():
    f = ccvnn.grad(lambda w, x, i: np.sum(x[i : i + 3] * w))
    assert_same(f(X, np.arange(5.0), 3), np.array([3.0, 4]))


def test_one_warning_names_what_keeps_changing():
    rows, settings, steps = np.arange(100.0), {"rate": 0}, itertools.count()
    by_batch = ccvnn.grad(lambda w, i: np.sum(w * rows[i : i + 2]))
    by_rate, by_step = ccvnn.jit(lambda x: x * settings["rate"]), ccvnn.jit(lambda: next(steps))
    with pytest.warns(RuntimeWarning, match="keeps being traced again") as caught:  # noqa: PT031
        for i in range(50):
            settings["rate"] = i
            assert_same([by_batch(X, i), by_rate(X)], [rows[i : i + 2], i * X])
            assert by_step() == i
    assert {each.filename for each in caught} == {__file__}
    for name in ("argument 1", "`settings['rate']`", "`steps`"):
        assert sum(name in str(each.message) for each in caught) == 1


def test_python_without_the_gil_is_refused():
    code = "import numpy, sys; sys._is_gil_enabled = lambda: False; import ccvnn"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ImportError: ccvnn needs the GIL" in ended.stderr
