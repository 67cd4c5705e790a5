from functools import partial
from types import SimpleNamespace

import numpy as np

import ccvnn
from benchmarks.harness import Job
from benchmarks.training.problems import RATE, STEPS, adam_step, initial_state, loss, objective
from ccvnn import nn, ops, optim


def plain(problem, mode, steps=1):
    one = partial(adam_step, np, ccvnn, partial(objective, np, ccvnn, mode, problem.activation))
    state = initial_state(problem)

    @ccvnn.jit
    def step(state, *batch):
        if steps == 1:
            return one(state, *batch)
        state, values = ccvnn.scan(lambda state, _: one(state, *batch), state, length=steps)
        return state, values[-1]

    def run():
        nonlocal state
        state, value = step(state, *problem.batch)
        return value

    return Job(run, steps)


scanned = partial(plain, steps=STEPS)


def trainer(problem, mode):
    activation = {"tanh": nn.Tanh, "sin": nn.Sine}[problem.activation]
    layers = [each for b in problem.params[1::2] for each in (nn.Dense(len(b)), activation())]
    model = nn.Sequential(layers[:-1])
    model.build(problem.params[0].T)
    for parameter, value in zip(model.parameters().values(), problem.params, strict=True):
        parameter[...] = value.T
    step = nn.Trainer(model, partial(loss, np, ccvnn, mode, model), optim.Adam(RATE)).step
    return Job(partial(step, *problem.batch))


def _layer_norm(x, scale, bias):
    x = x - x.mean(-1, keepdims=True)
    return x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 1e-5) * scale + bias


BLOCKS = SimpleNamespace(
    dense=lambda x, weight, bias: x @ weight.T + bias,
    conv=lambda x, weight, bias, **settings: ops.conv(x, weight, **settings) + bias,
    max_pool=lambda x: ops.max_pool(x, 2),
    relu=ops.relu,
    gelu=ops.gelu,
    attention=ops.attention,
    layer_norm=_layer_norm,
)


def classifier(problem):
    forward = problem.forward
    model = nn.Command(
        lambda x, *params: forward(BLOCKS, params, x),
        [nn.IN, *map(nn.Trainable, problem.params)],
    )
    trainer = nn.Trainer(model, lambda x, y: nn.losses.cross_entropy(model(x), y), optim.Adam(RATE))
    return Job(partial(trainer.step, *problem.batch))
