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
from scipy import sparse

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
    "identity": lambda scores: scores,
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


def _reported(x: Any, factor: float) -> Any:
    """Return ``factor * x`` with the gradient of `x`."""
    return x if factor == 1 else factor * stop_gradient(x) + (x - stop_gradient(x))


def _in_order(model: nn.Layer) -> dict[str, Variable]:
    return naming.variables(model, select="weight") | naming.variables(model, select="bias")


class Network:
    """A model of one design, with what has been compiled for it.

    Parameters come and go as scikit-learn's: a matrix ``[inputs, units]`` for each layer, then a
    vector for each. Targets are a matrix, with any sample weights in one more column.
    """

    def __init__(self, design: Design) -> None:
        self.design, self.alpha = design, Variable(np.zeros((), design.dtype))
        layers: list[nn.Layer] = []
        for width in design.widths[2:]:
            layers += [*(kind() for kind in ACTIVATIONS[design.activation]), nn.Dense(width)]
        self._rest = nn.Sequential(layers)
        self.model = nn.Sequential([nn.Dense(design.widths[1]), self._rest])
        self.model.build(np.empty((1, design.widths[0]), design.dtype), rng=0)
        self._variables = _in_order(self.model)
        self._optimizer: Any = functools.lru_cache(1)(operator.call)
        self._outputs = jit(self._activated, static_argnames="multiplied")
        self._gradient = jit(value_and_grad(self._flat_objective))
        self._gradients = jit(value_and_grad(self._flat_objective, argnums=(0, 1)))

    @property
    def arrays(self) -> list[Array]:
        """The model's live parameters."""
        return [variable.array.T for variable in self._variables.values()]

    def outputs(self, parameters: Sequence[Array], x: Any) -> Array:
        """Return the predictions. SciPy does the first product if `x` is sparse."""
        multiplied = sparse.issparse(x)
        return self._outputs(parameters, x @ parameters[0] if multiplied else x, multiplied)

    def objective(self, flat: Array, x: Any, target: Array, alpha: float) -> tuple[Array, Array]:
        """Return the objective and its gradient, for all the parameters in one vector."""
        if not sparse.issparse(x):
            return self._gradient(flat, None, x, target, alpha)
        first = next(self.unflatten(flat))
        value, (gradient, by_product) = self._gradients(flat, x @ first, None, target, alpha)
        gradient[: first.size] += (x.T @ by_product).ravel()
        return value, gradient

    def loss(self, scores: Any, target: Any, *, weights: nn.losses.Padded | None = None) -> Any:
        """Return the objective for the model's own parameters, as `fit` wants it."""
        matrices = list(self.model.parameters(select="weight").values())
        return self._objective(scores, target, weights, matrices, self.alpha.read())

    def _scores(self, parameters: Sequence[Any], product: Any) -> Any:
        """Return the last layer's outputs, given the features times the first matrix."""
        _, *rest = parameters
        bias = rest.pop(len(rest) // 2)
        named = zip(_in_order(self._rest), rest, strict=True)
        return self._rest.apply({key: value.T for key, value in named}, product + bias)

    def _activated(self, parameters: Sequence[Any], x: Any, multiplied: bool) -> Any:
        scores = self._scores(parameters, x if multiplied else x @ parameters[0])
        return OUTPUTS[self.design.output](scores)

    def _flat_objective(self, flat: Any, product: Any, x: Any, target: Any, alpha: Any) -> Any:
        parameters = list(self.unflatten(flat))
        scores = self._scores(parameters, x @ parameters[0] if product is None else product)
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
            weights = target[:, -1] if weights is None else weights.times(target[:, -1])
        target = target[:, :columns]
        if output == "softmax":
            loss = nn.losses.cross_entropy(scores, target, weights=weights)
        elif output == "logistic":
            loss = count * nn.losses.sigmoid_cross_entropy(scores, target, weights=weights)
        elif output == "exp":
            surprise = target * (np.log(np.where(target == 0, 1, target)) - scores)
            loss = count * nn.losses.average(surprise - target + np.exp(scores), weights)
        else:
            # scikit-learn reports the mean over the outputs, but follows the gradient of their sum.
            loss = _reported(nn.losses.sse(scores, target, weights=weights) / 2, 1 / count)
        if isinstance(weights, nn.losses.Padded):
            rows = weights.real
        else:
            rows = len(scores) if weights is None else np.sum(weights)
        decay = alpha / np.where(rows == 0, np.inf, rows).astype(loss.dtype)
        # Holding one factor still makes the gradient a single multiply-add.
        squares = sum(np.vdot(matrix, stop_gradient(matrix)) for matrix in matrices)
        return loss + _reported(decay * squares, 1 / 2)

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
