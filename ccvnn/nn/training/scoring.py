"""A model's loss and metrics on a batch, and their totals over many."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ccvnn.graph import Node, next_serial, postorder
from ccvnn.mpi import Ranks
from ccvnn.nn import losses
from ccvnn.nn.losses import Loss
from ccvnn.nn.training.means import can_be_averaged
from ccvnn.trace import Variable, lift
from ccvnn.transforms.compiled import Jitted

if TYPE_CHECKING:
    from ccvnn.nn.layer import Layer

Measure = str | Loss
Metrics = Measure | Sequence[Measure] | Mapping[str, Measure]
Measures = tuple[tuple[Loss, ...], dict[str, Loss]]
# For metrics that need all the rows at once. By an output's number and the names of those metrics,
# a batch's predictions, targets and any weights.
Rows = dict[tuple[int, tuple[str, ...]], tuple[Any, ...]]


def _function(measure: Measure) -> Loss:
    if callable(measure):
        return measure
    if not isinstance(measure, str) or measure not in losses.BY_NAME:
        known = ", ".join(losses.BY_NAME)
        raise ValueError(
            f"there is no loss or metric {measure!r}; use a function or one of {known}"
        )
    return losses.BY_NAME[measure]


def _without_options(measure: Any) -> Any:
    return measure.func if isinstance(measure, functools.partial) else measure


def built_in_name(measure: Loss) -> str | None:
    """Return the name of one of our losses or metrics, and None for any other function."""
    function = _without_options(measure)
    return next((name for name, ours in losses.BY_NAME.items() if ours is function), None)


def name_of(measure: Any) -> str:
    """Return what a measure is called in the history."""
    measure = _without_options(measure)
    return measure if isinstance(measure, str) else getattr(measure, "__name__", repr(measure))


def resolve(loss: Measure | Sequence[Measure], metrics: Metrics) -> Measures:
    """Return the loss for each output or for all, and the metrics by name."""
    if not isinstance(metrics, Mapping):
        listed = metrics if isinstance(metrics, list | tuple) else [metrics]
        metrics = {name_of(each): each for each in listed}  # type: ignore[misc]
        if len(metrics) < len(listed):
            raise ValueError("two metrics have the same name; pass them in a dict")
    if any(name == "loss" or name.startswith("val_") for name in metrics):
        raise ValueError("a metric's name cannot be 'loss' or start with 'val_'")
    each = loss if isinstance(loss, list | tuple) else [loss]
    return tuple(map(_function, each)), {name: _function(m) for name, m in metrics.items()}  # type: ignore[arg-type]


def _check_pairing(
    function: Loss, result: Node, prediction: Node, target: Node, since: int
) -> None:
    """Refuse a function that broadcasts a column of predictions with a vector of targets.

    Or the other way round. Either would compare each row with every other row's target.
    """
    rows, predicted, known = prediction.shape[0], {prediction}, {target}
    for node in postorder([result], since) if rows > 1 else ():
        ours, theirs = predicted.intersection(node.inputs), known.intersection(node.inputs)
        (predicted if ours else known if theirs else set()).add(node)
        shapes = {x.shape for x in ours | theirs}
        if ours and theirs and node.shape == (rows, rows) and shapes == {(rows,), (rows, 1)}:
            raise ValueError(
                f"{name_of(function)} broadcasts predictions of shape {prediction.shape} against "
                f"targets of {target.shape}, which pairs every row with every other. Reshape one"
            )


def _mean(function: Loss, prediction: Any, target: Any, weights: Any) -> Any:
    since = next_serial()
    takes_weights = weights is not None and "weights" in inspect.signature(function).parameters
    values = lift(function(prediction, target, **({"weights": weights} if takes_weights else {})))
    _check_pairing(function, values.node, prediction.node, target.node, since)
    if takes_weights:
        return values
    if weights is not None and not values.ndim:
        raise ValueError(
            f"with sample weights, {name_of(function)} must return a value for each row, or take "
            "an argument named weights"
        )
    values = values if values.dtype.kind == "f" else values.astype(np.float64)
    return losses.average(values, weights) if values.ndim else values


def _needs_all_rows(metric: Loss, prediction: Any, target: Any, weights: Any) -> bool:
    if built_in_name(metric):
        return False
    if weights is not None and "weights" in inspect.signature(metric).parameters:
        return True
    return not can_be_averaged(metric, prediction.node.spec, target.node.spec)


def _over_all_rows(
    prediction: Any, target: Any, weights: Any = None, *, metrics: dict[str, Loss], name: str
) -> Any:
    return _mean(metrics[name], prediction, target, weights)


def _joined(batches: list[tuple[Any, ...]], names: Sequence[str]) -> list[Any]:
    if len({tuple(x.shape[1:] for x in arrays) for arrays in batches}) > 1:
        raise ValueError(
            f"the metric {names[0]} needs all the rows at once, but the batches differ in their "
            "other axes. Pad them alike, or have it return a value for each row"
        )
    return [np.concatenate(parts) for parts in zip(*batches, strict=True)]


def rows_of(layout: range, *arrays: Any) -> Any:
    """Return how many real rows there are in a batch, which is given as to a `Scorer`."""
    return len(arrays[0]) if arrays[-1].ndim else arrays[-1]


class Scorer:
    """Called on a batch in a trace, it adds to its totals.

    It returns the loss to train on, and the `Rows` that `means` will need.
    """

    _NOT_TRACED = ("_whole",)

    def __init__(self, model: Layer, measures: Measures, training: bool) -> None:
        self.model, (self.loss, self.metrics), self.training = model, measures, training
        self._weight = Variable(0.0)
        self._totals = {("loss", 0): Variable(0.0)}  # by name and output
        self._whole = Jitted(functools.partial(_over_all_rows, metrics=self.metrics), ["name"])

    def _create_state(self) -> bool:
        for key in itertools.product(self.metrics, range(self.model.output_count)):
            self._totals.setdefault(key, Variable(0.0))
        return self.model.built

    def __call__(self, layout: range, *arrays: Any) -> tuple[Any, Rows]:
        """`layout` spans the targets: inputs come before them, and any weights after.

        A batch that has been padded ends in the number of its real rows.
        """
        rows, real = len(arrays[0]), rows_of(layout, *arrays)
        arrays, is_padded = (arrays, False) if arrays[-1].ndim else (arrays[:-1], True)
        targets = arrays[layout.start : layout.stop]
        weights = arrays[-1] if len(arrays) > layout.stop else None
        outputs = self.model(*arrays[: layout.start], training=self.training)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        if len(targets) != len(outputs) or len(self.loss) not in (1, len(outputs)):
            raise ValueError(
                f"the model has {len(outputs)} outputs, but there are {len(targets)} targets and "
                f"{len(self.loss)} losses. Pass a tuple with a target for each output"
            )
        if any(output.shape[:1] != (rows,) for output in outputs):
            raise ValueError(
                f"the model turns {rows} rows into shapes {[y.shape for y in outputs]}. Even a "
                "single feature needs an axis of its own, as in x[:, None]"
            )
        counted: Any = weights
        if is_padded:
            counted = losses.Padded(rows, real)
            counted = counted if weights is None else counted.times(weights)
        scores: dict[tuple[str, int], Any] = {}
        kept: Rows = {}
        for i, (output, target) in enumerate(zip(outputs, targets, strict=True)):
            loss = _mean(self.loss[i % len(self.loss)], output, target, counted)
            scores["loss", 0] = scores["loss", 0] + loss if i else loss
            names = []
            for name, metric in self.metrics.items():
                scores[name, i] = _mean(metric, output, target, counted)
                if _needs_all_rows(metric, output, target, weights):
                    names.append(name)
            if names:
                kept[i, tuple(names)] = output, target, *arrays[layout.stop :]
                scores |= {(name, i): np.float64(0) for name in names}

        weight = real if weights is None else np.sum(counted, dtype=np.float64)
        self._weight.write(self._weight.read() + weight)
        for key, score in scores.items():
            total = self._totals.setdefault(key, Variable(0.0))
            total.write(total.read() + weight * score.astype(np.float64))
        loss = scores["loss", 0]
        if weights is None:
            return loss, kept
        # A row pulls by its own weight, whichever rows share its batch.
        return loss * (weight / (real * weights[0].size)).astype(loss.dtype), kept

    @property
    def has_rows(self) -> bool:
        """Whether anything has counted since the last reset."""
        return bool(self._weight.array)

    def reset(self) -> None:
        """Start the totals again."""
        for total in (self._weight, *self._totals.values()):
            total.array[...] = 0

    @contextlib.contextmanager
    def ignoring(self) -> Iterator[None]:
        """Leave whatever is scored in the block out of the totals."""
        before = {total: total.array.copy() for total in (self._weight, *self._totals.values())}
        yield
        self.reset()
        for total, value in before.items():
            total.array[...] = value

    def means(self, ranks: Ranks, kept: list[Rows]) -> dict[str, float]:
        """Return the loss and the metrics over the rows that the ranks have seen."""
        ours = {key: float(total.array) for key, total in self._totals.items()}
        weights, totals = zip(*ranks.gather((float(self._weight.array), ours)), strict=True)
        if not (weight := sum(weights)):
            raise ValueError("the sample weights are all zero")
        keys = sorted(max(totals, key=len), key=lambda key: key[1])  # a rank without rows has fewer
        scores = {key: sum(each.get(key, 0) for each in totals) / weight for key in keys}
        if not all(map(built_in_name, self.metrics.values())):
            kept = [rows for each in ranks.gather(kept) for rows in each]
        for output, names in kept[0] if kept else ():
            arrays = _joined([rows[output, names] for rows in kept], names)
            scores |= {(name, output): float(self._whole(*arrays, name=name)) for name in names}
        several = keys[-1][1] > 0
        return {
            f"{name}_{i}" if several and name != "loss" else name: score
            for (name, i), score in scores.items()
        }
