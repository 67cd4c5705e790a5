"""Linear algebra on stacks of square matrices. NumPy computes it; the derivatives are ours."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccvnn.graph import Node, Spec
from ccvnn.primitives.arithmetic import equal, sign
from ccvnn.primitives.contraction import contract
from ccvnn.primitives.elementwise import cast, where
from ccvnn.primitives.host import Host
from ccvnn.primitives.indexing import iota
from ccvnn.primitives.reductions import reduce_sum
from ccvnn.primitives.results import result
from ccvnn.primitives.views import move_axis, reshape

Maybe = Sequence[Node | None]


def _t(a: Node) -> Node:
    return move_axis(a, a.ndim - 1, a.ndim - 2)


def _product(a: Node, *others: Node) -> Node:
    stack = list(range(a.ndim - 2))
    for b in others:
        a = contract(a, [*stack, *"ik"], b, [*stack, *"kj"], [*stack, *"ij"])
    return a


def _inner(a: Node, b: Node) -> Node:
    return reduce_sum(a * b, (a.ndim - 2, a.ndim - 1))


def _scaled(numbers: Node, a: Node) -> Node:
    return reshape(numbers, (*numbers.shape, 1, 1)) * a


def _as_row(v: Node) -> Node:
    return reshape(v, (*v.shape[:-1], 1, v.shape[-1]))


def _below_diagonal(a: Node) -> Node:
    """Return each element's row less its column."""
    places = iota(a.shape[-1])
    return reshape(places, (a.shape[-1], 1)) - places


def _total(*terms: Node | None) -> Node:
    first, *rest = (term for term in terms if term is not None)
    return sum(rest, first)


class Solve(Host):
    """The solution of ``a @ x = b``, where `b` is a matrix."""

    def push_all(self, node: Node, tangents: Maybe) -> Maybe:
        (da, db), x = tangents, result.node([node], 0)
        return [solve(node.inputs[0], _total(db, da and -_product(da, x)))]

    def pull_all(self, node: Node, cotangents: Maybe) -> Maybe:
        by_b = solve(_t(node.inputs[0]), _total(*cotangents))
        return -_product(by_b, _t(result.node([node], 0))), by_b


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

    def pull_all(self, node: Node, cotangents: Maybe) -> Maybe:
        out = result.node([node], len(cotangents) - 1)
        return [cotangents[-1] and self.backward(node.inputs[0], out, cotangents[-1])]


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

    def gradient(self, a: Node) -> Node:
        """Return the derivative by each element."""
        return cofactors(a)

    def forward(self, a: Node, out: Node, tangent: Node) -> Node:
        return _inner(self.gradient(a), tangent)

    def backward(self, a: Node, out: Node, cotangent: Node) -> Node:
        return _scaled(cotangent, self.gradient(a))


class LogDeterminant(Determinant):
    """The determinant's sign, and the logarithm of its size."""

    def specs(self, node: Node) -> Sequence[Spec]:
        return [*super().specs(node)] * 2

    def gradient(self, a: Node) -> Node:
        return _t(inv(a))


class Cofactors(OfMatrix):
    """The matrix of cofactors. Its own derivative needs the matrix to have an inverse."""

    def forward(self, a: Node, out: Node, tangent: Node) -> Node:
        b = _t(inv(a))
        return _scaled(_inner(b, tangent), out) - _product(out, _t(tangent), b)

    def backward(self, a: Node, out: Node, cotangent: Node) -> Node:
        b = _t(inv(a))
        return _scaled(_inner(cotangent, out), b) - _product(b, _t(cotangent), out)


def _cofactors(a: NDArray[Any]) -> NDArray[Any]:
    determinant = np.linalg.det(a)[..., None, None]
    if not (determinant == 0).any():
        return determinant * np.linalg.inv(a).mT
    u, s, vt = np.linalg.svd(a)
    others = np.where(np.eye(a.shape[-1], dtype=bool), 1, s[..., None]).prod(-2, keepdims=True)
    return np.sign(np.linalg.det(u @ vt))[..., None, None] * (u * others) @ vt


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


class Eigh(Host):
    """The eigenvalues and eigenvectors of a symmetric matrix."""

    def specs(self, node: Node) -> Sequence[Spec]:
        (a,) = node.inputs
        return Spec(a.shape[:-1], a.dtype), a.spec

    @staticmethod
    def _over_gaps(x: Node, values: Node) -> Node:
        """Divide by the gaps between eigenvalues, and clear the diagonal."""
        diagonal = equal(_below_diagonal(x), 0)
        return where(diagonal, 0, x / where(diagonal, 1, _as_row(values) - _t(_as_row(values))))

    def push_all(self, node: Node, tangents: Maybe) -> Maybe:
        values, vectors = result.node([node], 0), result.node([node], 1)
        moved = _product(_total(*tangents), vectors)
        turned = self._over_gaps(_product(_t(vectors), moved), values)
        return reduce_sum(vectors * moved, [vectors.ndim - 2]), _product(vectors, turned)

    def pull_all(self, node: Node, cotangents: Maybe) -> Maybe:
        values, vectors = result.node([node], 0), result.node([node], 1)
        by_values, by_vectors = cotangents
        left = _total(
            by_values and vectors * _as_row(by_values),
            by_vectors
            and _product(vectors, self._over_gaps(_product(_t(vectors), by_vectors), values)),
        )
        return [_product(left, _t(vectors))]


solve = Solve("solve", np.linalg.solve)
inv = Inverse("inv", np.linalg.inv)
det = Determinant("det", np.linalg.det)
slogdet = LogDeterminant("slogdet", np.linalg.slogdet)
cofactors = Cofactors("cofactors", _cofactors)
cholesky = Cholesky("cholesky", np.linalg.cholesky)
eigh = Eigh("eigh", np.linalg.eigh)
