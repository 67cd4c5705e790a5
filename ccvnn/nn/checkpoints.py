"""Moving a model's tensors, all or nothing: to and from ccv's checkpoints, and between models."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import ccvnn
from ccvnn.nn import _topology, architecture, descriptions, naming
from ccvnn.nn.descriptions import Description
from ccvnn.nn.naming import Rename
from ccvnn.nn.rows import ids_among, is_in_run, mark_of, notes_of, of_run, row_name
from ccvnn.trace import Variable, located_errors
from ccvnn.trace.symbol import as_array

if TYPE_CHECKING:
    from ccvnn.nn.layer import Layer

Arrays = dict[str, NDArray[Any]]
Source = Mapping[str, NDArray[Any]]


class Leeway(NamedTuple):
    """How far a source may differ from the model; see `Layer.load`."""

    allow_missing: bool = False
    allow_different: bool = False
    rename: Rename = None


class Saved(NamedTuple):
    """A model that tensors come from."""

    ids: list[str]
    description: Description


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


def rows(model: Layer, name: str | None) -> Arrays:
    """Return a model's live arrays, by their names in a file."""
    return {row_name(key, name): v.array for key, v in naming.variables(model).items()}


def save(model: Layer, path: Any, name: str | None, codec: str | None) -> None:
    """See `Layer.save`. No file is made unless the tensors and the codec are known."""
    with located_errors():
        arrays = rows(model, name)
        ccvnn.store.codecs.chain(codec)
    with opened(path, "a") as store:
        # A run's moments and history belong to the tensors that were saved with them.
        if is_in_run(store, name) and not _holds(store, name, arrays):
            for row in of_run(store):
                del store[row]
        replace(store, model, name, codec)


def _holds(store: Any, name: str | None, arrays: Arrays) -> bool:
    return ids_among(store, name).keys() == arrays.keys() and all(
        np.array_equal(store[row].ravel(), array.ravel()) for row, array in arrays.items()
    )


def replace(store: Any, model: Layer, name: str | None, codec: str | None = None) -> None:
    """Put a model in place of all that a store has of that name, within a transaction."""
    arrays = rows(model, name)
    for row in ids_among(store, name).keys() - arrays.keys():
        del store[row]
    for row, array in arrays.items():
        store.write(row, array, codec=codec, device=0)
    if arrays:
        descriptions.write(store, name, descriptions.of(model))


def check_writable(path: Any) -> None:
    """Raise now what a later `write` would, without making a file."""
    if isinstance(path, str | os.PathLike) and not os.path.exists(path):
        with located_errors():
            ccvnn.store.connecting.check_access(Path(path).absolute(), write=True)
    else:
        with opened(path, "a"):
            pass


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
    others: Sequence[str] = (),
) -> Arrays:
    """Return the value for each target, in its shape and dtype, or raise with every fault.

    `names` gives each target's name in the source, and `others` are faults that were found before.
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
    if faults := [*faults, *others]:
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


def saved_in(store: Any, model: Layer, name: str | None) -> Saved:
    """Return what a store has under some name."""
    ids = list(dict.fromkeys(ids_among(store, name).values()))
    if (description := descriptions.read(store, name)) is descriptions.NONE:
        # ccv and our first releases leave an earlier model's rows behind, before those of the last.
        ours = naming.entries(model)
        ids = list(itertools.dropwhile(lambda key: key not in ours, ids))
    return Saved(ids, description)


def mismatches(model: Layer, saved: Saved, leeway: Leeway) -> list[str]:
    """Return the signs that a saved model is not this one, other than the tensors that it lacks."""
    if leeway.allow_different or leeway.rename is not None:
        return []
    ours = naming.entries(model).keys()
    if saved.description.wiring and ours == set(saved.ids):
        return architecture.differences(architecture.describe(model), saved.description.wiring)
    unused = [] if leeway.allow_missing else [key for key in saved.ids if key not in ours]
    return [f"{key} has no place in the model" for key in unused]


def _values(
    model: Layer, source: Source, saved: Saved, leeway: Leeway, what: str, name: str | None = None
) -> tuple[Arrays, Arrays]:
    """Return a model's live arrays and their new values by id, or raise with every fault."""
    targets, names = _names(model, leeway.rename)
    if isinstance(source, ccvnn.Store):
        names = {key: row_name(each, name) for key, each in names.items()}
    if others := mismatches(model, saved, leeway):
        others.append("(to take another model's tensors by their ids, pass allow_different=True)")
    values = fitted(targets, names, source, what, allow_missing=leeway.allow_missing, others=others)
    return targets, values


def _adopt_columns(model: Layer, saved: Saved, leeway: Leeway, taken: Arrays) -> None:
    """Columns go with a model's first tensor, which is the one that meets them."""
    first = next(iter(naming.entries(model)), "")
    if first in taken and saved.ids[:1] == [naming.renamed(first, leeway.rename)]:
        descriptions.adopt_columns(model, saved.description)


def load(model: Layer, path: Any, name: str | None, leeway: Leeway) -> list[str]:
    """See `Layer.load`."""
    with opened(path, "r") as store:
        saved = saved_in(store, model, name)
        targets, values = _values(model, store, saved, leeway, describe(path), name)
        notes = notes_of(store)
    _adopt_columns(model, saved, leeway, values)
    if notes and len(values) == len(targets):
        model._saves |= {mark_of(notes)}
    return assign(targets, values)


def _taken_apart(source: Any) -> tuple[dict[str, Variable], Arrays, Saved]:
    if not isinstance(source, _topology.Part):
        raise TypeError(f"expected another model, not {source!r:.60}; for a file, use load")
    model: Any = source
    variables = naming.variables(model)
    arrays = {key: variable.array for key, variable in variables.items()}
    return variables, arrays, Saved(list(variables), descriptions.of(model))


def copy_from(model: Layer, source: Any, leeway: Leeway) -> list[str]:
    """See `Layer.copy_from`."""
    with located_errors():
        if isinstance(source, Mapping):
            saved = Saved(list(ids_among(map(str, source), None).values()), descriptions.NONE)
        else:
            _, source, saved = _taken_apart(source)
        targets, values = _values(model, source, saved, leeway, "the source")
    _adopt_columns(model, saved, leeway, values)
    # Copies first, since a renaming within one model may swap two tensors.
    return assign(targets, {key: value.copy() for key, value in values.items()})


def share_from(model: Layer, source: Layer, leeway: Leeway) -> list[str]:
    """See `Layer.share_from`."""
    with located_errors():
        variables, arrays, saved = _taken_apart(source)
        targets, found = _values(model, arrays, saved, leeway, "the source")
        theirs = {key: variables[naming.renamed(key, leeway.rename) or key] for key in found}
        for key, variable in theirs.items():
            if (spec := variable.spec) != (targets[key].shape, targets[key].dtype):
                raise ValueError(f"{key} is {targets[key].dtype}, so it cannot share a {spec}")
    for key, entry in naming.entries(model).items():
        if key in theirs:
            entry.holder[entry.name] = theirs[key]
            entry.layer.revision += 1
    _adopt_columns(model, saved, leeway, found)
    return [key for key in targets if key not in found]
