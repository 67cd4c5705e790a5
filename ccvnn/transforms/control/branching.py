"""cond and switch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.graph import Node, next_serial
from ccvnn.trace import begin_operation, lift, wrap
from ccvnn.trace.tree import flatten, unflatten
from ccvnn.transforms.compiled import check_callable, transformed
from ccvnn.transforms.control import switch_rules  # noqa: F401
from ccvnn.transforms.control.scope import Scope, agreed, leaves_like, read_only


def truth(value: Any, name: str) -> Node:
    """Return a condition as a boolean scalar."""
    if isinstance(value, tuple | list | dict) or value is None or lift(value).size != 1:
        found = type(value).__name__ if len(flatten(value)[1]) > 1 else lift(value).node.spec
        raise ValueError(f"{name} must be one value, but is {found}. Use np.any or np.all")
    return p.cast(p.reshape(lift(value).node, ()), bool)


@dataclass(frozen=True)
class Choice:
    """A function that takes an index and the operands, and runs one of some branches."""

    name: str
    branches: tuple[Callable[..., Any], ...]

    def __call__(self, selector: Any, *operands: Any) -> Any:
        begin_operation()
        index = truth(selector, "cond: pred") if self.name == "cond" else self._index(selector)
        operands = read_only(operands)
        since = next_serial()
        scopes = [Scope() for _ in self.branches]
        results = [x.call(f, *operands) for x, f in zip(scopes, self.branches, strict=True)]
        columns = self._columns(results)

        written = list(dict.fromkeys(variable for x in scopes for variable in x.writes))
        branches = []
        for i, scope in enumerate(scopes):
            updates = [scope.writes.get(each) or each.read().node for each in written]
            branches.append(scope.bound([*(column[i].node for column in columns), *updates]))
        nodes = p.branch(index, branches, since)
        for variable, node in zip(written, nodes[len(columns) :], strict=True):
            variable.write(wrap(node))
        leaves = [wrap(x, weak=like[0].weak) for like, x in zip(columns, nodes, strict=False)]
        return unflatten(flatten(results[-1])[1], leaves)

    def _index(self, selector: Any) -> Node:
        node, count = lift(selector).node, len(self.branches)
        if node.shape or node.dtype.kind not in "biu":
            raise TypeError(f"switch: the index must be one integer, but is {node.spec}")
        index = p.cast(node, np.int64)
        fits = (index >= (-count if node.dtype.kind == "i" else 0)) & (index < count)
        fits = p.ensure(fits, IndexError, f"switch: the index is out of range for {count} branches")
        return p.where(fits & (index < 0), index + count, index)

    def _columns(self, results: list[Any]) -> list[list[Any]]:
        """Return, for each leaf of the result, what each branch gives for it."""
        is_cond = self.name == "cond"
        names = ["if_false", "if_true"] if is_cond else [f"branch {i}" for i in range(len(results))]
        rows = [
            leaves_like(results[-1], result, f"{self.name}: {name}'s result")
            for name, result in zip(names, results, strict=True)
        ]
        columns = []
        for pairs in zip(*rows, strict=True):
            if (column := agreed([leaf for _, leaf in pairs])) is None:
                found = [f"{path.partition(': ')[2]} is {x.node.spec}" for path, x in pairs]
                raise ValueError(
                    f"{self.name}: {', but '.join(found)}. Branches must agree in shape and dtype"
                )
            columns.append(column)
        return columns


def cond(
    pred: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any
) -> Any:
    """Return ``if_true(*operands) if pred else if_false(*operands)``, where `pred` may be traced.

    Both functions are traced, but only the chosen one runs, and only it has a part in derivatives.

    Parameters
    ----------
    pred : scalar
        The condition. Under `vmap` it may differ between the examples.
    if_true, if_false : callable
        They return arrays of the same shapes and dtypes, in the same containers, and may use any
        value that is in scope.
    *operands
        Arrays, or nested containers of them.

    Examples
    --------
    >>> import numpy as np, ccvnn
    >>> ccvnn.grad(lambda x: ccvnn.cond(x > 0, np.sqrt, np.negative, x))(-4.0)
    array(-1.)
    """
    check_callable(if_true, "cond")
    check_callable(if_false, "cond")
    return transformed(Choice("cond", (if_false, if_true)))(pred, *operands)


def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    """Return ``branches[index](*operands)``, where `index` may be traced.

    As in Python, a negative index counts from the end, and one out of range raises IndexError.
    The rest is as for `cond`.

    Examples
    --------
    >>> import numpy as np, ccvnn
    >>> ccvnn.switch(2, [np.sin, np.cos, np.sqrt], 9.0)
    array(3.)
    """
    if not isinstance(branches, Sequence) or not branches:
        raise TypeError("switch needs a sequence of one or more functions")
    for branch in branches:
        check_callable(branch, "switch")
    return transformed(Choice("switch", tuple(branches)))(index, *operands)
