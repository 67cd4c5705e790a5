"""One traced form of an entry point: which arguments it takes, and the graph that it runs."""

import importlib.util
from collections.abc import Callable
from typing import Any

from ccvnn import primitives as p
from ccvnn.exchange import columns
from ccvnn.exchange.bundles import fields, trees
from ccvnn.exchange.bundles.graphs import Decoder
from ccvnn.exchange.bundles.operations import NEED_SCIPY
from ccvnn.exchange.tracing import every_node
from ccvnn.graph import Graph, Node, Spec
from ccvnn.store import UnsupportedError
from ccvnn.trace import Symbol, lift, node_of, result_type, wrap
from ccvnn.trace.checks import require
from ccvnn.trace.labelled import without_labels
from ccvnn.trace.tree import flatten, map_leaves

DEVICES = ("cpu",)
Tensors = Callable[[str], Node]


class _Text(str):
    """Text that a container prints without quotes."""

    __array_ufunc__ = None  # which makes it a leaf
    __repr__ = str.__str__


def _described(arguments: Any, spec_of: Callable[[Any], Spec]) -> str:
    shown = map_leaves(lambda leaf: _Text(spec_of(leaf)), arguments)
    return f"({', '.join(map(repr, shown))})"


def signature(arguments: Any) -> str:
    """Describe traced arguments."""
    return _described(without_labels(arguments), lambda x: lift(x).node.spec)


class Variant:
    """A stored graph, built once at sample sizes to check it. `lacks` says why it cannot run here.

    It is built and checked afresh for the sizes of each call that compiles.
    """

    def __init__(self, stored: Any, tensors: Tensors) -> None:
        stored = dict(stored) if type(stored) is dict else {}
        self.columns = columns.decode(stored.pop("columns", {}))
        device, least, arguments, self._results, self._graph = fields.members(
            stored, "device", "least", "arguments", "results", "graph"
        )
        self.device = fields.text(device, {})
        require(type(least) is dict, "the free axes are not listed")
        self._least = {name: fields.integer(n, {}) for name, n in least.items()}
        sample = {name: n + 2 for name, n in self._least.items()}

        specs = fields.members(self._graph, "inputs", "nodes", "outputs")[0]
        require(type(specs) is list, "the inputs are not listed")
        inputs = [p.placeholder(fields.spec(x, sample)) for x in specs]
        self._specs = [Spec(tuple(x["shape"]), fields.DTYPES[x["dtype"]]) for x in specs]
        lengths: list[Any] = [n for spec in self._specs for n in spec.shape if type(n) is not int]
        require(
            all(type(n) is str and n.isidentifier() for n in lengths) and {*lengths} == {*least},
            "the free axes are not those of the arguments",
        )
        self._arguments = trees.decode(arguments, range(len(specs)))
        require(
            type(self._arguments) is tuple
            and flatten(self._arguments)[0] == list(range(len(specs))),
            "the arguments are not the graph's inputs",
        )
        try:
            self._check(Decoder(sample, tensors), inputs)
            self.lacks = None
        except UnsupportedError as error:
            self.lacks = str(error)

    def _check(self, decoder: Decoder, inputs: list[Node]) -> None:
        if self.device not in DEVICES:
            raise UnsupportedError(f"needs the device {fields.shown(self.device)}")
        outputs = decoder.apply(self._graph, inputs)
        trees.decode(self._results, outputs)
        nodes = every_node(Graph((), tuple(outputs)), rules=False)
        special = NEED_SCIPY.intersection(node.op.name for node in nodes)
        if special and not importlib.util.find_spec("scipy"):
            raise UnsupportedError(f"needs SciPy, for {', '.join(sorted(special))}")

    def match(self, args: tuple[Any, ...], *, convert: bool) -> tuple[list[Node], Any] | None:
        """Return the inputs and the sizes of the free axes, if traced arguments fit.

        With `convert`, a Python number takes the dtype that is wanted, if NumPy would let it.
        """
        inputs: list[Node] = []
        sizes: dict[str, Any] = {}
        given: list[Any] = []

        def accept(i: int, x: Any) -> bool:
            given.append(x)
            if flatten(without_labels(x))[1] != flatten(0)[1]:
                return False
            (shape, dtype), symbol = self._specs[i], lift(x)
            adapts = convert and symbol.weak and result_type(symbol, dtype.type()) == dtype
            if not (adapts or symbol.dtype == dtype) or symbol.ndim != len(shape):
                return False
            inputs.append(node_of(symbol, dtype))
            pairs: Any = zip(shape, symbol.shape, strict=True)
            return all(m == (n if type(n) is int else sizes.setdefault(n, m)) for n, m in pairs)

        if self.lacks or not trees.pair_up(self._arguments, args, accept):
            return None
        too_small = any(least and sizes[name] < least for name, least in self._least.items())
        if too_small:
            return None
        columns.check(self.columns, given)
        columns.expect(self.columns, given)
        return inputs, sizes

    def run(self, inputs: list[Node], sizes: fields.Sizes, tensors: Tensors) -> Any:
        """Add the graph to the trace, and return its results."""
        outputs = Decoder(sizes, tensors).apply(self._graph, inputs)
        symbols: list[Symbol] = list(map(wrap, outputs))
        return trees.decode(self._results, symbols)

    def __str__(self) -> str:
        notes = [f"{name} >= {n}" for name, n in self._least.items() if n]
        notes += [self.lacks] if self.lacks else []
        return ", ".join([_described(self._arguments, self._specs.__getitem__), *notes])
