"""Matrix products."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.graph import Node
from ccvnn.trace.functions.arguments import deliver, in_single_precision
from ccvnn.trace.registry import implements
from ccvnn.trace.symbol import Symbol, lift, node_of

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


@implements(np.matmul)
def matmul(x1: Any, x2: Any, out: Any = None) -> Symbol:
    a, b = _promoted(x1, x2)
    _check_inner("matmul", a, b)
    stack = range(-len(p.broadcast_shapes(a.shape[:-2], b.shape[:-2])), 0)
    rows, columns = "m" * (a.ndim > 1), "n" * (b.ndim > 1)
    left, right = [*range(2 - a.ndim, 0), *rows, "k"], [*range(2 - b.ndim, 0), "k", *columns]
    return deliver(contracted(a, left, b, right, [*stack, *rows, *columns]), out)


@implements(np.dot, method="dot")
def dot(a: Any, b: Any, out: Any = None) -> Symbol:
    a, b = _promoted(a, b)
    if not a.ndim or not b.ndim:
        return deliver(in_single_precision(p.multiply, a, b), out)
    _check_inner("dot", a, b)
    left: list[Hashable] = [*range(a.ndim - 1), "k"]
    right: list[Hashable] = [*range(a.ndim, a.ndim + b.ndim - 2), "k", *"n" * (b.ndim > 1)]
    return deliver(contracted(a, left, b, right, [k for k in left + right if k != "k"]), out)
