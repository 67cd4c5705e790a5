"""``x[mask]`` with a traced mask, as far as it can go without a length."""

from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ccvnn import primitives as p
from ccvnn.graph import Node
from ccvnn.trace.context import begin_operation
from ccvnn.trace.symbol import ArraySymbol, Symbol, is_weak, lift, node_of, wrap
from ccvnn.trace.user_code import NeedsValueError

_REDUCTIONS = ("sum", "prod", "mean", "var", "std", "any", "all")


def refuse(*_: Any, **__: Any) -> NoReturn:
    """Raise the error for a use of a traced mask that needs to know how much it selects."""
    raise NeedsValueError(
        "the shape of x[mask] depends on the data if the mask is traced. With the mask as the only "
        "index, it can go through ufuncs, be summed or averaged, and be assigned to y[mask]. For "
        "anything else keep the shape, with np.where(mask, x, 0)"
    )


class Masked(np.lib.mixins.NDArrayOperatorsMixin):
    """The rows that a traced mask selects. All rows are computed, and the others dropped last."""

    def __init__(self, rows: Any, mask: Node) -> None:
        self._rows, self._mask = rows, mask  # the mask is a vector, with an element for each row

    @classmethod
    def select(cls, x: Symbol, mask: Symbol) -> "Masked":
        """Trace ``x[mask]``."""
        if x.shape[: mask.ndim] != mask.shape:
            raise IndexError(f"a mask of shape {mask.shape} meets an array of shape {x.shape}")
        rows = p.reshape(x.node, (mask.size, *x.shape[mask.ndim :]))
        return cls(wrap(rows), p.reshape(mask.node, (mask.size,)))

    def assign_to(self, x: ArraySymbol, mask: Symbol) -> None:
        """Trace ``x[mask] = self``."""
        old = Masked.select(x, mask)
        chosen, (before, new) = _aligned((old, self))
        new = p.broadcast(node_of(new, x.dtype), before.shape)
        x.assign(p.reshape(p.where(old._spread(chosen), new, before.node), x.shape))

    def _spread(self, mask: Node) -> Node:
        return p.reshape(mask, (*mask.shape, *[1] * (self._rows.ndim - 1)))

    def _reduce(self, name: str, axis: Any = None, **options: Any) -> Any:
        if not options.keys() <= {"dtype", "keepdims", "ddof"}:
            refuse()
        reduction = getattr(self._rows, name)
        if axis is None or 0 in normalize_axis_tuple(axis, self._rows.ndim):
            return reduction(axis, where=wrap(self._spread(self._mask)), **options)
        return Masked(reduction(axis, **options), self._mask)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        begin_operation()
        out = options.pop("out", ())
        is_plain = method == "__call__" and ufunc.nout == 1 and ufunc.signature is None
        if not is_plain or options or not all(isinstance(x, Masked) for x in out):
            refuse()
        mask, rows = _aligned((*inputs, *out))
        result = ufunc(*rows)
        if not out:
            return Masked(result, mask)
        out[0]._mask = mask
        return out[0]

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        begin_operation()
        if function.__name__ in _REDUCTIONS and len(args) in (1, 2) and args[0] is self:
            return self._reduce(function.__name__, *args[1:], **kwargs)
        return refuse()

    def __getattr__(self, name: str) -> Any:
        if name in _REDUCTIONS:
            return lambda *args, **options: getattr(np, name)(self, *args, **options)
        if name in ("dtype", "ndim"):
            return getattr(self._rows, name)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        return refuse()

    def __repr__(self) -> str:
        return f"<traced selection from {self._rows.node.spec}>"

    __array__ = __bool__ = __float__ = __len__ = __iter__ = __getitem__ = __setitem__ = refuse
    __copy__ = __deepcopy__ = refuse


def _aligned(operands: tuple[Any, ...]) -> tuple[Node, list[Any]]:
    """Return the mask that some operands share, and the operands with all their rows."""
    first, *others = [x for x in operands if isinstance(x, Masked)]
    mask, ndim = first._mask, first._rows.ndim
    for other in others:
        if other._mask.shape != mask.shape or other._rows.ndim != ndim:
            refuse()
        if other._mask is not mask:
            message = "selections by traced masks can only meet if the masks are equal"
            mask = mask & p.ensure(p.equal(mask, other._mask), ValueError, message)
    for x in operands:
        if not isinstance(x, Masked) and not is_weak(x):
            shape = lift(x).shape
            if len(shape) > ndim or (len(shape) == ndim and shape[0] != 1):
                refuse()
    return mask, [x._rows if isinstance(x, Masked) else x for x in operands]
