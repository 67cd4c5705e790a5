"""Measures that are reported but not trained on. They are called as losses are."""

from typing import Any

import numpy as np

from ccvnn.nn.losses import average, class_numbers, counted, measure, paired
from ccvnn.trace import lift


@measure
def accuracy(scores: Any, target: Any, *, weights: Any = None) -> Any:
    """How often the highest score on the last axis is the target's class. Ties go to the first."""
    scores, target = lift(scores), counted(target, weights)
    picks = class_numbers(scores, target)
    right = np.argmax(paired(scores, target)[1], axis=-1) if picks is None else picks[..., 0]
    return average((np.argmax(scores, axis=-1) == right).astype(np.float64), weights)


@measure
def binary_accuracy(
    scores: Any, target: Any, *, threshold: float = 0.5, weights: Any = None
) -> Any:
    """How often a score is above `threshold` just when its target is above one half."""
    scores, target = paired(scores, target)
    return average(((scores > threshold) == (target > 0.5)).astype(np.float64), weights)


@measure
def sigmoid_accuracy(logits: Any, target: Any, *, weights: Any = None) -> Any:
    """As `binary_accuracy`, for logits."""
    return binary_accuracy(logits, target, threshold=0.0, weights=weights)
