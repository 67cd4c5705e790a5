"""scan and while_loop."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ccvnn import primitives as p
from ccvnn.graph import Dim, Node
from ccvnn.primitives import OpenLoop
from ccvnn.trace import Symbol, argument, begin_operation, lift, wrap
from ccvnn.trace.tree import flatten, match, unflatten
from ccvnn.transforms.compiled import check_callable, transformed
from ccvnn.transforms.control import loop_rules  # noqa: F401
from ccvnn.transforms.control.branching import truth
from ccvnn.transforms.control.scope import Scope, agreed, leaves_like, read_only


def _run(
    name: str,
    length: int | None,
    reverse: bool,
    state: Any,
    step: Callable[[OpenLoop, Any], tuple[Any, Any]],
) -> tuple[Any, Any]:
    """Trace a loop. `step` takes it and the state, and returns the next state and what to stack."""
    leaves, structure = flatten(read_only(state))
    undo = begin_operation().undo
    mark = len(undo)
    # A Python number takes on the dtype that a step gives it, so that may need a second trace.
    while True:
        loop, scope = OpenLoop(length, reverse), Scope()
        old = [argument(loop.carry(x.node), weak=x.weak) for x in leaves]
        state, stepped = scope.call(step, loop, unflatten(structure, old))
        pairs = _settled(unflatten(structure, leaves), state, name)
        is_final = all(
            (a.dtype, a.weak) == (x.dtype, x.weak) for x, (a, _) in zip(leaves, pairs, strict=True)
        )
        leaves = [first for first, _ in pairs]
        if is_final:
            break
        while len(undo) > mark:
            undo.pop()()

    written = list(scope.writes)
    loop.first += [variable.read().node for variable in written]
    loop.old += [scope.reads[variable] for variable in written]
    ys, ys_structure = flatten(stepped)
    outputs = [*(x.node for _, x in pairs), *scope.writes.values(), *(y.node for y in ys)]
    outputs = scope.bound(outputs, written)
    loop.new, loop.stepped = outputs[: len(loop.old)], outputs[len(loop.old) :]
    last, stacked, _ = loop.close()
    for variable, node in zip(written, last[len(leaves) :], strict=True):
        variable.write(wrap(node))
    state = [wrap(node, weak=x.weak) for x, node in zip(leaves, last, strict=False)]
    return unflatten(structure, state), unflatten(ys_structure, list(map(wrap, stacked)))


def _settled(state: Any, new: Any, name: str) -> list[list[Symbol]]:
    """Return each leaf of the state and its next value, in the dtype that they agree on."""
    pairs = []
    for before, (path, after) in zip(flatten(state)[0], leaves_like(state, new, name), strict=True):
        if (pair := agreed([before, after])) is None:
            raise ValueError(
                f"{path} enters as {before.node.spec} but the body returns {after.node.spec}. "
                "Loop state must keep its shape and dtype"
            )
        pairs.append(pair)
    return pairs


@dataclass(frozen=True)
class Scan:
    """A function of the state and the sequences."""

    body: Callable[..., Any]
    length: Any
    reverse: bool

    def __call__(self, state: Any, xs: Any) -> tuple[Any, Any]:
        begin_operation()
        leaves, structure = flatten(xs)
        sequences = [lift(leaf).node for leaf in leaves]
        lengths = {} if self.length is None else {self.length: "length"}
        for (path, _), node in zip(match(xs, xs, "xs"), sequences, strict=True):
            if not node.shape:
                raise ValueError(
                    f"scan: {path} has no axis to step along. A list is a container of sequences; "
                    "make one sequence of it with np.array"
                )
            lengths.setdefault(node.shape[0], path)
        if len(lengths) != 1:
            found = ", ".join(f"{n} for {path}" for n, path in lengths.items()) or "none"
            raise ValueError(f"scan needs one length, from xs or from `length`, but has {found}")

        def step(loop: OpenLoop, state: Any) -> Any:
            pair = self.body(
                state, unflatten(structure, [argument(loop.slice(x)) for x in sequences])
            )
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise TypeError("scan: the body must return (state, y), where y may be None")
            return pair

        return _run("scan: state", next(iter(lengths)), self.reverse, state, step)


def scan(
    body: Callable[[Any, Any], tuple[Any, Any]],
    state: Any,
    xs: Any = None,
    length: int | None = None,
    *,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run ``state, y = body(state, x)`` for each `x` in `xs`, and stack the values of `y`.

    The body is traced and compiled once, however many steps there are.

    Parameters
    ----------
    body : callable
        It may use any value that is in scope, and may return None for `y`.
    state : array or nested container
        Keeps its shapes and dtypes. A Python number takes the dtype that the body gives it.
    xs : array or nested container, optional
        Stepped through along the first axis.
    length : int, optional
        The number of steps, which is needed only without `xs`.
    reverse : bool
        Go from the last `x` to the first. Each `y` still stands where its `x` does.

    Returns
    -------
    state, ys

    Examples
    --------
    >>> import numpy as np, ccvnn
    >>> ccvnn.scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (array(6.), array([0., 1., 3.]))
    """
    check_callable(body, "scan")
    if (
        length is not None
        and not isinstance(length, Dim)
        and (length := operator.index(length)) < 0
    ):
        raise ValueError(f"scan: length must not be negative, but is {length}")
    return transformed(Scan(body, length, bool(reverse)))(state, xs)


@dataclass(frozen=True)
class While:
    """A function of the state, and of the most steps to allow."""

    keep_going: Callable[..., Any]
    body: Callable[..., Any]

    def __call__(self, state: Any, max_steps: Any) -> Any:
        begin_operation()
        limit = None if max_steps is None else lift(max_steps).node
        if limit and (limit.shape or limit.dtype.kind not in "iu"):
            raise TypeError(f"while_loop: max_steps must be an integer, but is {limit.spec}")

        def goes_on(state: Any, left: Node) -> Node:
            go = truth(self.keep_going(state), "while_loop: keep_going's result")
            if limit is None:
                return go
            message = "while_loop: the loop has taken max_steps steps, and has not ended"
            return go & p.ensure(p.less_equal(go, left > 0), RuntimeError, message)

        def step(loop: OpenLoop, carried: Any) -> Any:
            left, state = carried[1].node - 1, read_only(self.body(carried[2]))
            # Check it now, so that a fault in the body does not show as one in keep_going.
            _settled(carried[2], state, "while_loop: state")
            return (wrap(goes_on(state, left)), wrap(left), state), None

        left = p.cast(limit, "int64") if limit else p.constant(0, "int64")
        first = wrap(goes_on(read_only(state), left)), wrap(left), state
        return _run("while_loop: state", None, False, first, step)[0][2]


def while_loop(
    keep_going: Callable[[Any], Any],
    body: Callable[[Any], Any],
    state: Any,
    max_steps: int | None = None,
) -> Any:
    """Run ``state = body(state)`` for as long as ``keep_going(state)``, and return the state.

    Both modes of differentiation work. Reverse mode keeps what it needs of each step, so its memory
    grows with the steps that are taken.

    Parameters
    ----------
    keep_going : callable
        Returns one value. Under `vmap` each example stops when its own is false.
    body : callable
        Like `keep_going`, it may use any value that is in scope.
    state : array or nested container
        Keeps its shapes and dtypes. A Python number takes the dtype that the body gives it.
    max_steps : int, optional
        A loop that would go on after this many steps raises RuntimeError. Without a limit, only
        Ctrl-C stops an endless loop.

    Examples
    --------
    >>> import ccvnn
    >>> power = lambda x: ccvnn.while_loop(lambda x: x < 10, lambda x: x * x, x)
    >>> ccvnn.value_and_grad(power)(1.5)
    (array(25.62890625), array(136.6875))
    """
    check_callable(keep_going, "while_loop")
    check_callable(body, "while_loop")
    return transformed(While(keep_going, body))(state, max_steps)
