"""Models: layers, containers, losses and training."""

from ccvnn.nn import losses, metrics
from ccvnn.nn.containers import Dynamic, Model, Replicated, Sequential
from ccvnn.nn.layer import Layer
from ccvnn.nn.layers.command import Command, Parameter
from ccvnn.nn.layers.conditional import Conditional
from ccvnn.nn.layers.linear import Attention, Dense, Embedding
from ccvnn.nn.layers.normalization import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from ccvnn.nn.layers.recurrent import GRU, LSTM
from ccvnn.nn.layers.spatial import (
    AvgPool1D,
    AvgPool2D,
    Conv1D,
    Conv2D,
    ConvTranspose1D,
    ConvTranspose2D,
    MaxPool1D,
    MaxPool2D,
    Upsample1D,
    Upsample2D,
)
from ccvnn.nn.layers.stateless import (
    GELU,
    Add,
    Concatenate,
    Dropout,
    Flatten,
    LeakyReLU,
    MatMul,
    Multiply,
    ReLU,
    Sigmoid,
    Sine,
    Softmax,
    Softplus,
    Swish,
    Tanh,
)
from ccvnn.nn.slots import IN, State, Trainable
from ccvnn.nn.training.callbacks import Callback, Checkpoint, EarlyStopping, ReduceOnPlateau
from ccvnn.nn.training.history import History
from ccvnn.nn.training.lbfgs import LBFGS
from ccvnn.nn.training.trainer import Trainer
from ccvnn.nn.wiring import Input

__all__ = [
    "GELU",
    "GRU",
    "IN",
    "LBFGS",
    "LSTM",
    "Add",
    "Attention",
    "AvgPool1D",
    "AvgPool2D",
    "BatchNorm",
    "Callback",
    "Checkpoint",
    "Command",
    "Concatenate",
    "Conditional",
    "Conv1D",
    "Conv2D",
    "ConvTranspose1D",
    "ConvTranspose2D",
    "Dense",
    "Dropout",
    "Dynamic",
    "EarlyStopping",
    "Embedding",
    "Flatten",
    "GroupNorm",
    "History",
    "Input",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "MatMul",
    "MaxPool1D",
    "MaxPool2D",
    "Model",
    "Multiply",
    "Parameter",
    "RMSNorm",
    "ReLU",
    "ReduceOnPlateau",
    "Replicated",
    "Sequential",
    "Sigmoid",
    "Sine",
    "Softmax",
    "Softplus",
    "State",
    "Swish",
    "Tanh",
    "Trainable",
    "Trainer",
    "Upsample1D",
    "Upsample2D",
    "losses",
    "metrics",
]
