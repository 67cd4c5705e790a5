"""Sliding windows. Those of `ccvnn.ops` are recognised, since runtimes have kernels for them."""

import math
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.exchange.onnx.translations.arranging import positions
from ccvnn.exchange.onnx.translations.writer import Writer, translates
from ccvnn.graph import Node
from ccvnn.primitives.windows import Slide, unfold


def _sources(w: Writer, slide: Slide, count: int, axis: int, rank: int) -> Node:
    """Return where each element of each window is, in a line along one axis."""
    starts = p.reshape(positions(w, p.Span(0, slide.stride, count)), (count, 1))
    places = starts + p.constant(np.arange(slide.size) * slide.dilation)
    return p.reshape(places, [places.size if i == axis else 1 for i in range(rank)])


def _interleaving(rank: int, first: int, count: int) -> list[int]:
    """Return the order of the windows' axes that has each position next to its inside."""
    pairs = [axis for i in range(first, first + count) for axis in (i, i + count)]
    return [*range(first), *pairs, *range(first + 2 * count, rank)]


@translates("unfold")
def gathered_windows(w: Writer, node: Node) -> Any:
    (x,) = node.inputs
    first, slides = node.params.first, node.params.slides
    for axis, slide in enumerate(slides, first):
        x = p.gather(x, _sources(w, slide, node.shape[axis], axis, x.ndim), axis)
    order = _interleaving(node.ndim, first, len(slides))
    return p.transpose(p.reshape(x, [node.shape[i] for i in order]), np.argsort(order).tolist())


@translates("fold")
def scattered_windows(w: Writer, node: Node) -> Any:
    (windows,) = node.inputs
    shape, first, slides = node.params.shape, node.params.first, node.params.slides
    lengths = list(shape)
    for axis, slide in enumerate(slides, first):
        lengths[axis] = windows.shape[axis] * slide.size
    x = p.reshape(p.transpose(windows, _interleaving(windows.ndim, first, len(slides))), lengths)
    for axis, slide in enumerate(slides, first):
        lengths[axis] = shape[axis]
        sources = _sources(w, slide, windows.shape[axis], axis, x.ndim)
        x = p.scatter_add(x, sources, axis, tuple(lengths))
    return x


def _is_on_images(windows: Node) -> bool:
    """Say whether these are windows on [batch, *space, channels], of a dtype that runtimes take."""
    if windows.op is not unfold or windows.dtype != np.float32:
        return False
    first, slides = windows.params.first, windows.params.slides
    return first == 1 and len(slides) == windows.inputs[0].ndim - 2 <= 3


def _spatial(
    w: Writer, kind: str, windows: Node, filters: int, *more: Node, **options: Any
) -> Node:
    """Apply one of ONNX's operators on windows, which has channels first."""
    (x,), slides = windows.inputs, windows.params.slides
    sizes, strides, dilations = zip(*slides, strict=True)
    options |= {"dilations": dilations} if max(dilations) > 1 else {}
    images = [p.move_axis(each, each.ndim - 1, 1) for each in (x, *more)]
    name = w(kind, *images, kernel_shape=sizes, strides=strides, **options)
    batch, *space = windows.shape[: x.ndim - 1]
    return p.move_axis(w.stand_in(name, (batch, filters, *space), x.dtype), 1, x.ndim - 1)


def _inside(windows: Node) -> tuple[int, ...]:
    return tuple(range(windows.ndim // 2, windows.ndim - 1))


def _unshaped(x: Node) -> Node:
    return x.inputs[0] if x.op is p.reshape else x


def pooling(w: Writer, node: Node) -> Node | None:
    """Translate a maximum or a sum over each window."""
    (windows,), axes = node.inputs, node.params.axes
    if not _is_on_images(windows) or axes != _inside(windows):
        return None
    if node.op is p.reduce_max:
        missing = unfold.node([p.cast(p.isnan(windows.inputs[0]), node.dtype)], *windows.params)
        peak, has_nan = (_spatial(w, "MaxPool", x, node.shape[-1]) for x in (windows, missing))
        return p.where(has_nan > 0, np.nan, peak)  # ONNX Runtime skips NaN
    if node.op is p.reduce_sum and all(slide.dilation == 1 for slide in windows.params.slides):
        taps = math.prod(windows.shape[axis] for axis in axes)
        return _spatial(w, "AveragePool", windows, node.shape[-1]) * taps
    return None


def depthwise(w: Writer, node: Node) -> Node | None:
    """Translate the sum of products that `ops.conv` makes when each channel is a group."""
    (products,), axes = node.inputs, node.params.axes
    if node.op is not p.reduce_sum or products.op is not p.multiply:
        return None
    spread, weight = products.inputs
    windows = _unshaped(spread)
    if not _is_on_images(windows) or (spread.shape, axes) != (
        (*windows.shape, 1),
        _inside(windows),
    ):
        return None
    *kernel, groups = windows.shape[axes[0] :]
    if weight.shape[:-1] != (*kernel, groups):
        return None
    filters = groups * weight.shape[-1]
    weight = p.reshape(weight, (*kernel, 1, filters))
    weight = p.move_axis(weight, weight.ndim - 1, 0)
    return p.reshape(_spatial(w, "Conv", windows, filters, weight, group=groups), node.shape)


def convolution(w: Writer, node: Node) -> Node | None:
    """Translate the product of rows of windows and a weight that `ops.conv` makes."""
    rows, weight = node.inputs
    moved = _unshaped(rows)
    if moved.op is not p.transpose or not _is_on_images(windows := _unshaped(moved.inputs[0])):
        return None
    grouped, inside = moved.inputs[0], _inside(windows)
    if grouped.shape[:-2] != windows.shape[:-1]:
        return None
    places, kernel = windows.shape[: inside[0]], windows.shape[inside[0] : -1]
    groups, width = grouped.shape[-2:]
    split, last = [groups] * (groups != 1), node.ndim
    labels = (*range(last - 1), last), (*range(len(places), last), last), last
    if (
        moved.params != p.move_axis(grouped, grouped.ndim - 2, len(places)).params
        or rows.shape != (*places, *split, math.prod(kernel) * width)
        or node.params != labels
    ):
        return None
    filters = groups * node.shape[-1]
    weight = p.reshape(weight, (filters, *kernel, width))
    return p.reshape(_spatial(w, "Conv", windows, filters, weight, group=groups), node.shape)
