"""Convolution and pooling, over arrays shaped [batch, *space, channels].

A setting is an integer, or a sequence with one for each spatial axis.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.graph import Node
from ccvnn.ops.command import command, in_single_precision, real
from ccvnn.primitives.windows import Slide, fold, unfold
from ccvnn.trace import wrap

Setting = int | Sequence[int]


def _each(name: str, setting: Setting, x: Node, least: int) -> list[int]:
    rank = x.ndim - 2
    if rank < 1:
        raise ValueError(f"expected an array shaped [batch, *space, channels], not {x.shape}")
    values = list(setting) if isinstance(setting, Sequence) else [setting] * rank
    if len(values) != rank or min(map(operator.index, values)) < least:
        raise ValueError(f"{name} needs {rank} integers of at least {least}, not {setting}")
    return [int(value) for value in values]


def _inside(shape: Sequence[int], margins: Sequence[int], lengths: Sequence[int]) -> p.Window:
    """Return a window on the spatial axes of an array."""
    spans = [p.Span(margin, 1, n) for margin, n in zip(margins, lengths, strict=True)]
    return (p.Span(0, 1, shape[0]), *spans, p.Span(0, 1, shape[-1]))


def _windows(x: Node, slides: Sequence[Slide], padding: Sequence[int], fill: float) -> Node:
    """Return [batch, *positions, *window, channels]."""
    batch, *space, channels = x.shape
    padded = [n + 2 * margin for n, margin in zip(space, padding, strict=True)]
    if any(n < slide.reach for n, slide in zip(padded, slides, strict=True)):
        reach = tuple(slide.reach for slide in slides)
        raise ValueError(f"a window of {reach} does not fit in {tuple(padded)}, padding included")
    canvas = p.full((batch, *padded, channels), fill, x)
    return unfold(p.assemble.update(canvas, _inside(x.shape, padding, space), x), 1, slides)


def _operands(
    x: Any, weight: Any, stride: Setting, dilation: Setting, groups: int
) -> tuple[Node, Node, list[Slide], Any]:
    x, weight = real(x), real(weight)
    result = np.result_type(x.dtype, weight.dtype)
    x, weight = (each.astype(np.promote_types(result, np.float32)).node for each in (x, weight))
    strides, dilations = _each("stride", stride, x, 1), _each("dilation", dilation, x, 1)
    if weight.ndim != x.ndim or 0 in weight.shape or groups < 1 or weight.shape[0] % groups:
        raise ValueError(f"a weight of {weight.shape} in {groups} groups does not fit {x.shape}")
    return x, weight, list(map(Slide, weight.shape[1:-1], strides, dilations)), result


@command("stride", "padding", "dilation", "groups")
def conv(
    x: Any,
    weight: Any,
    stride: Setting = 1,
    padding: Setting = 0,
    dilation: Setting = 1,
    groups: int = 1,
) -> Any:
    """Correlate `x` with a weight shaped ``[out, *kernel, in / groups]``.

    The kernel is not flipped. `padding` adds that many zeros on both sides.

    Examples
    --------
    >>> import numpy as np
    >>> from ccvnn import ops
    >>> ops.conv(np.array([[[1.0], [2.0], [4.0]]]), np.array([[[-1.0], [1.0]]]))[0, :, 0]
    array([1., 2.])
    """
    x, weight, slides, dtype = _operands(x, weight, stride, dilation, groups)
    filters, *kernel, width = weight.shape
    if x.shape[-1] != width * groups:
        raise ValueError(f"the weight is for {width * groups} channels, not shape {x.shape}")
    windows = _windows(x, slides, _each("padding", padding, x, 0), 0)
    places, taps = windows.shape[: x.ndim - 1], math.prod(kernel)
    if width == 1 < groups:  # depthwise: there are no matrices, only products along the channels
        weight = p.move_axis(p.reshape(weight, (groups, filters // groups, taps)), 2, 0)
        weight = p.reshape(weight, (*kernel, groups, filters // groups))
        products = p.reshape(windows, (*windows.shape, 1)) * weight
        y = p.reduce_sum(products, range(len(places), windows.ndim - 1))
    else:
        # The reshape copies each window into a row of a matrix, one tile at a time.
        windows = p.reshape(windows, (*windows.shape[:-1], groups, width))
        windows = p.move_axis(windows, windows.ndim - 2, len(places))
        split = [groups] if groups > 1 else []  # without the axis, a bias can join the matmul
        rows = p.reshape(windows, (*places, *split, taps * width))
        weight = p.reshape(weight, (*split, filters // groups, taps * width))
        lead = range(rows.ndim - 1)
        y = p.contract(rows, [*lead, "k"], weight, [*lead[len(places) :], "o", "k"], [*lead, "o"])
    return wrap(p.reshape(y, (*places, filters))).astype(dtype)


@command("stride", "padding", "output_padding", "dilation", "groups")
def conv_transpose(
    x: Any,
    weight: Any,
    stride: Setting = 1,
    padding: Setting = 0,
    output_padding: Setting = 0,
    dilation: Setting = 1,
    groups: int = 1,
) -> Any:
    """Apply the transpose of `conv`, with a weight shaped ``[in, *kernel, out / groups]``.

    `padding` is cut from both sides of the result, and `output_padding` lengthens its far side.
    """
    x, weight, slides, dtype = _operands(x, weight, stride, dilation, groups)
    (*places, channels), (_, *kernel, width) = x.shape, weight.shape
    if channels != weight.shape[0]:
        raise ValueError(f"the weight is for {weight.shape[0]} channels, not shape {x.shape}")
    margins, extras = _each("padding", padding, x, 0), _each("output_padding", output_padding, x, 0)
    space = [(n - 1) * w.stride + w.reach for n, w in zip(places[1:], slides, strict=True)]
    longer = [n + extra for n, extra in zip(space, extras, strict=True)]
    lengths = [n - 2 * margin for n, margin in zip(longer, margins, strict=True)]
    if min(lengths) < 1 or 0 in places[1:]:
        raise ValueError(f"a padding of {padding} leaves nothing of shape {x.shape}")

    lead = range(len(places))
    x = p.reshape(x, (*places, groups, channels // groups))
    weight = p.reshape(weight, (groups, channels // groups, math.prod(kernel), width))
    windows = p.contract(x, [*lead, "g", "i"], weight, "giko", [*lead, "k", "g", "o"])
    windows = p.reshape(windows, (*places, *kernel, groups * width))
    y = fold(windows, (places[0], *space, groups * width), 1, slides)
    canvas = p.full((places[0], *longer, groups * width), 0, y)
    y = p.assemble.update(canvas, p.whole(y.shape), y)
    return wrap(p.crop(y, _inside(y.shape, margins, lengths))).astype(dtype)


def _pooled(
    op: p.Reduction, x: Node, size: Setting, stride: Setting | None, padding: Setting, fill: float
) -> Node:
    sizes = [k or n for k, n in zip(_each("size", size, x, 0), x.shape[1:], strict=False)]
    strides = sizes if stride is None else _each("stride", stride, x, 1)
    margins = _each("padding", padding, x, 0)
    if any(margin >= k for margin, k in zip(margins, sizes, strict=True)):
        raise ValueError(f"a padding of {padding} would leave windows of {size} empty")
    # One window needs no stride, and a free axis could not be divided by one.
    whole = [k == n and not m for k, n, m in zip(sizes, x.shape[1:], margins, strict=False)]
    strides = [1 if is_whole else step for is_whole, step in zip(whole, strides, strict=True)]
    windows = _windows(x, list(map(Slide, sizes, strides)), margins, fill)
    return op(windows, range(x.ndim - 1, windows.ndim - 1))


@command("size", "stride", "padding")
@in_single_precision
def max_pool(x: Any, size: Setting, stride: Setting | None = None, padding: Setting = 0) -> Any:
    """Return the maximum of each window. Elements that tie share the gradient.

    A `size` of 0 means the whole axis, and `stride` defaults to the size. Padding never wins.
    """
    return wrap(_pooled(p.reduce_max, x.node, size, stride, padding, -np.inf))


@command("size", "stride", "padding")
@in_single_precision
def avg_pool(x: Any, size: Setting, stride: Setting | None = None, padding: Setting = 0) -> Any:
    """Return the mean of each window, not counting padding. The settings are `max_pool`'s."""
    ones = p.full((1, *x.shape[1:-1], 1), 1, x.node)
    total, count = (
        _pooled(p.reduce_sum, each, size, stride, padding, 0) for each in (x.node, ones)
    )
    return wrap(total / count)
