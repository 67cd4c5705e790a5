"""Schedules: functions from the number of updates so far to a factor on the learning rate.

They run inside the compiled step. Any traceable function of one number serves as well.

Examples
--------
>>> from ccvnn import optim
>>> schedule = optim.Warmup(10, then=optim.CosineDecay(100))
>>> [round(float(schedule(step)), 3) for step in (0, 9, 60, 110)]
[0.1, 1.0, 0.5, 0.0]
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ccvnn.optim.optimizer import Schedule
from ccvnn.trace.checks import require


@dataclass
class _Timed:
    steps: int

    def __post_init__(self) -> None:
        require(self.steps > 0, f"a schedule needs a positive number of steps, not {self.steps}")


@dataclass
class CosineDecay(_Timed):
    """Falls from 1 to `final` along half a cosine over `steps`, and stays there."""

    final: float = 0.0

    def __call__(self, step: Any) -> Any:
        wave = np.cos(np.pi * np.minimum(step / self.steps, 1))
        return self.final + (1 - self.final) * (1 + wave) / 2


@dataclass
class ExponentialDecay(_Timed):
    """Falls smoothly, by `factor` over each `steps`."""

    factor: float

    def __call__(self, step: Any) -> Any:
        return self.factor ** (step / self.steps)


@dataclass
class StepDecay:
    """Drops by `factor` at each of the `boundaries`."""

    boundaries: Sequence[int]
    factor: float = 0.1

    def __call__(self, step: Any) -> Any:
        return self.factor ** np.sum(step >= np.array(self.boundaries))


@dataclass
class Warmup(_Timed):
    """Rises in a line to 1 over `steps`. The schedule `then` starts where that ends."""

    then: Schedule | None = None

    def __call__(self, step: Any) -> Any:
        rise = np.minimum((step + 1) / self.steps, 1)
        return rise if self.then is None else rise * self.then(np.maximum(step - self.steps, 0))
