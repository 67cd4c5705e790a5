"""Layers that are declared by their tensors: commands and free parameters."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import numpy as np

from ccvnn.graph import Spec
from ccvnn.nn.layer import Layer, Options
from ccvnn.nn.layers.base import TensorOptions, Weighted
from ccvnn.nn.slots import IN, Initializer, Slot, Tensor, Trainable
from ccvnn.nn.wiring import Node
from ccvnn.trace import active_trace, located_errors
from ccvnn.trace.checks import require


class Command(Layer):
    """A layer made from any traceable function.

    Parameters
    ----------
    fn : callable
        Takes one argument for each slot, and returns an array or a tuple. It may write to a state
        in place. A None among its results is an absent output.
    slots : sequence, optional
        Each is `nn.IN` (the layer's next input), an `nn.Trainable`, an `nn.State`, or None (absent:
        `fn` gets None). By default `fn` gets the inputs.
    outputs : sequence of int, optional
        The results to return; the rest are hidden.

    Examples
    --------
    >>> import numpy as np
    >>> from ccvnn import nn
    >>> decay = nn.Command(lambda t, k: np.exp(-k * t), [nn.IN, nn.Trainable(0.5)])
    >>> decay(np.array([0.0, 2.0])).round(3)
    array([1.   , 0.368])
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        slots: Sequence[Slot | Tensor | None] | None = None,
        *,
        outputs: Sequence[int] | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(**options)
        require(callable(fn), f"Command needs a function, not {fn!r}")
        self.fn, self._slots = fn, None if slots is None else tuple(slots)
        for slot in self._slots or ():
            known = isinstance(slot, Slot | Tensor | None)
            require(known, f"a slot is nn.IN, nn.Trainable, nn.State or None, not {slot!r}")
        require(outputs is None or len(outputs), "a Command must return at least one output")
        self._returned = None if outputs is None else tuple(outputs)
        self.output_count = len(self._returned or [0])

    def initialize(self, rng: np.random.Generator, *inputs: Any) -> dict[str, Any]:
        slots = enumerate(self._slots or ())
        return {f"slot {i}": slot for i, slot in slots if isinstance(slot, Tensor)}

    def forward(self, *inputs: Any, **tensors: Any) -> Any:
        slots = (IN,) * len(inputs) if self._slots is None else self._slots
        if len(inputs) != slots.count(IN):
            raise TypeError(f"{self!r} takes {slots.count(IN)} inputs, not {len(inputs)}")
        supply = iter(inputs)
        result = self.fn(
            *[next(supply) if x is IN else tensors.get(f"slot {i}") for i, x in enumerate(slots)]
        )
        results = result if isinstance(result, tuple | list) else [result]
        chosen = results if self._returned is None else [results[i] for i in self._returned]
        return tuple(x for x in chosen if x is not None)


def _within(bound: float, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
    return rng.uniform(-bound, bound, shape)


class Parameter(Weighted):
    """A free parameter: a layer without inputs.

    ``parameter()`` gives a node, or the value inside a traced function.

    Parameters
    ----------
    init, initializer
        As for `nn.Trainable`: a value, or a shape and a function of ``(rng, shape)``.
    bound : float, optional
        With a shape, start uniform within this bound.

    Examples
    --------
    >>> from ccvnn import nn, optim
    >>> k = nn.Parameter(0.0)
    >>> trainer = nn.Trainer(k, lambda: (k() - 3) ** 2, optim.SGD(0.5))
    >>> _ = trainer.step()
    >>> k.value
    array(3., dtype=float32)
    """

    def __init__(
        self,
        init: Any,
        initializer: Initializer | None = None,
        *,
        bound: float | None = None,
        **options: Unpack[TensorOptions],
    ) -> None:
        super().__init__(**options)
        if bound is not None:
            require(initializer is None, "a Parameter takes a bound or an initializer, not both")
            initializer = functools.partial(_within, bound)
        with located_errors():
            self._first = Trainable(init, initializer)

    @property
    def value(self) -> Any:
        """The live array."""
        return next(iter((self if self.built else self.build()).parameters().values()))

    def initialize(self, rng: np.random.Generator, *inputs: Any) -> dict[str, Any]:
        value = self._first.make(rng, self._dtype_for())
        return {"value": value if self.dtype is None else value.astype(self.dtype)}

    def forward(self, *, value: Any) -> Any:
        return value

    def __call__(self, *inputs: Any, training: bool | None = None) -> Any:
        require(not inputs, "a Parameter takes no inputs")
        return super().__call__() if active_trace.get() else Node(self, ())

    def _declared_inputs(self) -> tuple[Spec, ...]:
        return ()
