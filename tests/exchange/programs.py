"""Functions with weights, free axes and graphs within graphs, and the specs of their arguments."""

import numpy as np

import ccvnn
from ccvnn import Spec, nn

ROWS = Spec((None, 3), "float64")
W = np.sin(np.arange(9.0)).reshape(3, 3)


@ccvnn.custom_vjp
def damped(x):
    return np.tanh(x @ W)


damped.defvjp(lambda x: (np.tanh(x @ W), x), lambda x, g: (0.5 * g @ W.T + x,))

CNN = nn.Sequential([nn.Conv1D(4, 3, 2, 1), nn.BatchNorm(), nn.MaxPool1D(2), nn.Flatten()])
CNN.build(np.ones((1, 8, 3)), rng=0)

PROGRAMS = {
    "custom": (lambda x: damped(x[1:]) - x[:-1] / x.shape[0], [ROWS]),
    "convolution": (
        lambda x: (CNN(x), ccvnn.grad(lambda x: np.sum(CNN(x) ** 2))(x)),
        [Spec((None, 8, 3), "float64")],
    ),
}
