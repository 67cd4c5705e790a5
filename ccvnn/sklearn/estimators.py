"""The estimators. They inherit scikit-learn's parameters and tags, and none of its training."""

import functools
import itertools
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import neural_network
from sklearn.base import BaseEstimator, is_classifier
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from ccvnn.nn.data import Array
from ccvnn.sklearn import solvers
from ccvnn.sklearn.network import Network, network_for

_FEATURES = {"accept_sparse": "csr", "dtype": (np.float64, np.float32), "order": "C"}
_NOT_FINITE = "the solver's weights are not finite. Scale the data, or lower learning_rate_init"


def _is_stochastic(estimator: Any) -> bool:
    if estimator.solver == "lbfgs":
        raise AttributeError("partial_fit needs a stochastic solver, and lbfgs is not one")
    return True


def _checked_weights(given: Any, rows: int) -> Array:
    weights = np.full(rows, given) if np.isscalar(given) else given
    weights = check_array(weights, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {rows} samples")
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample weights cannot be negative, or all zero")
    return weights


class Perceptron(BaseEstimator):  # type: ignore[misc]
    """What the two estimators share."""

    coefs_: list[Array]
    intercepts_: list[Array]
    n_outputs_: int
    out_activation_: str

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on features `X`, dense or sparse, and targets `y`, and return the estimator."""
        return self._train(X, y, sample_weight, partial=False)

    def _encode(self, y: Array, afresh: bool, classes: Any) -> tuple[Array, str, int]:
        """Return the network's targets, its output activation and its number of outputs."""
        raise NotImplementedError

    def _merit(self, outputs: Array, target: Array, weights: Array | None) -> float:
        """Return what `score` would, given the network's outputs and targets."""
        raise NotImplementedError

    def _parameters(self) -> list[Array]:
        return [*self.coefs_, *self.intercepts_]

    def _network(self) -> Network:
        return network_for(self._parameters(), self.activation, self.out_activation_)

    def _train(self, X: Any, y: Any, weights: Any, partial: bool, classes: Any = None) -> Self:
        self._validate_params()
        if partial and self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True")
        hidden = np.ravel(self.hidden_layer_sizes).tolist()
        if not all(isinstance(width, int) and width > 0 for width in hidden):
            raise ValueError(f"hidden_layer_sizes must be > 0 and whole, got {hidden}")
        afresh = not (hasattr(self, "coefs_") and (partial or self.warm_start))
        numeric = not is_classifier(self)
        X, y = validate_data(
            self, X, y, reset=afresh, multi_output=True, y_numeric=numeric, **_FEATURES
        )
        y = y.toarray() if sparse.issparse(y) else y
        y = column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y
        weights = None if weights is None else _checked_weights(weights, len(y))
        target, output, outputs = self._encode(y, afresh, classes)
        random = check_random_state(self.random_state)
        if afresh:
            self._begin([X.shape[1], *hidden, outputs], output, X.dtype, random)
        elif outputs != self.n_outputs_:
            raise ValueError(f"y has {outputs} outputs, but it had {self.n_outputs_} at first")

        network = self._network()
        X = X.astype(network.design.dtype, copy=False)
        target = np.column_stack([target] if weights is None else [target, weights]).astype(X.dtype)
        try:
            if self.solver == "lbfgs":
                found = solvers.lbfgs(self, network, X, target)
            else:
                X, target, score = self._split(X, target, weights is not None, network, random)
                found = solvers.descend(self, network, X, target, random, score, partial)
        except FloatingPointError as error:
            raise ValueError(_NOT_FINITE) from error
        if not all(np.isfinite(array).all() for array in found):
            raise ValueError(_NOT_FINITE)
        self.coefs_, self.intercepts_ = found[: len(self.coefs_)], found[len(self.coefs_) :]
        return self

    def _begin(self, widths: list[int], output: str, dtype: Any, random: Any) -> None:
        """Draw the first parameters (Glorot and Bengio, 2010), and clear the records."""
        self.coefs_, self.intercepts_ = [], []
        for shape in itertools.pairwise(widths):
            bound = np.sqrt((2 if self.activation == "logistic" else 6) / sum(shape))
            self.coefs_.append(random.uniform(-bound, bound, shape).astype(dtype))
            self.intercepts_.append(random.uniform(-bound, bound, shape[1]).astype(dtype))
        self.n_layers_, self.n_outputs_, self.out_activation_ = len(widths), widths[-1], output
        self.n_iter_ = self.t_ = self._stale_epochs = 0
        self._solver_state: dict[str, Array] = {}
        for name in ("loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_"):
            self.__dict__.pop(name, None)

    def _split(self, X: Any, target: Array, weighted: bool, network: Network, random: Any) -> Any:
        """Return the rows to train on, and a function that scores any that are held out."""
        records: dict[str, Any] = {"loss_curve_": [], "best_loss_": np.inf}
        records |= {"validation_scores_": None, "best_validation_score_": None}
        if self.early_stopping:
            records |= {"best_loss_": None, "validation_scores_": []}
            records |= {"best_validation_score_": -np.inf}
        # A warm start may follow other settings, under which some records were not kept.
        self.__dict__.update({k: v for k, v in records.items() if getattr(self, k, None) is None})
        if not self.early_stopping:
            return X, target, None
        binary = is_classifier(self) and self.n_outputs_ == 1
        X, held_out, target, known = train_test_split(
            X,
            target,
            test_size=self.validation_fraction,
            random_state=random,
            stratify=target[:, 0] if binary else None,
        )
        if len(known) < 2:
            raise ValueError("The validation set is too small. Raise validation_fraction")
        known, weights = (known[:, :-1], known[:, -1]) if weighted else (known, None)

        def score() -> float:
            outputs = network.outputs(network.arrays, held_out)
            return self._merit(outputs, known, weights) if np.isfinite(outputs).all() else np.nan

        return X, target, score

    def _predicted(self, X: Any) -> Array:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **_FEATURES)
        return self._network().outputs(self._parameters(), X)


class MLPRegressor(Perceptron, neural_network.MLPRegressor):  # type: ignore[misc]
    """A drop-in for `sklearn.neural_network.MLPRegressor`, with its parameters and attributes.

    Examples
    --------
    >>> import numpy as np
    >>> from ccvnn.sklearn import MLPRegressor
    >>> X = np.linspace(-1, 1, 50)[:, None]
    >>> regressor = MLPRegressor(solver="lbfgs", random_state=0).fit(X, X[:, 0] ** 2)
    >>> regressor.predict([[0.5]]).round(2)
    array([0.25])
    """

    @available_if(_is_stochastic)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one more epoch, with the solver's state as it was left."""
        return self._train(X, y, sample_weight, partial=True)

    def predict(self, X: Any) -> Array:
        """Return a value for each row, or a row of them if there are several outputs."""
        outputs = self._predicted(X)
        return outputs[:, 0] if self.n_outputs_ == 1 else outputs

    def _encode(self, y: Array, afresh: bool, classes: Any) -> tuple[Array, str, int]:
        target = y.reshape(len(y), -1)
        if self.loss == "poisson" and target.min() < 0:
            raise ValueError("the Poisson loss needs targets that are not negative")
        return target, "exp" if self.loss == "poisson" else "identity", target.shape[1]

    def _merit(self, outputs: Array, target: Array, weights: Array | None) -> float:
        # R², as r2_score has it. That function's checks take longer than a small epoch.
        mean = functools.partial(np.average, axis=0, weights=weights)
        error, spread = mean((outputs - target) ** 2), mean((target - mean(target)) ** 2)
        return float(np.mean(1 - np.divide(error, spread, out=np.sign(error), where=spread > 0)))


class MLPClassifier(Perceptron, neural_network.MLPClassifier):  # type: ignore[misc]
    """A drop-in for `sklearn.neural_network.MLPClassifier`, with its parameters and attributes.

    Examples
    --------
    >>> from ccvnn.sklearn import MLPClassifier
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["even", "odd", "odd", "even"]
    >>> MLPClassifier(solver="lbfgs", random_state=0).fit(X, y).predict(X).tolist()
    ['even', 'odd', 'odd', 'even']
    """

    @available_if(_is_stochastic)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one more epoch. The first call must list all the `classes` there will be."""
        if not hasattr(self, "coefs_"):
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit")
        elif classes is not None and not np.array_equal(unique_labels(classes), self.classes_):
            raise ValueError(f"classes={classes!r} is not the same as before, {self.classes_!r}")
        return self._train(X, y, sample_weight, partial=True, classes=classes)

    def predict(self, X: Any) -> Array:
        """Return each row's class, or with several labels a 0 or a 1 for each."""
        outputs = self._predicted(X)  # first, since it checks that there has been a fit
        return self._binarizer.inverse_transform(outputs)

    def predict_proba(self, X: Any) -> Array:
        """Return each row's probability of each of `classes_`."""
        outputs = self._predicted(X)
        return np.hstack([1 - outputs, outputs]) if self.n_outputs_ == 1 else outputs

    def _encode(self, y: Array, afresh: bool, classes: Any) -> tuple[Array, str, int]:
        if afresh:
            self._binarizer = LabelBinarizer().fit(y if classes is None or y.ndim > 1 else classes)
            self.classes_ = self._binarizer.classes_
        if classes is not None or not afresh:
            given, known = set(unique_labels(y).tolist()), set(self.classes_.tolist())
            if not given <= known or (self.warm_start and not afresh and given != known):
                raise ValueError(f"y has the classes {given}, but the estimator's are {known}")
        if self._binarizer.y_type_ == "multiclass" and y.ndim == 1:
            return np.searchsorted(self.classes_, y)[:, None], "softmax", len(self.classes_)
        target = self._binarizer.transform(y) > 0
        return target, "logistic", target.shape[1]

    def _merit(self, outputs: Array, target: Array, weights: Array | None) -> float:
        softmax = self.out_activation_ == "softmax"
        chosen = outputs.argmax(axis=1, keepdims=True) if softmax else outputs > 0.5
        return float(np.average(np.all(chosen == target, axis=1), weights=weights))
