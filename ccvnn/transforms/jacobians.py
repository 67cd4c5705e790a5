"""Whole matrices of derivatives: a derivative in one direction, mapped over all directions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.graph import Node, postorder
from ccvnn.transforms.compiled import Transformed, transformed
from ccvnn.transforms.custom import custom_call
from ccvnn.transforms.derivatives import Derivative


@dataclass(frozen=True)
class Jacobian(Derivative):
    """The derivative of each result by each argument."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        traced = self.linearize(args, kwargs)
        section = traced.section
        inputs, outputs = section.inputs, section.outputs
        for y in outputs:
            if y.dtype.kind != "f":
                raise TypeError(f"jacobian needs floating-point results, but one is {y.spec}")
        # A custom rule is for reverse mode, and need not even be linear.
        since = min((x.serial for x in inputs), default=0)
        is_custom = any(node.op is custom_call for node in postorder(outputs, since))
        if _count(inputs) <= _count(outputs) and not is_custom:
            columns = [_each_direction(section.push, inputs, i) for i in range(len(inputs))]
            blocks = [
                [p.move_axis(column[j], 0, y.ndim) for column in columns]
                for j, y in enumerate(outputs)
            ]
        else:
            blocks = [_each_direction(section.pull, outputs, j) for j in range(len(outputs))]

        def by_primal(y: Node, row: list[Node]) -> Any:
            pairs = zip(inputs, row, strict=True)
            shaped = [p.reshape(block, y.shape + x.shape) for x, block in pairs]
            dtypes = [np.promote_types(x.dtype, y.dtype) for x in inputs]
            return self.chosen(traced.like_primals(list(map(p.cast, shaped, dtypes))))

        result = traced.like_value(list(map(by_primal, outputs, blocks)))
        return (result, traced.aux) if self.has_aux else result


def _count(nodes: Sequence[Node]) -> int:
    # A length that is not known yet is likely to be a batch's.
    return sum(math.prod(n if isinstance(n, int) else 256 for n in x.shape) for x in nodes)


def _each_direction(
    linear: Callable[[list[Node | None]], list[Node]], nodes: Sequence[Node], i: int
) -> list[Node]:
    """Apply a linear map to each unit vector of one of its arguments, along a new first axis."""
    x, places = nodes[i], p.iota(nodes[i].size)
    units = p.cast(p.equal(p.reshape(places, (x.size, 1)), places), x.dtype)
    direction = p.placeholder(x.spec)
    results = linear([direction if j == i else None for j in range(len(nodes))])
    return p.batch(results, {direction: p.reshape(units, (x.size, *x.shape))}, x.size)


def jacobian(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Transformed:
    """Return the derivative of every element of a function's result by every one of an argument.

    The result has the shape of the value followed by that of the argument; for containers, it is
    the value's container of the argument's containers. It takes forward or reverse mode, whichever
    has fewer directions to go through. `argnums` and `has_aux` are as for `grad`.

    Examples
    --------
    >>> import numpy as np, ccvnn
    >>> ccvnn.jacobian(lambda p: np.array([p[0] * p[1], p[1]]))(np.array([2.0, 3.0]))
    array([[3., 2.],
           [0., 1.]])
    """
    return transformed(Jacobian(function, argnums, has_aux))  # type: ignore[arg-type]


def hessian(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Transformed:
    """Return the second derivatives: the `jacobian` of the `jacobian`.

    Examples
    --------
    >>> import numpy as np, ccvnn
    >>> ccvnn.hessian(lambda p: p[0] ** 2 * p[1])(np.array([2.0, 3.0]))
    array([[6., 4.],
           [4., 0.]])
    """
    return jacobian(Jacobian(function, argnums, has_aux), argnums, has_aux)  # type: ignore[arg-type]
