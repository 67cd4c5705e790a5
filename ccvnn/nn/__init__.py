"""Models: layers, containers, losses and training."""

from ccvnn.nn import losses
from ccvnn.nn.containers import Model, Sequential
from ccvnn.nn.layer import Layer
from ccvnn.nn.layers import Add, Dense, ReLU, Sigmoid, Sine, Softmax, Tanh
from ccvnn.nn.trainer import Trainer
from ccvnn.nn.wiring import Input

__all__ = [
    "Add",
    "Dense",
    "Input",
    "Layer",
    "Model",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Sine",
    "Softmax",
    "Tanh",
    "Trainer",
    "losses",
]
