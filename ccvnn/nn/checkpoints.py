"""Moving a model's tensors, all or nothing: to and from ccv's checkpoints, and between models."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import ccvnn
from ccvnn.nn import _topology, naming
from ccvnn.nn.naming import Rename
from ccvnn.trace import Variable, located_errors
from ccvnn.trace.symbol import as_array

if TYPE_CHECKING:
    from ccvnn.nn.layer import Layer

Arrays = dict[str, NDArray[Any]]
Source = Mapping[str, NDArray[Any]]


@contextmanager
def opened(path: Any, mode: str) -> Iterator[Any]:
    """Open a path or a connection in one transaction. An open `Store` is used as it is."""
    with located_errors():
        if isinstance(path, ccvnn.Store):
            with path.transaction():
                yield path
        else:
            with ccvnn.Store(path, mode) as store, store.transaction():
                yield store


def row_name(key: str, name: str | None) -> str:
    """Return the name in a file for an id. The (0) of a state is ccv's device number."""
    key = f"{key}(0)" if key.startswith("r-") else key
    return f"__{name}__[{key}]" if name else key


def rows(model: Layer, name: str | None) -> Arrays:
    """Return a model's live arrays, by their names in a file."""
    return {row_name(key, name): v.array for key, v in naming.variables(model).items()}


def write(path: Any, arrays: Callable[[], Arrays], codec: str | None = None) -> None:
    """Write arrays in one transaction. No file is made unless they and the codec are known."""
    with located_errors():
        listed = arrays()
        ccvnn.store.codecs.chain(codec)
    with opened(path, "a") as store:
        for row, array in listed.items():
            store.write(row, array, codec=codec, device=0)


def check_writable(path: Any) -> None:
    """Raise now what a later `write` would, without making a file."""
    if isinstance(path, str | os.PathLike) and not os.path.exists(path):
        with located_errors():
            ccvnn.store.connecting.check_access(Path(path).absolute(), write=True)
    else:
        write(path, dict)


def _converted(value: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    with np.errstate(over="raise"):
        result = value.astype(dtype, copy=False)
    if dtype.kind in "iu" and not np.array_equal(result, value):  # integers wrap silently
        raise FloatingPointError
    return result


def fitted(
    targets: Arrays,
    names: Mapping[str, str],
    source: Source,
    what: str,
    *,
    allow_missing: bool = False,
) -> Arrays:
    """Return the value for each target, in its shape and dtype, or raise with every fault.

    `names` gives each target's name in the source.
    """
    values, faults, missing = {}, [], False
    for key, name in names.items():
        target = targets[key]
        if name not in source:
            missing = True
            faults += [] if allow_missing else [f"{name} is missing"]
            continue
        value = as_array(source[name])
        if value.shape not in (target.shape, target.shape or (1,)):  # ccv has no scalars
            faults.append(f"{name} has shape {value.shape}, not {target.shape}")
        elif not np.can_cast(value.dtype, target.dtype, "same_kind"):
            faults.append(f"{name} is {value.dtype}, not {target.dtype}")
        else:
            try:
                values[key] = _converted(value.reshape(target.shape), target.dtype)
            except FloatingPointError:
                faults.append(f"{name} has values too large for {target.dtype}")
    if faults:
        hint = _saved_names(source) if missing and not values else ""
        raise ValueError(f"{what} does not fit the model{hint}:\n  " + "\n  ".join(faults))
    return values


def _saved_names(source: Source) -> str:
    found = [re.fullmatch(r"__(.*)__\[t-.*\]|t-.*", row, re.DOTALL) for row in source]
    names = dict.fromkeys(f"name={match[1]!r}" for match in found if match)
    return f" (it has parameters under {', '.join(names)})" if names else ""


def describe(path: Any) -> str:
    """Return what to call a checkpoint in a message."""
    return os.fspath(path) if isinstance(path, str | os.PathLike) else "the checkpoint"


def _names(model: Layer, rename: Rename) -> tuple[Arrays, dict[str, str]]:
    targets = {key: variable.array for key, variable in naming.variables(model).items()}
    if isinstance(rename, Mapping) and (unknown := [key for key in rename if key not in targets]):
        raise ValueError(f"rename maps this model's ids to the source's, but it has no {unknown}")
    names = {key: naming.renamed(key, rename) for key in targets}
    return targets, {key: name for key, name in names.items() if name is not None}


def assign(targets: Arrays, values: Arrays) -> list[str]:
    """Overwrite the targets that have a value, and return the keys of the rest."""
    for key, value in values.items():
        targets[key][...] = value
    return [key for key in targets if key not in values]


def load(
    model: Layer, path: Any, name: str | None, allow_missing: bool, rename: Rename
) -> list[str]:
    """See `Layer.load`."""
    with opened(path, "r") as store:
        targets, names = _names(model, rename)
        names = {key: row_name(each, name) for key, each in names.items()}
        values = fitted(targets, names, store, describe(path), allow_missing=allow_missing)
    return assign(targets, values)


def _tensors_of(source: Any) -> dict[str, Variable]:
    if not isinstance(source, _topology.Part):
        raise TypeError(f"expected another model, not {source!r:.60}; for a file, use load")
    return naming.variables(source)  # type: ignore[arg-type]


def copy_from(model: Layer, source: Any, allow_missing: bool, rename: Rename) -> list[str]:
    """See `Layer.copy_from`."""
    with located_errors():
        if not isinstance(source, Mapping):
            source = {key: variable.array for key, variable in _tensors_of(source).items()}
        targets, names = _names(model, rename)
        values = fitted(targets, names, source, "the source", allow_missing=allow_missing)
    # Copies first, since a renaming within one model may swap two tensors.
    return assign(targets, {key: value.copy() for key, value in values.items()})


def share_from(model: Layer, source: Layer, allow_missing: bool, rename: Rename) -> list[str]:
    """See `Layer.share_from`."""
    with located_errors():
        theirs, (targets, names) = _tensors_of(source), _names(model, rename)
        arrays = {key: variable.array for key, variable in theirs.items()}
        found = fitted(targets, names, arrays, "the source", allow_missing=allow_missing)
        for key in found:
            if (spec := theirs[names[key]].spec) != (targets[key].shape, targets[key].dtype):
                raise ValueError(f"{key} is {targets[key].dtype}, so it cannot share a {spec}")
    for key, entry in naming.entries(model).items():
        if key in found:
            entry.holder[entry.name] = theirs[names[key]]
            entry.layer.revision += 1
    return [key for key in targets if key not in found]
