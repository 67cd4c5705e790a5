"""Symbols, and the conversion of other values into them."""

from ccvnn.trace.symbol.classes import (
    ArraySymbol,
    ScalarSymbol,
    Symbol,
    ZeroAxesSymbol,
    allocated,
    argument,
    is_weak,
    on_known_values,
    wrap,
)
from ccvnn.trace.symbol.conversion import (
    as_array,
    checked_dtype,
    kind_of,
    lift,
    node_of,
    result_type,
    type_of,
)

__all__ = [
    "ArraySymbol",
    "ScalarSymbol",
    "Symbol",
    "ZeroAxesSymbol",
    "allocated",
    "argument",
    "as_array",
    "checked_dtype",
    "is_weak",
    "kind_of",
    "lift",
    "node_of",
    "on_known_values",
    "result_type",
    "type_of",
    "wrap",
]
