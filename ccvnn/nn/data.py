"""Users' data as arrays, and as batches."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccvnn.foreign import is_array
from ccvnn.graph import Spec
from ccvnn.trace import located_errors
from ccvnn.trace.checks import require
from ccvnn.trace.symbol import as_array, checked_dtype

GATHERED_BYTES = 1 << 19  # shuffled rows are fetched this much at a time, and stay in cache

Array = NDArray[Any]
Columns = dict[tuple[str, int], list[Any]]  # data frames' column names, by role and position


def to_array(x: Any) -> Array:
    """Return an array of numbers. A memory-mapped array is not read."""
    if type(x) is np.memmap:
        return np.asarray(x)
    with located_errors():
        if hasattr(x, "to_numpy"):  # a data frame or one of its columns
            x = np.asarray(x.to_numpy(), order="C")
            try:
                x = x.astype(np.float64) if x.dtype == object else x
            except (TypeError, ValueError) as error:
                raise ValueError(f"every column must hold only numbers: {error}") from None
        elif isinstance(x, Mapping | Iterator):
            raise TypeError(
                f"expected an array or a data frame, not a {type(x).__name__}. Several go in a "
                "tuple, in the model's order"
            )
        elif hasattr(x, "toarray"):
            raise TypeError("a sparse matrix must be made dense first, or batch by batch")
        array = x if type(x) is np.ndarray else as_array(x)
        checked_dtype(array.dtype)
    return array


def spec_of(x: Any) -> Spec:
    """Return the shape and dtype of an example."""
    if isinstance(x, tuple) and not hasattr(x, "dtype"):
        raise TypeError(f"expected an example array for each input, not the tuple {x!r:.60}")
    x = x if isinstance(getattr(x, "dtype", None), np.dtype) else to_array(x)
    return Spec(tuple(x.shape), checked_dtype(x.dtype))


def several(x: Any, count: int) -> tuple[Any, ...]:
    """Return one item for each input or output. A list is data, unless it has `count` arrays."""
    listed = isinstance(x, list) and 1 < count == len(x) and all(map(is_array, x))
    return tuple(x) if listed or isinstance(x, tuple) else (x,)


def check_columns(known: Columns, inputs: Iterable[Any], targets: Iterable[Any] = ()) -> None:
    """Refuse a data frame that disagrees with the first in its place, and note any first ones.

    Targets may have new names, since a model may go on to learn something else.
    """
    for role, arrays in (("input", inputs), ("target", targets)):
        for i, each in enumerate(arrays):
            if given := list(getattr(each, "columns", ())):
                first = known.setdefault((role, i), given)
                if given != first and (role == "input" or set(given) == set(first)):
                    require(
                        False,
                        f"the {role} columns were {first} at first, but are now {given}. Select "
                        "those, or pass an array to go by position",
                    )


def inputs_of(columns: Columns | None, inputs: tuple[Any, ...]) -> tuple[Array, ...]:
    """Return the arrays for a model that was fitted on these columns."""
    if columns:
        check_columns(dict(columns), inputs)
    return tuple(map(to_array, inputs))


class Batch(NamedTuple):
    """Rows of the inputs and the targets, and perhaps their weights."""

    inputs: tuple[Array, ...]
    targets: tuple[Array, ...]
    weights: Array | None

    @property
    def arrays(self) -> tuple[Array, ...]:
        """All of them."""
        return (*self.inputs, *self.targets, *([] if self.weights is None else [self.weights]))

    @property
    def layout(self) -> range:
        """Where the targets are among the arrays."""
        return range(len(self.inputs), len(self.inputs) + len(self.targets))


def batch_of(
    counts: tuple[int, int],
    columns: Columns,
    x: Any,
    y: Any,
    weights: Any = None,
    *,
    least_rows: int = 1,
) -> Batch:
    """Check some data, for a model that has these numbers of inputs and outputs."""
    given = several(x, counts[0]), several(y, counts[1])
    check_columns(columns, *given)
    inputs, targets = (tuple(map(to_array, each)) for each in given)
    batch = Batch(inputs, targets, None if weights is None else to_array(weights))
    with located_errors():
        lengths = {each.shape[:1] for each in batch.arrays}
        if len(lengths) != 1 or lengths.pop() < (least_rows,):
            shapes = ", ".join(str(each.shape) for each in batch.arrays)
            raise ValueError(f"the data needs equal numbers of rows, at least one, not {shapes}")
        if batch.weights is not None and not np.all(
            (batch.weights >= 0) & (batch.weights < np.inf)
        ):
            raise ValueError("sample weights must be finite and not negative")
    return batch


Permute = Callable[[int], Array]  # gives an order for so many rows
Item = tuple[range, tuple[Array, ...]]  # a batch's layout and arrays


def check_batch_size(batch_size: Any) -> None:
    """Refuse a batch size that is not a positive integer."""
    if not isinstance(batch_size, int | np.integer) or batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, and whole, not {batch_size!r}")


class Arrays:
    """Data that is all at hand, in memory or mapped."""

    def __init__(self, whole: Batch, batch_size: int) -> None:
        self._layout, self._arrays, self._size = whole.layout, whole.arrays, batch_size
        count = len(whole.inputs[0])
        self.missing_rows = -count % batch_size if count > batch_size else 0  # from the last batch
        self.pads = False  # whether to repeat a row in their place; see `Scorer`

    def example(self) -> list[Array]:
        """Return the inputs of a batch."""
        return [array[: self._size] for array in self._arrays[: self._layout.start]]

    def batches(self, permute: Permute | None = None) -> Iterator[Item]:
        """Go through the rows once, in their own order or in the one that `permute` gives."""
        count, size = len(self._arrays[0]), self._size
        order = permute and permute(count)
        if self.pads:
            order = np.pad(
                np.arange(count) if order is None else order, (0, self.missing_rows), "edge"
            )
        row_bytes = sum(array[:1].nbytes for array in self._arrays)
        span = size * (1 + GATHERED_BYTES // (1 + size * row_bytes))
        for start in range(0, count, span):
            rows = slice(start, start + span) if order is None else order[start : start + span]
            chunks = [array[rows] for array in self._arrays]
            cuts = range(0, len(chunks[0]), size)
            columns = [[chunk[i : i + size] for i in cuts] for chunk in chunks]
            if self.pads:
                columns.append([np.array(min(size, count - start - i)) for i in cuts])
            for arrays in zip(*columns, strict=True):
                yield self._layout, arrays


class Stream:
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
        """Return the inputs of the first batch, which the next pass will still start with."""
        rest = self.batches()
        layout, arrays = first = next(rest)
        self._begun = itertools.chain([first], rest)
        return list(arrays[: layout.start])

    def batches(self, permute: Permute | None = None) -> Iterator[Item]:
        """Go through the batches once, in their own order."""
        begun, self._begun = self._begun, None
        return begun or self._read()

    def _read(self) -> Iterator[Item]:
        items = self._items()
        if (first := next(items, None)) is None:
            raise ValueError("the iterable gave no batches")
        yield first
        yield from items

    def _items(self) -> Iterator[Item]:
        for item in self._source() if callable(self._source) else self._source:
            if not isinstance(item, tuple | list) or len(item) not in (2, 3):
                raise TypeError(f"a batch is (x, y) or (x, y, weights), not {item!r:.60}")
            batch = self._checked(*item)
            yield batch.layout, batch.arrays
