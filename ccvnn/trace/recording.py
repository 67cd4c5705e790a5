"""Run a function on symbols, and keep everything that is needed to repeat it."""

import contextlib
import pickle
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ccvnn import primitives as p
from ccvnn.graph import Graph, Node, Spec, collector, postorder
from ccvnn.trace._guards import Guards
from ccvnn.trace.batches import Batch
from ccvnn.trace.captures import Captures
from ccvnn.trace.context import Trace, begin_operation
from ccvnn.trace.labelled import without_labels
from ccvnn.trace.random import HOW_TO_DRAW, Draw, TracedGenerator
from ccvnn.trace.symbol import ZeroAxesSymbol, argument, lift
from ccvnn.trace.tree import fixed_values, flatten, unflatten
from ccvnn.trace.user_code import NeedsValueError
from ccvnn.trace.variable import Variable
from ccvnn.trace.watcher import Watcher


class Argument(NamedTuple):
    """What a trace knows of one leaf of the arguments. A random generator has None instead."""

    spec: Spec
    weak: bool = False
    truth: bool | None = None  # of a Python bool, which the function receives as it is
    is_array: bool = False  # even if it has no axes

    def stand_in(self, node: Node) -> Any:
        """Return what the function receives for the input that holds this argument."""
        if self.truth is not None:
            return self.truth
        if self.is_array and not node.shape:
            return ZeroAxesSymbol(node)
        return argument(node, weak=self.weak)


@dataclass(slots=True, eq=False)
class Recording:
    """A traced function.

    The graph takes the array arguments, then the draws, then the variables. It gives the leaves of
    the result, then new values for the inputs listed in `updates`.
    """

    graph: Graph
    structure: tuple[Any, ...]
    weak: list[int]  # the results that are Python numbers
    draws: list[Draw]
    variables: list[Variable]
    updates: list[int]
    guards: Guards
    batches: list[Batch]  # which must fit, or the trace does not apply to the call
    copies: list[Any]  # see Trace.copies
    doubt: str | None  # why it must be traced again at each call, if it must
    is_on_trial: bool  # the next call traces again, to see if that changes what the guards check

    def is_current(self) -> bool:
        """Say whether the function would surely leave the same trace now."""
        return not (self.doubt or self.is_on_trial) and self.guards.hold()


class _Attempt(NamedTuple):
    recording: Recording
    generators: list[Any]  # that the function captured
    may_vary_in_body: bool  # in a loop, say, whose body is traced once but runs many times


def record(
    function: Callable[..., Any],
    structure: tuple[Any, ...],
    arguments: Sequence[Argument | None],
    previous: Recording | None = None,
    moves_batches: bool = False,
) -> Recording:
    """Trace a function on the ``(args, kwargs)`` that have this structure and these leaves.

    What a function captures is only known after a trace, so it takes a second to see it move. Where
    it can, that waits for the next call, which passes the first as `previous`. A function that uses
    up its state then runs once for each call, as in Python.
    """

    def attempt(generators: list[Any], previous: Recording | None) -> _Attempt:
        witness = previous.guards if previous and previous.guards.hold() else None
        before = _states(generators)
        made = _record_once(function, structure, arguments, moves_batches)
        if _states(generators) != before:
            raise _frozen_draws()
        if witness is not None and made.recording.is_on_trial:
            made.recording.is_on_trial = False
            if changed := witness.changed():
                made.recording.doubt = f"it changes `{changed}`, which it also reads"
        return made

    first = attempt(_global_generators(), previous)
    if not first.generators and not first.may_vary_in_body:
        return first.recording
    second = attempt(_global_generators() + first.generators, first.recording).recording
    is_stateful = first.may_vary_in_body or first.recording.is_on_trial
    if is_stateful and not are_alike(first.recording.graph, second.graph):
        raise TypeError(
            "the function changes a value that it captured and also uses, or reads one that keeps "
            "changing, so it cannot be traced once for all the steps of a loop, a branch or a "
            "vmap, nor beside a captured generator. Take the value as an argument"
        )
    return second


def _frozen_draws() -> TypeError:
    return TypeError(
        "the function draws random numbers that would be frozen into the compiled code. "
        + HOW_TO_DRAW
    )


def are_alike(first: Graph, second: Graph) -> bool:
    """Say whether two graphs apply the same ops to the same constants, from the same lines."""
    return _outline(first) == _outline(second)


def _outline(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_outline, value))
    if not isinstance(value, Graph):
        return value
    numbers = {node: i for i, node in enumerate(value.inputs)}
    outline: list[Any] = [node.spec for node in value.inputs]
    for node in postorder(value.outputs, cuts=numbers):
        numbers[node] = len(numbers)
        params = None if node.op in (p.alias, p.recall) else _outline(node.params)  # serial numbers
        outline.append((node.op, node.spec, node.source, params, [numbers[x] for x in node.inputs]))
    return outline, [numbers[node] for node in value.outputs]


def _record_once(
    function: Callable[..., Any],
    structure: tuple[Any, ...],
    arguments: Sequence[Argument | None],
    moves_batches: bool,
) -> _Attempt:
    inputs: list[Node] = []
    leaves: list[Any] = []
    for each in arguments:
        if each is None:
            leaves.append(TracedGenerator(len(leaves) - len(inputs)))
        else:
            inputs.append(p.placeholder(each.spec))
            leaves.append(each.stand_in(inputs[-1]))
    args, kwargs = unflatten(structure, leaves)
    passed = flatten((args, kwargs))

    with Trace() as trace:
        if moves_batches:
            pairs = enumerate(zip(inputs, filter(None, arguments), strict=True))
            trace.integers = {x: i for i, (x, each) in pairs if each.weak and x.dtype.kind == "i"}
        # The collector's callbacks and finalizers would be watched too.
        with _doubting_batches(trace), collector.paused(), Watcher(trace) as watcher:
            results, result_structure = flatten(without_labels(function(*args, **kwargs)))
        _check_unchanged(flatten((args, kwargs)), passed)
        _check_returnable(result_structure)
        begin_operation()
        symbols = [lift(result) for result in results]
        outputs = [symbol.node for symbol in symbols] + list(trace.writes.values())

    inputs += [draw.node for draw in trace.draws]
    positions = {variable: i for i, variable in enumerate(trace.reads, len(inputs))}
    inputs += trace.reads.values()
    if not {node for node in postorder(outputs) if node.op is p.placeholder} <= set(inputs):
        raise TypeError(
            "the function uses a traced value that was stored by another call, or by a function "
            "under vmap. Return such values instead of storing them"
        )

    ran = list(watcher.ran.values())
    # This is where the system's entropy comes from, as in default_rng() without a seed.
    if any(code.co_qualname.startswith("SystemRandom.") for code, _ in ran):
        raise _frozen_draws()
    roots = [function, *fixed_values(structure), *trace.watched.values()]
    captures = Captures(roots, ran, watcher.mutated)
    recording = Recording(
        Graph(tuple(inputs), tuple(outputs)),
        result_structure,
        [i for i, symbol in enumerate(symbols) if symbol.weak],
        trace.draws,
        list(trace.reads),
        [positions[variable] for variable in trace.writes],
        captures.guards,
        trace.batches,
        trace.copies,
        doubt=captures.doubt or watcher.doubt(),
        is_on_trial=captures.may_keep_state,
    )
    may_vary = watcher.unknown_in_body or (trace.has_bodies and captures.may_keep_state)
    return _Attempt(recording, captures.generators, may_vary)


@contextlib.contextmanager
def _doubting_batches(trace: Trace) -> Iterator[None]:
    """Ask for the integers' values after an error, which a batch's length may have caused."""
    try:
        yield
    except Exception as error:
        if trace.batches:
            raise NeedsValueError("the length of a slice depends on an integer") from error
        raise


def _check_unchanged(now: tuple[list[Any], Any], then: tuple[list[Any], Any]) -> None:
    if now[1] != then[1] or any(a is not b for a, b in zip(now[0], then[0], strict=True)):
        raise ValueError(
            "a traced function cannot change a list, dict or dataclass that it was passed, because "
            "the caller's would not change. Build a new one and return it"
        )


def _check_returnable(structure: tuple[Any, ...]) -> None:
    for value in fixed_values(structure):
        if not isinstance(value, str | bytes | type | None):
            raise TypeError(
                f"a compiled function cannot return a {type(value).__name__}. It can return "
                "arrays, numbers, strings and None, in lists, tuples, dicts and dataclasses"
            )


def _global_generators() -> list[Any]:
    return [module for name in ("random", "numpy.random") if (module := sys.modules.get(name))]


def _states(generators: list[Any]) -> bytes:
    def state(generator: Any) -> Any:
        if isinstance(generator, random.SystemRandom):
            return None
        getter = getattr(generator, "getstate", None) or getattr(generator, "get_state", None)
        return getter() if getter else getattr(generator, "bit_generator", generator).state

    return pickle.dumps([state(generator) for generator in generators])
