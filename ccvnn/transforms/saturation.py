"""Derivatives of functions that level off, where their argument overflows.

In ``1 / (1 + exp(z))`` the chain rule meets ``0 * inf`` once the exponential has overflowed. So the
slope of such a function is taken in one step by what went into the exponential, and is 0 there.
That is a computed zero: at a pole, as in ``1 / (1 + exp(-log(x)))``, it still ends as NaN.
"""

import functools
import math
from collections.abc import Container, Iterator
from typing import NamedTuple

from ccvnn import primitives as p
from ccvnn.graph import Node, Shape
from ccvnn.primitives import Cotangent, Slope, special
from ccvnn.primitives import ufuncs as u

REACH = 6  # how many ops may lie between the function and the exponential
STEEP = 4  # a power above this counts as an exponential

_GROWING = {p.exp, u.exp2, p.expm1, u.sinh, u.cosh, special.gamma}
_PASSING = {p.add, p.subtract, p.plus, p.minus, p.negative, p.multiply, p.divide}
_PASSING |= {p.square, p.sqrt, p.power, p.cast}
_LEVELLING = {p.exp, u.exp2, p.expm1, p.power, p.tanh, u.arctan, p.sigmoid, p.erf, p.erfc, p.ndtr}


class Term(NamedTuple):
    """A part of a node's derivative: an earlier node's, times two slopes in this order."""

    source: Node
    outer: Slope
    inner: Slope = Slope()
    flat: Node | None = None  # where the slope is 0, and the source's own derivative has overflowed

    def push(self, tangent: Node, like: Node) -> Node:
        """Return this part of the tangent of the node, given the source's."""
        pushed = self.inner.push(self.outer.push(p.cast(tangent, like.dtype)))
        return p.where(self.flat & p.equal(like, 0), 0, pushed) if self.flat else pushed

    def pull(self, cotangent: Cotangent) -> Cotangent:
        """Return the source's cotangent, given the node's."""
        pulled = self.inner.pull(self.outer.pull(cotangent))
        if self.flat:  # the NaN of an infinite cotangent goes on
            pulled = p.unbroadcast(pulled, self.source.shape)
            pulled = Slope(only=~self.flat | p.not_equal(pulled.value, 0)).pull(pulled)
        return pulled._replace(value=p.cast(pulled.value, self.source.dtype))


class Path(NamedTuple):
    """The way back from a node that may overflow to one that does not."""

    source: Node
    slopes: list[Slope]
    at_pole: Node | None = None  # where an infinity on the way is exact, and no overflow

    def levelled(self, slope: Node, is_infinite: Node) -> Node:
        """Return the slope along this path: 0 after an overflow, and NaN at a pole."""
        slope = p.where(is_infinite, 0, slope)
        return p.where(self.at_pole, math.nan, slope) if self.at_pole else slope


def terms_of(node: Node, varying: Container[Node]) -> list[Term] | None:
    """Return the derivative of a function of what may overflow, or None for any other node."""
    operand = _overflowing_operand(node, REACH)
    if operand is None:
        return _terms_over_a_sum(node, varying) if node.op is p.divide else None
    terms: list[Term] = []
    for i, (x, slope) in enumerate(zip(node.inputs, node.op.slopes(node), strict=True)):
        if node.op is p.divide and _grows(x, REACH):
            terms += _quotient_terms(node, i, varying)
        elif i == operand:
            terms += _levelling_terms(node, slope, varying)
        elif x in varying:
            terms.append(Term(x, slope))
    return terms


def _quotient_terms(node: Node, i: int, varying: Container[Node]) -> Iterator[Term]:
    """Each exponential is divided by the denominator first, so that nothing large is formed."""
    denominator = node.inputs[1]
    for path in _paths(node.inputs[i], varying, REACH):
        source, slopes, _ = path
        ratio, mask = _product(node, [slopes[-1], Slope(over=denominator), *slopes[-2::-1]])
        if i == 0:
            yield Term(source, Slope(ratio, only=mask))
        else:
            ratio = path.levelled(ratio, _is_infinite(denominator))
            yield Term(source, Slope(-node), Slope(ratio, only=mask))


def _terms_over_a_sum(node: Node, varying: Container[Node]) -> list[Term] | None:
    """No one step leads through a sum or a view, so behind those an overflow is masked out."""
    a, b = node.inputs
    overflow = _overflow(b, REACH)
    if overflow is None or _overflow(a, REACH):  # a softmax is NaN wherever it overflows
        return None
    by_a, by_b = node.op.slopes(node)
    terms = Term(a, by_a), Term(b, by_b, flat=overflow & _is_infinite(b))
    return [term for term in terms if term.source in varying]


def _overflow(x: Node, reach: int) -> Node | None:
    """Return where an exponential of finite numbers that `x` is made from is infinite."""
    if x.dtype.kind != "f" or not reach:
        return None
    if x.op in _GROWING:
        at_pole = _at_pole(x)
        overflow = _is_infinite(x) & ~_is_infinite(x.inputs[0])
        return overflow & ~at_pole if at_pole else overflow
    if x.op.form != "view" and x.op is not p.reduce_sum and x.op not in _PASSING:
        return None
    found = [each for y in x.inputs if (each := _overflow(y, reach - 1))]
    if not found or x.op in _PASSING:
        return functools.reduce(p.logical_or, found) if found else None
    op = p.reduce_max if x.op is p.reduce_sum else x.op
    return op.node([p.broadcast(found[0], x.inputs[0].shape)], *x.params)


def _levelling_terms(node: Node, slope: Slope, varying: Container[Node]) -> Iterator[Term]:
    is_level = _is_infinite(node.inputs[0]) & (p.absolute(node) < math.inf)
    for path in _paths(node.inputs[0], varying, REACH):
        product, mask = _product(node, [slope, *path.slopes])
        yield Term(path.source, Slope(path.levelled(product, is_level), only=mask))


def _at_pole(x: Node) -> Node | None:
    """Return where a node that can overflow is infinite because its first input is at a pole."""
    if x.op is special.gamma or (x.op is p.power and p.scalar_value(x.inputs[1]) is None):
        return _is_infinite(x) & p.equal(x.inputs[0], 0)
    return None


def _is_infinite(x: Node) -> Node:
    return p.equal(p.absolute(x), math.inf)  # unlike isinf, this fuses with its neighbours


def _product(like: Node, slopes: list[Slope]) -> tuple[Node, Node | None]:
    product = Cotangent(p.constant(1, like.dtype))
    for times, over, only in slopes:
        times = p.cast(times, like.dtype) if isinstance(times, Node) else times
        product = Slope(times, over and p.cast(over, like.dtype), only).pull(product)
    return product.value, product.mask


def _paths(x: Node, varying: Container[Node], reach: int) -> Iterator[Path]:
    """Yield the paths to the nodes that `x` is made from before anything overflows."""
    if x not in varying:
        return
    for i, (source, slope) in enumerate(zip(x.inputs, x.op.slopes(x), strict=True)):
        at_pole = _at_pole(x) if i == 0 else None
        is_passed = i == 0 if x.op is p.power else x.op not in _GROWING
        if is_passed and reach and _grows(source, reach - 1):
            for y, rest, deeper in _paths(source, varying, reach - 1):
                poles = at_pole | deeper if at_pole and deeper else at_pole or deeper
                yield Path(y, [slope, *rest], poles)
        elif source in varying:
            yield Path(source, _factors(slope, x), at_pole)


def _factors(slope: Slope, x: Node) -> list[Slope]:
    """Split a slope of the form ``x * factor``, which can overflow before `x` does."""
    times = slope.times
    if isinstance(times, Node) and times.op is p.multiply and times.inputs[0] is x:
        return [slope._replace(times=times.inputs[1]), Slope(x)]
    return [slope]


def _is_exponential(x: Node) -> bool:
    if x.op is not p.power:
        return x.op in _GROWING
    exponent = p.scalar_value(x.inputs[1])
    return exponent is None or exponent > STEEP


def _grows(x: Node, reach: int, shape: Shape | None = None) -> bool:
    """Say whether an exponential nearby, of this shape if one is given, can make `x` overflow."""
    if x.dtype.kind != "f" or (shape is not None and x.shape != shape):
        return False
    if _is_exponential(x):
        return True
    if not reach or x.op not in _PASSING or _overflowing_operand(x, reach - 1) is not None:
        return False
    return any(_grows(y, reach - 1, shape) for y in x.inputs)


def _overflowing_operand(node: Node, reach: int) -> int | None:
    """Return the position of the input that may overflow while the node stays finite, if any."""
    if node.op is p.divide:
        return 1 if _grows(node.inputs[1], reach) else None
    if node.op not in _LEVELLING:
        return None
    if node.op is p.power and (p.scalar_value(node.inputs[1]) or 0) > 0:
        return None
    # A rate that is kept as its logarithm does not overflow, and is cheaper taken after the sum.
    return 0 if _grows(node.inputs[0], reach, node.inputs[0].shape) else None
