"""Convolution, pooling and attention, against loops that follow their definitions."""

import itertools

import numpy as np
import pytest

import ccvnn
from ccvnn import ops
from tests.checks import assert_same, check_derivatives

pytestmark = pytest.mark.kernels


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) for shape in shapes]


def windows(x, kernel, stride, padding, dilation, fill):
    """Return [batch, *positions, *window, channels]."""
    rank = len(kernel)
    x = np.pad(x, [(0, 0), *[(padding, padding)] * rank, (0, 0)], constant_values=fill)
    reach = [(k - 1) * dilation + 1 for k in kernel]
    view = np.lib.stride_tricks.sliding_window_view(x, reach, tuple(range(1, rank + 1)))
    view = np.moveaxis(view, rank + 1, -1)
    return view[:, *[np.s_[::stride]] * rank, *[np.s_[::dilation]] * rank]


def conv(x, weight, stride, padding, dilation, groups):
    patches = windows(x, weight.shape[1:-1], stride, padding, dilation, 0)
    width, each = weight.shape[-1], len(weight) // groups
    outputs = [
        np.tensordot(patches[..., o // each * width :][..., :width], w, w.ndim)
        for o, w in enumerate(weight)
    ]
    return np.stack(outputs, -1)


SETTINGS = [(1, 0, 1, 1), (2, 1, 1, 2), (3, 2, 2, 1), (1, 1, 1, 4)]
SHAPES = [((3, 11, 4), (3,)), ((2, 7, 8, 4), (2, 3)), ((37, 6, 5, 4), (1, 1))]


@pytest.mark.parametrize(("shape", "kernel"), SHAPES)
@pytest.mark.parametrize("settings", SETTINGS)
def test_conv(shape, kernel, settings, threads):
    x, weight = normal(shape, (8, *kernel, 4 // settings[-1]))
    assert_same(ops.conv(x, weight, *settings), conv(x, weight, *settings))
    check_derivatives(lambda x, w: ops.conv(np.sin(x), w, *settings), x, weight)


@pytest.mark.parametrize(("shape", "kernel"), SHAPES)
@pytest.mark.parametrize("settings", SETTINGS)
def test_conv_transpose_is_the_transpose(shape, kernel, settings):
    stride, padding, dilation, groups = settings
    x, weight = normal(shape, (8, *kernel, 4 // groups))
    y = conv(x, weight, *settings)
    pairs = zip(shape[1:], kernel, strict=False)
    extra = [(n + 2 * padding - (k - 1) * dilation - 1) % stride for n, k in pairs]

    def transposed(y, weight):
        return ops.conv_transpose(y, weight, stride, padding, extra, dilation, groups)

    (g,) = normal(y.shape)
    assert np.vdot(transposed(g, weight), x) == pytest.approx(np.vdot(g, y))
    check_derivatives(transposed, g, weight, order=1)


@pytest.mark.parametrize("shape", [(3, 11, 4), (5, 7, 8, 19)])
@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(2, 2, 0), (3, 2, 1), (2, 3, 0), (3, 1, 2)]
)
def test_pooling(shape, size, stride, padding, threads):
    (x,), rank = normal(shape), len(shape) - 2
    patches = windows(x, [size] * rank, stride, padding, 1, np.nan)
    for ours, reference in [(ops.max_pool, np.nanmax), (ops.avg_pool, np.nanmean)]:
        expected = reference(patches, tuple(range(rank + 1, 2 * rank + 1)))
        assert_same(ours(x, size, stride, padding), expected)
        check_derivatives(lambda x, f=ours: f(np.sin(x), size, stride, padding), x)


def test_a_size_of_zero_pools_the_whole_image():
    (x,) = normal((2, 5, 6, 3))
    assert_same(ops.avg_pool(x, 0), x.mean((1, 2), keepdims=True))


def test_what_no_window_reads_has_no_gradient():
    x = np.array([1.0, 4, -1]).reshape(1, 3, 1)
    gradient = ccvnn.grad(lambda x: ops.avg_pool(np.sqrt(x), 2).sum())(x)
    np.testing.assert_array_equal(gradient.ravel(), [0.25, 0.125, 0])


@pytest.mark.parametrize(("groups", "causal", "masked"), [(4, False, False), (2, True, True)])
def test_attention(groups, causal, masked, threads):
    q, k, v = normal((3, 5, 4, 6), (3, 7, groups, 6), (3, 7, groups, 2))
    mask = np.random.default_rng(1).random((3, 1, 5, 7)) < 0.5 if masked else None
    expected = np.zeros((3, 5, 4, 2))
    for b, i, h in itertools.product(range(3), range(5), range(4)):
        seen = [j for j in range(i + 3 if causal else 7) if mask is None or mask[b, 0, i, j]]
        weights = np.exp(k[b, seen, h * groups // 4] @ q[b, i, h] / 6**0.5)
        if seen:
            expected[b, i, h] = weights / weights.sum() @ v[b, seen, h * groups // 4]
    assert_same(ops.attention(q, k, v, mask=mask, causal=causal), expected)
    if masked:
        additive = np.where(mask, 0, -np.inf)
        assert_same(ops.attention(q, k, v, mask=additive, causal=causal), expected)
    check_derivatives(lambda *qkv: ops.attention(*qkv, mask=mask, causal=causal), q, k, v)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.conv(x, np.ones((2, 3, 3, 5))), "for 5 channels"),
        (lambda x: ops.conv(x, np.ones((2, 9, 3, 4))), "does not fit"),
        (lambda x: ops.conv(x, np.ones((2, 3, 3, 4)), stride=0), "stride needs 2 integers"),
        (lambda x: ops.max_pool(x, 2, padding=2), "empty"),
        (lambda x: ops.attention(x, x[:, :2], x), "fit one another"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((1, 5, 5, 4)))
