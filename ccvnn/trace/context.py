"""The state of the trace in progress, which is local to a thread or an async task."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar, Token
from typing import TYPE_CHECKING, Any

from ccvnn.graph import Node, current_source
from ccvnn.trace.user_code import calling_line

if TYPE_CHECKING:
    from ccvnn.trace.batches import Batch
    from ccvnn.trace.random import Draw
    from ccvnn.trace.variable import Variable

MAX_OPERATIONS = 200_000

active_trace: ContextVar[Trace | None] = ContextVar("active_trace", default=None)


class Trace:
    """What a function touches, besides its arguments, while it runs on symbols."""

    _token: Token[Trace | None]

    def __init__(self) -> None:
        self.reads: dict[Variable, Node] = {}  # the input that stands for each variable
        self.writes: dict[Variable, Node] = {}
        self.draws: list[Draw] = []
        self.watched: dict[int, Any] = {}
        self.refuses_draws: str | None = None  # the reason, while there is one
        self.scope = 0  # the serial number at which the innermost branch or loop body began
        self.undo: list[Callable[[], object]] = []  # for what a body traced twice must count once
        self.operations = 0
        self.is_exported = False  # whether the graph is for a file, and not for this machine
        self.has_bodies = False
        self.integers: dict[Node, int] = {}  # the positions of arguments that may place a batch
        self.batches: list[Batch] = []
        self.stacks: dict[Node, Node] = {}  # what each example of a `vmap` is taken from
        self.columns: dict[Node, list[str]] = {}  # the names of those that are rows of a frame
        self.copies: list[Any] = []  # of large constants, which are shared while they are kept

    def is_in_body(self) -> bool:
        """Say whether the code being traced stands for any number of runs, or for none."""
        return bool(self.scope or self.refuses_draws)

    def watch(self, value: Any) -> None:
        """Have the function traced again if this object's attributes change."""
        self.watched[id(value)] = value

    def __enter__(self) -> Trace:
        self._token = active_trace.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        active_trace.reset(self._token)


def begin_operation() -> Trace:
    """Note that the user's current line is about to add to the graph."""
    trace = active_trace.get()
    if trace is None:
        raise TypeError(
            "this value was traced in a call that has ended. Return it from the compiled "
            "function instead of storing it"
        )
    trace.operations += 1
    if trace.operations > MAX_OPERATIONS:
        raise ValueError(
            f"the trace has passed {MAX_OPERATIONS:,} operations. A Python loop is unrolled: "
            "use whole-array operations, vmap or scan"
        )
    if not trace.has_bodies:
        trace.has_bodies = trace.is_in_body()
    current_source.set(calling_line())
    return trace
