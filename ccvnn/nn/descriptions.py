"""What a checkpoint knows of a model besides its tensors.

It is kept in a table of its own, so that the rows of tensors are just those that ccv writes.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import ccvnn
from ccvnn.nn import _topology, architecture, data, frames, naming
from ccvnn.nn.rows import ids_among

if TYPE_CHECKING:
    from ccvnn.nn.layer import Layer

_EXISTS = "SELECT 1 FROM main.sqlite_master WHERE type = 'table' AND name = 'ccvnn_models'"


class Description(NamedTuple):
    """One save of a model. ccv's files tell only the ids."""

    ids: list[str]
    parts: Sequence[str] = ()  # see `parts_of`
    wiring: Mapping[str, architecture.Marks] = {}
    applications: int = 0
    columns: Mapping[int, data.Columns] = {}  # of each application of a layer
    outdated: bool = False  # whether another model has since taken some of its ids


def of(model: Layer) -> Description:
    """Describe a built model."""
    layers = [layer for layer, *_ in _topology.applications(model)]
    columns = {i: layer._columns for i, layer in enumerate(layers) if layer._columns}
    ids = list(naming.entries(model))
    return Description(ids, parts_of(model), architecture.describe(model), len(layers), columns)


def parts_of(model: Layer) -> list[str]:
    """Return the paths of a model's outermost named parts, and "" if it has tensors beside them."""
    parts: list[str] = []
    for layer, path, *_ in _topology.applications(model, True):
        if layer.name and not path.startswith(tuple(parts)):
            parts.append(path)
    has_more = any(not key[2:].startswith(tuple(parts)) for key in naming.entries(model))
    return [*parts, ""] if has_more else parts


def within(parts: Collection[str], saves: Sequence[Description]) -> list[str]:
    """Return the saved ids that lie in some parts. A save knows its own parts best."""
    found = []
    for save in saves:
        named = sorted(filter(None, save.parts or parts), key=len, reverse=True)
        for key in save.ids:
            part = next((each for each in named if key.startswith(each, 2)), "")
            if part in parts and (part or save.parts or key[2].isdecimal()):
                found.append(key)
    return found


def adopt_columns(model: Layer, description: Description) -> None:
    """Have a model expect the columns that its new tensors were fitted on, if those are known."""
    if not description.columns:
        return
    layers = [layer for layer, *_ in _topology.applications(model)]
    if len(layers) == description.applications:
        for i, layer in enumerate(layers):
            if layer._columns or i in description.columns:
                layer._columns = description.columns.get(i)
    elif 0 in description.columns:
        frames.remember(model, description.columns[0])


def write(store: Any, name: str | None, saves: Sequence[Description]) -> None:
    """Put the saves under some name in a store, latest first, within a transaction."""
    latest, *earlier = map(_encoded, saves)
    text = json.dumps(latest | {"earlier": earlier})
    store._database.run(ccvnn.store.schema.MODELS)
    store._database.run("REPLACE INTO main.ccvnn_models VALUES (?, ?)", name or "", text)


def read(store: Any, name: str | None) -> list[Description]:
    """Return the saves under some name, latest first. Rows that none claims make one more."""
    ids = list(dict.fromkeys(ids_among(store, name).values()))
    query = "SELECT description FROM main.ccvnn_models WHERE name = ?"
    saves = []
    if found := store._database.run(_EXISTS) and store._database.run(query, name or ""):
        try:
            latest = {"ids": ids} | json.loads(found[0][0])
            saves = [_decoded(each) for each in [latest, *latest.get("earlier", [])]]
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ValueError(f"the description of the model in {store!r} is damaged") from error
    claimed = {key for save in saves for key in save.ids}
    unclaimed = [key for key in ids if key not in claimed]
    return [*saves, Description(unclaimed)] if unclaimed else saves


def _encoded(description: Description) -> dict[str, Any]:
    columns = [
        [i, role, position, names]
        for i, known in description.columns.items()
        for (role, position), names in known.items()
    ]
    return description._asdict() | {"columns": columns}


def _decoded(stored: dict[str, Any]) -> Description:
    columns: dict[int, data.Columns] = {}
    for i, role, position, names in stored["columns"]:
        columns.setdefault(i, {})[role, position] = names
    wiring = {path: architecture.Marks(*marks) for path, marks in stored["wiring"].items()}
    given = {key: stored[key] for key in Description._fields if key in stored}
    return Description(**given)._replace(wiring=wiring, columns=columns)
