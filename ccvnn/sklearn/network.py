"""The model and the objective of an estimator.

An estimator keeps only arrays. It lends them to a network, which outlives it, so that the folds
and candidates of a search compile once between them.
"""

import functools
import itertools
import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ccvnn import jit, nn, ops, optim, stop_gradient, value_and_grad
from ccvnn.nn import naming
from ccvnn.nn.data import Array
from ccvnn.trace import Variable

ACTIVATIONS: dict[str, list[type[nn.Layer]]] = {
    "identity": [],
    "logistic": [nn.Sigmoid],
    "tanh": [nn.Tanh],
    "relu": [nn.ReLU],
}
OUTPUTS: dict[str, Callable[[Array], Array]] = {
    "identity": np.asarray,
    "exp": ops.exp,
    "logistic": ops.sigmoid,
    "softmax": ops.softmax,
}


class Design(NamedTuple):
    """What decides a model."""

    widths: tuple[int, ...]
    activation: str
    output: str  # a key of OUTPUTS, which also decides the loss
    dtype: np.dtype[Any]


class Adam(optim.Adam):
    """Adam with `eps` added before the correction of `v`, as scikit-learn has it."""

    def _floor(self, correction: Any) -> Any:
        return self.eps


class Momentum(optim.Optimizer):
    """SGD whose velocity has the learning rate in it, so that a new rate takes over gradually."""

    slots = ("velocity",)

    def __init__(self, momentum: float, nesterov: bool) -> None:
        super().__init__(0.0)
        self.momentum, self.nesterov = float(momentum), nesterov

    def rule(self, rate: Any, step: Any, weight: Any, gradient: Any, **slots: Any) -> Sequence[Any]:
        push = rate * gradient
        velocity = self.momentum * slots["velocity"] - push
        return weight + (self.momentum * velocity - push if self.nesterov else velocity), velocity


class Network:
    """A model of one design, with what has been compiled for it.

    Parameters come and go as scikit-learn's: a matrix ``[inputs, units]`` for each layer, then a
    vector for each. Targets are a matrix, with any sample weights in one more column.
    """

    def __init__(self, design: Design) -> None:
        self.design, self.alpha = design, Variable(np.zeros((), design.dtype))
        layers: list[nn.Layer] = []
        for width in design.widths[1:-1]:
            layers += [nn.Dense(width), *(kind() for kind in ACTIVATIONS[design.activation])]
        self.model = nn.Sequential([*layers, nn.Dense(design.widths[-1])])
        self.model.build(np.empty((1, design.widths[0]), design.dtype), rng=0)
        self._variables = naming.variables(self.model, select="weight")
        self._variables |= naming.variables(self.model, select="bias")
        self._optimizer: Any = functools.lru_cache(1)(operator.call)
        self.flat_gradient = jit(value_and_grad(self._flat_objective))

    @property
    def arrays(self) -> list[Array]:
        """The model's live parameters."""
        return [variable.array.T for variable in self._variables.values()]

    def scores(self, parameters: Sequence[Any], x: Any) -> Any:
        """Return the last layer's outputs, before any activation."""
        named = zip(self._variables, parameters, strict=True)
        return self.model.apply({key: value.T for key, value in named}, x)

    def loss(self, scores: Any, target: Any, *, weights: Any = None) -> Any:
        """Return the objective for the model's own parameters, as `fit` wants it."""
        matrices = list(self.model.parameters(select="weight").values())
        return self._objective(scores, target, weights, matrices, self.alpha.read())

    def _flat_objective(self, flat: Any, x: Any, target: Any, alpha: Any) -> Any:
        parameters = list(self.unflatten(flat))
        scores = self.scores(parameters, x)
        return self._objective(scores, target, None, parameters[: len(parameters) // 2], alpha)

    def unflatten(self, flat: Any) -> Iterator[Any]:
        """Cut a vector into the parameters."""
        ends = itertools.accumulate(array.size for array in self.arrays)
        for array, end in zip(self.arrays, ends, strict=True):
            yield flat[end - array.size : end].reshape(array.shape)

    def _objective(self, scores: Any, target: Any, weights: Any, matrices: Any, alpha: Any) -> Any:
        output, count = self.design.output, scores.shape[1]
        columns = 1 if output == "softmax" else count
        if target.shape[1] > columns:
            weights = target[:, -1] if weights is None else target[:, -1] * weights
        target = target[:, :columns]
        if output == "softmax":
            loss = nn.losses.cross_entropy(scores, target, weights=weights)
        elif output == "logistic":
            loss = count * nn.losses.sigmoid_cross_entropy(scores, target, weights=weights)
        elif output == "exp":
            surprise = target * (np.log(np.where(target == 0, 1, target)) - scores)
            loss = count * nn.losses.average(surprise - target + np.exp(scores), weights)
        else:
            loss = nn.losses.sse(scores, target, weights=weights) / 2
            # scikit-learn reports the mean over the outputs, but follows the gradient of their sum.
            loss = loss / count + (1 - 1 / count) * (loss - stop_gradient(loss))
        rows = len(scores) if weights is None else np.sum(weights).astype(loss.dtype)
        squares = sum(np.vdot(matrix, matrix) for matrix in matrices)
        return loss + alpha / (2 * np.where(rows == 0, np.inf, rows)).astype(loss.dtype) * squares

    def optimizer(self, estimator: Any) -> optim.Optimizer:
        """Return the optimizer for an estimator's settings, as if it were new."""
        if estimator.solver == "adam":
            betas = {"beta1": estimator.beta_1, "beta2": estimator.beta_2}
            optimizer = self._optimizer(Adam, **betas, eps=estimator.epsilon)
        else:
            optimizer = self._optimizer(Momentum, estimator.momentum, estimator.nesterovs_momentum)
        optimizer.reset()
        optimizer.learning_rate = estimator.learning_rate_init
        return optimizer

    def state(self, optimizer: optim.Optimizer) -> dict[str, Array]:
        """Return the optimizer's live arrays by name."""
        return optimizer.state(self._variables, lambda group: ())


@functools.lru_cache(8)
def _network(design: Design, thread: int) -> Network:
    return Network(design)


def network_for(parameters: Sequence[Array], activation: str, output: str) -> Network:
    """Return this thread's network for parameters like these."""
    matrices = parameters[: len(parameters) // 2]
    widths = len(matrices[0]), *(matrix.shape[1] for matrix in matrices)
    return _network(Design(widths, activation, output, matrices[0].dtype), threading.get_ident())


forget = _network.cache_clear
