"""Hashes of how a model is wired, by which a checkpoint of another model is known.

A layer without a name is numbered by its place, so under other wiring its id may be another
layer's. A layer with a name gets its own tensors, but they are of no use between other activations.
Each named part is hashed on its own, so that it can be loaded on its own.

Checkpoints keep these hashes, so a model's `outline` and `behaviour` must never change between
releases.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ccvnn.nn import _topology, naming
from ccvnn.trace.tree import fixed_values
from ccvnn.transforms.compiled import Jitted

if TYPE_CHECKING:
    from ccvnn.nn.layer import Layer

_SETTINGS = ("stride", "padding", "dilation", "groups", "causal", "go_backwards")
# The other settings that change what a layer computes in test mode, but not its tensors' shapes.
_FINER_SETTINGS = """approximate axes axis eps mode output_padding reduce return_sequences scale
size slope transpose_a transpose_b""".split()  # noqa: SIM905
_UNORDERED = ("add", "multiply", "maximum", "minimum")
_OPTIONAL_ENDS = ("sigmoid", "softmax")  # which users add to a model that was trained on logits


class Marks(NamedTuple):
    """Hashes of all that leads to a value."""

    outline: str  # of the kinds of layer, with their ids
    details: str  # of all that can be seen of the layers, but for their ids
    numbered: str  # of both
    behaviour: str = ""  # of the outline, with settings and constants. Older files have none


_START = Marks("", "", "")


def describe(model: Layer) -> dict[str, Marks]:
    """Return the marks of a model and of its named parts, by their paths.

    One in which nothing is known by its place has only a behaviour.
    """
    return _Marker(model).found


def differences(
    ours: Mapping[str, Sequence[str]], theirs: Mapping[str, Sequence[str]]
) -> list[str]:
    """Say where two models with the same ids are not wired alike.

    Details alone may differ, as users' code does. If they agree, they show up swapped layers.
    """
    faults = []
    for path in sorted(ours.keys() & theirs.keys()):
        a, b, where = Marks(*ours[path]), Marks(*theirs[path]), f"the layers of t-{path}*"
        if a.details == b.details and a[:3] != b[:3]:
            faults.append(f"{where} come in another order, so they would get each other's tensors")
        elif a.outline and b.outline and a.outline != b.outline:
            faults.append(f"{where} are of other kinds, or are connected in another way")
        elif b.behaviour and a.behaviour != b.behaviour:
            faults.append(f"{where} have other settings, constants, activations or connections")
    return faults


def _hashed(label: Marks, inputs: Sequence[Marks], *, ordered: bool = True) -> Marks:
    def digest(own: str, *others: str) -> str:
        text = "\n".join([own, *(others if ordered else sorted(others))])
        return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]

    return Marks(*map(digest, label, *inputs))


def _plain(text: str) -> Marks:
    return Marks(text, text, text, text)


def _kind(layer: Any) -> str:
    if not type(layer).__module__.startswith("ccvnn."):
        return "layer"
    function = vars(layer).get("_function")
    if isinstance(function, Jitted) and not function.__module__.startswith("ccvnn."):
        return "command"
    name = vars(layer).get("_label", type(layer).__name__).lower()
    settings = [f" {key}={vars(layer)[key]}" for key in _SETTINGS if key in vars(layer)]
    return ("sin" if name == "sine" else name) + "".join(settings)


def _constants(layer: Any) -> str:
    """Return the finer settings of one of our layers, or the numbers given to a NumPy function."""
    if not type(layer).__module__.startswith("ccvnn."):
        return ""  # a user's attributes may be anything, such as a count of calls
    found = {key: vars(layer)[key] for key in _FINER_SETTINGS if key in vars(layer)}
    values = [key if x is True else x for key, x in found.items()]
    if vars(layer).get("_label") != "reshape":  # whose numbers may be a batch's size
        values += vars(layer).get("_leaves", [])
        values += [x for x in fixed_values(vars(layer).get("_structure", ())) if type(x) is slice]
    return " ".join(filter(None, map(_constant, values)))


def _constant(x: Any) -> str:
    if x is False:
        return ""
    if isinstance(x, int | float | np.integer | np.floating):
        return f"{float(x):.5g}"  # alike in float32 and float64
    if isinstance(x, slice):
        return ":".join(map(_constant, (x.start, x.stop, x.step)))
    if isinstance(x, tuple):
        return ",".join(map(_constant, x))
    return x if isinstance(x, str) else ""


def _shown(value: Any) -> Any:
    """Return a setting in a form whose text is the same in every process."""
    if isinstance(code := getattr(value, "__code__", None), CodeType):
        return code.co_code, code.co_names, [x for x in code.co_consts if type(x) is not CodeType]
    return re.sub(r" at 0x\w+", "", repr(value))


def _details(layer: Any) -> str:
    attributes = {
        key: value
        for key, value in sorted(vars(layer).items())
        if key not in ("trainable", "dtype") and (key[0] != "_" or key in ("_leaves", "_structure"))
    }
    return repr([type(layer).__name__, *[(key, _shown(x)) for key, x in attributes.items()]])


def _place(layer: Layer, holder: Any) -> str:
    """Return the keys that lead to a layer through dicts, lists and tuples, if any do."""
    if isinstance(holder, dict | list | tuple):
        for key, item in holder.items() if isinstance(holder, dict) else enumerate(holder):
            if item is layer or (rest := _place(layer, item)):
                return f"/{key}" if item is layer else f"/{key}{rest}"
    return ""


@dataclass
class _Scope:
    """The model or one of its named parts, while it is being gone through."""

    layer: Layer
    path: str
    inputs: Sequence[Marks]
    goes_by_place: bool = False


class _Marker:
    """Passes marks through a model, in place of values."""

    replica = 0  # which `_topology.run` sets

    def __init__(self, model: Layer) -> None:
        self.found: dict[str, Marks] = {}
        applications = _topology.applications(model, True)
        self._paths = (path for _, path, *_ in applications)
        self._first_paths = {id(layer): path for layer, path, *_ in reversed(applications)}
        self._ids = {variable: key for key, variable in naming.variables(model, "t-").items()}
        self._listed: naming.Listed = {}
        self._before_end: dict[Marks, Marks] = {}
        self._scopes = [_Scope(model, "", ())]
        outputs = _topology.run(model, (_START,), self)
        self._close(outputs)

    def _open(self, layer: Layer, path: str, inputs: Sequence[Marks]) -> Sequence[Marks]:
        """Return the inputs as the layer's own scope has them."""
        if layer.name:
            self._scopes[-1].goes_by_place |= not path.endswith("-0-")
            self._scopes.append(_Scope(layer, path, inputs))
            return (_START,)
        self._scopes[-1].goes_by_place |= layer._owns_tensors
        return inputs

    def _close(self, outputs: Sequence[Marks]) -> tuple[Marks]:
        """End a scope, and return what it is to the one around it."""
        scope = self._scopes.pop()
        marks = _hashed(_START, [self._before_end.get(x, x) for x in outputs])
        self.found[scope.path] = (
            marks if scope.goes_by_place else _START._replace(behaviour=marks.behaviour)
        )
        label = Marks(scope.path, scope.layer.name or "", scope.path, scope.path)
        outside = bare = _hashed(label, scope.inputs)
        if any(x in self._before_end for x in outputs):  # which counts if more layers follow
            outside = bare._replace(behaviour=_hashed(_START, [bare, *outputs]).behaviour)
            self._before_end[outside] = bare
        return (outside,)

    def enter(self, container: Any, inputs: Sequence[Marks]) -> list[tuple[Marks, ...]]:
        """Return a container's first slots."""
        inputs = self._open(container, next(self._paths), inputs)
        if container._replicates:
            count = len(container._layers)
        elif hasattr(container, "_inputs"):
            count = len(container._inputs)
        else:
            return [tuple(inputs)]
        if count == len(inputs):
            return [(x,) for x in inputs]
        return [(_hashed(_plain(str(i)), inputs),) for i in range(count)]

    def leave(self, container: Any, slots: list[tuple[Marks, ...]]) -> None:
        """Hide the inside of a named container from the layers that follow."""
        if container.name:
            outside = self._close([x for i in container._outputs for x in slots[i]])
            for i in container._outputs:
                slots[i] = outside

    def apply(self, layer: Any, inputs: Sequence[Marks]) -> tuple[Marks, ...]:
        """Return the mark of a plain layer's outputs."""
        path, kind = next(self._paths), _kind(layer)
        if kind == "dropout":
            return tuple(inputs)
        ids = ""
        if layer._owns_tensors:
            ids = f"{self._first_paths[id(layer)]} {path}"
        elif layer._owner is not None:
            ids = " ".join(self._ids.get(x, "") for x in layer._referred(self._listed))
        is_scope = bool(layer.name and (layer._owns_tensors or layer._calls))
        if is_scope or not layer.name:
            inputs = self._open(layer, path, inputs)
        details = _details(layer)
        label = Marks(
            f"{kind} {ids}", details, f"{details} {ids}", f"{kind} {ids} {_constants(layer)}"
        )
        if layer._calls:
            label = _hashed(label, [self._called(layer, x) for x in layer._calls], ordered=False)
        mark = _hashed(label, inputs, ordered=kind not in _UNORDERED)
        if kind in _OPTIONAL_ENDS:
            self._before_end[mark] = inputs[0]
        return self._close([mark]) if is_scope else (mark,)

    def _called(self, layer: Layer, callee: Layer) -> Marks:
        """Return the mark of what a user's layer calls, which is known by where it is kept."""
        place = _place(callee, {k: x for k, x in vars(layer).items() if k not in layer._BUILT})
        return _hashed(Marks("", place, place, ""), _topology.run(callee, (_START,), self))
