"""Going through data batch by batch."""

import functools
import itertools
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ccvnn.foreign import is_array
from ccvnn.nn.data import Array, Batch

GATHERED_BYTES = 1 << 19  # shuffled rows are fetched this much at a time, and stay in cache
LONGEST_RUN = 256  # batches; more would spread the cost of a fetch no thinner
FEW_ROWS = 16  # more than these give batch norm fair statistics

Permute = Callable[[int, Array], Array]  # given how many rows there are, orders those that count
Item = tuple[range, tuple[Array, ...]]  # a batch's layout and arrays
Run = tuple[range, list[tuple[Array, ...]]]  # several, if they are dense, native and all alike


def check_batch_size(batch_size: Any) -> None:
    """Refuse a batch size that is not a positive integer."""
    if not isinstance(batch_size, int | np.integer) or batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, and whole, not {batch_size!r}")


def rows_to_join(rows: int, batch_size: int) -> int:
    """Return how many rows the last two batches have, if the last is too small to stand alone."""
    left = rows % batch_size
    is_tiny = rows > batch_size and 0 < left <= min(batch_size // 2, FEW_ROWS)
    return batch_size + left if is_tiny else 0


class Source:
    """Where batches come from. Rows of weight 0 are in none of them."""

    joins = False  # whether `runs` adds a tiny last batch to the one before
    _arrays: tuple[Array, ...] = ()  # all the data, if it is at hand

    @functools.cached_property
    def checksum(self) -> int | None:
        """What tells these arrays from others. A stream has none."""
        total = 0
        for array in self._arrays:
            rows = 1 + GATHERED_BYTES // (1 + array[:1].nbytes)
            for start in range(0, len(array), rows):
                total = zlib.crc32(array[start : start + rows].tobytes(), total)
        return total if self._arrays else None

    def example(self) -> list[Array]:
        """Return inputs like those of the first batch."""
        raise NotImplementedError

    def batches(self) -> Iterator[Item]:
        """Go through the data once, in its own order."""
        raise NotImplementedError

    def runs(self, permute: Permute | None = None) -> Iterator[Run]:
        """As `batches`, but in runs, whose arrays last only until the next run.

        `permute` orders the rows, if they are all at hand.
        """
        return ((layout, [arrays]) for layout, arrays in self.batches())


class Arrays(Source):
    """Data that is all at hand, in memory or mapped."""

    def __init__(self, whole: Batch, batch_size: int) -> None:
        self._layout, self._arrays, self._count = whole.layout, whole.arrays, len(whole.inputs[0])
        self._counted = whole.counted_rows()
        self._size = min(batch_size, len(self._counted))
        self.missing_rows = -len(self._counted) % self._size  # from the last batch
        self.pads = False  # whether `runs` fills it up; see `Scorer`

    def example(self) -> list[Array]:
        return [array[: self._size] for array in self._arrays[: self._layout.start]]

    def batches(self) -> Iterator[Item]:
        for start in range(0, self._count, self._size):
            yield self._layout, tuple([array[start : start + self._size] for array in self._arrays])

    @functools.cached_property
    def _room(self) -> tuple[list[Array], list[tuple[Array, ...]]]:
        """Return buffers for a run's rows, and the batches that they are cut into."""
        batch_bytes = sum(array[: self._size].nbytes for array in self._arrays)
        length = min(
            1 + GATHERED_BYTES // (1 + batch_bytes), LONGEST_RUN, -(-self._count // self._size)
        )
        buffers = [
            np.empty((length * self._size, *array.shape[1:]), array.dtype.newbyteorder("="))
            for array in self._arrays
        ]
        count = [np.array(self._size)] if self.pads else []
        cuts = range(0, length * self._size, self._size)
        return buffers, [(*(x[i : i + self._size] for x in buffers), *count) for i in cuts]

    def runs(self, permute: Permute | None = None) -> Iterator[Run]:
        if not (permute or self.pads or self.joins or len(self._counted) < self._count):
            yield from super().runs()
            return
        order = permute(self._count, self._counted) if permute else self._counted
        joined = rows_to_join(len(order), self._size) if self.joins else 0
        yield from self._fetched(order[: len(order) - joined])
        if joined:
            yield self._layout, [tuple(array[order[-joined:]] for array in self._arrays)]

    def _fetched(self, order: Array) -> Iterator[Run]:
        buffers, batches = self._room
        for start in range(0, len(order), len(buffers[0])):
            rows = order[start : start + len(buffers[0])]
            whole, left = divmod(len(rows), self._size)
            if left and self.pads:
                rows = np.append(rows, rows[-1:].repeat(self._size - left))
            for array, buffer in zip(self._arrays, buffers, strict=True):
                _fetch(array, rows, buffer[: len(rows)])
            run = batches[:whole]
            if left and self.pads:
                run.append((*batches[whole][:-1], np.array(left)))
            if run:
                yield self._layout, run
            if left and not self.pads:
                yield self._layout, [tuple(array[:left] for array in batches[whole])]


def _fetch(array: Array, rows: Array, out: Array) -> None:
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
        array.take(rows, 0, out, "clip")  # the default mode would go through a buffer
    else:  # `take` would first copy the whole array
        out[...] = array[rows]


class Stream(Source):
    """The user's own batches: an iterable, or a function that returns one for each pass."""

    def __init__(self, source: Any, checked: Callable[..., Batch], passes: int) -> None:
        if is_array(source) or not (callable(source) or np.iterable(source)):
            raise TypeError("without y, x must be an iterable of (x, y) batches")
        if passes > 1 and isinstance(source, Iterator):
            raise ValueError(
                "an iterator of batches lasts for one epoch. Pass a list, or a function that "
                "returns a new iterator"
            )
        self._source, self._checked = source, checked
        self._begun: Iterator[Item] | None = None

    def example(self) -> list[Array]:
        """The next pass still starts with the first batch."""
        rest = self.batches()
        layout, arrays = first = next(rest)
        self._begun = itertools.chain([first], rest)
        return list(arrays[: layout.start])

    def batches(self) -> Iterator[Item]:
        begun, self._begun = self._begun, None
        return begun or self._read()

    def runs(self, permute: Permute | None = None) -> Iterator[Run]:
        items = self._joined() if self.joins else self.batches()
        return ((layout, [arrays]) for layout, arrays in items)

    def _joined(self) -> Iterator[Item]:
        """Join the last two batches if the last is a tiny remainder, after others all alike."""
        items, held, full = self.batches(), [], None
        for layout, arrays in items:
            rows, form = self._extent(arrays)
            full = full or (rows, form)
            held.append((layout, tuple(map(np.array, arrays))))  # the user may fill theirs again
            is_remainder = rows < full[0] and rows_to_join(full[0] + rows, full[0])
            if len(held) > 2 or form != full[1] or not (rows == full[0] or is_remainder):
                yield from itertools.chain(held, items)
                return
            if not is_remainder and len(held) == 2:
                yield held.pop(0)
        parts = zip(*(arrays for _, arrays in held), strict=True)
        yield held[0][0], tuple(map(np.concatenate, parts))

    def _extent(self, arrays: tuple[Array, ...]) -> tuple[int, Any]:
        """Return a batch's number of rows, and the rest of its shapes."""
        return len(arrays[0]), [array.shape[1:] for array in arrays]

    def _read(self) -> Iterator[Item]:
        items = self._items()
        if (first := next(items, None)) is None:
            raise ValueError("the iterable gave no batches, or their weights are all zero")
        yield first
        yield from items

    def _items(self) -> Iterator[Item]:
        for item in self._source() if callable(self._source) else self._source:
            if not isinstance(item, tuple | list) or len(item) not in (2, 3):
                raise TypeError(f"a batch is (x, y) or (x, y, weights), not {item!r:.60}")
            batch = self._checked(*item)
            if len(rows := batch.counted_rows()) == len(batch.inputs[0]):
                yield batch.layout, batch.arrays
            elif len(rows):
                yield batch.layout, tuple(array[rows] for array in batch.arrays)
