"""How an operator is declared.

Its function takes the node's inputs by position and its attributes by name, so one parameter serves
an attribute that a later opset made an input. A parameter called `outputs` gets their number.
Several outputs come back as a tuple.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ccvnn.exchange.onnx.values import is_sizes, known, sizes
from ccvnn.trace import Symbol, lift

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

OLDEST_OPSET, NEWEST_OPSET = 11, 29


class Operator(NamedTuple):
    """An operator's function, and how that wants its inputs.

    Those at the positions in `static` arrive as Python numbers and lists. The others are all
    symbols, or all NumPy arrays, in which case NumPy folds the node by running the same function.
    """

    function: Callable[..., Any]
    signature: inspect.Signature
    static: frozenset[int]
    untrained: frozenset[int]  # inputs that are no parameters, though the model stores them
    on_sizes: bool  # it is right on arrays of `Dim`s, or else raises TypeError
    raw: bool  # it takes its inputs as they come

    def __call__(self, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> tuple[Any, ...]:
        inputs = [
            known(x).tolist() if i in self.static and x is not None else x
            for i, x in enumerate(inputs)
        ]
        if self.raw or not any(isinstance(x, Symbol) or is_sizes(x) for x in inputs):
            return self._results(inputs, attributes)
        if self.on_sizes and not any(isinstance(x, Symbol) for x in inputs):
            try:
                return self._results(inputs, attributes)
            except TypeError:
                pass  # not a polynomial in the lengths, so it is computed at run time
        return self._results(
            [lift(x) if isinstance(x, np.ndarray) else x for x in inputs], attributes
        )

    def _results(self, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> tuple[Any, ...]:
        with np.errstate(all="ignore"):
            results = self.function(*inputs, **attributes)
        return tuple(map(_tidied, results if isinstance(results, tuple) else [results]))


def _tidied(x: Any) -> Any:
    if isinstance(x, Symbol | list | None):
        return x
    return sizes(x) if is_sizes(np.asarray(x)) else np.asarray(x)


_OPERATORS: dict[str, dict[int, Operator]] = {}


def operator(
    *names: str,
    since: int = 0,
    static: str = "",
    untrained: str = "",
    on_sizes: bool = False,
    raw: bool = False,
) -> Callable[[F], F]:
    """Declare a function as some operators, from opset `since` on.

    `static` and `untrained` name its parameters.
    """

    def declare(function: F) -> F:
        signature = inspect.signature(function)

        def positions(names: str) -> frozenset[int]:
            return frozenset(map(list(signature.parameters).index, names.split()))

        declared = Operator(
            function, signature, positions(static), positions(untrained), on_sizes, raw
        )
        for name in names:
            _OPERATORS.setdefault(name, {})[since] = declared
        return function

    return declare


def operators(table: Mapping[str, Any], **options: Any) -> None:
    """Declare several operators with the same options."""
    for name, function in table.items():
        operator(name, **options)(function)


def find(name: str, opset: int) -> Operator | None:
    """Return an operator as an opset defines it. Its name starts with its domain, if it has one."""
    versions = [since for since in _OPERATORS.get(name, ()) if since <= opset]
    return _OPERATORS[name][max(versions)] if versions else None


def choose(attribute: str, value: Any, options: Mapping[Any, T]) -> T:
    """Return what an attribute's value stands for."""
    if value not in options:
        raise NotImplementedError(f"{attribute}={value!r} is not supported")
    return options[value]
