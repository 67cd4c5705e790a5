"""What a checkpoint knows of a model besides its tensors.

It is kept in a table of its own, so that the rows of tensors are just those that ccv writes.
"""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any, NamedTuple

import ccvnn
from ccvnn.nn import _topology, architecture, data, frames

if TYPE_CHECKING:
    from ccvnn.nn.layer import Layer

_EXISTS = "SELECT 1 FROM main.sqlite_master WHERE type = 'table' AND name = 'ccvnn_models'"


class Description(NamedTuple):
    """A model's wiring, and the columns of each application of a layer. ccv's files have none."""

    wiring: dict[str, architecture.Marks]
    applications: int
    columns: dict[int, data.Columns]


NONE = Description({}, 0, {})


def of(model: Layer) -> Description:
    """Describe a built model."""
    layers = [layer for layer, *_ in _topology.applications(model)]
    columns = {i: layer._columns for i, layer in enumerate(layers) if layer._columns}
    return Description(architecture.describe(model), len(layers), columns)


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


def write(store: Any, name: str | None, description: Description) -> None:
    """Put a description in a store, within a transaction."""
    columns = [
        [i, role, position, names]
        for i, known in description.columns.items()
        for (role, position), names in known.items()
    ]
    text = json.dumps(description._asdict() | {"columns": columns})
    store._database.run(ccvnn.store.schema.MODELS)
    store._database.run("REPLACE INTO main.ccvnn_models VALUES (?, ?)", name or "", text)


def read(store: Any, name: str | None) -> Description:
    """Return the description of the model of some name."""
    query = "SELECT description FROM main.ccvnn_models WHERE name = ?"
    if not (found := store._database.run(_EXISTS) and store._database.run(query, name or "")):
        return NONE
    try:
        stored = json.loads(found[0][0])
        columns: dict[int, data.Columns] = {}
        for i, role, position, names in stored["columns"]:
            columns.setdefault(i, {})[role, position] = names
        wiring = {path: architecture.Marks(*marks) for path, marks in stored["wiring"].items()}
        return Description(wiring, stored["applications"], columns)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ValueError(f"the description of the model in {store!r} is damaged") from error
