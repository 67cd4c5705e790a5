"""Ops that the executor hands to NumPy between regions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccvnn.graph import Node, Spec
from ccvnn.primitives.results import Multiple
from ccvnn.primitives.views import with_batch

INDEX = np.dtype(np.int64)


class Host(Multiple):
    """An op on the last axes of its inputs, which share any leading ones.

    `function` takes the input arrays and then the params.
    """

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        super().__init__(name)
        self.function = function

    def __call__(self, *inputs: Node) -> Node:
        """Return the first result."""
        return self.results(inputs)[0]

    def specs(self, node: Node) -> Sequence[Spec]:
        return [node.inputs[-1].spec]

    def on_host(self, node: Node) -> Callable[..., Any]:
        return functools.partial(_quietly, self.function, node.params)

    def push_all(self, node: Node, tangents: Sequence[Node | None]) -> Sequence[Node | None]:
        return [None] * len(self.specs(node))

    def batch_all(
        self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]
    ) -> Sequence[Node]:
        return self.results(with_batch(inputs, batched), *node.params)


def _quietly(function: Callable[..., Any], params: tuple[Any, ...], *arrays: Any) -> Any:
    """Call NumPy. Like the kernels, it does not warn of infinities and NaNs."""
    with np.errstate(all="ignore"):
        return function(*arrays, *params)


class Positions(Host):
    """An op that gives an index for each element of its last input."""

    def specs(self, node: Node) -> Sequence[Spec]:
        return [Spec(node.inputs[-1].shape, INDEX)]


class Sort(Host):
    """The elements in order."""

    class Params(NamedTuple):
        kind: str | None


class Argsort(Positions, Sort):
    """The positions of the elements in order."""


class Searchsorted(Positions):
    """Where values would go in a sorted table. One table may serve values of any shape."""

    class Params(NamedTuple):
        side: str

    def batch_all(
        self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]
    ) -> Sequence[Node]:
        if not batched[0] and inputs[0].ndim == 1:
            return self.results(inputs, *node.params)
        return super().batch_all(node, inputs, batched)


def _search(tables: NDArray[Any], values: NDArray[Any], side: Any) -> NDArray[Any]:
    positions = np.empty(values.shape, INDEX)
    for i in np.ndindex(tables.shape[:-1]):
        positions[i] = np.searchsorted(tables[i], values[i], side)
    return positions


class Exponent(Host):
    """The exponent that ``frexp`` gives."""

    def specs(self, node: Node) -> Sequence[Spec]:
        return [Spec(node.inputs[0].shape, np.dtype(np.intc))]


def _argsort(x: NDArray[Any], kind: Any) -> NDArray[Any]:
    return np.argsort(x, kind=kind)


def _sort(x: NDArray[Any], kind: Any) -> NDArray[Any]:
    return np.sort(x, kind=kind)


def _exponent(x: NDArray[Any]) -> NDArray[Any]:
    return np.frexp(x)[1]


argsort = Argsort("argsort", _argsort)
sort = Sort("sort", _sort)  # only the compiler makes it, after any differentiation
searchsorted = Searchsorted("searchsorted", _search)
exponent = Exponent("exponent", _exponent)
