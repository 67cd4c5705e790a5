"""Straight-line code: expressions, views, writes in place and faults.

Floats stay near [-1, 1], so that loops neither overflow nor turn chaotic, and comparisons have an
odd offset, so that a value does not tie with itself.
"""

import math
import string

import numpy as np

# x, y and z are floats, i and j integers, p and q booleans, and a is any of them. The axis is one
# of the first operand's, n is the length of its first axis, and m that of its last.
KINDS = {"x": "f", "y": "f", "z": "f", "i": "i", "j": "i", "p": "b", "q": "b", "a": "fib"}
ARITHMETIC = [
    "np.tanh({x})",
    "np.sin({x} + {y})",
    "np.cos({x}) * {y}",
    "{x} * {y}",
    "({x} - {y}) / 2",
    "({x} * {y} + {z}) / 2",
    "{x} / (2 + {y} * {y})",
    "np.exp(-({x} ** 2))",
    "np.log1p({x} * {x}) - 0.3",
    "np.arctan2({x}, 2 + np.sin({y}))",
    "({x} - {y}.T) / 2",
    "{x} * {p}",
    "{x} * np.cos({i})",
    "{x}.astype(np.{float})",
    "stop_gradient({x}) * {y}",
    "np.maximum({x}, {y} - 0.137)",
    "np.abs({x} - 0.137) - 0.5",
    "np.clip({x}, -0.437, 0.537)",
    "np.where({p}, {x}, {y})",
    "np.where(np.greater({x}, 0.237), np.sqrt({x}), {y})",
]
INTEGERS = [
    "np.greater({x}, {y} + 0.137)",
    "np.floor(3 * {x} + 0.137).astype(np.int64)",
    "({i} * {j} + 1) % 7",
    "({i} - {j}) // 2",
    "np.minimum({i}, {j} ^ 1)",
    "np.where({p}, {i}, -{j})",
    "{i} + {p}",
    "{i}.astype(np.int32)",
    "{i} <= {j}",
    "{i} % 2 == 0",
    "{p} & ~{q}",
    "{p} ^ {q}",
    "{p}.any({axis})",
    "{p}.sum({axis}) % 5",
    "{i}.argmax({axis}) % 5",
    "{i}.cumsum({axis}) % 5",
]
PRODUCTS = [
    "{x} @ {y} / {m}",
    "np.tanh({x} @ {y} + {z})",
    "{x}.T @ {y} / {n}",
    "{x} @ {y}.T / {m}",
    "{x}[..., None] * {y}[..., :4]",
    "np.linalg.solve(np.sin({x}) + ({m} + 1) * np.eye({m}, dtype=np.{float}), {y}) * {m}",
    "np.linalg.inv(np.sin({x}) + ({m} + 1) * np.eye({m})) @ {y}",
    "np.linalg.det(np.sin({x}) / {m} + np.eye({m})) / 3",
    "np.linalg.cholesky({x}.mT @ {x} / {n} + np.eye({m})) / 2",
]
REDUCTIONS = [
    "{x}.mean()",
    "np.sin(4 * {x}.sum({axis}) / {x}.shape[{axis}])",
    "({x} - {x}.mean({axis}, keepdims=True)) / 2",
    "np.max({x}, {axis})",
    "{x}.cumsum({axis}) / {x}.shape[{axis}]",
    "np.sin({x}[np.greater({x}, 0.137)].sum() / {x}.size)",
]
VIEWS = [
    "{a}.T",
    "{a}[::-1]",
    "{a}[..., ::-1]",
    "{a}[1:]",
    "{a}[:-1]",
    "{a}[..., ::2]",
    "{a}[0]",
    "{a}[..., -1]",
    "{a}[None]",
    "{a}.reshape({m}, -1)",
    "np.broadcast_to({a}, {y}.shape)",
]
MOVES = [
    "{a}[{i} % {n}]",
    "{a}[..., {i} % {m} - {m}]",
    "{a}[{i} % {n}, {j} % {a}.shape[1]]",
    "np.roll({a}, 1, {axis})",
    "np.stack([{x}, {y}], -1)",
    "np.concatenate([{x}[1:], {y}[:1]])",
]
FAMILIES = [ARITHMETIC, ARITHMETIC, INTEGERS, PRODUCTS, REDUCTIONS, VIEWS, MOVES]
LARGEST = 20_000  # elements of one value


def compute(scope, templates=None):
    """Assign a random expression. NumPy says whether its operands suit it."""
    template = scope.pick.choice(templates or scope.pick.choice(FAMILIES))
    fields = [field for _, field, _, _ in string.Formatter().parse(template) if field in KINDS]
    for _ in range(6):
        operands = {field: scope.peek(KINDS[field]) for field in dict.fromkeys(fields)}
        first = operands[fields[0]]
        shape = first.shape or (1,)
        if not first.shape and ("{axis}" in template or "[np." in template):
            continue
        if "reshape" in template and scope.may_change(first):
            continue  # whether a write shows through it depends on the layout
        if "linalg" in template and (shape[-1] > 12 or shape[-2:] != (shape[-1],) * 2):
            continue
        if math.prod(x.example.size for x in operands.values()) > LARGEST and "None" in template:
            continue
        expression = template.format(
            axis=scope.pick.randrange(len(shape)),
            n=shape[0],
            m=shape[-1],
            float=scope.pick.choice(scope.draft.floats),
            **operands,
        )
        try:
            example = scope.evaluate(expression)
        except (ValueError, IndexError):
            continue
        if 0 < example.size <= LARGEST and example.ndim <= 3 and scope.affords(1, example.size):
            for operand in operands.values():
                operand.is_used = True
            return scope.assign(expression, example)
    return None


def converted(scope, value, shape, dtype):
    """Spell something of this dtype that depends on a value, and that broadcasts to a shape."""
    value.is_used = True
    text, kind, remaining = value.name, value.kind, value.shape
    while len(remaining) > len(shape) or remaining != shape[len(shape) - len(remaining) :]:
        remaining = remaining[1:]
    axes = tuple(range(len(value.shape) - len(remaining)))
    if axes and kind == "f":
        scale = 1 + math.prod(value.shape[: len(axes)]) // 10
        text = scope.pick.choice([f"np.sin({text}.sum({axes}) / {scale})", f"{text}.mean({axes})"])
    elif axes:
        text, kind = f"({text}.sum({axes}) % 5)", "i"
    match kind + np.dtype(dtype).kind:
        case "fi":
            text = f"np.floor(3 * {text} + 0.137)"
        case "fb":
            text = f"np.greater({text}, 0.0137)"
        case "if":
            text = f"np.cos({text})"
        case "ib":
            text = f"({text} % 2 == 0)"
    return text if scope.evaluate(text).dtype == dtype else f"{text}.astype(np.{np.dtype(dtype)})"


def scalar(scope, dtype):
    """Spell a traced scalar, which most often differs from step to step and from lane to lane."""
    if scope.passed and scope.pick.random() < 0.6:
        value = scope.pick.choice(list(scope.passed))
    else:
        value = scope.choose(fits=lambda x: scope.affords(1, x.example.size) or not x.shape)
    if value.shape and scope.pick.random() < 0.5:
        value = scope.assign(f"{value}[{', '.join('0' * len(value.shape))}]")
    return converted(scope, value, (), dtype)


def blended(scope, old, others=None):
    """Return a value like `old`, which depends on it and on others: by default, those not used."""
    old.is_used = True
    template = {
        "f": scope.pick.choice(["({} + {}) / 2", "np.sin({} - {})", "{} * np.cos({})"]),
        "i": "({} + {}) % 7",
        "b": "{} ^ {}",
    }[old.kind]
    for other in others or scope.unused()[-2:] or [scope.choose()]:
        old = scope.assign(template.format(old, converted(scope, other, old.shape, old.dtype)))
        old.is_used = True
    return old


def mix_roles(scope):
    """Combine a parameter with the very value that was passed for it, which is captured."""
    parameter, operand = scope.pick.choice(list(scope.passed.items()))
    if scope.affords(1, operand.example.size):
        blended(scope, parameter, [operand]).is_used = False


def index(scope, length):
    """Spell a traced index, which is sometimes out of range in a program with such faults."""
    text = f"{scalar(scope, np.int64)} % {length}" + scope.pick.choice(["", f" - {length}"])
    if scope.draft.fault == "index" and scope.pick.random() < 0.6:
        return f"np.where({scalar(scope, bool)}, stray, {text})[()]"
    return text


def risk(scope):
    """Read at an index that may be out of range, or solve with a matrix that may be singular."""
    value = scope.choose("f", lambda x: x.shape and x.shape[-1] <= 12)
    if not value:
        return
    n = value.shape[-1]
    if scope.draft.fault == "index":
        text, shape = f"{value}[..., {index(scope, n)}].copy()", value.shape[:-1]
    else:
        row = f"{value}[{', '.join('0' * (len(value.shape) - 1))}]" if value.shape[1:] else value
        column = f"{scalar(scope, bool)} & (np.arange({n}) == {scope.pick.randrange(n)})"
        matrix = f"(np.sin({row}) / {n + 1} + np.eye({n})) * np.where({column}, factor, 1.0)"
        text, shape = f"np.linalg.solve({matrix}, {row})", (n,)
    scope.assign(text, np.ones(shape, value.dtype if scope.draft.fault == "index" else float))


def copied(scope, value):
    value.is_used = True
    scope.copies.append(scope.assign(f"{value}.copy()"))
    return scope.copies[-1]


def write(scope, target):
    """Write to a part of an array that this function owns."""
    pick, shape = scope.pick, target.shape
    target.is_used = False
    axis = pick.randrange(len(shape))
    n, before = shape[axis], ":, " * axis
    operator = pick.choice(
        {"f": ["=", "=", "+=", "*="], "i": ["=", "^="], "b": ["=", "^="]}[target.kind]
    )
    match pick.choice(["element", "row", "row", "window", "stencil", "moving", "mask", "scatter"]):
        case "element":
            key, part = ", ".join(index(scope, length) for length in shape), ()
        case "row":
            at = index(scope, n) if pick.random() < 0.7 else pick.randrange(n)
            key, part = f"{before}{at}", shape[:axis] + shape[axis + 1 :]
        case "stencil" if n > 2 and target.kind == "f":
            source = scope.twin(target)
            sides = f"({source}[{before}2:] - {target}[{before}:-2]) / 2"
            _store(scope, f"{target}[{before}1:-1]", operator, sides)
            target.is_used = False
            return
        case "moving" if n > 2:
            key = f"{before}{scalar(scope, np.int64)} % {n - 1} + np.arange(2)"
            part = (*shape[:axis], 2, *shape[axis + 1 :])
        case "mask":
            mask = converted(scope, scope.choose(fits=lambda x: x.shape == shape), shape, bool)
            key, part = f"({mask}).copy()", ()  # NumPy's result is undefined if it overlaps
        case "scatter" if indices := scope.choose("i", lambda x: len(x.shape) == 1):
            key, part = f"{indices} % {shape[0]}", indices.shape + shape[1:]
            if target.kind == "f" and pick.random() < 0.5:
                new = converted(scope, scope.choose(), part, target.dtype)
                scope.lines.append(f"np.add.at({target}, {key}, np.sin({new}) / {part[0]})")
                target.is_used = False
                return
        case _:
            starts = [pick.randrange(min(length, 3)) for length in shape]
            key = ", ".join(f"{start}:{pick.choice(['', start + 2, ':2'])}" for start in starts)
            part = scope.evaluate(f"{target}[{key}]").shape
    if part and "stray" not in key and pick.random() < 0.3:
        new = f"{scope.twin(target)}[::-1][{key}]"
    else:
        new = converted(scope, scope.choose(fits=lambda x: x is not target), part, target.dtype)
    _store(scope, f"{target}[{key}]", operator, new)
    target.is_used = False


def _store(scope, place, operator, new):
    bounded = {"+=": f"np.sin({new}) / 4", "*=": f"np.cos({new})"}.get(operator, new)
    scope.lines.append(f"{place} {operator} {bounded}")


def update(scope):
    """Write to a new copy, to an earlier one, or through a view of one."""
    target = scope.peek(fits=scope.is_writable) if scope.pick.random() < 0.7 else None
    if not target:
        source = scope.peek(fits=lambda x: x.shape and scope.affords(1, x.example.size))
        if not source:
            return
        target = copied(scope, source)
    if scope.pick.random() < 0.3:
        view = scope.pick.choice(["{}.T", "{}[::-1]", "{}[..., ::2]"])
        target = scope.assign(view.format(target))
    write(scope, target)
