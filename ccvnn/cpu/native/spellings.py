"""Element-wise ops in LLVM's IR, with NumPy's results at every edge.

An op is spelled here if the processor has instructions for it. A few others, on lone numbers, go
to the C library. For the rest the generated code calls the kernels. No fast-math flag is set.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.cpu.native.ir import Function, Value, element_of, full_like
from ccvnn.primitives import ufuncs

Spelling = Callable[..., Value]  # takes the function, and then the inputs

# By the op and the kind of its inputs, as in numpy.dtype.
_SPELLINGS: dict[tuple[p.Elementwise, str], Spelling] = {}

_IN_THE_C_LIBRARY = {
    **{op: op.name for op in (p.exp, p.log, p.sin, p.cos, p.tanh, ufuncs.tan, ufuncs.sinh)},
    **{op: op.name for op in (ufuncs.cosh, ufuncs.expm1, ufuncs.log1p, ufuncs.exp2, ufuncs.log2)},
    **{op: op.name for op in (ufuncs.log10, ufuncs.hypot, ufuncs.fmod)},
    **{op: "a" + op.name[3:] for op in (ufuncs.arcsin, ufuncs.arccos, ufuncs.arctan)},
    ufuncs.arctan2: "atan2",
    p.power: "pow",
}


@functools.cache
def spelling(op: p.Elementwise, result: np.dtype[Any], *inputs: np.dtype[Any]) -> Spelling | None:
    """Return what writes an op for scalars and vectors alike, if there is such a thing."""
    if np.float16 in (result, *inputs):
        return None
    if op is p.cast:
        return _conversion(inputs[0], result)
    if op is p.where:
        return Function.select
    return _SPELLINGS.get((op, inputs[0].kind)) if len(set(inputs)) == 1 else None


def library_call(op: p.Elementwise, dtype: np.dtype[Any]) -> Spelling | None:
    """Return what writes an op for scalars, if the C library has it."""
    if op not in _IN_THE_C_LIBRARY or dtype.char not in "fd":
        return None
    name = _IN_THE_C_LIBRARY[op] + ("f" if dtype.char == "f" else "")

    def call(f: Function, *inputs: Value) -> Value:
        result = f.pure_call(name, *inputs)
        if op is not p.power:
            return result
        x, y = inputs  # NumPy takes a root, which differs from a power at -0 and -inf
        return f.select(f.compare("fcmp oeq", y, full_like(y, 0.5)), f.intrinsic("sqrt", x), result)

    return call


def _spell(op: p.Elementwise, **by_kinds: Spelling) -> None:
    for kinds, each in by_kinds.items():
        _SPELLINGS.update({(op, kind): each for kind in kinds})


def _binary(opcode: str) -> Spelling:
    return lambda f, a, b: f.binary(opcode, a, b)


def _comparison(predicate: str) -> Spelling:
    return lambda f, a, b: f.compare(predicate, a, b)


def _intrinsic(name: str) -> Spelling:
    return lambda f, *inputs: f.intrinsic(name, *inputs)


def _same(f: Function, x: Value) -> Value:
    return x


def _inverse(f: Function, x: Value) -> Value:
    return f.binary("xor", x, full_like(x, -1))


def _either(f: Function, a: Value, b: Value) -> Value:
    return f.binary("or", a, b)


def _both(f: Function, a: Value, b: Value) -> Value:
    return f.binary("and", a, b)


# Floats


def _negated(f: Function, x: Value) -> Value:
    return f.compute(f"fneg {x}", x.element, x.width)


def _is_nan(f: Function, x: Value) -> Value:
    return f.compare("fcmp uno", x, x)


def _against_infinity(predicate: str) -> Spelling:
    return lambda f, x: f.compare(predicate, f.intrinsic("fabs", x), full_like(x, np.inf))


def _extreme(beats: str) -> Spelling:
    """NaN wins, and a tie goes to the second."""
    return lambda f, a, b: f.select(_is_nan(f, a), a, f.select(f.compare(beats, a, b), a, b))


def _extreme_of_numbers(beats: str) -> Spelling:
    return lambda f, a, b: f.select(_is_nan(f, b), a, f.select(f.compare(beats, a, b), a, b))


def _relu(f: Function, x: Value) -> Value:
    zero = full_like(x, 0)
    return f.select(f.compare("fcmp ole", x, zero), zero, x)


def _clip(f: Function, x: Value, low: Value, high: Value) -> Value:
    x = f.select(f.compare("fcmp olt", x, low), low, x)
    x = f.select(f.compare("fcmp olt", high, x), high, x)
    return f.select(_is_nan(f, low), low, f.select(_is_nan(f, high), high, x))


def _sign(f: Function, x: Value) -> Value:
    zero, one = full_like(x, 0), f.intrinsic("copysign", full_like(x, 1), x)
    return f.select(f.compare("fcmp one", x, zero), one, f.binary("fadd", x, zero))


def _sign_bit(f: Function, x: Value) -> Value:
    bits = f.convert("bitcast", x, "i64" if x.element == "double" else "i32")
    return f.compare("icmp slt", bits, full_like(bits, 0))


# Integers


def _opposite(f: Function, x: Value) -> Value:
    return f.binary("sub", full_like(x, 0), x)


def _clamp(sign: str) -> Spelling:
    return lambda f, x, low, high: f.intrinsic(
        f"{sign}min", f.intrinsic(f"{sign}max", x, low), high
    )


def _shift(opcode: str) -> Spelling:
    """LLVM leaves a shift by all the bits undefined. NumPy shifts them all out."""

    def shift(f: Function, x: Value, count: Value) -> Value:
        last = full_like(x, int(x.element[1:]) - 1)
        shifted = f.binary(opcode, x, f.intrinsic("umin", count, last))
        if opcode == "ashr":
            return shifted
        return f.select(f.compare("icmp ugt", count, last), full_like(x, 0), shifted)

    return shift


def _divide_signed(f: Function, a: Value, b: Value) -> tuple[Value, Value]:
    """Round down, as Python does. The processor would trap at 0, and may at -1."""
    zero, one = full_like(a, 0), full_like(a, 1)
    is_special = f.compare("icmp ule", f.binary("add", b, one), one)
    safe = f.select(is_special, one, b)
    quotient = f.binary("sdiv", a, safe)
    rest = f.binary("sub", a, f.binary("mul", quotient, safe))
    differ = f.compare("icmp slt", f.binary("xor", rest, b), zero)
    is_high = _both(f, differ, f.compare("icmp ne", rest, zero))
    quotient = f.binary("sub", quotient, f.convert("zext", is_high, a.element))
    rest = f.binary("add", rest, f.select(is_high, b, zero))
    return f.select(is_special, f.binary("mul", a, b), quotient), rest


def _divide_unsigned(opcode: str) -> Spelling:
    def divide(f: Function, a: Value, b: Value) -> Value:
        zero, result = full_like(a, 0), f.binary(opcode, a, f.intrinsic("umax", b, full_like(b, 1)))
        return f.select(f.compare("icmp eq", b, zero), zero, result)

    return divide


def _conversion(source: np.dtype[Any], target: np.dtype[Any]) -> Spelling | None:
    element, is_wider = element_of(target), target.itemsize > source.itemsize

    def by(opcode: str) -> Spelling:
        return lambda f, x: f.convert(opcode, x, element)

    def truncated(f: Function, x: Value) -> Value:
        # Out of range the result is whatever the processor gives, as in NumPy, but still a number.
        whole = f.convert("fptosi", x, "i64" if target.itemsize == 8 else "i32")
        whole = f.compute(f"freeze {whole}", whole.element, whole.width)
        return whole if target.itemsize >= 4 else f.convert("trunc", whole, element)

    if element_of(source) == element:
        return _same
    if target.kind == "b":
        return None
    if source.kind == "f" and target.kind == "f":
        return by("fpext" if is_wider else "fptrunc")
    if source.kind == "f":
        return None if target.kind == "u" and target.itemsize >= 4 else truncated
    if target.kind == "f":
        return by("sitofp" if source.kind == "i" else "uitofp")
    if is_wider or source.kind == "b":
        return by("sext" if source.kind == "i" else "zext")
    return by("trunc")


_spell(p.copy, fiub=_same)
_spell(p.add, f=_binary("fadd"), iu=_binary("add"), b=_either)
_spell(p.subtract, f=_binary("fsub"), iu=_binary("sub"))
_spell(p.multiply, f=_binary("fmul"), iu=_binary("mul"), b=_both)
_spell(p.square, f=lambda f, x: f.binary("fmul", x, x), iu=lambda f, x: f.binary("mul", x, x))
_spell(p.negative, f=_negated, iu=_opposite)
_spell(p.divide, f=_binary("fdiv"))
_spell(p.sqrt, f=_intrinsic("sqrt"))
_spell(p.product_plus, f=_intrinsic("fmuladd"))
_spell(p.product_minus, f=lambda f, a, b, c: f.intrinsic("fmuladd", a, b, _negated(f, c)))
_spell(p.minus_product, f=lambda f, a, b, c: f.intrinsic("fmuladd", _negated(f, a), b, c))
_spell(
    p.absolute,
    f=_intrinsic("fabs"),
    i=lambda f, x: f.intrinsic("smax", x, _opposite(f, x)),
    ub=_same,
)
_spell(p.sign, f=_sign, i=lambda f, x: _clamp("s")(f, x, full_like(x, -1), full_like(x, 1)))
_spell(p.relu, f=_relu)
_spell(p.maximum, f=_extreme("fcmp ogt"), i=_intrinsic("smax"), u=_intrinsic("umax"), b=_either)
_spell(p.minimum, f=_extreme("fcmp olt"), i=_intrinsic("smin"), u=_intrinsic("umin"), b=_both)
_spell(ufuncs.fmax, f=_extreme_of_numbers("fcmp ogt"))
_spell(ufuncs.fmin, f=_extreme_of_numbers("fcmp olt"))
_spell(ufuncs.clip, f=_clip, i=_clamp("s"), u=_clamp("u"))
_spell(ufuncs.copysign, f=_intrinsic("copysign"))
for _rounding in (ufuncs.floor, ufuncs.ceil, ufuncs.trunc, ufuncs.rint):
    _spell(_rounding, f=_intrinsic(_rounding.name))

for _op, _order in ((p.less, "lt"), (p.less_equal, "le")):
    _spell(
        _op,
        f=_comparison(f"fcmp o{_order}"),
        i=_comparison(f"icmp s{_order}"),
        ub=_comparison(f"icmp u{_order}"),
    )
_spell(p.equal, f=_comparison("fcmp oeq"), iub=_comparison("icmp eq"))
_spell(p.not_equal, f=_comparison("fcmp une"), iub=_comparison("icmp ne"))
_spell(ufuncs.isnan, f=_is_nan)
_spell(ufuncs.isinf, f=_against_infinity("fcmp oeq"))
_spell(ufuncs.isfinite, f=_against_infinity("fcmp olt"))
_spell(ufuncs.signbit, f=_sign_bit)
_spell(p.logical_and, b=_both)
_spell(p.logical_or, b=_either)
_spell(p.logical_not, b=_inverse)
_spell(ufuncs.logical_xor, b=_binary("xor"))

_spell(ufuncs.bitwise_and, iub=_both)
_spell(ufuncs.bitwise_or, iub=_either)
_spell(ufuncs.bitwise_xor, iub=_binary("xor"))
_spell(ufuncs.invert, iub=_inverse)
_spell(ufuncs.left_shift, iu=_shift("shl"))
_spell(ufuncs.right_shift, i=_shift("ashr"), u=_shift("lshr"))
_spell(ufuncs.floor_divide, i=lambda *args: _divide_signed(*args)[0], u=_divide_unsigned("udiv"))
_spell(ufuncs.remainder, i=lambda *args: _divide_signed(*args)[1], u=_divide_unsigned("urem"))
