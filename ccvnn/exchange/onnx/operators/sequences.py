"""Sequences and optional values, which exist only while tracing: as lists, and as None."""

from typing import Any

import numpy as np

from ccvnn.exchange.onnx.operators.shapes import split
from ccvnn.exchange.onnx.operators.table import operator, operators
from ccvnn.exchange.onnx.values import only

operators(
    {
        "Optional": lambda x=None, *, type=None: x,
        "OptionalHasElement": lambda x=None: x is not None,
        "SequenceConstruct": lambda *xs: list(xs),
        "SequenceEmpty": lambda *, dtype=1: [],
        "SequenceLength": lambda xs: np.int64(len(xs)),
    },
    raw=True,
)


@operator("OptionalGetElement", raw=True)
def get_element(x: Any) -> Any:
    if x is None:
        raise ValueError("the optional value is absent")
    return x


@operator("SequenceAt", static="position", raw=True)
def at(xs: list[Any], position: Any) -> Any:
    return xs[only(position)]


@operator("SequenceInsert", static="position", raw=True)
def insert(xs: list[Any], x: Any, position: Any = None) -> list[Any]:
    i = len(xs) if position is None else only(position)
    return [*xs[:i], x, *xs[i:]]


@operator("SequenceErase", static="position", raw=True)
def erase(xs: list[Any], position: Any = None) -> list[Any]:
    kept = list(xs)
    del kept[-1 if position is None else only(position)]
    return kept


@operator("ConcatFromSequence", raw=True)
def join(xs: list[Any], *, axis: int, new_axis: int = 0) -> Any:
    return np.stack(xs, axis) if new_axis else np.concatenate(xs, axis)


@operator("SplitToSequence", static="lengths")
def split_to_sequence(x: Any, lengths: Any = None, *, axis: int = 0, keepdims: int = 1) -> Any:
    if lengths is None and not keepdims:
        return list(np.unstack(x, axis=axis))
    if not isinstance(lengths, list):
        step = 1 if lengths is None else lengths
        lengths = [min(step, x.shape[axis] - i) for i in range(0, x.shape[axis], step)]
    return list(split(x, lengths, axis=axis))
