"""SciPy's minimisers, given compiled gradients and Hessians."""

import functools
import inspect
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccvnn.solvers.common import as_vector, scipy_optimize
from ccvnn.trace import lift
from ccvnn.trace.checks import require
from ccvnn.trace.symbol import as_array
from ccvnn.trace.tree import flatten, match, unflatten
from ccvnn.transforms import grad, hessian, jacobian, value_and_grad
from ccvnn.transforms.compiled import check_callable, transformed

TOLERANCE = 1e-10
KRYLOV_TOLERANCE = 1e-7  # that method's subproblem breaks down on smaller gradients
MOST_FOR_BFGS = 100  # unknowns; an iteration of SciPy's takes time in proportion to their cube

_WITHOUT_GRADIENT = ("nelder-mead", "powell", "cobyla", "cobyqa")
_WITH_PRODUCTS = ("newton-cg", "trust-ncg", "trust-krylov", "trust-constr")
_WITH_HESSIAN = ("dogleg", "trust-exact")
# What else it takes for a method to reach the tolerance.
_TIGHT: dict[str, dict[str, Any]] = {
    "l-bfgs-b": {"ftol": 0},
    "tnc": {"ftol": 0, "xtol": 0, "maxfun": 15_000},
    "slsqp": {"ftol": 1e-13, "maxiter": 1000},
    "trust-constr": {"gtol": 1e-13},
}
# The statuses by which methods say that they found no lower point.
_STALLED = {"tnc": (4, 6)} | dict.fromkeys(
    ("bfgs", "cg", "l-bfgs-b", "newton-cg", "trust-ncg", "trust-krylov", *_WITH_HESSIAN), (2,)
)


@dataclass(frozen=True)
class _Packing:
    """How a tree of arrays lies in the one vector that SciPy sees."""

    structure: tuple[Any, ...]
    shapes: tuple[tuple[int, ...], ...]

    def unpack(self, vector: Any) -> Any:
        leaves, start = [], 0
        for shape in self.shapes:
            stop = start + math.prod(shape)
            leaves.append(vector[start:stop].reshape(shape) if shape else vector[start])
            start = stop
        return unflatten(self.structure, leaves)


@dataclass(frozen=True)
class _Constraint:
    """A function of a tree, as one from a vector to a vector. Equal ones compile once."""

    function: Callable[..., Any]
    packing: _Packing

    def __call__(self, vector: Any, *args: Any) -> Any:
        return lift(self.function(self.packing.unpack(vector), *args)).astype(float).ravel()


class _Objective(_Constraint):
    """A function of a tree, as one from a vector to a number."""

    def __call__(self, vector: Any, *args: Any) -> Any:
        values = super().__call__(vector, *args)
        require(values.size == 1, f"minimize needs one number from f, not {values.size}")
        return values[0]


@dataclass(frozen=True)
class _HessianProduct:
    objective: _Objective

    def __call__(self, vector: Any, direction: Any, *args: Any) -> Any:
        # Reverse mode twice, since a custom_vjp has no forward mode.
        return grad(lambda x: grad(self.objective)(x, *args) @ direction)(vector)


@dataclass(frozen=True)
class _Weighted:
    constraint: _Constraint

    def __call__(self, vector: Any, multipliers: Any) -> Any:
        return self.constraint(vector) @ multipliers


def minimize(
    f: Callable[..., Any],
    x0: Any,
    args: Any = (),
    method: str | None = None,
    *,
    bounds: Any = None,
    constraints: Any = (),
    tol: float | None = None,
    callback: Callable[..., Any] | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """Minimise ``f(x, *args)``, in float64.

    This is `scipy.optimize.minimize`, given a compiled `f` and whichever of its gradient, Hessian
    and Hessian products the method uses.

    Parameters
    ----------
    f : callable
        A traceable function that returns one number.
    x0 : array_like, or nested containers of arrays and numbers
        A number or a list of numbers is a vector, as in SciPy.
    args : tuple
        Passed on as a compiled function's arguments, so new values do not recompile.
    method : str, optional
        Any of SciPy's. The default is SLSQP with constraints, L-BFGS-B with bounds or more than 100
        unknowns, and otherwise BFGS.
    bounds : optional
        As in SciPy. If `x0` is a container, the same container with ``(low, high)`` or None in
        place of each array.
    constraints : optional
        As in SciPy. Their functions get `x` as `f` does, and are compiled and differentiated.
        A `LinearConstraint`, or one that has a `jac` function, sees all the unknowns in one vector.
    tol : float, optional
        SciPy's. By default the search goes on to about 1e-10, or until rounding stops it.
    callback, options : optional
        As in SciPy.

    Returns
    -------
    scipy.optimize.OptimizeResult
        Its `x` and its gradient are shaped like `x0`. Check its `success`.

    Examples
    --------
    >>> import ccvnn
    >>> def valley(p):
    ...     return (1 - p["x"]) ** 2 + 100 * (p["y"] - p["x"] ** 2) ** 2
    >>> print(ccvnn.minimize(valley, {"x": -1.0, "y": 2.0}).x["y"].round(8))
    1.0
    """
    optimize = scipy_optimize("minimize")
    check_callable(f, "minimize")
    args = args if isinstance(args, tuple) else (args,)
    x0 = as_vector([x0] if np.isscalar(x0) or getattr(x0, "shape", None) == () else x0)
    leaves, structure = flatten(x0)
    arrays = [as_array(leaf) for leaf in leaves]
    require(any(array.size for array in arrays), f"x0 has no numbers in it: {x0!r:.80}")
    packing = _Packing(structure, tuple(array.shape for array in arrays))
    start = np.concatenate([array.ravel() for array in arrays], dtype=float)
    if leaves[0] is not x0 and not isinstance(bounds, optimize.Bounds | None):
        bounds = optimize.Bounds(*_limits(match(x0, bounds, "bounds"), packing.shapes))
    constraints = constraints if isinstance(constraints, list | tuple) else [constraints]
    if method is None:
        is_small = bounds is None and start.size <= MOST_FOR_BFGS
        method = "SLSQP" if constraints else "BFGS" if is_small else "L-BFGS-B"
    require(isinstance(method, str), f"method is the name of one of SciPy's, not {method!r}")
    method = method.lower()

    functions = _functions(_Objective(f, packing), method)
    first = functions["fun"](start, *args)
    value, gradient = first if "jac" in functions else (first, 1.0)
    require(np.isfinite(value), "f is not finite at x0")
    require(np.isfinite(gradient).all(), "the gradient of f is not finite at x0")
    options = options or {}
    is_tight = tol is None and not any(key.endswith("tol") for key in options)
    unit = 1.0
    if is_tight:
        # Scaled down with a small gradient, so that f's units cannot end the search at once.
        scale = min(1.0, np.abs(gradient).max() or 1.0) if method in _STALLED else 1.0
        tol = scale * (KRYLOV_TOLERANCE if method == "trust-krylov" else TOLERANCE)
        options = _TIGHT.get(method, {}) | options
        if method == "slsqp":  # whose one tolerance also serves for the constraints
            unit = min(1.0, max(abs(value), np.abs(gradient).max()) or 1.0)
            functions["fun"] = functools.partial(_in_units, unit, functions["fun"])

    result = optimize.minimize(
        x0=start,
        args=args,
        method=method,
        bounds=bounds,
        constraints=[_compiled(each, packing, method, optimize) for each in constraints if each],
        tol=tol,
        callback=callback and _unpacking(callback, packing, unit),
        options=options,
        **functions,
    )
    if is_tight and result.get("status") in _STALLED.get(method, ()):
        _excuse_rounding(result, functions["fun"](result.x, *args)[1], bounds)
    if unit != 1:
        result.update({k: result[k] * unit for k in result.keys() & {"fun", "jac", "multipliers"}})
    for key in ("x", "grad" if method == "trust-constr" else "jac"):
        if result.get(key) is not None and result[key].shape == start.shape:
            result[key] = packing.unpack(result[key])
    return result


def _functions(objective: _Objective, method: str) -> dict[str, Any]:
    """Return the arguments by which SciPy gets the function and the derivatives that it uses."""
    if method in _WITHOUT_GRADIENT:
        value_at = transformed(objective)
        return {"fun": lambda *args: float(value_at(*args))}
    both_at = value_and_grad(objective)

    def both(*args: Any) -> tuple[float, NDArray[Any]]:
        value, gradient = both_at(*args)
        # These methods' line search steps back from infinity, but would follow NaN ever further.
        return math.inf if math.isnan(value) and method in ("bfgs", "cg") else float(
            value
        ), gradient

    functions: dict[str, Any] = {"fun": both, "jac": True}
    if method in _WITH_PRODUCTS:
        functions["hessp"] = transformed(_HessianProduct(objective))
    elif method in _WITH_HESSIAN:
        functions["hess"] = hessian(objective)
    return functions


def _in_units(unit: float, both: Callable[..., Any], *args: Any) -> tuple[Any, ...]:
    return tuple(each / unit for each in both(*args))


def _limits(pairs: Iterable[tuple[str, Any]], shapes: Iterable[Any]) -> list[NDArray[Any]]:
    """Return the lower and the upper bounds as vectors, from each leaf's path and pair."""
    sides: tuple[list[Any], list[Any]] = [], []
    for (path, pair), shape in zip(pairs, shapes, strict=True):
        pair = (None, None) if pair is None else pair
        require(isinstance(pair, list | tuple) and len(pair) == 2, f"{path} is not (low, high)")
        for side, limit, none in zip(sides, pair, (-np.inf, np.inf), strict=True):
            side.append(np.broadcast_to(none if limit is None else limit, shape).ravel())
    return [np.concatenate(side, dtype=float) for side in sides]


def _compiled(given: Any, packing: _Packing, method: str, optimize: Any) -> Any:
    """Return a constraint with our derivatives, unless it is linear or has its own."""
    if isinstance(given, dict) and "fun" in given and not callable(given.get("jac")):
        function = _Constraint(given["fun"], packing)
        return given | {"fun": transformed(function), "jac": jacobian(function)}
    if not isinstance(given, optimize.NonlinearConstraint) or callable(given.jac):
        return given
    function = _Constraint(given.fun, packing)
    return optimize.NonlinearConstraint(
        transformed(function),
        given.lb,
        given.ub,
        jacobian(function),
        hessian(_Weighted(function)) if method == "trust-constr" else given.hess,
        given.keep_feasible,
    )


def _unpacking(callback: Callable[..., Any], packing: _Packing, unit: float) -> Callable[..., Any]:
    """Return a callback that passes on trees. SciPy tells its two kinds by the argument's name."""

    def with_result(intermediate_result: Any) -> Any:
        result = type(intermediate_result)(intermediate_result)
        result.update(x=packing.unpack(result.x), fun=result.fun * unit)
        return callback(intermediate_result=result)

    if set(inspect.signature(callback).parameters) == {"intermediate_result"}:
        return with_result
    return lambda vector, *state: callback(packing.unpack(vector), *state)


def _excuse_rounding(result: Any, gradient: NDArray[Any], bounds: Any) -> None:
    """Count a stalled search as a success if it passes SciPy's usual test, scaled by f / x."""
    if bounds is not None:
        low, high = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else np.array(bounds, float).T
        gradient = np.fmin(np.fmax(gradient, result.x - high), result.x - low)  # None is NaN
    typical = np.maximum(1, abs(result.fun) / np.maximum(1, abs(result.x)))
    if np.isfinite(result.fun) and (abs(gradient) <= 1e-5 * typical).all():
        result.update(success=True, status=0, message="Converged as far as rounding allows.")
