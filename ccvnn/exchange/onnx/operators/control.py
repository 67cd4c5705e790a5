"""Branches and loops.

They become ours, unless shapes depend on the path taken. Then the path is followed while tracing,
and whichever inputs choose it are static.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ccvnn.exchange.onnx.operators.table import operator
from ccvnn.exchange.onnx.values import DecidesShapeError, is_known, is_sizes, known, only
from ccvnn.trace import Symbol, begin_operation, lift
from ccvnn.trace.tree import flatten, map_leaves
from ccvnn.transforms import cond, scan, while_loop


class _MayStopError(ValueError):
    """A loop cannot be shown to take all its steps."""


def _lifted(values: Any) -> Any:
    return map_leaves(lift, list(values))


@operator("If", raw=True)
def if_(condition: Any, *, then_branch: Any, else_branch: Any) -> tuple[Any, ...]:
    if not is_known(condition):
        try:
            return tuple(
                cond(condition, lambda: _lifted(then_branch()), lambda: _lifted(else_branch()))
            )
        except DecidesShapeError:
            raise
        except (TypeError, ValueError):
            pass  # the branches differ in shape, or one does not fit these inputs
    return tuple((then_branch if only(known(condition)) else else_branch)())


class _Loop:
    """The three ways to run a loop. Each returns the last state and then the stacked outputs."""

    def __init__(self, body: Any, limit: Any, go: Any, state: Sequence[Any]) -> None:
        if limit is None and go is None:
            raise ValueError("it has neither a count nor a condition, so it never ends")
        self.body, self.state, self.heeds = body, list(state), go is not None
        self.limit = None if limit is None else limit.reshape(())
        self.go = np.array(True) if go is None else go.reshape(())
        self.stacks = len(body.block.outputs) > 1 + len(state)
        self.varying: set[Any] = set()  # the nodes that stood for a step's inputs

    def step(self, i: Any, state: list[Any]) -> tuple[Any, list[Any], list[Any]]:
        """Return whether to go on, the next state, and what to stack."""
        go, *results = self.body(i, np.array(True), *state)
        go = go.reshape(()) if self.heeds else np.array(True)
        return go, results[: len(state)], results[len(state) :]

    def _traced_step(self, i: Symbol, state: list[Any]) -> tuple[Any, list[Any], list[Any]]:
        self.varying |= {x.node for x in flatten([i, state])[0]}
        go, state, stacked = self.step(i, state)
        return go, _lifted(state), _lifted(stacked)

    def counted(self) -> list[Any]:
        """Scan, if the number of steps is known."""

        def step(carried: Any, _: None) -> Any:
            go, state, stacked = self._traced_step(*carried)
            if not (is_known(go) and known(go)):
                raise _MayStopError
            return (carried[0] + 1, state), stacked

        if self.limit is None:
            raise _MayStopError
        count = only(known(self.limit)) if known(self.go) else 0
        length = count if is_sizes(self.limit) else max(count, 0)
        (_, state), stacked = scan(step, (np.int64(0), _lifted(self.state)), length=length)
        return [*state, *stacked]

    def conditional(self) -> list[Any]:
        """Go on until the condition fails. Nothing is stacked."""

        def goes_on(carried: Any) -> Any:
            i, go, _ = carried
            return go if self.limit is None else go & (i < lift(self.limit))

        def step(carried: Any) -> Any:
            go, state, _ = self._traced_step(carried[0], carried[2])
            return carried[0] + 1, lift(go), state

        return while_loop(goes_on, step, (np.int64(0), lift(self.go), _lifted(self.state)))[2]

    def unrolled(self) -> list[Any]:
        """Trace each step."""
        go, state = self.go, self.state
        steps: list[list[Any]] = []
        while known(go) and (self.limit is None or len(steps) < only(known(self.limit))):
            begin_operation()  # so that an endless loop meets the limit on operations
            go, state, stacked = self.step(np.array(len(steps)), state)
            steps.append(stacked)
        if not steps and self.stacks:
            return [*state, *[np.stack([x])[:0] for x in self.step(np.array(0), state)[2]]]
        return [*state, *[np.stack(column) for column in zip(*steps, strict=True)]]

    def compiled(self) -> list[Any]:
        """Trace one step for all."""
        if self.stacks:
            return self.counted()
        if is_known(self.limit) and is_known(self.go):
            try:
                return self.counted()
            except _MayStopError:
                pass
        return self.conditional()


@operator("Loop", raw=True)
def loop(limit: Any = None, go: Any = None, *state: Any, body: Any) -> tuple[Any, ...]:
    ways = _Loop(body, limit, go, state)
    try:
        return tuple(ways.compiled())
    except DecidesShapeError as error:
        if ways.varying.isdisjoint(error.sources):
            raise
    except (TypeError, ValueError):
        pass  # the state changes its shape, or the number of steps decides one
    return tuple(ways.unrolled())


def _in_order(x: Any, backwards: int) -> Any:
    return np.flip(x, 0) if backwards else x


@operator("Scan")
def scan_(
    *inputs: Any,
    body: Any,
    num_scan_inputs: int,
    scan_input_axes: Any = None,
    scan_input_directions: Any = None,
    scan_output_axes: Any = None,
    scan_output_directions: Any = None,
) -> tuple[Any, ...]:
    count = len(inputs) - num_scan_inputs

    def settings(xs: Sequence[Any], axes: Any, directions: Any) -> Any:
        return zip(xs, axes or [0] * len(xs), directions or [0] * len(xs), strict=True)

    def step(state: list[Any], slices: list[Any]) -> Any:
        results = _lifted(body(*state, *slices))
        return results[:count], results[count:]

    given = settings(inputs[count:], scan_input_axes, scan_input_directions)
    xs = [_in_order(np.moveaxis(x, axis, 0), backwards) for x, axis, backwards in given]
    state, ys = scan(step, list(inputs[:count]), xs)
    stacked = settings(ys, scan_output_axes, scan_output_directions)
    return *state, *[
        np.moveaxis(_in_order(y, backwards), 0, axis) for y, axis, backwards in stacked
    ]
