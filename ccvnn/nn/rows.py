"""Whose rows are whose in a checkpoint: each model's, those of a saved run, and the user's own."""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any

PREFIX = "training/"  # of a run's rows, which ccv's checkpoints do not have
NOTES = f"{PREFIX}notes"
_ID = r"[tr]-(?:.*-)?(?:0|[1-9]\d*)-(?:0|[1-9]\d*)"


def row_name(key: str, name: str | None) -> str:
    """Return the name in a file for an id. The (0) of a state is ccv's device number."""
    key = f"{key}(0)" if key.startswith("r-") else key
    return f"__{name}__[{key}]" if name else key


def ids_among(rows: Iterable[str], name: str | None) -> dict[str, str]:
    """Return the rows of the model of some name, in their order, each with its id."""
    inner = rf"({_ID})(?:\(\d+\))?"
    pattern = re.compile(rf"__{re.escape(name)}__\[{inner}\]" if name else inner, re.DOTALL)
    found = {row: match[1] for row in rows if (match := pattern.fullmatch(row))}
    # A layer's tensors count from 0, unlike a row that the user calls "t-2024-11".
    ids = set(found.values())
    return {row: key for row, key in found.items() if f"{key.rpartition('-')[0]}-0" in ids}


def notes_of(store: Any) -> dict[str, Any]:
    """Return the notes of a file's run, or nothing if it has none."""
    return json.loads(store[NOTES].tobytes()) if NOTES in store else {}


def mark_of(notes: dict[str, Any]) -> str:
    """Return what tells one save of a run from another."""
    return hashlib.sha256(json.dumps(notes).encode()).hexdigest()[:16]


def of_run(store: Any) -> list[str]:
    """Return the rows that a file's run has besides its models'."""
    if not (notes := notes_of(store)):
        return []
    named = {NOTES, *(PREFIX + key for key in notes["extra"])}
    folders = f"{PREFIX}optimizer/", f"{PREFIX}random/"
    return [row for row in store if row in named or row.startswith(folders)]


def ids_in_run(store: Any, name: str | None) -> set[str]:
    """Return the ids under some name that the file's run trains."""
    return set(ids_among((row.partition("/age/")[2] for row in of_run(store)), name).values())
