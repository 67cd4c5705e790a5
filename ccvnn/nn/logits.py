"""The logarithms of probabilities, taken from the logits that they were computed from.

In float32 the sigmoid of 20 is 1, which has lost both the loss of a wrong answer and its slope.
The trace still has the 20.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ccvnn import ops
from ccvnn import primitives as p
from ccvnn.graph import Node, next_serial
from ccvnn.trace import wrap
from ccvnn.transforms.control.recomputing import recomputed

DEEPEST = 100  # steps back from a probability to its logits
_REARRANGEMENTS = (p.reshape, p.transpose, p.broadcast, p.crop, p.gather, p.assemble, p.where)


class Logs(NamedTuple):
    """``log(q)`` and ``log(most - q)``, in at least float32. The compiler drops one that is unused.

    `q` is from 0 to `most`. If that is infinite, or NaN for a `q` that may be negative too, the
    second is ``log(1 - q)``.
    """

    yes: Any
    no: Any
    most: float = 1.0

    def from_one(self, precision: float) -> "Logs":
        """Return them with ``log(1 - q)``. Weights may miss a sum of 1 by `precision`."""
        if not math.isfinite(self.most):
            return self
        if abs(self.most - 1) <= precision:
            return Logs(self.yes, self.no)
        if self.most < 1:
            return Logs(self.yes, np.logaddexp(self.no, math.log1p(-self.most)))
        return _unbounded(self.yes)


def logs_of(probability: Any) -> Logs:
    """Return the logarithms. Without logits to go by, 0 counts as a tiny number."""
    return _Search().from_one(probability.node, DEEPEST) or _rounded(probability.node)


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
    return Logs(_log(_wide(node)), _log(1 - _wide(node)), math.nan)


def _unbounded(yes: Any, most: float = math.inf) -> Logs:
    return Logs(yes, _log(-np.expm1(yes)), most)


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


def _fixed(node: Node) -> float | None:
    """Return the value of a scalar constant, unless it is negative or not finite."""
    while node.op is p.broadcast:
        (node,) = node.inputs
    value = p.scalar_value(_unwrapped(node))
    return value if value is not None and 0 <= value < math.inf else None


def _scaled(logs: Logs, factor: float) -> Logs:
    yes = logs.yes + math.log(factor)
    if math.isfinite(logs.most):
        return Logs(yes, logs.no + math.log(factor), logs.most * factor)
    return _unbounded(yes, logs.most)


def _summed(yes: Any, no: Any, most: float) -> Logs | None:
    if math.isnan(most):  # a negative term has no logarithm
        return None
    return Logs(yes, no, most) if math.isfinite(most) else _unbounded(yes)


def _product(a: Logs, b: Logs) -> Logs:
    yes, most = a.yes + b.yes, a.most * b.most
    if math.isfinite(most):
        return Logs(yes, np.logaddexp(a.no + math.log(b.most), a.yes + b.no), most)
    return _unbounded(yes, most)


def _highest(parts: list[Logs]) -> float:
    return float(np.max([each.most for each in parts]))


class _Search:
    """Follows values back to their logits, each once. It gives None where there are none."""

    def __init__(self) -> None:
        self._found: dict[Node, Logs | None] = {}

    def from_one(self, node: Node, depth: int) -> Logs | None:
        """Return ``log(q)`` and ``log(1 - q)``."""
        logs = self._logs(node, depth)
        return logs and logs.from_one(float(np.finfo(node.dtype).eps))

    def _logs(self, node: Node, depth: int) -> Logs | None:
        if node.dtype.kind != "f" or not depth:
            return None
        if node not in self._found:
            self._found[node] = self._follow(node, depth - 1)
        return self._found[node]

    def _follow(self, node: Node, depth: int) -> Logs | None:
        if (logits := _sigmoid_logits(node)) is not None:
            return Logs(ops.log_sigmoid(logits), ops.log_sigmoid(-logits))
        if found := _softmax_logits(node):
            return _of_softmax(*found)
        if node.op is p.exp:
            return _unbounded(_wide(node.inputs[0]))
        if node.op is p.subtract and _is_one(node.inputs[0]):
            inner = self.from_one(node.inputs[1], depth)
            return inner and Logs(inner.no, inner.yes, 1.0 if inner.most == 1 else math.nan)
        if node.op is p.cast:
            inner, dtype = self.from_one(node.inputs[0], depth), _wide(node).dtype
            return inner and Logs(inner.yes.astype(dtype), inner.no.astype(dtype), inner.most)
        if node.op is p.reduce_sum:
            return self._total(node, depth)
        if node.op in (p.add, p.multiply, p.divide):
            if not (logs := self._arithmetic(node, depth)):
                return None
            yes, no = (np.broadcast_to(x, node.shape) for x in (logs.yes, logs.no))
            return Logs(yes, no, logs.most)
        if node.op is p.result:
            return self._inside(node.inputs[0], node.params.number, depth)
        return self._rearranged(node, depth) if node.op in _REARRANGEMENTS else None

    def _arithmetic(self, node: Node, depth: int) -> Logs | None:
        x, y = node.inputs
        if node.op is not p.divide and _fixed(x) is not None:
            x, y = y, x
        if not (a := self._logs(x, depth)):
            return None
        if (number := _fixed(y)) is not None:
            if node.op is p.add:
                yes = np.logaddexp(a.yes, math.log(number)) if number else a.yes
                return _summed(yes, a.no, a.most + number)
            return _scaled(a, number if node.op is p.multiply else 1 / number) if number else None
        if node.op is p.divide or not (b := self._logs(y, depth)):
            return None
        if node.op is p.multiply:
            return _product(a, b)
        return _summed(np.logaddexp(a.yes, b.yes), np.logaddexp(a.no, b.no), a.most + b.most)

    def _total(self, node: Node, depth: int) -> Logs | None:
        (terms,), (axes,) = node.inputs, node.params
        count = math.prod(terms.shape[axis] for axis in axes)
        if not (type(count) is int and count and (logs := self._logs(terms, depth))):
            return None
        yes, no = (ops.logsumexp(x, axes).reshape(node.shape) for x in logs[:2])
        return _summed(yes, no, logs.most * count)

    def _alternatives(self, nodes: list[Node], depth: int) -> list[Logs] | None:
        """Return logarithms that can stand side by side, if any of the values has exact ones."""
        found = [self._logs(x, depth) for x in nodes]
        if not any(found):
            return None
        if all(found) and len({each.most for each in found if each}) == 1:
            return [each for each in found if each]
        return [self.from_one(x, depth) or _rounded(x) for x in nodes]

    def _rearranged(self, node: Node, depth: int) -> Logs | None:
        floats = [x for x in dict.fromkeys(node.inputs) if x.dtype.kind == "f"]
        if not (found := self._alternatives(floats, depth)):
            return None
        yeses = {x: logs.yes.node for x, logs in zip(floats, found, strict=True)}
        noes = {x: logs.no.node for x, logs in zip(floats, found, strict=True)}
        sides = [[side.get(x, x) for x in node.inputs] for side in (yeses, noes)]
        yes, no = (wrap(node.op.node(inputs, *node.params)) for inputs in sides)
        return Logs(yes, no, _highest(found))

    def _inside(self, call: Node, number: int, depth: int) -> Logs | None:
        """Return the logarithms of a result of a `checkpoint` or a branch, taken within it."""
        since = next_serial()
        if call.op is recomputed:
            if logs := self._logs(call.params.body(*call.inputs)[number], depth):
                yes, no = map(wrap, recomputed.around([logs.yes.node, logs.no.node], since))
                return Logs(yes, no, logs.most)
        elif call.op.form == "switch":
            index, *operands = call.inputs
            results = [branch(*operands)[number] for branch in call.params.branches]
            if found := self._alternatives(results, depth):
                branches = [[each.yes.node, each.no.node] for each in found]
                yes, no = map(wrap, p.branch(index, branches, since))
                return Logs(yes, no, _highest(found))
        return None
