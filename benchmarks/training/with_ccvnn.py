from functools import partial

import numpy as np

import ccvnn
from benchmarks.harness import Job
from benchmarks.training.problems import RATE, adam_step, initial_state, loss


def plain(problem, mode):
    step = ccvnn.jit(partial(adam_step, np, ccvnn, mode, problem.activation))
    state = initial_state(problem)

    def run():
        nonlocal state
        state, value = step(state, *problem.batch)
        return value

    return Job(run)


def trainer(problem, mode):
    from ccvnn import nn, optim

    activation = {"tanh": nn.Tanh, "sin": nn.Sine}[problem.activation]
    layers = [each for _, b in problem.layers for each in (nn.Dense(len(b)), activation())]
    model = nn.Sequential(layers[:-1])
    model.build(problem.layers[0][0].T)
    values = initial_state(problem)[0]
    for parameter, value in zip(model.parameters().values(), values, strict=True):
        parameter[...] = value.T
    step = nn.Trainer(model, partial(loss, np, ccvnn, mode, model), optim.Adam(RATE)).step
    return Job(lambda: step(*problem.batch))
