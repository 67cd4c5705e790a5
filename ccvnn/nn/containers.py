"""Models: layers made of layers."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from ccvnn.nn import _topology, checkpoints, fitting
from ccvnn.nn.layer import Layer
from ccvnn.nn.wiring import Input, Node, check_nodes


class Container(Layer):
    """A model, which can be trained, saved and nested."""

    _outputs: tuple[int, ...]

    def _enter(self, inputs: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        """Return the slots that the first step finds."""
        return [inputs]

    fit = fitting.fit
    evaluate = fitting.evaluate

    def predict(self, x: ArrayLike | Sequence[ArrayLike]) -> Any:
        """Return the outputs for an array, or for a tuple with an array for each input."""
        return self(*x) if isinstance(x, tuple) else self(x)

    def save(self, path: str | os.PathLike[str], name: str | None = None) -> None:
        """Write the parameters to a ccv checkpoint, all or nothing. Other rows in it stay."""
        checkpoints.save(self, path, name)

    def load(self, path: str | os.PathLike[str], name: str | None = None) -> None:
        """Read the parameters of a built model. If any is missing or misshapen, none changes."""
        checkpoints.load(self, path, name)


class Sequential(Container):
    """Layers applied one after another. The first may take several inputs."""

    def __init__(
        self, layers: Sequence[Layer], *, name: str | None = None, trainable: bool | None = None
    ) -> None:
        super().__init__(name=name, trainable=trainable)
        self._steps = [(layer, (i,)) for i, layer in enumerate(layers)]
        self._outputs = (len(self._steps),)
        for layer, _ in self._steps:
            if not isinstance(layer, Layer):
                raise TypeError(f"Sequential takes instances of layers, not {layer!r}")


class Model(Container):
    """The layers that lead from some `Input` nodes to some other nodes.

    Examples
    --------
    >>> import numpy as np
    >>> from ccvnn import nn
    >>> x = nn.Input()
    >>> h = nn.Dense(4, name="stem")(x)
    >>> model = nn.Model([x], [h + nn.Dense(4, bias=False)(h)])
    >>> list(model.build(np.zeros((1, 3))).parameters())
    ['t-stem-0-0', 't-stem-0-1', 't-0-0']
    """

    def __init__(
        self,
        inputs: Input | Sequence[Input],
        outputs: Node | Sequence[Node],
        *,
        name: str | None = None,
        trainable: bool | None = None,
    ) -> None:
        super().__init__(name=name, trainable=trainable)
        inputs = list(inputs) if isinstance(inputs, Sequence) else [inputs]
        outputs = list(outputs) if isinstance(outputs, Sequence) else [outputs]
        check_nodes(outputs, "a model's outputs")
        if not all(isinstance(x, Input) for x in inputs):
            raise TypeError("a model's inputs must all be made by nn.Input()")
        self._shapes = [x.shape for x in inputs]
        self._steps, self._outputs = _topology.sort_nodes(inputs, outputs)

    def _enter(self, inputs: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        if len(inputs) != len(self._shapes):
            raise TypeError(f"the model takes {len(self._shapes)} inputs, not {len(inputs)}")
        for i, (x, shape) in enumerate(zip(inputs, self._shapes, strict=True)):
            if shape is not None and not (
                len(shape) == x.ndim - 1
                and all(n in (None, m) for n, m in zip(shape, x.shape[1:], strict=True))
            ):
                raise ValueError(f"input {i} should be a batch of {shape}, but has shape {x.shape}")
        return [(x,) for x in inputs]
