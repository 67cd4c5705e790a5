"""Ordinary differential equations, by the adaptive method of Dormand and Prince (1980)."""

import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ccvnn import primitives as p
from ccvnn.graph import Node, next_serial
from ccvnn.solvers.common import as_vector
from ccvnn.trace import lift, node_of, wrap
from ccvnn.trace.checks import require
from ccvnn.trace.tree import flatten, map_leaves, match, unflatten
from ccvnn.transforms import custom_vjp, scan, stop_gradient, while_loop
from ccvnn.transforms.autodiff import Section
from ccvnn.transforms.compiled import check_callable, transformed
from ccvnn.transforms.control.scope import Scope

# Each stage's place in the step, and its weights for the slopes so far. The last is the result.
_STAGES = (
    (1 / 5, (1 / 5,)),
    (3 / 10, (3 / 40, 9 / 40)),
    (4 / 5, (44 / 45, -56 / 15, 32 / 9)),
    (8 / 9, (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729)),
    (1, (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656)),
    (1, (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84)),
)
# The weights of the fifth-order result less those of the fourth-order one.
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
SAFETY, MOST_SHRINKING, MOST_GROWTH = 0.9, 0.2, 10.0
# As fractions of the whole time. A probe may be singular where the state is not.
FIRST_STEP, RESTING_STEP, SHORTEST_FOR_PROBE = 1e-3, 1e-2, 1e-10

Leaves = list[Any]


class _Walk(NamedTuple):
    """The way from one asked time to the next. Only `y` and `slope` have derivatives."""

    y: Leaves
    slope: Leaves
    probe: Leaves  # a made-up derivative of `y`, or nothing
    size: Any  # of the next step, in units of time
    done: Any  # as a fraction of the way, which lets time run in either direction or stand still
    steps: Any


def odeint(
    f: Callable[..., Any],
    y0: Any,
    t: ArrayLike,
    args: Any = (),
    *,
    rtol: Any = None,
    atol: Any = None,
    max_step: float = np.inf,
    max_steps: int = 100_000,
) -> Any:
    """Solve ``dy/dt = f(y, t, *args)`` from ``y(t[0]) = y0``, and return `y` at each time in `t`.

    The method is explicit, of order 5, and steps exactly onto each time. It can be compiled, mapped
    and differentiated, by `y0`, `t`, `args` and whatever `f` captures.

    Parameters
    ----------
    f : callable
        A traceable function whose result is shaped like `y`.
    y0 : array_like, or nested containers of arrays and numbers
        A list or tuple of numbers is a vector, as in SciPy. Integers become float64.
    t : array_like
        A vector of times, which may decrease or repeat.
    args : tuple
    rtol, atol : float or array_like, or containers like `y0`
        Each step keeps each element's estimated error below ``atol + rtol * abs(y)``. Both are
        1.5e-8 by default, and 1.2e-5 for float32. If an array in `y0` is below 1 throughout and not
        all zeros, its default `atol` is scaled by its largest magnitude.
    max_step : float
        The longest step. Set it if `f` has brief events that a step could miss.
    max_steps : int
        The most steps to try between two times.

    Returns
    -------
    ndarray, or containers like `y0`
        With a new first axis, for the times.

    Raises
    ------
    RuntimeError
        If the steps run out, as for a stiff equation, or shrink to nothing, as at a singularity.

    Examples
    --------
    >>> import ccvnn
    >>> ccvnn.odeint(lambda y, t, k: -k * y, 1.0, [0, 1, 2], args=(0.5,)).round(6)
    array([1.      , 0.606531, 0.367879])
    """
    check_callable(f, "odeint")
    require(operator.index(max_steps) > 0, f"max_steps must be positive, not {max_steps}")
    args = args if isinstance(args, tuple) else (args,)
    y0, t, rtol, atol = map(as_vector, (y0, t, rtol, atol))
    return transformed(_Solution(f, max_steps))(y0, t, rtol, atol, max_step, *args)


@dataclass(frozen=True)
class _Solution:
    """Equal ones compare equal, so solving an equation again compiles nothing."""

    f: Callable[..., Any]
    max_steps: int

    def __call__(self, y0: Any, t: Any, rtol: Any, atol: Any, max_step: Any, *args: Any) -> Any:
        t = lift(t).astype(float)
        require(t.ndim == 1 and t.size != 0, f"t must be a vector of times, not of shape {t.shape}")
        y0 = map_leaves(_as_real, y0)
        first, structure = flatten(y0)
        require(first, f"y0 has no numbers in it: {y0!r:.80}")
        field = _Field(self.f, y0, args)

        span = stop_gradient(np.sum(abs(t[1:] - t[:-1])))
        span = _ensured(span, np.isfinite(span + t[0]), ValueError, "odeint's times must be finite")
        longest = _ensured(lift(max_step), max_step > 0, ValueError, "max_step must be positive")
        tolerances = _tolerances(y0, rtol, "rtol"), _tolerances(y0, atol, "atol")
        stepper = _Stepper(field, *tolerances, span, longest, self.max_steps)
        size = np.minimum(FIRST_STEP * np.where(span > 0, span, 1), longest)
        slope = field.slope_at(first, t[0])

        def solve(probe: Leaves) -> Leaves:
            _, later = scan(stepper.cross, (first, slope, probe, size), (t[:-1], t[1:]))
            return [np.concatenate([a[None], b]) for a, b in zip(first, later, strict=True)]

        # Steps that suit the state can be unstable for its derivatives, as at an equilibrium. So
        # those come from steps that also suit a probe, which are dead code if none is asked for.
        probed = solve([wrap(_nudge(y.node, i)) for i, y in enumerate(first)])
        both = map(_with_derivative_of, stop_gradient(solve([])), probed)
        return unflatten(structure, list(both))


class _Field:
    """`f` as a function of leaves, traced once.

    A model's ids count the calls of its layers, and must not depend on our number of stages.
    """

    def __init__(self, f: Callable[..., Any], y0: Any, args: Any) -> None:
        first, structure = flatten(y0)
        since = next_serial()
        *y, time = inputs = [p.placeholder(x.node.spec) for x in (*first, lift(0.0))]

        def slopes() -> Leaves:
            # Like the Python float that SciPy passes, the time leaves dtypes alone.
            result = f(unflatten(structure, list(map(wrap, y))), wrap(time, weak=True), *args)
            found = []
            for like, (path, slope) in zip(y, match(y0, result, "f's result"), strict=True):
                node = node_of(slope, like.dtype)
                fits = node.shape == like.shape or node.size == like.size == 1
                require(fits, f"{path} has shape {node.shape}, but y has {like.shape}")
                found.append(wrap(p.reshape(node, like.shape)))
            return found

        scope = Scope()
        outputs = scope.bound([x.node for x in scope.call(slopes)])
        message = "odeint's f cannot draw random numbers or update a state"
        require(not scope.writes, f"{message}: call models in test mode")
        (self._graph,), self._captured = p.enclose([inputs], [outputs], since)

    def slope_at(self, y: Leaves, time: Any) -> Leaves:
        """Return `f`."""
        return list(map(wrap, self._graph(*map(node_of, [*y, time]), *self._captured)))

    def change_at(self, y: Leaves, probe: Leaves, time: Any) -> Leaves:
        """Return the derivative of `f` along a probe and a nudge to all else that it reads."""
        inputs = [*map(node_of, [*y, time]), *self._captured]
        nudges = [
            _nudge(x, len(y) + i) if x.dtype.kind == "f" and x.op is not p.constant else None
            for i, x in enumerate(self._captured)
        ]
        for given in (nudges, [None] * len(nudges)):
            tangents = [*map(node_of, probe), None, *given]
            with contextlib.suppress(TypeError):  # `f` need not have these derivatives
                changes = map(wrap, Section.over(self._graph, inputs, tangents).push(tangents))
                return [np.where(abs(x) < np.inf, x, 0) for x in changes]
        return list(map(np.zeros_like, probe))


def _nudge(x: Node, seed: int) -> Node:
    """Return a change about as large as a value, or as 1 if that is more, with no symmetry."""
    number = lift(seed + 1.0)
    for n in x.shape:
        number = number[..., None] * np.sqrt(2) + wrap(p.iota(n))
    size = np.fmax(stop_gradient(abs(wrap(x))), 1)
    return node_of(size * (0.5 + number**2 * np.pi % 1), x.dtype)


@dataclass
class _Stepper:
    field: _Field
    rtol: Leaves
    atol: Leaves
    span: Any
    longest: Any
    max_steps: int

    def cross(
        self, state: tuple[Leaves, Leaves, Leaves, Any], times: tuple[Any, Any]
    ) -> tuple[Any, Any]:
        """Go from one time to the next, as the body of a scan."""
        length = stop_gradient(abs(times[1] - times[0]))

        def keep_going(walk: _Walk) -> Any:
            moves = walk.size > 16 * np.finfo(float).eps * walk.done * length
            return (walk.done < 1) & moves & (walk.steps < self.max_steps)

        attempt = functools.partial(self._attempt, times, length)
        walk = while_loop(keep_going, attempt, _Walk(*state, np.float64(0), np.int64(0)))
        arrived = walk.done == 1
        ran_out = (
            f"odeint took {self.max_steps:,} steps without reaching the next time. The equation "
            "may be stiff; if it is not, raise max_steps or the tolerances"
        )
        stuck = (
            "odeint's steps shrank to nothing. The solution may be singular, f may not be finite, "
            "or the tolerances may be too tight"
        )
        arrived = _ensured(arrived, arrived | (walk.steps < self.max_steps), RuntimeError, ran_out)
        y = [_ensured(each, arrived, RuntimeError, stuck) for each in walk.y]
        return (y, walk.slope, walk.probe, walk.size), y

    def _attempt(self, times: tuple[Any, Any], length: Any, walk: _Walk) -> _Walk:
        """Try a step, take it if it is accurate enough, and choose the next one's size."""
        is_last = walk.size >= (1 - walk.done) * length
        reach = np.where(is_last, 1, np.minimum(walk.done + walk.size / length, 1))
        y, slope, errors = stop_gradient(_step(self.field.slope_at, walk, times, reach))
        before = stop_gradient(walk.y)
        scales = [
            atol + rtol * np.maximum(abs(old), abs(new))
            for rtol, atol, old, new in zip(self.rtol, self.atol, before, y, strict=True)
        ]
        error = _worst(errors, scales)
        taken = (reach - walk.done) * length

        probe = walk.probe
        if probe:
            probe, probe_error = stop_gradient(self._probed(walk, times, reach))
            most = (SAFETY * taken / (SHORTEST_FOR_PROBE * self.span)) ** 5
            error = np.maximum(error, np.fmin(probe_error, most))
        is_good = error <= 1

        size = taken * np.fmin(np.fmax(SAFETY * error**-0.2, MOST_SHRINKING), MOST_GROWTH)
        # A state at rest allows any step, but something may yet set it moving.
        rests = _worst(list(map(np.subtract, y, before)), scales) < 1
        size = np.where(rests, np.minimum(size, np.maximum(taken, RESTING_STEP * self.span)), size)
        size = np.where(is_good & is_last, np.maximum(size, walk.size), size)  # it was cut short

        # A rejected step may have met NaN, and a mask does not keep that out of every derivative
        # (not linalg's, say). So they come from a second step, of length 0 in that case, which is
        # dead code if none is asked for.
        done = np.where(is_good, reach, walk.done)
        pairs = zip([*y, *slope], [*walk.y, *walk.slope], strict=True)
        values = stop_gradient([np.where(is_good, new, old) for new, old in pairs])
        y, slope, _ = _step(self.field.slope_at, walk, times, done)
        both = [_with_derivative_of(a, b) for a, b in zip(values, [*y, *slope], strict=True)]
        size = np.minimum(size, self.longest)
        probe = [np.where(is_good, *pair) for pair in zip(probe, walk.probe, strict=True)]
        return _Walk(both[: len(y)], both[len(y) :], probe, size, done, walk.steps + 1)

    def _probed(self, walk: _Walk, times: tuple[Any, Any], reach: Any) -> tuple[Leaves, Any]:
        """Return the probe after a step, and its error in units of the tolerance."""
        # Holding `y` still keeps the kinks of `f` out of the step, where they would be jumps.
        change_at = functools.partial(self.field.change_at, walk.y)
        slope = change_at(walk.probe, (1 - walk.done) * times[0] + walk.done * times[1])
        new, _, errors = _step(change_at, walk._replace(y=walk.probe, slope=slope), times, reach)
        probe, scales = [], []
        for rtol, atol, a, b in zip(self.rtol, self.atol, walk.probe, new, strict=True):
            size, limits = np.maximum(abs(a), abs(b)), np.finfo(a.dtype)
            largest = np.max(size, initial=0)
            scales.append(atol + rtol * size + 4 * limits.eps * largest)
            probe.append(b / np.maximum(1, largest / np.sqrt(limits.max)))  # it must not overflow
        return probe, _worst(errors, scales)


def _step(
    slope_at: Callable[[Leaves, Any], Leaves], walk: _Walk, times: tuple[Any, Any], reach: Any
) -> tuple[Leaves, ...]:
    """Return the state at a later fraction of the way, its slope, and its estimated error."""
    start, end = times
    h = wrap(((reach - walk.done) * (end - start)).node, weak=True)
    slopes = [walk.slope]

    def advance(weights: Sequence[float]) -> Leaves:
        terms = [[w * k for k in each] for w, each in zip(weights, slopes, strict=True) if w]
        return [h * functools.reduce(operator.add, each) for each in zip(*terms, strict=True)]

    for place, weights in _STAGES:
        y = list(map(operator.add, walk.y, advance(weights)))
        done = reach if place == 1 else walk.done + place * (reach - walk.done)
        slopes.append(slope_at(y, (1 - done) * start + done * end))  # exact at both ends
    return y, slopes[-1], advance(_ERROR)


@custom_vjp
def _with_derivative_of(value: Any, same: Any) -> Any:
    return value


_with_derivative_of.defvjp(lambda value, same: (value, None), lambda _, g: (None, g))


def _as_real(x: Any) -> Any:
    return lift(x).astype(lift(x).dtype if lift(x).dtype.kind == "f" else float)


def _worst(differences: Leaves, scales: Leaves) -> Any:
    """Return the largest difference in units of its scale, or NaN if there is one."""
    tiny = [np.finfo(scale.dtype).tiny for scale in scales]  # so that 0 is within a tolerance of 0
    ratios = [abs(d) / (s + t) for d, s, t in zip(differences, scales, tiny, strict=True)]
    return functools.reduce(np.maximum, [np.max(r, initial=0) for r in ratios]).astype(float)


def _tolerances(y0: Any, given: Any, name: str) -> Leaves:
    """Return a tolerance for each leaf of the state."""
    found = []
    for like, (path, each) in zip(flatten(y0)[0], match(y0, given, name, prefix=True), strict=True):
        default: Any = max(2**-26, 100 * float(np.finfo(like.dtype).eps))
        if name == "atol":  # or a state in small units would count as zero
            largest = np.max(abs(like), initial=0)
            default = default * np.where((largest > 0) & (largest < 1), largest, 1)
        each = stop_gradient(wrap(node_of(default if each is None else each, like.dtype)))
        fits = p.broadcast_shapes(each.shape, like.shape) == like.shape
        require(fits, f"{path} has shape {each.shape}, but y has {like.shape}")
        found.append(_ensured(each, np.all(each >= 0), ValueError, f"{name} cannot be negative"))
    return found


def _ensured(value: Any, condition: Any, error: type[Exception], message: str) -> Any:
    """Return a value whose use makes the call raise, unless the condition holds."""
    return np.where(wrap(p.ensure(node_of(condition), error, message)), value, False)
