"""The function that is being written: its lines, and the values that it can see."""

import dataclasses
import itertools
import random

import numpy as np

MOST_REPEATS = 1500  # times that the oracle may run one line
MOST_ELEMENTS = 1_000_000  # that one line may compute in all those times


@dataclasses.dataclass(eq=False)
class Value:
    name: str
    example: np.ndarray  # has its shape and dtype, and shares memory as it does
    is_used: bool = False

    def __str__(self):
        return self.name

    @property
    def shape(self):
        return self.example.shape

    @property
    def dtype(self):
        return self.example.dtype

    @property
    def kind(self):
        return self.example.dtype.kind


@dataclasses.dataclass
class Draft:
    """What all the functions of one program share."""

    pick: random.Random
    floats: list  # the names of the dtypes that it may use
    fault: str | None  # "index" or "matrix", if it is to have faults
    transforms_left: int
    has_derivatives: bool = False
    numbers: itertools.count = dataclasses.field(default_factory=itertools.count)


def listed(items):
    """Spell a tuple."""
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(map(str, items))})"


class Scope:
    def __init__(self, draft, outer=None, repeats=1, order=0):
        self.draft, self.pick = draft, draft.pick
        self.lines, self.locals = [], []
        self.captured = outer.captured + outer.locals if outer else []
        self.copies = []  # the arrays that this function may write to
        self.outer_copies = outer.outer_copies + outer.copies if outer else []
        # The parameters of this function and those around it, each with what was passed for it.
        self.passed = dict(outer.passed) if outer else {}
        self.repeats = repeats * (outer.repeats if outer else 1)
        self.order = order + (outer.order if outer else 0)  # of the derivatives around it

    def name(self, prefix):
        return f"{prefix}{next(self.draft.numbers)}"

    def declare(self, shape, dtype):
        """Return a new value, which the caller binds."""
        return self._add(np.ones(shape, dtype))

    def declare_like(self, values):
        return [self.declare(x.shape, x.dtype) for x in values]

    def receive(self, operand, axis=None):
        """Return a new parameter, which is given an operand whole, or slice by slice."""
        shape = [n for i, n in enumerate(operand.shape) if i != axis]
        parameter = self.declare(shape, operand.dtype)
        self.passed[parameter] = operand
        return parameter

    def _add(self, example):
        prefix = {"f": "x", "i": "i", "b": "p"}[example.dtype.kind]
        self.locals.append(Value(self.name(prefix), example))
        return self.locals[-1]

    def evaluate(self, expression):
        """Return an example of an expression's value, or raise as NumPy does."""
        names = {x.name: x.example for x in self.captured + self.locals}
        with np.errstate(all="ignore"):
            return np.asarray(eval(expression, {"np": np, "stop_gradient": np.copy, **names}))

    def assign(self, expression, example=None):
        value = self._add(self.evaluate(expression) if example is None else example)
        self.lines.append(f"{value} = {expression}")
        return value

    def define(self, inner, parameters, result):
        """Write out an inner function, and return its name."""
        name = self.name("f")
        self.lines.append(f"def {name}({', '.join(map(str, parameters))}):")
        self.lines += [f"    {line}" for line in [*inner.lines, f"return {result}"]]
        return name

    def affords(self, repeats, size=1):
        repeats *= self.repeats
        return repeats <= MOST_REPEATS and repeats * size <= MOST_ELEMENTS

    def is_writable(self, value):
        shared = any(np.may_share_memory(value.example, x.example) for x in self.copies)
        return shared and value.example.flags.writeable and value.shape != ()

    def may_change(self, value):
        copies = self.outer_copies + self.copies
        return any(np.may_share_memory(value.example, x.example) for x in copies)

    def peek(self, kinds="fib", fits=lambda value: True):
        """Return a value of one of these kinds, or None. Those not yet used are the likeliest."""
        weights = dict.fromkeys(self.captured, 1)
        weights |= dict.fromkeys([*self.passed, *self.passed.values()], 5)
        weights |= {x: 5 if x.is_used else 20 for x in self.locals}
        values = [x for x in weights if x.kind in kinds and fits(x)]
        return self.pick.choices(values, [weights[x] for x in values])[0] if values else None

    def choose(self, kinds="fib", fits=lambda value: True):
        """Like `peek`, for a value that is then used."""
        value = self.peek(kinds, fits)
        if value:
            value.is_used = True
        return value

    def twin(self, value):
        """Choose a value with the shape and dtype of this one, which may be itself."""
        return self.choose(value.kind, lambda x: (x.shape, x.dtype) == (value.shape, value.dtype))

    def unused(self, kinds="fib"):
        return [x for x in self.locals if not x.is_used and x.kind in kinds]
