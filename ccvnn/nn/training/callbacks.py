"""Things that `fit` does between epochs."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ccvnn.nn import checkpoints
from ccvnn.nn.checkpoints import Arrays
from ccvnn.nn.training import rivals
from ccvnn.nn.training.batches import Source
from ccvnn.nn.training.history import History
from ccvnn.nn.training.scoring import Measures, built_in_name
from ccvnn.nn.training.trainer import Trainer
from ccvnn.optim import Optimizer
from ccvnn.trace.checks import require

if TYPE_CHECKING:
    from ccvnn.nn.layer import Layer

Mode = Literal["min", "max"] | None

# The words in a measure's name that say which way is better, and those that turn it round.
_FALLS = frozenset({"loss", "error", "err", "mse", "rmse", "sse", "mae", "mape", "nll", "entropy"})
_RISES = frozenset({"accuracy", "acc", "r2", "auc", "f1", "precision", "recall", "iou", "psnr"})
_NEGATES = frozenset({"neg", "negative", "negated", "minus", "not", "inv", "inverse"})


@dataclass(eq=False)
class Progress:
    """A call of `fit`, as its callbacks see it. Setting `stop` ends it after this epoch."""

    trainer: Trainer
    rng: np.random.Generator
    measures: Measures
    history: History = field(default_factory=History)
    kept: Arrays = field(default_factory=dict)  # what callbacks want saved for a resumed run
    stop: bool = False
    _marks: dict[str, str] = field(default_factory=dict)  # of the latest save to each path
    _sources: dict[str, Source] = field(default_factory=dict)  # by the prefix of their measures
    _score_again: Callable[[str], dict[str, float]] | None = None  # on one of those

    @property
    def model(self) -> Layer:
        """The model in training."""
        return self.trainer.models[0]

    @property
    def optimizer(self) -> Optimizer:
        """Its optimizer."""
        return self.trainer.optimizer

    @property
    def rank(self) -> int:
        """This process's rank in the communicator, or 0 without one."""
        return self.trainer._ranks.rank

    @property
    def epoch(self) -> int:
        """How many epochs have ended."""
        return self.history.epochs

    def save(self, path: Any) -> None:
        """Write a checkpoint that `fit` can resume from."""
        notes: dict[str, Any] = {"history": self.history, "losses": self._losses}
        notes["saves"] = sorted(self.model._saves)
        notes["data"] = {prefix: each.checksum for prefix, each in self._sources.items()}
        mark = self.trainer._save(path, self.rng, notes, self.kept)
        place = checkpoints.describe(path)
        self.model._saves = self.model._saves - {self._marks.get(place)} | {mark}
        self._marks[place] = mark

    @property
    def _losses(self) -> list[str]:
        return [built_in_name(loss) or "" for loss in self.measures[0]]

    def load(self, path: Any) -> None:
        """Go back to a checkpoint."""
        notes, self.kept = self.trainer._load(path, self.rng, needs="history")
        self.history = History(notes["history"])


class Callback:
    """The base class. A plain function of the `Progress` also serves, as `on_epoch_end`."""

    def on_train_begin(self, progress: Progress) -> None:
        """Called before the first epoch, and after resuming."""

    def on_epoch_end(self, progress: Progress) -> None:
        """Called once the epoch is in the history."""

    def on_train_end(self, progress: Progress) -> None:
        """Called after the last epoch, unless there was an error."""


def _mode_of(name: str, measures: Measures) -> Mode:
    """Return which way is better for a name in the history, if that is plain."""
    for key, metric in measures[1].items():
        ours = built_in_name(metric)
        if ours and re.fullmatch(rf"(val_)?{re.escape(key)}(_\d+)?", name):
            return "max" if ours.endswith("accuracy") else "min"
    words = set(re.split(r"[\W_]+", name.lower()))
    falls, rises = bool(words & _FALLS), bool(words & _RISES)
    if falls == rises or words & _NEGATES:
        return None
    return "min" if falls else "max"


class Monitor(Callback):
    """A callback that follows one measure. It goes by the history alone, so it resumes rightly."""

    def __init__(self, monitor: str | None, mode: Mode, min_delta: float = 0.0) -> None:
        require(mode in ("min", "max", None), f"mode must be 'min', 'max' or None, not {mode!r}")
        self.monitor, self.mode, self.min_delta = monitor, mode, abs(min_delta)
        self._seen: tuple[Sequence[float], int, float, int] = (), 0, math.inf, 0

    def _followed(self, progress: Progress) -> tuple[str, int]:
        """Return the measure's name, and the sign that makes a lower value a better one."""
        history = progress.history
        name = self.monitor or ("val_loss" if "val_loss" in history else "loss")
        if name not in history:
            raise ValueError(f"cannot monitor {name!r}: the history has {', '.join(history)}")
        if (mode := self.mode or _mode_of(name, progress.measures)) is None:
            raise ValueError(
                f"{type(self).__name__} cannot tell whether {name!r} should rise or fall. Pass "
                "mode='max' or mode='min'"
            )
        return name, 1 if mode == "min" else -1

    def _epochs_since_best(self, progress: Progress) -> int:
        name, sign = self._followed(progress)
        values = progress.history[name]
        _, start, best, since = self._seen if self._seen[0] is values else ((), 0, math.inf, 0)
        for value in values[start:]:
            better = sign * value < best - self.min_delta
            best, since = (sign * value, 0) if better else (best, since + 1)
        self._seen = values, len(values), best, since
        return since


def _positive(count: int, what: str) -> int:
    require(count >= 1, f"{what} must be at least 1, not {count}")
    return count


class EarlyStopping(Monitor):
    """Stops after `patience` epochs without improvement.

    Parameters
    ----------
    monitor : str, optional
        A name in the history; by default "val_loss" if there is one, and otherwise "loss".
    patience : int
    min_delta : float
        A smaller change is no improvement.
    mode : {"min", "max"}, optional
        Which way is better. It is needed unless the measure is built in, or its name says so
        plainly, as "val_r2", "acc" and "max_error" do.
    restore_best : bool
        Whether training ends with the parameters and states of the best epoch.
    """

    def __init__(
        self,
        monitor: str | None = None,
        *,
        patience: int = 10,
        min_delta: float = 0.0,
        mode: Mode = None,
        restore_best: bool = True,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        self.patience, self.restore_best = _positive(patience, "patience"), restore_best

    def _rows(self, progress: Progress) -> Arrays:
        return checkpoints.rows(progress.model, f"best {self.monitor or ''}".strip())

    def on_train_begin(self, progress: Progress) -> None:
        if progress.epoch:
            progress.stop |= self._epochs_since_best(progress) >= self.patience

    def on_epoch_end(self, progress: Progress) -> None:
        since = self._epochs_since_best(progress)
        if self.restore_best and not since:
            progress.kept |= {row: array.copy() for row, array in self._rows(progress).items()}
        progress.stop |= since >= self.patience

    def on_train_end(self, progress: Progress) -> None:
        for row, array in self._rows(progress).items():
            if self.restore_best and row in progress.kept:
                array[...] = progress.kept[row].reshape(array.shape)


class ReduceOnPlateau(Monitor):
    """Multiplies the learning rates by `factor` after each `patience` epochs without improvement.

    The other arguments are as for `EarlyStopping`.
    """

    def __init__(
        self,
        monitor: str | None = None,
        *,
        factor: float = 0.5,
        patience: int = 5,
        min_delta: float = 0.0,
        mode: Mode = None,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        require(0 < factor < 1, f"factor must be between 0 and 1, not {factor}")
        self.factor, self.patience = factor, _positive(patience, "patience")

    def on_epoch_end(self, progress: Progress) -> None:
        since = self._epochs_since_best(progress)
        if since and not since % self.patience:
            for optimizer in progress.optimizer.family():
                optimizer.learning_rate *= self.factor


class Checkpoint(Monitor):
    """Saves all that ``fit(..., resume=path)`` needs; ``model.load(path)`` reads it too.

    It saves after `every` epochs and after the last, or with `best_only` whenever `monitor`
    improves (see `EarlyStopping`). Each save replaces the one before, all or nothing.

    `best_only` keeps an earlier fit under the same loss until it is beaten, if the file is of this
    model, or if this callback wrote it for another model on the same data, as in restarts. Any
    other file is replaced. If this model's data have changed, the saved one is scored on the new.
    """

    def __init__(
        self,
        path: Any,
        *,
        every: int = 1,
        best_only: bool = False,
        monitor: str | None = None,
        mode: Mode = None,
    ) -> None:
        super().__init__(monitor, mode)
        unused = every != 1 if best_only else monitor or mode
        require(not unused, "a Checkpoint takes either `every`, or best_only and `monitor`")
        self.path, self.every, self.best_only = path, _positive(every, "every"), best_only
        self._to_beat: dict[str, float] = {}  # the scores of the file when this fit began
        self._mark: str | None = None  # of the save that was the best at the last epoch

    def on_train_begin(self, progress: Progress) -> None:
        if not progress.rank:
            checkpoints.check_writable(self.path)
            if self.best_only:
                self._mark, self._to_beat = rivals.in_file(
                    self.path, progress, self.monitor, self._mark
                )

    def on_epoch_end(self, progress: Progress) -> None:
        if self.best_only:
            name, sign = self._followed(progress)
            to_beat = sign * self._to_beat[name] if name in self._to_beat else math.inf
            is_worse = sign * progress.history[name][-1] >= to_beat
            due = not (self._epochs_since_best(progress) or is_worse)
        else:
            due = progress.stop or not progress.epoch % self.every
        if due:
            progress.save(self.path)
            self._mark = progress._marks[checkpoints.describe(self.path)]


class Accord(Callback):
    """Keeps the ranks together whatever callbacks each has: any can stop, and rank 0 sets rates."""

    def on_epoch_end(self, progress: Progress) -> None:
        if (ranks := progress.trainer._ranks).size > 1:
            family = progress.optimizer.family()
            ours = progress.stop, [each.learning_rate for each in family]
            stops, rates = zip(*ranks.gather(ours), strict=True)
            progress.stop = any(stops)
            for each, rate in zip(family, rates[0], strict=True):
                each.learning_rate = rate

    on_train_begin = on_epoch_end

    def on_train_end(self, progress: Progress) -> None:
        progress.trainer._agree()


class ProgressBar(Callback):
    """Shows the epochs going by, with the latest measures."""

    def __init__(self, epochs: int, done: int) -> None:
        from tqdm import tqdm

        self.bar = tqdm(total=epochs, initial=done, unit="epoch")

    def on_epoch_end(self, progress: Progress) -> None:
        self.bar.set_postfix({k: v[-1] for k, v in progress.history.items()}, refresh=False)
        self.bar.update()
