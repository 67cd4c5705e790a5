"""Telling a mean over rows, which can be added up batch by batch, from any other measure."""

import enum
from collections.abc import Callable
from typing import Any

from ccvnn import primitives as p
from ccvnn.graph import Node, Spec, postorder
from ccvnn.trace import Trace, argument, lift

ROWS = 251  # a prime, so that the axis of the rows is known by its length


class Kind(enum.Enum):
    """How a value depends on the rows."""

    FIXED = enum.auto()  # not at all
    ROWWISE = enum.auto()  # each part of its first axis on one row
    TOTAL = enum.auto()
    MEAN = enum.auto()
    OTHER = enum.auto()


def can_be_averaged(measure: Callable[[Any, Any], Any], prediction: Spec, target: Spec) -> bool:
    """Say whether a measure is known to give a value for each row, or the mean of such values."""
    inputs = [p.placeholder(Spec((ROWS, *x.shape[1:]), x.dtype)) for x in (prediction, target)]
    with Trace():
        result = lift(measure(*map(argument, inputs))).node
    kinds = dict.fromkeys(inputs, Kind.ROWWISE)
    for node in postorder([result], cuts=inputs):
        kinds[node] = _kind(node, [kinds[x] for x in node.inputs])
    return kinds[result] in (Kind.ROWWISE, Kind.MEAN)


def _kind(node: Node, inputs: list[Kind]) -> Kind:
    varying = set(inputs) - {Kind.FIXED}
    if not varying or node.op is p.ensure:
        return Kind.FIXED
    if varying == {Kind.ROWWISE}:
        if node.op is p.reduce_sum and 0 in node.params[0]:
            return Kind.TOTAL
        return Kind.ROWWISE if _keeps_rows(node) else Kind.OTHER
    if inputs == [Kind.TOTAL, Kind.FIXED] and node.op is p.divide:
        return Kind.MEAN if _counts_rows(node.inputs[1]) else Kind.OTHER
    if varying == {Kind.MEAN} and _is_linear(node, inputs):
        return Kind.MEAN
    return Kind.OTHER


def _keeps_rows(node: Node) -> bool:
    if isinstance(node.op, p.Multiple) or not node.shape or node.shape[0] % ROWS:
        return False
    if any(length % ROWS == 0 for length in node.shape[1:]):
        return False
    if node.op is p.crop:
        return node.params[0][0].step == 1
    if node.op is p.gather:
        return node.params[0] != 0
    return isinstance(node.op, p.Elementwise | p.Reduction) or node.op in (p.reshape, p.broadcast)


def _counts_rows(node: Node) -> bool:
    while node.op is p.cast:
        (node,) = node.inputs
    count = p.scalar_value(node)
    return bool(count) and count % ROWS == 0


def _is_linear(node: Node, inputs: list[Kind]) -> bool:
    if node.op is p.multiply:
        return Kind.FIXED in inputs
    if node.op is p.divide:
        return inputs[1] is Kind.FIXED
    if node.op is p.cast:
        return node.dtype.kind == "f"
    return node.op in (p.add, p.subtract, p.negative, p.reshape, p.reduce_sum)
