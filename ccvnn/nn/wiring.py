"""The nodes that a functional model is wired from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from ccvnn.nn.layer import Layer
from ccvnn.trace.tree import flatten, unflatten


class Node(np.lib.mixins.NDArrayOperatorsMixin):
    """The outputs of one application of a layer. NumPy's operators and functions work on it."""

    __slots__ = ("dependencies", "inputs", "layer")
    is_model_node = True

    def __init__(self, layer: Layer | None, inputs: Sequence[Node]) -> None:
        self.layer = layer
        self.inputs = tuple(inputs)
        self.dependencies: tuple[Node, ...] = ()

    @staticmethod
    def wire(layer: Layer, inputs: Sequence[Any]) -> Node:
        """Apply a layer to nodes."""
        check_nodes(inputs, f"the inputs of {type(layer).__name__}")
        return Node(layer, inputs)

    def after(self, *others: Node) -> Self:
        """Put this node after others in the model's order, with no data flowing. Returns it."""
        check_nodes(others, "control dependencies")
        self.dependencies = tuple(dict.fromkeys(self.dependencies + others))
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Node:
        options.pop("out", None)  # `h += x` names a new node
        return _call(ufunc if method == "__call__" else getattr(ufunc, method), inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Node:
        return _call(function, args, kwargs)

    def __bool__(self) -> bool:
        raise TypeError("a model's node has no value to branch on; use np.where")

    __hash__ = object.__hash__


class Input(Node):
    """An input of a functional model.

    Parameters
    ----------
    shape : sequence of int or None, optional
        The shape without the batch axis, which data is checked against. None matches any length.
    """

    __slots__ = ("shape",)

    def __init__(self, shape: Sequence[int | None] | None = None) -> None:
        super().__init__(None, ())
        self.shape = None if shape is None else tuple(shape)


class Function(Layer):
    """A NumPy function on nodes, as a layer."""

    def __init__(self, function: Callable[..., Any], structure: Any, leaves: list[Any]) -> None:
        super().__init__()
        self._function, self._structure = function, structure
        self._leaves = leaves  # None where an input goes

    def forward(self, *inputs: Any, **_: Any) -> Any:
        if len(inputs) != sum(leaf is None for leaf in self._leaves):
            raise ValueError(f"{self._function.__name__} was given a node with several outputs")
        supply = iter(inputs)
        leaves = [next(supply) if leaf is None else leaf for leaf in self._leaves]
        args, kwargs = unflatten(self._structure, leaves)
        return self._function(*args, **kwargs)


def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> Node:
    leaves, structure = flatten((args, kwargs))
    layer = Function(function, structure, [None if isinstance(x, Node) else x for x in leaves])
    return Node(layer, [x for x in leaves if isinstance(x, Node)])


def check_nodes(nodes: Sequence[Any], role: str) -> None:
    """Refuse anything that is not a node."""
    for node in nodes:
        if not isinstance(node, Node):
            raise TypeError(f"{role} must all be nodes, but one is a {type(node).__name__}")
