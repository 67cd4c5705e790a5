"""Commands: functions that run at once on arrays, and are recorded on traced values.

Each takes ``out=``, which may overlap the inputs, and has a ``backward`` method.
"""

from ccvnn.ops.activations import (
    gelu,
    leaky_relu,
    log_sigmoid,
    log_softmax,
    logsumexp,
    relu,
    sigmoid,
    softmax,
    softplus,
    swish,
)
from ccvnn.ops.arithmetic import (
    abs,
    add,
    clip,
    cos,
    divide,
    exp,
    log,
    multiply,
    power,
    reciprocal,
    sin,
    sqrt,
)
from ccvnn.ops.attending import attention
from ccvnn.ops.convolution import avg_pool, conv, conv_transpose, max_pool

__all__ = [
    "abs",
    "add",
    "attention",
    "avg_pool",
    "clip",
    "conv",
    "conv_transpose",
    "cos",
    "divide",
    "exp",
    "gelu",
    "leaky_relu",
    "log",
    "log_sigmoid",
    "log_softmax",
    "logsumexp",
    "max_pool",
    "multiply",
    "power",
    "reciprocal",
    "relu",
    "sigmoid",
    "sin",
    "softmax",
    "softplus",
    "sqrt",
    "swish",
]
