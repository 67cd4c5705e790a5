"""Normalising layers. Variances divide by the count, and sums are at least float32.

Where a variance overflows, from values of about 1e19 in float32, the result is NaN.
"""

import operator
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ccvnn import mpi
from ccvnn import primitives as p
from ccvnn.nn.layers.base import TensorOptions, Weighted, as_flag, only_input, whole
from ccvnn.nn.slots import State
from ccvnn.trace import wrap
from ccvnn.trace.checks import require
from ccvnn.transforms import stop_gradient

Axes = int | Sequence[int]

_ONE_VALUE = (
    "BatchNorm cannot train on one value for each channel, which has no variance. Join that row "
    "to another batch, or call the model on it with training=False"
)


def _axes(axes: Axes) -> tuple[int, ...]:
    return tuple(map(operator.index, axes if isinstance(axes, Sequence) else [axes]))


class Normalization(Weighted):
    """Standardises its input, then applies a scale that starts at 1 and a bias that starts at 0."""

    _has_bias = True

    def __init__(self, eps: float, affine: bool, **options: Unpack[TensorOptions]) -> None:
        super().__init__(**options)
        require(eps >= 0, f"eps cannot be negative: {eps}")
        self.eps, self.affine = float(eps), as_flag(affine)

    def _shape(self, x: Any) -> tuple[int, ...]:
        """Return the shape of the scale and the bias."""
        raise NotImplementedError

    def _standardize(self, x: Any, **more: Any) -> Any:
        raise NotImplementedError

    def _wide(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        return np.promote_types(dtype, np.float32)

    def initialize(self, rng: np.random.Generator, *inputs: Any) -> dict[str, Any]:
        x = only_input(self, inputs)
        scale = np.ones(self._shape(x), self._dtype_for(x))
        tensors = {"scale": scale} | ({"bias": np.zeros_like(scale)} if self._has_bias else {})
        return tensors if self.affine else {}

    def forward(self, x: Any, *, scale: Any = None, bias: Any = None, **more: Any) -> Any:
        shape, dtype = self._shape(x), self._dtype_for(x)
        if scale is not None and np.squeeze(scale).shape != tuple(n for n in shape if n != 1):
            raise ValueError(f"{self!r} has a scale of {scale.shape}, but {x.shape} needs {shape}")
        y = self._standardize(x.astype(self._wide(dtype)), **more)
        y = y if scale is None else y * scale.reshape(shape)
        return (y if bias is None else y + bias.reshape(shape)).astype(dtype)

    def _over_root(self, x: Any, variance: Any) -> Any:
        # An overflowed variance would give zeros, which nobody would notice. 0 * inf is NaN.
        return x * (1 / np.sqrt(variance + self.eps) + 0 * stop_gradient(variance))

    def _centred(self, x: Any, axes: tuple[int, ...]) -> Any:
        x = x - np.mean(x, axes, keepdims=True)
        return self._over_root(x, np.mean(np.square(x), axes, keepdims=True))


class BatchNorm(Normalization):
    """Standardises each channel (the last axis) over the batch and any other axes.

    In training it uses the batch's mean and variance, and moves its running ones by
    ``running = momentum * running + (1 - momentum) * batch``. In test mode it uses those, which
    start at 0 and 1. So it does when it is frozen. Each application within a model has running
    statistics of its own. Training on one value for each channel raises ValueError.
    """

    _states_by_application = True

    def __init__(
        self, momentum: float = 0.9, eps: float = 1e-5, **options: Unpack[TensorOptions]
    ) -> None:
        super().__init__(eps, True, **options)
        require(0 <= momentum <= 1, f"BatchNorm's momentum must be from 0 to 1, not {momentum}")
        self.momentum = float(momentum)

    def _shape(self, x: Any) -> tuple[int, ...]:
        return x.shape[-1:]

    def initialize(self, rng: np.random.Generator, *inputs: Any) -> dict[str, Any]:
        x = only_input(self, inputs)
        ones = np.ones(x.shape[-1], self._wide(self._dtype_for(x)))
        return {"scale": ones, "bias": 0 * ones, "mean": State(0 * ones), "variance": State(ones)}

    def forward(self, x: Any, *, training: bool, **tensors: Any) -> Any:
        return super().forward(x, training=training, **tensors)

    def _standardize(self, x: Any, *, training: bool, mean: Any, variance: Any) -> Any:
        if not training:
            return self._over_root(x - mean, variance)
        if not x.size:
            raise ValueError(f"{self!r} cannot train on an empty batch, of shape {x.shape}")
        axes, ranks = tuple(range(x.ndim - 1)), mpi.training.get()
        if ranks.size == 1 and x.size == x.shape[-1]:
            # This raises when it runs, since a model may be built from one row.
            x = np.where(wrap(p.ensure(p.constant(False), ValueError, _ONE_VALUE)), x, 0)
        batch_mean = ranks.mean(x, axes)
        x = x - batch_mean
        batch_variance = ranks.mean(np.square(x), axes)
        for running, batch in ((mean, batch_mean), (variance, batch_variance)):
            running[...] = self.momentum * running + (1 - self.momentum) * batch
        return self._over_root(x, batch_variance)


class LayerNorm(Normalization):
    """Standardises over `axes`. The scale and bias have the input's rank, and size 1 elsewhere."""

    def __init__(
        self,
        axes: Axes = -1,
        eps: float = 1e-5,
        affine: bool = True,
        **options: Unpack[TensorOptions],
    ) -> None:
        super().__init__(eps, affine, **options)
        self.axes = _axes(axes)

    def _shape(self, x: Any) -> tuple[int, ...]:
        axes = normalize_axis_tuple(self.axes, len(x.shape))
        return tuple(n if i in axes else 1 for i, n in enumerate(x.shape))

    def _standardize(self, x: Any) -> Any:
        return self._centred(x, self.axes)

    def _keeps_rows_apart(self) -> bool:
        return self.axes == (-1,) and self._settings() is not None


class RMSNorm(LayerNorm):
    """``x / sqrt(mean(x**2) + eps) * scale`` over `axes`."""

    _has_bias = False

    def _standardize(self, x: Any) -> Any:
        return self._over_root(x, np.mean(np.square(x), self.axes, keepdims=True))


class GroupNorm(Normalization):
    """Cuts `axis` into `groups`, and standardises each over that axis and the `reduce` axes.

    By default those are all the others but the first. The scale and bias have the input's rank,
    and size 1 except on `axis`.
    """

    def __init__(
        self,
        groups: int,
        *,
        axis: int = -1,
        reduce: Axes | None = None,
        eps: float = 1e-5,
        affine: bool = True,
        **options: Unpack[TensorOptions],
    ) -> None:
        super().__init__(eps, affine, **options)
        self.groups, self.axis = whole(groups, "groups"), operator.index(axis)
        self.reduce = None if reduce is None else _axes(reduce)

    def _shape(self, x: Any) -> tuple[int, ...]:
        axis = normalize_axis_index(self.axis, len(x.shape))
        if x.shape[axis] % self.groups:
            raise ValueError(f"axis {axis} of {x.shape} cannot be cut into {self.groups} groups")
        return tuple(n if i == axis else 1 for i, n in enumerate(x.shape))

    def _standardize(self, x: Any) -> Any:
        axis = self.axis % x.ndim
        others = range(1, x.ndim) if self.reduce is None else self.reduce
        axes = tuple(i for i in normalize_axis_tuple(tuple(others), x.ndim) if i != axis)
        width = x.shape[axis] // self.groups

        def mean(x: Any) -> Any:
            # Channel by channel first, since a group alone is too narrow for a vector.
            means = np.mean(x, axes, keepdims=True)
            cut = (*means.shape[:axis], self.groups, width, *means.shape[axis + 1 :])
            return np.repeat(np.mean(means.reshape(cut), axis + 1), width, axis)

        x = x - mean(x)
        return self._over_root(x, mean(np.square(x)))
