"""Element-wise primitives: those that ONNX has, and the rest in terms of those."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.exchange.onnx.translations import maths
from ccvnn.exchange.onnx.translations.writer import TRANSLATIONS, Writer, translates, type_code
from ccvnn.graph import Node
from ccvnn.primitives import ufuncs as u

Translation = Callable[[Writer, Node], Any]

# ONNX, or ONNX Runtime, has little arithmetic on these.
_WIDER = {"?": "i4", "b": "i4", "B": "i4", "h": "i4", "H": "i4", "I": "i8", "e": "f4"}
_SIGNLESS = ("sum", "prod", "cumsum", "negative", "where")  # the same on uint64 as on int64
_LN2 = math.log(2)


def widened(translation: Translation) -> Translation:
    """Have a translation see narrow dtypes as wide ones, and convert its result back."""

    @functools.wraps(translation)
    def translate(w: Writer, node: Node) -> Any:
        first = node.op is p.where  # the condition stays as it is
        wider = _WIDER | {"L": "i8"} if node.op.name in _SIGNLESS else _WIDER
        rest = [p.cast(x, wider.get(x.dtype.char, x.dtype)) for x in node.inputs[first:]]
        if tuple(rest) == node.inputs[first:]:
            return translation(w, node)
        wide = node.op.node([*node.inputs[:first], *rest], *node.params)
        # Not a cast, since the maximum of no integers is negative.
        return wide > 0 if node.dtype == bool != wide.dtype else p.cast(wide, node.dtype)

    return translate


def _operator(kind: str) -> Translation:
    return lambda w, node: w(kind, *node.inputs)


def _formula(function: Callable[..., Node]) -> Translation:
    return lambda w, node: function(*node.inputs)


_LOGIC = {"logical_and": "And", "logical_not": "Not", "logical_or": "Or", "logical_xor": "Xor"}
_OPERATORS = {
    "absolute": "Abs",
    "add": "Add",
    "bitwise_and": "BitwiseAnd",
    "bitwise_or": "BitwiseOr",
    "bitwise_xor": "BitwiseXor",
    "cos": "Cos",
    "equal": "Equal",
    "exp": "Exp",
    "invert": "BitwiseNot",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "log": "Log",
    "magnitude": "Sqrt",
    "maximum": "Max",
    "minimum": "Min",
    "minus": "Sub",
    "multiply": "Mul",
    "negative": "Neg",
    "plus": "Add",
    "power": "Pow",
    "relu": "Relu",
    "sign": "Sign",
    "sin": "Sin",
    "sqrt": "Sqrt",
    "subtract": "Sub",
    "tanh": "Tanh",
    "where": "Where",
}


def _log1p(x: Node) -> Node:
    """Correct for the rounding of the sum, by the part of `x` that went into it."""
    total = 1 + x
    corrected = p.log(total) * (x / (total - 1))
    return p.where(p.equal(total, 1) | p.equal(x, np.inf), x, corrected)


def _expm1(x: Node) -> Node:
    e = p.exp(x)
    near = p.where(p.equal(e, 1), x, (e - 1) * x / p.log(e))
    return p.where(p.absolute(x) < 1, near, e - 1)


def _hypot(a: Node, b: Node) -> Node:
    a, b = p.absolute(a), p.absolute(b)
    large, small = p.maximum(a, b), p.minimum(a, b)
    scaled = large * p.sqrt(1 + p.square(p.where(p.equal(a, b), 1, small / large)))
    return p.where(p.isinf(a) | p.isinf(b), p.constant(np.inf, a.dtype), scaled)


def _arctan2(y: Node, x: Node) -> Node:
    rise, run = p.absolute(y), p.absolute(x)
    slope = p.where(p.equal(rise, 0), 0, p.where(p.equal(rise, run), 1, rise / run))
    angle = p.where(p.isnan(x), x, u.arctan(slope))
    return u.copysign(p.where(u.signbit(x), math.pi - angle, angle), y)


def _floor_divide(a: Node, b: Node) -> Node:
    if a.dtype.kind == "f":
        quotient = u.rint((a - u.remainder(a, b)) / b)
        quotient = p.where(p.isinf(b) & p.isfinite(a), u.floor(p.sign(a) * p.sign(b) / 2), quotient)
        return p.where(p.equal(b, 0), a / b, quotient)
    quotient = (a - u.remainder(a, b)) / p.where(p.equal(b, 0), 1, b)
    return p.where(p.equal(b, 0), 0, quotient)


def _unless_missing(op: p.Elementwise) -> Callable[..., Node]:
    return lambda a, b: p.where(p.isnan(a), b, p.where(p.isnan(b), a, op(a, b)))


_FORMULAS: dict[str, Callable[..., Node]] = {
    "arctan2": _arctan2,
    "cbrt": lambda x: u.copysign(p.power(p.absolute(x), 1 / 3), x),
    "clip": lambda x, low, high: p.minimum(p.maximum(x, low), high),
    "copysign": lambda a, b: p.absolute(a) * p.where(u.signbit(b), p.constant(-1, a.dtype), 1),
    "deg2rad": lambda x: x * (math.pi / 180),
    "erfc": maths.erfc,
    "exp2": lambda x: p.power(2, x),
    "expm1": _expm1,
    "floor_divide": _floor_divide,
    "fmax": _unless_missing(p.maximum),
    "fmin": _unless_missing(p.minimum),
    "heaviside": lambda x, middle: p.where(p.equal(x, 0), middle, (p.sign(x) + 1) / 2),
    "hypot": _hypot,
    "isfinite": lambda x: ~(p.isnan(x) | p.isinf(x)),
    "isinf": lambda x: p.equal(p.absolute(x), np.inf) if x.dtype.kind == "f" else p.isnan(x),
    "isnan": lambda x: p.not_equal(x, x),
    "last_order": lambda x: x,
    "log10": lambda x: p.log(x) / math.log(10),
    "log1p": _log1p,
    "log2": lambda x: p.log(x) / _LN2,
    "log_expit": lambda x: -p.softplus(-x),
    "logaddexp": maths.logaddexp,
    "logaddexp2": lambda a, b: maths.logaddexp(a * _LN2, b * _LN2) / _LN2,
    "logit": lambda x: p.log(x) - p.log1p(-x),
    "ndtr": lambda x: 0.5 * maths.erfc(x * -(0.5**0.5)),
    "not_equal": lambda a, b: ~p.equal(a, b),
    "rad2deg": lambda x: x * (180 / math.pi),
    "sigmoid": maths.sigmoid,
    "signbit": lambda x: (x < 0) | (1 / x < 0),
    "softplus": maths.softplus,
    "square": lambda x: x * x,
    "trunc": lambda x: p.where(x < 0, u.ceil(x), u.floor(x)),
    "xlog1py": lambda x, y: p.where(p.equal(x, 0) & ~p.isnan(y), 0, x * p.log1p(y)),
    "xlogy": lambda x, y: p.where(p.equal(x, 0) & ~p.isnan(y), 0, x * p.log(y)),
}

# ONNX Runtime has these operators only in single precision, so float64 takes the formula.
_SINGLE_ONLY: dict[str, tuple[str, Callable[..., Node]]] = {
    "arccos": ("Acos", maths.arccos),
    "arccosh": ("Acosh", maths.arccosh),
    "arcsin": ("Asin", maths.arcsin),
    "arcsinh": ("Asinh", maths.arcsinh),
    "arctan": ("Atan", maths.arctan),
    "arctanh": ("Atanh", maths.arctanh),
    "cosh": ("Cosh", maths.cosh),
    "erf": ("Erf", maths.erf),
    "sinh": ("Sinh", maths.sinh),
    "tan": ("Tan", maths.tan),
}

TRANSLATIONS |= {name: _operator(kind) for name, kind in _LOGIC.items()}
TRANSLATIONS |= {name: widened(_operator(kind)) for name, kind in _OPERATORS.items()}
TRANSLATIONS |= {name: widened(_formula(function)) for name, function in _FORMULAS.items()}


@translates(*_SINGLE_ONLY)
@widened
def by_precision(w: Writer, node: Node) -> Any:
    kind, formula = _SINGLE_ONLY[node.op.name]
    return formula(*node.inputs) if node.dtype == np.float64 else w(kind, *node.inputs)


@translates("floor", "ceil", "rint")
@widened
def rounding(w: Writer, node: Node) -> Any:
    kind = {"floor": "Floor", "ceil": "Ceil", "rint": "Round"}[node.op.name]
    return w(kind, *node.inputs) if node.dtype.kind == "f" else node.inputs[0]


@translates("fmod", "remainder")
@widened
def modulo(w: Writer, node: Node) -> Any:
    a, b = node.inputs
    if node.dtype.kind != "f":  # NumPy gives 0 for a divisor of 0, where a runtime would stop
        rest = w.stand_in(w("Mod", a, p.where(p.equal(b, 0), 1, b)), node.shape, node.dtype)
        differs = p.not_equal(rest, 0) & u.logical_xor(a < 0, b < 0)
        return rest if node.op is u.remainder else p.where(differs, rest - b, rest)
    rest = w.stand_in(w("Mod", a, b, fmod=1), node.shape, node.dtype)
    differs = p.not_equal(rest, 0) & u.logical_xor(a < 0, b < 0)
    return p.where(differs, rest + b, rest) if node.op is u.remainder else rest


@translates("cast")
def cast(w: Writer, node: Node) -> Any:
    return w("Cast", *node.inputs, to=type_code(node.dtype))


@translates("ensure")
def ensure(w: Writer, node: Node) -> Any:
    """ONNX has no assertion, but an index out of range is an error."""
    failed = p.cast(~node.inputs[0], np.int64)
    return w("Gather", np.array([True]), failed)
