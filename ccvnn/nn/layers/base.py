"""What the built-in layers share."""

import math
from collections.abc import Hashable
from typing import Any, Unpack

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ccvnn.nn.layer import Layer, Options
from ccvnn.nn.slots import real_dtype
from ccvnn.trace.checks import require


class TensorOptions(Options, total=False):
    """What every layer with parameters takes."""

    dtype: DTypeLike | None


class Builtin(Layer):
    """A layer whose outputs' specs follow from its public attributes and its inputs."""

    def _settings(self) -> Any:
        if not type(self).__module__.startswith("ccvnn."):
            return None  # a user's subclass
        public = [v for k, v in vars(self).items() if k[0] != "_" and k != "name"]
        return (type(self), *public) if all(isinstance(v, Hashable) for v in public) else None


class Rowwise(Builtin):
    """A layer that works on each row by itself."""

    def _keeps_rows_apart(self) -> bool:
        return self._settings() is not None


class Weighted(Builtin):
    """A layer with parameters.

    They take the dtype of the first input, or float32 for integers and float16. If `dtype` is given
    they take that, and so do the inputs.
    """

    dtype: np.dtype[Any] | None = None

    def __init__(self, *, dtype: DTypeLike | None = None, **options: Unpack[Options]) -> None:
        super().__init__(**options)
        if dtype is not None:
            self.dtype = np.dtype(dtype)
            require(self.dtype.kind == "f", f"{dtype} is not a float dtype")

    def _dtype_for(self, *inputs: Any) -> np.dtype[Any]:
        return real_dtype(inputs) if self.dtype is None else self.dtype

    def _cast(self, x: Any, parameter: Any) -> Any:
        stays = self.dtype is None and x.dtype in (np.float32, np.float64)
        return x if stays else x.astype(parameter.dtype)

    def _affine(
        self, rng: np.random.Generator, x: Any, shape: tuple[int, ...], bias: int
    ) -> dict[str, Any]:
        """Return a weight within ``sqrt(6 / prod(shape[1:]))``, and `bias` zeros if it is not 0."""
        weight = uniform(rng, shape, 6 * shape[0] / math.prod(shape), self._dtype_for(x))
        return {"weight": weight} | ({"bias": np.zeros(bias, weight.dtype)} if bias else {})


def uniform(
    rng: np.random.Generator, shape: tuple[int, ...], bound_squared: float, dtype: DTypeLike
) -> NDArray[Any]:
    """Draw first values."""
    bound = bound_squared**0.5
    return rng.uniform(-bound, bound, shape).astype(dtype, copy=False)


def as_real(x: Any) -> Any:
    """Return integers as float32 or wider. NumPy would make float16 of an image's bytes."""
    return x if x.dtype.kind == "f" else x.astype(np.promote_types(x.dtype, np.float32))


def whole(value: Any, what: str, least: int = 1) -> int:
    """Return a setting that must be a whole number."""
    if not (isinstance(value, int | np.integer) and value >= least):
        require(False, f"{what} must be a whole number, at least {least}, not {value!r}")
    return int(value)


def only_input(layer: Layer, inputs: tuple[Any, ...], least_rank: int = 1) -> Any:
    """Return the input of a layer that takes one, with features or channels on its last axis."""
    if len(inputs) != 1 or len(inputs[0].shape) < least_rank or not inputs[0].shape[-1]:
        raise ValueError(
            f"{layer!r} takes one array of {least_rank} or more axes, with features on the last, "
            f"not {', '.join(map(str, inputs)) or 'nothing'}"
        )
    return inputs[0]


def as_flag(value: Any) -> bool:
    """Return a setting that must be true or false. This catches ``Dense(4, 8)``."""
    if type(value) is not bool:
        require(isinstance(value, np.bool_), f"expected True or False, not {value!r}")
    return bool(value)
