"""Trace a function or a model on specs, some of whose axes are free, for writing to a file."""

import bisect
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccvnn.exchange import columns
from ccvnn.graph import Dim, Graph, Node, Spec, graphs_in, postorder
from ccvnn.graph.dim import WAY_OUT, is_surely_natural
from ccvnn.primitives import Multiple
from ccvnn.trace import Argument, Recording, begin_operation, is_weak, located_errors, record
from ccvnn.trace.symbol import as_array, checked_dtype
from ccvnn.trace.tree import fixed_values, flatten

LARGEST_MINIMUM = 2**16  # that a function may need of a free axis
_REFUSALS = TypeError, ValueError, IndexError

Place = tuple[int, int]  # a leaf of the arguments, and an axis of it


class Traced(NamedTuple):
    """A graph that takes the leaves of the arguments and then the weights.

    A free axis of an input is a plain named `Dim`, and `least` has the smallest size of each name
    that the graph holds for. Arrays that the function captured are constants in the graph.
    """

    graph: Graph
    weights: dict[str, NDArray[Any]]  # live arrays, under the ids that their model gives them
    least: dict[str, int]
    arguments: tuple[Any, ...]  # the structure of the tuple of arguments
    results: tuple[Any, ...]
    weak: list[int]  # the results that are Python numbers
    columns: columns.Names  # that a data frame must have, for some leaves of the arguments


@dataclass(slots=True)
class _Leaf:
    """A spec that flattening leaves whole."""

    shape: tuple[Any, ...]
    dtype: np.dtype[Any]
    weak: bool = False
    __array_ufunc__ = None


def trace_on_specs(function: Callable[..., Any], specs: Sequence[Any]) -> Traced:
    """Trace a function, or a model in test mode.

    `specs` has a `Spec`, an example, or a container of those for each argument. An axis given as
    None or as a name is free. Each None is a length of its own, unless the function needs it to
    equal others.
    """
    if not callable(function):
        raise TypeError(f"expected a function or a model, not a {type(function).__name__}")
    if getattr(function, "built", True) is False:
        raise ValueError(f"{function!r} has no parameters yet: build, fit or load it first")
    if isinstance(specs, Spec) or not isinstance(specs, list | tuple):
        raise TypeError(f"expected a list with a Spec for each argument, not {specs!r:.80}")
    leaves, structure = flatten((_with_leaves(tuple(specs)), {}))
    models: list[Any] = []

    def noting_models(*args: Any) -> Any:
        begin_operation().is_exported = True
        try:
            result = function(*args)
        except TypeError as error:
            # NumPy words this itself, having swallowed what the Dim told it.
            if str(error).startswith("expected a sequence of integers"):
                error.args = (f"{error}. {WAY_OUT}",)
            raise
        models[:] = begin_operation().watched.values()
        return result

    def attempt(names: dict[Place, str], least: dict[str, int]) -> Recording:
        lengths = {place: Dim.named(name, least[name]) for place, name in names.items()}
        shapes = [
            tuple(lengths.get((i, axis), n) for axis, n in enumerate(leaf.shape))
            for i, leaf in enumerate(leaves)
        ]
        pairs = zip(shapes, leaves, strict=True)
        recording = record(
            noting_models, structure, [Argument(Spec(s, x.dtype), x.weak) for s, x in pairs]
        )
        for n in {n for node in every_node(recording.graph) for n in node.shape} if names else ():
            if not is_surely_natural(n):
                raise ValueError(f"the length {n} of an axis may be negative")
        return recording

    with located_errors(), columns.noting() as expected:
        recording, least = _most_general(attempt, leaves)
    if recording.updates:
        raise ValueError(
            "the function changes a model's state, but a file's weights are read-only. Call the "
            "model in test mode"
        )
    inputs, outputs = recording.graph.inputs, recording.graph.outputs
    used, first = set(postorder(outputs)), len(leaves)
    read = {
        x: v.array for x, v in zip(inputs[first:], recording.variables, strict=True) if x in used
    }
    return Traced(
        Graph((*inputs[:first], *read), outputs),
        _named(list(read.values()), models),
        least,
        flatten(_with_leaves(tuple(specs)))[1],
        recording.structure,
        recording.weak,
        columns.of_inputs(expected, inputs[:first]),
    )


def every_node(graph: Graph, *, rules: bool = True) -> Iterator[Node]:
    """Yield the nodes of a graph and of those within it, with or without custom derivatives'."""
    for node in postorder(graph.outputs):
        yield node
        if isinstance(node.op, Multiple):
            for inner in graphs_in((not rules and node.op.body(node)) or node.params):
                yield from every_node(inner, rules=rules)


def _with_leaves(specs: Any) -> Any:
    if isinstance(specs, Spec):
        if not isinstance(specs.shape, list | tuple):
            raise TypeError(f"a Spec's shape is a tuple, such as (None, 4), not {specs.shape!r}")
        return _Leaf(tuple(map(_length, specs.shape)), checked_dtype(specs.dtype))
    if isinstance(specs, dict):
        return {key: _with_leaves(value) for key, value in specs.items()}
    if isinstance(specs, list | tuple):
        items = map(_with_leaves, specs)
        return type(specs)(*items) if hasattr(specs, "_fields") else type(specs)(items)
    if hasattr(type(specs), "__dataclass_fields__"):
        twin = object.__new__(type(specs))
        for name in specs.__dataclass_fields__:
            object.__setattr__(twin, name, _with_leaves(getattr(specs, name)))
        return twin
    if fixed_values(flatten(specs)[1]) or (example := as_array(specs)).dtype == object:
        raise TypeError(f"expected a Spec, an array or a number, not {specs!r:.80}")
    return _Leaf(example.shape, example.dtype, is_weak(specs))


def _length(n: Any) -> Any:
    if n is None or (isinstance(n, str) and n.isidentifier()):
        return n
    if isinstance(n, int | np.integer) and n >= 0:
        return operator.index(n)
    raise ValueError(f"an axis of a Spec is a size, None or a name such as 'batch', not {n!r}")


def _most_general(
    attempt: Callable[[dict[Place, str], dict[str, int]], Recording], leaves: list[_Leaf]
) -> tuple[Recording, dict[str, int]]:
    """Trace under the weakest assumptions about the free axes that let the function through.

    A trace that succeeds holds for all the sizes assumed. So start from the strongest, that the
    axes are long and agree, and drop what is not needed.
    """
    axes = {(i, axis): n for i, x in enumerate(leaves) for axis, n in enumerate(x.shape)}
    unused = _unused_names(set(axes.values()))
    own = {place: n or next(unused) for place, n in axes.items() if not isinstance(n, int)}
    least = dict.fromkeys(own.values(), 0)

    def passes(names: dict[Place, str], least: dict[str, int]) -> Recording | None:
        try:
            return attempt(names, least)
        except _REFUSALS:
            return None

    if recording := passes(own, least) if own else attempt(own, least):
        return recording, least
    least = dict.fromkeys(least, LARGEST_MINIMUM)

    def naming(groups: dict[Place, int]) -> dict[Place, str]:
        leaders: dict[int, str] = {}
        return own | {at: leaders.setdefault(group, own[at]) for at, group in groups.items()}

    groups = {place: place[1] for place in own if axes[place] is None}
    if not passes(naming(groups), least):
        groups = dict.fromkeys(groups, 0)
        attempt(naming(groups), least)
    for place in list(groups):
        fewer = {at: group for at, group in groups.items() if at != place}
        if naming(fewer) == naming(groups) or passes(naming(fewer), least):
            groups = fewer
    names = naming(groups)
    for name in dict.fromkeys(names.values()):
        least[name] = _first(lambda n, name=name: bool(passes(names, least | {name: n})))  # type: ignore[misc]
    return attempt(names, least), {name: least[name] for name in names.values()}


def _first(holds: Callable[[int], bool]) -> int:
    """Return the least size for which something holds. It is usually tiny."""
    low = high = 0
    while high < LARGEST_MINIMUM and not holds(high):
        low, high = high + 1, 2 * high or 1
    return bisect.bisect_left(range(high), True, low, key=holds)


def _unused_names(taken: set[Any]) -> Iterator[str]:
    return (name for i in range(1, 2**31) if (name := f"n{i}" if i > 1 else "n") not in taken)


def _named(arrays: list[NDArray[Any]], models: list[Any]) -> dict[str, NDArray[Any]]:
    """Name each array as the first model that holds it does."""
    unnamed, names, taken = {id(x) for x in arrays}, {}, set()
    for number, model in enumerate(models):
        if unnamed and callable(getattr(model, "states", None)) and model.built:
            for key, array in (model.parameters() | model.states()).items():
                if id(array) in unnamed:
                    unnamed.remove(id(array))
                    names[id(array)] = f"{key}.{number}" if key in taken else key
                    taken.add(names[id(array)])
    return {names.get(id(x), f"variable-{i}"): x for i, x in enumerate(arrays)}
