"""The base class of layers and models."""

from __future__ import annotations

import os
from contextvars import ContextVar
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from ccvnn import primitives as p
from ccvnn.graph import Spec
from ccvnn.nn import _topology
from ccvnn.trace import (
    Trace,
    Variable,
    active_trace,
    argument,
    begin_operation,
    lift,
    located_errors,
)
from ccvnn.trace.symbol import as_array
from ccvnn.transforms.compiled import Jitted

Step = tuple["Layer", tuple[int, ...]]  # a layer, and the slots of its container that it reads

_building_rng: ContextVar[Any] = ContextVar("building_rng", default=None)


def generator(seed: Any) -> np.random.Generator:
    """Return a generator. Ours are seeded in a way that a trace does not take for a user's draw."""
    return np.random.default_rng(int.from_bytes(os.urandom(16)) if seed is None else seed)


class Layer:
    """A function with named parameters.

    A subclass writes `forward` in plain NumPy. If it has parameters, `initialize` returns their
    first values, and `forward` receives them by name.

    Called on nodes, a layer wires a model. Called on arrays or inside a traced function, it
    computes. One output comes back bare, and several as a tuple.

    Parameters
    ----------
    name : str, optional
        Goes into the ids of the parameters.
    trainable : bool, optional
        Whether training changes the parameters. None inherits from the enclosing container.

    Examples
    --------
    >>> import numpy as np
    >>> from ccvnn import nn
    >>> class Gain(nn.Layer):
    ...     def initialize(self, rng, x):
    ...         return {"gain": np.full(x.shape[-1], 2, x.dtype)}
    ...     def forward(self, x, gain):
    ...         return x * gain
    >>> Gain()(np.ones(3))
    array([2., 2., 2.])
    """

    name: str | None = None
    trainable: bool | None = None
    _owns_tensors: ClassVar[bool] = False
    _steps: list[Step] | None = None  # only containers have them
    _variables: dict[str, Variable] | None = None  # until the layer is built
    _compiled: Jitted | None = None

    def __init__(self, *, name: str | None = None, trainable: bool | None = None) -> None:
        if not isinstance(name, str | None):
            raise TypeError(f"a layer's name must be a string, not {name!r}")
        self.name = name
        self.trainable = trainable

    def __init_subclass__(cls) -> None:
        cls._owns_tensors = cls.initialize is not Layer.initialize

    def initialize(self, rng: np.random.Generator, *inputs: Any) -> dict[str, ArrayLike]:
        """Return the parameters' first values by name, given each input's shape and dtype."""
        return {}

    def forward(self, *inputs: Any, **parameters: Any) -> Any:
        """Compute the outputs."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def __call__(self, *inputs: Any, training: bool = False) -> Any:
        if any(getattr(x, "is_model_node", False) for x in inputs):
            return next(x for x in inputs if getattr(x, "is_model_node", False)).wire(self, inputs)
        if active_trace.get():
            return self._trace(*inputs)
        if self._compiled is None:
            self._compiled = Jitted(self._trace)
        return self._compiled(*[np.asarray(x) if isinstance(x, list) else x for x in inputs])

    def _trace(self, *inputs: Any) -> Any:
        begin_operation()
        outputs = _topology.run(self, tuple(map(lift, inputs)), Layer._apply)
        return outputs[0] if len(outputs) == 1 else outputs

    def _apply(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        begin_operation().watch(self)
        if self._variables is None:
            specs = [Spec(x.shape, x.dtype) for x in inputs]
            rng = _building_rng.get() or (generator(None) if self._owns_tensors else None)
            values = self.initialize(rng, *specs)  # type: ignore[arg-type]
            self._variables = {name: Variable(as_array(value)) for name, value in values.items()}
        outputs = self.forward(*inputs, **{k: v.read() for k, v in self._variables.items()})
        return tuple(map(lift, outputs if isinstance(outputs, tuple) else [outputs]))

    def build(self, *examples: Any, rng: Any = None) -> Self:
        """Create the parameters that do not exist yet, and return the model.

        Only the shapes and dtypes of the `examples` count. `rng` is a seed or a generator.
        """
        token = _building_rng.set(generator(rng))
        try:
            with located_errors(), Trace():
                arrays = [x if hasattr(x, "dtype") else np.asarray(x) for x in examples]
                specs = [Spec(x.shape, as_array(np.empty(0, x.dtype)).dtype) for x in arrays]
                self._trace(*[argument(p.placeholder(spec)) for spec in specs])
        finally:
            _building_rng.reset(token)
        return self

    @property
    def built(self) -> bool:
        """Whether all the parameters exist."""
        return all(layer._variables is not None for layer, *_ in _topology.applications(self))

    def variables(self, *, only_trainable: bool = False) -> dict[str, Variable]:
        """Return the parameters' variables, by checkpoint id."""
        found: dict[str, Variable] = {}
        seen = set()
        for layer, path, trainable in _topology.applications(self):
            if layer._variables is None:
                raise ValueError("the model has no parameters yet: call build, or fit it")
            if id(layer) not in seen and (trainable or not only_trainable):
                for k, variable in enumerate(layer._variables.values()):
                    if found.setdefault(f"t-{path}{k}", variable) is not variable:
                        raise ValueError(f"two layers have the id t-{path}{k}; rename one")
            seen.add(id(layer))
        return found

    def parameters(self) -> dict[str, Any]:
        """Return the live parameter arrays by checkpoint id, in order.

        Writing to them changes the model. Inside a traced function they are traced values.
        """
        traced = active_trace.get() is not None
        return {key: v.read() if traced else v.array for key, v in self.variables().items()}

    def copy(self) -> Self:
        """Return a model with the same structure, settings and sharing, and no values."""
        return _topology.copy_structure(self)

    def _blank(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__ | {"_variables": None, "_compiled": None}
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_compiled": None}
