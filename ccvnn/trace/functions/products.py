"""Products of vectors, matrices and tensors."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.graph import Node
from ccvnn.trace.functions.arguments import array, axes_of, exactly, in_single_precision
from ccvnn.trace.registry import implements
from ccvnn.trace.symbol import Symbol, lift, node_of, wrap

Labels = Sequence[Hashable]


def contracted(a: Node, left: Labels, b: Node, right: Labels, out: Labels) -> Node:
    """Contract two arrays of one dtype. A label that has length 1 on one side only broadcasts."""

    def without_broadcast(
        x: Node, labels: Labels, other: dict[Hashable, int]
    ) -> tuple[Node, Labels]:
        kept = {
            k: n for k, n in zip(labels, x.shape, strict=True) if n != 1 or other.get(k, 1) == 1
        }
        return p.reshape(x, list(kept.values())), list(kept)

    a, left = without_broadcast(a, left, dict(zip(right, b.shape, strict=True)))
    b, right = without_broadcast(b, right, dict(zip(left, a.shape, strict=True)))
    return in_single_precision(lambda a, b: p.contract(a, left, b, right, out), a, b)


def _promoted(a: Any, b: Any) -> tuple[Node, Node]:
    a, b = lift(a), lift(b)
    dtype = np.result_type(a.dtype, b.dtype)
    return node_of(a, dtype), node_of(b, dtype)


def _check_inner(name: str, a: Node, b: Node) -> None:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"{name}: shapes {a.shape} and {b.shape} are not aligned")


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Any, x2: Any, out: Any = None) -> Symbol:
    a, b = _promoted(x1, x2)
    _check_inner("matmul", a, b)
    stack = range(-len(p.broadcast_shapes(a.shape[:-2], b.shape[:-2])), 0)
    rows, columns = "m" * (a.ndim > 1), "n" * (b.ndim > 1)
    left, right = [*range(2 - a.ndim, 0), *rows, "k"], [*range(2 - b.ndim, 0), "k", *columns]
    return exactly(contracted(a, left, b, right, [*stack, *rows, *columns]), out)


@implements(np.dot, method="dot")
def dot(a: Any, b: Any, out: Any = None) -> Symbol:
    a, b = _promoted(a, b)
    if not a.ndim or not b.ndim:
        return exactly(in_single_precision(p.multiply, a, b), out)
    _check_inner("dot", a, b)
    left: list[Hashable] = [*range(a.ndim - 1), "k"]
    right: list[Hashable] = [*range(a.ndim, a.ndim + b.ndim - 2), "k", *"n" * (b.ndim > 1)]
    return exactly(contracted(a, left, b, right, [k for k in left + right if k != "k"]), out)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Symbol:
    a, b = _promoted(a, b)
    axes = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    of_a, of_b = axes_of(axes[0], a.ndim), axes_of(axes[1], b.ndim)
    if [a.shape[i] for i in of_a] != [b.shape[i] for i in of_b]:
        raise ValueError(f"tensordot: axes {axes} of shapes {a.shape} and {b.shape} do not match")
    right = [of_a[of_b.index(i)] if i in of_b else a.ndim + i for i in range(b.ndim)]
    out = [label for label in [*range(a.ndim), *right] if label not in of_a]
    return wrap(contracted(a, range(a.ndim), b, right, out))


@implements(np.inner)
def inner(a: Any, b: Any) -> Symbol:
    return tensordot(a, b, (-1, -1) if lift(a).ndim and lift(b).ndim else 0)


@implements(np.vdot)
def vdot(a: Any, b: Any) -> Symbol:
    return dot(array(a).ravel(), array(b).ravel())


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return np.multiply(array(a).reshape(-1, 1), array(b).ravel(), out=out)


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, out: Any = None, *, axis: int = -1) -> Symbol:
    a, b = (np.moveaxis(array(x), axis, -1) for x in (x1, x2))
    return exactly(matmul(a[..., None, :], b[..., None])[..., 0, 0], out)


@implements(np.matvec)
def matvec(x1: Any, x2: Any, out: Any = None) -> Symbol:
    return exactly(matmul(x1, array(x2)[..., None])[..., 0], out)


@implements(np.vecmat)
def vecmat(x1: Any, x2: Any, out: Any = None) -> Symbol:
    return exactly(matmul(array(x1)[..., None, :], x2)[..., 0, :], out)


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = array(a), array(b)
    rank = max(a.ndim, b.ndim)
    left, right = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    a = a.reshape([k for n in left for k in (n, 1)])
    b = b.reshape([k for n in right for k in (1, n)])
    return (a * b).reshape([m * n for m, n in zip(left, right, strict=True)])


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = np.moveaxis(array(a), axisa, 0), np.moveaxis(array(b), axisb, 0)
    if len(a) != 3 or len(b) != 3:
        raise ValueError(f"cross needs vectors of length 3, not {len(a)} and {len(b)}")
    parts = [a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return np.stack(parts, axisc if parts[0].ndim else 0)


@implements(np.linalg.cross)
def linalg_cross(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    return cross(x1, x2, axis=axis)
