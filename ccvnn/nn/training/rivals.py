"""What a fit has to beat before it may overwrite a checkpoint of the best model."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, NamedTuple

from ccvnn.nn import checkpoints
from ccvnn.nn.rows import mark_of, notes_of

if TYPE_CHECKING:
    from ccvnn.nn.training.callbacks import Progress


class Rival(NamedTuple):
    """A save, and its scores on the data at hand."""

    mark: str | None
    scores: dict[str, float]


NOBODY = Rival(None, {})


def in_file(path: Any, progress: Progress, monitor: str | None, last_mark: str | None) -> Rival:
    """Return the save in a file, if it competes with this fit. `last_mark` is the callback's."""
    if isinstance(path, str | os.PathLike) and not os.path.exists(path):
        return NOBODY
    with checkpoints.opened(path, "a") as store:
        notes = notes_of(store)
    prefix = "val_" if "val_" in progress._sources and (monitor or "val_")[:4] == "val_" else ""
    if not notes and checkpoints.mark_of_file(path) in progress.model._saves:
        return Rival(None, _scored_again(path, progress, prefix))
    mark, history = mark_of(notes), notes.get("history", {})
    if not history or notes.get("losses", progress._losses) != progress._losses:
        return NOBODY
    goes_on = progress.epoch and history["loss"][: progress.epoch] == progress.history["loss"]
    is_own = goes_on or mark in progress.model._saves
    if not is_own and mark != last_mark:
        return NOBODY

    scores = {name: values[-1] for name, values in history.items()}
    now, then = progress._sources[prefix].checksum, notes.get("data", {}).get(prefix)
    if now is not None and now == then:
        return Rival(mark, scores)
    if not is_own:  # Another fold's model may have been trained on these very rows.
        return Rival(mark, scores) if None in (now, then) else NOBODY
    # One more pass would change what a stream gives to training, or to a resumed run.
    if now is not None or (prefix and not progress.epoch):
        scores |= _scored_again(path, progress, prefix)
    return Rival(mark, scores)


def _scored_again(path: Any, progress: Progress, prefix: str) -> dict[str, float]:
    """Return the scores that the model has with the file's tensors, if they fit it."""
    live = checkpoints.rows(progress.model, None)
    with checkpoints.opened(path, "r") as store:
        found = checkpoints.saved_in(store, progress.model, None)
        faults = checkpoints.mismatches(progress.model, found, checkpoints.Leeway())
        try:
            saved = checkpoints.fitted(live, {row: row for row in live}, store, "", others=faults)
        except ValueError:
            return {}
    if progress._score_again is None:
        return {}
    ours = {row: array.copy() for row, array in live.items()}
    try:
        checkpoints.assign(live, saved)
        return {prefix + name: value for name, value in progress._score_again(prefix).items()}
    finally:
        checkpoints.assign(live, ours)
