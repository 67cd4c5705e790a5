"""Operators against ONNX Runtime, with settings and opsets that the node tests leave out."""

import numpy as np
import pytest

import ccvnn
from tests.exchange.onnx_models import check_loaded, normal, one_node


def windows(rng):
    rank = int(rng.integers(1, 4))
    kernel = rng.integers(1, 4, rank)
    options = {"kernel_shape": kernel.tolist(), "strides": rng.integers(1, kernel + 1).tolist()}
    padding = str(rng.choice(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    if padding == "NOTSET":
        options["pads"] = rng.integers(0, np.tile(kernel, 2)).tolist()
        options["dilations"] = rng.integers(1, 3, rank).tolist()
    return normal(2, 4, *rng.integers(5, 9, rank).tolist()), options | {"auto_pad": padding}


def conv(rng):
    (x, options), group = windows(rng), int(rng.choice([1, 2, 4]))
    weight = normal(8, 4 // group, *options["kernel_shape"])
    return x, one_node("Conv", x, weight, normal(8), group=group, **options)


def conv_transpose(rng):
    (x, options), group = windows(rng), int(rng.choice([1, 2, 4]))
    weight = normal(4, 3, *options["kernel_shape"])
    options["output_padding"] = rng.integers(0, options["strides"]).tolist()
    return x, one_node("ConvTranspose", x, weight, normal(3 * group), group=group, **options)


def max_pool(rng):
    (x, options), (ceil, order) = windows(rng), rng.integers(0, 2, 2).tolist()
    ceil *= options["auto_pad"] == "NOTSET"
    return x, one_node("MaxPool", x, outputs=2, ceil_mode=ceil, storage_order=order, **options)


def average_pool(rng):
    (x, options), (ceil, count) = windows(rng), rng.integers(0, 2, 2).tolist()
    ceil *= options["auto_pad"] == "NOTSET"
    if ceil and count:
        del options["dilations"]
    return x, one_node("AveragePool", x, ceil_mode=ceil, count_include_pad=count, **options)


def resize(rng):
    x = normal(1, 2, *rng.integers(2, 9, 2).tolist())
    places = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
    options = {
        "mode": str(rng.choice(["nearest", "linear", "cubic"])),
        "nearest_mode": str(rng.choice(["floor", "ceil", "round_prefer_floor"])),
        "coordinate_transformation_mode": str(rng.choice(places)),
    }
    scales = np.float32([1, 1, *rng.choice([0.5, 1, 2, 4], 2)])
    return x, one_node("Resize", x, None, scales, **options)


def slice_(rng):
    x, steps = normal(5, 4), rng.choice([-2, -1, 1, 3], 2)
    starts, ends = rng.integers(-8, 8, (2, 2))
    return x, one_node("Slice", x, starts, ends, [-1, 0], steps)


def pad(rng):
    x, mode = normal(6, 5), str(rng.choice(["constant", "edge", "reflect"]))
    return x, one_node("Pad", x, rng.integers(-1, 3, 4), np.float32(7), mode=mode)


def scatter(rng):
    x, reduction = normal(4, 3), str(rng.choice(["add", "mul", "max", "min"]))
    indices = rng.integers(-4, 4, (7, 2))
    return x, one_node("ScatterElements", x, indices, normal(7, 2), reduction=reduction)


@pytest.mark.parametrize(
    "draw", [conv, conv_transpose, max_pool, average_pool, resize, slice_, pad, scatter]
)
def test_random_settings(draw):
    rng = np.random.default_rng(0)
    for _ in range(20):
        x, model = draw(rng)
        check_loaded(model, x)


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("Softmax", {}),
        ("LogSoftmax", {"axis": 0}),
        ("Hardmax", {"axis": -2}),
        ("ReduceMean", {"axes": [0, -1], "keepdims": 0}),
        ("ReduceSum", {}),
        ("ReduceL2", {"axes": [1]}),
        ("Unsqueeze", {"axes": [0, -1]}),
        ("Squeeze", {}),
        ("Split", {"axis": 1, "split": [1, 3], "outputs": 2}),
        ("Dropout", {"ratio": 0.3}),
        ("Selu", {"gamma": 2.0}),
        ("MeanVarianceNormalization", {}),
    ],
)
def test_opset_11(kind, attributes):
    x = 1 + normal(3, 4, 1, 5)
    check_loaded(one_node(kind, x, opset=11, **attributes), x)


def test_integer_division_rounds_towards_zero():
    x = np.array([7, -7, 6, -1])
    check_loaded(one_node("Div", x, [2, 2, -4, 3]), x)


def test_layer_norm_does_not_cancel():
    x = 1000 + normal(2, 64)
    (y,) = ccvnn.onnx.load(one_node("LayerNormalization", x, np.ones(64, np.float32)))(x)
    np.testing.assert_allclose(y.std(1), 1, rtol=1e-3)
