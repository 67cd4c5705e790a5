"""Resizing. Along each axis, an output is a weighted sum of inputs that NumPy picks beforehand."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ccvnn.exchange.onnx.operators.table import choose, operator

_ROUNDINGS: dict[str, Callable[..., Any]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _sources(mode: str, old: int, new: int, scale: float, start: float, end: float) -> Any:
    """Return where each output lies among the inputs."""
    i = np.arange(new)
    centres = (i + 0.5) / scale - 0.5
    fractions = i / max(new - 1, 1)
    cropped = start + (end - start) * (fractions if new > 1 else fractions + 0.5)
    modes = {
        "half_pixel": centres,
        "half_pixel_symmetric": centres + old / 2 * (1 - new / (old * scale)),
        "pytorch_half_pixel": centres if new > 1 else 0 * i,
        "tf_half_pixel_for_nn": centres + 0.5,
        "align_corners": fractions * (old - 1),
        "asymmetric": i / scale,
        "tf_crop_and_resize": cropped * (old - 1),
    }
    # Undo the rounding of the scale, so that a source that is on an input counts as on it.
    return choose("coordinate_transformation_mode", mode, modes).round(9)


def _triangle(d: Any, _: float) -> Any:
    return np.maximum(1 - d, 0)


def _cubic(d: Any, a: float) -> Any:
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    return np.where(d <= 1, near, np.where(d < 2, far, 0))


def _targets(old: list[int], scales: Any, sizes: Any, policy: str) -> list[tuple[int, float]]:
    """Return each axis's new length and its scale."""
    if not sizes:
        pairs = zip(old, scales, strict=True)
        return [(n if s == 1 else int(np.float32(n) * np.float32(s)), s) for n, s in pairs]
    if policy == "stretch":
        return [(new, 1 if new == n else new / n) for n, new in zip(old, sizes, strict=True)]
    pick = choose("keep_aspect_ratio_policy", policy, {"not_larger": min, "not_smaller": max})
    scale = pick(new / n for n, new in zip(old, sizes, strict=True))
    return [(int(scale * n + 0.5), scale) for n in old]


@operator("Resize", static="roi scales sizes")
def resize(
    x: Any,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    antialias: int = 0,
    axes: Any = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Any:
    axes, dtype = [axis % x.ndim for axis in axes or range(x.ndim)], x.dtype
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    regions = np.reshape(roi, (2, -1)).T.tolist() if crops and roi else [[0, 1]] * len(axes)
    targets = _targets([x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    outside = np.zeros((), bool)
    for axis, (new, scale), region in zip(axes, targets, regions, strict=True):
        old, shape = x.shape[axis], (-1, *[1] * (x.ndim - 1 - axis))
        if new == old and scale == 1 and region == [0, 1]:
            continue
        at = _sources(coordinate_transformation_mode, old, new, scale, *region)
        outside = outside | ((at < 0) | (at > old - 1)).reshape(shape)
        if mode == "nearest":
            nearest = choose("nearest_mode", nearest_mode, _ROUNDINGS)(at)
            x = np.take(x, nearest.astype(int).clip(0, old - 1), axis)
            continue
        if dtype.kind != "f":
            raise NotImplementedError(f"mode={mode!r} is not supported on {dtype}")
        kernel, radius = choose("mode", mode, {"linear": (_triangle, 1), "cubic": (_cubic, 2)})
        squeeze = min(scale, 1) if antialias else 1
        reach = math.ceil(radius / squeeze)
        taps = np.floor(at).astype(int) + np.arange(1 - reach, reach + 1)[:, None]
        weights = kernel(abs(taps - at) * squeeze, cubic_coeff_a)
        if exclude_outside:
            weights *= (taps >= 0) & (taps < old)
        weights = (weights / weights.sum(0)).astype(dtype)
        pairs = zip(taps.clip(0, old - 1), weights, strict=True)
        first, *rest = (np.take(x, tap, axis) * weight.reshape(shape) for tap, weight in pairs)
        x = sum(rest, first)
    return np.where(outside, dtype.type(extrapolation_value), x) if crops else x
