"""The names of the columns that a model was fitted on, which go wherever the model goes.

A model says what it expects while it is traced, so whatever function holds it can find out.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ccvnn import primitives as p
from ccvnn.graph import Node
from ccvnn.trace import Symbol, active_trace
from ccvnn.trace.checks import require
from ccvnn.trace.labels import library_of

Names = dict[int, list[str]]  # by the position of an input
Expected = dict[Node, list[str]]

ONNX_KEY = "ccvnn.columns"  # in a model's metadata
_expected: ContextVar[Expected | None] = ContextVar("expected_columns", default=None)


def names_in(x: Any) -> list[str]:
    """Return the names of a data frame's columns, as text. Anything else has none."""
    return [str(name) for name in getattr(x, "columns", ())]


def may_have_names(x: Any) -> bool:
    """Say whether a value is a data frame, or could be one's row."""
    return hasattr(x, "columns") or hasattr(x, "is_labelled") or library_of(x) == "pandas"


def _names_in_row(x: Any, known: list[str]) -> list[str]:
    """Return the labels of a Series that stands for a row. Mere positions are not names."""
    if not may_have_names(x) or x.shape != (len(known),) or len(known) < 2:
        return []
    if not hasattr(x, "is_labelled"):
        names = [str(name) for name in x.index]
        return names if x.index.dtype.kind not in "iu" or set(names) == set(known) else []
    labels = x._labels
    require(
        bool(labels.columns) or labels.library != "pandas" or labels.axes[0].counts,
        f"the input columns were {known} at first, but a compiled function cannot see the order of "
        "a Series' labels. Select those, and pass its .to_numpy()",
    )
    return [str(name) for name in labels.columns]


def refuse(role: str, first: list[str], given: list[str]) -> None:
    """Raise for columns that are not those of the first fit."""
    require(
        False,
        f"the {role} columns were {first} at first, but are now {given}. Select those, or pass an "
        "array to go by position",
    )


def check(known: Names, inputs: Sequence[Any]) -> None:
    """Refuse a data frame, or a row of one, that has other columns than are known for its place."""
    for i, each in enumerate(inputs):
        given = i in known and (names_in(each) or _names_in_row(each, known[i]))
        if given and given != known[i]:
            refuse("input", known[i], given)


@contextmanager
def noting() -> Iterator[Expected]:
    """Collect what the models that are traced in a block expect of the trace's inputs."""
    expected: Expected = {}
    token = _expected.set(expected)
    try:
        yield expected
    finally:
        _expected.reset(token)


def expect(known: Names, inputs: Sequence[Any]) -> None:
    """Say which columns some traced values should have. What was said first holds.

    The rows that a transform has taken from a frame are checked at once.
    """
    expected, trace = _expected.get(), active_trace.get()
    if trace is None or (expected is None and not trace.columns):
        return
    for i, each in enumerate(inputs):
        origin = _origin(each.node) if i in known and isinstance(each, Symbol) else None
        while origin:
            if (given := trace.columns.get(origin, known[i])) != known[i]:
                refuse("input", known[i], given)
            if expected is not None:
                expected.setdefault(origin, known[i])
            origin = _origin(trace.stacks[origin]) if origin in trace.stacks else None


def of_inputs(expected: Expected, inputs: Sequence[Node]) -> Names:
    """Return what was noted, by the positions of a graph's inputs."""
    return {i: expected[x] for i, x in enumerate(inputs) if x in expected}


def _origin(node: Node) -> Node | None:
    """Return the one input that a value is made from column by column, as by scaling it."""
    seen, stack = {node}, [node]
    while stack:
        each = stack.pop()
        if isinstance(each.op, p.Elementwise):
            new = {x for x in each.inputs if x.shape == each.shape} - seen
        elif each.op is p.reshape:
            new = {x for x in each.inputs if x.shape[-1:] == each.shape[-1:]} - seen
        else:
            continue
        seen |= new
        stack += new
    origins = [x for x in seen if x.op is p.placeholder]
    return origins[0] if len(origins) == 1 else None


def encode(known: Names) -> dict[str, list[str]]:
    """Return names in a form for JSON."""
    return {str(i): names for i, names in known.items()}


def decode(stored: Any) -> Names:
    """Return names that were read from JSON, checked."""
    require(
        isinstance(stored, Mapping)
        and all(key.isdecimal() and type(names) is list for key, names in stored.items())
        and all(type(name) is str for names in stored.values() for name in names),
        "the names of the columns are not lists of text",
    )
    return {int(key): names for key, names in stored.items()}
