"""What a case is, and helpers for writing them."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ccvnn.trace import Symbol, wrap


class Real(NamedTuple):
    """A random floating-point argument."""

    shape: tuple
    low: float = -2
    high: float = 2


def real(*shape, low=-2, high=2):
    return Real(shape, low, high)


def positive(*shape):
    return Real(shape, 0.2, 3)


class Case(NamedTuple):
    """A NumPy function. Arguments other than `Real` ones are passed as they are."""

    name: str
    function: object
    specs: tuple
    skips: tuple = ()  # the kinds of input on which NumPy is no guide

    def arguments(self, dtype, seed=0):
        rng = np.random.default_rng(seed)
        return [
            rng.uniform(x.low, x.high, x.shape).astype(dtype) if isinstance(x, Real) else x
            for x in self.specs
        ]


def case(name, function, *specs, skips=()):
    return Case(name, function, specs, skips)


def primitive(op):
    """Run an op that NumPy lacks on symbols, and its reference on arrays."""
    return lambda x: wrap(op(x.node)) if isinstance(x, Symbol) else op.reference(x)


def deprecated(function, reference):
    """Run a call that the newest NumPy warns of on symbols, and its equivalent on arrays."""
    return lambda *xs: (function if any(isinstance(x, Symbol) for x in xs) else reference)(*xs)


def assigned(x, key, value):
    x = x.copy()
    x[key] = value
    return x


def added_at(x, key, value):
    x = x.copy()
    np.add.at(x, key, value)
    return x


INDICES = np.array([[3, 0], [-1, 3], [1, 1]])


def cases(functions, *specs, **options):
    """A case for each of several functions, with the same arguments."""
    named = " ".join(f"{key}={value}" for key, value in options.items())
    return [case(f"{f.__name__} {named}".strip(), partial(f, **options), *specs) for f in functions]
