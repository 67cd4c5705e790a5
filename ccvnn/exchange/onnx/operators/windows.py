"""Convolution and pooling. ONNX has channels first, and we compute with them last."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ccvnn import ops
from ccvnn import primitives as p
from ccvnn.exchange.onnx.operators.reductions import lowest
from ccvnn.exchange.onnx.operators.table import choose, operator, operators
from ccvnn.primitives.windows import Slide, unfold
from ccvnn.trace import lift, wrap

Margins = list[tuple[int, int]]


def _slides(kernel: Sequence[int], strides: Any, dilations: Any) -> list[Slide]:
    ones = [1] * len(kernel)
    settings = list(zip(kernel, strides or ones, dilations or ones, strict=True))
    if min(map(min, settings)) < 1:
        raise ValueError("a window's size, stride and dilation must be at least 1")
    return [Slide(*each) for each in settings]


def _given(pads: Any, rank: int) -> Margins:
    return list(zip(pads[:rank], pads[rank:], strict=True)) if pads else [(0, 0)] * rank


def _shared_out(totals: Sequence[int], auto_pad: str) -> Margins:
    """Split each total between the two ends of its axis."""
    odd_first = choose("auto_pad", auto_pad, {"SAME_UPPER": 0, "SAME_LOWER": 1, "NOTSET": 1})
    return [((n + odd_first) // 2, n - (n + odd_first) // 2) for n in totals]


def _margins(space: Sequence[int], slides: Sequence[Slide], auto_pad: str, pads: Any) -> Margins:
    if auto_pad in ("NOTSET", "VALID", ""):
        return _given(None if auto_pad == "VALID" else pads, len(space))
    pairs = zip(space, slides, strict=True)
    return _shared_out([max(0, w.reach - 1 - (n - 1) % w.stride) for n, w in pairs], auto_pad)


def _padded(x: Any, margins: Margins, fill: Any = 0) -> Any:
    """Pad the spatial axes of an array whose channels are last."""
    if not any(map(any, margins)):
        return x
    if min(map(min, margins)) < 0:
        raise ValueError("the pads cannot be negative")
    # In one step, where np.pad would copy the array for each axis.
    node, pairs = lift(x).node, list(zip(x.shape, [(0, 0), *margins, (0, 0)], strict=True))
    canvas = p.full(tuple(n + sum(margin) for n, margin in pairs), fill, node)
    return wrap(p.assemble.update(canvas, tuple(p.Span(m[0], 1, n) for n, m in pairs), node))


@operator("Conv")
def conv(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Any:
    margins = _margins(x.shape[2:], _slides(weight.shape[2:], strides, dilations), auto_pad, pads)
    x, weight = _padded(np.moveaxis(x, 1, -1), margins), np.moveaxis(weight, 1, -1)
    y = ops.conv(x, weight, strides or 1, 0, dilations or 1, group)
    return np.moveaxis(y if bias is None else y + bias, -1, 1)


@operator("ConvTranspose")
def conv_transpose(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Any:
    slides, rank = _slides(weight.shape[2:], strides, dilations), x.ndim - 2
    if not output_shape and auto_pad.startswith("SAME"):
        output_shape = [n * w.stride for n, w in zip(x.shape[2:], slides, strict=True)]
    x, weight = np.moveaxis(x, 1, -1), np.moveaxis(weight, 1, -1)
    y = ops.conv_transpose(x, weight, strides or 1, 0, output_padding or 0, dilations or 1, group)
    cuts = _given(pads, rank)
    if output_shape:
        excess = [n - m for n, m in zip(y.shape[1:-1], output_shape[-rank:], strict=True)]
        y = _padded(y, [(0, max(0, -n)) for n in excess])
        cuts = _shared_out([max(0, n) for n in excess], auto_pad)
    y = y[:, *[slice(before, -after or None) for before, after in cuts]]
    return np.moveaxis(y if bias is None else y + bias, -1, 1)


class _Pool(NamedTuple):
    """The windows of a pooling. In ceil mode the last may reach beyond the margins."""

    slides: list[Slide]
    margins: Margins
    beyond: Margins

    @staticmethod
    def of(
        x: Any,
        *,
        kernel_shape: Any,
        auto_pad: str = "NOTSET",
        ceil_mode: int = 0,
        dilations: Any = None,
        pads: Any = None,
        strides: Any = None,
    ) -> "_Pool":
        slides = _slides(kernel_shape, strides, dilations)
        margins, beyond = _margins(x.shape[2:], slides, auto_pad, pads), []
        for n, w, (before, after) in zip(x.shape[2:], slides, margins, strict=True):
            extra = (w.reach - n - before - after) % w.stride if ceil_mode else 0
            starts_inside = extra and after + extra < w.reach
            beyond.append((0, extra if starts_inside and auto_pad != "VALID" else 0))
            if n + before + after + beyond[-1][1] < w.reach:
                raise ValueError(f"a window of {kernel_shape} does not fit in {x.shape[2:]}")
        return _Pool(slides, margins, beyond)

    def windows(self, x: Any, fill: Any, margin_fill: Any = None) -> Any:
        """Return [batch, *positions, *window, channels]."""
        x = _padded(np.moveaxis(x, 1, -1), self.margins, margin_fill or fill)
        return wrap(unfold(lift(_padded(x, self.beyond, fill)).node, 1, self.slides))

    def reduce(self, function: Any, x: Any, fill: Any, margin_fill: Any = None) -> Any:
        """Return one number for each window, with channels first."""
        inside = tuple(range(-1 - len(self.slides), -1))
        return np.moveaxis(function(self.windows(x, fill, margin_fill), inside), -1, 1)


@operator("MaxPool")
def max_pool(x: Any, *, storage_order: int = 0, outputs: int = 1, **geometry: Any) -> Any:
    pool = _Pool.of(x, **geometry)
    y = pool.reduce(np.max, x, lowest(x.dtype))
    if outputs == 1:
        return y
    # The position of the first element in each window that is its maximum.
    space, rank = x.shape[2:], len(pool.slides)
    places = np.arange(math.prod(space)).reshape(1, 1, *space)
    peaks = np.expand_dims(np.moveaxis(y, 1, -1), tuple(range(-1 - rank, -1)))
    values = pool.windows(x, lowest(x.dtype))
    found = np.where(values < peaks, places.size, pool.windows(places, places.size))
    first = np.moveaxis(np.min(found, tuple(range(-1 - rank, -1))), -1, 1)
    if storage_order:
        first = lift(places.ravel().reshape(space, order="F").ravel())[first]
    planes = wrap(p.iota(x.shape[0] * x.shape[1])).reshape(*x.shape[:2], *[1] * rank)
    return y, planes * places.size + first


@operator("AveragePool")
def average_pool(x: Any, *, count_include_pad: int = 0, **geometry: Any) -> Any:
    pool = _Pool.of(x, **geometry)
    # PyTorch and ONNX Runtime do not count what lies beyond the margins, and ONNX's evaluator does.
    # We follow the first two, but PyTorch has no dilated average to settle that case.
    dilated = any(w.dilation > 1 for w in pool.slides)
    if count_include_pad and dilated and any(map(any, pool.beyond)):
        raise NotImplementedError("ceil_mode with count_include_pad and dilations is not supported")
    if not any(map(any, pool.beyond if count_include_pad else pool.margins + pool.beyond)):
        return pool.reduce(np.mean, x, 0)
    ones = np.ones((1, 1, *x.shape[2:]), x.dtype)
    return pool.reduce(np.sum, x, 0) / pool.reduce(np.sum, ones, 0, count_include_pad)


@operator("LpPool")
def lp_pool(x: Any, *, p: int = 2, **geometry: Any) -> Any:
    return _Pool.of(x, **geometry).reduce(np.sum, abs(x) ** p, 0) ** (1 / p)


def _everywhere(function: Any, x: Any) -> Any:
    return function(x, tuple(range(2, x.ndim)), keepdims=True)


operators(
    {
        "GlobalAveragePool": lambda x: _everywhere(np.mean, x),
        "GlobalLpPool": lambda x, *, p=2: _everywhere(np.sum, abs(x) ** p) ** (1 / p),
        "GlobalMaxPool": lambda x: _everywhere(np.max, x),
    }
)
