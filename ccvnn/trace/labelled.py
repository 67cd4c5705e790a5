"""Series, frames and xarray's arrays in a trace.

They differ from NumPy's arrays in many quiet ways: they line up by label, skip NaN and divide by
``n - 1``. So they do here only what gives their own library's answer, and refuse the rest.
"""

import functools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ccvnn.trace._disguise import Disguise
from ccvnn.trace.context import active_trace
from ccvnn.trace.labels import Axis, Labels, library_of, split
from ccvnn.trace.tree import flatten, map_leaves, unflatten

_REDUCTIONS = ("sum", "prod", "mean", "var", "std", "min", "max", "any", "all")
# NumPy's functions that make a plain array of a labelled one before they do anything else.
_CONVERTING = frozenset(
    """atleast_1d atleast_2d average broadcast_to column_stack concatenate convolve copy corrcoef
    cov diff dot einsum empty_like full_like gradient hstack inner interp median nanmax nanmean
    nanmin nanstd nansum nanvar ndim norm ones_like outer percentile quantile ravel roll shape size
    sort stack tensordot trapezoid vdot vstack where zeros_like""".split()  # noqa: SIM905
)
# These convert too, but xarray then puts its labels back on.
_SOLVERS = (np.linalg.solve, np.linalg.inv, np.linalg.pinv, np.linalg.cholesky, np.linalg.lstsq)
_INTEGER_DIVISIONS = (np.floor_divide, np.remainder)


def _refuse(what: str) -> NoReturn:
    raise TypeError(
        f"{what} cannot be traced on a Series, a DataFrame or a DataArray, whose labels might "
        "change the answer. Take its .to_numpy() first"
    )


@dataclass(eq=False, repr=False)
class Labelled(np.lib.mixins.NDArrayOperatorsMixin):
    """Traced numbers with fixed labels. It is a node of a tree, so it goes through transforms."""

    _numbers: Any
    _labels: Labels

    is_labelled = True
    __array_priority__ = 1000
    __class__ = Disguise()

    def stands_for(self) -> type:
        """Return the class that the value had outside the trace."""
        library, is_frame = self._labels.library, len(self._labels.axes) == 2
        name = "DataArray" if library == "xarray" else "DataFrame" if is_frame else "Series"
        return getattr(sys.modules[library], name)

    def rebuilt(self, labels: bool) -> Any:
        """Return what `unflatten` gives. A row or a stack of rows no longer fits the labels."""
        lengths = tuple(axis.length for axis in self._labels.axes)
        shape, names = getattr(self._numbers, "shape", lengths), self._labels.columns
        if labels and shape == lengths:
            return self
        node, trace = getattr(self._numbers, "node", None), active_trace.get()
        if trace and node and names and shape == lengths[1:]:  # for a model that is given the row
            trace.columns[node] = list(map(str, names))
        return self.values

    @property
    def values(self) -> Any:
        """The numbers, as an array without labels."""
        if self._labels.left_out:
            raise TypeError(
                f"the column {self._labels.left_out[0]!r} does not hold plain numbers, so the "
                "frame cannot be traced whole. Select the columns that do"
            )
        return self._numbers

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Any:
        """Return the numbers without their labels."""
        return self.values.astype(dtype or self.values.dtype, copy=copy)

    def astype(self, dtype: Any) -> Any:
        """Convert to floats. Other conversions raise where NumPy's would not."""
        if np.dtype(dtype).kind != "f":
            _refuse("astype")
        return self._with(self.values.astype(dtype))

    def abs(self) -> Any:
        """Return the absolute values."""
        return np.abs(self)

    def clip(self, lower: Any = None, upper: Any = None) -> Any:
        """Limit the values to a range."""
        raised = self if lower is None else np.maximum(self, lower)
        return raised if upper is None else np.minimum(raised, upper)

    def dot(self, other: Any) -> Any:
        """Return the matrix product, which is pandas' meaning alone."""
        return self @ other if self._labels.library == "pandas" else _refuse("`dot`")

    def cumsum(self) -> Any:
        """Return a Series' running totals, which pass over NaN and leave it in its place."""
        if self._labels.library != "pandas" or self.ndim != 1:
            _refuse("this cumsum")
        is_missing = self.values != self.values
        totals = np.cumsum(np.where(is_missing, 0, self.values))
        return self._with(np.where(is_missing, self.values, totals))

    def _with(self, numbers: Any, axes: Sequence[Axis] | None = None) -> Any:
        """Return other numbers under these labels, or under those of some of the axes."""
        old = self._labels
        axes = old.axes if axes is None else tuple(axes)
        if not axes:
            return numbers
        columns = old.columns if axes[-1] is old.axes[-1] else ()
        return Labelled(numbers, Labels(old.library, axes, columns))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        labels = self._labels
        if name in ("shape", "ndim", "size", "dtype"):
            return getattr(self.values, name)
        if name in _REDUCTIONS:
            return functools.partial(self._method, name)
        if name == "T" and labels.library != "polars":
            return self._with(self.values.T, labels.axes[::-1])
        if name == "columns" and len(labels.axes) == 2 and labels.columns and not labels.left_out:
            return list(labels.columns)
        if name == "dims" and labels.library == "xarray":
            return tuple(axis.name for axis in labels.axes)
        if name == "iloc" and labels.library == "pandas":
            return _Positions(self)
        if hasattr(self.stands_for(), name):  # not an AttributeError, which `hasattr` would swallow
            _refuse(f"`{name}`")
        if labels.library == "pandas" and name in labels.columns + labels.left_out:
            return self[name]
        raise AttributeError(f"a traced {self.stands_for().__name__} has no attribute {name!r}")

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Any:
        if len(self._labels.axes) != 1:
            _refuse("iteration")
        return iter(self.values)

    def __contains__(self, key: Any) -> bool:
        if not self._labels.columns:
            _refuse("`in`")
        return key in self._labels.columns + self._labels.left_out

    def __getitem__(self, key: Any) -> Any:
        labels = self._labels
        if labels.columns and isinstance(key, list):
            numbers = np.stack([self._column(name) for name in key], axis=-1)
            axes = (*labels.axes[:-1], Axis(len(key), None, ("columns", *key)))
            dtypes = tuple(self._column(name).dtype for name in key)
            return Labelled(numbers, Labels(labels.library, axes, tuple(key), dtypes))
        if labels.columns and isinstance(key, str if labels.library == "polars" else str | int):
            return self._with(self._column(key), labels.axes[:-1])
        if isinstance(key, slice) or labels.library == "xarray":
            return _Positions(self)[key]
        if type(key) is int and key >= 0 and len(labels.axes) == 1 and labels.axes[0].counts:
            return self.values[key]
        return _refuse("indexing by label")

    def _column(self, name: Any) -> Any:
        labels = self._labels
        if name in labels.left_out:
            raise TypeError(f"the column {name!r} cannot be traced: it does not hold plain numbers")
        if not isinstance(name, str | int) or labels.columns.count(name) > 1:
            _refuse("this selection of columns")
        if name not in labels.columns:
            raise KeyError(name)
        i = labels.columns.index(name)
        column = self._numbers[..., i] if len(labels.axes) > 1 else self._numbers[i]
        return column.astype(labels.dtypes[i], copy=False) if labels.dtypes else column

    def _method(self, name: str, axis: Any = ..., **options: Any) -> Any:
        """Reduce with the defaults of the library's own method."""
        is_pandas = self._labels.library == "pandas"
        if name in ("var", "std"):
            options.setdefault("ddof", int(is_pandas))
        if is_pandas:
            return self._reduce(name, 0 if axis is ... else axis, options)
        if (dim := options.pop("dim", axis)) in (..., None):
            return self._reduce(name, options.pop("axis", None), options)
        return self._reduce(name, self.dims.index(dim) if isinstance(dim, str) else dim, options)

    def _reduce(self, name: str, axis: Any, options: dict[str, Any]) -> Any:
        library, axes = self._labels.library, list(self._labels.axes)
        skips = options.pop("skipna", True) is not False and self.dtype.kind == "f"
        is_known = options.keys() <= {"ddof"} and (axis is None or type(axis) is int)
        if library == "pandas" and axis is None and len(axes) == 2:  # by column, before pandas 3
            is_known &= name == "mean" or not sys.modules["pandas"].__version__.startswith("2.")
        if library == "polars" or not is_known or (skips and name in ("any", "all")):
            _refuse(f"this {name}")
        result = getattr(np, f"nan{name}" if skips else name)(self.values, axis=axis, **options)
        if axis is None:
            return result
        del axes[axis]
        return self._with(result, axes)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.values, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return apply_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = function.__name__
        if name in _CONVERTING or (function in _SOLVERS and _is_all_pandas((args, kwargs))):
            args, kwargs = without_labels((args, kwargs))
            return function(*args, **kwargs)
        if name in ("clip", "cumsum") and args[0] is self and not kwargs:
            return getattr(self, name)(*args[1:])
        if name in _REDUCTIONS and len(args) in (1, 2) and args[0] is self:
            options = dict(kwargs)
            return self._reduce(name, args[1] if args[1:] else options.pop("axis", None), options)
        return _refuse(f"{function.__module__.replace('numpy', 'np')}.{name}")

    def __bool__(self) -> bool:
        _refuse("a test of truth")

    def __repr__(self) -> str:
        return f"<labelled {self._numbers!r}>"


class _Positions:
    """Indexing by position along the first axis, as through ``iloc``."""

    def __init__(self, array: Labelled) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> Any:
        array = self._array
        first, *others = array._labels.axes
        if type(key) is int:
            return array._with(array.values[key], others)
        bounds = (key.start, key.stop, key.step) if isinstance(key, slice) else (key,)
        if not isinstance(key, slice) or not all(type(n) is int or n is None for n in bounds):
            _refuse("this index")
        picked = range(first.length)[key]
        if picked == range(first.length):
            return array
        # Where there are no labels, the elements line up by position.
        index = None if first.labels is None else (first.labels, picked)
        return array._with(array.values[key], [Axis(len(picked), first.name, index), *others])


def _is_all_pandas(call: tuple[Any, Any]) -> bool:
    values = [*call[0], *call[1].values()]
    libraries = {x._labels.library if type(x) is Labelled else library_of(x) for x in values}
    return libraries <= {"pandas", None}


def has_labels(x: Any) -> bool:
    """Say whether a value is a labelled array, traced or not."""
    return type(x) is Labelled or library_of(x) is not None


def with_labels(tree: Any) -> Any:
    """Return a call's arguments with each labelled array as a `Labelled`."""
    indexes: list[Any] = []
    return map_leaves(lambda x: Labelled(*split(x, indexes)) if has_labels(x) else x, tree)


def without_labels(tree: Any) -> Any:
    """Return a tree with each labelled array replaced by its numbers."""
    leaves, structure = flatten(tree)
    if not any(token is Labelled for token in structure) and not any(map(has_labels, leaves)):
        return tree
    leaves = [np.asarray(leaf) if has_labels(leaf) else leaf for leaf in leaves]
    return unflatten(structure, leaves, labels=False)


def apply_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: Any) -> Any:
    """Apply a ufunc to operands of which some have labels, if those line up as they stand."""
    operands = [Labelled(*split(x)) if library_of(x) else x for x in inputs]
    labelled = [x for x in operands if type(x) is Labelled]
    numbers = [x.values if type(x) is Labelled else x for x in operands]
    what = f"this np.{ufunc.__name__}"
    if method != "__call__" or options or ufunc.nout != 1 or not labelled:
        _refuse(what)
    if len(libraries := {x._labels.library for x in labelled}) > 1:
        _refuse(what)
    if ufunc.__name__ == "matmul" and libraries == {"pandas"}:
        return _matmul(operands[0], operands[1], ufunc(*numbers))
    # xarray orders the result's axes as it first meets them.
    widest = labelled[0] if "xarray" in libraries else max(labelled, key=lambda x: x.ndim)
    axes = widest._labels.axes
    for x in labelled:
        _check_aligned(x._labels.axes, axes[max(0, len(axes) - x.ndim) :])
    result = ufunc(*numbers)
    # Integers are divided by zero differently, and polars has an order of its own for NaN.
    divides = ufunc in _INTEGER_DIVISIONS and not (type(inputs[1]) is int and inputs[1])
    compares = result.dtype.kind == "b" and "polars" in libraries
    if ufunc.signature or result.shape != widest.shape or compares:
        _refuse(what)
    if divides and (result.dtype.kind != "f" or widest._labels.dtypes):
        _refuse(what)
    return widest._with(result)


def _matmul(a: Any, b: Any, result: Any) -> Any:
    """Label a product as pandas does: by the rows on the left, or the columns on the right."""
    left, right = (x._labels.axes if type(x) is Labelled else None for x in (a, b))
    if left and right:
        _check_aligned(left[-1:], right[:1])
    if not result.shape or (left and len(left) == 1 and not right):
        return result
    if result.ndim == 1 and left and len(left) == 2:
        return a._with(result, left[:1])
    if result.ndim == 1 and right and len(right) == 2:
        return b._with(result, right[1:])
    if not left and right and len(right) == 1:
        return result
    # The other axis has labels that pandas makes up, and that line up with nothing here.
    axes = [Axis(n, None, object()) for n in result.shape]
    if left:
        axes[0] = left[0]
    return Labelled(result, Labels("pandas", tuple(axes)))


def _check_aligned(axes: tuple[Axis, ...], others: tuple[Axis, ...]) -> None:
    if [axis[:3] for axis in axes] != [axis[:3] for axis in others]:
        raise ValueError(
            "these operands' labels are not known to be the same, and a trace cannot align them. "
            "Align them before the call and pass both as arguments, or take their .to_numpy()"
        )
