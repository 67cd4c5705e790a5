"""Writing one of our graphs as ONNX's nodes."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ccvnn import primitives as p
from ccvnn.graph import Dim, Node, Spec, current_source

F = TypeVar("F", bound=Callable[..., Any])

# By the primitive's name. A translation takes the writer and the node. It returns the name of the
# ONNX value (a list of them for several results), or an equal node made of other primitives.
TRANSLATIONS: dict[str, Callable[..., Any]] = {}

_ARITHMETIC = {"+": "Add", "*": "Mul", "max": "Max"}


class UntranslatableError(Exception):
    """ONNX cannot say what a node does. The message tells which kind of node that is."""


def translates(*names: str) -> Callable[[F], F]:
    """Declare a function as the translation of some primitives."""

    def declare(translation: F) -> F:
        TRANSLATIONS.update(dict.fromkeys(names, translation))
        return translation

    return declare


def type_code(dtype: Any) -> int:
    """Return ONNX's number for a dtype."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Writer:
    """Collects the nodes of one ONNX graph. A subgraph's writer has a `parent`."""

    def __init__(self, parent: "Writer | None" = None) -> None:
        self.root: Writer = parent.root if parent else self
        self.names: dict[Node, Any] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[Any, str] = {}
        # Only the root's are used.
        self.taken: set[str] = set()
        self.refused: dict[str, Any] = {}  # with the user's line
        self.lengths: dict[Any, Any] = {}  # where a free axis is, and the value of each expression
        self.bytes = 0  # of constants
        self._counter = itertools.count()

    def fresh(self, stem: str) -> str:
        """Return a name that no other value has."""
        names = (f"{stem}_{i}" for i in self.root._counter)
        return next(name for name in names if name not in self.root.taken)

    def __call__(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node. An input is a node of ours, a name, an array, or a list of lengths."""
        return self.several(kind, 1, *inputs, **attributes)[0]

    def several(self, kind: str, count: int, *inputs: Any, **attributes: Any) -> list[str]:
        """Add a node that has `count` outputs."""
        names, outputs = list(map(self.name, inputs)), [self.fresh(kind) for _ in range(count)]
        self._nodes.append(helper.make_node(kind, names, outputs, **attributes))
        return outputs

    def stand_in(self, name: str, shape: Sequence[Any], dtype: Any) -> Node:
        """Return a node of ours for an ONNX value, so that primitives can be applied to it."""
        node = p.placeholder(Spec(tuple(shape), np.dtype(dtype)))
        self.names[node] = name
        return node

    def name(self, x: Any) -> Any:
        """Return the name of an input, adding the nodes that it takes."""
        if isinstance(x, Node):
            return self.names[x] if x in self.names else self.translate([x])[0]
        if isinstance(x, str):
            return x
        if isinstance(x, list | tuple):
            if any(isinstance(n, Dim) for n in x):
                return self("Concat", *map(self.length, x), axis=0)
            x = np.array(x, np.int64)
        key = x.dtype, x.shape, x.tobytes()
        if key not in self._constants:
            self.root.bytes += x.nbytes
            self._constants[key] = self("Constant", value=numpy_helper.from_array(np.asarray(x)))
        return self._constants[key]

    def length(self, n: Any) -> str:
        """Return the name of a length, as a vector of one element."""
        return self.root._evaluated(n.expression()) if isinstance(n, Dim) else self.name([n])

    def _evaluated(self, expression: Any) -> str:
        if isinstance(expression, int):
            return self.name([expression])
        if expression not in self.lengths:
            sign, a, b = expression[0], *map(self._evaluated, expression[1:])
            if sign == "//":  # ONNX's Div rounds towards zero
                value = self("Div", self("Sub", a, self("Mod", a, b)), b)
            else:
                value = self(_ARITHMETIC[sign], a, b)
            self.lengths[expression] = value
        return self.lengths[expression]

    def translate(self, outputs: Sequence[Node]) -> list[Any]:
        """Add all that some nodes depend on, and return their names."""
        pending, stack = set(), list(outputs)
        while stack:
            if (node := stack.pop()) not in self.names and node not in pending:
                pending.add(node)
                stack += node.inputs
        for node in sorted(pending, key=lambda node: node.serial):
            self.names[node] = self._translated(node)
        return [self.names[node] for node in outputs]

    def _translated(self, node: Node) -> Any:
        current_source.set(node.source)
        if 0 in node.shape and node.dtype.kind != "V":  # runtimes stumble over empty operands
            return self("Reshape", np.zeros(0, node.dtype), node.shape, allowzero=1)
        try:
            if node.op.name not in TRANSLATIONS:
                raise UntranslatableError(node.op.name)
            result = TRANSLATIONS[node.op.name](self, node)
        except UntranslatableError as error:
            self.root.refused.setdefault(str(error), node.source)
            count = len(node.op.specs(node)) if isinstance(node.op, p.Multiple) else None
            return "?" if count is None else ["?"] * count
        return self.name(result) if isinstance(result, Node) else result

    def graph(
        self, inputs: Iterable[tuple[str, Spec]], outputs: Iterable[tuple[str, Any, Spec]]
    ) -> onnx.GraphProto:
        """Return the graph. Each output is given as its new name, its value and its spec."""
        described = []
        for name, value, spec in outputs:
            source = self.name(value)
            self._nodes.append(helper.make_node("Identity", [source], [name]))
            described.append(_described(name, spec))
        needed, kept = {each.name for each in described}, []
        for node in reversed(self._nodes):
            if not needed.isdisjoint(node.output):
                kept.append(node)
                needed.update(_reads(node))
        arguments = list(itertools.starmap(_described, inputs))
        return helper.make_graph(kept[::-1], self.fresh("graph"), arguments, described)


def _described(name: str, spec: Spec) -> onnx.ValueInfoProto:
    shape = [repr(n) if isinstance(n, Dim) else n for n in spec.shape]
    return helper.make_tensor_value_info(name, type_code(spec.dtype), shape)


def _reads(node: onnx.NodeProto) -> list[str]:
    inner = [name for each in node.attribute for x in each.g.node for name in _reads(x)]
    return [*node.input, *inner]
