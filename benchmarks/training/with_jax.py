from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp

from benchmarks.harness import Job
from benchmarks.training.problems import STEPS, adam_step, initial_state, objective


def adam_job(loss, problem, scan):
    jax.config.update("jax_enable_x64", problem.batch[0].dtype == "float64")
    one = partial(adam_step, jnp, jax, loss)

    def many(state, *batch):
        state, values = jax.lax.scan(lambda state, _: one(state, *batch), state, length=STEPS)
        return state, values[-1]

    step = jax.jit(many if scan else one, donate_argnums=0)
    state, batch = jax.tree.map(jnp.array, (initial_state(problem), problem.batch))

    def run():
        # Waiting only at the end lets JAX dispatch one step while it computes another.
        nonlocal state
        for _ in range(1 if scan else STEPS):
            state, value = step(state, *batch)
        return value.block_until_ready()

    return Job(run, STEPS)


def plain(problem, mode, scan):
    return adam_job(partial(objective, jnp, jax, mode, problem.activation), problem, scan)


def _conv(x, weight, bias, stride=1, padding=0):
    space = "HW"[: x.ndim - 2]
    layouts = f"N{space}C", f"O{space}I", f"N{space}C"
    strides, margins = [stride] * len(space), [(padding, padding)] * len(space)
    return jax.lax.conv_general_dilated(x, weight, strides, margins, None, None, layouts) + bias


def _max_pool(x):
    """By a reshape, which spares XLA the select-and-scatter in reduce_window's gradient."""
    n, h, w, c = x.shape
    return x[:, : h // 2 * 2, : w // 2 * 2].reshape(n, h // 2, 2, w // 2, 2, c).max((2, 4))


BLOCKS = SimpleNamespace(
    dense=lambda x, weight, bias: x @ weight.T + bias,
    conv=_conv,
    max_pool=_max_pool,
    relu=jax.nn.relu,
    gelu=partial(jax.nn.gelu, approximate=False),
    attention=jax.nn.dot_product_attention,
    layer_norm=lambda x, scale, bias: jax.nn.standardize(x, epsilon=1e-5) * scale + bias,
)


def classifier(problem):
    def loss(params, x, y):
        log_p = jax.nn.log_softmax(problem.forward(BLOCKS, params, x))
        return -jnp.take_along_axis(log_p, y[:, None], 1).mean()

    return adam_job(loss, problem, scan=False)
