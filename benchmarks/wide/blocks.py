"""Commands and layers, called on arrays and differentiated, beside PyTorch's own kernels.

The element-wise commands of ccv have a sweep of their own in the main table.
"""

import itertools
from functools import partial

import numpy as np

from benchmarks.formulas import normal
from benchmarks.harness import Job, Row

SIZES = {"small": 0, "large": 1}
ROWS_OF = (8, 33), (1009, 257)
SIGNALS = (4, 21, 8), (37, 201, 32)
IMAGES = (2, 9, 9, 8), (17, 33, 33, 32)
HEADS = (2, 9, 2, 8), (9, 101, 4, 32)


def _first(function, *args, **options):
    """Call a function of PyTorch's on channels-last views."""
    args = [x.movedim(-1, 1) if x.ndim > 2 else x for x in args]
    return function(*args, **options).movedim(1, -1)


def _attention(F, *qkv, **options):
    heads = [x.transpose(1, 2) for x in qkv]
    return F.scaled_dot_product_attention(*heads, **options).transpose(1, 2)


def _recurrent(kind, F, x, weight, bias):
    import torch

    n = x.shape[-1]
    bias = bias if bias.ndim == 2 else (bias, 0 * bias)
    params = [weight[:, :n].contiguous(), weight[:, n:].contiguous(), *bias]
    start = x.new_zeros(1, len(x), weight.shape[1] - n)
    start = start if kind == "gru" else (start, start)
    return getattr(torch, kind)(x, start, params, True, 1, 0.0, True, False, True)[1][0]


def _named(name, theirs=None, **options):
    return name, {}, 1, ROWS_OF, lambda F, x: getattr(F, theirs or name)(x, **options)


# A name, its options, the number of inputs, their shapes, and the same in PyTorch.
COMMANDS = [
    *map(_named, ("relu", "sigmoid", "gelu")),
    _named("swish", "silu"),
    _named("log_sigmoid", "logsigmoid"),
    _named("softmax", dim=-1),
    _named("log_softmax", dim=-1),
    ("leaky_relu", {"slope": 0.1}, 1, ROWS_OF, lambda F, x: F.leaky_relu(x, 0.1)),
    ("logsumexp", {"axis": -1}, 1, ROWS_OF, lambda F, x: x.logsumexp(-1)),
    ("max_pool", {"size": 2}, 1, IMAGES, lambda F, x: _first(F.max_pool2d, x, kernel_size=2)),
    ("avg_pool", {"size": 3}, 1, IMAGES, lambda F, x: _first(F.avg_pool2d, x, kernel_size=3)),
    ("attention", {}, 3, HEADS, _attention),
    ("attention", {"causal": True}, 3, HEADS, partial(_attention, is_causal=True)),
]

# A layer, the shapes of its input, and the same in PyTorch, which takes its parameters too.
LAYERS = {
    "Dense(65)": (ROWS_OF, lambda F, *xs: F.linear(*xs)),
    "Embedding(5003, 24)": (ROWS_OF, lambda F, x, table: F.embedding(x, table)),
    "Conv1D(24, 5)": (SIGNALS, lambda F, *xs: _first(F.conv1d, *xs)),
    "Conv2D(24, 3, padding=1)": (IMAGES, lambda F, *xs: _first(F.conv2d, *xs, padding=1)),
    "Conv2D(32, 3, groups=8)": (IMAGES, lambda F, *xs: _first(F.conv2d, *xs, groups=8)),
    "ConvTranspose2D(16, 3, stride=2)": (
        IMAGES,
        lambda F, *xs: _first(F.conv_transpose2d, *xs, stride=2),
    ),
    "Upsample2D(2)": (IMAGES, lambda F, x: _first(F.interpolate, x, scale_factor=2)),
    "Upsample2D(2, 'bilinear')": (
        IMAGES,
        lambda F, x: _first(F.interpolate, x, scale_factor=2, mode="bilinear"),
    ),
    "BatchNorm()": (
        ROWS_OF,
        lambda F, x, w, b: F.batch_norm(x, b.detach(), w.detach(), w, b),  # the first statistics
    ),
    "LayerNorm()": (ROWS_OF, lambda F, x, w, b: F.layer_norm(x, x.shape[1:], w[0], b[0])),
    "RMSNorm()": (ROWS_OF, lambda F, x, w: F.rms_norm(x, x.shape[1:], w[0], 1e-5)),
    "GroupNorm(4)": (
        IMAGES,
        lambda F, x, w, b: _first(F.group_norm, x, num_groups=4, weight=w.ravel(), bias=b.ravel()),
    ),
    "GRU(24)": (SIGNALS, partial(_recurrent, "gru")),
    "LSTM(24)": (SIGNALS, partial(_recurrent, "lstm")),
}


def _with_torch(function, gradient, arrays):
    """The gradient is that of a weighted sum, by every floating-point array."""
    import torch

    *inputs, weights = map(torch.tensor, arrays)
    forward = partial(function, torch.nn.functional, *inputs)
    if not gradient:
        return Job(forward)
    wanted = [x.requires_grad_() for x in inputs if x.is_floating_point()]
    return Job(lambda: torch.autograd.grad(forward(), wanted, weights))


def _command_problem(name, options, shapes, dtype):
    from ccvnn import ops

    inputs = normal(*shapes, dtype=dtype)
    return *inputs, np.cos(getattr(ops, name)(*inputs, **options))


def _command(name, options, gradient, arrays):
    from ccvnn import ops

    command, (*inputs, weights) = getattr(ops, name), arrays
    return Job(partial(*[command.backward, weights] if gradient else [command], *inputs, **options))


def _built(layer, x, dtype):
    from ccvnn import nn

    made = eval(layer, vars(nn))
    if x.dtype.kind == "i":
        made = eval(f"{layer[:-1]}, dtype='{dtype}')", vars(nn))
    return made.build(x, rng=0)


def _layer_problem(layer, shape, dtype):
    (x,) = normal(shape, dtype=dtype)
    x = np.abs(x * 900).astype(int) if "Embedding" in layer else x
    built = _built(layer, x, dtype)
    return x, *built.parameters().values(), np.cos(built(x))


def _layer(layer, gradient, arrays):
    import ccvnn

    x, *parameters, weights = arrays
    built = _built(layer, x, weights.dtype)
    if not gradient:
        return Job(partial(built, x))
    names = list(built.parameters())

    def loss(x, parameters, weights):
        return np.sum(built.apply(dict(zip(names, parameters, strict=True)), x) * weights)

    wanted = (1,) if x.dtype.kind == "i" else (0, 1)
    return Job(partial(ccvnn.grad(loss, wanted), x, parameters, weights))


def _rows():
    for size, dtype, gradient in itertools.product(SIZES, ("float32", "float64"), (False, True)):
        rest = f"{', gradient' * gradient}, {size}, {dtype}"
        for name, options, count, shapes, theirs in COMMANDS:
            problem = partial(_command_problem, name, options, [shapes[SIZES[size]]] * count, dtype)
            ours = {"ops": partial(_command, name, options, gradient)}
            peers = {"PyTorch": partial(_with_torch, theirs, gradient)}
            title = f"Command: {'causal ' * ('causal' in options)}{name}{rest}"
            yield Row(title, 1, problem, ours, peers, tolerance=1e-2)
        for layer, (shapes, theirs) in LAYERS.items():
            problem = partial(_layer_problem, layer, shapes[SIZES[size]], dtype)
            ours = {"grad" if gradient else "layer": partial(_layer, layer, gradient)}
            peers = {"PyTorch": partial(_with_torch, theirs, gradient)}
            yield Row(f"Layer: {layer}{rest}", 1, problem, ours, peers, tolerance=1e-2)


ROWS = list(_rows())
