"""Axis lengths that are not known until a graph is bound."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

# Until a graph is bound, a Dim may stand wherever a shape has an int.
Shape = tuple[int, ...]
Term = tuple[tuple[str, ...], int]  # a sorted product of names, and its coefficient


@dataclass(frozen=True, slots=True)
class Dim:
    """A polynomial in named lengths, such as ``3*batch + 1``.

    A Dim never turns into a number by itself, so no rule can bake a size into a graph.
    """

    terms: tuple[Term, ...]

    @staticmethod
    def named(name: str) -> Any:
        """Return the length called `name`."""
        return Dim((((name,), 1),))

    def bind(self, lengths: Mapping[str, int]) -> int:
        """Return the value that this takes for the given lengths."""
        return sum(k * math.prod(lengths[name] for name in names) for names, k in self.terms)

    def __add__(self, other: object) -> Any:
        if not isinstance(other, int | Dim):
            return NotImplemented
        return _collect(self.terms + _terms(other))

    def __mul__(self, other: object) -> Any:
        if not isinstance(other, int | Dim):
            return NotImplemented
        return _collect((a + b, j * k) for a, j in self.terms for b, k in _terms(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Any) -> Any:
        return self + -1 * other

    def __rsub__(self, other: Any) -> Any:
        return -1 * self + other

    def __floordiv__(self, other: int | Dim) -> Any:
        (divisor, k), *_ = _terms(other)
        quotient = _collect(
            (tuple((Counter(names) - Counter(divisor)).elements()), j // k)
            for names, j in self.terms
        )
        if quotient * other != self:
            raise TypeError(f"the size {self} is not known to be a multiple of {other}")
        return quotient

    def _unknown(self, *_: object) -> NoReturn:
        raise TypeError(f"the size {self} is not known until the function is called")

    __index__ = __bool__ = __lt__ = __le__ = __gt__ = __ge__ = _unknown

    def __repr__(self) -> str:
        return " + ".join(
            "*".join(names if names and k == 1 else (str(k), *names))
            for names, k in reversed(self.terms)
        )


def _terms(length: int | Dim) -> tuple[Term, ...]:
    return length.terms if isinstance(length, Dim) else (((), length),)


def _collect(terms: Iterable[Term]) -> int | Dim:
    totals: Counter[tuple[str, ...]] = Counter()
    for names, k in terms:
        totals[tuple(sorted(names))] += k
    kept = tuple(sorted((names, k) for names, k in totals.items() if k))
    return Dim(kept) if any(names for names, _ in kept) else totals[()]
