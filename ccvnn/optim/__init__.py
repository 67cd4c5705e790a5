"""Optimizers and learning-rate schedules. Their updates are traced into the training step."""

from ccvnn.optim.optimizer import Optimizer
from ccvnn.optim.rules import LAMB, SGD, Adam, AdamW, RMSProp
from ccvnn.optim.schedules import CosineDecay, ExponentialDecay, StepDecay, Warmup

__all__ = [
    "LAMB",
    "SGD",
    "Adam",
    "AdamW",
    "CosineDecay",
    "ExponentialDecay",
    "Optimizer",
    "RMSProp",
    "StepDecay",
    "Warmup",
]
