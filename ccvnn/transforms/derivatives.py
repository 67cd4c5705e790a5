"""The public derivatives: grad, value_and_grad, jvp and vjp."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ccvnn.graph import Graph, Node
from ccvnn.trace import Symbol, active_trace, argument, begin_operation, lift, node_of, wrap
from ccvnn.trace.symbol import ZeroAxesSymbol
from ccvnn.trace.tree import flatten, match, unflatten
from ccvnn.transforms.autodiff import Section
from ccvnn.transforms.compiled import Transformed, check_callable, transformed
from ccvnn.transforms.control.forward import by_cheaper_mode


class Linearized:
    """A function, traced at some primals so that it can be differentiated there."""

    def __init__(
        self, function: Callable[..., Any], primals: Sequence[Any], name: str, has_aux: bool = False
    ) -> None:
        begin_operation()
        leaves, self._structure = flatten(tuple(primals))
        symbols = [lift(leaf) for leaf in leaves]
        for i, symbol in enumerate(symbols):
            if symbol.dtype.kind != "f":
                path = match(tuple(primals), tuple(primals), "primals")[i][0]
                raise TypeError(
                    f"{name} needs floating-point inputs, but {path} is {symbol.node.spec}. "
                    "Write 1.0 for 1, or convert it with .astype(float)"
                )
        self.section = Section([symbol.node for symbol in symbols])
        pairs = zip(self.section.inputs, symbols, strict=True)
        stand_ins = [
            ZeroAxesSymbol(x) if type(s) is ZeroAxesSymbol else argument(x, weak=s.weak)
            for x, s in pairs
        ]
        self.primals = unflatten(self._structure, stand_ins)
        result = function(*self.primals)
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"{name} with has_aux=True needs a function that returns (value, aux)")
        self.aux: Any
        result, self.aux = result if has_aux else (result, None)

        begin_operation()
        leaves, self._result_structure = flatten(result)
        self.section.close([node_of(leaf) for leaf in leaves])
        self.value = self.like_value(self.section.outputs)

    def like_primals(self, leaves: Sequence[Any]) -> Any:
        """Return nodes, or other leaves, in the structure of the primals."""
        return unflatten(self._structure, [wrap(x) if isinstance(x, Node) else x for x in leaves])

    def like_value(self, leaves: Sequence[Any]) -> Any:
        """Return nodes, or other leaves, in the structure of the function's value."""
        leaves = [wrap(x) if isinstance(x, Node) else x for x in leaves]
        return unflatten(self._result_structure, list(leaves))

    def push(self, tangents: Any) -> Any:
        """Return the value's tangent."""
        nodes = matching_nodes(self.primals, self.section.inputs, tangents, "tangents")
        return self.like_value(self.section.push(nodes))

    def pull(self, cotangent: Any) -> Any:
        """Return a tuple with each primal's cotangent."""
        nodes = matching_nodes(self.value, self.section.outputs, cotangent, "the cotangent")
        return self.like_primals(self.section.pull(nodes))


def matching_nodes(tree: Any, nodes: Sequence[Node], other: Any, name: str) -> list[Node | None]:
    """Return the leaves of `other`, which has the structure and the shapes of `tree`."""
    begin_operation()
    matched: list[Node | None] = []
    for node, (path, leaf) in zip(nodes, match(tree, other, name), strict=True):
        matched.append(node_of(leaf, node.dtype) if node.dtype.kind == "f" else None)
        if matched[-1] and matched[-1].shape != node.shape:
            raise ValueError(f"{path} has shape {matched[-1].shape}, but should have {node.shape}")
    return matched


@dataclass(frozen=True)
class Derivative:
    """The base of transforms that differentiate a function by some of its arguments."""

    function: Callable[..., Any]
    argnums: int | tuple[int, ...]
    has_aux: bool

    def __post_init__(self) -> None:
        check_callable(self.function, self.name)
        if not isinstance(self.argnums, int):
            object.__setattr__(self, "argnums", tuple(self.argnums))

    @property
    def name(self) -> str:
        """The transform's name, for messages."""
        return type(self).__name__.lower()

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return self.function  # lends its signature

    def linearize(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Linearized:
        """Trace the function, with the chosen arguments as its primals."""
        chosen = [self.argnums] if isinstance(self.argnums, int) else self.argnums
        positions = [i % len(args) for i in chosen if -len(args) <= i < len(args)]
        if len(set(positions)) != len(chosen):
            raise TypeError(
                f"{self.name} has argnums={self.argnums}, which must be different positions among "
                f"the {len(args)} positional arguments"
            )

        def of_primals(*primals: Any) -> Any:
            replaced = dict(zip(positions, primals, strict=True))
            return self.function(*[replaced.get(i, x) for i, x in enumerate(args)], **kwargs)

        return Linearized(of_primals, [args[i] for i in positions], self.name, self.has_aux)

    def chosen(self, by_primal: Any) -> Any:
        """Return a tuple with an item for each of `argnums`, or the item if that is an integer."""
        return by_primal[0] if isinstance(self.argnums, int) else by_primal


@dataclass(frozen=True)
class Grad(Derivative):
    """The gradient of a scalar function, with or without its value."""

    with_value: bool

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        traced = self.linearize(args, kwargs)
        is_one_number = isinstance(traced.value, Symbol) and set(traced.value.node.shape) == {1}
        check_scalar(traced.value.reshape(()) if is_one_number else traced.value, "grad")
        gradient = self.chosen(traced.like_primals(by_cheaper_mode(traced.section)))
        if self.with_value:
            return ((traced.value, traced.aux) if self.has_aux else traced.value), gradient
        return (gradient, traced.aux) if self.has_aux else gradient


def check_scalar(value: Any, name: str) -> None:
    """Refuse a value that has no gradient."""
    node = getattr(value, "node", None)
    if node is None or node.shape or node.dtype.kind != "f":
        raise TypeError(
            f"{name} needs a function that returns one floating-point number, but it returned "
            f"{node.spec if node else type(value).__name__}"
        )


def grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Transformed:
    """Return the gradient of a scalar function.

    Parameters
    ----------
    function : callable
        Returns one floating-point number, or with `has_aux` a pair of that and anything else.
    argnums : int or sequence of int
        The positional arguments to differentiate by. Each may be a nested container.
    has_aux : bool
        If true, the result is ``(gradient, aux)``.

    Returns
    -------
    callable
        Takes the function's arguments, and returns a gradient with the structure, shapes and
        dtypes of the chosen argument; a tuple of those if `argnums` is a sequence.

    Examples
    --------
    >>> import numpy as np, ccvnn
    >>> ccvnn.grad(lambda x: np.sum(x**3))(np.array([1.0, 2.0]))
    array([ 3., 12.])
    """
    return transformed(Grad(function, argnums, has_aux, False))  # type: ignore[arg-type]


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Transformed:
    """As `grad`, but give ``(value, gradient)``, or with `has_aux` ``((value, aux), gradient)``."""
    return transformed(Grad(function, argnums, has_aux, True))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Jvp:
    """A function's value and its derivative in one direction."""

    function: Callable[..., Any]
    has_aux: bool

    def __call__(self, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, ...]:
        traced = Linearized(self.function, primals, "jvp", self.has_aux)
        return (traced.value, traced.push(tangents), *[traced.aux] * self.has_aux)


def jvp(
    function: Callable[..., Any],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    has_aux: bool = False,
) -> Any:
    """Return a function's value and its derivative in one direction, by forward mode.

    `primals` is the tuple of arguments, and `tangents` has the same structure and shapes. The
    result is ``(value, tangent)``, or with `has_aux` ``(value, tangent, aux)``.

    Examples
    --------
    >>> import numpy as np, ccvnn
    >>> ccvnn.jvp(np.sin, (0.0,), (2.0,))
    (array(0.), array(2.))
    """
    check_callable(function, "jvp")
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp takes its primals and its tangents as tuples, one item per argument")
    return transformed(Jvp(function, has_aux))(primals, tangents)


def vjp(function: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """Return a function's value, and the function that pulls a cotangent back to its arguments.

    The result is ``(value, pullback)``, or with `has_aux` ``(value, pullback, aux)``. The pullback
    takes a tree shaped like the value, and returns a tuple with a gradient for each primal.

    Examples
    --------
    >>> import numpy as np, ccvnn
    >>> value, pullback = ccvnn.vjp(lambda x: x * x, np.array([1.0, 3.0]))
    >>> pullback(np.array([1.0, 10.0]))
    (array([ 2., 60.]),)
    """
    check_callable(function, "vjp")
    if active_trace.get():
        traced = Linearized(function, primals, "vjp", has_aux)
        return (traced.value, traced.pull, *[traced.aux] * has_aux)

    # The pullback repeats this very recording on copies of its inputs, so nothing that changes in
    # the meantime can alter it.
    compiled, arguments = transformed(_Value(function, has_aux))._look_up(primals, {})
    inputs = [np.array(array) for array in compiled.inputs(arguments)]
    value, aux = compiled.run(compiled.inputs(arguments))
    pull = transformed(_Pullback(compiled.recording.graph, len(flatten(value)[0])))
    count, structure = len(arguments.arrays), flatten(primals)[1]
    shaped = unflatten(flatten(value)[1], flatten(value)[0])  # the caller may change its own

    def pullback(cotangent: Any) -> Any:
        leaves = [leaf for _, leaf in match(shaped, cotangent, "the cotangent")]
        return unflatten(structure, pull(inputs[:count], inputs[count:], leaves))

    return (value, pullback, *[aux] * has_aux)


@dataclass(frozen=True)
class _Value:
    function: Callable[..., Any]
    has_aux: bool

    def __call__(self, *primals: Any) -> tuple[Any, Any]:
        traced = Linearized(self.function, primals, "vjp", self.has_aux)
        return traced.value, traced.aux


@dataclass(frozen=True)
class _Pullback:
    _graph: Graph
    _count: int  # of the graph's outputs that make up the value

    def __call__(self, primals: list[Any], others: list[Any], cotangents: list[Any]) -> list[Any]:
        def replay(*primals: Any) -> list[Any]:
            outputs = self._graph(*map(node_of, [*primals, *others]))
            return [wrap(node) for node in outputs[: self._count]]

        return list(Linearized(replay, primals, "vjp").pull(cotangents))
