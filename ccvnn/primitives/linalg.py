"""Linear algebra on stacks of square matrices. NumPy computes it; the derivatives are ours."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccvnn.graph import Node, Spec
from ccvnn.primitives.arithmetic import absolute, by_order, equal, sign, subtract
from ccvnn.primitives.base import Cotangent
from ccvnn.primitives.contraction import contract
from ccvnn.primitives.elementwise import cast, settle, stop_gradient, where
from ccvnn.primitives.host import Host
from ccvnn.primitives.indexing import iota
from ccvnn.primitives.leaves import constant
from ccvnn.primitives.masks import anywhere, either, narrow
from ccvnn.primitives.reductions import reduce_max, reduce_sum
from ccvnn.primitives.results import result
from ccvnn.primitives.views import move_axis, reshape

Maybe = Sequence[Node | None]
Masked = Sequence[Cotangent | None]

MOST_ROWS_REPLACED = 16  # for det's second derivative, which then costs the fourth power of this
WORST_CONDITION = 1e10  # of a larger matrix, at which that derivative still has six digits
SMALLEST_GAP = 2e-13  # between eigenvalues, at which a quotient by it still has three digits


def _t(a: Node) -> Node:
    return move_axis(a, a.ndim - 1, a.ndim - 2)


def _product(a: Node, *others: Node) -> Node:
    stack = list(range(a.ndim - 2))
    for b in others:
        a = contract(a, [*stack, *"ik"], b, [*stack, *"kj"], [*stack, *"ij"])
    return a


def _inner(a: Node, b: Node) -> Node:
    return reduce_sum(a * b, (a.ndim - 2, a.ndim - 1))


def _dots(a: Node, b: Node) -> Node:
    """Return the dot products of matching columns, as a row."""
    return reduce_sum(a * b, [a.ndim - 2], keepdims=True)


def _scaled(numbers: Node, a: Node) -> Node:
    return reshape(numbers, (*numbers.shape, 1, 1)) * a


def _as_row(v: Node) -> Node:
    return reshape(v, (*v.shape[:-1], 1, v.shape[-1]))


def _below_diagonal(a: Node) -> Node:
    """Return each element's row less its column."""
    places = iota(a.shape[-1])
    return reshape(places, (a.shape[-1], 1)) - places


def _diagonal(a: Node) -> Node:
    return equal(_below_diagonal(a), 0)


def _total(*terms: Node | None) -> Node:
    first, *rest = (term for term in terms if term is not None)
    return sum(rest, first)


def _selected(cotangent: Cotangent, core: int, axes: Sequence[int]) -> Node | None:
    """Return where a cotangent selects anything along some of its `core` last axes.

    The result has two such axes, as a stack of matrices does.
    """
    mask = cotangent.mask and narrow(cotangent.mask)
    if mask is None:
        return None
    shape = (1,) * (cotangent.value.ndim - mask.ndim) + mask.shape
    stack = len(shape) - core
    shape = (*shape[:stack], *[1] * (2 - core), *shape[stack:])
    return anywhere(reshape(mask, shape), [len(shape) + axis for axis in axes])


def _only(mask: Node | None, x: Node) -> Node:
    return settle(Cotangent(x, mask))


class Solve(Host):
    """The solution of ``a @ x = b``, where `b` is a matrix."""

    def push_all(self, node: Node, tangents: Maybe) -> Maybe:
        (da, db), x = tangents, result.node([node], 0)
        return [solve(node.inputs[0], _total(db, da and -_product(da, x)))]

    def pull_masked(self, node: Node, cotangents: Masked, needed: Sequence[bool]) -> Masked:
        (cotangent,), x = cotangents, result.node([node], 0)
        assert cotangent is not None
        columns, matrices = _selected(cotangent, 2, [-2]), _selected(cotangent, 2, [-2, -1])
        by_b = solve(_t(node.inputs[0]), settle(cotangent))
        by_a = -_product(by_b, _t(_only(columns, x)))
        return Cotangent(by_a, matrices), Cotangent(by_b, columns)


class OfMatrix(Host):
    """An op on one matrix, of which only the last result has a derivative."""

    def forward(self, a: Node, out: Node, tangent: Node) -> Node:
        """Return the result's tangent."""
        raise NotImplementedError

    def backward(self, a: Node, out: Node, cotangent: Node) -> Node:
        """Return the matrix's cotangent."""
        raise NotImplementedError

    def push_all(self, node: Node, tangents: Maybe) -> Maybe:
        last = len(self.specs(node)) - 1
        out = result.node([node], last)
        return [*[None] * last, self.forward(node.inputs[0], out, _total(*tangents))]

    def pull_masked(self, node: Node, cotangents: Masked, needed: Sequence[bool]) -> Masked:
        (a,), cotangent = node.inputs, cotangents[-1]
        if cotangent is None:
            return [None]
        out = result.node([node], len(cotangents) - 1)
        matrices = _selected(cotangent, out.ndim + 2 - a.ndim, [-2, -1])
        return [Cotangent(self.backward(a, out, settle(cotangent)), matrices)]


class Inverse(OfMatrix):
    """The inverse."""

    def forward(self, a: Node, out: Node, tangent: Node) -> Node:
        return -_product(out, tangent, out)

    def backward(self, a: Node, out: Node, cotangent: Node) -> Node:
        return -_product(_t(out), cotangent, _t(out))


class Determinant(OfMatrix):
    """The determinant, whose gradient exists at singular matrices too."""

    def specs(self, node: Node) -> Sequence[Spec]:
        return [Spec(node.inputs[0].shape[:-2], node.inputs[0].dtype)]

    def gradient(self, a: Node, out: Node) -> Node:
        """Return the derivative by each element."""
        return cofactors(a)

    def forward(self, a: Node, out: Node, tangent: Node) -> Node:
        return _inner(self.gradient(a, out), tangent)

    def backward(self, a: Node, out: Node, cotangent: Node) -> Node:
        return _scaled(cotangent, self.gradient(a, out))


class LogDeterminant(Determinant):
    """The determinant's sign, and the logarithm of its size."""

    def specs(self, node: Node) -> Sequence[Spec]:
        return [*super().specs(node)] * 2

    def gradient(self, a: Node, out: Node) -> Node:
        # A singular matrix gives NaN and not an error, since its result may not be selected.
        singular = reshape(equal(out, -np.inf), (*out.shape, 1, 1))
        return _t(inv(where(singular, constant(np.nan, a.dtype), 1) * a))


class Cofactors(OfMatrix):
    """The matrix of cofactors. Its derivative is the Hessian of det, so is its own transpose."""

    def forward(self, a: Node, out: Node, tangent: Node) -> Node:
        n = a.shape[-1]
        if isinstance(n, int) and n <= MOST_ROWS_REPLACED:
            return self._by_rows(a, tangent)
        return cast(self._by_inverse(cast(a, np.float64), cast(tangent, np.float64)), a.dtype)

    def backward(self, a: Node, out: Node, cotangent: Node) -> Node:
        return self.forward(a, out, cotangent)

    @staticmethod
    def _by_rows(a: Node, tangent: Node) -> Node:
        """A row's cofactors are linear in each other row, so put the tangent in each in turn."""
        *stack, n, _ = a.shape
        replaced = reshape(_diagonal(a), (n, n, 1))
        tangent, a = (reshape(x, (*stack, 1, n, n)) for x in (tangent, a))
        return reduce_sum(where(replaced, 0, cofactors(where(replaced, tangent, a))), [len(stack)])

    @staticmethod
    def _by_inverse(a: Node, tangent: Node) -> Node:
        """Where this formula would cancel to noise, it inverts zeros so as to raise."""
        inverse = inv(a)
        is_singular = _inner(a, a) * _inner(inverse, inverse) > WORST_CONDITION**2
        b, out = _t(inv(where(reshape(is_singular, (*a.shape[:-2], 1, 1)), 0, a))), cofactors(a)
        return _scaled(_inner(b, tangent), out) - _product(out, _t(tangent), b)


def _cofactors(a: NDArray[Any]) -> NDArray[Any]:
    determinant = np.linalg.det(a)
    is_regular = abs(determinant) >= np.finfo(a.dtype).tiny
    if is_regular.all():
        return determinant[..., None, None] * np.linalg.inv(a).mT
    is_singular = ~is_regular & np.isfinite(a).all((-2, -1))
    out = np.full_like(a, np.nan)
    out[is_regular] = determinant[is_regular][..., None, None] * np.linalg.inv(a[is_regular]).mT
    u, s, vt = np.linalg.svd(a[is_singular])
    others = np.where(np.eye(a.shape[-1], dtype=bool), 1, s[..., None]).prod(-2, keepdims=True)
    out[is_singular] = np.sign(np.linalg.det(u @ vt))[..., None, None] * (u * others) @ vt
    return out


class Cholesky(OfMatrix):
    """The lower factor of a symmetric matrix."""

    @staticmethod
    def _lower(x: Node) -> Node:
        """Keep the lower triangle, and half of the diagonal."""
        return x * ((sign(cast(_below_diagonal(x), x.dtype)) + 1) / 2)

    def forward(self, a: Node, out: Node, tangent: Node) -> Node:
        return _product(out, self._lower(_product(inv(out), tangent, _t(inv(out)))))

    def backward(self, a: Node, out: Node, cotangent: Node) -> Node:
        inverse = inv(out)
        return _product(_t(inverse), self._lower(_product(_t(out), cotangent)), inverse)


def _tolerance(values: Node) -> float:
    """Return the gap, as a part of the largest eigenvalue, that rounding could have made."""
    return max(8 * float(np.finfo(values.dtype).eps), SMALLEST_GAP)


class Eigh(Host):
    """The eigenvalues and eigenvectors of a symmetric matrix."""

    class Params(NamedTuple):
        triangle: str

    def specs(self, node: Node) -> Sequence[Spec]:
        (a,) = node.inputs
        return Spec(a.shape[:-1], a.dtype), a.spec

    @staticmethod
    def _ties(values: Node) -> Node:
        """Return which pairs of eigenvalues rounding cannot tell apart."""
        row = _as_row(values)
        largest = reduce_max(absolute(row), [row.ndim - 1], keepdims=True)
        is_close = absolute(row - _t(row)) <= _tolerance(values) * largest
        return is_close & ~_diagonal(is_close)

    @staticmethod
    def _survives(values: Node, vectors: Node, cotangent: Node) -> Node:
        """Return the pairs whose gradient keeps its digits, though their gap is small.

        These are small eigenvalues, as of a covariance, whose pulls on each other do not cancel.
        """
        row, pulls = _as_row(values), _product(_t(vectors), cotangent)
        sizes = reduce_max(absolute(cotangent), [row.ndim - 2], keepdims=True)
        noise = _tolerance(values) ** 0.5 * (sizes + _t(sizes))
        is_apart = absolute(row - _t(row)) > _tolerance(values) * absolute(row)
        return is_apart & (absolute(pulls - _t(pulls)) >= noise)

    def _turned(self, node: Node, forces: Node, used: Node | None, unknown: Node) -> Node:
        """Return how each vector turns under its column of forces. One that is not used stays."""
        (a,), values, vectors = node.inputs, result.node([node], 0), result.node([node], 1)
        turns = ~_diagonal(a) & used if used else ~_diagonal(a)
        gaps = where(
            turns,
            where(unknown, constant(np.nan, a.dtype), 1) * (_as_row(values) - _t(_as_row(values))),
            1,
        )
        is_tied = reduce_max(self._ties(values), [a.ndim - 2], keepdims=True)
        basis = where(is_tied, stop_gradient(vectors), vectors)
        basis = by_order(is_tied, vectors, basis)

        def solved(forces: Node) -> Node:
            return _product(basis, where(turns, _product(_t(basis), forces) / gaps, 0))

        # Tied vectors have no derivative, so they are held still, and those that nearly tie give
        # noise. The derivative of a step of refinement makes up for both.
        x, own = solved(forces), _only(used, vectors)
        residual = forces - own * _dots(own, forces) - x * _as_row(values) + _product(a, x)
        step = solved(residual) - own * _dots(own, x)
        return by_order(equal(x, 0), x, x + subtract(step, stop_gradient(step)))

    def push_all(self, node: Node, tangents: Maybe) -> Maybe:
        values, vectors = result.node([node], 0), result.node([node], 1)
        moved = _product(_total(*tangents), vectors)
        turned = self._turned(node, moved, None, self._ties(values))
        return reduce_sum(vectors * moved, [vectors.ndim - 2]), turned

    def pull_masked(self, node: Node, cotangents: Masked, needed: Sequence[bool]) -> Masked:
        vectors, (by_values, by_vectors) = result.node([node], 1), cotangents
        terms, masks = [], []
        if by_values:
            masks.append(_selected(by_values, 1, []))
            terms.append(_only(masks[-1], vectors) * _as_row(settle(by_values)))
        if by_vectors:
            masks.append(_selected(by_vectors, 2, [-2]))
            values, forces = result.node([node], 0), settle(by_vectors)
            ties = self._ties(values)
            unknown = by_order(ties, ties & ~self._survives(values, vectors, forces), ties)
            terms.append(self._turned(node, forces, masks[-1], unknown))
        # Vectors that are not used are left out, since at a tie they have no derivative to give
        # the next order.
        used = functools.reduce(either, masks)
        gradient = _product(_total(*terms), _t(_only(used, vectors)))
        return [Cotangent(gradient, used and anywhere(used, [used.ndim - 1]))]


solve = Solve("solve", np.linalg.solve)
inv = Inverse("inv", np.linalg.inv)
det = Determinant("det", np.linalg.det)
slogdet = LogDeterminant("slogdet", np.linalg.slogdet)
cofactors = Cofactors("cofactors", _cofactors)
cholesky = Cholesky("cholesky", np.linalg.cholesky)
eigh = Eigh("eigh", np.linalg.eigh)
