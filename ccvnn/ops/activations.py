"""Activations that NumPy lacks, and the softmax family. None overflows on the way."""

from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.ops.command import command, in_single_precision
from ccvnn.trace import lift, wrap
from ccvnn.trace.functions.arguments import axes_of


@command()
def relu(x: Any) -> Any:
    """Return ``max(x, 0)``, whose gradient at 0 is 0."""
    x = lift(x)
    return _relu(x) if x.dtype.kind == "f" else np.maximum(x, x.dtype.type(0))


@in_single_precision
def _relu(x: Any) -> Any:
    return wrap(p.relu(x.node))


@command()
@in_single_precision
def leaky_relu(x: Any, slope: Any = 0.01) -> Any:
    """Return `x` where it is positive, and ``slope * x`` elsewhere."""
    return np.where(x > 0, x, slope * x)


@command()
@in_single_precision
def sigmoid(x: Any) -> Any:
    """Return ``1 / (1 + exp(-x))``."""
    return wrap(p.sigmoid(x.node))


@command()
@in_single_precision
def softplus(x: Any) -> Any:
    """Return ``log(1 + exp(x))``."""
    return wrap(p.softplus(x.node))


@command()
@in_single_precision
def log_sigmoid(x: Any) -> Any:
    """Return ``log(sigmoid(x))``."""
    return -softplus(-x)


def _gated(x: Any, gate: Any) -> Any:
    """Return ``x * gate`` for a gate that vanishes faster than `x` falls: 0 at -inf, not NaN."""
    return np.where(x == -np.inf, 0, x * gate)


@command()
@in_single_precision
def swish(x: Any) -> Any:
    """Return ``x * sigmoid(x)``, also called SiLU."""
    return _gated(x, sigmoid(x))


@command("approximate")
@in_single_precision
def gelu(x: Any, approximate: bool = False) -> Any:
    """Return ``x * P(Z < x)`` for a standard normal Z, or its approximation by tanh."""
    if approximate:  # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel
        return _gated(x, sigmoid(x * (8 / np.pi) ** 0.5 * (1 + 0.044715 * x**2)))
    return _gated(x, wrap(p.ndtr(x.node)))


def _peak(x: Any, axis: Any) -> Any:
    """Return a constant to subtract before exp: the maximum, unless that is infinite."""
    if x.size == 0:
        return np.sum(np.zeros_like(x), axis, keepdims=True)
    # Unlike np.max, the primitive takes a free axis that may turn out to be empty.
    axes = axes_of(axis, x.ndim) if x.ndim else ()
    peak = wrap(p.stop_gradient(p.reduce_max(x.node, axes, keepdims=True)))
    return np.where(np.abs(peak) == np.inf, 0, peak)


@command("axis")
@in_single_precision
def softmax(x: Any, axis: Any = -1) -> Any:
    """Return ``exp(x) / sum(exp(x))`` over `axis`."""
    e = np.exp(x - _peak(x, axis))
    return e / np.sum(e, axis, keepdims=True)


@command("axis")
@in_single_precision
def log_softmax(x: Any, axis: Any = -1) -> Any:
    """Return ``log(softmax(x))`` over `axis`."""
    x = x - _peak(x, axis)
    return x - np.log(np.sum(np.exp(x), axis, keepdims=True))


@command("axis", "keepdims")
@in_single_precision
def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """Return ``log(sum(exp(x)))`` over `axis`, which by default is all of them, as in SciPy.

    A row that is all ``-inf`` gives ``-inf``, with slopes of 0.

    Examples
    --------
    >>> from ccvnn import ops
    >>> ops.logsumexp([1000.0, 1000.0]).round(3)
    np.float64(1000.693)
    """
    peak = _peak(x, axis)
    total = np.sum(np.exp(x - peak), axis, keepdims=keepdims)
    is_empty = total == 0  # such a row takes the log of 1, so that its slopes are 0 and not 0 / 0
    return np.log(total + is_empty) + np.where(is_empty, -np.inf, peak.reshape(total.shape))
