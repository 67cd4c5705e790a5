"""Axis lengths that are not known until a function is called.

A `Dim` is a polynomial whose factors are named lengths, ``max(p, 0)`` and ``p // k``. That is
enough for any slice, and its form is nearly canonical, so ``x[1:]`` and ``x[:-1]`` match.

Our own code compares Dims by their form, and may order them where the answer is the same at every
size. Anybody else's comparison is a traced value, so that no branch can depend on a size.
"""

from __future__ import annotations

import math
import operator
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, ClassVar, NoReturn

import numpy as np

# In a graph that is to be stored, a Dim may stand wherever a shape has an int.
Shape = tuple[int, ...]
Term = tuple[tuple["_Factor", ...], Any]  # a sorted product, and its coefficient
Expression = int | str | tuple[str, "Expression", "Expression"]

WAY_OUT = (
    "A free axis has no size until the call. Use x.shape[0], not len(x), in shapes and arithmetic, "
    "with `import ccvnn.numpy as np` for np.zeros and np.arange; choose by it with np.where or "
    "ccvnn.cond, and loop over it with ccvnn.scan; or give the Spec a fixed size"
)
_MOST_FACTORS = 8  # in a proof, whose time doubles with each


@dataclass(frozen=True, slots=True, order=True)
class _Factor:
    """A name, or else ``inner // divisor``, or ``max(inner, 0)`` if there is no divisor."""

    depth: int
    text: str
    least: int = 0
    inner: Any = field(default=None, compare=False)
    divisor: int = field(default=0, compare=False)

    def expression(self) -> Expression:
        if self.inner is None:
            return self.text
        return "//" if self.divisor else "max", self.inner.expression(), self.divisor

    def bounds(self, *, upper: bool) -> list[Any]:
        """Return simpler polynomials that lie on one side of this."""
        if self.divisor:
            return [_scaled(self.inner - (0 if upper else self.divisor - 1), self.divisor)]
        if not upper:
            return [0, self.inner]
        low = _lowest(self.inner)
        return [] if low == -math.inf else [_difference(self.inner, min(low, 0))]


def _arithmetic(
    python: Callable[..., Any], exact: Callable[..., Any] | None = None, *, reflected: bool = False
) -> Callable[[Dim, Any], Any]:
    """Return an operator that gives a length if `exact` finds one, and a traced number if not."""

    def method(self: Dim, other: Any) -> Any:
        order = -1 if reflected else 1
        if exact and isinstance(other, int | np.integer | Dim):
            result = exact(*(self, other if isinstance(other, Dim) else int(other))[::order])
            if result is not None:
                return result
        return python(*(self._number(), other)[::order])

    return method


def _ordering(python: Callable[..., Any], sign: int, margin: int) -> Callable[[Dim, Any], Any]:
    def method(self: Dim, other: Any) -> Any:
        if not isinstance(other, int | Dim) or _asked_by_user():
            return python(self._number(), other)
        gap = sign * (self - other) - margin
        return is_surely_natural(gap) or (not is_surely_natural(-1 - gap) and self._unknown())

    return method


def _equality(python: Callable[..., Any]) -> Callable[[Dim, Any], Any]:
    def method(self: Dim, other: Any) -> Any:
        if isinstance(other, Dim) and isinstance(gap := self - other, int):
            return python(gap, 0)
        if _asked_by_user() and other is not None and not isinstance(other, str | tuple | list):
            return python(self._number(), other)
        return python is operator.ne

    return method


def _asked_by_user() -> bool:
    """Say whether the caller's caller is a traced function that is not ours."""
    module = sys._getframe(2).f_globals.get("__name__", "")
    return not module.startswith("ccvnn.") and Dim.is_tracing()


def _sum(a: Any, b: Any) -> Any:
    return _collect(_terms(a) + _terms(b))


def _product(a: Any, b: Any) -> Any:
    return _collect((x + y, j * k) for x, j in _terms(a) for y, k in _terms(b))


def _difference(a: Any, b: Any) -> Any:
    return _sum(a, _product(b, -1))


def _quotient(a: Any, b: Any) -> Any:
    if isinstance(b, Dim):
        return exact_quotient(a, b)
    if b <= 0:
        return -a // -b if b else 1 // 0
    whole = _collect((factors, k // b) for factors, k in a.terms)
    rest = a - b * whole
    if isinstance(rest, int):
        return whole
    common = math.gcd(b, *[k for _, k in rest.terms])
    rest, b = exact_quotient(rest, common), b // common
    if b == 2 and not rest.terms[0][0]:  # the two halves of p add up to p
        return whole + (rest - 1) - (rest - 1) // 2
    text = f"({rest})" if " " in str(rest) else rest
    return whole + _wrapped(f"{text} // {b}", rest, b)


def _remainder(a: Any, b: Any) -> Any:
    return a - a // b * b if isinstance(b, int) else None


def _power(a: Any, b: Any) -> Any:
    return math.prod([a] * b) if isinstance(b, int) and 0 <= b <= 4 else None


@dataclass(frozen=True, slots=True, eq=False)
class Dim:
    """A length such as ``3*n + 1``. It never becomes a plain number, so no size is baked in."""

    terms: tuple[Term, ...]

    # The tracer, which stands above us, supplies these.
    is_tracing: ClassVar[Callable[[], bool]] = bool
    as_symbol: ClassVar[Callable[[Dim], Any]]

    @staticmethod
    def named(name: str, least: int = 0) -> Any:
        """Return the length called `name`, which is never below `least`."""
        return Dim((((_Factor(0, name, least),), 1),))

    def expression(self) -> Expression:
        """Return this as a number, a name, or ``(op, a, b)`` with op "+", "*", "//" or "max"."""

        def joined(op: str, parts: list[Expression]) -> Expression:
            half = len(parts) // 2
            return (op, joined(op, parts[:half]), joined(op, parts[half:])) if half else parts[0]

        products = [
            joined("*", [k] * (k != 1 or not factors) + [x.expression() for x in factors])
            for factors, k in reversed(self.terms)
        ]
        return joined("+", products)

    def bind(self, lengths: Mapping[str, int]) -> int:
        """Return the value that this takes for the given lengths."""

        def value(part: Expression) -> int:
            if isinstance(part, tuple):
                return OPERATORS[part[0]](value(part[1]), value(part[2]))
            return lengths[part] if isinstance(part, str) else part

        return value(self.expression())

    def _number(self) -> Any:
        return Dim.as_symbol(self) if Dim.is_tracing() else self._unknown()

    def _unknown(self, *_: object) -> NoReturn:
        raise TypeError(f"the size {self} is not known, so it cannot be a number. {WAY_OUT}")

    def __bool__(self) -> bool:
        return (not _asked_by_user() and is_surely_natural(self - 1)) or self._unknown()

    def __hash__(self) -> int:
        return self._unknown() if _asked_by_user() else hash(self.terms)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        exact = _UFUNCS.get(ufunc) if method == "__call__" and not options else None
        if exact and all(isinstance(x, int | np.integer | Dim) for x in inputs):
            return exact(*[x if isinstance(x, Dim) else int(x) for x in inputs])
        numbers = [x._number() if isinstance(x, Dim) else x for x in inputs]
        return getattr(ufunc, method)(*numbers, **options)

    def __array_function__(self, *call: Any) -> Any:
        return self._number().__array_function__(*call)

    __add__ = _arithmetic(operator.add, _sum)
    __radd__ = _arithmetic(operator.add, _sum, reflected=True)
    __sub__ = _arithmetic(operator.sub, _difference)
    __rsub__ = _arithmetic(operator.sub, _difference, reflected=True)
    __mul__ = _arithmetic(operator.mul, _product)
    __rmul__ = _arithmetic(operator.mul, _product, reflected=True)
    __floordiv__ = _arithmetic(operator.floordiv, _quotient)
    __rfloordiv__ = _arithmetic(operator.floordiv, _quotient, reflected=True)
    __mod__ = _arithmetic(operator.mod, _remainder)
    __rmod__ = _arithmetic(operator.mod, reflected=True)
    __pow__ = _arithmetic(operator.pow, _power)
    __rpow__ = _arithmetic(operator.pow, reflected=True)
    __truediv__ = _arithmetic(operator.truediv)
    __rtruediv__ = _arithmetic(operator.truediv, reflected=True)
    __lt__, __le__ = _ordering(operator.lt, -1, 1), _ordering(operator.le, -1, 0)
    __gt__, __ge__ = _ordering(operator.gt, 1, 1), _ordering(operator.ge, 1, 0)
    __eq__, __ne__ = _equality(operator.eq), _equality(operator.ne)
    __index__ = __int__ = __float__ = __round__ = _unknown

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return larger(self, -self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __repr__(self) -> str:
        def term(factors: tuple[_Factor, ...], k: int) -> str:
            texts = [f"({x.text})" if x.divisor and k != 1 else x.text for x in factors]
            return "*".join([str(abs(k))] * (abs(k) != 1 or not factors) + texts)

        terms = sorted(self.terms, key=lambda term: (term[1] < 0, -len(term[0])))
        signed = "".join(f" {'-+'[k > 0]} {term(factors, k)}" for factors, k in terms)
        return signed[3:] if signed[1] == "+" else f"-{signed[3:]}"


def larger(a: Any, b: Any) -> Any:
    """Return the greater of two lengths."""
    gap = a - b
    if is_surely_natural(gap) or is_surely_natural(-gap):
        return a if is_surely_natural(gap) else b
    factors, k = gap.terms[-1]
    if k < 0:
        return larger(b, a)
    rest = gap - Dim(((factors, k),))
    inner = factors[0].inner if len(factors) == k == 1 and not factors[0].divisor else None
    if inner is not None and is_surely_natural(-rest):  # max(max(p, 0) - 1, 0) is max(p - 1, 0)
        return b + larger(inner + rest, 0)
    return b + _wrapped(f"max({gap}, 0)", gap, 0)


def smaller(a: Any, b: Any) -> Any:
    """Return the lesser of two lengths."""
    return a + b - larger(a, b)


def count_steps(start: Any, stop: Any, step: int) -> Any:
    """Return ``len(range(start, stop, step))``."""
    distance = stop - start if step > 0 else start - stop
    return larger((distance + abs(step) - 1) // abs(step), 0)


def exact_quotient(a: Any, b: Any) -> Any:
    """Return the length that gives `a` when multiplied by `b`, or None if there is none."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b if b and not a % b else None
    quotient, (divisor, j) = 0, max(_terms(b), key=_degree)
    while a != 0:
        factors, k = max(_terms(a), key=_degree)
        if not j or k % j or any(factors.count(x) < divisor.count(x) for x in divisor):
            return None
        left = list(factors)
        for x in divisor:
            left.remove(x)
        step = _collect([(tuple(left), k // j)])
        quotient, a = quotient + step, a - step * b
    return quotient


def is_surely_natural(length: Any) -> bool:
    """Say whether a length can be shown never to be negative."""
    return (_lowest(length) if isinstance(length, Dim) else length) > -1


OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": operator.floordiv,
    "max": larger,
}
_UFUNCS: dict[np.ufunc, Callable[[Any, Any], Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.floor_divide: operator.floordiv,
    np.maximum: larger,
    np.minimum: smaller,
}


def _lowest(length: Any) -> Any:
    """Return a lower bound, by trading the deepest factor for its own bounds, in turn."""
    if not isinstance(length, Dim):
        return length
    every = {x for factors, _ in length.terms for x in factors}
    if len(every) > _MOST_FACTORS:
        return -math.inf
    factor = max(every)
    slope = _collect(
        (factors[:-1], k) for factors, k in length.terms if factors and factors[-1] == factor
    )
    rest = _difference(length, _product(slope, Dim((((factor,), 1),))))
    if _lowest(slope) >= 0:
        bounds = factor.bounds(upper=False) if factor.depth else [factor.least]
    elif factor.depth and _lowest(_product(slope, -1)) >= 0:
        bounds = factor.bounds(upper=True)
    else:
        bounds = []
    return max((_lowest(_sum(rest, _product(slope, b))) for b in bounds), default=-math.inf)


def _wrapped(text: str, inner: Dim, divisor: int) -> Dim:
    depth = 1 + max(x.depth for factors, _ in inner.terms for x in factors)
    return Dim((((_Factor(depth, text, 0, inner, divisor),), 1),))


def _scaled(length: Any, divisor: int) -> Any:
    return _product(length, Fraction(1, divisor))


def _degree(term: Term) -> Any:
    return len(term[0]), term[0][::-1]


def _terms(length: Any) -> tuple[Term, ...]:
    return length.terms if isinstance(length, Dim) else (((), length),)


def _collect(terms: Iterable[Term]) -> Any:
    totals: dict[tuple[_Factor, ...], Any] = defaultdict(int)
    for factors, k in terms:
        totals[tuple(sorted(factors))] += k
    kept = tuple(sorted(((factors, k) for factors, k in totals.items() if k), key=_degree))
    return Dim(kept) if any(factors for factors, _ in kept) else totals[()]
