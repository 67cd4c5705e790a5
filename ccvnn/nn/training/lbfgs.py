"""Full-batch training by L-BFGS."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccvnn.nn import naming
from ccvnn.nn.training.trainer import Trainer
from ccvnn.optim import Optimizer
from ccvnn.trace import Variable
from ccvnn.trace.checks import require
from ccvnn.transforms import jit

if TYPE_CHECKING:
    from ccvnn.nn.layer import Layer

DECREASE, CURVATURE = 1e-4, 0.9  # the usual constants of the Wolfe conditions
TRIALS = 40  # in one line search
PATIENCE = 20  # iterations without a new lowest loss, after which rounding has taken over


@dataclass
class Progress:
    """The loss at the start and after each iteration, and whether it has stopped falling."""

    losses: list[float] = field(repr=False)
    evaluations: int = 0
    converged: bool = False

    @property
    def iterations(self) -> int:
        """How many have been made."""
        return len(self.losses) - 1

    @property
    def loss(self) -> float:
        """The loss at the present parameters."""
        return self.losses[-1]


class LBFGS:
    """Minimises a loss over the trainable parameters of some models, by limited-memory BFGS.

    It needs the same function at every step, so it takes all the data at once, and the models run
    in test mode. After a start with Adam, it usually reaches a far lower loss.

    Parameters
    ----------
    models : Layer or sequence of them
    loss_fn : callable
        As for `Trainer`: it may call and differentiate the models.
    memory : int
        How many recent steps estimate the curvature. Each holds two copies of the parameters.

    Examples
    --------
    >>> import numpy as np
    >>> from ccvnn import nn
    >>> net, x = nn.Dense(1), np.linspace(0, 1, 20)[:, None]
    >>> progress = nn.LBFGS(net, lambda x: np.mean((net(x) - 3 * x) ** 2)).minimize(x)
    >>> progress.converged and progress.loss < 1e-20
    True
    """

    def __init__(
        self, models: Layer | Sequence[Layer], loss_fn: Callable[..., Any], *, memory: int = 50
    ) -> None:
        require(operator.index(memory) > 0, f"memory must be positive, not {memory}")
        self.memory = memory
        self._gatherer = _Gatherer()
        self._trainer = Trainer(models, loss_fn, self._gatherer)
        self._trainer._implies_training_mode = False

    def minimize(
        self,
        *batch: Any,
        iterations: int = 1000,
        tolerance: float = 0.0,
        callback: Callable[[Progress], Any] | None = None,
    ) -> Progress:
        """Lower ``loss_fn(*batch)`` from the present parameters, with no memory of earlier calls.

        However it ends, even by Ctrl-C, the models hold the parameters of the last whole iteration.

        Parameters
        ----------
        *batch
            The loss function's arguments.
        iterations : int
            The most to make. Each evaluates the loss once, or now and then several times.
        tolerance : float
            Stops once no element of the gradient is larger. It also stops when rounding keeps the
            loss from falling. Either counts as converged.
        callback : callable, optional
            Gets the progress after each iteration, and may return True to stop.

        Returns
        -------
        Progress
            With ``loss``, ``losses``, ``iterations``, ``evaluations`` and ``converged``.
        """
        require(operator.index(iterations) >= 0, f"iterations cannot be {iterations}")
        step = functools.partial(self._trainer.step, *batch)
        draws = self._draws()
        progress = Progress([float(step())], evaluations=1)  # which builds the models if need be
        message = "L-BFGS needs the same loss at every step, but a layer draws random numbers"
        require(self._draws() == draws, f"{message}. Call the models in test mode")
        variables = tuple(self._trainer._trained().values())
        gradient = self._gatherer.vector(variables).array
        start = np.concatenate([v.array.ravel() for v in variables], dtype=gradient.dtype)
        here = _Point(start, progress.loss, gradient.copy())
        if not here.is_finite():
            raise FloatingPointError("the loss or its gradient is not finite at the start")
        stops = np.cumsum([v.array.size for v in variables]).tolist()
        places = [
            (v.array.reshape(-1), slice(n - v.array.size, n))
            for v, n in zip(variables, stops, strict=True)
        ]

        def move_to(position: NDArray[Any]) -> None:
            for array, place in places:
                array[:] = position[place]

        def evaluate(position: NDArray[Any]) -> _Point:
            move_to(position)
            progress.evaluations += 1
            return _Point(position, float(step()), gradient.copy())

        curvature, lowest, stalled = _Curvature(self.memory, start), here.loss, 0
        try:
            while True:
                progress.converged = bool(
                    stalled >= PATIENCE or abs(here.gradient).max() <= tolerance
                )
                if progress.converged or progress.iterations == iterations:
                    break
                with np.errstate(all="ignore"):
                    there = _search(evaluate, here, curvature.direction(here.gradient))
                    if there is None:  # go straight downhill, unless that is what failed
                        stalled = stalled if curvature.count else PATIENCE
                        curvature = _Curvature(self.memory, start)
                        continue
                    curvature.learn(there.position - here.position, there.gradient - here.gradient)
                here = there
                lowest, stalled = (here.loss, 0) if here.loss < lowest else (lowest, stalled + 1)
                progress.losses.append(here.loss)
                if callback and callback(progress):
                    break
        finally:
            move_to(here.position)
        return progress

    def _draws(self) -> int:
        """Return how often the models' layers have drawn random numbers."""
        return sum(x.array[1] for model in self._trainer.models for x in naming.counters(model))


class _Gatherer(Optimizer):
    """Has a `Trainer`'s step leave the gradient in one vector, and move nothing."""

    def __init__(self) -> None:
        super().__init__(0)
        self._vectors: dict[tuple[Variable, ...], Variable] = {}

    def vector(self, variables: tuple[Variable, ...]) -> Variable:
        """Return where the gradient by these parameters goes."""
        if variables not in self._vectors:
            dtype = np.result_type(np.float32, *{v.array.dtype for v in variables})
            self._vectors[variables] = Variable(
                np.zeros(sum(v.array.size for v in variables), dtype)
            )
        return self._vectors[variables]

    def update(self, gradients: dict[Variable, Any], *_: Any, **__: Any) -> Any:
        self.vector(tuple(gradients)).write(np.concatenate([g.ravel() for g in gradients.values()]))
        return True


class _Point(NamedTuple):
    position: NDArray[Any]
    loss: float
    gradient: NDArray[Any]

    def is_finite(self) -> bool:
        return math.isfinite(self.loss) and bool(np.isfinite(self.gradient).all())


class _Curvature:
    """The inverse Hessian that recent steps imply, in Byrd, Nocedal and Schnabel's compact form.

    That form takes matrix products, where the usual recursion takes a loop. It needs the inverse of
    the triangle of products between each step and the later changes of gradient. The oldest step
    leaves with its row and column, and a new one adds a column, so nothing is ever factorised.
    """

    def __init__(self, memory: int, like: NDArray[Any]) -> None:
        self.count, self._scale = 0, 0.0
        self._steps, self._changes = np.zeros((2, memory, like.size), like.dtype)
        self._inverse, self._products = np.zeros((memory, memory)), np.zeros(memory)

    def learn(self, step: NDArray[Any], change: NDArray[Any]) -> None:
        """Take in a step and the change of gradient over it, in place of the oldest."""
        product, square = float(_dot(step, change)), float(_dot(change, change))
        if product > 0 and 0 < square < math.inf:  # or the estimate would not be positive definite
            i = self.count % len(self._steps)
            self._steps[i], self._changes[i], self._products[i] = step, change, product
            self._inverse[i] = self._inverse[:, i] = 0
            self._inverse[:, i] = _solved(self._inverse, self._steps, change) / -product
            self._inverse[i, i] = 1 / product
            self.count, self._scale = self.count + 1, product / square

    def direction(self, gradient: NDArray[Any]) -> NDArray[Any]:
        """Return the quasi-Newton step, or at first a step downhill of length 1."""
        if not self.count:
            return gradient / -math.sqrt(_dot(gradient, gradient))
        history = self._steps, self._changes, self._inverse, self._products
        return _direction(*history, self._scale, gradient)


# These are compiled because BLAS's threads would spin, and slow the next evaluation of the loss.


@jit
def _dot(a: Any, b: Any) -> Any:
    return np.sum(a.astype(float) * b)


@jit
def _solved(inverse: Any, steps: Any, vector: Any) -> Any:
    return inverse @ (steps @ vector)


@jit
def _direction(steps: Any, changes: Any, inverse: Any, products: Any, scale: Any, g: Any) -> Any:
    u = _solved(inverse, steps, g)
    rest = scale * (g - u.astype(g.dtype) @ changes)
    v = (products * u - changes @ rest) @ inverse
    return -(rest + v.astype(g.dtype) @ steps)


def _search(
    evaluate: Callable[[NDArray[Any]], _Point], here: _Point, direction: NDArray[Any]
) -> _Point | None:
    """Return a point along the direction that meets the Wolfe conditions, or at least is lower."""
    first_slope = float(_dot(here.gradient, direction))
    if not first_slope < 0:
        return None
    noise = math.sqrt(np.finfo(direction.dtype).eps) * abs(here.loss)  # residuals cancel
    length, best = 1.0, None
    low, low_loss, low_slope = 0.0, here.loss, first_slope
    high = high_loss = math.inf
    for _ in range(TRIALS):
        there = evaluate(here.position + length * direction)
        slope = float(_dot(there.gradient, direction))
        rise = there.loss - here.loss
        # Where rounding hides the fall, the slopes still show it (Hager and Zhang).
        falls = rise <= DECREASE * length * first_slope or (rise <= noise and slope < -first_slope)
        if not (falls and math.isfinite(slope + rise)):
            high, high_loss = length, there.loss
        elif slope >= CURVATURE * first_slope:
            return there
        else:
            low, low_loss, low_slope = length, there.loss, slope
            best = there if rise < 0 else best
        if high == math.inf:
            length *= 4
        else:  # to the bottom of a parabola, kept well within the bracket
            fall = -low_slope * (high - low)
            bend = high_loss - low_loss + fall
            length = low + (high - low) * (min(max(fall / bend / 2, 0.1), 0.5) if bend > 0 else 0.1)
    return best
