"""Nodes with several results."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ccvnn.graph import Graph, Node, Spec
from ccvnn.primitives.base import Cotangent, Primitive
from ccvnn.primitives.elementwise import settle


class Multiple(Primitive):
    """An op with several results, which are read through `result` nodes.

    Its rules deal in lists with an item per result, and it pulls back to all its inputs at once.
    """

    form = "host"

    def specs(self, node: Node) -> Sequence[Spec]:
        """Return the specs of the results."""
        raise NotImplementedError

    def infer(self, inputs: Sequence[Node], params: Any) -> Spec:
        return Spec((), np.dtype(np.void))

    def results(self, inputs: Sequence[Node], *params: Any) -> list[Node]:
        """Apply the op and return its results."""
        node = self.node(inputs, *params)
        return [result.node([node], i) for i in range(len(self.specs(node)))]

    def push_all(self, node: Node, tangents: Sequence[Node | None]) -> Sequence[Node | None]:
        """Return the tangent of each result."""
        raise NotImplementedError

    def pull_all(self, node: Node, cotangents: Sequence[Node | None]) -> Sequence[Node | None]:
        """Return the cotangent of each input."""
        raise NotImplementedError

    def pull_masked(
        self, node: Node, cotangents: Sequence[Cotangent | None], needed: Sequence[bool]
    ) -> Sequence[Cotangent | None]:
        """As `pull_all`, for an op that passes masks on, or saves work on what is not needed."""
        values = self.pull_all(node, [g and settle(g) for g in cotangents])
        return [Cotangent(value) if value else None for value in values]

    def batch_all(
        self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]
    ) -> Sequence[Node]:
        """Return the results along a new leading axis, which those that do not vary may lack."""
        raise NotImplementedError

    def body(self, node: Node) -> Graph | None:
        """Return a subgraph to compile in the node's place, if it only matters to transforms."""
        return None

    def on_host(self, node: Node) -> Callable[..., Any]:
        """Return the NumPy function that computes the results, for an op with no body."""
        raise NotImplementedError


class Call(Multiple):
    """An op that compiles to a subgraph, and only matters to transforms."""

    class Params(NamedTuple):
        body: Graph

    def specs(self, node: Node) -> Sequence[Spec]:
        return [x.spec for x in node.params.body.outputs]

    def body(self, node: Node) -> Graph:
        return node.params.body

    def show(self, params: Any) -> list[str]:
        return []


class Result(Primitive):
    """One result of a node that has several."""

    form = "result"

    class Params(NamedTuple):
        number: int

    def infer(self, inputs: Sequence[Node], params: Any) -> Spec:
        return inputs[0].op.specs(inputs[0])[params.number]


result = Result("result")
