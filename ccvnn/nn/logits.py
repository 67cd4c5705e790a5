"""The logarithms of probabilities, taken from the logits that they were computed from.

In float32 the sigmoid of 20 is 1, which has lost both the loss of a wrong answer and its slope.
The trace still has the 20.
"""

from typing import Any, NamedTuple

import numpy as np

from ccvnn import ops
from ccvnn import primitives as p
from ccvnn.graph import Node
from ccvnn.trace import wrap

DEEPEST = 12  # steps back from a probability to its logits
_REARRANGEMENTS = (p.reshape, p.transpose, p.broadcast, p.crop, p.gather, p.assemble, p.where)


class Logs(NamedTuple):
    """``log(q)`` and ``log(1 - q)``, in at least float32. The compiler drops one that is unused."""

    yes: Any
    no: Any


def logs_of(probability: Any) -> Logs:
    """Return the logarithms. Without logits to go by, 0 counts as a tiny number."""
    return _exact(probability.node, DEEPEST) or _rounded(probability.node)


def is_sigmoid(node: Node) -> bool:
    """Say whether a node is the output of a sigmoid."""
    return _sigmoid_logits(_unwrapped(node)) is not None


def is_softmax(node: Node) -> bool:
    """Say whether a node is the output of a softmax."""
    return _softmax_logits(_unwrapped(node)) is not None


def _unwrapped(node: Node) -> Node:
    while node.op in (p.cast, p.reshape):
        (node,) = node.inputs
    return node


def _wide(node: Node) -> Any:
    return wrap(node).astype(np.promote_types(node.dtype, np.float32))


def _is_one(node: Node) -> bool:
    return p.scalar_value(_unwrapped(node)) == 1


def _log(x: Any) -> Any:
    return np.log(np.maximum(x, np.finfo(x.dtype).tiny))


def _rounded(node: Node) -> Logs:
    return Logs(_log(_wide(node)), _log(1 - _wide(node)))


def _sigmoid_logits(node: Node) -> Any:
    """Return `z` for ``sigmoid(z)`` or ``1 / (1 + exp(-z))``, and otherwise None."""
    if node.op is p.sigmoid:
        return _wide(node.inputs[0])
    if node.op is p.divide and _is_one(node.inputs[0]) and node.inputs[1].op is p.add:
        for one, power in (node.inputs[1].inputs, node.inputs[1].inputs[::-1]):
            if _is_one(one) and power.op is p.exp:
                return -_wide(power.inputs[0])
    return None


def _softmax_logits(node: Node) -> tuple[Any, tuple[int, ...]] | None:
    """Return `z` and the axes for ``exp(z) / sum(exp(z), axes)``, and otherwise None."""
    if node.op is not p.divide:
        return None
    powers, total = node.inputs[0], _unwrapped(node.inputs[1])
    if total.op is not p.reduce_sum or powers.op is not p.exp:
        return None
    summed, (axes,) = total.inputs[0], total.params
    is_same = summed.op is p.exp and summed.inputs == powers.inputs
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(powers.shape))
    lines_up = node.inputs[1].shape in (kept, ())
    return (_wide(powers.inputs[0]), axes) if is_same and lines_up else None


def _of_softmax(logits: Any, axes: tuple[int, ...]) -> Logs:
    yes = ops.log_softmax(logits, axes)
    # At most one class has this much, and what it leaves is the sum of the others.
    leads = yes > np.log(0.75).item()
    others = ops.logsumexp(np.where(leads, -np.inf, yes), axes, keepdims=True)
    return Logs(yes, np.where(leads, others, np.log1p(-np.exp(yes))))


def _exact(node: Node, depth: int) -> Logs | None:
    """Return the logarithms, if any part of a node can be followed back to its logits."""
    if node.dtype.kind != "f" or not depth:
        return None
    if (logits := _sigmoid_logits(node)) is not None:
        return Logs(ops.log_sigmoid(logits), ops.log_sigmoid(-logits))
    if found := _softmax_logits(node):
        return _of_softmax(*found)
    if node.op is p.exp:
        power = _wide(node.inputs[0])
        return Logs(power, _log(-np.expm1(power)))
    if node.op is p.subtract and _is_one(node.inputs[0]):
        opposite = _exact(node.inputs[1], depth - 1)
        return opposite and Logs(opposite.no, opposite.yes)
    if node.op is p.cast:
        inner = _exact(node.inputs[0], depth - 1)
        return inner and Logs(*(x.astype(_wide(node).dtype) for x in inner))
    if node.op not in (p.multiply, *_REARRANGEMENTS):
        return None

    exact = {x: _exact(x, depth - 1) for x in dict.fromkeys(node.inputs) if x.dtype.kind == "f"}
    if node.op is p.multiply:
        a, b = (exact[x] for x in node.inputs)
        return a and b and Logs(a.yes + b.yes, np.logaddexp(a.no, a.yes + b.no))
    if not any(exact.values()):
        return None
    parts = {x: logs or _rounded(x) for x, logs in exact.items()}
    sides = [[parts[x][side].node if x in parts else x for x in node.inputs] for side in (0, 1)]
    return Logs(*(wrap(node.op.node(inputs, *node.params)) for inputs in sides))
