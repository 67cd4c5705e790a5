"""Losses. Each takes predictions and targets, and returns their mean loss.

Shapes never broadcast: they may differ only by axes of length 1, so that a column matches a vector
item by item. `weights` has a weight for each row, or for each item of the first few axes; the
result is then the weighted mean, and what has weight 0 is left out even if it is NaN or
no class. Options are set with `functools.partial`.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ccvnn import ops
from ccvnn import primitives as p
from ccvnn.graph import Node
from ccvnn.nn.logits import is_sigmoid, is_softmax, logs_of
from ccvnn.trace import lift, wrap
from ccvnn.transforms import stop_gradient
from ccvnn.transforms.compiled import Jitted

Loss = Callable[..., Any]
BY_NAME: dict[str, Loss] = {}


def measure(function: Loss) -> Loss:
    """Compile a loss or a metric, and make it known by its name."""
    arguments = inspect.signature(function).parameters
    static = [name for name in ("label_smoothing", "beta") if name in arguments]
    BY_NAME[function.__name__] = Jitted(function, static)
    return BY_NAME[function.__name__]


class Padded(NamedTuple):
    """The weights of a batch whose rows after the first `real` only repeat one of those."""

    rows: int
    real: Any

    def times(self, values: Any) -> Any:
        """Return values with the repeats at 0. They need no mask, as they bring no new NaN."""
        return (values.T * (np.arange(self.rows) < self.real).astype(values.dtype)).T


def average(values: Any, weights: Any = None) -> Any:
    """Return the mean, with weights along the first axes. It is 0 if they are all 0."""
    if weights is None:
        return np.mean(values)
    if isinstance(weights, Padded):
        return np.sum(weights.times(values)) / (weights.real * values[0].size).astype(values.dtype)
    weights = lift(weights).astype(values.dtype)
    while weights.ndim > values.ndim and weights.shape[-1] == 1:
        weights = weights[..., 0]
    if weights.ndim == 2 and weights.shape[1] == 1:
        weights = weights[:, 0]
    if weights.shape != values.shape[: weights.ndim]:
        raise ValueError(f"weights of shape {weights.shape} do not fit losses of {values.shape}")
    weights = weights.reshape(weights.shape + (1,) * (values.ndim - weights.ndim))
    scale = np.mean(weights)
    return np.mean(_times(weights, values)) / np.where(scale == 0, 1, scale)


def _times(factor: Any, values: Any) -> Any:
    """Return the product, with 0 for a factor of 0 whatever it multiplies."""
    return np.where(factor != 0, factor * values, 0)


def _checked(x: Any, valid: Any, message: str) -> Any:
    return np.where(wrap(p.ensure(valid.node, ValueError, message)), x, 0)


def _shaped(target: Any, shape: tuple[int, ...]) -> Any:
    if [n for n in target.shape if n != 1] != [n for n in shape if n != 1]:
        raise ValueError(f"the predictions need targets of shape {shape}, not {target.shape}")
    return target.reshape(shape)


def counted(target: Any, weights: Any) -> Any:
    """Return the targets with 0 for those of weight 0, which may hold a mark for "unknown"."""
    target = lift(target)
    if weights is None or isinstance(weights, Padded):
        return target
    weights = lift(weights)
    ours, theirs = ([n for n in x.shape if n != 1] for x in (target, weights))
    if ours[: len(theirs)] != theirs:
        return target  # `average` has the error for that
    matters = (weights != 0).reshape(theirs + [1] * (len(ours) - len(theirs)))
    return np.where(matters, target.reshape(ours), target.dtype.type(0)).reshape(target.shape)


def _real(prediction: Any) -> Any:
    prediction = lift(prediction)
    return prediction.astype(np.promote_types(prediction.dtype, np.float32))


def paired(prediction: Any, target: Any) -> tuple[Any, Any]:
    """Return both in the predictions' shape, and their dtype or at least float32."""
    prediction = _real(prediction)
    return prediction, _shaped(lift(target), prediction.shape).astype(prediction.dtype)


def class_numbers(scores: Any, target: Any) -> Any:
    """Return the targets' classes along a last axis of length 1, or None for probabilities."""
    if not scores.ndim or scores.shape[-1] < 2:
        raise ValueError(
            f"predictions of shape {scores.shape} do not have two or more classes on the last "
            "axis. For yes or no, use the losses and metrics named sigmoid_* or binary_*"
        )
    if target.size == scores.size:
        return None
    labels, classes = _shaped(target, scores.shape[:-1])[..., None], scores.shape[-1]
    picks = labels.astype(np.int64)
    known = np.logical_and(picks >= 0, picks < classes)
    known = known if labels.dtype.kind == "i" else np.logical_and(known, picks == labels)
    return _checked(picks, known, f"class numbers must be whole, and from 0 to {classes - 1}")


def _surprise(scores: Any, offset: Any, target: Any, smoothing: float) -> Any:
    """Return the cross-entropy, given log-probabilities as scores less an offset for each row."""
    if not 0 <= smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, not {smoothing}")
    picks = class_numbers(scores, lift(target))
    if picks is None:
        gaps = np.expand_dims(offset, -1) - scores
        surprise = np.sum(_times(paired(scores, target)[1], gaps), axis=-1)
    else:
        surprise = offset - np.take_along_axis(scores, picks, axis=-1)[..., 0]
    if smoothing:
        surprise = (1 - smoothing) * surprise + smoothing * (offset - np.mean(scores, axis=-1))
    return surprise


def _probabilities(x: Any, given: Any, what: str) -> Any:
    """Return `x`, or raise if `given` is out of range. NaN passes, and shows in the loss."""
    valid = np.logical_not(np.logical_or(given < 0, given > 1))
    return _checked(x, valid, f"{what} must be probabilities, from 0 to 1")


def _refuse(test: Callable[[Node], bool], logits: Any, loss: str, last: str, other: str) -> None:
    """Refuse probabilities as logits. Training on them would go on, slowly and to a poor end."""
    if test(lift(logits).node):
        raise ValueError(
            f"{loss} takes logits, but these come from a {last}. Leave that out, or use {other}"
        )


def _binary(log_yes: Any, log_no: Any, target: Any, pos_weight: Any) -> Any:
    target = _probabilities(target, target, "binary targets")
    gain = lift(pos_weight).astype(target.dtype)
    return -(_times(gain * target, log_yes) + _times(1 - target, log_no))


@measure
def mse(prediction: Any, target: Any, *, weights: Any = None) -> Any:
    """The mean squared error.

    Examples
    --------
    >>> import numpy as np
    >>> from ccvnn import nn
    >>> nn.losses.mse(np.array([[1.0], [2.0]]), np.array([1.0, 2.0]))
    array(0.)
    """
    return average(np.square(np.subtract(*paired(prediction, target))), weights)


@measure
def sse(prediction: Any, target: Any, *, weights: Any = None) -> Any:
    """The squared error, summed within each row and averaged over the rows."""
    errors = np.square(np.subtract(*paired(prediction, target)))
    return average(np.sum(errors, axis=tuple(range(1, errors.ndim))), weights)


@measure
def mae(prediction: Any, target: Any, *, weights: Any = None) -> Any:
    """The mean absolute error."""
    return average(np.abs(np.subtract(*paired(prediction, target))), weights)


@measure
def smooth_l1(prediction: Any, target: Any, *, beta: float = 1.0, weights: Any = None) -> Any:
    """``e**2 / (2 * beta)`` for an error `e` within `beta`, and ``abs(e) - beta / 2`` beyond."""
    if not beta > 0:
        raise ValueError(f"smooth_l1 needs a positive beta, not {beta}")
    error = np.subtract(*paired(prediction, target))
    size = np.abs(error)
    return average(np.where(size < beta, np.square(error) / (2 * beta), size - beta / 2), weights)


@measure
def cross_entropy(
    logits: Any, target: Any, *, label_smoothing: float = 0.0, weights: Any = None
) -> Any:
    """The cross-entropy of a softmax over the last axis, against class numbers or probabilities.

    `label_smoothing` is the share of each target that is spread evenly over all the classes.
    """
    _refuse(is_softmax, logits, "cross_entropy", "softmax", "categorical_cross_entropy")
    logits, target = _real(logits), counted(target, weights)
    scores = logits - stop_gradient(np.max(logits, axis=-1, keepdims=True))
    offset = np.log(np.sum(np.exp(scores), axis=-1))
    return average(_surprise(scores, offset, target, label_smoothing), weights)


@measure
def categorical_cross_entropy(
    probabilities: Any, target: Any, *, label_smoothing: float = 0.0, weights: Any = None
) -> Any:
    """As `cross_entropy`, for a model that ends in a softmax.

    Traced together with that softmax, it uses the logits, and so is right however sure the model
    is. Given only the probabilities, it counts 0 as a tiny number.
    """
    probabilities, target = _real(probabilities), counted(target, weights)
    log_p = _probabilities(logs_of(probabilities).yes, probabilities, "the predictions")
    return average(_surprise(log_p, log_p.dtype.type(0), target, label_smoothing), weights)


@measure
def sigmoid_cross_entropy(
    logits: Any, target: Any, *, pos_weight: Any = 1.0, weights: Any = None
) -> Any:
    """``-(pos_weight * t * log(p) + (1 - t) * log(1 - p))`` with ``p = sigmoid(logits)``."""
    _refuse(is_sigmoid, logits, "sigmoid_cross_entropy", "sigmoid", "binary_cross_entropy")
    logits, target = paired(logits, counted(target, weights))
    log_yes, log_no = ops.log_sigmoid(logits), ops.log_sigmoid(-logits)
    return average(_binary(log_yes, log_no, target, pos_weight), weights)


@measure
def binary_cross_entropy(
    probabilities: Any, target: Any, *, pos_weight: Any = 1.0, weights: Any = None
) -> Any:
    """As `sigmoid_cross_entropy`, for a model that ends in a sigmoid.

    It uses the logits where it can, as `categorical_cross_entropy` does.
    """
    probabilities, target = paired(probabilities, counted(target, weights))
    logs = logs_of(probabilities)
    values = _binary(logs.yes, logs.no, target, pos_weight)
    return average(_probabilities(values, probabilities, "the predictions"), weights)
