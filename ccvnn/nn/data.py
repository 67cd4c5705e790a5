"""Users' data as arrays, checked."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccvnn.exchange import columns
from ccvnn.foreign import is_array
from ccvnn.graph import Spec
from ccvnn.trace import located_errors
from ccvnn.trace.symbol import as_array, checked_dtype

Array = NDArray[Any]
Columns = dict[tuple[str, int], list[str]]  # data frames' column names, by role and position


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
            if given := columns.names_in(each):
                first = known.setdefault((role, i), given)
                if given != first and (role == "input" or set(given) == set(first)):
                    columns.refuse(role, first, given)


def input_names(known: Columns | None) -> columns.Names:
    """Return the columns of the inputs alone."""
    return {i: names for (role, i), names in (known or {}).items() if role == "input"}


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

    def counted_rows(self) -> Array:
        """Return the numbers of the rows that have any weight."""
        if self.weights is None:
            return np.arange(len(self.inputs[0]))
        return np.flatnonzero(self.weights.any(axis=tuple(range(1, self.weights.ndim))))


def batch_of(
    counts: tuple[int, int],
    known: Columns,
    x: Any,
    y: Any,
    weights: Any = None,
    *,
    least_rows: int = 1,
) -> Batch:
    """Check some data, for a model that has these numbers of inputs and outputs."""
    given = several(x, counts[0]), several(y, counts[1])
    check_columns(known, *given)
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
