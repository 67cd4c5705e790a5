"""Optimizers. Their updates are traced into the training step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ccvnn.trace import Variable, wrap


def _number(variable: Variable) -> Any:
    """Read a scalar as a Python number would be read, so that it leaves dtypes alone."""
    return wrap(variable.read().node, weak=True)


class Optimizer:
    """The base class. It keeps a step count and some arrays, at first zero, for each parameter."""

    slots = 0

    def __init__(self, learning_rate: float) -> None:
        self._rate = Variable(0.0)
        self._state: dict[Variable, tuple[Variable, list[Variable]]] = {}
        self.learning_rate = learning_rate

    @property
    def learning_rate(self) -> float:
        """The step size. Changing it does not recompile."""
        return float(self._rate.array)

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        if not 0 <= rate < np.inf:
            raise ValueError(f"the learning rate must be finite and not negative, not {rate}")
        self._rate.array[...] = rate

    def rule(self, rate: Any, step: Any, weight: Any, gradient: Any, *slots: Any) -> Sequence[Any]:
        """Return the new weight, then the new slots. `step` counts from 1."""
        raise NotImplementedError

    def update(self, variables: Sequence[Variable], gradients: Sequence[Any]) -> None:
        """Trace one step."""
        counter = Variable(0.0)  # shared by the parameters that start together
        for variable in variables:
            if variable not in self._state:
                dtype = np.promote_types(variable.array.dtype, np.float32)
                zeros = np.zeros(variable.array.shape, dtype)
                self._state[variable] = counter, [Variable(zeros) for _ in range(self.slots)]
        for counter in dict.fromkeys(self._state[variable][0] for variable in variables):
            counter.write(counter.read() + 1)
        for variable, gradient in zip(variables, gradients, strict=True):
            counter, slots = self._state[variable]
            gradient = gradient.astype(np.promote_types(gradient.dtype, np.float32))
            old = [slot.read() for slot in slots]
            new = self.rule(_number(self._rate), _number(counter), variable.read(), gradient, *old)
            for each, value in zip([variable, *slots], new, strict=True):
                each.write(value)


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015): ``w -= rate * m / (sqrt(v) + eps)``.

    `m` and `v` are running means of the gradient and of its square, which decay by `beta1` and
    `beta2` and are corrected for having started at zero.
    """

    slots = 2

    def __init__(
        self,
        learning_rate: float = 1e-3,
        *,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
    ) -> None:
        super().__init__(learning_rate)
        if not (0 <= beta1 < 1 and 0 <= beta2 < 1 and eps >= 0):
            raise ValueError(f"Adam needs betas in [0, 1) and eps >= 0, not {beta1, beta2, eps}")
        self.beta1, self.beta2, self.eps = float(beta1), float(beta2), float(eps)

    def rule(self, rate: Any, step: Any, weight: Any, gradient: Any, *slots: Any) -> Sequence[Any]:
        m = self.beta1 * slots[0] + (1 - self.beta1) * gradient
        v = self.beta2 * slots[1] + (1 - self.beta2) * gradient**2
        # Both corrections are applied to scalars, which saves two passes over the arrays.
        root = (1 - self.beta2**step) ** 0.5
        size = rate * root / (1 - self.beta1**step)
        return weight - size * m / (np.sqrt(v) + self.eps * root), m, v
