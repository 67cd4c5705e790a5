"""Calling compiled functions: arguments, results, caching and errors."""

import collections
import dataclasses
import functools
import math
import numbers
import pickle
import tracemalloc

import numpy as np
import pytest

import ccvnn
from ccvnn.trace import context
from ccvnn.transforms import cache
from tests.checks import assert_same, check_values

X = np.arange(1.0, 7).reshape(2, 3)


def counted(function, **options):
    """Return a compiled function, and a list that grows each time that it is traced."""
    traces = []

    def wrapper(*args, **kwargs):
        traces.append(1)
        return function(*args, **kwargs)

    return ccvnn.jit(wrapper, **options), traces


@dataclasses.dataclass(frozen=True, slots=True)
class Spring:
    k: object
    label: str = "spring"


Pair = collections.namedtuple("Pair", "a b")


def test_containers_keep_their_types():
    tree = {"z": [X, (2.0, None)], "a": Pair(Spring(X), collections.OrderedDict(n=3))}
    result = ccvnn.jit(lambda tree: tree)(tree)
    assert list(result) == ["z", "a"]
    assert result["z"][1] == (2.0, None)
    assert (type(result["a"]), result["a"].a.label) == (Pair, "spring")
    assert type(result["a"].b) is collections.OrderedDict
    assert_same(result, tree)


def test_one_trace_for_each_signature():
    f, traces = counted(lambda x, k=1.0: x * k)
    for x, k in [(X, 2.0), (X + 1, 3.0), (np.asfortranarray(X), 4.0), (X[::-1], 5.0)]:
        assert_same(f(x, k), x * k)
    assert len(traces) == 1
    f(X.astype("float32"), 2.0), f(X[0], 2.0), f(X, k=2.0), f(X, 2.0)
    assert len(traces) == 4


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "uint8", "bool"])
@pytest.mark.parametrize("k", [2, 2.5, True, np.float64(2), np.int16(2)])
def test_python_numbers_are_weakly_typed(dtype, k):
    check_values(lambda x, k: (x * k, x * (k + k), x + 2**k, x < k), X.astype(dtype), k)


def test_python_arithmetic_gives_python_numbers():
    result = ccvnn.jit(lambda n, rate: (n + 1, rate * 0.5**n, n > 1, np.exp(rate)))(3, 2.0)
    assert [type(x) for x in result] == [int, float, bool, np.ndarray]
    assert result[:3] == (4, 0.25, True)


def test_a_python_integer_must_fit():
    with pytest.raises(OverflowError, match="int8"):
        ccvnn.jit(lambda x, k: x + k)(X.astype("int8"), 300)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda n: n**3, OverflowError),
        (lambda n: n + (2**63 - 21), OverflowError),
        (lambda n: -n - (2**63 - 20), OverflowError),
        (lambda n: -n * n * n, OverflowError),
        (lambda n: 1 << n, OverflowError),
        (lambda n: 7 // (n - 3_000_000), ZeroDivisionError),
    ],
)
def test_python_integers_never_wrap(function, error):
    assert ccvnn.jit(function)(20) == function(20)
    with pytest.raises(error):
        ccvnn.jit(function)(3_000_000)


def test_static_arguments():
    f = ccvnn.jit(lambda x, n, sign="+": x[:n] if sign == "+" else -x[:n], static_argnums=1)
    assert_same([f(X, 1), f(X, n=2), f(X, 1, "-")], [X[:1], X, -X[:1]])
    g = ccvnn.jit(static_argnames="k")(lambda x, k: x * k)
    assert g(np.arange(2), 1).dtype == np.int64
    assert g(np.arange(2), 1.0).dtype == np.float64
    assert [np.signbit(g(1.0, zero)) for zero in (0.0, -0.0)] == [False, True]


def test_results_are_the_callers_own():
    f, x = ccvnn.jit(lambda x: (y := x + 1, y, x, np.ones(2000))), np.zeros(2000)
    first, second = f(x), f(x + 10)
    third = f(first[0])
    arrays = [x, *first, *second, *third]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    assert all(a.flags.writeable for a in arrays)
    assert [result[0][0] for result in (first, second, third)] == [1, 11, 2]
    grown = f(x)[0]
    grown.resize(5000, refcheck=False)
    assert grown.sum() == 2000


def test_odd_views():
    b, f = np.random.default_rng(0).random((300, 1000, 2)), ccvnn.jit(lambda a: a - 1)
    for _ in range(20):
        np.testing.assert_array_equal(f(b[::-1, :, 0]), b[::-1, :, 0] - 1)


def test_many_shapes_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 2**21)
    f = ccvnn.jit(np.mean)

    def call_on(lengths):
        for n in lengths:
            assert f(np.arange(n, dtype=float)) == (n - 1) / 2

    with pytest.warns(RuntimeWarning, match="more shapes than can be kept"):
        call_on(range(1, 100))
    tracemalloc.start()
    call_on(range(100, 200))
    before = tracemalloc.get_traced_memory()[0]
    call_on(range(200, 300))
    growth = tracemalloc.get_traced_memory()[0] - before
    tracemalloc.stop()
    assert 20 < len(f._programs) == len(f._cache.recordings) <= 32
    assert growth < 1_000_000


@ccvnn.jit
def doubled(x):
    return 2 * x


def cubed(x, n=3):
    return np.sum(x**n)


class Model:
    scale = 3

    @ccvnn.jit
    def apply(self, x):
        return self.scale * x


def test_methods():
    assert_same(Model().apply(X), 3 * X)


@pytest.mark.parametrize(
    "f", [doubled, ccvnn.jit(cubed, static_argnames="n"), ccvnn.grad(cubed), ccvnn.ops.exp]
)
def test_pickling(f):
    expected = f(X)
    assert_same(pickle.loads(pickle.dumps(f))(X), expected)


def test_explain():
    text = ccvnn.jit(lambda x, w: np.tanh(x @ w).sum()).explain(
        np.ones((9000, 40)), np.ones((40, 40))
    )
    for word in ("region of 9,000 rows", "contract", "tanh", "bytes of arena"):
        assert word in text


def branches(x):
    if x.sum() > 0:
        return x
    return -x


def fills(x):
    y = np.zeros(3)
    y[0] = x[0, 0]
    return y


def writes(x):
    x += 1


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x + x.T, ValueError, r"broadcast.*\(2, 3\) \(3, 2\)"),
        (lambda x: x @ x, ValueError, "matmul.*not aligned"),
        (lambda x: x.reshape(4, -1), ValueError, "cannot reshape"),
        (lambda x: x.sum(axis=2), ValueError, "axis 2"),
        (lambda x: x.sum(axes=1), TypeError, "axes"),
        (lambda x: x[2], IndexError, "index 2 is out of bounds"),
        (lambda x: x * 1j, TypeError, "complex"),
        (lambda x: x * "a", TypeError, "multiply"),
        (lambda x: np.fft.rfft(x), TypeError, "rfft cannot be traced"),
        (lambda x: math.sin(x[0, 0]), TypeError, "instead of `math`"),
        (lambda x: np.concatenate([x, x.T]), ValueError, "concatenate"),
        (branches, TypeError, r"(?s)np.where.*if x.sum\(\) > 0"),
        (fills, (TypeError, ValueError), r"(?s)ccvnn.numpy.*y\[0\] = "),
        (writes, ValueError, "cannot write to its arguments"),
    ],
)
def test_errors_name_the_cause_and_the_line(function, error, message):
    with pytest.raises(error, match=message) as caught:
        ccvnn.jit(function)(X)
    assert f"{__file__}:" in str(caught.value)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        (X.astype(complex), "complex"),
        (np.array(["a"]), "dtype <U1"),
        (np.array([None]), "dtype object"),
        (np.ma.masked_less(X, 2), "MaskedArray"),
        ({1, 2}, "hashable"),
    ],
)
def test_bad_arguments(argument, message):
    with pytest.raises(TypeError, match=message) as caught:
        doubled(argument)
    assert "doubled(argument)" in str(caught.value)


def test_other_misuse():
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="holds itself"):
        doubled(loop)
    with pytest.raises(ValueError, match="cannot change a list, dict"):
        ccvnn.jit(lambda p: p.update(a=p["a"] + 1))({"a": X})
    with pytest.raises(TypeError, match="cannot return a"):
        ccvnn.jit(lambda x: {x.ndim})(X)
    with pytest.raises(ValueError, match="no device 'tpu'"):
        ccvnn.jit(cubed, device="tpu")
    with pytest.raises(ValueError, match="no such argument"):
        ccvnn.jit(cubed, static_argnums=2)


def test_a_symbol_cannot_outlive_its_call():
    kept = []
    ccvnn.jit(lambda x: kept.append(x))(X)
    for use in (lambda: kept[0] + 1, lambda: doubled(kept[0])):
        with pytest.raises(TypeError, match="has ended"):
            use()
    with pytest.raises(TypeError, match="stored by another call"):
        ccvnn.jit(lambda x: x + kept[0])(X)


def test_an_endless_trace_is_refused(monkeypatch):
    def endless(x):
        while True:
            x = x + 1

    monkeypatch.setattr(context, "MAX_OPERATIONS", 1000)
    with pytest.raises(ValueError, match=r"1,000 operations.*loop"):
        ccvnn.jit(endless)(X)


def test_long_programs_need_no_recursion():
    def chain(x):
        for _ in range(3000):
            x = (x * 1.0001).T[::-1]
        return x.sum()

    assert_same(ccvnn.grad(chain)(X), np.full_like(X, 1.0001**3000))


@pytest.mark.parametrize("flag", [True, False, None])
def test_a_flag_is_pythons_own(flag):
    def f(x, options):
        return x * x if options["square"] is True else -x if options["square"] is None else x

    assert ccvnn.jit(f)(3.0, {"square": flag}) == f(3.0, {"square": flag})
    assert ccvnn.grad(f)(3.0, {"square": flag}) == {True: 6, False: 1, None: -1}[flag]


@functools.singledispatch
def rank(x):
    return 0


rank.register(np.ndarray, lambda x: 1)
rank.register(float, lambda x: 2)


def test_isinstance_gives_pythons_answer():
    kinds = np.ndarray, float, int, bool, np.generic, np.floating, numbers.Real, numbers.Integral

    def questions(x):
        values = x, x * 2, np.sum(x)
        return [[rank(each), *(isinstance(each, kind) for kind in kinds)] for each in values]

    compiled = ccvnn.jit(questions)
    for x in (X, 2.0, 2, True, np.float32(2), np.float64(2), np.array(2.0), np.int8(2)):
        assert compiled(x) == questions(x)
