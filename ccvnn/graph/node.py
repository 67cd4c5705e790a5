"""Nodes, and the base class of the ops that label them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ccvnn.graph.dim import Shape
from ccvnn.graph.source import current_source

next_serial = itertools.count().__next__


class Spec(NamedTuple):
    """The shape and dtype of an array."""

    shape: Shape
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


class Op:
    """A named operation. `ccvnn.primitives` declares them all."""

    registry: ClassVar[dict[str, Any]] = {}
    # A named tuple that gives the params names, as in `node.params.body`.
    Params: ClassVar[Any] = None

    def __init__(self, name: str) -> None:
        assert name not in self.registry, name
        self.name = name
        self.registry[name] = self

    def infer(self, inputs: Sequence[Node], params: Any) -> Spec:
        """Return the spec of the result."""
        raise NotImplementedError

    def node(self, inputs: Sequence[Node], *params: Any) -> Node:
        """Apply this op. `params` are hashable plain data, or graphs."""
        if self.Params is not None:
            params = self.Params(*params)
        return Node(self, tuple(inputs), params, *self.infer(inputs, params))

    def __repr__(self) -> str:
        return self.name


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Node]:
    def method(*operands: Node | float) -> Node:
        return Op.registry[name](*(operands[::-1] if reflected else operands))

    return method


class Node:
    """An op applied to earlier nodes. Nodes are immutable, and compare by identity.

    `serial` grows with each node made, so sorting by it is a topological order, and one that
    follows the user's program. A node with several results has no shape of its own; its op lists
    their specs, and the `result` primitive picks one.

    The operators are for writing rules. Unlike a user's, their ``+`` and ``-`` may be fused with a
    product into one rounding.
    """

    __slots__ = ("dtype", "inputs", "op", "params", "serial", "shape", "source")

    def __init__(
        self,
        op: Any,
        inputs: tuple[Node, ...],
        params: Any,
        shape: Shape,
        dtype: np.dtype[Any],
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.params = params
        self.shape = shape
        self.dtype = dtype
        self.serial = next_serial()
        self.source = current_source.get()

    @property
    def spec(self) -> Spec:
        """The shape and dtype."""
        return Spec(self.shape, self.dtype)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def on(self, inputs: tuple[Node, ...]) -> Node:
        """Return the same operation on other inputs of the same specs."""
        return Node(self.op, inputs, self.params, self.shape, self.dtype)

    __add__ = _operator("plus")
    __radd__ = _operator("plus", reflected=True)
    __sub__ = _operator("minus")
    __rsub__ = _operator("minus", reflected=True)
    __mul__ = _operator("multiply")
    __rmul__ = _operator("multiply", reflected=True)
    __truediv__ = _operator("divide")
    __rtruediv__ = _operator("divide", reflected=True)
    __neg__ = _operator("negative")
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("less", reflected=True)
    __ge__ = _operator("less_equal", reflected=True)
    __and__ = _operator("logical_and")
    __or__ = _operator("logical_or")
    __invert__ = _operator("logical_not")

    def __repr__(self) -> str:
        return f"<{self.op} {self.spec}>"
