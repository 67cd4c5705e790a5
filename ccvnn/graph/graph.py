"""Closed graphs: traversal, inlining and printing."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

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


def substitute(outputs: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """Return the outputs, with some of the nodes that they depend on replaced by others."""
    if not replacements:
        return list(outputs)
    new = dict(replacements)
    for node in postorder(outputs, min(x.serial for x in new), replacements):
        if any(x in new for x in node.inputs):
            current_source.set(node.source)
            new[node] = node.on(tuple([new.get(x, x) for x in node.inputs]))
    return [new.get(node, node) for node in outputs]


@dataclass(frozen=True, slots=True)
class Graph:
    """A function from `inputs` to `outputs`. A node's params may hold one as a subgraph."""

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]

    def __call__(self, *arguments: Node) -> list[Node]:
        """Repeat the graph on other nodes of the same specs."""
        new = dict(zip(self.inputs, arguments, strict=True))
        for node in postorder(self.outputs, cuts=new):
            current_source.set(node.source)
            new[node] = node.on(tuple([new[x] for x in node.inputs]))
        return [new[node] for node in self.outputs]

    def __str__(self) -> str:
        names = {node: f"in{i}" for i, node in enumerate(self.inputs)}
        lines = [f"graph({', '.join(f'{names[x]}: {x.spec}' for x in self.inputs)}):"]
        for node in postorder(self.outputs):
            if node not in names:
                names[node] = f"v{len(lines) - 1}"
                arguments = [names[x] for x in node.inputs] + node.op.show(*node.params)
                lines.append(f"  {names[node]}: {node.spec} = {node.op}({', '.join(arguments)})")
        lines.append(f"  return {', '.join(names[node] for node in self.outputs)}")
        return "\n".join(lines)
