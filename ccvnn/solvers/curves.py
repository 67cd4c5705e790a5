"""SciPy's least-squares fits, given a compiled model and its Jacobian."""

import contextlib
import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ccvnn.foreign import is_array
from ccvnn.solvers.common import scipy_optimize
from ccvnn.trace import lift
from ccvnn.trace.checks import require
from ccvnn.trace.symbol import as_array
from ccvnn.transforms import jacobian
from ccvnn.transforms.compiled import check_callable, transformed

TOLERANCE = 1e-15  # just above rounding, below which MINPACK reports a failure
EVALUATIONS = 2000  # for each parameter
MANY_POINTS = 2000  # from which SciPy's factorisations outlast a fit of the condensed problem
WORST_CONDITION = 1e8  # of a Gram matrix that still gives a covariance to eight digits
NEGLIGIBLE = 1e-8  # a relative change in the model, whose square is lost in rounding
SHORT_STEP = 0.1  # MINPACK's bound on its first step, in units of p0; by default it is 100
_OF_THE_SEARCH = {"bounds", "method", "ftol", "xtol", "gtol", "x_scale", "maxfev", "max_nfev"}


@dataclass(frozen=True)
class _Values:
    """A model's predictions. Equal models compare equal, so a second fit compiles nothing."""

    model: Callable[..., Any]

    def __call__(self, x: Any, parameters: Any) -> Any:
        values = lift(self.model(x, *parameters)).astype(float)
        return values if values.ndim else np.broadcast_to(values, np.shape(x)[-1:])


@dataclass(frozen=True)
class _Slopes:
    """The predictions' derivatives, a row for each parameter, and whether all is finite."""

    values: _Values

    def __call__(self, x: Any, parameters: Any) -> tuple[Any, Any]:
        # As separate scalars, each parameter goes only through the terms that it appears in.
        rows = jacobian(self.values, 1)(x, list(parameters))
        total = sum(rows, self.values(x, parameters)).sum()
        return np.stack([row.ravel() for row in rows]), np.isfinite(total)


@dataclass(frozen=True)
class _Gram:
    """The products of the weighted residuals with themselves and, if asked, with their slopes."""

    values: _Values
    with_slopes: bool

    def __call__(self, x: Any, parameters: Any, y: Any, weights: Any) -> Any:
        values = self.values(x, parameters)
        _check_shape(values, y.shape)
        residuals = (values - y).ravel() * weights
        if not self.with_slopes:
            return np.sum(residuals**2)
        slopes = jacobian(self.values, 1)(x, list(parameters))
        rows = np.stack([residuals, *[row.ravel() * weights for row in slopes]])
        return rows @ rows.T


def _check_shape(values: Any, shape: tuple[int, ...] | None) -> None:
    if shape not in (None, values.shape):
        require(False, f"the model gives shape {values.shape}, but ydata has shape {shape}")


class _Curve:
    """A model and its Jacobian, as SciPy calls them. `shape` is the data's, if that is known."""

    def __init__(self, model: Callable[..., Any], shape: tuple[int, ...] | None) -> None:
        self.values, self.shape = _Values(model), shape
        self._values_at = transformed(self.values)
        self._slopes_at = transformed(_Slopes(self.values))

    def __call__(self, x: Any, *parameters: float) -> NDArray[Any]:
        values = self._values_at(x, np.array(parameters, float))
        _check_shape(values, self.shape)
        return values.ravel()

    def jacobian(self, x: Any, *parameters: float) -> NDArray[Any]:
        at = np.array(parameters, float)
        slopes, are_finite = self._slopes_at(x, at)
        if are_finite:
            return slopes.T
        # Where the chain rule meets 0 * inf, as sqrt(k * t) does at t = 0, take differences.
        values = self(x, *at)
        for i in np.flatnonzero(~np.isfinite(slopes).all(axis=1)):
            moved = at.copy()
            moved[i] += 2**-26 * (at[i] or 1)
            with np.errstate(all="ignore"):
                quotients = (self(x, *moved) - values) / (moved[i] - at[i])
            np.copyto(slopes[i], quotients, where=~np.isfinite(slopes[i]))
        message = f"the model or its derivative is not finite at the parameters {at}"
        require(np.isfinite(slopes).all() and np.isfinite(values).all(), message)
        return slopes.T

    def stranded(self, x: Any, start: Any, found: Any, covariance: Any) -> list[int]:
        """Return the parameters that mattered at the start, and have ended up on a plateau."""
        unknown = ~(covariance.diagonal() * NEGLIGIBLE**2 <= found**2)
        if not unknown.any():
            return []
        before, after, height = (
            np.fmax.reduce(abs(each), axis=-1)  # which passes over missing data
            for each in (
                self._slopes_at(x, start)[0],
                self._slopes_at(x, found)[0],
                self(x, *found),
            )
        )
        is_flat = (after < NEGLIGIBLE * before) & (after * abs(found) < NEGLIGIBLE * height)
        return np.flatnonzero(unknown & is_flat).tolist()


class _Condensed:
    """The same fit to only ``n + 1`` zeros, for `n` parameters.

    A solver sees residuals r and their Jacobian J only through their products with each other. So
    [r, J] can give way to its triangular factor, whose first column is the length of r and zeros.
    The products are summed tile by tile, and J never exists as a whole.
    """

    def __init__(self, curve: _Curve, x: Any, y: NDArray[Any], weights: Any) -> None:
        self._curve, self._x, self._y, self._weights = curve, x, y, weights
        self._square_at = transformed(_Gram(curve.values, False))
        self._gram_at = transformed(_Gram(curve.values, True))

    def __call__(self, _: None, *parameters: float) -> NDArray[Any]:
        square = self._square_at(self._x, np.array(parameters, float), self._y, self._weights)
        return np.array([square**0.5, *[0] * len(parameters)])

    def jacobian(self, _: None, *parameters: float) -> NDArray[Any]:
        gram = self._gram_at(self._x, np.array(parameters, float), self._y, self._weights)
        lengths = np.sqrt(gram.diagonal())
        if np.isfinite(gram).all() and lengths.all():
            cosines = gram / lengths / lengths[:, None]
            if np.linalg.cond(cosines) < WORST_CONDITION:
                return (np.linalg.cholesky(cosines).T * lengths)[:, 1:]
        residuals = self._curve(self._x, *parameters) - self._y.ravel()
        rows = np.vstack([residuals, self._curve.jacobian(self._x, *parameters).T])
        factor: Any = np.linalg.qr((rows * self._weights).T, "r")
        return factor[:, 1:] * np.copysign(1, factor[0, 0])


def curve_fit(
    f: Callable[..., Any],
    xdata: Any,
    ydata: ArrayLike,
    p0: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    absolute_sigma: bool = False,
    **options: Any,
) -> Any:
    """Fit ``f(xdata, *parameters)`` to `ydata` by least squares.

    This is `scipy.optimize.curve_fit`, given a compiled `f` and its exact Jacobian. Unless the
    options set tolerances, it goes on until rounding stops it, or raises RuntimeError.

    Parameters
    ----------
    f : callable
        A traceable function, whose result has the shape of `ydata`.
    xdata : array_like, or a dict or dataclass of arrays
    ydata : array_like
        Of any shape.
    p0 : array_like, optional
        The first parameters. By default, each of those in `f`'s signature is 1, or within bounds.
    sigma : array_like, optional
        The standard deviation of each value in `ydata`, or their covariance matrix.
    absolute_sigma : bool
        Whether `sigma` is in the data's units, or only gives relative weights.
    **options
        SciPy's: `bounds`, `method`, `nan_policy`, `full_output`, `loss`, `ftol` and so on.

    Returns
    -------
    parameters, covariance : ndarray

    Examples
    --------
    >>> import numpy as np, ccvnn
    >>> t = np.linspace(0, 4, 20)
    >>> ccvnn.curve_fit(lambda t, a, k: a * np.exp(-k * t), t, 3 * np.exp(-t / 2), [1, 1])[0]
    array([3. , 0.5])
    """
    optimize = scipy_optimize("curve_fit")
    check_callable(f, "curve_fit")
    require(options.keys().isdisjoint(["jac", "col_deriv"]), "curve_fit makes its own Jacobian")
    is_one_array = isinstance(xdata, list | tuple) or is_array(xdata)
    x = as_array(xdata).astype(float, copy=False) if is_one_array else xdata
    y = as_array(ydata).astype(float, copy=False)
    omits = options.get("nan_policy") == "omit"
    require(y.ndim < 2 or not omits, "nan_policy='omit' needs ydata with one axis")
    curve = _Curve(f, None if omits else y.shape or (1,))
    if sigma is not None and (np.shape(sigma) == y.shape or np.size(sigma) == 1):
        sigma = np.broadcast_to(np.ravel(sigma), y.size)
        require(sigma.all(), "sigma has a zero, which would give its point infinite weight")
        # SciPy leaves out the sigma of a missing point, and would stay at p0 for any other NaN.
        is_missing = omits and np.isnan(y) | np.isnan(x).reshape(-1, y.size).any(axis=0)
        require(not np.any(np.isnan(sigma) & np.logical_not(is_missing)), "sigma has a NaN")
    bounds = options.get("bounds", (-np.inf, np.inf))
    low, high = (bounds.lb, bounds.ub) if isinstance(bounds, optimize.Bounds) else bounds
    p0 = _first_guess(f, low, high) if p0 is None else np.array(p0, float, ndmin=1)
    count, is_bounded = p0.size, np.isfinite(low).any() or np.isfinite(high).any()
    # Tight settings, which do not depend on the units of the data or of the parameters.
    is_minpack = (options.get("method") or ("trf" if is_bounded else "lm")) == "lm"
    defaults: dict[str, Any] = {"ftol": TOLERANCE, "xtol": TOLERANCE}
    defaults |= {"gtol": TOLERANCE} if is_minpack else {"gtol": None, "x_scale": "jac"}
    defaults |= {} if "max_nfev" in options else {"maxfev": EVALUATIONS * count}
    options = defaults | options
    is_large = y.size >= count + MANY_POINTS and _condenses(x, y, sigma, options)

    def search(**settings: Any) -> Any:
        if not is_large:
            return optimize.curve_fit(
                curve, x, y.ravel(), p0, sigma, absolute_sigma, jac=curve.jacobian, **settings
            )
        small = _Condensed(curve, x, y, 1.0 if sigma is None else 1 / np.asarray(sigma, float))
        found, covariance = optimize.curve_fit(
            small, None, np.zeros(count + 1), p0, None, True, jac=small.jacobian, **settings
        )
        if not absolute_sigma and np.isfinite(covariance).all():
            covariance *= small(None, *found)[0] ** 2 / (y.size - count)
        return found, covariance

    def misfit(result: Any) -> float:
        return np.nansum((curve(x, *result[0]) - y.ravel()) ** 2)

    result = search(**options)
    if is_minpack and curve.stranded(x, p0, *result[:2]):
        with contextlib.suppress(RuntimeError):  # a second search that fails leaves the first
            result = min(result, search(**options | {"factor": SHORT_STEP}), key=misfit)
    if stranded := curve.stranded(x, p0, *result[:2]):
        message = f"the fit no longer depends on the parameters at {stranded}: try another p0"
        warnings.warn(message, optimize.OptimizeWarning, stacklevel=2)
    return result


def _condenses(x: Any, y: NDArray[Any], sigma: Any, options: dict[str, Any]) -> bool:
    """Say whether SciPy has no need to see each residual, or to complain of the data."""
    return (
        options.keys() <= _OF_THE_SEARCH
        and (sigma is None or np.shape(sigma) == (y.size,))
        and all(np.isfinite(each).all() for each in (x, y) if isinstance(each, np.ndarray))
    )


def _first_guess(f: Callable[..., Any], low: Any, high: Any) -> NDArray[Any]:
    """Return 1 for each parameter, or the middle of its bounds, or 1 inside its only bound."""
    arguments = inspect.signature(f).parameters.values()
    count = sum(each.kind <= each.POSITIONAL_OR_KEYWORD for each in arguments) - 1
    require(count > 0, "curve_fit needs p0, since f's signature does not list its parameters")
    low, high = (np.broadcast_to(np.asarray(side, float), count) for side in (low, high))
    low = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, 0))
    return (low + np.where(np.isfinite(high), high, low + 2)) / 2
