"""A compiled function never answers from a value that has since changed."""

import collections
import contextvars
import cProfile
import dataclasses
import functools
import gc
import importlib
import random
import sys
import types
import weakref

import numpy as np
import pytest
from scipy import interpolate

import ccvnn
from tests.checks import assert_same

X = np.array([1.0, 2.0])
K = 2.0


def helper(x):
    return x * K


def check(function, *changes):
    compiled = ccvnn.jit(function)
    assert_same(compiled(X), function(X))
    for change in changes:
        before = function(X)
        change()
        assert not np.array_equal(before, function(X))
        assert_same(compiled(X), function(X))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * K,
        lambda x: helper(x),
        lambda x: sum([x * K for _ in range(2)]),
        lambda x: x * globals()["K"],
        lambda x: x * sys.modules[__name__].K,
        functools.partial(lambda f, x: f(x), helper),
        ccvnn.jit(helper),
        ccvnn.grad(lambda x: helper(x).sum()),
    ],
)
def test_a_global(function, monkeypatch):
    check(function, lambda: monkeypatch.setitem(globals(), "K", 3.0))


def test_a_helper_that_is_replaced(monkeypatch):
    check(lambda x: helper(x), lambda: monkeypatch.setitem(globals(), "helper", np.sin))


def test_a_closure_variable():
    k = 0.0

    def change(value):
        nonlocal k
        k = value

    def inner(x):
        return x + k

    changes = [functools.partial(change, value) for value in (1.0, X, np.float32(7))]
    check(lambda x: inner(x), *changes)


class Plain:
    offset = 0

    def __init__(self):
        self.k = 2

    @property
    def twice(self):
        return 2 * self.k + self.offset

    def __call__(self, x):
        return x * self.twice


@dataclasses.dataclass(slots=True)
class Slotted:
    k: int = 2


@pytest.mark.parametrize("make", [Plain, Slotted, lambda: types.SimpleNamespace(k=2)])
@pytest.mark.parametrize("read", [lambda c: c.k, lambda c: getattr(c, "K".lower())])
def test_an_attribute(make, read):
    holder = types.SimpleNamespace(config=make())
    check(lambda x: x * read(holder.config), lambda: setattr(holder.config, "k", 5))


def test_an_object_that_is_called(monkeypatch):
    plain = Plain()
    check(
        plain,
        lambda: setattr(plain, "k", 3),
        lambda: monkeypatch.setattr(Plain, "offset", 1),
        lambda: setattr(plain, "offset", 2),
    )


def test_an_object_that_is_passed():
    f, plain = ccvnn.jit(lambda x, model: model(x)), Plain()
    f(X, plain)
    plain.k = 10
    assert_same(f(X, plain), 20 * X)


def test_items():
    config = {"model": {"k": 2}, "terms": [1, (collections.deque([1]),)]}
    check(
        lambda x: x * config["model"]["k"] + len(config["terms"]) + sum(config["terms"][1][0]),
        lambda: config["model"].update(k=3),
        lambda: config.update(model={"k": 4}),
        lambda: config["terms"].append(0),
        lambda: config["terms"][1][0].append(5),
    )
    check(lambda x: x * config.get("new", 1), lambda: config.update(new=2))


def test_a_default_argument():
    def f(x, k=[2]):  # noqa: B006
        return x * k[0]

    check(f, lambda: f.__defaults__[0].insert(0, 3), lambda: setattr(f, "__defaults__", ([4],)))


@pytest.mark.parametrize(
    "view", [lambda a: a, lambda a: a.T, lambda a: np.broadcast_to(a[::2], (4, 2, 3))]
)
def test_an_array_written_in_place(view):
    base = np.ones((3, 3))
    k = view(base)
    check(lambda x: x * np.exp(k).sum(), lambda: base.__setitem__((2, 2), 5))


def test_an_array_inside_a_scipy_object():
    spline = interpolate.BSpline(np.arange(8.0), np.ones(5), 2)
    check(lambda x: x * spline(3.0), lambda: spline.c.__imul__(2))


def test_cached_helpers():
    @functools.cache
    def settings():
        return {"k": np.ones(2)}

    check(lambda x: x * settings()["k"], lambda: settings()["k"].fill(2), settings.cache_clear)


def tries(config):
    try:
        return config.k
    except AttributeError:
        return 1


@pytest.mark.parametrize("read", [tries, lambda c: getattr(c, "k", 1), lambda c: len(vars(c))])
@pytest.mark.parametrize("make", [types.SimpleNamespace, lambda: types.ModuleType("config")])
def test_an_attribute_that_appears(make, read):
    config = make()
    check(lambda x: x * read(config), lambda: setattr(config, "k", 5))


def test_indirect_holders():
    table, plain, variable = {"k": 2}, Plain(), contextvars.ContextVar("k", default=1)
    proxy, reference = types.MappingProxyType(table), weakref.ref(plain)
    masked = np.ma.array([1.0, 3], mask=[0, 0])
    check(
        lambda x: x * proxy["k"] * reference().k * variable.get() * masked.mean(),
        lambda: table.update(k=3),
        lambda: setattr(plain, "k", 3),
        lambda: variable.set(2),
        lambda: masked.__setitem__(0, np.ma.masked),
    )


def test_a_data_frame():
    frame = pytest.importorskip("pandas").DataFrame({"a": [1.0, 2], "b": [0.0, 0]})
    check(
        lambda x: x * frame["a"].to_numpy(),
        lambda: frame.__setitem__("a", [5.0, 6]),
        lambda: frame.loc.__setitem__((0, "a"), 9.0),
    )


def test_a_relative_import(tmp_path, monkeypatch):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/config.py").write_text("K = 2")
    (tmp_path / "lab/model.py").write_text("def f(x):\n from .config import K\n return x * K")
    monkeypatch.syspath_prepend(tmp_path)
    function = importlib.import_module("lab.model").f
    check(function, lambda: setattr(sys.modules["lab.config"], "K", 3))


def test_a_value_that_is_set_up_on_first_use_is_allowed():
    holder = types.SimpleNamespace(k=None)

    def f(x):
        if holder.k is None:
            holder.k = np.ones(2)
        return x * holder.k

    check(f, lambda: holder.k.fill(3))


def test_what_is_not_used_is_not_guarded():
    traces, state = [], {"k": 2.0, "step": 0, "data": np.zeros(10)}
    holder = types.SimpleNamespace(state=state, log=[])

    @ccvnn.jit
    def f(x):
        traces.append(1)
        return x * holder.state["k"]

    for step in range(3):
        state["step"], state["k"] = step, float("2")
        state["data"] += 1
        holder.log.append(f(X))
    assert len(traces) == 1


def test_counting_traces_does_not_cause_them():
    log, tally, holder, count = [], {"n": 0}, types.SimpleNamespace(n=0), 0

    @ccvnn.jit
    def f(x):
        nonlocal count
        log.append(x.shape)
        tally["n"] += 1
        holder.n += 1
        count += 1
        return x

    for x in (X, X[:1], X, X[:1]):
        f(x)
    assert len(log) == tally["n"] == holder.n == count == 2


def test_the_garbage_collectors_callbacks_are_not_guarded():
    traces, clock = [], types.SimpleNamespace(ticks=0)

    def callback(phase, info):
        clock.ticks = clock.ticks + 1

    @ccvnn.jit
    def f(x):
        traces.append([[] for _ in range(50_000)])
        return x

    gc.callbacks.append(callback)
    try:
        for _ in range(2):
            f(X)
            gc.collect(0)
    finally:
        gc.callbacks.remove(callback)
    assert len(traces) == 1
    assert gc.isenabled()


def test_a_profiler_keeps_running():
    with cProfile.Profile() as profile:
        ccvnn.jit(helper)(X)
        Slotted()
    names = {getattr(entry.code, "co_name", "") for entry in profile.getstats()}
    assert {"helper", "__init__"} <= names


def draws(x, rng):
    y = x + rng.normal(size=2) * rng.random() + rng.integers(5, size=2)
    return rng.normal(y, x), rng.uniform(0, x), rng.permutation(x), rng.choice(x, 3)


def test_a_generator_gives_numpys_stream():
    f, ours, theirs = ccvnn.jit(draws), np.random.default_rng(0), np.random.default_rng(0)
    for _ in range(3):
        assert_same(f(X, ours), draws(X, theirs))
    assert ours.random() == theirs.random()


def test_a_gradient_passes_through_a_draw():
    gradient = ccvnn.grad(lambda s, rng: rng.normal(0, s).sum())(X, np.random.default_rng(0))
    assert_same(gradient, np.random.default_rng(0).standard_normal(2))


GENERATOR = np.random.default_rng(0)
cached_generator = functools.cache(lambda: np.random.default_rng(0))


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.rand(),  # noqa: NPY002
        lambda: random.random(),
        lambda: GENERATOR.normal(),
        GENERATOR.normal,
        lambda: np.random.default_rng().normal(),
        random.Random(0).random,
        lambda: cached_generator().random(),
    ],
)
def test_frozen_randomness_is_refused(draw):
    with pytest.raises(TypeError, match=r"Pass a numpy\.random\.Generator as an argument"):
        ccvnn.jit(lambda x: x + draw())(X)


def test_numbers_that_are_the_same_each_time_are_allowed():
    def f(x, noisy=False):
        return GENERATOR.normal() if noisy else x + np.random.default_rng(1).normal()

    check(f)


def test_draws_that_cannot_be_replayed_are_refused():
    with pytest.raises(TypeError, match="cannot take traced values"):
        ccvnn.jit(lambda x, rng: rng.poisson(x))(X, GENERATOR)
    with pytest.raises(TypeError, match="Generator"):
        ccvnn.jit(lambda x, rng: x + rng.rand())(X, np.random.RandomState(0))
