"""Functions that NumPy lacks. They run at once on arrays, and are recorded on traced values."""

from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.trace import begin_operation, lift, node_of, wrap
from ccvnn.trace.functions.arguments import in_single_precision
from ccvnn.transforms.compiled import Jitted


def _real(x: Any) -> Any:
    begin_operation()
    return wrap(node_of(x, np.result_type(lift(x).dtype, np.float16)))


@Jitted
def relu(x: Any) -> Any:
    """Return ``max(x, 0)``, whose gradient at 0 is 0."""
    return wrap(in_single_precision(p.relu, _real(x).node))


@Jitted
def sigmoid(x: Any) -> Any:
    """Return ``1 / (1 + exp(-x))``."""
    return wrap(in_single_precision(p.sigmoid, _real(x).node))


def _shifted(x: Any, axis: Any) -> Any:
    x = _real(x)
    return x - wrap(p.stop_gradient(np.max(x, axis, keepdims=True).node))


def softmax(x: Any, axis: Any = -1) -> Any:
    """Return ``exp(x) / sum(exp(x))``."""
    e = np.exp(_shifted(x, axis))
    return e / np.sum(e, axis, keepdims=True)


def log_softmax(x: Any, axis: Any = -1) -> Any:
    """Return ``x - log(sum(exp(x)))``."""
    x = _shifted(x, axis)
    return x - np.log(np.sum(np.exp(x), axis, keepdims=True))
