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
from ccvnn.nn.rows import ids_among, ids_in_run, mark_of, notes_of, of_run, row_name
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

    description: Description
    leftovers: Sequence[str] = ()  # ids that belong with tensors which have been replaced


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
        rows(model, name)
        ccvnn.store.codecs.chain(codec)
    with opened(path, "a") as store:
        # A run's moments and history belong to the tensors that were saved with them.
        if trained := ids_in_run(store, name):
            saves = descriptions.read(store, name)
            changed = _changed(store, model, name, saves)
            if any(trained & {*each.ids} and changed & {*each.ids} for each in saves):
                for row in of_run(store):
                    del store[row]
        replace(store, model, name, codec)
    model._saves |= {mark_of_file(path)}


def mark_of_file(path: Any) -> str:
    """Return what stands among a model's saves for a file that holds no run."""
    return mark_of({"file": os.path.abspath(describe(path))})


def _changed(store: Any, model: Layer, name: str | None, saves: list[Description]) -> set[str]:
    """Return the ids in a store that saving a model would remove, or give other values."""
    ours, covered = rows(model, name), {*descriptions.within(descriptions.parts_of(model), saves)}
    return {
        key
        for row, key in ids_among(store, name).items()
        if (not np.array_equal(store[row].flat, ours[row].flat) if row in ours else key in covered)
    }


def replace(store: Any, model: Layer, name: str | None, codec: str | None = None) -> None:
    """Put a model in place of what a store has of its parts, within a transaction."""
    if not (arrays := rows(model, name)):
        return
    new, saves = descriptions.of(model), descriptions.read(store, name)
    covered = {*new.ids, *descriptions.within(new.parts, saves)}
    present = ids_among(store, name)
    others, earlier = set(present.values()) - covered, []
    for each in saves:
        if not others.isdisjoint(each.ids):
            # A model with a name stands for itself, and so may update its place in a larger one.
            ousts = not model.name and _changed(store, model, name, saves) & {*each.ids}
            earlier.append(each._replace(outdated=each.outdated or bool(ousts)))
            others -= {*each.ids}
    for row, key in present.items():
        if key in covered and row not in arrays:
            del store[row]
    for row, array in arrays.items():
        store.write(row, array, codec=codec, device=0)
    descriptions.write(store, name, [new, *earlier])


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


def saved_in(store: Any, model: Layer, name: str | None, rename: Rename = None) -> Saved:
    """Return the model that a store has for this one, which may be from several saves."""
    ours = [naming.renamed(key, rename) or "" for key in naming.entries(model)]
    wanted, saves = set(ours), descriptions.read(store, name)
    present = set(ids_among(store, name).values())
    owners = {key: each for each in reversed(saves) for key in each.ids if key in present}
    sources = [each for each in saves if any(owners.get(key) is each for key in ours)]

    ids: list[str] = []
    leftovers: list[str] = []
    wiring: dict[str, architecture.Marks] = {}
    for each in reversed(sources):
        own = [key for key in each.ids if owners.get(key) is each]
        if not each.applications:
            # ccv and our first releases leave an earlier model's rows before those of the last.
            own = list(itertools.dropwhile(lambda key: key not in wanted, own))
        ids += own
        if each.outdated and wanted.intersection(each.ids).difference(own):
            leftovers += [key for key in own if key in wanted]
        wiring |= {path: x for path, x in each.wiring.items() if path or wanted == {*each.ids}}
    if model.name and rename is None:
        inside = {*wanted, *descriptions.within(descriptions.parts_of(model), sources)}
        ids = [key for key in ids if key in inside]

    # Columns go with a model's first tensor, which is the one that meets them.
    first = next((each for each in sources if each.ids[:1] == ours[:1]), Description([]))
    return Saved(first._replace(ids=ids, wiring=wiring), leftovers)


def mismatches(model: Layer, saved: Saved, leeway: Leeway) -> list[str]:
    """Return the signs that a saved model is not this one, other than the tensors that it lacks."""
    if leeway.allow_different or leeway.rename is not None:
        return []
    if saved.leftovers:
        return [f"{key} is left over from an earlier model" for key in saved.leftovers]
    ours, theirs = naming.entries(model).keys(), saved.description
    if theirs.wiring and ours == set(theirs.ids):
        return architecture.differences(architecture.describe(model), theirs.wiring)
    unused = [] if leeway.allow_missing else [key for key in theirs.ids if key not in ours]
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


def _adopt_columns(model: Layer, saved: Saved, taken: Arrays) -> None:
    if next(iter(naming.entries(model)), "") in taken:
        descriptions.adopt_columns(model, saved.description)


def load(model: Layer, path: Any, name: str | None, leeway: Leeway) -> list[str]:
    """See `Layer.load`."""
    with opened(path, "r") as store:
        saved = saved_in(store, model, name, leeway.rename)
        targets, values = _values(model, store, saved, leeway, describe(path), name)
        notes = notes_of(store)
    _adopt_columns(model, saved, values)
    if len(values) == len(targets):
        model._saves |= {mark_of(notes) if notes else mark_of_file(path)}
    return assign(targets, values)


def _taken_apart(
    source: Any, taker: Layer, rename: Rename
) -> tuple[dict[str, Variable], Arrays, Saved]:
    if not isinstance(source, _topology.Part):
        raise TypeError(f"expected another model, not {source!r:.60}; for a file, use load")
    model: Any = source
    variables = naming.variables(model)
    arrays = {key: variable.array for key, variable in variables.items()}
    description, first = descriptions.of(model), next(iter(naming.entries(taker)), "")
    if description.ids[:1] != [naming.renamed(first, rename)]:
        description = description._replace(columns={})
    return variables, arrays, Saved(description)


def copy_from(model: Layer, source: Any, leeway: Leeway) -> list[str]:
    """See `Layer.copy_from`."""
    saves: frozenset[str] = getattr(source, "_saves", frozenset())
    with located_errors():
        if isinstance(source, Mapping):
            saved = Saved(Description(list(ids_among(map(str, source), None).values())))
        else:
            _, source, saved = _taken_apart(source, model, leeway.rename)
        targets, values = _values(model, source, saved, leeway, "the source")
    _adopt_columns(model, saved, values)
    if len(values) == len(targets):
        model._saves |= saves
    # Copies first, since a renaming within one model may swap two tensors.
    return assign(targets, {key: value.copy() for key, value in values.items()})


def share_from(model: Layer, source: Layer, leeway: Leeway) -> list[str]:
    """See `Layer.share_from`."""
    with located_errors():
        variables, arrays, saved = _taken_apart(source, model, leeway.rename)
        targets, found = _values(model, arrays, saved, leeway, "the source")
        theirs = {key: variables[naming.renamed(key, leeway.rename) or key] for key in found}
        for key, variable in theirs.items():
            if (spec := variable.spec) != (targets[key].shape, targets[key].dtype):
                raise ValueError(f"{key} is {targets[key].dtype}, so it cannot share a {spec}")
    for key, entry in naming.entries(model).items():
        if key in theirs:
            entry.holder[entry.name] = theirs[key]
            entry.layer.revision += 1
    _adopt_columns(model, saved, found)
    if len(found) == len(targets):
        model._saves |= source._saves
    return [key for key in targets if key not in found]
