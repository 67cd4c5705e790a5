import numpy as np
import pytest
from scipy import ndimage, signal, special, stats

import ccvnn
from ccvnn import nn
from tests.checks import check_derivatives
from tests.nn.test_recurrent import unrolled


def standard(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def conv(x, w, b, stride=1, padding=0, dilation=1, groups=1):
    rank = x.ndim - 2
    x = np.pad(x, [(0, 0), *[(padding, padding)] * rank, (0, 0)])
    spread = np.zeros((len(w), *[(k - 1) * dilation + 1 for k in w.shape[1:-1]], w.shape[-1]))
    spread[:, *[slice(None, None, dilation)] * rank] = w
    parts = np.split(x, groups, -1)
    each = [
        signal.correlate(parts[i * groups // len(w)], kernel[None], "valid")
        for i, kernel in enumerate(spread)
    ]
    return np.concatenate(each, -1)[:, *[slice(None, None, stride)] * rank] + b


def conv_transpose(x, w, b):
    """With stride 2."""
    y = np.zeros((len(x), *(2 * np.array(x.shape[1:-1]) - 2 + w.shape[1:-1]), w.shape[-1]))
    for at in np.ndindex(x.shape[1:-1]):
        window = [slice(2 * i, 2 * i + k) for i, k in zip(at, w.shape[1:-1], strict=True)]
        y[:, *window] += np.tensordot(x[:, *at], w, 1)
    return y + b


def attention(q, k, v, w, b):
    scores = np.einsum("bqhd,bkhd->bhqk", q, k) / 2 + np.triu(np.full((3, 3), -np.inf), 1)
    mixed = np.einsum("bhqk,bkhd->bqhd", special.softmax(scores, -1), v)
    return mixed.reshape(2, 3, 8) @ w.T + b


def zoom(scales, order):
    return lambda x: ndimage.zoom(x, (1, *scales, 1), order=order, grid_mode=True, mode="nearest")


ROWS, LINE, IMAGE = [(5, 4)], [(2, 8, 4)], [(2, 4, 6, 4)]
# A layer, the shapes of its inputs, and what it does in training mode to inputs and parameters.
CASES = [
    (nn.Dense(3), LINE, lambda x, w, b: x @ w.T + b),
    (nn.Embedding(4, 3, dtype=float), [], lambda table: table[INDICES]),
    (nn.Attention(causal=True, project=True), [(2, 3, 2, 4)] * 3, attention),
    (nn.GRU(2), [(2, 4, 3), (2, 2)], lambda x, h, *p: unrolled(nn.GRU, p, x, h)[1]),
    (nn.LSTM(2), [(2, 4, 3), (2, 2), (2, 2)], lambda *a: unrolled(nn.LSTM, a[3:], *a[:3])[1]),
    (nn.Conditional(nn.Dense(4), nn.Tanh()), [(5,), *ROWS], lambda _, x, w, b: x @ w.T + b),
    (nn.Conv1D(6, 3, 2, 1, 2, dilation=2), LINE, lambda *a: conv(*a, 2, 1, 2, 2)),
    (nn.Conv2D(3, 3, padding="same"), IMAGE, lambda *a: conv(*a, padding=1)),
    (nn.ConvTranspose1D(3, 3, 2), LINE, conv_transpose),
    (nn.ConvTranspose2D(2, (2, 3), 2), IMAGE, conv_transpose),
    (nn.MaxPool1D(2), LINE, lambda x: x.reshape(2, 4, 2, 4).max(2)),
    (nn.MaxPool2D((2, 3)), IMAGE, lambda x: x.reshape(2, 2, 2, 2, 3, 4).max((2, 4))),
    (nn.AvgPool1D(2, stride=1), LINE, lambda x: (x[:, 1:] + x[:, :-1]) / 2),
    (nn.AvgPool2D(0), IMAGE, lambda x: x.mean((1, 2), keepdims=True)),
    (nn.Upsample1D(1.5, "linear"), LINE, zoom([1.5], 1)),
    (nn.Upsample1D(1.75), [(2, 4, 1)], lambda x: x[:, [0, 0, 1, 2, 2, 3, 3]]),
    (nn.Upsample2D((2, 3)), IMAGE, zoom([2, 3], 0)),
    (nn.Upsample2D(2, "bilinear"), IMAGE, zoom([2, 2], 1)),
    (nn.Upsample2D((3, 1), "bilinear"), IMAGE, zoom([3, 1], 1)),
    (nn.BatchNorm(), LINE, lambda x, s, b: standard(x, (0, 1)) * s + b),
    (nn.LayerNorm((1, 2)), LINE, lambda x, s, b: standard(x, (1, 2)) * s + b),
    (nn.RMSNorm(), ROWS, lambda x, s: x / np.sqrt((x**2).mean(1, keepdims=True) + 1e-5) * s),
    (
        nn.GroupNorm(2),
        LINE,
        lambda x, s, b: standard(x.reshape(2, 8, 2, 2), (1, 3)).reshape(x.shape) * s + b,
    ),
    (nn.Command(np.multiply, [nn.IN, nn.Trainable((4,))]), ROWS, np.multiply),
    (nn.Parameter((2, 3), dtype=float), [], lambda value: value),
    (nn.ReLU(), ROWS, lambda x: np.maximum(x, 0)),
    (nn.LeakyReLU(0.2), ROWS, lambda x: np.maximum(x, 0.2 * x)),
    (nn.GELU(), ROWS, lambda x: x * special.ndtr(x)),
    (nn.Swish(), ROWS, lambda x: x * special.expit(x)),
    (nn.Softplus(), ROWS, lambda x: np.logaddexp(x, 0)),
    (nn.Tanh(), ROWS, np.tanh),
    (nn.Sine(), ROWS, np.sin),
    (nn.Sigmoid(), ROWS, special.expit),
    (nn.Softmax(), ROWS, lambda x: special.softmax(x, -1)),
    (nn.Flatten(), LINE, lambda x: x.reshape(2, 32)),
    (nn.Add(), ROWS * 3, lambda a, b, c: a + b + c),
    (nn.Multiply(), ROWS * 3, lambda a, b, c: a * b * c),
    (nn.Concatenate(0), ROWS * 2, lambda *xs: np.concatenate(xs)),
    (nn.MatMul(transpose_b=True), LINE * 2, lambda a, b: a @ b.mT),
]
INDICES = np.array([[0, 3, 3], [1, 0, 2]])


@pytest.mark.parametrize(("layer", "shapes", "reference"), CASES, ids=[repr(c[0]) for c in CASES])
def test_values_and_gradients(layer, shapes, reference):
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal(shape) for shape in shapes]
    fixed = [INDICES] if isinstance(layer, nn.Embedding) else []
    layer = layer.copy().build(*fixed, *inputs)
    values = [rng.standard_normal(array.shape) for array in layer.parameters().values()]

    def f(*arrays):
        parameters = dict(zip(layer.parameters(), arrays[len(inputs) :], strict=True))
        return layer.apply(parameters, *fixed, *arrays[: len(inputs)], training=True)

    expected = reference(*inputs, *values)
    np.testing.assert_allclose(f(*inputs, *values), expected, atol=1e-11, strict=True)
    check_derivatives(f, *inputs, *values)


def test_every_layer_has_a_case():
    kinds = {x for x in vars(nn).values() if isinstance(x, type) and issubclass(x, nn.Layer)}
    others = {nn.Layer, nn.Model, nn.Sequential, nn.Dynamic, nn.Replicated, nn.Dropout}
    assert kinds - others == {type(layer) for layer, *_ in CASES}


@pytest.mark.parametrize(
    ("layer", "x", "shape", "bound"),
    [
        (nn.Dense(90), np.ones((1, 24)), (90, 24), 0.5),
        (nn.Conv2D(90, (2, 3), groups=2), np.ones((1, 5, 5, 8)), (90, 2, 3, 4), 0.5),
        (nn.ConvTranspose1D(6, 2, groups=2), np.ones((1, 5, 300)), (300, 2, 3), 1),
        (nn.Embedding(500, 100), INDICES, (500, 100), 0.1),
    ],
    ids=repr,
)
def test_first_values(layer, x, shape, bound):
    weight, *biases = layer.build(x, rng=0).parameters().values()
    assert weight.shape == shape
    assert stats.kstest(weight.ravel(), "uniform", (-bound, 2 * bound)).pvalue > 1e-3
    assert not np.any(biases)


@pytest.mark.parametrize(
    ("given", "data", "result"),
    [(None, "f2", "f4"), (None, "f8", "f8"), (None, "u1", "f4"), ("f4", "f8", "f4")],
)
def test_dtypes(given, data, result):
    model = nn.Sequential(
        [nn.Dense(3, dtype=given), nn.BatchNorm(), nn.LayerNorm(), nn.Dropout(0.1)]
    )
    assert model(np.eye(4, dtype=data), training=True).dtype == result
    assert model.states()["r-1-0"].dtype == np.promote_types(result, "f4")


def test_batch_norm_moves_its_statistics_only_in_training():
    x, layer = np.random.default_rng(0).normal(3, 2, (50, 2)), nn.BatchNorm(0.8)
    np.testing.assert_allclose(layer(x), x / np.sqrt(1 + 1e-5))
    layer(x, training=True)
    mean, variance = 0.2 * x.mean(0), 0.8 + 0.2 * x.var(0)
    for _ in range(2):
        np.testing.assert_allclose(layer(x), (x - mean) / np.sqrt(variance + 1e-5))


def test_layer_norm_takes_a_single_row():
    x, layer = np.random.default_rng(0).standard_normal((3, 4)), nn.LayerNorm()
    np.testing.assert_allclose(layer(x)[1], layer(x[1]), strict=True)


def test_dropout_is_keyed_by_seed_step_and_element(threads):
    x = np.ones((700, 300), np.float32)
    layer, twin = nn.Dropout(0.25).build(x, rng=0), nn.Dropout(0.25).build(x, rng=0)
    first, second = layer(x, training=True), layer(x, training=True)
    assert set(np.unique(first)) == {0, np.float32(4 / 3)}
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.004)
    assert np.mean((first == 0) & (second == 0)) == pytest.approx(0.0625, abs=0.003)
    np.testing.assert_array_equal(twin(x.ravel()[:999], training=True), first.ravel()[:999])
    np.testing.assert_array_equal(ccvnn.grad(lambda x: twin(x, training=True).sum())(x), second)


def test_a_shared_dropout_draws_anew_and_rests_in_test_mode():
    x, layer = np.ones(20_000), nn.Dropout(0.5)
    model = nn.Sequential([layer, nn.Sequential([layer])]).build(x, rng=0)
    np.testing.assert_array_equal(model(x), x)
    assert np.mean(model(x, training=True) == 4) == pytest.approx(0.25, abs=0.01)
    whole = nn.Dropout(0.5, whole=True).build(x, rng=0)
    assert {tuple(np.unique(whole(x[:9], training=True))) for _ in range(30)} == {(0,), (2,)}


def test_random_streams_look_independent():
    class Noise(nn.Layer):
        def forward(self, x, rng):
            return rng.random(x.shape), rng.random(x.shape), rng.standard_normal(x.shape)

    x = np.empty(1 << 17)
    u, v, normal = Noise().build(x, rng=0)(x)
    assert stats.kstest(u, "uniform").pvalue > 1e-3
    assert stats.kstest(normal, "norm").pvalue > 1e-3
    for a, b in [(u, v), *[(u[:-lag], u[lag:]) for lag in (1, 2, 3, 64, 100, 1024, 65536)]]:
        assert stats.chisquare(np.histogram2d(a, b, 16)[0].ravel()).pvalue > 1e-4


@pytest.mark.parametrize(
    "layer",
    [
        *(kind() for kind in (nn.LeakyReLU, nn.GELU, nn.Swish, nn.Softplus, nn.Tanh, nn.Sine)),
        *(nn.Sigmoid(), nn.Softmax(), nn.MaxPool2D(2), nn.AvgPool2D(3)),
        nn.Upsample2D(3, "linear"),
    ],
    ids=repr,
)
def test_an_image_of_bytes_is_not_computed_in_half_precision(layer):
    image = np.random.default_rng(0).integers(256, size=(2, 3, 3, 2), dtype=np.uint8)
    np.testing.assert_array_equal(layer(image), layer(image.astype(np.float32)), strict=True)
    model = nn.Sequential([layer, nn.Dense(1)]).build(image)
    assert model.parameters()["t-0-0"].dtype == np.float32


def test_an_empty_batch_does_not_spoil_running_statistics():
    layer = nn.BatchNorm().build(np.ones((2, 3)))
    with pytest.raises(ValueError, match="empty batch"):
        layer(np.ones((0, 3)), training=True)
    np.testing.assert_array_equal(layer.states()["r-0-1"], 1)
