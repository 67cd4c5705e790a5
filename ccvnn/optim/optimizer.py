"""What all optimizers share: their state, schedules, clipping, accumulation and groups."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from ccvnn.trace import Variable, begin_operation, lift, wrap
from ccvnn.trace.checks import require

Gradients = dict[Variable, Any]
Members = Callable[[Any], Iterable[Variable]]  # gives the parameters for a key of `groups`
Schedule = Callable[[Any], Any]

REMAINDER = "remainder"  # the slot for what rounding took from a float16 parameter


class Options(TypedDict, total=False):
    """What every optimizer takes; see `Optimizer`."""

    schedule: Schedule | None
    scale: float
    clip_norm: float | None
    clip_value: float | None
    accumulate: int
    groups: Mapping[Any, Optimizer] | None


class Memory(NamedTuple):
    """What is kept for one parameter. Those that start together share `age`, their step count."""

    age: Variable
    slots: dict[str, Variable]


class Pending(NamedTuple):
    """How many steps' gradients have accumulated, and their weight."""

    steps: Variable
    weight: Variable


def _number(variable: Variable) -> Any:
    """Read a scalar as a Python number would be read, so that it leaves dtypes alone."""
    return wrap(variable.read().node, weak=True)


def _wide(x: Any) -> np.dtype[Any]:
    return np.promote_types(x.dtype, np.float32)


def _zeros(parameter: Variable) -> Variable:
    return Variable(np.zeros(parameter.array.shape, _wide(parameter.array)))


class Optimizer:
    """The base class. A subclass names its `slots`, arrays that start at zero, and has a `rule`.

    Gradients are scaled, accumulated, clipped by value and clipped by norm, in that order. All of
    the state belongs to the parameters, so on a new model an optimizer starts afresh.

    Parameters
    ----------
    learning_rate : float
    schedule : callable, optional
        A traceable function from the parameters' number of updates to a factor on the rate.
    scale : float
        Multiplies the gradients.
    clip_value : float, optional
        Bounds the size of each element of the gradients.
    clip_norm : float, optional
        Shrinks the gradients, all together, to at most this Euclidean norm.
    accumulate : int
        Moves the parameters only at every so many steps, by those steps' mean gradient.
    groups : dict, optional
        Other optimizers for some of the parameters. A key is a layer, a ``layer.param(...)`` or a
        shell pattern of ids, and the first that fits wins. They get the gradients after this
        optimizer's scaling, accumulation and clipping, and have rates and schedules of their own.
    """

    slots: tuple[str, ...] = ()

    def __init__(
        self,
        learning_rate: float,
        *,
        schedule: Schedule | None = None,
        scale: float = 1.0,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        accumulate: int = 1,
        groups: Mapping[Any, Optimizer] | None = None,
    ) -> None:
        require(schedule is None or callable(schedule), f"a schedule is a function: {schedule!r}")
        for bound in (clip_norm, clip_value):
            require(bound is None or bound > 0, f"a clipping bound must be positive, not {bound}")
        require(operator.index(accumulate) > 0, f"accumulate must be positive, not {accumulate}")
        self.schedule, self.scale, self.accumulate = schedule, float(scale), int(accumulate)
        self.clip_norm, self.clip_value = (x and float(x) for x in (clip_norm, clip_value))
        self._groups = list((groups or {}).items())
        for _, other in self._groups:
            require(isinstance(other, Optimizer), f"a group needs an optimizer, not {other!r}")
            require(other.accumulate == 1, "only the outermost optimizer can accumulate")
        self.revision = 0  # counts replacements of the state, so that compiled steps notice them
        self._rate, self._steps = Variable(0.0), Variable(0.0)
        self._first_rate = Variable(0.0)  # for a new model: the rate, less what callbacks did to it
        self._pending: dict[Variable, Pending] = {}
        self._totals: dict[Variable, Variable] = {}
        self._memory: dict[Variable, Memory] = {}
        self.learning_rate = learning_rate

    @property
    def learning_rate(self) -> float:
        """The step size, before the schedule's factor. Changing it does not recompile."""
        return float(self._rate.array)

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        require(not callable(rate), "the learning rate is a number; pass a schedule as schedule=")
        require(0 <= rate < math.inf, f"the learning rate must be finite and >= 0, not {rate}")
        self._rate.array[...] = self._first_rate.array[...] = rate

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        """Have the rates that are set in the block hold only until a new model comes."""
        before = {each: float(each._first_rate.array) for each in self.family()}
        try:
            yield
        finally:
            for each, rate in before.items():
                each._first_rate.array[...] = rate

    @property
    def steps(self) -> int:
        """How many times the parameters that it last moved have been moved."""
        return int(self._steps.array)

    def family(self) -> list[Optimizer]:
        """Return this optimizer and those of its groups."""
        return list(dict.fromkeys([self, *(x for _, o in self._groups for x in o.family())]))

    def reset(self) -> None:
        """Forget the steps so far: moments, accumulated gradients and the place in the schedule."""
        for each in self.family():
            kept = [v for age, slots in each._memory.values() for v in (age, *slots.values())]
            counts = [v for pending in each._pending.values() for v in pending]
            for variable in (each._steps, *kept, *counts, *each._totals.values()):
                variable.array[...] = 0

    def rule(self, rate: Any, step: Any, weight: Any, gradient: Any, **slots: Any) -> Sequence[Any]:
        """Return the new weight, then the new slots. `step` counts from 1."""
        raise NotImplementedError

    def update(
        self, gradients: Gradients, members: Members, weight: Any, check: Callable[[list[Any]], Any]
    ) -> Any:
        """Trace one step. `weight` is how much it counts among those that accumulate.

        `check` gets arrays whose squares must be finite, and gives a traced True to return.
        """
        gradients, due = {v: g.astype(_wide(g)) for v, g in gradients.items()}, None
        if self.accumulate > 1:
            gradients, due = self._accumulated(gradients, weight)
        shares: dict[Optimizer, Gradients] = {}
        for optimizer, share in self._deal(gradients, members, Optimizer._adjusted):
            shares.setdefault(optimizer, {}).update(share)

        # Checking before the move lets it be made in place. Our rules multiply no more than these,
        # so they cannot then overflow a parameter, unless that is a float16.
        rates = {each: each._scheduled_rate(share) for each, share in shares.items()}
        factors = [rate.astype(np.float32) for rate in rates.values()]
        for each, share in shares.items():
            factors += [*share.values(), *(v.read() for v in share if each._scales_weights())]
        finite, unsure = check(factors), []
        for each, share in shares.items():
            each._move(share, due, wrap(lift(np.where(finite, rates[each], 0)).node, weak=True))
            is_ours = each.rule.__module__.startswith("ccvnn.")
            unsure += [v.read() for v in share if v.array.dtype == np.float16 or not is_ours]
        return check(unsure) & finite if unsure else finite

    def _updates(self, parameters: Iterable[Variable]) -> Any:
        """Return how often the oldest of some parameters has been moved."""
        ages = dict.fromkeys(memory.age for memory in self._memories(parameters)) or [self._steps]
        counts: list[Any] = [age.read() for age in ages]
        return wrap(functools.reduce(np.maximum, counts).node, weak=True)

    def _scheduled_rate(self, parameters: Iterable[Variable]) -> Any:
        if self.schedule is None:
            return self._rate.read()
        factor = lift(self.schedule(self._updates(parameters))).astype(np.float64)
        return self._rate.read() * factor.reshape(())

    def _scales_weights(self) -> bool:
        """Say whether a step is in proportion to the weight, so that it can grow without bound."""
        return bool(getattr(self, "weight_decay", 0))

    def _deal(
        self,
        items: Gradients,
        members: Members,
        adjust: Callable[[Optimizer, Gradients], Gradients],
    ) -> Iterator[tuple[Optimizer, Gradients]]:
        """Give each parameter's item to its optimizer, adjusted by each one that it passes."""
        items = dict(adjust(self, items))
        for choice, other in self._groups:
            share = {v: items.pop(v) for v in members(choice) if v in items}
            yield from other._deal(share, members, adjust)
        yield self, items

    def _accumulated(self, gradients: Gradients, weight: Any) -> tuple[Gradients, Any]:
        """Return the mean gradients so far, and whether it is time to use them."""
        pending = self._pending_for(gradients)
        count, so_far = _number(pending.steps) + 1, _number(pending.weight) + weight
        so_far = wrap(so_far.node, weak=True)
        due = count >= self.accumulate
        pending.steps.write(np.where(due, 0, count))
        pending.weight.write(np.where(due, 0, so_far))
        means = {}
        for parameter, gradient in gradients.items():
            total = self._total(parameter).read() + lift(weight).astype(gradient.dtype) * gradient
            self._total(parameter).write(np.where(due, 0, total))
            means[parameter] = total / so_far
        return means, due

    def _pending_for(self, parameters: Collection[Variable]) -> Pending:
        known = [self._pending[v] for v in parameters if v in self._pending]
        pending = known[0] if known else Pending(Variable(0.0), Variable(0.0))
        self._pending |= dict.fromkeys(parameters, pending)
        return pending

    def _total(self, parameter: Variable) -> Variable:
        if parameter not in self._totals:
            self._totals[parameter] = _zeros(parameter)
        return self._totals[parameter]

    def _adjusted(self, gradients: Gradients) -> Gradients:
        begin_operation().watch(self)
        if self.scale != 1:
            gradients = {v: g * self.scale for v, g in gradients.items()}
        if (bound := self.clip_value) is not None:
            gradients = {v: np.minimum(np.maximum(g, -bound), bound) for v, g in gradients.items()}
        if (bound := self.clip_norm) is not None and gradients:
            # In float64, since the squares of an exploding gradient can overflow float32.
            squares = sum(np.sum(np.square(g.astype(np.float64))) for g in gradients.values())
            factor = bound / np.maximum(np.sqrt(squares), bound)
            gradients = {v: g * factor.astype(g.dtype) for v, g in gradients.items()}
        return gradients

    def _memories(self, parameters: Iterable[Variable]) -> list[Memory]:
        age, parameters = Variable(0.0), list(parameters)
        if parameters and self._memory.keys().isdisjoint(parameters):  # a new model
            self._rate.array[...], self._steps.array[...] = self._first_rate.array, 0
        for parameter in parameters:
            slots = self._memory.setdefault(parameter, Memory(age, {})).slots
            names = (*self.slots, REMAINDER) if parameter.array.dtype == np.float16 else self.slots
            slots |= {name: _zeros(parameter) for name in names if name not in slots}
        return [self._memory[parameter] for parameter in parameters]

    def _move(self, gradients: Gradients, due: Any, rate: Any) -> None:
        def write(variable: Variable, value: Any) -> None:
            variable.write(value if due is None else np.where(due, value, variable.read()))

        memories = self._memories(gradients)
        steps = {age: _number(age) + 1 for age in dict.fromkeys(m.age for m in memories)}
        steps[self._steps] = self._updates(gradients) + 1
        for (parameter, gradient), (age, slots) in zip(gradients.items(), memories, strict=True):
            old = {name: slots[name].read() for name in self.slots}
            weight = parameter.read().astype(gradient.dtype)
            if remainder := slots.get(REMAINDER):
                weight = weight + remainder.read()
            new = self.rule(rate, steps[age], weight, gradient, **old)
            if remainder:
                write(remainder, new[0] - new[0].astype(np.float16))
            for variable, value in zip([parameter, *map(slots.get, old)], new, strict=True):
                write(variable, value)  # type: ignore[arg-type]
        for age, step in steps.items():
            write(age, step)

    def _owners(
        self, parameters: Mapping[str, Variable], members: Members
    ) -> Iterator[tuple[str, Optimizer, Gradients]]:
        """Return a label for each optimizer of the family, with its parameters and their names."""
        names = {variable: name for name, variable in parameters.items()}
        for i, (each, share) in enumerate(self._deal(names, members, lambda _, items: items)):
            yield f"{i}/{type(each).__name__}", each, share

    def state(
        self, parameters: Mapping[str, Variable], members: Members
    ) -> dict[str, NDArray[Any]]:
        """Return, by name, the live arrays that the next steps on these parameters depend on."""
        found: dict[str, Variable] = {}
        if self.accumulate > 1:
            found = {f"total/{name}": self._total(v) for name, v in parameters.items()}
            pending = self._pending_for(parameters.values())
            found |= {"pending": pending.steps, "pending weight": pending.weight}
        for label, each, share in self._owners(parameters, members):
            found |= {f"{label}/rate": each._rate, f"{label}/steps": each._steps}
            for name, (age, slots) in zip(share.values(), each._memories(share), strict=True):
                found |= {f"{label}/{slot}/{name}": v for slot, v in {"age": age, **slots}.items()}
        return {name: variable.array for name, variable in found.items()}

    def restore(
        self,
        parameters: Mapping[str, Variable],
        members: Members,
        values: Mapping[str, NDArray[Any]],
    ) -> None:
        """Take on values with the names and shapes that `state` gives."""
        for label, each, share in self._owners(parameters, members):
            ages: dict[float, Variable] = {}
            for (parameter, name), memory in zip(share.items(), each._memories(share), strict=True):
                age = ages.setdefault(float(values[f"{label}/age/{name}"]), Variable(0.0))
                each._memory[parameter] = memory._replace(age=age)
            each.revision += 1
        for name, array in self.state(parameters, members).items():
            array[...] = values[name]
