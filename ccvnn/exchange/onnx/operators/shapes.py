"""Constants, shape arithmetic, and moving elements about."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ccvnn import primitives as p
from ccvnn.exchange.onnx.operators.table import choose, operator, operators
from ccvnn.exchange.onnx.values import dtype_of, is_sizes, known, only, sizes
from ccvnn.graph import Dim
from ccvnn.graph.dim import larger
from ccvnn.trace import lift, wrap
from ccvnn.trace.functions.arguments import at

operators(
    {
        "Identity": lambda x: x,
        "Shape": lambda x, *, start=0, end=None: sizes(x.shape[start:end]),
        "Size": lambda x: sizes(math.prod(x.shape)),
    },
    raw=True,
)


def _fitted(x: Any, shape: Any) -> Any:
    """Return a tensor in a form that can take a shape: NumPy has no free lengths."""
    return lift(x) if any(isinstance(n, Dim) for n in shape) else x


@operator("Constant")
def constant(
    *,
    value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Any:
    given = [(value, None), (value_float, "f4"), (value_floats, "f4")]
    (array,) = [
        np.asarray(x, dtype)
        for x, dtype in [*given, (value_int, "i8"), (value_ints, "i8")]
        if x is not None
    ]
    return array


@operator("ConstantOfShape", static="shape")
def constant_of_shape(shape: Any, *, value: Any = None) -> Any:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    return np.broadcast_to(_fitted(fill, shape), shape)


@operator("EyeLike", raw=True)
def eye_like(x: Any, *, dtype: int | None = None, k: int = 0) -> Any:
    rows, columns = x.shape
    return np.eye(rows, columns, k, x.dtype if dtype is None else dtype_of(dtype))


@operator("Range", raw=True)
def range_(start: Any, limit: Any, delta: Any, *, stash_type: int = 1) -> Any:
    start, limit, delta = (known(x).reshape(()) for x in (start, limit, delta))
    if delta == 0:
        raise ValueError("the step is 0")
    if is_sizes(start) or is_sizes(limit):
        count = larger(-((start.item() - limit.item()) // delta.item()), 0)
        return lift(start.item()) + wrap(p.iota(count)) * delta.item()
    wide = dtype_of(stash_type) if start.dtype == np.float16 else start.dtype
    count = math.ceil((limit.astype(wide) - start) / delta)
    return (start + np.arange(count, dtype=wide) * delta).astype(start.dtype)


@operator("Reshape", static="shape", on_sizes=True)
def reshape(x: Any, shape: Any, *, allowzero: int = 0) -> Any:
    shape = [x.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(shape)]
    return _fitted(x, shape).reshape(shape)


@operator("Flatten")
def flatten(x: Any, *, axis: int = 1) -> Any:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze", static="axes", on_sizes=True)
def squeeze(x: Any, axes: Any = None) -> Any:
    return np.squeeze(x, None if axes in (None, []) else tuple(np.ravel(axes)))


@operator("Unsqueeze", static="axes", on_sizes=True)
def unsqueeze(x: Any, axes: Any) -> Any:
    return np.expand_dims(x, tuple(np.ravel(axes)))


@operator("Transpose")
def transpose(x: Any, *, perm: Any = None) -> Any:
    return np.transpose(x, perm)


@operator("Expand", static="shape", on_sizes=True)
def expand(x: Any, shape: Any) -> Any:
    return np.broadcast_to(_fitted(x, shape), p.broadcast_shapes(x.shape, tuple(shape)))


@operator("Tile", static="repeats")
def tile(x: Any, repeats: Any) -> Any:
    pairs = list(zip(repeats, x.shape, strict=True))
    spaced = _fitted(x, repeats).reshape([each for _, n in pairs for each in (1, n)])
    repeated = np.broadcast_to(spaced, [each for pair in pairs for each in pair])
    return repeated.reshape([count * n for count, n in pairs])


@operator("Concat", on_sizes=True)
def concat(*xs: Any, axis: int) -> Any:
    return np.concatenate(xs, axis)


@operator("Split", static="split", on_sizes=True)
def split(
    x: Any, split: Any = None, *, axis: int = 0, num_outputs: int = 0, outputs: int = 0
) -> tuple[Any, ...]:
    axis = normalize_axis_index(axis, x.ndim)
    length = x.shape[axis]
    if split is None:
        step = -(-length // outputs)
        split = [step] * (outputs - 1) + [length - step * (outputs - 1)]
    if sum(split) != length or min(split, default=0) < 0:
        raise ValueError(f"cannot split an axis of length {length} into {split}")
    bounds = itertools.pairwise(itertools.accumulate(split, initial=0))
    return tuple(x[at(axis, slice(start, stop))] for start, stop in bounds)


@operator("Pad", static="pads axes")
def pad(x: Any, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant") -> Any:
    axes = range(x.ndim) if axes is None else axes
    widths, kept = [(0, 0)] * x.ndim, [slice(None)] * x.ndim
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        widths[axis] = max(before, 0), max(after, 0)
        kept[axis] = slice(-before if before < 0 else None, after if after < 0 else None)
    if mode == "constant":
        fill = 0 if value is None or value.size == 0 else value.reshape(())
        return np.pad(x, widths, constant_values=fill)[tuple(kept)]
    modes: dict[str, Any] = {name: name for name in ("edge", "reflect", "wrap")}
    return np.pad(x[tuple(kept)], widths, choose("mode", mode, modes))


@operator("Trilu")
def triangle(x: Any, k: Any = None, *, upper: int = 1) -> Any:
    rows, columns = (wrap(p.iota(n)) for n in x.shape[-2:])
    offset = columns - rows[:, None] - (0 if k is None else k.reshape(()))
    return np.where(offset >= 0 if upper else offset <= 0, x, x.dtype.type(0))


@operator("DepthToSpace")
def depth_to_space(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    (batch, channels, height, width), b = x.shape, blocksize
    layouts = {
        "DCR": ((b, b, channels // b**2), (0, 3, 4, 1, 5, 2)),
        "CRD": ((channels // b**2, b, b), (0, 1, 4, 2, 5, 3)),
    }
    depth, order = choose("mode", mode, layouts)
    x = x.reshape(batch, *depth, height, width).transpose(order)
    return x.reshape(batch, channels // b**2, height * b, width * b)


@operator("SpaceToDepth")
def space_to_depth(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    (batch, channels, height, width), b = x.shape, blocksize
    order = choose("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    x = x.reshape(batch, channels, height // b, b, width // b, b).transpose(order)
    return x.reshape(batch, channels * b**2, height // b, width // b)


@operator("OneHot", static="depth")
def one_hot(indices: Any, depth: Any, values: Any, *, axis: int = -1) -> Any:
    depth, indices = int(only(depth)), indices.astype(np.int64)[..., None]
    hot = np.where(indices < 0, indices + depth, indices) == np.arange(depth)
    return np.moveaxis(np.where(hot, values[1], values[0]), -1, axis)
