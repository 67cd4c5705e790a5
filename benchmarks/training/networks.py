"""Classifiers and their data: CNNs, a transformer, and MLPs that are bound by their matmuls.

A network is written once, against `f`, which holds a library's own fused building blocks.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np


class Classifier(NamedTuple):
    forward: Any
    params: list[Any]
    batch: tuple[Any, Any]


def _problem(forward, shapes, input_shape, classes):
    """Weights are [out, ..., in]. A vector is a bias, unless its shape is given as a bare int."""
    rng = np.random.default_rng(0)

    def initial(shape):
        if isinstance(shape, int) or len(shape) == 1:
            return np.full(shape, isinstance(shape, int), "float32")
        return (rng.standard_normal(shape) / math.prod(shape[1:]) ** 0.5).astype("float32")

    batch = rng.standard_normal(input_shape, "float32"), rng.integers(0, classes, input_shape[0])
    return Classifier(forward, [initial(shape) for shape in shapes], batch)


def _affine(*shape):
    return [shape, shape[:1]]


def wide_mlp(widths, rows):
    def forward(f, params, x):
        for i in range(0, len(params) - 2, 2):
            x = f.relu(f.dense(x, *params[i : i + 2]))
        return f.dense(x, *params[-2:])

    shapes = [s for m, n in itertools.pairwise(widths) for s in _affine(n, m)]
    return _problem(forward, shapes, (rows, widths[0]), widths[-1])


def image_cnn(side, first, second, rows):
    def forward(f, params, x):
        x = f.max_pool(f.relu(f.conv(x, *params[0:2])))
        x = f.max_pool(f.relu(f.conv(x, *params[2:4])))
        return f.dense(x.reshape(rows, -1), *params[4:])

    last = ((side - 2) // 2 - 2) // 2
    shapes = _affine(first, 3, 3, 1) + _affine(second, 3, 3, first) + _affine(10, last**2 * second)
    return _problem(forward, shapes, (rows, side, side, 1), 10)


def signal_cnn(length, width, rows):
    """The MNIST-1D paper's."""

    def forward(f, params, x):
        for i in (0, 2, 4):
            x = f.relu(f.conv(x, *params[i : i + 2], stride=2, padding=1))
        return f.dense(x.reshape(rows, -1), *params[6:])

    last = -(-((length - 3) // 2 + 1) // 4)
    shapes = _affine(width, 5, 1) + 2 * _affine(width, 3, width) + _affine(10, last * width)
    return _problem(forward, shapes, (rows, length, 1), 10)


def transformer(width, length, rows, heads=4):
    def forward(f, params, x):
        for block in (params[:12], params[12:24]):
            h = f.dense(f.layer_norm(x, *block[0:2]), *block[2:4])
            h = h.reshape(rows, length, 3, heads, width // heads)
            h = f.attention(h[:, :, 0], h[:, :, 1], h[:, :, 2]).reshape(rows, length, width)
            x = x + f.dense(h, *block[4:6])
            h = f.gelu(f.dense(f.layer_norm(x, *block[6:8]), *block[8:10]))
            x = x + f.dense(h, *block[10:12])
        return f.dense(x.mean(1), *params[24:])

    norm = [width, (width,)]
    block = norm + _affine(3 * width, width) + _affine(width, width)
    block += norm + _affine(4 * width, width) + _affine(width, 4 * width)
    return _problem(forward, 2 * block + _affine(10, width), (rows, length, width), 10)
