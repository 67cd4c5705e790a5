"""The optimizers. In the formulas `w` is a parameter and `g` its gradient; `m` and `v` start at 0.

All take the options of `Optimizer` too.
"""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from ccvnn.optim.optimizer import Optimizer, Options
from ccvnn.trace import node_of, wrap
from ccvnn.trace.checks import require


def _fraction(value: float, what: str) -> float:
    require(0 <= value < 1, f"{what} must be at least 0 and below 1, not {value}")
    return float(value)


def _epsilon(value: float) -> float:
    require(
        1e-30 <= value < np.inf, f"eps keeps 0 / 0 away, so it must be 1e-30 or more, not {value}"
    )
    return float(value)


def _size(value: float, what: str) -> float:
    require(0 <= value < np.inf, f"{what} must be finite and not negative, not {value}")
    return float(value)


def _plus(x: Any, factor: Any, y: Any) -> Any:
    """Return ``x + factor * y``, in nodes' arithmetic, which compiles to one multiply-add."""
    return wrap(x.node + node_of(factor, x.dtype) * y.node)


def _decayed(x: Any, decay: float, weight: Any) -> Any:
    return _plus(x, decay, weight) if decay else x


def _running_mean(old: Any, keep: float, new: Any) -> Any:
    return _plus(keep * old, 1 - keep, new)


class SGD(Optimizer):
    """``m = momentum * m + (1 - dampening) * g``, then ``w -= rate * m``.

    First ``weight_decay * w`` is added to `g`. With `nesterov`, which takes no dampening,
    ``w -= rate * (g + momentum * m)``.
    """

    def __init__(
        self,
        learning_rate: float = 1e-2,
        *,
        momentum: float = 0.0,
        dampening: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        require(not (nesterov and dampening), "Nesterov's momentum takes no dampening")
        self.momentum = _fraction(momentum, "momentum")
        self.dampening = _fraction(dampening, "dampening")
        self.nesterov, self.weight_decay = nesterov, _size(weight_decay, "weight_decay")

    @property
    def slots(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("m",) if self.momentum else ()

    def rule(self, rate: Any, step: Any, weight: Any, gradient: Any, **slots: Any) -> Sequence[Any]:
        g = _decayed(gradient, self.weight_decay, weight)
        m = (1 - self.dampening) * g if self.dampening else g
        if not self.momentum:
            return [_plus(weight, -rate, m)]
        m = _plus(m, self.momentum, slots["m"])
        return _plus(weight, -rate, _plus(g, self.momentum, m) if self.nesterov else m), m


class RMSProp(Optimizer):
    """``v = alpha * v + (1 - alpha) * g**2``, ``m = momentum * m + g / (sqrt(v) + eps)``.

    Then ``w -= rate * m``. First ``weight_decay * w`` is added to `g`.
    """

    def __init__(
        self,
        learning_rate: float = 1e-3,
        *,
        alpha: float = 0.99,
        momentum: float = 0.0,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.alpha, self.momentum = _fraction(alpha, "alpha"), _fraction(momentum, "momentum")
        self.eps, self.weight_decay = _epsilon(eps), _size(weight_decay, "weight_decay")

    @property
    def slots(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("v", "m") if self.momentum else ("v",)

    def rule(self, rate: Any, step: Any, weight: Any, gradient: Any, **slots: Any) -> Sequence[Any]:
        g = _decayed(gradient, self.weight_decay, weight)
        v = _running_mean(slots["v"], self.alpha, g**2)
        m = g / (np.sqrt(v) + self.eps)
        if not self.momentum:
            return _plus(weight, -rate, m), v
        m = _plus(m, self.momentum, slots["m"])
        return _plus(weight, -rate, m), v, m


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015): ``w -= rate * m / (sqrt(v) + eps)``.

    `m` and `v` are running means of `g` and of its square, which decay by `beta1` and `beta2` and
    are corrected for having started at zero. First ``weight_decay * w`` is added to `g`. With
    `amsgrad`, `v` is the greatest corrected value so far.
    """

    _default_decay = 0.0

    def __init__(
        self,
        learning_rate: float = 1e-3,
        *,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: float | None = None,
        amsgrad: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.beta1, self.beta2 = _fraction(beta1, "beta1"), _fraction(beta2, "beta2")
        decay = self._default_decay if weight_decay is None else weight_decay
        self.eps, self.weight_decay = _epsilon(eps), _size(decay, "weight_decay")
        self.amsgrad = amsgrad

    @property
    def slots(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("m", "v", "peak") if self.amsgrad else ("m", "v")

    def _direction(self, step: Any, g: Any, m: Any, v: Any, peak: Any = None) -> Any:
        """Return a number and an array whose product is ``m / (sqrt(v) + eps)``, then the slots."""
        m, v = _running_mean(m, self.beta1, g), _running_mean(v, self.beta2, g**2)
        first, second = 1 - self.beta1**step, 1 - self.beta2**step
        if peak is not None:
            peak = np.maximum(peak, v / second)
            return 1 / first, m / (np.sqrt(peak) + self.eps), m, v, peak
        # Both corrections are applied to scalars, which saves two passes over the arrays.
        root = second**0.5
        return root / first, m / (np.sqrt(v) + self._floor(root)), m, v

    def _floor(self, correction: Any) -> Any:
        """Return what is added to the root of the uncorrected `v`."""
        return self.eps * correction

    def rule(self, rate: Any, step: Any, weight: Any, gradient: Any, **slots: Any) -> Sequence[Any]:
        g = _decayed(gradient, self.weight_decay, weight)
        size, direction, *new = self._direction(step, g, **slots)
        return _plus(weight, -rate * size, direction), *new


class AdamW(Adam):
    """Adam whose decay, 0.01 by default, is a separate ``w -= rate * weight_decay * w``."""

    _default_decay = 0.01

    def rule(self, rate: Any, step: Any, weight: Any, gradient: Any, **slots: Any) -> Sequence[Any]:
        size, direction, *new = self._direction(step, gradient, **slots)
        weight = _plus(weight, -rate * self.weight_decay, weight)
        return _plus(weight, -rate * size, direction), *new


class LAMB(Adam):
    """LAMB (You and others, 2020): ``w -= rate * u * norm(w) / norm(u)``, for each parameter.

    ``u = m / (sqrt(v) + eps) + weight_decay * w`` with Adam's `m` and `v`. The ratio of the norms
    is 1 if either is 0.
    """

    def _scales_weights(self) -> bool:
        return True

    def rule(self, rate: Any, step: Any, weight: Any, gradient: Any, **slots: Any) -> Sequence[Any]:
        size, direction, *new = self._direction(step, gradient, **slots)
        u = _decayed(size * direction, self.weight_decay, weight)
        height, length = np.sqrt(np.sum(weight**2)), np.sqrt(np.sum(u**2))
        trust = np.where(np.minimum(height, length) == 0, 1, height / length)
        return _plus(weight, -rate * trust, u), *new
