"""Random numbers in a trace. Draws are recorded, then made on the host before each call."""

import copy
import functools
from typing import Any, NamedTuple

import numpy as np

from ccvnn import primitives as p
from ccvnn.graph import Node, Spec
from ccvnn.trace.context import begin_operation
from ccvnn.trace.symbol import Symbol, as_array, is_weak, lift, node_of, wrap
from ccvnn.trace.tree import flatten

HOW_TO_DRAW = (
    "Pass a numpy.random.Generator as an argument, such as rng=np.random.default_rng(0), and draw "
    "from that"
)


class Draw(NamedTuple):
    """A call of a generator's method, and the input that its result goes to."""

    generator: int  # its position among the arguments that are generators
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    node: Node

    def make(self, generators: list[Any]) -> np.ndarray[Any, Any]:
        """Draw new numbers."""
        value = getattr(generators[self.generator], self.method)(*self.args, **self.kwargs)
        return np.asarray(value, self.node.dtype, order="C")


class TracedGenerator:
    """Stands for a `numpy.random.Generator`, and gives the same stream."""

    stands_for_generator = True  # which makes it a leaf of a tree

    def __init__(self, position: int) -> None:
        self._position = position

    def __getattr__(self, name: str) -> Any:
        if name in ("spawn", "bit_generator") or not hasattr(np.random.Generator, name):
            raise AttributeError(f"Generator.{name} cannot be traced")
        return functools.partial(self._draw, name)

    def _draw(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        trace = begin_operation()
        if trace.refuses_draws:
            raise TypeError(trace.refuses_draws)
        if trace.scope:
            raise TypeError(
                "a generator cannot be drawn from in a branch or a loop, because its draws are "
                "made before the call. Draw outside, and give scan the numbers for each step as xs"
            )
        if _is_traced(args, kwargs) or kwargs.get("out") is not None:
            raise TypeError(
                f"Generator.{method} cannot take traced values or `out`, since draws are made "
                "before the compiled function runs. Draw standard numbers, then transform them"
            )
        args, kwargs = copy.deepcopy((args, kwargs))
        sample = getattr(np.random.default_rng(0), method)(*args, **kwargs)
        array = as_array(sample)
        node = p.placeholder(Spec(array.shape, array.dtype))
        trace.draws.append(Draw(self._position, method, args, kwargs, node))
        return wrap(node, weak=is_weak(sample))

    def _shifted(self, method: str, loc: Any, scale: Any, size: Any) -> Any:
        """NumPy computes these as ``loc + scale * standard``, so a trace can do the same."""
        if size is None:
            size = np.broadcast_shapes(lift(loc).shape, lift(scale).shape) or None
        standard = self._draw(method, size=size)
        weak = all(map(is_weak, (loc, scale, standard)))
        spread = node_of(scale, np.float64)
        valid = p.ensure(~(spread < 0), ValueError, "the scale or the range cannot be negative")
        value = p.add(node_of(loc, np.float64), p.where(valid, spread, 0) * standard.node)
        return wrap(value, weak=weak)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        """Draw from a normal distribution, whose parameters may be traced."""
        if _is_traced(loc, scale):
            return self._shifted("standard_normal", loc, scale, size)
        return self._draw("normal", loc, scale, size)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        """Draw from a uniform distribution, whose bounds may be traced."""
        if _is_traced(low, high):
            return self._shifted(
                "random", low, wrap(node_of(high, float), weak=is_weak(high)) - low, size
            )
        return self._draw("uniform", low, high, size)

    def permutation(self, x: Any, axis: int = 0) -> Any:
        """Return a shuffled copy, or a shuffled range."""
        if isinstance(x, Symbol) and x.shape:
            return np.take(x, self._draw("permutation", x.shape[axis]), axis)
        return self._draw("permutation", x, axis)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """Shuffle an array in place."""
        x[...] = self.permutation(x, axis)

    def choice(self, a: Any, *args: Any, axis: int = 0, **kwargs: Any) -> Any:
        """Draw items of an array, or numbers of a range."""
        if isinstance(a, Symbol) and a.shape:
            return np.take(a, self._draw("choice", a.shape[axis], *args, **kwargs), axis)
        return self._draw("choice", a, *args, axis=axis, **kwargs)


def _is_traced(*values: Any) -> bool:
    return any(isinstance(leaf, Symbol) for leaf in flatten(values)[0])
