"""Describing a model: as a table, and as a Graphviz drawing."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ccvnn.extras import need
from ccvnn.graph import Spec
from ccvnn.nn import data, naming
from ccvnn.nn.running import Build, Run, Values
from ccvnn.trace import Variable, located_errors

if TYPE_CHECKING:
    from ccvnn.nn.layer import Layer


@dataclass
class Row:
    """An input, an application of a layer, or the start of a container."""

    label: str
    depth: int
    outputs: Values = ()
    count: int = 0  # of the numbers in the parameters that first appear here
    note: str = ""
    sources: list[int] = field(default_factory=list)
    waits_for: list[int] = field(default_factory=list)
    inside: list[Row] = field(default_factory=list)  # what a user's layer calls
    is_container: bool = False


class Survey(Build):
    """Takes specs through a model, and keeps a row for each thing that they meet."""

    def __init__(self, model: Layer, examples: Values) -> None:
        super().__init__(None)
        with located_errors():
            specs = tuple(map(data.spec_of, examples)) or model._declared_inputs()
            # Looking must not settle the first parameters, which a later seed should decide.
            self.model = model if model.built else model.copy().build(*specs, rng=0)
            self.trainable = set(naming.variables(self.model, "t-", trainable=True).values())
            self.rows: list[Row] = []
            self._made_by: dict[int, int] = {}  # from a spec's id to its row
            self._inside: list[Row] = []
            self._open: list[Row] = []
            self._seen: set[Variable] = set()
            inputs = [self._add(Row("Input", 0), (spec,))[0] for spec in specs]
            self.outputs = [self._made_by[id(x)] for x in self.through(self.model, inputs)]

    def _add(self, row: Row, outputs: Values) -> Values:
        row.outputs = tuple(Spec(*x) for x in outputs)  # new objects, which stand for this row
        self._made_by |= dict.fromkeys(map(id, row.outputs), len(self.rows))
        self.rows.append(row)
        return row.outputs

    def enter(self, container: Any, inputs: Values) -> list[Values] | None:
        self.rows.append(Row(repr(container), len(self._open), is_container=True))
        self._open.append(self.rows[-1])
        return super().enter(container, inputs)

    def leave(self, container: Any, slots: list[Values]) -> None:
        super().leave(container, slots)
        self._open.pop().outputs = tuple(x for i in container._outputs for x in slots[i])
        for pair in container._waits:
            earlier, later = (self._made_by[id(slots[i][0])] for i in pair)
            self.rows[later].waits_for.append(earlier)

    def apply(self, layer: Layer, inputs: Values) -> Values:
        row = self._row(layer, len(self._open))
        row.sources, self._inside = [self._made_by[id(x)] for x in inputs], []
        outputs = self._add(row, super().apply(layer, inputs))
        row.inside = self._inside
        return outputs

    def _row(self, layer: Layer, depth: int) -> Row:
        own = set((layer._parameters or {}).values())
        row = Row(repr(layer), depth, count=_size(own - self._seen))
        notes = {"shared": own & self._seen, "frozen": own and not own & self.trainable}
        row.note = ", ".join(note for note, applies in notes.items() if applies)
        self._seen |= own
        return row

    def _inner_run(self, training: bool) -> Run:
        return _Inside(self) if training else super()._inner_run(training)


class _Inside(Run):
    """Lists the layers that a user's layer calls."""

    def __init__(self, survey: Survey) -> None:
        super().__init__(True)
        self._survey, self._depth = survey, len(survey._open) + 1

    def apply(self, layer: Layer, inputs: Values) -> Values:
        self._survey._inside.append(row := self._survey._row(layer, self._depth))
        self._depth += 1
        outputs = super().apply(layer, inputs)
        self._depth -= 1
        row.outputs = tuple(x.node.spec for x in outputs)
        return outputs


def _size(variables: Any) -> int:
    return sum(variable.array.size for variable in set(variables))


class Text(str):
    """A string that shows itself without quotes at a prompt."""

    __slots__ = ()
    __repr__ = str.__str__


def summary(model: Layer, *examples: Any) -> str:
    """Return a table of the layers, with their outputs' shapes and their parameter counts.

    The shapes are for the `examples`, or else for those that the model was built with.
    """
    survey = Survey(model, examples)
    cells = [("Layer", "Output", "Parameters", "")]
    for row in (each for outer in survey.rows for each in (outer, *outer.inside)):
        outputs, count = ", ".join(map(str, row.outputs)), f"{row.count:,}" if row.count else ""
        cells.append(("  " * row.depth + row.label, outputs, count, row.note))
    a, b, c = (max(len(each[i]) for each in cells) for i in range(3))
    lines = [f"{w:{a}}  {x:{b}}  {y:>{c}}  {z}".rstrip() for w, x, y, z in cells]
    total, trainable = _size(naming.variables(survey.model, "t-").values()), _size(survey.trainable)
    states = _size(naming.variables(survey.model, "r-").values())
    totals = f"{total:,} parameters ({trainable:,} trainable), {states:,} numbers of state"
    rule = "-" * (a + b + c + 4)
    return Text("\n".join([lines[0], rule, *lines[1:], rule, totals]))


def _quoted(*lines: str) -> str:
    escapes = {ord("\\"): "\\\\", ord('"'): '\\"', ord("&"): "&amp;"}
    escapes |= dict.fromkeys(range(32), " ")
    return '"' + "\\n".join(line.translate(escapes) for line in lines if line) + '"'


def to_dot(model: Layer, *examples: Any) -> str:
    """Return the model's graph in Graphviz's language. The arguments are as for `summary`.

    Containers are boxes around their layers, and control dependencies are dashed.
    """
    survey = Survey(model, examples)
    lines = ["digraph {", 'graph [fontname=Helvetica fontsize=10 labeljust=l color="#999999"]']
    lines.append('node [fontname=Helvetica fontsize=10 shape=box style="rounded,filled"]')
    edges, depth = [], 0
    for i, row in enumerate(survey.rows):
        lines += ["}"] * (depth - row.depth)
        depth = row.depth + row.is_container
        if row.is_container:
            lines.append(f"subgraph cluster_{i} {{ label={_quoted(row.label)}")
            continue
        size = sum(each.count for each in (row, *row.inside))
        count = ", ".join(filter(None, [f"{size:,} parameters" if size else "", row.note]))
        label = _quoted(row.label, ", ".join(map(str, row.outputs)), count)
        colour = "#eeeeee" if "frozen" in row.note else "#dbe9f6" if count else "white"
        border = " peripheries=2" if i in survey.outputs else ""
        lines.append(f'n{i} [label={label} fillcolor="{colour}"{border}]')
        edges += [f"n{source} -> n{i}" for source in row.sources]
        edges += [f"n{source} -> n{i} [style=dashed]" for source in row.waits_for]
    return "\n".join([*lines, *["}"] * depth, *edges, "}"]) + "\n"


def draw(model: Layer, *examples: Any) -> Any:
    """Return `to_dot` as a ``graphviz.Source``, which shows in notebooks and renders to files."""
    return need("graphviz", "plots").Source(to_dot(model, *examples))
