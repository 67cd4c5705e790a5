"""Tracing a function that may run any number of times, or not at all."""

from collections.abc import Callable, Sequence
from typing import Any

from ccvnn.graph import Node, next_serial, substitute
from ccvnn.trace import Symbol, Variable, argument, begin_operation, lift, node_of, result_type
from ccvnn.trace.tree import flatten, match, unflatten


class Scope:
    """One trace of a branch or of a loop's body.

    Inside it each variable is a new placeholder, so the caller can either carry the variable or
    put its outer value in that place.
    """

    def __init__(self) -> None:
        self.reads: dict[Variable, Node] = {}
        self.writes: dict[Variable, Node] = {}

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Trace a function, and return its result with every leaf as a symbol."""
        trace = begin_operation()
        outer = trace.reads, trace.writes, trace.scope
        trace.reads, trace.writes, trace.scope = self.reads, self.writes, next_serial()
        try:
            leaves, structure = flatten(function(*args))
            begin_operation()
            return unflatten(structure, [_fixed(leaf) for leaf in leaves])
        finally:
            trace.reads, trace.writes, trace.scope = outer

    def bound(self, outputs: Sequence[Node], carried: Sequence[Variable] = ()) -> list[Node]:
        """Return the outputs, with the outer value of each variable that is not carried."""
        outer = {x: each.read().node for each, x in self.reads.items() if each not in carried}
        return substitute(outputs, outer)


def _fixed(leaf: Any) -> Symbol:
    """Return a symbol that later writes to the leaf do not change."""
    symbol = lift(leaf)
    return argument(symbol.node, weak=symbol.weak)


def read_only(tree: Any) -> Any:
    """Return a tree of arrays as a scope receives it."""
    leaves, structure = flatten(tree)
    return unflatten(structure, [_fixed(leaf) for leaf in leaves])


def leaves_like(tree: Any, other: Any, name: str) -> list[tuple[str, Symbol]]:
    """Return the path and the leaf of `other` for each leaf of `tree`, which it must match."""
    pairs = match(tree, other, name)
    for path, leaf in pairs:
        if not isinstance(leaf, Symbol):
            raise ValueError(f"{path} should be an array, but is a {type(leaf).__name__}")
    if len(pairs) != len(flatten(other)[0]):
        raise ValueError(f"{name} has arrays where it should have None")
    return pairs


def agreed(symbols: Sequence[Symbol]) -> list[Symbol] | None:
    """Return the symbols in one dtype, which only Python numbers may change to, or else None."""
    dtype = result_type(*symbols)
    if any(x.shape != symbols[0].shape or not (x.weak or x.dtype == dtype) for x in symbols):
        return None
    weak = all(x.weak for x in symbols)
    return [argument(node_of(x, dtype), weak=weak) for x in symbols]
