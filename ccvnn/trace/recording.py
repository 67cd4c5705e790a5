"""Run a function on symbols, and keep everything that is needed to repeat it."""

import pickle
import random
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ccvnn import primitives as p
from ccvnn.graph import Graph, Node, Spec, postorder
from ccvnn.trace._guards import Guards, Watcher
from ccvnn.trace.captures import Captures
from ccvnn.trace.context import Trace, begin_operation
from ccvnn.trace.random import HOW_TO_DRAW, Draw, TracedGenerator
from ccvnn.trace.symbol import argument, lift
from ccvnn.trace.tree import fixed_values, flatten, unflatten
from ccvnn.trace.variable import Variable


class Argument(NamedTuple):
    """What a trace knows of one leaf of the arguments. A random generator has None instead."""

    spec: Spec
    weak: bool = False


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


def record(
    function: Callable[..., Any], structure: tuple[Any, ...], arguments: Sequence[Argument | None]
) -> Recording:
    """Trace a function on the ``(args, kwargs)`` that have this structure and these leaves."""
    generators = _global_generators()
    first, captures = _record_without_draws(function, structure, arguments, generators)
    found = _global_generators() + captures.generators
    if set(map(id, found)) <= set(map(id, generators)) and not captures.names.may_keep_state:
        return first
    # What a function captures is only known after a trace, so it takes a second to see it move.
    second, _ = _record_without_draws(function, structure, arguments, found)
    if _outline(first.graph) != _outline(second.graph):
        raise TypeError(
            "the function changes a value that it captured and also uses, but a compiled function "
            "would not change it again. Take the value as an argument, and return the new one"
        )
    return second


def _record_without_draws(
    function: Callable[..., Any],
    structure: tuple[Any, ...],
    arguments: Sequence[Argument | None],
    generators: list[Any],
) -> tuple[Recording, Captures]:
    before = _states(generators)
    recording, captures, seeded = _record_once(function, structure, arguments)
    if seeded or _states(generators) != before:
        raise TypeError(
            "the function draws random numbers that would be frozen into the compiled code. "
            + HOW_TO_DRAW
        )
    return recording, captures


def _outline(value: Any) -> Any:
    """Return what two traces have in common if they left the same ops on the same constants."""
    if isinstance(value, tuple):
        return list(map(_outline, value))
    if not isinstance(value, Graph):
        return value
    unique = p.placeholder, p.alias, p.recall
    return [
        (node.op, node.spec, node.op in unique or list(map(_outline, node.params)))
        for node in postorder(value.outputs)
    ]


def _record_once(
    function: Callable[..., Any], structure: tuple[Any, ...], arguments: Sequence[Argument | None]
) -> tuple[Recording, Captures, bool]:
    inputs: list[Node] = []
    leaves: list[Any] = []
    for each in arguments:
        if each is None:
            leaves.append(TracedGenerator(len(leaves) - len(inputs)))
        else:
            inputs.append(p.placeholder(each.spec))
            leaves.append(argument(inputs[-1], weak=each.weak))
    args, kwargs = unflatten(structure, leaves)
    passed = flatten((args, kwargs))

    with Trace() as trace:
        with Watcher() as watcher:
            results, result_structure = flatten(function(*args, **kwargs))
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
    captures = Captures([function, *fixed_values(structure), *trace.watched.values()], ran)
    recording = Recording(
        Graph(tuple(inputs), tuple(outputs)),
        result_structure,
        [i for i, symbol in enumerate(symbols) if symbol.weak],
        trace.draws,
        list(trace.reads),
        [positions[variable] for variable in trace.writes],
        captures.guards,
    )
    # This is where the system's entropy comes from, as in default_rng() without a seed.
    seeded = any(code.co_qualname.startswith("SystemRandom.") for code, _ in ran)
    return recording, captures, seeded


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
