"""`fit`, `evaluate` and `predict`, which every layer has as methods."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ccvnn.foreign import is_array
from ccvnn.nn import data, naming, random, running
from ccvnn.nn.training import scoring
from ccvnn.nn.training.callbacks import Callback, Checkpoint, Progress, ProgressBar
from ccvnn.nn.training.history import History
from ccvnn.nn.training.scoring import Measure, Measures, Metrics, Scorer
from ccvnn.nn.training.trainer import Trainer
from ccvnn.optim import Adam, Optimizer
from ccvnn.trace import located_errors
from ccvnn.transforms.compiled import Jitted

if TYPE_CHECKING:
    from ccvnn.nn.layer import Layer

Reader = Callable[..., data.Batch]  # checks x, y and perhaps weights
_ADVICE = "look for NaN in the data, or lower the learning rate"


def fit(
    model: Layer,
    x: Any,
    y: Any = None,
    *,
    loss: Measure | Sequence[Measure] = "mse",
    optimizer: Optimizer | None = None,
    epochs: int = 1,
    batch_size: int | None = None,
    shuffle: bool | data.Permute = True,
    sample_weight: Any = None,
    validation_data: Any = None,
    metrics: Metrics = (),
    callbacks: Sequence[Callback | Callable[[Progress], Any]] = (),
    resume: Any = None,
    rng: Any = None,
    verbose: bool | None = None,
) -> History:
    """Train the model, building it first if need be.

    A loss that stops being finite raises FloatingPointError, and leaves the last finite parameters.

    Parameters
    ----------
    x, y : arrays, memory-mapped arrays or data frames
        Tuples of them, for several inputs or outputs. Without `y`, `x` is an iterable of batches
        ``(x, y)`` or ``(x, y, weights)``, or a function that returns one for each epoch.
    loss : str or callable, or a list with one for each output
        A name from `nn.losses`, or a function of predictions and targets that returns the mean
        loss, or each row's. The outputs' losses add up.
    optimizer : Optimizer, default Adam()
    epochs : int
        In all, counting any that `resume` has behind it.
    batch_size : int, default 32
        For arrays. A short last batch is trained on too.
    shuffle : bool or callable
        Whether arrays are taken in a new random order in each epoch. A function is given the
        number of rows before each epoch, and returns as many row numbers.
    sample_weight : array, optional
        How much each row counts, in the loss and the metrics.
    validation_data : tuple or iterable, optional
        ``(x, y)``, ``(x, y, weights)``, or batches. It is scored in test mode after each epoch.
    metrics : list or dict of str or callable
        More measures to report, given like `loss`.
    callbacks : list of Callback or callable
    resume : path, optional
        A file that `nn.Checkpoint` wrote. Training goes on as if it had never stopped.
    rng : seed or numpy.random.Generator, optional
        Decides the first parameters, the shuffling and the dropout.
    verbose : bool, optional
        Whether to show a progress bar; by default only on a terminal.

    Returns
    -------
    History
        Each epoch's mean loss and metrics, over its rows as they were trained on.
    """
    with located_errors(), contextlib.ExitStack() as cleanup:
        if not isinstance(epochs, int | np.integer) or epochs < 0:
            raise ValueError(f"epochs cannot be negative, and must be whole, unlike {epochs!r}")
        read = _reader(model, columns := dict(model._columns or {}))
        source = _source(read, x, y, sample_weight, batch_size, 32, epochs)
        validation = _validation(read, validation_data, batch_size, epochs)
        measures, hooks = scoring.resolve(loss, metrics), _in_order(callbacks)
        scorer, trainer = _trainer(model, measures, Adam() if optimizer is None else optimizer)
        scorer.reset()
        progress = Progress(trainer, random.generator(rng))

        model._specs = tuple(map(data.spec_of, source.example()))
        (build := running.Build(progress.rng)).through(model, model._specs)

        @cleanup.push
        def unbuild(error: Any, *_: Any) -> None:
            """A mistake before the first step must not leave parameters of the wrong shapes."""
            if error and not (progress.epoch or scorer.has_rows):
                build.undo()

        for counter in naming.counters(model):
            counter.array[...] = random.first_counter(progress.rng)
        if resume is not None:
            progress.load(resume)
        if sys.stderr is not None and sys.stderr.isatty() if verbose is None else verbose:
            hooks.append(bar := ProgressBar(epochs, progress.epoch))
            cleanup.callback(bar.bar.close)

        permute = shuffle if callable(shuffle) else progress.rng.permutation if shuffle else None
        _tell(hooks, "on_train_begin", progress)
        while progress.epoch < epochs and not progress.stop:
            try:
                scores = _score(scorer, trainer.step, source.batches(permute))
            except FloatingPointError as error:
                error.add_note(f"  in epoch {progress.epoch + 1}: {_ADVICE}")
                raise
            if columns:
                model._columns = columns
            if validation is not None:
                tested = _score(*_tester(model, measures), validation.batches())
                scores |= {f"val_{name}": value for name, value in tested.items()}
            for name, value in scores.items():
                progress.history.setdefault(name, []).append(value)
            progress.stop = progress.epoch == epochs
            _tell(hooks, "on_epoch_end", progress)
        _tell(hooks, "on_train_end", progress)
    return progress.history


def evaluate(
    model: Layer,
    x: Any,
    y: Any = None,
    *,
    loss: Measure | Sequence[Measure] = "mse",
    batch_size: int | None = None,
    sample_weight: Any = None,
    metrics: Metrics | None = None,
) -> Any:
    """Return the mean loss over all rows, in test mode; with `metrics`, a dict of it and them.

    The arguments are as for `fit`, but batches have 1,024 rows by default.
    """
    with located_errors():
        read = _reader(model, dict(model._columns or {}))
        source = _source(read, x, y, sample_weight, batch_size, 1024, 1)
        scores = _score(*_tester(model, scoring.resolve(loss, metrics or ())), source.batches())
    return scores["loss"] if metrics is None else scores


def predict(model: Layer, x: Any, batch_size: int | None = None) -> Any:
    """Return the outputs in test mode, for an array or a data frame, or a tuple of them.

    With `batch_size`, the rows go through that many at a time, which bounds the memory used.
    """
    if type(x) is np.ndarray and batch_size is None:
        return model._test(x)
    with located_errors():
        inputs = data.inputs_of(model._columns, data.several(x, _counts(model)[0]))
        if batch_size is None or not len(inputs[0]):
            return model._test(*inputs)
        whole = data.batch_of((len(inputs), 0), {}, inputs, ())
        parts = [model._test(*arrays) for _, arrays in data.Arrays(whole, batch_size).batches()]
    if isinstance(parts[0], tuple):
        return tuple(map(np.concatenate, zip(*parts, strict=True)))
    return np.concatenate(parts)


def _counts(model: Layer) -> tuple[int, int]:
    """Return how many inputs and outputs a model is known to have."""
    return len(getattr(model, "_inputs", model._specs) or ()), model.output_count


def _reader(model: Layer, columns: data.Columns) -> Reader:
    return functools.partial(data.batch_of, _counts(model), columns)


def _source(
    read: Reader, x: Any, y: Any, weights: Any, batch_size: int | None, default: int, passes: int
) -> data.Arrays | data.Stream:
    if y is None:
        if weights is not None or batch_size is not None:
            raise ValueError("batch_size and sample_weight are for arrays x and y, not for batches")
        return data.Stream(x, read, passes)
    return data.Arrays(read(x, y, weights), default if batch_size is None else batch_size)


def _validation(
    read: Reader, given: Any, batch_size: int | None, epochs: int
) -> data.Arrays | data.Stream | None:
    if given is None:
        return None
    listed = isinstance(given, list) and any(map(is_array, given))
    if listed or isinstance(given, tuple):
        if len(given) in (2, 3):
            x, y, weights = (*given, None)[:3]
            return _source(read, x, y, weights, None, max(batch_size or 0, 256), epochs)
    elif not is_array(given) and (callable(given) or np.iterable(given)):
        return data.Stream(given, read, epochs)
    raise ValueError("validation_data is (x, y), (x, y, weights) or an iterable of batches")


def _in_order(callbacks: Any) -> list[Any]:
    """Return the callbacks with checkpoints last, so that those save what the others did."""
    for each in (callbacks := list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]):
        if isinstance(each, type) or not (isinstance(each, Callback) or callable(each)):
            raise TypeError(f"a callback is an instance of nn.Callback or a function, not {each!r}")
    return sorted(callbacks, key=lambda each: isinstance(each, Checkpoint))


def _tell(callbacks: list[Any], event: str, progress: Progress) -> None:
    for each in callbacks:
        if isinstance(each, Callback):
            getattr(each, event)(progress)
        elif event == "on_epoch_end":
            each(progress)


def _kept(model: Layer, role: str, key: Any, make: Callable[[], Any]) -> Any:
    """Return what was last compiled for a role, if it was for the same key."""
    programs = vars(model).setdefault("_programs", {})
    found = programs.get(role)
    if found is None or found[0] != key:
        programs[role] = found = key, make()
    return found[1]


def _trainer(model: Layer, measures: Measures, optimizer: Optimizer) -> tuple[Scorer, Trainer]:
    def make() -> tuple[Scorer, Trainer]:
        scorer = Scorer(model, measures, training=True)
        return scorer, Trainer(model, scorer, optimizer, batch_weight=lambda _, x, *__: len(x))

    return _kept(model, "training", (measures, optimizer), make)


def _tester(model: Layer, measures: Measures) -> tuple[Scorer, Jitted]:
    def make() -> tuple[Scorer, Jitted]:
        scorer = Scorer(model, measures, training=False)
        return scorer, Jitted(scorer.__call__)

    # A scorer has totals, which two threads must not share.
    return _kept(model, "testing", (measures, threading.get_ident()), make)


def _score(scorer: Scorer, step: Jitted, batches: Iterable[data.Item]) -> dict[str, float]:
    scorer.reset()
    for layout, arrays in batches:
        step(layout, *arrays)
    return scorer.means()
