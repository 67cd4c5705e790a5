"""Rows from a formula that is written once, against `f`: a library's spelling of NumPy."""

from functools import partial

import numpy as np

from benchmarks.harness import Job, Row


class Library:
    """A module's names, with some of them replaced by the library's own best form."""

    def __init__(self, module, **replaced):
        self.module = module
        vars(self).update(replaced)

    def __getattr__(self, name):
        return getattr(self.module, name)


def _normalized(xp, axis, x, scale, bias):
    x = x - x.mean(axis, keepdims=True)
    return x / xp.sqrt((x * x).mean(axis, keepdims=True) + 1e-5) * scale + bias


def _add_at(table, indices, values):
    table = table.copy()
    np.add.at(table, indices, values)
    return table


def _put_at(table, indices, values):
    table = table.copy()
    table[indices] = values
    return table


def _softmax(x, axis):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def _numpy(**replaced):
    plain = {
        "add_at": _add_at,
        "put_at": _put_at,
        "softmax": _softmax,
        "batch_norm": partial(_normalized, np, 0),
        "layer_norm": partial(_normalized, np, -1),
    }
    return Library(np, **plain | replaced)


def with_numpy(formula, gradient, args):
    return Job(partial(formula, _numpy(einsum=partial(np.einsum, optimize=True)), *args))


def _differentiated(grad, function):
    """The gradient, by the first argument, of the sum of squares."""
    return grad(lambda *args: (function(*args) ** 2).sum())


def with_ccvnn(formula, gradient, args):
    import ccvnn
    from ccvnn import ops

    function = partial(formula, _numpy(softmax=ops.softmax, relu=ops.relu, sigmoid=ops.sigmoid))
    function = _differentiated(ccvnn.grad, function) if gradient else ccvnn.jit(function)
    return Job(partial(function, *args))


def jax_job(function, args):
    import jax

    wide = any(getattr(x, "dtype", None) == np.float64 for x in jax.tree.leaves(args))
    jax.config.update("jax_enable_x64", wide)
    function, args = jax.jit(function), jax.device_put(args)
    return Job(lambda: jax.block_until_ready(function(*args)))


def with_jax(formula, gradient, args):
    import jax

    f = Library(
        jax.numpy,
        add_at=lambda table, indices, values: table.at[indices].add(values),
        put_at=lambda table, indices, values: table.at[indices].set(values),
        softmax=jax.nn.softmax,
        relu=jax.nn.relu,
        sigmoid=jax.nn.sigmoid,
        batch_norm=partial(_normalized, jax.numpy, 0),
        layer_norm=partial(_normalized, jax.numpy, -1),
    )
    function = partial(formula, f)
    return jax_job(_differentiated(jax.grad, function) if gradient else function, args)


def with_torch(formula, gradient, args):
    import torch
    import torch.nn.functional as F
    from torch.utils._pytree import tree_leaves, tree_map

    f = Library(
        torch,
        max=torch.amax,
        var=partial(torch.var, correction=0),
        take=lambda x, indices, axis: x.index_select(axis, indices),
        take_along_axis=lambda x, indices, axis: x.gather(axis, indices),
        add_at=lambda table, indices, values: table.index_add(0, indices, values),
        put_at=lambda table, indices, values: table.index_copy(0, indices, values),
        batch_norm=lambda x, scale, bias: F.batch_norm(x, None, None, scale, bias, True),
        layer_norm=lambda x, scale, bias: F.layer_norm(x, scale.shape, scale, bias),
    )
    args = tree_map(torch.tensor, args)
    if not gradient:
        return Job(partial(formula, f, *args))
    leaves = [x.requires_grad_() for x in tree_leaves(args[0])]
    return Job(lambda: torch.autograd.grad((formula(f, *args) ** 2).sum(), leaves))


def normal(*shapes, dtype="float32"):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, dtype) for shape in shapes]


def formula_row(name, formula, problem, gradient=False, numpy=True):
    peers = {"NumPy": with_numpy} if numpy and not gradient else {}
    peers |= {"PyTorch": with_torch, "JAX": with_jax}
    ours = {"grad" if gradient else "jit": partial(with_ccvnn, formula, gradient)}
    peers = {peer: partial(job, formula, gradient) for peer, job in peers.items()}
    return Row(name, 0.9, problem, ours, peers, tolerance=1e-2)
