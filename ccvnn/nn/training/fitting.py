"""`fit`, `evaluate` and `predict`, which every layer has as methods."""

from __future__ import annotations

import contextlib
import math
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray  # looking it up would be 3% of a small predict

from ccvnn import mpi
from ccvnn.graph import Spec
from ccvnn.nn import data, frames, naming, random, running
from ccvnn.nn.training import scoring
from ccvnn.nn.training.batches import Arrays, Permute, Run, check_batch_size
from ccvnn.nn.training.callbacks import Accord, Callback, Checkpoint, Progress, ProgressBar
from ccvnn.nn.training.feeding import Feeder, counts, learns_from_batches, pad_if_worthwhile
from ccvnn.nn.training.history import History
from ccvnn.nn.training.reuse import Reusing
from ccvnn.nn.training.scoring import Measure, Measures, Metrics, Rows, Scorer
from ccvnn.nn.training.trainer import Trainer
from ccvnn.optim import Adam, Optimizer
from ccvnn.trace import located_errors

if TYPE_CHECKING:
    from ccvnn.nn.layer import Layer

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
    shuffle: bool | Permute = True,
    sample_weight: Any = None,
    validation_data: Any = None,
    metrics: Metrics = (),
    callbacks: Sequence[Callback | Callable[[Progress], Any]] = (),
    resume: Any = None,
    rng: Any = None,
    verbose: bool | None = None,
    comm: Any = None,
    sharded: bool = False,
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
        For arrays. A short last batch is trained on too; with batch norm, a tiny one is joined to
        the one before.
    shuffle : bool or callable
        Whether arrays are taken in a new random order in each epoch. A function is given the
        number of rows before each epoch, and returns as many row numbers.
    sample_weight : array, optional
        How much each row counts, in the loss and the metrics. Rows of weight 0 are left out.
    validation_data : tuple or iterable, optional
        ``(x, y)``, ``(x, y, weights)``, or batches. It is scored in test mode after each epoch.
    metrics : list or dict of str or callable
        More measures to report, given like `loss`. One that is no mean gets all the rows at once.
    callbacks : list of Callback or callable
    resume : path, optional
        A file that `nn.Checkpoint` wrote. Training goes on as if it had never stopped.
    rng : seed or numpy.random.Generator, optional
        Decides the first parameters, the shuffling and the dropout.
    verbose : bool, optional
        Whether to show a progress bar; by default only on a terminal.
    comm : mpi4py communicator, optional
        Its ranks share out each batch, starting from rank 0's parameters and `rng`. All must call
        `fit`, and all end with the same model and history. Only rank 0 prints and saves.
    sharded : bool
        Whether each rank passes only its own part of the data and of the validation data.
        `batch_size` still counts the rows of all the ranks together.

    Returns
    -------
    History
        Each epoch's loss and metrics, over its rows as they were trained on.
    """
    with located_errors(), contextlib.ExitStack() as cleanup:
        if not isinstance(epochs, int | np.integer) or epochs < 0:
            raise ValueError(f"epochs cannot be negative, and must be whole, unlike {epochs!r}")
        feeder = Feeder(model, ranks := mpi.ranks_of(comm), sharded)
        source = feeder.source(x, y, sample_weight, batch_size, 32, epochs)
        validation = feeder.validation(validation_data, batch_size, epochs)
        measures, hooks = scoring.resolve(loss, metrics), _in_order(callbacks)
        scorer, trainer = _trainer(
            model, measures, Adam() if optimizer is None else optimizer, comm
        )
        cleanup.enter_context(trainer.optimizer.lent())
        scorer.reset()
        progress = Progress(trainer, ranks.from_first(lambda: random.generator(rng)), measures)
        progress._sources = {"": source} | ({} if validation is None else {"val_": validation})

        def score_again(prefix: str) -> dict[str, float]:
            """Score on the training or validation data, without the other ranks."""
            given = validation_data if prefix else (x, y, sample_weight)
            if isinstance(validation_data if prefix else x, Iterator):
                return {}
            again = Feeder(model, mpi.ALONE, False).validation(given, batch_size, 1)
            assert again is not None
            return _score(*_tester(model, measures), again.runs(), mpi.ALONE)

        if not (sharded and ranks.size > 1):
            progress._score_again = score_again

        examples = map(data.spec_of, source.example())
        model._specs = tuple(Spec((x.shape[0] or 1, *x.shape[1:]), x.dtype) for x in examples)
        (build := running.Build(progress.rng)).through(model, model._specs)

        @cleanup.push
        def unbuild(error: Any, *_: Any) -> None:
            """A mistake before the first step must not leave parameters of the wrong shapes."""
            if error and not (progress.epoch or scorer.has_rows):
                build.undo()

        for counter in naming.counters(model):
            counter.array[...] = random.first_counter(progress.rng)
        trainer._create_state()
        trainer._agree()
        source.joins = learns_from_batches(model)
        for each in (source, validation):
            pad_if_worthwhile(each, model, measures)
        if ranks.from_first(lambda: resume is not None):
            progress.load(resume)
        feeder.check_columns(model, model._specs, learning=True)
        verbose = sys.stderr is not None and sys.stderr.isatty() if verbose is None else verbose
        if verbose and not ranks.rank:
            hooks.append(bar := ProgressBar(epochs, progress.epoch))
            cleanup.callback(bar.bar.close)

        permute = feeder.shuffler(shuffle, progress.rng)
        _tell(hooks, "on_train_begin", progress)
        while progress.epoch < epochs and not progress.stop:
            try:
                scores = _score(scorer, trainer.step, source.runs(permute), ranks)
            except FloatingPointError as error:
                error.add_note(f"  in epoch {progress.epoch + 1}: {_ADVICE}")
                raise
            if feeder.columns and feeder.columns != model._columns:
                frames.remember(model, feeder.columns)
            if validation is not None:
                tested = _score(*_tester(model, measures), validation.runs(), ranks)
                if math.isnan(tested["loss"]):
                    raise FloatingPointError(
                        f"the validation loss is NaN after epoch {progress.epoch + 1}: look for "
                        "NaN in the validation data"
                    )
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
    comm: Any = None,
    sharded: bool = False,
) -> Any:
    """Return the mean loss over all rows, in test mode; with `metrics`, a dict of it and them.

    The arguments are as for `fit`, but batches have 1,024 rows by default.
    """
    with located_errors():
        feeder = Feeder(model, mpi.ranks_of(comm), sharded)
        source = feeder.source(x, y, sample_weight, batch_size, 1024, 1)
        feeder.check_columns(model, list(map(data.spec_of, source.example())), learning=False)
        tester = _tester(model, scoring.resolve(loss, metrics or ()))
        scores = _score(*tester, source.runs(), feeder.ranks)
    return scores["loss"] if metrics is None else scores


def predict(model: Layer, x: Any, batch_size: int | None = None) -> Any:
    """Return the outputs in test mode, for an array or a data frame, or a tuple of them.

    With `batch_size`, the rows go through that many at a time, which bounds the memory used.
    """
    if type(x) is ndarray and batch_size is None:
        return model._test(x)
    with located_errors():
        inputs = frames.inputs_of(model, data.several(x, counts(model)[0]))
        if batch_size is None or not len(inputs[0]):
            return model._test(*inputs)
        check_batch_size(batch_size)
        whole = data.batch_of((len(inputs), 0), {}, inputs, ())
        parts = [model._test(*arrays) for _, arrays in Arrays(whole, batch_size).batches()]
    if isinstance(parts[0], tuple):
        return tuple(map(np.concatenate, zip(*parts, strict=True)))
    return np.concatenate(parts)


def _in_order(callbacks: Any) -> list[Any]:
    """Return the callbacks with checkpoints last, so that those save what the others did."""
    for each in (callbacks := list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]):
        if isinstance(each, type) or not (isinstance(each, Callback) or callable(each)):
            raise TypeError(f"a callback is an instance of nn.Callback or a function, not {each!r}")
    last = [each for each in callbacks if isinstance(each, Checkpoint)]
    return [*(each for each in callbacks if not isinstance(each, Checkpoint)), Accord(), *last]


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


def _trainer(
    model: Layer, measures: Measures, optimizer: Optimizer, comm: Any
) -> tuple[Scorer, Trainer]:
    def make() -> tuple[Scorer, Trainer]:
        scorer = Scorer(model, measures, training=True)
        return scorer, Trainer(
            model, scorer, optimizer, has_aux=True, batch_weight=scoring.rows_of, comm=comm
        )

    return _kept(model, "training", (measures, optimizer, mpi.ranks_of(comm)), make)


def _tester(model: Layer, measures: Measures) -> tuple[Scorer, Reusing]:
    def make() -> tuple[Scorer, Reusing]:
        scorer = Scorer(model, measures, training=False)
        return scorer, Reusing(scorer.__call__)

    # A scorer has totals, which two threads must not share.
    return _kept(model, "testing", (measures, threading.get_ident()), make)


def _score(
    scorer: Scorer, step: Reusing, runs: Iterable[Run], ranks: mpi.Ranks
) -> dict[str, float]:
    scorer.reset()
    kept: list[Rows] = []
    for layout, batches in runs:
        if len(batches) > 1:
            kept += _call_on_each(step, layout, batches)
        elif len(batches[0][0]):
            if rows := step(layout, *batches[0])[1]:
                kept.append(rows)
        elif scorer.training:  # the other ranks have rows, and wait for this one
            with scorer.ignoring():
                step(layout, *batches[0])
    return scorer.means(ranks, kept)


def _call_on_each(
    step: Reusing, layout: range, batches: list[tuple[data.Array, ...]]
) -> list[Rows]:
    """Look the program up once for a run if it lasts, since no user's code runs between its steps.

    A `scan` over the run saves 0.4 us more a step, but takes 12 ms longer to compile (the digits
    benchmark), and a step that failed would undo those before it.
    """
    compiled, kept = None, []
    for arrays in batches:
        if compiled is None or not compiled.is_lasting:
            compiled, arguments = step._look_up((layout, *arrays), {})
            inputs = compiled.inputs(arguments)
        inputs[: len(arrays)] = arrays
        if rows := compiled.run(inputs)[1]:
            kept.append(rows)
    return kept
