"""What a trace knows of the labels on pandas', xarray's and polars' arrays."""

import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_LIBRARIES = ("pandas", "polars", "xarray")
_CLASSES = ("DataArray", "DataFrame", "Series", "Variable")


class Axis(NamedTuple):
    """The labels along one axis. Axes that are equal line up element by element."""

    length: int
    name: Hashable = None  # xarray's dimension
    labels: Hashable = None  # something that stands for them, if there are any
    counts: bool = False  # whether they are 0, 1, 2 and so on, so that each is its position


class Labels:
    """The fixed part of a labelled array, which goes into a signature."""

    __slots__ = ("axes", "columns", "dtypes", "left_out", "library")

    def __init__(
        self,
        library: str,
        axes: tuple[Axis, ...],
        columns: tuple[Hashable, ...] = (),
        dtypes: tuple[np.dtype[Any], ...] = (),
        left_out: tuple[Hashable, ...] = (),
    ) -> None:
        self.library, self.axes = library, axes
        self.columns = columns  # the labels of the last axis, if it holds a frame's columns
        self.dtypes = dtypes  # of the columns, which are all held in one that fits them
        self.left_out = left_out  # the columns that do not hold plain numbers

    def _key(self) -> tuple[Any, ...]:
        return self.library, self.axes, self.columns, self.dtypes, self.left_out

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


class _Index:
    """A captured index, which is equal to any with the same labels."""

    def __init__(self, index: Any) -> None:
        self._index = index

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Index) and self._index.equals(other._index)

    def __hash__(self) -> int:
        return len(self._index)


def library_of(x: object) -> str | None:
    """Return the library that a value comes from, if it is a labelled array."""
    kind: type = type(x)
    return _library_of_class(kind)


@functools.lru_cache(256)
def _library_of_class(kind: type) -> str | None:
    for base in kind.__mro__:
        library = str(base.__module__).partition(".")[0]
        if library in _LIBRARIES and base.__name__ in _CLASSES:
            return library
    return None


def split(x: Any, indexes: list[Any] | None = None) -> tuple[NDArray[Any], Labels]:
    """Return a labelled array's numbers and its labels.

    The arguments of a call share a list of `indexes`. Only their places in it are kept, so a batch
    with other row labels has the same signature.
    """
    library = library_of(x)
    assert library is not None
    if library == "xarray":
        pairs = zip(x.shape, x.dims, strict=True)
        found = getattr(x, "indexes", {})
        axes = [Axis(n, name, _stand_in(found.get(name), indexes)) for n, name in pairs]
        return x.to_numpy(), Labels(library, tuple(axes))
    rows = Axis(len(x), counts=True) if library == "polars" else _axis(x.index, indexes)
    if len(x.shape) == 1:
        if (values := _numbers(x)) is None:
            raise TypeError(
                f"a Series of dtype {x.dtype} cannot be traced unless it holds numbers, none of "
                "them missing. Convert it with .to_numpy()"
            )
        return values, Labels(library, (rows,))
    across = Axis(x.shape[1]) if library == "polars" else _axis(x.columns, indexes)
    names, dtypes = tuple(x.columns), set(x.dtypes)
    if len(dtypes) == 1 and isinstance(dtype := dtypes.pop(), np.dtype) and dtype.kind in "biuf":
        return x.to_numpy(), Labels(library, (rows, across), names)
    columns = x.get_columns() if library == "polars" else [column for _, column in x.items()]
    numbers = list(zip(names, map(_numbers, columns), strict=True))
    dtype = np.result_type(bool, *(each for _, each in numbers if each is not None))
    kept = [(name, each) for name, each in numbers if each is not None and _fits(each, dtype)]
    values = np.empty((len(x), len(kept)), dtype, order="F")
    for i, (_, each) in enumerate(kept):
        values[:, i] = each
    held = tuple(name for name, _ in kept)
    left_out = tuple(name for name in names if name not in held)
    axes = [rows, across._replace(length=len(kept))]
    return values, Labels(library, tuple(axes), held, tuple(a.dtype for _, a in kept), left_out)


def _numbers(column: Any) -> NDArray[Any] | None:
    """Return a column's array, unless it holds text, dates or missing values other than NaN."""
    if not isinstance(column.dtype, np.dtype):
        is_missing = column.is_null() if hasattr(column, "is_null") else column.isna()
        if is_missing.any():
            return None
    values = column.to_numpy()
    return values if values.dtype.kind in "biuf" else None


def _fits(values: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    if values.dtype.kind in "iu" and dtype.kind == "f" and values.size:
        return max(-int(values.min()), int(values.max())) <= 2**53
    return True


def _axis(index: Any, indexes: list[Any] | None) -> Axis:
    counts = type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)
    return Axis(len(index), None, _stand_in(index, indexes), counts)


def _stand_in(index: Any, indexes: list[Any] | None) -> Hashable:
    if index is None:
        return None
    if indexes is None:
        return _Index(index)
    for i, other in enumerate(indexes):
        if index.equals(other):
            return i
    indexes.append(index)
    return len(indexes) - 1
