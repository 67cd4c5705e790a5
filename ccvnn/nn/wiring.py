"""The nodes that a functional model is wired from."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import DTypeLike

from ccvnn.graph import next_serial
from ccvnn.nn import naming
from ccvnn.nn.layer import Layer
from ccvnn.trace import Variable, located_errors
from ccvnn.trace.checks import require
from ccvnn.trace.symbol import checked_dtype
from ccvnn.trace.tree import flatten, unflatten

_SPLITS = (np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit)


class Node(np.lib.mixins.NDArrayOperatorsMixin):
    """The outputs of one application of a layer.

    NumPy's operators, functions and array methods work on it, and make new nodes. A node with
    several outputs passes them all to a layer; ``node[i]`` or unpacking picks among them.
    """

    __slots__ = ("dependencies", "inputs", "layer", "serial")
    is_model_node = True  # by which layers and compiled functions know to wire, not compute

    def __init__(self, layer: Layer | None, inputs: Sequence[Node]) -> None:
        self.layer: Any = layer
        self.inputs = tuple(inputs)
        self.serial = next_serial()
        self.dependencies: tuple[Node, ...] = ()

    @staticmethod
    def wire(layer: Layer, inputs: Sequence[Any]) -> Node:
        """Apply a layer to nodes."""
        check_nodes(inputs, "a layer's inputs")
        return Node(layer, inputs)

    @property
    def output_count(self) -> int:
        """How many outputs the node is known to have."""
        return 1 if self.layer is None else self.layer.output_count

    def after(self, *others: Node) -> Self:
        """Put this node after others in the model's order, with no data flowing. Returns it."""
        check_nodes(others, "control dependencies")
        computes = self.layer is not None and self.layer._owner is None
        require(computes, "an input or a parameter reference cannot wait for other nodes")
        self.dependencies = tuple(dict.fromkeys(self.dependencies + others))
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Node:
        options.pop("out", None)  # `h += x` names a new node
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return _call(function, inputs, options, outputs=ufunc.nout)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Node:
        outputs = 1
        if function in _SPLITS:
            cuts = args[1] if len(args) > 1 else kwargs["indices_or_sections"]
            outputs = len(cuts) + 1 if np.ndim(cuts) else cuts
        return _call(function, args, kwargs, outputs=outputs)

    def __getattr__(self, name: str) -> Any:
        if name in ("T", "mT"):
            return _call(getattr, (self, name), {}, name)
        if not name.startswith("_") and callable(getattr(np.ndarray, name, None)):
            return lambda *args, **kwargs: _call(_method, (name, self, *args), kwargs, name)
        with located_errors():
            raise AttributeError(
                f"a model's node has no {name!r}. Shapes and dtypes are known once there is data: "
                "use them in an nn.Command, an nn.Layer or an nn.Dynamic"
            )

    def __getitem__(self, key: Any) -> Node:
        return _call(operator.getitem, (self, key), {})

    def __iter__(self) -> Iterator[Node]:
        require(self.output_count > 1, "the node is not known to have several outputs; index it")
        return iter([self[i] for i in range(self.output_count)])

    def _valueless(self, *_: object, **__: object) -> NoReturn:
        with located_errors():
            raise TypeError(
                "a model's node has no value yet. Use NumPy's functions on it (np.where to "
                "choose), or make a layer of any other function: nn.Command(function)(node)"
            )

    __bool__ = __array__ = __float__ = _valueless
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<node of {self.layer or 'Input'}>"


class Input(Node):
    """An input of a functional model.

    Parameters
    ----------
    shape : sequence of int or None, optional
        The shape without the batch axis, which data is checked against. None matches any length.
    dtype : dtype, default float32
        What `build` and `summary` assume when they are given no examples.
    """

    __slots__ = ("dtype", "shape")

    def __init__(
        self, shape: Sequence[int | None] | None = None, *, dtype: DTypeLike = np.float32
    ) -> None:
        super().__init__(None, ())
        require(shape is None or np.iterable(shape), f"a shape is a tuple, such as ({shape},)")
        with located_errors():
            self.dtype = checked_dtype(dtype)
            self.shape = None if shape is None else tuple(n and operator.index(n) for n in shape)


class Reference(Layer):
    """Gives parameters of another layer. It has no name and no place in the node order."""

    _owner: Layer

    def __init__(self, owner: Layer, index: int | None, select: naming.Select) -> None:
        super().__init__()
        with located_errors():
            naming.check_select(select)
            self._index = None if index is None else operator.index(index)
        self._owner, self._select = owner, select

    def _referred(self, listed: naming.Listed | None = None) -> list[Variable]:
        """Return the parameters. `listed` spares many references a walk each through one owner."""
        listed, key = {} if listed is None else listed, (id(self._owner), self._select)
        if key not in listed:
            listed[key] = list(naming.variables(self._owner, "t-", select=self._select).values())
        found = listed[key]
        if not -len(found) <= (self._index or 0) < len(found):
            raise IndexError(
                f"{self._owner!r} has {len(found)} such parameters, so none at {self._index or 0}"
            )
        return found if self._index is None else [found[self._index]]

    def _is_built(self, application: int) -> bool:
        return True

    def __repr__(self) -> str:
        choice = ", ".join(repr(x) for x in (self._index, self._select) if x is not None)
        return f"{self._owner!r}.param({choice})"


class Function(Layer):
    """A NumPy function on nodes, as a layer."""

    def __init__(self, function: Callable[..., Any], arguments: Any, label: str) -> None:
        super().__init__()
        leaves, self._structure = flatten(arguments)
        self._function, self._label = function, label
        # None stands where an input goes. Arrays are copied, as NumPy would have used them by now.
        self._leaves = [
            None if isinstance(x, Node) else x.copy() if isinstance(x, np.ndarray) else x
            for x in leaves
        ]

    def forward(self, *inputs: Any) -> Any:
        if len(inputs) != sum(leaf is None for leaf in self._leaves):
            if self._function is not operator.getitem:
                raise ValueError(f"{self!r} was given a node with several outputs; index it first")
            inputs = (inputs,)
        supply = iter(inputs)
        leaves = [next(supply) if leaf is None else leaf for leaf in self._leaves]
        args, kwargs = unflatten(self._structure, leaves)
        return self._function(*args, **kwargs)

    def _settings(self) -> Any:
        plain = isinstance(self._function, np.ufunc) and all(x is None for x in self._leaves)
        return (self._function, repr(self._structure)) if plain else None

    def _keeps_rows_apart(self) -> bool:
        is_elementwise = isinstance(self._function, np.ufunc) and not self._function.signature
        return is_elementwise and all(x is None or not np.ndim(x) for x in self._leaves)

    def __repr__(self) -> str:
        return self._label


def _method(name: str, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(x, name)(*args, **kwargs)


def _call(
    function: Callable[..., Any], args: Any, kwargs: Any, label: str = "", outputs: int = 1
) -> Node:
    layer = Function(function, (args, kwargs), label or getattr(function, "__name__", "function"))
    if outputs > 1:
        layer.output_count = outputs
    return Node(layer, [x for x in flatten((args, kwargs))[0] if isinstance(x, Node)])


def check_nodes(nodes: Sequence[Any], role: str) -> None:
    """Refuse anything that is not a node."""
    for node in nodes:
        if not isinstance(node, Node):
            with located_errors():
                raise TypeError(f"{role} must all be nodes, but one is a {type(node).__name__}")
