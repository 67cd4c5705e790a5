"""Models: layers made of layers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Unpack

import numpy as np

from ccvnn.graph import Spec, collector
from ccvnn.nn import _topology
from ccvnn.nn.layer import Layer, Options
from ccvnn.nn.running import Values
from ccvnn.nn.wiring import Input, Node, check_nodes
from ccvnn.trace import active_trace, located_errors
from ccvnn.trace.checks import require


class Container(Layer):
    """Layers, and the slots that each reads; `_topology` explains slots."""

    _layers: tuple[Layer, ...]
    _reads: tuple[tuple[int, ...], ...]
    _outputs: tuple[int, ...]
    _waits: tuple[tuple[int, int], ...] = ()  # control dependencies, as (earlier, later) slots

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The layers directly inside, in order, once for each application."""
        return self._layers

    def _enter(self, inputs: Values) -> list[Values]:
        """Return the slots that the first layer finds."""
        return [inputs]

    def _is_built(self, application: int) -> bool:
        return True

    def _keeps_rows_apart(self) -> bool:
        return type(self) in (Sequential, Model)


def _checked(layer: Any, role: str) -> Layer:
    if not isinstance(layer, Layer):
        with located_errors():
            raise TypeError(f"{role} must be an instance of a layer, not {layer!r}")
    return layer


class Sequential(Container):
    """Layers applied one after another. The first may take several inputs."""

    def __init__(self, layers: Iterable[Layer], **options: Unpack[Options]) -> None:
        super().__init__(**options)
        require(isinstance(layers, Iterable), f"Sequential takes a list of layers, not {layers!r}")
        self._layers = tuple(_checked(layer, "each item of a Sequential") for layer in layers)
        self._reads = tuple((i,) for i in range(len(self._layers)))
        self._outputs = (len(self._layers),)
        if self._layers and self._layers[-1].output_count > 1:
            self.output_count = self._layers[-1].output_count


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

    @collector.paused()
    def __init__(
        self,
        inputs: Input | Sequence[Input],
        outputs: Node | Sequence[Node],
        **options: Unpack[Options],
    ) -> None:
        super().__init__(**options)
        inputs = list(inputs) if isinstance(inputs, Sequence) else [inputs]
        outputs = list(outputs) if isinstance(outputs, Sequence) else [outputs]
        check_nodes(outputs, "a model's outputs")
        require(outputs, "a model needs at least one output")
        with located_errors():
            if not all(isinstance(x, Input) for x in inputs):
                raise TypeError("a model's inputs must all be made by nn.Input()")
            order, slots = _topology.sort_nodes(inputs, outputs)
        slot = slots.__getitem__
        self._inputs = tuple((x.shape, x.dtype) for x in inputs)
        self._layers = tuple([node.layer for node in order])
        self._node_serials = np.array([node.serial for node in order])
        self._reads = tuple([tuple(map(slot, node.inputs)) for node in order])
        self._waits = tuple([(slot(x), slot(node)) for node in order for x in node.dependencies])
        self._outputs = tuple(map(slot, outputs))
        self.output_count = sum(node.output_count for node in outputs)

    def _enter(self, inputs: Values) -> list[Values]:
        if len(inputs) != len(self._inputs):
            raise TypeError(f"{self!r} takes {len(self._inputs)} inputs, not {len(inputs)}")
        for i, (x, (shape, _)) in enumerate(zip(inputs, self._inputs, strict=True)):
            if shape is not None and not (
                len(shape) == len(x.shape) - 1
                and all(n in (None, m) for n, m in zip(shape, x.shape[1:], strict=True))
            ):
                raise ValueError(f"input {i} should be a batch of {shape}, but has shape {x.shape}")
        return [(x,) for x in inputs]

    def _declared_inputs(self) -> tuple[Spec, ...]:
        shapes: list[Any] = [shape for shape, _ in self._inputs]
        if self._specs is not None or any(shape is None or None in shape for shape in shapes):
            return super()._declared_inputs()
        return tuple(
            Spec((1, *x), dtype) for x, (_, dtype) in zip(shapes, self._inputs, strict=True)
        )


class Replicated(Container):
    """One model applied `count` times, with the same parameters.

    The inputs and the outputs are those of replica 0, then those of replica 1, and so on.
    """

    _replicates = True

    def __init__(self, model: Layer, count: int, **options: Unpack[Options]) -> None:
        super().__init__(**options)
        inside = _topology.applications(_checked(model, "what is replicated"))
        require(not any(x._replicates for x, *_ in inside), "Replicated cannot be nested")
        require(operator.index(count) >= 2, f"Replicated needs a count of 2 or more, not {count}")
        self._layers = (model,) * count
        self._reads = tuple((i,) for i in range(count))
        self._outputs = tuple(range(count, 2 * count))
        self.output_count = count * model.output_count

    def _enter(self, inputs: Values) -> list[Values]:
        count = len(self._layers)
        each, left = divmod(len(inputs), count)
        if left:
            raise TypeError(f"{len(inputs)} inputs cannot be dealt evenly to {count} replicas")
        return [inputs[i * each : (i + 1) * each] for i in range(count)]


class Dynamic(Container):
    """A model that is made once its inputs are known.

    At the first build, `builder` gets the spec (``.shape``, ``.dtype``) of each input and returns
    the model, which is then kept. A copy has only the builder.

    Examples
    --------
    >>> import numpy as np
    >>> from ccvnn import nn
    >>> halve = nn.Dynamic(lambda x: nn.Dense(x.shape[-1] // 2))
    >>> halve(np.ones((5, 8))).shape
    (5, 4)
    """

    _is_dynamic = True
    _layers: tuple[Layer, ...] = ()
    _reads = ((0,),)
    _outputs = (1,)
    _BUILT = Layer._BUILT | {"_layers"}
    _NOT_COPIED = Layer._NOT_COPIED | _BUILT

    def __init__(self, builder: Callable[..., Layer], **options: Unpack[Options]) -> None:
        super().__init__(**options)
        is_function = callable(builder) and not isinstance(builder, Layer)
        require(is_function, f"Dynamic takes a function that returns a model, not {builder!r}")
        self._builder = builder

    def _enter(self, inputs: Values) -> list[Values]:
        if not self._layers:
            token = active_trace.set(None)  # the builder wires; it does not compute
            try:
                model = self._builder(*[Spec(x.shape, x.dtype) for x in inputs])
            finally:
                active_trace.reset(token)
            inside = _topology.applications(_checked(model, "what a Dynamic's builder returns"))
            require(all(x is not self for x, *_ in inside), "a Dynamic cannot contain itself")
            self._layers = (model,)
        return [inputs]

    def _is_built(self, application: int) -> bool:
        return bool(self._layers)
