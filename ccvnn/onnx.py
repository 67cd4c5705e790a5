"""Load ONNX models as traceable functions, and save functions and models as ONNX."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from ccvnn import nn
from ccvnn.exchange.onnx import Model, load, save
from ccvnn.nn.layer import Options
from ccvnn.trace.checks import require

__all__ = ["Layer", "Model", "load", "save"]


class Layer(nn.Layer):
    """A loaded model as a layer, whose parameters start as a copy of the model's.

    Parameters
    ----------
    model : Model
    outputs : sequence of int, optional
        The outputs to return; by default, all.
    """

    def __init__(
        self, model: Model, *, outputs: Sequence[int] | None = None, **options: Unpack[Options]
    ) -> None:
        super().__init__(**options)
        require(isinstance(model, Model), f"expected a model from onnx.load, not {model!r:.80}")
        every = range(len(model.outputs))
        self._model = model
        self._returned = tuple(every if outputs is None else [every[i] for i in outputs])
        self.output_count = len(self._returned)

    def initialize(self, rng: np.random.Generator, *inputs: Any) -> dict[str, Any]:
        return self._model.parameters()

    def forward(self, /, *inputs: Any, **parameters: Any) -> Any:
        results = self._model.apply(parameters, *inputs)
        return [results[i] for i in self._returned]
