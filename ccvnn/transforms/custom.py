"""Ways to say what a derivative is."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from ccvnn import primitives as p
from ccvnn.foreign import to_numpy
from ccvnn.graph import Graph, Node, Spec, next_serial
from ccvnn.primitives.views import with_batch
from ccvnn.trace import Symbol, active_trace, argument, begin_operation, lift, node_of, wrap
from ccvnn.trace.tree import flatten, map_leaves, match, unflatten
from ccvnn.transforms.autodiff import Masked, Maybe, Section
from ccvnn.transforms.compiled import check_callable
from ccvnn.transforms.user_rules import apply_masked


def stop_gradient(x: Any) -> Any:
    """Return an array, or a nested container of them, through which no derivative passes.

    Examples
    --------
    >>> import ccvnn
    >>> ccvnn.grad(lambda x: x * ccvnn.stop_gradient(x))(3.0)
    array(3.)
    """

    def stopped(leaf: Any) -> Any:
        if not isinstance(leaf, Symbol) and to_numpy(leaf).dtype.kind != "O":
            return leaf
        begin_operation()
        symbol = lift(leaf)
        return wrap(p.stop_gradient(symbol.node), weak=symbol.weak)

    return map_leaves(stopped, x)


MAX_ORDER = 4  # of derivatives through rules that call their own function

_entered: ContextVar[tuple["custom_vjp", ...]] = ContextVar("entered", default=())
_TOO_DEEP = f"a custom_vjp whose rules call the function has derivatives up to order {MAX_ORDER}"
last_order = p.Elementwise(
    "last_order", np.copy, lambda out, x: (p.Slope(_TOO_DEEP),), computed_as=p.copy
)


class CustomCall(p.Call):
    """A subgraph with a derivative of the user's."""

    class Params(NamedTuple):
        body: Graph  # gives the results
        forward: Graph  # gives those, and then the residuals
        backward: Graph  # takes the residuals, the results' cotangents and the inputs
        arguments: int  # how many inputs get a cotangent; the others were captured

    def pull_masked(self, node: Node, cotangents: Masked, needed: Sequence[bool]) -> Masked:
        primal, count = node.params.body, node.params.arguments
        if any(needed[count:]):
            raise TypeError(_CAPTURED)
        residuals = node.params.forward(*node.inputs)[len(primal.outputs) :]
        given = [
            g or p.Cotangent(p.full(x.shape, 0, x), p.constant(False), zeroed=True)
            for g, x in zip(cotangents, primal.outputs, strict=True)
        ]
        gradients = apply_masked(node.params.backward, [*residuals, *given, *node.inputs])
        return [*gradients, *[None] * (len(node.inputs) - count)]

    def push_all(self, node: Node, tangents: Maybe) -> Maybe:
        # The pullback is linear, so its own pullback, taken anywhere, is the push forward.
        count = node.params.arguments
        section = Section([p.full(x.shape, 0, x) for x in node.params.body.outputs])
        seeds = list(map(p.Cotangent, section.inputs))
        gradients = self.pull_masked(node, seeds, [t is not None for t in tangents])
        section.close([p.settle(g) for g in gradients if g])
        pushed = section.pull(tangents[:count])
        return [x if x.dtype.kind == "f" else None for x in pushed]

    def batch_all(
        self, node: Node, inputs: Sequence[Node], batched: Sequence[bool]
    ) -> Sequence[Node]:
        graphs = node.params.body, node.params.forward, node.params.backward
        inputs = with_batch(inputs, batched)
        size = inputs[0].shape[0]

        def along_batch(graph: Graph) -> Graph:
            stacks = [p.placeholder(Spec((size, *x.shape), x.dtype)) for x in graph.inputs]
            outputs = p.batch(graph.outputs, dict(zip(graph.inputs, stacks, strict=True)), size)
            return Graph(tuple(stacks), tuple(outputs))

        return self.results(inputs, *map(along_batch, graphs), node.params.arguments)


custom_call = CustomCall("custom_vjp")
_CAPTURED = (
    "a custom_vjp function has no derivative by a value that it captured, or that is among its "
    "nondiff_argnums. Pass the value as an ordinary argument, or through stop_gradient"
)


class custom_vjp:
    """A function whose derivative is given, with `defvjp`, instead of derived.

    Forward mode and higher orders follow from the rule, which is itself traced.

    Parameters
    ----------
    function : callable
        On plain arrays outside any transform, it is simply called.
    nondiff_argnums : sequence of int
        Arguments that have no gradient, and may be any Python object. They come first in the
        arguments of the backward function.

    Examples
    --------
    >>> import numpy as np, ccvnn
    >>> @ccvnn.custom_vjp
    ... def clip_gradient(x):
    ...     return x
    >>> clip_gradient.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))
    >>> ccvnn.grad(lambda x: 5 * clip_gradient(x))(2.0)
    array(1.)
    """

    def __init__(self, function: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        check_callable(function, "custom_vjp")
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.nondiff_argnums = tuple(sorted(nondiff_argnums))
        self.rules: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """Give the derivative.

        ``fwd(*args)`` returns ``(value, residuals)``. ``bwd(residuals, cotangent)`` returns a
        tuple with a gradient for each argument, in which None stands for zeros.
        """
        self.rules = fwd, bwd

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if active_trace.get() is None:
            return self.function(*args, **kwargs)
        if self.rules is None:
            raise TypeError(f"the custom_vjp function {self.function} needs a call of defvjp")
        bound = inspect.signature(self.function).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise TypeError("a custom_vjp function cannot take keyword-only arguments")
        # The rules usually call the function, whose rules would be traced in turn without end.
        entered = _entered.get()
        if entered.count(self) >= MAX_ORDER:
            return _without_derivative(self.function(*bound.args))
        token = _entered.set((*entered, self))
        try:
            return self._trace(bound.args, *self.rules)
        finally:
            _entered.reset(token)

    def _trace(self, args: tuple[Any, ...], fwd: Any, bwd: Any) -> Any:
        begin_operation()
        fixed = {i: args[i] for i in self.nondiff_argnums}
        primals = tuple(x for i, x in enumerate(args) if i not in fixed)
        operands = [node_of(leaf) for leaf in flatten(primals)[0]]
        since = next_serial()

        def standing_in(tree: Any) -> tuple[list[Node], Any]:
            leaves, structure = flatten(tree)
            symbols = list(map(lift, leaves))
            nodes = [p.placeholder(x.node.spec) for x in symbols]
            stand_ins = [argument(x, weak=s.weak) for x, s in zip(nodes, symbols, strict=True)]
            return nodes, unflatten(structure, stand_ins)

        inputs, stand_ins = standing_in(primals)
        others = iter(stand_ins)
        arguments = [fixed[i] if i in fixed else next(others) for i in range(len(args))]
        value = self.function(*arguments)
        outputs = [node_of(leaf) for leaf in flatten(value)[0]]
        pair = fwd(*arguments)
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError("the forward rule of a custom_vjp must return (value, residuals)")
        again = _shaped_like(value, pair[0], "the forward rule's value")

        # Residuals that are not traced, such as a shape, reach the backward rule as they are.
        kept, kept_structure = flatten(pair[1])
        traced = [i for i, leaf in enumerate(kept) if isinstance(leaf, Symbol)]
        residuals = [kept[i].node for i in traced]
        saved, symbols = standing_in([kept[i] for i in traced])
        for i, symbol in zip(traced, symbols, strict=True):
            kept[i] = symbol
        cotangents, cotangent = standing_in(map_leaves(lambda x: wrap(node_of(x)), value))
        returned = bwd(*fixed.values(), unflatten(kept_structure, kept), cotangent)
        if not isinstance(returned, tuple | list) or len(returned) != len(primals):
            raise TypeError(
                f"the backward rule of a custom_vjp must return a tuple of {len(primals)} gradients"
            )
        gradients = _shaped_like(primals, tuple(returned), "the backward rule's result")

        signatures = inputs, inputs, [*saved, *cotangents, *inputs]
        results = outputs, [*again, *residuals], gradients
        graphs, captured = p.enclose(signatures, results, since)
        nodes = custom_call.results([*operands, *captured], *graphs, len(operands))
        return unflatten(flatten(value)[1], list(map(wrap, nodes)))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle by name if this has taken the function's place in its module."""
        name = getattr(self, "__qualname__", "")
        module = sys.modules.get(self.__module__)
        found = functools.reduce(lambda x, part: getattr(x, part, None), name.split("."), module)
        return name if found is self else super().__reduce_ex__(protocol)  # type: ignore[comparison-overlap]


def _shaped_like(tree: Any, other: Any, name: str) -> list[Node]:
    """Return the leaves of `other` in the specs of those of `tree`. None stands for zeros."""
    nodes = []
    for like, (path, leaf) in zip(
        flatten(tree)[0], match(tree, other, name, prefix=True), strict=True
    ):
        like = node_of(like)
        nodes.append(p.full(like.shape, 0, like) if leaf is None else node_of(leaf, like.dtype))
        if nodes[-1].shape != like.shape:
            raise ValueError(f"{path} has shape {nodes[-1].shape}, but should have {like.shape}")
    return nodes


def _without_derivative(value: Any) -> Any:
    return map_leaves(lambda leaf: wrap(last_order(node_of(leaf))), value)
