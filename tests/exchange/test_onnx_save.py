"""What we export passes ONNX's checker, and gives our numbers in ONNX Runtime."""

import numpy as np
import onnx
import pandas as pd
import pytest
import scipy.special

import ccvnn
from ccvnn import Spec, nn, ops
from ccvnn.exchange.tracing import trace_on_specs
from ccvnn.trace.tree import flatten
from tests.cases import CASES
from tests.cases.table import Real
from tests.checks import assert_same
from tests.exchange.onnx_models import check_saved, normal, runtime
from tests.test_cases import VARIANTS


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def free_batch(x):
    return Spec((None, *x.shape[1:]), x.dtype)


def check_model(path, model, x):
    return check_saved(path, model.build(x, rng=0), [free_batch(x)], [x], [x[:1]])


def test_an_mlp(path):
    layers = [nn.Dense(16), nn.BatchNorm(), nn.ReLU(), nn.Dropout(0.5), nn.Dense(3), nn.Softmax()]
    model = nn.Sequential(layers)
    assert {"MatMul", "Relu", "Softmax"} <= check_model(path, model, normal(5, 4))
    graph = onnx.load(path).graph
    assert {x.name for x in graph.initializer} == {*model.parameters(), *model.states()}
    assert graph.input[0].type.tensor_type.shape.dim[0].dim_param


def test_a_cnn(path):
    convolutions = [
        nn.Conv2D(8, 3, padding=1),
        nn.Conv2D(4, 1, groups=2),
        nn.Conv2D(8, 2, groups=4),
    ]
    pools = [nn.MaxPool2D(2), nn.AvgPool2D(2, stride=1)]
    model = nn.Sequential([*convolutions, nn.ReLU(), *pools, nn.Flatten(), nn.Dense(10)])
    kinds = check_model(path, model, normal(3, 9, 8, 3))
    assert {"Conv", "MaxPool", "AveragePool"} <= kinds
    assert "Gather" not in kinds  # which stands in for windows that were not recognised


def test_a_pooled_maximum_passes_nan_on(path):
    x = normal(1, 4, 4, 2)
    x[0, 0, 0, 0] = x[0, 3, 3, 1] = np.nan
    assert "MaxPool" in check_saved(path, lambda x: ops.max_pool(x, 2), [x], [x])


def test_a_gelu_network_fitted_on_a_float64_frame(path):
    frame = pd.DataFrame(np.float64(normal(20, 3)), columns=[*"abc"])
    model = nn.Sequential([nn.Dense(8), nn.GELU(), nn.Dense(1)])
    model.fit(frame, frame["a"] * frame["b"], rng=0)
    ccvnn.onnx.save(path, model, [Spec((None, 3), "float64")])
    assert_same(runtime(path)(frame.to_numpy()), model(frame))


TRANSCENDENTAL = [
    *(np.tan, np.arcsin, np.arccos, np.arctan, np.exp, np.expm1, np.log1p),
    *(np.sinh, np.cosh, np.tanh, np.arcsinh, np.arccosh, np.arctanh),
    *(getattr(scipy.special, x) for x in ("expit", "log_expit", "erf", "erfc", "ndtr")),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", TRANSCENDENTAL, ids=lambda function: function.__name__)
def test_functions_keep_their_digits_in_the_tails(path, function, dtype):
    limits = np.finfo(dtype)
    wide, near_one = np.geomspace(1e-30, 1e30, 61), 1 + np.outer([-1, 1], [1e-3, 1e-6, 1e-12])
    x = np.r_[np.linspace(0, 40, 401), wide, *near_one, np.pi / 2, 710.2, np.inf, np.nan]
    x = np.r_[x, -x].astype(dtype)
    ccvnn.onnx.save(path, function, [x])
    (actual,), expected = runtime(path)(x), function(np.float64(x)).astype(dtype)
    conditions = 1 + np.fmin(x * x, 1500) * (function.__name__ in ("erfc", "ndtr"))
    close = np.isclose(actual, expected, 8 * limits.eps * conditions, 1e3 * limits.tiny, True)
    assert not x[~close].tolist()


@pytest.mark.parametrize("x", [0.0, 0.7, -1.0, 3.0])
def test_those_functions_keep_their_slopes_when_loaded_back(path, x):
    def total(x):
        outside = (np.arcsin, np.arccos, np.arctanh, np.arccosh, np.log1p)
        return np.logaddexp(x, 2 * x) + sum(f(x) for f in TRANSCENDENTAL if f not in outside)

    ccvnn.onnx.save(path, total, [0.0])
    loaded = ccvnn.onnx.load(path)
    assert ccvnn.grad(lambda x: loaded(x)[0])(x) == pytest.approx(ccvnn.grad(total)(x), rel=1e-9)


@pytest.mark.parametrize("n", [1, 2, 5])
def test_determinants_in_float64(path, n):
    a = np.float64(normal(4, n, n))
    a[0], a[1, :, 0], a[2, 0, 0] = np.eye(n)[::-1], 0, 0
    check_saved(path, np.linalg.det, [free_batch(a)], [a])


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.norms = [nn.LayerNorm(), nn.RMSNorm()]
        self.mix, self.up, self.down = nn.Dense(48), nn.Dense(32), nn.Dense(16)

    def forward(self, x):
        heads = self.mix(self.norms[0](x)).reshape(*x.shape[:2], 3, 2, 8)
        x = x + ops.attention(*np.unstack(heads, axis=2), causal=True).reshape(x.shape)
        return x + self.down(ops.gelu(self.up(self.norms[1](x))))


def test_a_transformer(path):
    model = nn.Sequential([nn.Embedding(30, 16), Block(), Block(), nn.Dense(30)])
    assert "Softmax" in check_model(path, model, np.arange(21).reshape(3, 7))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: ops.conv(x, w, stride=(2, 1), padding=(0, 1), dilation=(1, 2)),
        lambda x, w: ops.conv_transpose(x, w, stride=2, padding=1, output_padding=1),
        lambda x, w: ops.avg_pool(x, 3, padding=1) + ops.max_pool(x, 3, padding=1),
        ccvnn.grad(lambda x, w: np.sum(ops.max_pool(ops.conv(x, w), 2) ** 2), (0, 1)),
    ],
)
def test_windows(path, function):
    x, w = normal(2, 7, 6, 3), normal(3, 2, 2, 3)
    check_saved(path, function, [free_batch(x), w], [x, w], [x[:1], w])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("variant", ["free axes", "special values"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.slow
def test_the_table_of_cases(path, variant, dtype):
    saved = 0
    for case in CASES:
        pairs = list(zip(case.arguments(dtype.__name__), case.specs, strict=True))
        specs = arguments = [x for x, _ in pairs]
        if variant == "free axes":
            free = [free_batch(x) if isinstance(s, Real) and x.ndim else x for x, s in pairs]
            try:
                least = trace_on_specs(case.function, free).least
                specs = free if max(least.values(), default=0) <= 2 else specs
            except (TypeError, ValueError, IndexError):
                pass  # it needs the lengths
        elif variant in case.skips or "argsort" in case.name:  # NumPy's order of ties is its own
            continue
        else:
            change = VARIANTS[variant]
            arguments = [dtype(change(x)) if isinstance(s, Real) else x for x, s in pairs]
        try:
            expected = ccvnn.jit(case.function)(*arguments)
            ccvnn.onnx.save(path, case.function, specs)
        except (NotImplementedError, np.linalg.LinAlgError):
            continue
        onnx.checker.check_model(path, full_check=True)
        try:
            assert_same(runtime(path)(*flatten(arguments)[0]), expected, slack=3)
        except Exception as error:
            error.add_note(f"in the case {case.name!r}")
            raise
        saved += 1
    assert saved > 400


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8, np.uint32, np.float16, np.float64])
def test_dtypes_that_onnx_has_little_arithmetic_for(path, dtype):
    def function(x):
        return x + x, x * x, x @ x.T, np.where(x > x[0], x, x[1]), x.max(0), x[:0].any(), x.cumsum()

    x = np.arange(0, 120, 10).reshape(3, 4).astype(dtype)
    check_saved(path, function, [x], [x])


def test_containers_numbers_and_names(path):
    def function(p, rate):
        return {"sum": p["a"] + rate * p["b"], "same": p["a"], "count": p["a"].shape[0]}

    specs = [{"a": Spec(("rows",), "float32"), "b": Spec(("rows",), "float32")}, 1.0]
    check_saved(path, function, specs, [{"a": normal(3), "b": -normal(3)}, 0.5])
    ccvnn.onnx.save(path, function, specs, input_names=["a", "b", "Mul_2"], output_names=[*"xyz"])
    model = ccvnn.onnx.load(path)
    assert (model.inputs[0].shape, model.outputs) == (("rows",), ("x", "y", "z"))
    assert model(b=[1], a=[2], Mul_2=3)[0].tolist() == [5]
    with pytest.raises(ValueError, match="input_names must be a list of 3"):
        ccvnn.onnx.save(path, function, specs, input_names=["a"])
    with pytest.raises(ValueError, match="must all differ"):
        ccvnn.onnx.save(path, function, specs, input_names=[*"abx"], output_names=[*"xyz"])


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x: x[1] * x, [1.0, 2.0, 3.0, 4.0], [1.0]),
        (lambda x: x.astype(int) ** x.astype(int), [2.0], [-2.0]),
    ],
)
def test_what_we_would_refuse_fails_in_the_runtime(path, function, good, bad):
    check_saved(path, function, [Spec((None,), "float64")], [np.array(good)])
    with pytest.raises(Exception, match="out of data bounds"):
        runtime(path)(np.array(bad))


def test_one_error_lists_all_that_cannot_be_exported(path):
    def function(x):
        y = np.linalg.inv(x)
        return scipy.special.gammaln(y), np.linalg.eigh(y)[1]

    path.write_bytes(b"old")
    with pytest.raises(NotImplementedError) as caught:
        ccvnn.onnx.save(path, function, [normal(3, 3)])
    _, *lines = str(caught.value).splitlines()
    assert [line.split(",")[0].strip() for line in lines] == ["inv", "gammaln", "eigh"]
    assert lines[0].endswith("y = np.linalg.inv(x)")
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"old"]
