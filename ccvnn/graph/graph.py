"""Closed graphs: traversal, rebuilding and printing."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from types import MappingProxyType
from typing import Any

from ccvnn.graph.node import Node
from ccvnn.graph.source import current_source


def postorder(outputs: Iterable[Node], since: int = 0, cuts: Container[Node] = ()) -> list[Node]:
    """Return what `outputs` depend on, oldest first, stopping short of `cuts` and of any node that
    was made before `since`."""
    seen = {node for node in outputs if node.serial >= since and node not in cuts}
    stack = list(seen)
    while stack:
        for node in stack.pop().inputs:
            if node not in seen and node.serial >= since and node not in cuts:
                seen.add(node)
                stack.append(node)
    return sorted(seen, key=attrgetter("serial"))


def rebuild(
    outputs: Sequence[Node],
    rule: Callable[[Node, tuple[Node, ...]], Any],
    given: Mapping[Node, Node] = MappingProxyType({}),
    since: int = 0,
) -> list[Node]:
    """Return the outputs, made anew node by node. Every rewrite of a graph is a rule for this.

    The rule takes a node and what has become of its inputs, and returns what becomes of the node.
    For a node with several results, that may be a list or a dict of those. What the rule makes
    remembers the node's line. The `given` nodes are replaced outright, and those made before
    `since` stay.
    """
    new: dict[Node, Any] = dict(given)
    source = current_source.get()
    for node in postorder(outputs, since, given):
        inputs = tuple([new.get(x, x) for x in node.inputs])
        if inputs and not isinstance(inputs[0], Node):
            new[node] = inputs[0][node.params.number]
        else:
            current_source.set(node.source)
            new[node] = rule(node, inputs)
    current_source.set(source)
    return [new.get(node, node) for node in outputs]


def updated(node: Node, inputs: tuple[Node, ...]) -> Node:
    """The rule that changes nothing: return the node, or its like if it has other inputs."""
    return node if inputs == node.inputs else node.on(inputs)


def substitute(outputs: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """Return the outputs, with some of the nodes that they depend on replaced by others."""
    if not replacements:
        return list(outputs)
    return rebuild(outputs, updated, replacements, min(x.serial for x in replacements))


@dataclass(frozen=True, slots=True)
class Graph:
    """A function from `inputs` to `outputs`. A node's params may hold one as a subgraph."""

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]

    def __call__(self, *arguments: Node) -> list[Node]:
        """Repeat the graph on other nodes of the same specs."""
        return rebuild(self.outputs, Node.on, dict(zip(self.inputs, arguments, strict=True)))

    def __str__(self) -> str:
        names = {node: f"in{i}" for i, node in enumerate(self.inputs)}
        lines = [f"graph({', '.join(f'{names[x]}: {x.spec}' for x in self.inputs)}):"]
        for node in postorder(self.outputs):
            if node not in names:
                names[node] = f"v{len(lines) - 1}"
                arguments = [names[x] for x in node.inputs] + node.op.show(node.params)
                lines.append(f"  {names[node]}: {node.spec} = {node.op}({', '.join(arguments)})")
        lines.append(f"  return {', '.join(names[node] for node in self.outputs)}")
        return "\n".join(lines)


def graphs_in(params: Any) -> Iterator[Graph]:
    """Yield the subgraphs among a node's params."""
    if isinstance(params, Graph):
        yield params
    elif isinstance(params, tuple):
        for param in params:
            yield from graphs_in(param)


def at_every_depth(outputs: Iterable[Node], since: int = 0) -> Iterator[Node]:
    """Yield what `postorder` does, and after each node those of its subgraphs."""
    for node in postorder(outputs, since):
        yield node
        for graph in graphs_in(node.params) if node.dtype.kind == "V" else ():
            yield from at_every_depth(graph.outputs)
