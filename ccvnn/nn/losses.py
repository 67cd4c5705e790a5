"""Losses. Each takes predictions and targets, and returns the mean over the batch."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ccvnn import ops
from ccvnn import primitives as p
from ccvnn.trace import lift, wrap
from ccvnn.transforms.compiled import Jitted

Loss = Callable[[Any, Any], Any]


def _like(prediction: Any, target: Any, name: str) -> Any:
    """Return the target in the prediction's shape. They may differ only by axes of length 1."""
    target = lift(target)
    if [n for n in target.shape if n != 1] != [n for n in prediction.shape if n != 1]:
        raise ValueError(
            f"{name} got predictions of shape {prediction.shape} and targets of {target.shape}"
        )
    target = target.reshape(prediction.shape)
    return target.astype(prediction.dtype) if prediction.dtype.kind == "f" else target


@Jitted
def mse(prediction: Any, target: Any) -> Any:
    """The mean squared error. Shapes never broadcast: a column matches a vector, item by item."""
    prediction = lift(prediction)
    return np.mean(np.square(prediction - _like(prediction, target, "mse")))


@Jitted
def cross_entropy(logits: Any, target: Any) -> Any:
    """The cross-entropy of a softmax over the last axis, against class numbers or probabilities."""
    logits, target = lift(logits), lift(target)
    log_p = ops.log_softmax(logits)
    if target.dtype.kind == "f" and target.size == logits.size:
        target = _like(log_p, target, "cross_entropy")
        return -np.mean(np.sum(np.where(target != 0, target * log_p, 0), axis=-1))
    classes = logits.shape[-1]
    labels = _like(np.zeros_like(logits[..., :1], dtype=np.int64), target, "cross_entropy")
    picks = labels.astype(np.int64)
    known = np.logical_and(np.logical_and(picks >= 0, picks < classes), picks == labels)
    message = f"cross_entropy needs whole class numbers from 0 to {classes - 1}"
    picks = np.where(wrap(p.ensure(known.node, ValueError, message)), picks, 0)
    return -np.mean(np.take_along_axis(log_p, picks, axis=-1))


LOSSES: dict[str, Loss] = {"mse": mse, "cross_entropy": cross_entropy}


def get(loss: str | Loss) -> Loss:
    """Return a loss by name, or the function that was given."""
    if not callable(loss) and loss not in LOSSES:
        raise ValueError(f"there is no loss {loss!r}; use a function, or one of {list(LOSSES)}")
    return loss if callable(loss) else LOSSES[loss]
