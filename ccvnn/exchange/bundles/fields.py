"""The kinds of value in a manifest. Each reader checks JSON that may hold anything at all."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.graph import Dim, Spec
from ccvnn.graph.dim import OPERATORS
from ccvnn.primitives.spans import is_concrete
from ccvnn.primitives.windows import Slide
from ccvnn.trace.checks import require

MAX_DEPTH = 32  # of graphs in graphs, of containers, and of expressions
MAX_RANK = 64
MAX_ELEMENTS = 2**40  # in one value, so that no offset can overflow
MAX_TEXT = 10_000

DTYPES = {
    name: np.dtype(name)
    for name in (
        *("bool", "float16", "float32", "float64"),
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    )
}

Sizes = Mapping[str, Any]  # of the free axes
Field = Callable[[Any, Sizes], Any]


def shown(value: Any) -> str:
    """Quote a piece of a file, briefly."""
    return f"a {type(value).__name__}" if isinstance(value, list | dict) else f"{value!r:.40}"


def integer(value: Any, _: Sizes) -> int:
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError(f"{shown(value)} is not a count")
    return value


def flag(value: Any, _: Sizes) -> bool:
    require(type(value) is bool, f"{shown(value)} is neither true nor false")
    return value


def text(value: Any, _: Sizes) -> str:
    require(type(value) is str and len(value) <= MAX_TEXT, f"{shown(value)} is not a short text")
    return value


def one_of(*options: str | None) -> Field:
    def read(value: Any, _: Sizes) -> Any:
        require(value in options, f"{shown(value)} is not one of {options}")
        return value

    return read


def dtype(value: Any, _: Sizes) -> np.dtype[Any]:
    if type(value) is not str or value not in DTYPES:
        raise ValueError(f"{shown(value)} is not a dtype")
    return DTYPES[value]


def number(value: Any, sizes: Sizes, depth: int = 0) -> Any:
    """Read an integer, or work out an expression in the free axes."""
    match value:
        case int() if type(value) is int:
            result = value
        case str() if value in sizes:
            result = sizes[value]
        case [str(op), left, right] if op in OPERATORS and depth < MAX_DEPTH:
            a, b = number(left, sizes, depth + 1), number(right, sizes, depth + 1)
            require(op != "//" or (type(b) is int and b > 0), "a divisor is not positive")
            result = OPERATORS[op](a, b)
        case _:
            raise ValueError(f"{shown(value)} is not a size")
    require(isinstance(result, Dim) or abs(result) < 2**63, "a size is beyond 64 bits")
    return result


def length(value: Any, sizes: Sizes) -> Any:
    result = number(value, sizes)
    require(isinstance(result, Dim) or result >= 0, f"{result} is not a length")
    return result


def list_of(item: Field, most: float = MAX_RANK) -> Field:
    def read(value: Any, sizes: Sizes) -> tuple[Any, ...]:
        if type(value) is not list or len(value) > most:
            raise ValueError(f"{shown(value)} is not a list, or is too long")
        return tuple([item(each, sizes) for each in value])

    return read


def _triple(make: Callable[..., Any], *items: Field) -> Field:
    def read(value: Any, sizes: Sizes) -> Any:
        require(type(value) is list and len(value) == 3, f"{shown(value)} is not a triple")
        return make(*[item(each, sizes) for item, each in zip(items, value, strict=True)])

    return read


axes = list_of(integer)
window = list_of(_triple(p.Span, number, number, length))
slides = list_of(_triple(Slide, length, length, length))


def shape(value: Any, sizes: Sizes) -> tuple[Any, ...]:
    return within_limits(list_of(length)(value, sizes))


def within_limits(shape: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return a shape, unless it is too large to address. An empty axis does not excuse it."""
    too_many = is_concrete(shape) and math.prod(filter(None, shape)) > MAX_ELEMENTS
    if too_many or len(shape) > MAX_RANK:
        raise ValueError(f"the shape {shape} passes {MAX_RANK} axes or {MAX_ELEMENTS:,} elements")
    return shape


def members(value: Any, *keys: str) -> list[Any]:
    """Return the members of an object that has just these."""
    if type(value) is not dict or value.keys() != set(keys):
        raise ValueError(f"expected an object with {', '.join(keys)}")
    return [value[key] for key in keys]


def spec(value: Any, sizes: Sizes) -> Spec:
    name, lengths = members(value, "dtype", "shape")
    return Spec(shape(lengths, sizes), dtype(name, sizes))
