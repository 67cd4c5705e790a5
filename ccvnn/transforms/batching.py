"""Mapping a function over an axis, by giving every op in its graph that axis."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from ccvnn import primitives as p
from ccvnn.graph import Node, Spec
from ccvnn.trace import argument, begin_operation, lift, node_of, wrap
from ccvnn.trace.tree import flatten, match, unflatten
from ccvnn.transforms.compiled import Transformed, check_callable, transformed


@dataclass(frozen=True)
class Vmap:
    """A function, mapped over an axis of its arguments."""

    function: Callable[..., Any]
    in_axes: Any
    out_axes: Any
    axis_size: int | None

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return self.function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        trace = begin_operation()
        leaves, structure = flatten((args, kwargs))
        axes = match(args, self.in_axes, "in_axes", prefix=True)
        axes += match(kwargs, 0, "the keyword arguments", prefix=True)
        stacks, sizes = {}, {} if self.axis_size is None else {self.axis_size: "axis_size"}
        for i, (path, axis) in enumerate(axes):
            if axis is not None:
                node = node_of(leaves[i])
                stack = p.move_axis(node, _checked(axis, node.ndim, path, node), 0)
                example = p.placeholder(Spec(stack.shape[1:], stack.dtype))
                stacks[example], leaves[i] = stack, argument(example)
                sizes.setdefault(stack.shape[0], path)
        if len(sizes) != 1:
            found = ", ".join(f"{n} for {path}" for n, path in sizes.items()) or "none"
            raise ValueError(f"vmap needs mapped axes of one size, but has {found}")

        trace.stacks |= stacks
        args, kwargs = unflatten(structure, leaves)
        refusal = trace.refuses_draws
        trace.refuses_draws = (
            "a draw under vmap would give every example the same numbers. Draw for the whole "
            "batch outside, and map over the result"
        )
        try:
            result = self.function(*args, **kwargs)
        finally:
            trace.refuses_draws = refusal
        written = p.batch_where_needed(list(trace.writes.values()), stacks)
        if any(x.ndim > old.ndim for x, old in zip(written, trace.writes.values(), strict=True)):
            raise TypeError("a function under vmap cannot update a model's state for each example")
        trace.writes.update(zip(trace.writes, written, strict=True))
        return self._stacked(result, stacks, *sizes)

    def _stacked(self, result: Any, stacks: dict[Node, Node], size: int) -> Any:
        begin_operation()
        leaves, structure = flatten(result)
        nodes = [lift(leaf).node for leaf in leaves]
        axes = match(result, self.out_axes, "out_axes", prefix=True)
        for i, stack in enumerate(p.batch_where_needed(nodes, stacks)):
            path, axis = axes[i]
            if axis is not None:
                stack = p.broadcast(stack, (size, *nodes[i].shape))
                leaves[i] = wrap(p.move_axis(stack, 0, _checked(axis, stack.ndim, path, stack)))
            elif stack.ndim > nodes[i].ndim:
                raise ValueError(f"{path} is None, but that result differs between the examples")
            elif stack is not nodes[i]:
                leaves[i] = wrap(stack)
        return unflatten(structure, leaves)


def _checked(axis: Any, ndim: int, path: str, node: Node) -> int:
    if not hasattr(axis, "__index__") or not -ndim <= axis < ndim:
        raise ValueError(f"vmap: {path} is {axis!r}, which is not an axis of {node.spec}")
    return normalize_axis_index(axis, ndim)


def vmap(
    function: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    *,
    axis_size: int | None = None,
) -> Transformed:
    """Return a function that applies `function` to each example of a batch, all at once.

    Parameters
    ----------
    function : callable
        Written for one example. It may not draw from a random generator.
    in_axes : int, None or a container of them
        The axis to map over: one for all the positional arguments, or a tuple with an item for
        each, which may follow the argument's nesting. None passes an argument whole. Keyword
        arguments are mapped over their first axis.
    out_axes : int, None or a container of them
        Where the axis goes in each result. None is for a result that all examples share.
    axis_size : int, optional
        The size of the batch, which is needed only if no argument is mapped.

    Examples
    --------
    >>> import numpy as np, ccvnn
    >>> ccvnn.vmap(np.dot, in_axes=(0, None))(np.eye(2), np.array([3.0, 4.0]))
    array([3., 4.])
    """
    check_callable(function, "vmap")
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes
    return transformed(Vmap(function, in_axes, out_axes, axis_size))
