"""Whole programs: straight-line code around transforms, whose functions are written alike."""

import math
import random

import numpy as np

from tests.random_programs import expressions
from tests.random_programs.expressions import blended, converted, scalar
from tests.random_programs.program import FAULTY, Program
from tests.random_programs.scope import Draft, Scope, listed

EVALUATIONS = 4  # of a function, for one finite difference


def random_program(seed):
    """Return the program of a seed. It is the same on every machine."""
    pick = random.Random(seed)
    draft = Draft(
        pick,
        floats=pick.choice([["float64"]] * 4 + [["float32"], ["float32", "float64"]]),
        fault=pick.choice([None] * 10 + ["index", "index", "matrix"]),
        transforms_left=pick.choice([2, 2, 2, 3, 3, 4]),
    )
    arguments = _arguments(draft, np.random.default_rng(seed))
    scope = Scope(draft)
    parameters = scope.declare_like(arguments)
    for parameter in parameters:
        parameter.is_used = True
    _block(scope, favoured=[_derivative, _derivative, _vmap])
    while draft.transforms_left > 1:
        _block(scope)
    results = [*scope.unused(), scope.choose()]
    lines = [f"def program({', '.join(map(str, parameters))}, stray, factor):"]
    lines += [f"    {line}" for line in [*scope.lines, f"return {listed(results)}"]]
    return Program(
        seed,
        source="\n".join(lines) + "\n",
        arguments=[*arguments, *FAULTY],
        dtypes=[x.dtype for x in results],
        has_float32="float32" in draft.floats,
        has_derivatives=draft.has_derivatives,
    )


def _arguments(draft, rng):
    pick = draft.pick
    tiny = pick.choice([2, 2, 3, 3, 4, 9])
    rows = pick.choice([1, tiny, tiny, 5, 6, 33, 67, 131, 131, 600, 900])
    width = pick.choice([tiny, tiny, 20, min(rows, 67)])
    shapes = [(rows, width), (tiny, tiny), (width,), ()]
    shapes += pick.sample([(rows, width), (width, width), (rows,), (rows, tiny, tiny), (tiny,)], 2)
    arrays = [
        rng.uniform(-1, 1, shape).astype(pick.choice(draft.floats), order=pick.choice("CCCF"))
        for shape in shapes
    ]
    arrays.append(rng.integers(-3, 7, pick.choice([rows, width]), pick.choice(["int32", "int64"])))
    arrays.append(rng.integers(-3, 7, ()))
    arrays.append(rng.random(pick.choice([(), (rows,), (width,), (rows, width)])) < 0.5)
    return [x[()] for x in arrays]


def _block(scope, favoured=()):
    pick, draft = scope.pick, scope.draft
    if scope.passed and pick.random() < 0.5:
        expressions.mix_roles(scope)
    _straight(scope, pick.choice([0, 0, 1, 2]))
    if draft.transforms_left > 0 and pick.random() < 0.85:
        draft.transforms_left -= 1
        if not pick.choice([*TRANSFORMS, *favoured * 4])(scope):
            draft.transforms_left += 1
    _straight(scope, pick.choice([0, 1, 1, 2]))


def _straight(scope, count):
    for _ in range(count):
        if scope.draft.fault and scope.pick.random() < 0.25:
            expressions.risk(scope)
        elif scope.pick.random() < 0.15:
            expressions.update(scope)
        else:
            expressions.compute(scope)


def _operands(scope, count, kinds="fffib", repeats=1):
    """Choose what to pass to a transform: often one value twice, or a view beside its base."""
    pick, operands = scope.pick, []
    for _ in range(count):
        chance = pick.random()
        if operands and chance < 0.2:
            operands.append(operands[-1])
        elif operands and chance < 0.4 and operands[-1].shape:
            view = pick.choice(["{}.T", "{}[::-1]", "{}[0]"])
            operands.append(scope.assign(view.format(operands[-1])))
        elif operands and chance < 0.55:
            operands.append(scope.twin(operands[-1]))
        else:
            kind = pick.choice(kinds)
            cheap = scope.peek(kind, lambda x: scope.affords(repeats, x.example.size))
            operands.append(cheap or scope.peek(kind))
        operands[-1].is_used = True
    return operands


def _results(scope, kinds="fib"):
    """Choose what a function returns, where any shapes and dtypes will do."""
    results = scope.unused(kinds)[-2:]
    if not results or scope.pick.random() < 0.3:
        results.append(scope.peek(kinds))
    for result in results:
        result.is_used = True
    if scope.unused():
        results[0] = blended(scope, results[0])
    return results


def _successor(scope, old):
    """Return a value that can take the place of another, in a loop's state or a branch's result."""
    match scope.pick.choice(["blend", "blend", "blend", "twin", "sum", "write", "write", "maybe"]):
        case "twin":
            return scope.twin(old)
        case "sum" if old.kind == "f":
            term = converted(scope, scope.choose(), old.shape, old.dtype)
            new = scope.assign(f"{old} + np.sin({term}) / 8")
        case "write" if old.shape:
            new = expressions.copied(scope, old)
            for _ in range(scope.pick.choice([1, 1, 2, 3])):
                expressions.write(scope, new)
        case "maybe" if old.shape:
            inner = Scope(scope.draft, scope)
            written = expressions.copied(inner, old)
            expressions.write(inner, written)
            function = scope.define(inner, [], listed([written]))
            call = f"cond({scalar(scope, bool)}, {function}, lambda: ({old},))[0]"
            new = scope.assign(call, np.ones(old.shape, old.dtype))
        case _:
            return blended(scope, old)
    new.is_used = True
    return new


def _next_state(scope, state):
    """Return a loop's next state, in which values that are alike may have changed places."""
    new = [
        x if i and scope.pick.random() < 0.3 else _successor(scope, x) for i, x in enumerate(state)
    ]
    alike = [
        i for i, x in enumerate(state) if (x.shape, x.dtype) == (state[0].shape, state[0].dtype)
    ]
    if scope.pick.random() < 0.6:
        for i, moved in zip(alike, [new[i] for i in alike[1:] + alike[:1]], strict=True):
            new[i] = moved
    return new


# Each of these writes one transform, and says whether it could.


def _branch(scope):
    pick = scope.pick
    operands = _operands(scope, pick.choice([0, 0, 1, 2]))
    models = [scope.peek(kinds) for kinds in pick.choice(["f", "f", "f", "ff", "fi", "fb", "i"])]
    count = pick.choice([2, 2, 3])
    is_cond = count == 2 and pick.random() < 0.8
    selector = scalar(scope, bool) if is_cond else expressions.index(scope, count)
    functions = []
    for _ in range(count):
        inner = Scope(scope.draft, scope)
        parameters = [inner.receive(x) for x in operands]
        if functions and pick.random() < 0.4:
            results = [inner.twin(x) for x in models]
        else:
            _block(inner)
            results = [_successor(inner, x) for x in models]
        functions.append(scope.define(inner, parameters, listed(results)))
    pick.shuffle(functions)
    branches = ", ".join(functions) if is_cond else listed(functions)
    call = (
        f"{'cond' if is_cond else 'switch'}({', '.join([selector, branches, *map(str, operands)])})"
    )
    scope.lines.append(f"{listed(scope.declare_like(models))} = {call}")
    return True


def _scan(scope):
    pick = scope.pick
    first = scope.peek(fits=lambda x: x.shape and scope.affords(x.shape[0]))
    if first and pick.random() < 0.7:
        length = first.shape[0]
        xs = [first, scope.peek(fits=lambda x: x.shape[:1] == (length,))][: pick.choice([1, 2])]
    else:
        length, xs = pick.choice([1, 2, 3, 5, 8, 35, 70]), []
    if not scope.affords(length):
        return False
    start = _operands(scope, pick.choice([1, 2, 2, 3]), repeats=length)
    inner = Scope(scope.draft, scope, repeats=length)
    state, rows = [inner.receive(x) for x in start], [inner.receive(x, 0) for x in xs]
    for x in xs + state:
        x.is_used = True
    if pick.random() < 0.4:
        xs.append(f"np.arange({length})")
        rows.append(inner.declare((), np.int64))
    inner.lines.append(f"{listed(state)}, {listed(rows)} = state, rows")
    _block(inner)
    new = _next_state(inner, state)
    ys = _results(inner) if inner.unused() or pick.random() < 0.5 else []
    ys = [y for y in ys if len(y.shape) < 3 and length * y.example.size <= expressions.LARGEST]
    body = scope.define(inner, ["state", "rows"], f"{listed(new)}, {listed(ys)}")
    last, stacks = (
        scope.declare_like(start),
        [scope.declare((length, *y.shape), y.dtype) for y in ys],
    )
    reverse = ", reverse=True" if pick.random() < 0.3 else ""
    call = f"scan({body}, {listed(start)}, {listed(xs)}, {length}{reverse})"
    scope.lines.append(f"{listed(last)}, {listed(stacks)} = {call}")
    return True


def _while(scope):
    """The steps are counted to a traced limit, or a clock runs at a pace that the state sets."""
    pick = scope.pick
    steps = pick.choice([3, 3, 5, 40])
    if not scope.affords(steps):
        return False
    is_counted = pick.random() < 0.5
    limit = scope.assign(scalar(scope, np.int64 if is_counted else np.float64))
    limit.is_used = True
    start = _operands(scope, pick.choice([1, 2, 2, 3]), repeats=steps)
    inner = Scope(scope.draft, scope, repeats=steps)
    clock, *state = [inner.receive(x) for x in [limit, *start]]
    for x in [clock, *state]:
        x.is_used = True
    inner.lines.append(f"{listed([clock, *state])} = state")
    _block(inner)
    new = _next_state(inner, state)
    if is_counted:
        test, tick = f"state[0] < {limit} * 7 % {steps + 1}", "1"
    else:
        test = f"np.greater(np.sin({limit}) + 0.637, state[0])"
        tick = f"(2 + np.sin({scalar(inner, np.float64)})) / {2 * steps}"
    body = scope.define(inner, ["state"], listed([f"{clock} + {tick}", *new]))
    call = f"while_loop(lambda state: {test}, {body}, {listed([f'np.{limit.dtype}(0)', *start])})"
    scope.lines.append(f"{listed(scope.declare_like([limit, *start]))} = {call}")
    return True


def _vmap(scope):
    pick = scope.pick
    first = scope.choose(pick.choice(["f", "fib"]), lambda x: any(map(scope.affords, x.shape)))
    if not first:
        return False
    length = pick.choice([n for n in first.shape[:1] + first.shape if scope.affords(n)])
    operands, axes = [first, *_operands(scope, pick.choice([0, 0, 1, 2]))], []
    inner = Scope(scope.draft, scope, repeats=length)
    for x in operands:
        possible = [axis for axis, n in enumerate(x.shape) if n == length]
        if not possible or (axes and pick.random() < 0.2):
            axes.append(None)
        else:
            axes.append(pick.choice([possible[0], *possible]))
        inner.receive(x, axes[-1])
    parameters = list(inner.locals)
    _block(inner, favoured=[_branch, _branch, _while])  # in which the lanes go their own ways
    results = []
    for x in _results(inner):
        is_large = len(x.shape) > 2 or length * x.example.size > expressions.LARGEST
        results.append(inner.assign(converted(inner, x, (), x.dtype)) if is_large else x)
    function, out = scope.define(inner, parameters, listed(results)), pick.choice([0, 0, -1])
    stacks = [
        scope.declare((*x.shape, length) if out else (length, *x.shape), x.dtype) for x in results
    ]
    scope.lines.append(
        f"{listed(stacks)} = vmap({function}, {listed(axes)}, {out}){listed(operands)}"
    )
    return True


def _checkpoint(scope):
    operands = _operands(scope, scope.pick.choice([1, 2]))
    inner = Scope(scope.draft, scope)
    parameters = [inner.receive(x) for x in operands]
    _block(inner)
    results = _results(inner)
    call = f"checkpoint({scope.define(inner, parameters, listed(results))}){listed(operands)}"
    scope.lines.append(f"{listed(scope.declare_like(results))} = {call}")
    return True


def _derivative(scope):
    """The oracle finds a gradient whole only if it is tiny, and else its product with an array."""
    pick = scope.pick
    if scope.order == 2 or not scope.affords(1 + 2 * EVALUATIONS):
        return False
    scope.draft.has_derivatives = True
    mode = pick.choice(["jvp", "jvp", "vjp", "grad", "grad"])
    primals = _operands(scope, pick.choice([1, 1, 2]), "f")
    size = sum(x.example.size for x in primals)
    is_whole = size <= 6 and scope.affords(1 + size * EVALUATIONS)
    directions = 1 if mode == "jvp" else size if is_whole else len(primals)
    inner = Scope(scope.draft, scope, repeats=1 + directions * EVALUATIONS, order=1)
    parameters = [inner.receive(x) for x in primals]
    _block(inner, favoured=[_scan, _while, _vmap])
    results = _results(inner, "f")
    if mode == "grad":
        terms = [f"np.sin({x}).sum() / {math.isqrt(x.example.size)}" for x in results]
        results = [inner.assign(" + ".join(terms))]
    function = scope.define(inner, parameters, results[0] if mode == "grad" else listed(results))
    tangents = [scope.twin(x) for x in primals]
    values = scope.declare_like(results)
    for value in values:
        value.is_used = mode == "vjp" or pick.random() < 0.5  # else only its derivative is needed
    slopes = [scope.name("d") for _ in (results if mode == "jvp" else primals)]
    if mode == "jvp":
        call = f"jvp({function}, {listed(primals)}, {listed(tangents)})"
        scope.lines.append(f"{listed(values)}, {listed(slopes)} = {call}")
    elif mode == "vjp":
        scope.lines.append(f"{listed(values)}, pull = vjp({function}, {listed(primals)[1:]}")
        cotangents = [f"np.cos({scope.twin(x)}) / {math.isqrt(x.example.size)}" for x in values]
        scope.lines.append(f"{listed(slopes)} = pull({listed(cotangents)})")
    else:
        call = f"value_and_grad({function}, {listed(range(len(primals)))}){listed(primals)}"
        scope.lines.append(f"{values[0]}, {listed(slopes)} = {call}")
    for i, (slope, x) in enumerate(zip(slopes, results if mode == "jvp" else primals, strict=True)):
        if mode == "jvp" or is_whole:
            scope.assign(f"np.arcsinh({slope}) / 2", np.ones(x.shape, x.dtype))
        else:
            scope.assign(f"np.arcsinh(np.vdot({slope}, {tangents[i]})) / 2", np.ones((), x.dtype))
    return True


TRANSFORMS = [_checkpoint, *[_while] * 2, *[_branch, _scan, _vmap] * 3, *[_derivative] * 4]
