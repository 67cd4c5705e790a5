"""A model's parameters in a tensor file, under ccv's row names."""

import os

from ccvnn import store
from ccvnn.nn.layer import Layer
from ccvnn.trace import Variable


def _rows(model: Layer, name: str | None) -> dict[str, Variable]:
    variables = model.variables().items()
    return {f"__{name}__[{key}]" if name else key: variable for key, variable in variables}


def save(model: Layer, path: str | os.PathLike[str], name: str | None) -> None:
    """Write all the parameters in one transaction."""
    store.save(path, {row: variable.array for row, variable in _rows(model, name).items()})


def load(model: Layer, path: str | os.PathLike[str], name: str | None) -> None:
    """Read all the parameters, or raise with every fault and change nothing."""
    rows, stored = _rows(model, name), store.load(path)
    faults = [f"{row} is missing" for row in rows if row not in stored]
    faults += [
        f"{row} has shape {stored[row].shape}, not {variable.array.shape}"
        for row, variable in rows.items()
        if row in stored and stored[row].shape != variable.array.shape
    ]
    if faults:
        raise ValueError(f"{os.fspath(path)} does not fit the model: " + "; ".join(faults))
    for row, variable in rows.items():
        variable.array[...] = stored[row]
