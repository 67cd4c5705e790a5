"""A free axis takes any size: the answer is NumPy's, or else there is a clear refusal."""

import itertools
import re

import numpy as np
import pytest

import ccvnn
import ccvnn.numpy as cnp
from ccvnn import Spec, nn, ops
from ccvnn.exchange.tracing import trace_on_specs
from ccvnn.graph import Dim
from ccvnn.graph.dim import is_surely_natural, larger, smaller
from tests.cases import CASES
from tests.cases.table import Real
from tests.checks import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
ROWS = Spec((None, 3), "float64")

# These loop over the first axis, pick places by its size, or would change rank with it.
REFUSED = re.compile(r"unstack|squeeze|.*_indices_from|delete|insert|fill in a loop|polyval|vander")


def rows(n, *shape):
    return np.random.default_rng(n).normal(size=(n, *shape))


def resized(case, old, new):
    def changed(x):
        return x._replace(shape=tuple(new if n == old else n for n in x.shape))

    return case._replace(specs=[changed(x) if isinstance(x, Real) else x for x in case.specs])


def answer(case):
    try:
        return [case.function(*case.arguments("float64"))]
    except (ValueError, IndexError, ZeroDivisionError):
        return []


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_case_with_its_first_axis_free(case, exported):
    old = next((x.shape[0] for x in case.specs if isinstance(x, Real) and x.shape), None)
    free = resized(case, old, "n").specs
    specs = [Spec(x.shape, "float64") if isinstance(x, Real) else x for x in free]
    # If NumPy takes no other size, or it is refused, the case still goes through a file.
    if old is None or not answer(resized(case, old, old + 1)):
        sizes, specs = [old], case.arguments("float64")
    elif REFUSED.match(case.name):
        with pytest.raises(TypeError, match="free axis"):
            exported(case.function, *specs)
        sizes, specs = [old], case.arguments("float64")
    else:
        sizes = [0, 1, old + 4]["empty" in case.skips :]
    entry = exported(case.function, *specs)
    least = int(max(re.findall(r">= (\d+)", str(entry.function.variants[0])), default=0))
    assert (
        least <= 1 or not answer(resized(case, old, least - 1)) or re.search("co[nrv]", case.name)
    )
    for n in sizes:
        arguments = resized(case, old, n).arguments("float64")
        if (n or 0) < least:
            with pytest.raises(TypeError, match=f">= {least}"):
                entry(*arguments)
            continue
        for expected in answer(resized(case, old, n)):
            assert_same(entry(*arguments), expected, slack=100)


def shifted(x):
    y = cnp.zeros((x.shape[0] + 1, 3))
    y[1:] = x
    y[::2] *= 2
    return y


ANY_SIZE = {
    "slices": lambda x: (x[1:] - x[:-1], x[2:] - 2 * x[1:-1] + x[:-2], x[1:][1:] * x[:-2], x[::-2]),
    "halves": lambda x: np.concatenate([x[x.shape[0] // 2 :], x[: x.shape[0] // 2]]) + x,
    "alternate": lambda x: np.concatenate([x[::2], x[1::2] + x[: x.shape[0] // 2]]) + x,
    "ends": lambda x: (np.concatenate([x[:1], np.diff(x, axis=0)]) + x, x[:5], x[-5:]),
    "shapes": lambda x: (x.reshape(-1), x[1:].reshape(-1, 3, 1), x.reshape(np.prod(x.shape))),
    "statistics": lambda x: (x.mean(0), x.var(0, ddof=1), x.std(), ops.softmax(x, 0)),
    "creation": lambda x: (
        cnp.arange(x.shape[0])[:, None] * x + cnp.ones(x.shape) + cnp.full((x.shape[0], 1), 2),
        cnp.arange(x.shape[0], 0, -2, dtype="float32"),
        cnp.linspace(0, 1, x.shape[0]) + cnp.eye(x.shape[0]) + cnp.identity(x.shape[0]),
    ),
    "arithmetic": lambda x: (
        x.astype("float32") / x.shape[0] * (x.shape[0] + 1) ** -0.5,
        np.sqrt(x.shape[0]) + 1 / (1 + x.size) + 0.5 * x.shape[0] - np.ones(3) * x.shape[0],
        np.where(x.shape[0] == 1, x, -x) + (x.shape[0] > 2) + (x.shape[0] != 0),
        (x.shape[0] % 3, -x.shape[0] // 2, 2 ** x.shape[0], np.maximum(x.shape[0], 2), *x.shape),
    ),
    "table": lambda x: x + cnp.array(np.arange(30.0).reshape(10, 3))[cnp.arange(x.shape[0])],
    "writes": shifted,
    "grad": ccvnn.grad(lambda x: np.sum(np.sin(x[1:] * x[:-1])) + x.mean() ** 2),
    "vmap": ccvnn.vmap(ccvnn.hessian(lambda row: np.sum(np.cumprod(row) ** 2))),
    "jacobian": ccvnn.jacobian(lambda x: np.tanh(x[:, 0]) * x.sum()),
    "kernel": lambda x: ccvnn.grad(
        lambda x: np.linalg.cholesky(x @ x.T + cnp.eye(x.shape[0])).sum()
    )(x),
}


@pytest.mark.parametrize("name", ANY_SIZE)
def test_any_size(name, exported):
    function = ANY_SIZE[name]
    entry = exported(function, ROWS)
    for n in (0, 1, 2, 3, 8):
        assert_same(entry(rows(n, 3)), function(rows(n, 3)), slack=100)


def test_an_ode_over_any_times_and_any_batch(exported):
    def solution(y, t):
        return ccvnn.vmap(lambda y: ccvnn.odeint(lambda y, t: np.sin(t) - y**3, y, t))(y)

    entry = exported(solution, ROWS, Spec((None,), "float64"))
    for n, times in ((0, 3), (1, 1), (4, 6)):
        arguments = rows(n, 3), np.linspace(0, 2, times)
        assert_same(entry(*arguments), solution(*arguments))


def test_a_function_that_needs_rows_says_how_many(exported):
    def function(x):
        return np.concatenate([[x[2]], x[:-1]]) + x - x.max(0)

    entry = exported(function, ROWS)
    assert_same(entry(rows(3, 3)), function(rows(3, 3)))
    with pytest.raises(TypeError, match=r"float64\[n, 3\]\), n >= 3"):
        entry(rows(2, 3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / len(x),
        lambda x: x if x.shape[0] else -x,
        lambda x: x if x.shape[0] > 0 else -x,
        lambda x: x if x.shape[0] == 1 else -x,
        lambda x: x if x.shape != (1, 3) else -x,
        lambda x: x if x.shape[0] in {1, 2} else -x,
        lambda x: x if x.shape[0] % 2 else -x,
        lambda x: x * max(x.shape[0], 1),
        lambda x: x * int(x.shape[0] / 2),
        lambda x: x * float(x.size),
        lambda x: [x[i] for i in range(x.shape[0])],
        lambda x: sum(x),
        lambda x: np.zeros(x.shape),
        lambda x: np.ones(x.shape[0]),
        lambda x: np.arange(x.shape[0]),
        lambda x: np.ones(9)[: x.shape[0]],
    ],
)
def test_python_never_learns_a_size(function, exported):
    with pytest.raises(TypeError, match=r"x.shape\[0\], not len") as caught:
        exported(function, ROWS)
    # Python 3.14 words a failed hash anew, and the traceback then ends at the user's line.
    assert "test_free_axes.py" in f"{caught.value} {caught.traceback[-1].path}"


def wired():
    x = nn.Input()
    h = nn.Add()(*[layer()(x) for layer in (nn.GELU, nn.LeakyReLU, nn.ReLU, nn.Sigmoid, nn.Sine)])
    h = nn.Multiply()(h, *[layer()(x) for layer in (nn.Softplus, nn.Swish, nn.Tanh)])
    scores = nn.MatMul(transpose_b=True)(h, nn.Dynamic(lambda x: nn.Dense(x.shape[-1]))(x))
    return nn.Model(x, [nn.Concatenate(0)(scores, scores), nn.Attention()(h, x, h)])


def conditional():
    x = nn.Input()
    return nn.Model(
        x, nn.Conditional(nn.Dense(3), nn.Tanh())(nn.Command(lambda x: x[:, 0] > 0)(x), x)
    )


LAYERS = [
    (wired(), (None, 2, 4)),
    (nn.Sequential([nn.GRU(3, return_sequences=True), nn.LSTM(2, go_backwards=True)]), (None, 2)),
    (conditional(), (3,)),
    (
        nn.Sequential([nn.Command(lambda x: (x > 0).astype(int), [nn.IN]), nn.Embedding(2, 3)]),
        (None,),
    ),
    (nn.Sequential([nn.ConvTranspose1D(2, 3, 2), nn.MaxPool1D(2)]), (None, 2)),
    (nn.Sequential([nn.Dense(4), nn.BatchNorm(), nn.Dropout(0.5), nn.Softmax()]), (3,)),
    (nn.Sequential([nn.LayerNorm(), nn.RMSNorm(), nn.GroupNorm(2), nn.Flatten()]), (5, 4)),
    (nn.Sequential([nn.Conv2D(4, 3, 2, 1), nn.MaxPool2D(2), nn.ConvTranspose2D(2, 3)]), (8, 8, 2)),
    (nn.Sequential([nn.Upsample2D(1.5, "linear"), nn.AvgPool2D(2, padding=1)]), (4, 4, 1)),
    (nn.Sequential([nn.Conv1D(3, 3, 2, 1), nn.Upsample1D(2), nn.AvgPool1D(0)]), (None, 2)),
    (nn.Command(lambda x: ops.attention(x, x, x, causal=True), [nn.IN]), (None, 2, 4)),
]


@pytest.mark.parametrize(("model", "shape"), LAYERS)
def test_layers(model, shape, exported):
    def example(n):
        return rows(n, *[n + 3 if k is None else k for k in shape]).astype("float32")

    entry = exported(model.build(example(2), rng=0), Spec((None, *shape), "float32"))
    for n in (0, 1, 6):
        assert_same(entry(example(n)), model(example(n)))


def test_slices_of_slices_have_numpys_lengths():
    bounds = [None, -3, -1, 0, 2]
    keys = [slice(*each) for each in itertools.product(bounds, bounds, [1, 2, -1, -3])]
    rng, shapes = np.random.default_rng(0), []
    pairs = [(key, keys[rng.integers(len(keys))]) for key in keys]

    def function(x):
        shapes.extend(x[a][b].shape[0] for a, b in pairs)
        return x

    trace_on_specs(function, [ROWS])
    for n in range(9):
        found = [k.bind({"n": n}) if isinstance(k, Dim) else k for k in shapes]
        assert found == [len(range(n)[a][b]) for a, b in pairs]


def test_arithmetic_on_lengths_agrees_with_integers():
    rng = np.random.default_rng(0)
    steps = [
        larger,
        smaller,
        np.add,
        np.subtract,
        lambda a, b: a // 3,
        lambda a, b: (a * b + 1) // 2,
    ]
    for _ in range(100):
        choices = rng.integers(6, size=(4, 3))

        def length(n, m, choices=choices):
            values = [n, m, 2, -1, n * m, 2 * n]
            for step, a, b in choices:
                values.append(steps[step](values[-1 - a], values[-1 - b]) + 0 * n)
                values[-1] = values[-1] if isinstance(values[-1], Dim) else int(values[-1])
            return values[-1]

        free = length(Dim.named("n"), Dim.named("m", 1))
        for n, m in itertools.product(range(5), range(1, 5)):
            value = free.bind({"n": n, "m": m}) if isinstance(free, Dim) else free
            assert value == length(n, m)
            assert value >= 0 or not is_surely_natural(free)
