"""Training an estimator's parameters, by scikit-learn's rules for batches and for stopping."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import optimize, sparse
from sklearn.exceptions import ConvergenceWarning

from ccvnn import nn
from ccvnn.nn.data import Array
from ccvnn.nn.training.callbacks import Progress
from ccvnn.sklearn.network import Network

LOWEST_RATE, RATE_DIVISOR = 1e-6, 5  # of learning_rate="adaptive"


def _warn(message: str, kind: type[Warning] = ConvergenceWarning) -> None:
    warnings.warn(message, kind, stacklevel=5)


def _assign(arrays: Any, values: Any) -> None:
    for array, value in zip(arrays, values, strict=True):
        array[...] = value


def lbfgs(estimator: Any, network: Network, x: Any, target: Array) -> list[Array]:
    """Return the parameters that SciPy's L-BFGS-B finds."""
    dtype, alpha = network.design.dtype, float(estimator.alpha)

    def objective(flat: Array) -> tuple[float, Array]:
        value, gradient = network.objective(flat.astype(dtype, copy=False), x, target, alpha)
        return float(value), gradient.astype(float, copy=False)

    def report(intermediate_result: Any) -> None:
        print(f"loss = {intermediate_result.fun:.8f}")

    start = np.concatenate([array.ravel() for array in estimator.coefs_ + estimator.intercepts_])
    limits = {"maxfun": estimator.max_fun, "maxiter": estimator.max_iter, "gtol": estimator.tol}
    callback = report if estimator.verbose else None
    result = optimize.minimize(
        objective, start, method="L-BFGS-B", jac=True, callback=callback, options=limits
    )
    if not result.success:
        _warn(f"lbfgs failed to converge after {result.nit} iterations: {result.message}")
    estimator.n_iter_, estimator.loss_ = min(result.nit, estimator.max_iter), result.fun
    return list(network.unflatten(result.x.astype(dtype)))


class Bookkeeper(nn.Callback):
    """Fills in an estimator's attributes after each epoch, and decides whether to go on."""

    def __init__(
        self, estimator: Any, network: Network, rows: int, score: Callable[[], float] | None
    ) -> None:
        self.estimator, self.network, self.rows, self.score = estimator, network, rows, score
        self.best = estimator.coefs_ + estimator.intercepts_ if score else network.arrays
        self.converged = False

    def on_epoch_end(self, progress: Progress) -> None:
        estimator, optimizer = self.estimator, progress.optimizer
        estimator.n_iter_, estimator.loss_ = progress.epoch, progress.history["loss"][-1]
        estimator.t_ += self.rows
        estimator.loss_curve_.append(estimator.loss_)
        self._say(f"Iteration {estimator.n_iter_}, loss = {estimator.loss_:.8f}")
        estimator._stale_epochs = 0 if self._improved() else estimator._stale_epochs + 1

        schedule = estimator.learning_rate if estimator.solver == "sgd" else "constant"
        if schedule == "invscaling":
            divisor = (estimator.t_ + 1) ** estimator.power_t
            optimizer.learning_rate = estimator.learning_rate_init / divisor
        if estimator._stale_epochs <= estimator.n_iter_no_change:
            return
        if schedule == "adaptive" and optimizer.learning_rate > LOWEST_RATE:
            optimizer.learning_rate /= RATE_DIVISOR
            estimator._stale_epochs, outcome = 0, f"the rate is now {optimizer.learning_rate:g}"
        else:
            progress.stop, self.converged, outcome = True, True, "stopping"
        self._say(f"No gain of {estimator.tol:g} in {estimator.n_iter_no_change} epochs: {outcome}")

    def _improved(self) -> bool:
        """Note the best epoch so far, and say whether this one beat it by the tolerance."""
        estimator = self.estimator
        if self.score is None:
            gain = estimator.best_loss_ - estimator.loss_
            estimator.best_loss_ = min(estimator.best_loss_, estimator.loss_)
        else:
            estimator.validation_scores_.append(score := self.score())
            self._say(f"Validation score: {score:f}")
            if (gain := score - estimator.best_validation_score_) > 0:
                estimator.best_validation_score_ = score
                self.best = [array.copy() for array in self.network.arrays]
        return gain >= estimator.tol

    def _say(self, line: str) -> None:
        if self.estimator.verbose:
            print(line)


def descend(
    estimator: Any,
    network: Network,
    x: Any,
    target: Array,
    random: np.random.RandomState,
    score: Callable[[], float] | None,
    partial: bool,
) -> list[Array]:
    """Return the parameters after Adam or SGD. With `score`, they are those that it liked best."""
    optimizer, rows = network.optimizer(estimator), x.shape[0]
    state = network.state(optimizer)
    if partial and state.keys() == estimator._solver_state.keys():
        _assign(state.values(), estimator._solver_state.values())
    _assign([*network.arrays, network.alpha.array], [*estimator._parameters(), estimator.alpha])

    if estimator.batch_size != "auto" and estimator.batch_size > rows:
        _warn(f"batch_size is clipped to the number of samples, {rows}", UserWarning)
    size = min(200 if estimator.batch_size == "auto" else estimator.batch_size, rows)
    order = np.arange(rows)

    def reorder(rows: int) -> Array:
        """Shuffle the last epoch's order, which is scikit-learn's order for the same seed."""
        if estimator.shuffle:
            order[:] = order[random.permutation(rows)]
        return order

    def expanded() -> Iterator[tuple[Array, Array]]:
        for batch in np.split(reorder(rows), range(size, rows, size)):
            yield x[batch].toarray(), target[batch]

    data = {"x": x, "y": target, "batch_size": size, "shuffle": reorder}
    keeper = Bookkeeper(estimator, network, rows, score)
    try:
        network.model.fit(
            **({"x": expanded} if sparse.issparse(x) else data),
            loss=network.loss,
            optimizer=optimizer,
            epochs=1 if partial else estimator.max_iter,
            callbacks=[keeper],
            rng=0,
            verbose=False,
        )
        if not (keeper.converged or partial):
            _warn(f"Stochastic Optimizer: no convergence in max_iter={estimator.max_iter} epochs")
    except KeyboardInterrupt:
        _warn("Training interrupted by user.", UserWarning)
    estimator._solver_state = {name: array.copy() for name, array in state.items()}
    return [array.copy() for array in keeper.best]
