"""Choosing the source of batches for what `fit` and `evaluate` were given."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ccvnn.exchange import columns
from ccvnn.foreign import is_array
from ccvnn.graph import Spec
from ccvnn.mpi import Ranks
from ccvnn.nn import _topology, data, frames
from ccvnn.nn.training.batches import Arrays, Permute, Source, Stream, check_batch_size
from ccvnn.nn.training.reuse import is_ours
from ccvnn.nn.training.scoring import Measures
from ccvnn.nn.training.sharing import SharedArrays, SharedStream

if TYPE_CHECKING:
    from ccvnn.nn.layer import Layer

# Rows of padding times parameters. This many cost 40 us an epoch, and a compilation 12 ms or more.
MOST_WASTED = 1_000_000


def counts(model: Layer) -> tuple[int, int]:
    """Return how many inputs and outputs a model is known to have."""
    return len(getattr(model, "_inputs", model._specs) or ()), model.output_count


def pad_if_worthwhile(source: Source | None, model: Layer, measures: Measures) -> None:
    """Have a short last batch filled up with rows that do not count, to spare it a compilation.

    This goes by shapes alone, so that a resumed run chooses alike.
    """
    if not isinstance(source, Arrays) or not source.missing_rows:
        return
    inputs = source.example()
    positions = max(math.prod(x.shape[1 : -1 if x.dtype.kind == "f" else None]) for x in inputs)
    size = sum(array.size for array in model.parameters().values())
    source.pads = (
        source.missing_rows * positions * size <= MOST_WASTED
        and all(x.ndim > 1 for x in inputs)
        and all(layer._keeps_rows_apart() for layer, *_ in _topology.applications(model))
        and all(map(is_ours, [*measures[0], *measures[1].values()]))
    )


def learns_from_batches(model: Layer) -> bool:
    """Say whether training takes statistics from each batch, as batch norm does."""
    return any(
        trainable and "training" in layer._wants and any(layer._states)
        for layer, _, trainable, _ in _topology.applications(model)
    )


def _users_order(shuffle: Callable[[int], Any], rows: int, counted: data.Array) -> data.Array:
    order = np.asarray(shuffle(rows))
    fits = order.shape == (rows,) and order.dtype.kind in "iu"
    if not fits or (rows and (order.min() < 0 or order.max() >= rows)):
        raise ValueError(f"shuffle must return {rows} whole numbers, from 0 to {rows - 1}")
    order = order.astype(np.intp, copy=False)
    return order if len(counted) == rows else order[np.isin(order, counted)]


class Feeder:
    """Checks data for one model, and notes the columns of any data frames."""

    def __init__(self, model: Layer, ranks: Ranks, sharded: bool) -> None:
        self.ranks, self.columns = ranks, dict(model._columns or {})
        self._counts, self._sharded = counts(model), sharded and ranks.size > 1

    def check_columns(self, model: Layer, specs: Sequence[Spec], *, learning: bool) -> None:
        """Refuse the frames so far if the model, as it has been built or resumed, wants others."""
        frames.check_met(model, self.columns, specs, learning=learning)
        for place, first in (model._columns or {}).items():
            given = self.columns.setdefault(place, first)
            if given != first and set(given) == set(first):
                columns.refuse(place[0], first, given)

    def _read(self, x: Any, y: Any, weights: Any = None) -> data.Batch:
        least = 0 if self._sharded else 1
        return data.batch_of(self._counts, self.columns, x, y, weights, least_rows=least)

    def source(
        self, x: Any, y: Any, weights: Any, batch_size: int | None, default: int, passes: int
    ) -> Source:
        """Return the source for arrays, or without `y` for the user's batches."""
        form = y is None, weights is None, batch_size, self._sharded, passes
        self.ranks.check_equal(
            "the kind of data, sample_weight, batch_size, sharded or epochs", form
        )
        if y is None:
            if weights is not None or batch_size is not None:
                raise ValueError(
                    "batch_size and sample_weight are for arrays x and y, not for batches"
                )
            if self.ranks.size == 1:
                return Stream(x, self._read, passes)
            return SharedStream(x, self._read, passes, ranks=self.ranks, sharded=self._sharded)
        whole = self._read(x, y, weights)
        check_batch_size(size := default if batch_size is None else batch_size)
        if whole.weights is not None:
            whole = whole._replace(
                weights=whole.weights / self._mean(whole.weights[whole.counted_rows()])
            )
        if self.ranks.size == 1:
            return Arrays(whole, size)
        return SharedArrays(whole, size, self.ranks, self._sharded)

    def _mean(self, weights: data.Array) -> np.float64:
        ours = weights.sum(dtype=np.float64), weights.size
        total, count = np.sum(self.ranks.gather(ours), axis=0)
        if not total:
            raise ValueError("the sample weights are all zero")
        return total / count

    def validation(self, given: Any, batch_size: int | None, epochs: int) -> Source | None:
        """Return the source for `validation_data`."""
        self.ranks.check_equal("having validation_data", given is None)
        if given is None:
            return None
        if isinstance(given, tuple) or (isinstance(given, list) and any(map(is_array, given))):
            if len(given) in (2, 3):
                x, y, weights = (*given, None)[:3]
                return self.source(x, y, weights, None, max(batch_size or 0, 256), epochs)
        elif not is_array(given) and (callable(given) or np.iterable(given)):
            return self.source(given, None, None, None, 0, epochs)
        raise ValueError("validation_data is (x, y), (x, y, weights) or an iterable of batches")

    def shuffler(self, shuffle: Any, rng: np.random.Generator) -> Permute | None:
        """Return what orders each epoch's rows. It draws alike from `rng` on every rank."""
        if callable(shuffle):
            return functools.partial(_users_order, shuffle)
        if not shuffle:
            return None
        if not self._sharded:
            return lambda _, rows: rng.permutation(rows)

        def of_shard(_: int, rows: data.Array) -> data.Array:
            seed = int(rng.integers(2**63)) + self.ranks.rank
            return np.random.default_rng(seed).permutation(rows)

        return of_shard
