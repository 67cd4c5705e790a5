"""Arithmetic, logic, activations and casts."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ccvnn import ops
from ccvnn import primitives as p
from ccvnn.exchange.onnx.operators.table import choose, operator, operators
from ccvnn.exchange.onnx.values import dtype_of, is_sizes, only
from ccvnn.graph.dim import is_surely_natural, larger, smaller
from ccvnn.ops.command import in_single_precision
from ccvnn.trace import lift, wrap


def _unary(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda x: ufunc(x)


def _binary(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda a, b: ufunc(a, b)


def _variadic(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *xs: functools.reduce(function, xs)


def _on_each_size(usual: Callable[..., Any], exact: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function of two tensors, which applies `exact` to the elements of shapes."""
    each = np.frompyfunc(exact, 2, 1)
    return lambda a, b: np.asarray(each(a, b)) if is_sizes(a) or is_sizes(b) else usual(a, b)


_UFUNCS = {
    "Abs": np.absolute,
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "And": np.logical_and,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseNot": np.invert,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "IsNaN": np.isnan,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Log": np.log,
    "Log1p": np.log1p,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Sqrt": np.sqrt,
    "Tan": np.tan,
    "Tanh": np.tanh,
    "Xor": np.logical_xor,
}
operators({name: (_unary if f.nin == 1 else _binary)(f) for name, f in _UFUNCS.items()})

operators(
    {
        "Add": _binary(np.add),
        "Mul": _binary(np.multiply),
        "Sub": _binary(np.subtract),
        "Max": _variadic(_on_each_size(np.maximum, larger)),
        "Min": _variadic(_on_each_size(np.minimum, smaller)),
        "Where": lambda condition, a, b: np.where(condition, a, b),
    },
    on_sizes=True,
)

operators(
    {
        "Mean": lambda *xs: functools.reduce(np.add, xs) / len(xs),
        "Sum": _variadic(np.add),
    }
)

# The function bodies of these round more, overflow sooner or take longer.
ACTIVATIONS: dict[str, Any] = {
    "Elu": lambda x, alpha=1.0: np.where(x < 0, alpha * np.expm1(x), x),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "LeakyRelu": lambda x, alpha=0.01: ops.leaky_relu(x, alpha),
    "Relu": lambda x: ops.relu(x),
    "Sigmoid": lambda x: ops.sigmoid(x),
    "Softplus": lambda x: ops.softplus(x),
}
operators(ACTIVATIONS)


@operator("PRelu")
def prelu(x: Any, slope: Any) -> Any:
    return np.where(x < 0, slope * x, x)


@operator("Gelu")
def gelu(x: Any, *, approximate: str = "none") -> Any:
    return ops.gelu(x, choose("approximate", approximate, {"none": False, "tanh": True}))


@operator("Erf")
def erf(x: Any) -> Any:
    return in_single_precision(lambda x: wrap(p.erf(x.node)))(x).astype(x.dtype)


def _divide_sizes(a: Any, b: Any) -> Any:
    if not (is_surely_natural(a) and is_surely_natural(b)):
        raise TypeError(f"{a} / {b} may not round down")
    return a // b


@operator("Div", on_sizes=True)
def divide(a: Any, b: Any) -> Any:
    if is_sizes(a) or is_sizes(b):
        return np.vectorize(_divide_sizes, [object])(a, b)
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


@operator("Mod", on_sizes=True)
def modulo(a: Any, b: Any, *, fmod: int = 0) -> Any:
    return _on_each_size(np.fmod, lambda a, b: a - _divide_sizes(a, b) * b)(a, b) if fmod else a % b


@operator("Pow")
def power(x: Any, y: Any) -> Any:
    return (x ** y.astype(x.dtype) if x.dtype.kind == "f" else x**y).astype(x.dtype)


def _same_size(a: Any, b: Any) -> bool:
    """Compare lengths. Exporters test a shape for -1, which no free length is."""
    if a == b or is_surely_natural(a - b - 1) or is_surely_natural(b - a - 1):
        return a == b
    raise TypeError(f"{a} may or may not be {b}")


@operator("Equal", on_sizes=True)
def equal(a: Any, b: Any) -> Any:
    return np.vectorize(_same_size, [bool])(a, b) if is_sizes(a) or is_sizes(b) else a == b


@operator("Clip")
def clip(x: Any, low: Any = None, high: Any = None) -> Any:
    low, high = (bound if bound is None else bound.reshape(()) for bound in (low, high))
    return x if low is None and high is None else np.clip(x, low, high)


@operator("BitShift")
def bit_shift(a: Any, b: Any, *, direction: str) -> Any:
    return choose("direction", direction, {"LEFT": np.left_shift, "RIGHT": np.right_shift})(a, b)


@operator("IsInf")
def is_inf(x: Any, *, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    return np.isinf(x) & np.where(x < 0, bool(detect_negative), bool(detect_positive))


def _as_type(x: Any, dtype: Any) -> Any:
    if is_sizes(x) and dtype in (np.int32, np.int64, object):
        return x
    return (lift(x) if is_sizes(x) else x).astype(np.int64 if dtype.kind == "O" else dtype)


# `saturate` and `round_mode` concern only the 8-bit floats, which are refused.
@operator("Cast", raw=True)
def cast(x: Any, *, to: int, saturate: int = 1, round_mode: str = "up") -> Any:
    return _as_type(x, dtype_of(to))


@operator("CastLike", raw=True)
def cast_like(x: Any, like: Any, *, saturate: int = 1, round_mode: str = "up") -> Any:
    return _as_type(x, like.dtype)


@operator("Dropout", static="training_mode")
def dropout(x: Any, ratio: Any = None, training_mode: Any = False, *, seed: int = 0) -> Any:
    if only(training_mode):
        raise NotImplementedError("training mode draws random numbers, and is not supported")
    return x, np.ones_like(x, bool)
