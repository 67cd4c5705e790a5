"""Convolution, pooling and upsampling, on ``[batch, *space, channels]``.

A size, stride, padding or dilation is one number for all the spatial axes, or one for each.
"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Unpack

import numpy as np

from ccvnn import ops
from ccvnn.nn.layer import Layer, Options
from ccvnn.nn.layers.base import (
    Builtin,
    TensorOptions,
    Weighted,
    as_flag,
    as_real,
    only_input,
    whole,
)
from ccvnn.trace.checks import require

Sizes = int | Sequence[int]


def _sizes(value: Sizes, rank: int, what: str, least: int = 1) -> tuple[int, ...]:
    each = value if isinstance(value, list | tuple) else [value] * rank
    require(len(each) == rank, f"{what} needs one number or {rank}, not {value}")
    return tuple(whole(n, what, least) for n in each)


def _check_rank(layer: Layer, x: Any, rank: int) -> None:
    if len(x.shape) != rank + 2:
        space = "length" if rank == 1 else "height, width"
        raise ValueError(f"{layer!r} takes [batch, {space}, channels], not shape {x.shape}")


class Convolution(Weighted):
    """Cross-correlation with learned kernels, plus a bias; see `ccvnn.ops.conv`.

    The weight has shape ``[filters, *kernel_size, channels / groups]``, and starts uniform within
    ``sqrt(6 / n)`` for `n` inputs to each output. Padding adds zeros on both sides; "same" keeps
    the size at stride 1, and needs kernels of odd size.
    """

    rank: ClassVar[int]

    def __init__(
        self,
        filters: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        groups: int = 1,
        bias: bool = True,
        *,
        dilation: Sizes = 1,
        **options: Unpack[TensorOptions],
    ) -> None:
        super().__init__(**options)
        self.filters, self.groups = whole(filters, "filters"), whole(groups, "groups")
        require(not filters % groups, f"{filters} filters cannot be cut into {groups} groups")
        self.kernel_size = _sizes(kernel_size, self.rank, "kernel_size")
        self.stride = _sizes(stride, self.rank, "stride")
        self.dilation = _sizes(dilation, self.rank, "dilation")
        self.bias = as_flag(bias)
        if isinstance(padding, str):
            spans = [d * (k - 1) for k, d in zip(self.kernel_size, self.dilation, strict=True)]
            require(padding in ("same", "valid"), f"there is no padding {padding!r}")
            even = padding == "valid" or not any(span % 2 for span in spans)
            require(even, f"padding='same' needs kernels of odd size, not {kernel_size}")
            padding = [span // 2 * (padding == "same") for span in spans]
        self.padding = _sizes(padding, self.rank, "padding", 0)

    def _weight_shape(self, channels: int) -> tuple[int, ...]:
        return (self.filters, *self.kernel_size, channels // self.groups)

    def _convolve(self, x: Any, weight: Any, **settings: Any) -> Any:
        return ops.conv(x, weight, **settings)

    def initialize(self, rng: np.random.Generator, *inputs: Any) -> dict[str, Any]:
        x = only_input(self, inputs)
        _check_rank(self, x, self.rank)
        if x.shape[-1] % self.groups:
            raise ValueError(f"{x.shape[-1]} channels cannot be cut into {self.groups} groups")
        return self._affine(rng, x, self._weight_shape(x.shape[-1]), self.bias * self.filters)

    def forward(self, x: Any, *, weight: Any, bias: Any = None) -> Any:
        _check_rank(self, x, self.rank)
        y = self._convolve(
            self._cast(x, weight),
            weight,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            groups=self.groups,
        )
        return y if bias is None else y + bias


class TransposedConvolution(Convolution):
    """The transpose of a convolution with the same settings; see `ccvnn.ops.conv_transpose`.

    The weight has shape ``[channels, *kernel_size, filters / groups]``. `output_padding` lengthens
    the far end of each spatial axis.
    """

    def __init__(self, *args: Any, output_padding: Sizes = 0, **options: Any) -> None:
        super().__init__(*args, **options)
        self.output_padding = _sizes(output_padding, self.rank, "output_padding", 0)

    def _weight_shape(self, channels: int) -> tuple[int, ...]:
        return (channels, *self.kernel_size, self.filters // self.groups)

    def _convolve(self, x: Any, weight: Any, **settings: Any) -> Any:
        return ops.conv_transpose(x, weight, output_padding=self.output_padding, **settings)


class Pooling(Builtin):
    """Reduces windows of `size`, where 0 means the whole axis. `stride` defaults to the size."""

    rank: ClassVar[int]
    _averages: ClassVar[bool] = False

    def __init__(
        self,
        size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(**options)
        self.size = _sizes(size, self.rank, "size", 0)
        self.stride = None if stride is None else _sizes(stride, self.rank, "stride")
        self.padding = _sizes(padding, self.rank, "padding", 0)

    def forward(self, x: Any) -> Any:
        _check_rank(self, x, self.rank)
        pool = ops.avg_pool if self._averages else ops.max_pool
        return pool(as_real(x), self.size, stride=self.stride, padding=self.padding)


class Upsampling(Builtin):
    """Stretches each spatial axis by `scale`, to ``floor(length * scale)``.

    Parameters
    ----------
    scale : float, or one for each axis
    mode : {"nearest", "linear"}
        "bilinear" is another name for "linear". Elements are taken as cells, whose centres are
        interpolated; beyond the outermost centres the edge's value holds.
    """

    rank: ClassVar[int]

    def __init__(
        self, scale: float | Sequence[float] = 2, mode: str = "nearest", **options: Unpack[Options]
    ) -> None:
        super().__init__(**options)
        self.scale = tuple(scale) if isinstance(scale, Sequence) else (scale,) * self.rank
        valid = len(self.scale) == self.rank and all(0 < each < math.inf for each in self.scale)
        require(valid, f"scale needs one positive number or {self.rank}, not {scale}")
        require(mode in ("nearest", "linear", "bilinear"), f"there is no upsampling mode {mode!r}")
        self.mode = mode

    def forward(self, x: Any) -> Any:
        _check_rank(self, x, self.rank)
        for axis, scale in enumerate(self.scale, 1):
            x = self._stretch(x, axis, scale)
        return x

    def _stretch(self, x: Any, axis: int, scale: float) -> Any:
        if self.mode == "nearest" and scale == int(scale):
            return np.repeat(x, int(scale), axis)
        old = x.shape[axis]
        if self.mode != "nearest" and scale == int(scale) and old:
            return _subdivided(as_real(x), axis, int(scale))
        new = int(old * scale)
        centres = (np.arange(new) + 0.5) * old / max(new, 1)
        if self.mode == "nearest":
            return np.take(x, centres.astype(np.int64), axis)
        x, positions = as_real(x), np.clip(centres - 0.5, 0, old - 1)
        below, above = (
            np.take(x, f(positions).astype(np.int64), axis) for f in (np.floor, np.ceil)
        )
        share = (positions % 1).astype(x.dtype)
        share = share.reshape(-1, *[1] * (x.ndim - axis - 1))
        return (1 - share) * below + share * above


def _subdivided(x: Any, axis: int, count: int) -> Any:
    """Cut each cell along an axis into `count`, and interpolate towards its two neighbours."""

    def part(a: Any, start: int | None, stop: int | None) -> Any:
        return a[(*[slice(None)] * axis, slice(start, stop))]

    padded = np.concatenate([part(x, None, 1), x, part(x, -1, None)], axis)
    before, after = part(padded, None, -2), part(padded, 2, None)
    offsets = [(i + 0.5) / count - 0.5 for i in range(count)]
    cells = [(1 - abs(d)) * x + abs(d) * (before if d < 0 else after) if d else x for d in offsets]
    shape = (*x.shape[:axis], x.shape[axis] * count, *x.shape[axis + 1 :])
    return np.stack(cells, axis + 1).reshape(shape)


class Conv1D(Convolution):
    """A `Convolution` on ``[batch, length, channels]``."""

    rank = 1


class Conv2D(Convolution):
    """A `Convolution` on ``[batch, height, width, channels]``."""

    rank = 2


class ConvTranspose1D(TransposedConvolution):
    """A `TransposedConvolution` on ``[batch, length, channels]``."""

    rank = 1


class ConvTranspose2D(TransposedConvolution):
    """A `TransposedConvolution` on ``[batch, height, width, channels]``."""

    rank = 2


class MaxPool1D(Pooling):
    """The greatest value in each window along the length; see `Pooling`."""

    rank = 1


class MaxPool2D(Pooling):
    """The greatest value in each window of an image; see `Pooling`."""

    rank = 2


class AvgPool1D(Pooling):
    """The mean of each window along the length; see `Pooling`."""

    rank, _averages = 1, True


class AvgPool2D(Pooling):
    """The mean of each window of an image; see `Pooling`."""

    rank, _averages = 2, True


class Upsample1D(Upsampling):
    """An `Upsampling` of ``[batch, length, channels]``."""

    rank = 1


class Upsample2D(Upsampling):
    """An `Upsampling` of ``[batch, height, width, channels]``."""

    rank = 2
