"""The forms in which JAX can run the shared programs. Which is fastest depends on the program."""

import os
from functools import partial

import jax
import jax.numpy as jnp

from benchmarks.loops import WHOLE_LOOPS
from benchmarks.simulations.programs import Library


def _select(condition, if_true, if_false):
    return jax.tree.map(partial(jnp.where, condition), if_true(), if_false())


def _add_at(array, window, values):
    return array.at[window].add(values)


def _add_padded(array, window, values):
    """Add to the whole array, which XLA can fuse with the work on the values."""
    parts = window if isinstance(window, tuple) else (window,)
    if not all(isinstance(part, slice) for part in parts):
        return _add_at(array, window, values)
    spans = [range(length)[part] for part, length in zip(parts, array.shape, strict=True)]
    margins = [(span.start, n - span.stop) for span, n in zip(spans, array.shape, strict=True)]
    return array + jnp.pad(values, margins)


def _det(matrix):
    """Written out for 2 x 2, like `_solve`, since JAX would call LAPACK at each step."""
    (a, b), (c, d) = matrix
    return a * d - b * c


def _solve(matrix, right):
    (a, b), (c, d) = matrix
    return jnp.stack([d * right[0] - b * right[1], a * right[1] - c * right[0]]) / _det(matrix)


def _value_and_forward_gradient(loss, *args):
    gradient, value = jax.jacfwd(lambda *args: (loss(*args),) * 2, has_aux=True)(*args)
    return value, gradient


def prepare(
    program, gradient, args, tuned=False, unroll=1, forward=False, select=False, padded=False
):
    """Return a function that runs the program and waits for it. Call this before JAX has run."""
    if tuned:
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {WHOLE_LOOPS}".strip()
    jax.config.update("jax_enable_x64", True)
    lib = Library(
        xp=jnp,
        scan=partial(jax.lax.scan, unroll=unroll),
        cond=_select if select else jax.lax.cond,
        while_loop=jax.lax.while_loop,
        vmap=jax.vmap,
        add_to=_add_padded if padded else _add_at,
        solve=_solve,
        det=_det,
    )
    if not gradient:
        function = partial(program.function, lib)
    elif forward:
        function = partial(_value_and_forward_gradient, partial(program.loss, lib))
    else:
        function = jax.value_and_grad(partial(program.loss, lib))
    function, args = jax.jit(function), jax.device_put(args)
    return lambda: jax.block_until_ready(function(*args))
