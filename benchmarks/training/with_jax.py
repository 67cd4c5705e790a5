from functools import partial

import jax
import jax.numpy as jnp

from benchmarks.harness import Job
from benchmarks.training.problems import STEPS, adam_step, initial_state


def _job(step, problem, units):
    jax.config.update("jax_enable_x64", problem.batch[0].dtype == "float64")
    step = jax.jit(step, donate_argnums=0)
    state, batch = jax.tree.map(jnp.array, (initial_state(problem), problem.batch))

    def run():
        # Waiting only at the end lets JAX dispatch one step while it computes another.
        nonlocal state
        for _ in range(STEPS // units):
            state, value = step(state, *batch)
        return value.block_until_ready()

    return Job(run, STEPS)


def stepped(problem, mode):
    return _job(partial(adam_step, jnp, jax, mode, problem.activation), problem, 1)


def scanned(problem, mode):
    step = partial(adam_step, jnp, jax, mode, problem.activation)

    def steps(state, *batch):
        state, values = jax.lax.scan(lambda state, _: step(state, *batch), state, length=STEPS)
        return state, values[-1]

    return _job(steps, problem, STEPS)
