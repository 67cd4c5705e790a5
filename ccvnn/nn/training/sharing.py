"""One rank's part of each batch, when several ranks train or score together."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ccvnn.mpi import Ranks
from ccvnn.nn.data import Array, Batch
from ccvnn.nn.training.batches import Item, Permute, Run, Source, Stream, rows_to_join

SAMPLED_ROWS, SAMPLED_VALUES = 16, 64  # by which ranks compare their data


def _check_alike(ranks: Ranks, arrays: tuple[Array, ...]) -> None:
    """Refuse shards that were passed as the whole, since most of their rows would go unused."""
    rows = len(arrays[0]) if arrays else 0
    picks = np.linspace(0, rows - 1, min(rows, SAMPLED_ROWS)).astype(int)
    sample = []
    for array in arrays:
        values = array[picks].reshape(len(picks), array[:1].size)
        sample.append(values[:, :: 1 + values.shape[1] // SAMPLED_VALUES])
    (shapes, first), *others = ranks.gather(([array.shape for array in arrays], sample))
    for theirs, values in others:
        pairs = zip(first, values, strict=True)
        if theirs != shapes or not all(np.allclose(a, b, atol=0, equal_nan=True) for a, b in pairs):
            raise ValueError(
                "the ranks were given different data. If each has a part of it, pass sharded=True"
            )


def _part(ranks: Ranks, start: Any, stop: Any) -> tuple[Any, Any]:
    """Return where this rank's even share of some rows starts and stops."""
    return tuple(start + (stop - start) * (ranks.rank + i) // ranks.size for i in (0, 1))


def _in_proportion(cuts: Array, counts: list[int], rank: int) -> Array:
    """Return how many of the rows before each cut are a rank's, if each shard is used evenly."""
    for i, count in enumerate(counts[: rank + 1]):
        taken = np.rint(cuts * (count / max(sum(counts[i:]), 1))).astype(int)
        cuts = cuts - taken
    return taken


class SharedArrays(Source):
    """Arrays that every rank has whole, or of which each has a shard."""

    def __init__(self, whole: Batch, batch_size: int, ranks: Ranks, sharded: bool) -> None:
        self._layout, self._arrays, self._size = whole.layout, whole.arrays, batch_size
        self._ranks, self._sharded, self._counted = ranks, sharded, whole.counted_rows()
        if not any(ranks.gather(len(self._counted))):
            raise ValueError("no rank has any rows")
        if not sharded:
            _check_alike(ranks, self._arrays)

    def _spans(self, count: int) -> tuple[Array, Array]:
        """Return where this rank's part of each batch starts and stops, among `count` rows."""
        counts = self._ranks.gather(count)
        rows = sum(counts) if self._sharded else count
        starts = np.arange(0, rows, self._size)
        joins = self.joins and rows_to_join(rows, self._size)
        cuts = np.append(starts[:-1] if joins else starts, rows)
        if not self._sharded:
            self._ranks.check_equal("which rows have weight 0", count)
            return _part(self._ranks, cuts[:-1], cuts[1:])
        cuts = _in_proportion(cuts, counts, self._ranks.rank)
        return cuts[:-1], cuts[1:]

    def example(self) -> list[Array]:
        return [array[: self._size] for array in self._arrays[: self._layout.start]]

    def runs(self, permute: Permute | None = None) -> Iterator[Run]:
        """Go through this rank's rows of each batch, of which there may be none."""
        order = permute(len(self._arrays[0]), self._counted) if permute else self._counted
        for start, stop in zip(*self._spans(len(order)), strict=True):
            yield self._layout, [tuple(array[order[start:stop]] for array in self._arrays)]


class SharedStream(Stream):
    """Batches that every rank reads alike, or each rank's own, which may run out early."""

    def __init__(self, *stream: Any, ranks: Ranks, sharded: bool) -> None:
        super().__init__(*stream)
        self._ranks, self._sharded = ranks, sharded

    def _extent(self, arrays: tuple[Array, ...]) -> tuple[int, Any]:
        rows, forms = zip(*self._ranks.gather(super()._extent(arrays)), strict=True)
        return sum(rows), forms

    def _items(self) -> Iterator[Item]:
        for item in itertools.chain(super()._items(), itertools.repeat(None)):
            emptied = item and (item[0], tuple(array[:0] for array in item[1]))
            if not (present := [each for each in self._ranks.gather(emptied) if each]):
                return
            layout, arrays = item or present[0]
            if not self._sharded:
                _check_alike(self._ranks, arrays)
                rows = slice(*_part(self._ranks, 0, len(arrays[0])))
                arrays = tuple(array[rows] for array in arrays)
            yield layout, arrays
