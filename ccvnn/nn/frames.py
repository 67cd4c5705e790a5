"""Which columns a model expects of data frames: those that it, or a part of it, was fitted on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ccvnn import primitives as p
from ccvnn.exchange import columns
from ccvnn.graph import Spec
from ccvnn.nn import _topology, data, running
from ccvnn.trace import Trace, active_trace, argument, lift

if TYPE_CHECKING:
    from ccvnn.nn.layer import Layer


def inputs_of(model: Layer, inputs: Sequence[Any]) -> tuple[Any, ...]:
    """Return a model's inputs as arrays or traced values, having checked any frames among them."""
    arrays: tuple[Any, ...] = tuple(map(lift if active_trace.get() else data.to_array, inputs))
    if any(map(columns.may_have_names, inputs)):
        columns.check(expected_by(model, [Spec(x.shape, x.dtype) for x in arrays]), inputs)
    return arrays


def expected_by(model: Layer, specs: Sequence[Spec]) -> columns.Names:
    """Return a model's own columns, or else those of the parts that its inputs reach."""
    if own := data.input_names(model._columns):
        return own
    parts = [layer._columns for layer, *_ in _topology.applications(model)]
    if model.built and not any(parts):  # until it is built, not all of its parts are known
        return {}
    kept, key = vars(model).setdefault("_programs", {}), (parts, [x.shape[1:] for x in specs])
    if "columns" not in kept or kept["columns"][0] != key:
        inputs = [p.placeholder(spec) for spec in specs]
        with Trace(), columns.noting() as expected:
            running.call(model, tuple(map(argument, inputs)), False)
        kept["columns"] = key, columns.of_inputs(expected, inputs)
    return kept["columns"][1]


def check_met(model: Layer, met: data.Columns, specs: Sequence[Spec], *, learning: bool) -> None:
    """Refuse the frames that `fit` or `evaluate` has met. A new model may learn from new names."""
    if given := data.input_names(met):
        is_strict = not learning or data.input_names(model._columns)
        for i, first in expected_by(model, specs).items():
            if given.get(i, first) != first and (is_strict or set(given[i]) == set(first)):
                columns.refuse("input", first, given[i])


def remember(model: Layer, met: data.Columns) -> None:
    """Give a model its columns, and the parts that it hands its inputs to, which may be reused."""
    uses = Counter(id(layer) for layer, *_ in _topology.applications(model))
    model._columns = dict(met)
    stack: list[Any] = [model]
    while stack:
        container = stack.pop()
        if not container._layers or container._replicates:
            continue
        known = data.input_names(container._columns)
        for layer, reads in zip(container._layers, container._reads, strict=True):
            if hasattr(container, "_inputs"):  # a slot for each input
                theirs = {i: known[slot] for i, slot in enumerate(reads) if slot in known}
            else:
                theirs = known if reads == (0,) else {}
            has_tensors = layer._owns_tensors or layer._layers or layer._calls
            if theirs and has_tensors and uses[id(layer)] == 1 and not layer._columns:
                layer._columns = {("input", i): names for i, names in theirs.items()}
                stack.append(layer)
