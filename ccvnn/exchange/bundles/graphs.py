"""Graphs as JSON. Values are numbered in order: the inputs, and then each node's results."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.exchange.bundles import fields
from ccvnn.exchange.bundles.container import Pool
from ccvnn.exchange.bundles.nesting import GRAPH, GRAPHS
from ccvnn.exchange.bundles.operations import OPERATIONS, describe
from ccvnn.graph import Dim, Graph, Node, Spec, postorder
from ccvnn.store import UnsupportedError
from ccvnn.trace.checks import require

IDENTITIES = p.alias, p.copy  # which are not stored
_any_list = fields.list_of(lambda item, _: item, math.inf)


def encode(graph: Graph, pool: Pool, weights: Mapping[Node, str]) -> dict[str, Any]:
    """Return a graph as JSON, moving its constants to the pool. `weights` are inputs, by name."""
    inputs = [x for x in graph.inputs if x not in weights]
    numbers = {x: i for i, x in enumerate(inputs)}
    nodes, count = [], len(inputs)

    def plain(value: Any) -> Any:
        if isinstance(value, Graph):
            return encode(value, pool, {})
        if isinstance(value, Spec):
            return {"dtype": value.dtype.name, "shape": plain(value.shape)}
        if isinstance(value, Dim):
            return plain(value.expression())
        if isinstance(value, tuple | list):
            return list(map(plain, value))
        if isinstance(value, np.dtype):
            return value.name
        return value.item() if isinstance(value, np.generic) else value

    for node in postorder(graph.outputs):
        if node.op is p.result or node.op in IDENTITIES:
            skip = node.params.number if node.op is p.result else 0
            numbers[node] = numbers[node.inputs[0]] + skip
        if node in numbers:
            continue
        if node in weights or (node.op is p.constant and node.shape):
            name = weights.get(node) or pool.add(p.constant.value(node))
            op, attributes = "tensor", dict[str, Any](name=name)
        elif node.op is p.constant:
            op, attributes = "scalar", {"dtype": node.dtype, "bytes": node.params.data.hex()}
        else:
            op, attributes = describe(node)
        head = {"op": op, "inputs": [numbers[x] for x in node.inputs]}
        nodes.append(head | {key: plain(value) for key, value in attributes.items()})
        numbers[node] = count
        count += len(node.op.specs(node)) if isinstance(node.op, p.Multiple) else 1
    outputs = [numbers[x] for x in graph.outputs]
    return {"inputs": [plain(x.spec) for x in inputs], "nodes": nodes, "outputs": outputs}


class Decoder:
    """Builds graphs for given sizes of the free axes, checking each node as it goes.

    The specs of results are never read from a file, but derived.
    """

    def __init__(self, sizes: fields.Sizes, tensor: Callable[[str], Node]) -> None:
        self._sizes = sizes
        self._tensor = tensor
        self._depth = 0

    def apply(self, stored: Any, arguments: list[Node]) -> list[Node]:
        """Return the outputs of a stored graph on some nodes."""
        specs, nodes, outputs = fields.members(stored, "inputs", "nodes", "outputs")
        expected = [fields.spec(x, self._sizes) for x in _any_list(specs, {})]
        require([x.spec for x in arguments] == expected, "a graph does not fit its inputs")
        values = list(arguments)
        for position, node in enumerate(_any_list(nodes, {})):
            try:
                values += self._results(node, values)
            except UnsupportedError:
                raise
            except ValueError as error:
                op = node.get("op") if type(node) is dict else None
                raise ValueError(f"node {position} ({fields.shown(op)}): {error}") from None
        return _arrays(_picked(outputs, values))

    def _results(self, stored: Any, values: list[Node]) -> list[Node]:
        name = fields.text(stored.get("op") if type(stored) is dict else None, {})
        if name == "tensor":
            _, inputs, key = fields.members(stored, "op", "inputs", "name")
            require(inputs == [], "it takes no inputs")
            return [self._tensor(fields.text(key, {}))]
        if name not in OPERATIONS:
            raise UnsupportedError(f"needs a later ccvnn, for the op {fields.shown(name)}")
        arity, kinds, build = OPERATIONS[name]
        inputs = _picked(fields.members(stored, "op", "inputs", *kinds)[1], values)
        require(arity in (None, len(inputs)), f"it takes {arity} inputs, not {len(inputs)}")
        attributes = {key: self._attribute(kind, stored[key]) for key, kind in kinds.items()}
        built = build(*(inputs if name == "loop" else _arrays(inputs)), **attributes)
        return list(map(_settled, [built] if isinstance(built, Node) else built))

    def _attribute(self, kind: Any, stored: Any) -> Any:
        if kind is GRAPHS:
            return list(map(self._subgraph, _any_list(stored, {})))
        return self._subgraph(stored) if kind is GRAPH else kind(stored, self._sizes)

    def _subgraph(self, stored: Any) -> Graph:
        require(self._depth < fields.MAX_DEPTH, f"graphs are nested over {fields.MAX_DEPTH} deep")
        specs = _any_list(fields.members(stored, "inputs", "nodes", "outputs")[0], {})
        inputs = [p.placeholder(fields.spec(x, self._sizes)) for x in specs]
        self._depth += 1
        outputs = self.apply(stored, inputs)
        self._depth -= 1
        return Graph(tuple(inputs), tuple(outputs))


def _picked(numbers: Any, values: list[Node]) -> list[Node]:
    if type(numbers) is not list or not all(
        type(i) is int and 0 <= i < len(values) for i in numbers
    ):
        raise ValueError("it refers to a value that no earlier node gives")
    return [values[i] for i in numbers]


def _arrays(values: list[Node]) -> list[Node]:
    require(not any(map(p.is_stack, values)), "only a loop can read a stack")
    return values


def _settled(value: Node) -> Node:
    """Return a result, or zeros if it is empty.

    Work for an empty batch is then dropped, along with any index into it that a rule has assumed.
    """
    is_empty = 0 in fields.within_limits(value.shape) and not p.is_stack(value)
    return p.full(value.shape, 0, value) if is_empty else value
