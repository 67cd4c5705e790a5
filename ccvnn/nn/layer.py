"""The base class of layers and models."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypedDict

import numpy as np

from ccvnn.exchange import columns
from ccvnn.graph import Source, Spec
from ccvnn.nn import (
    _topology,
    checkpoints,
    copying,
    data,
    frames,
    inspection,
    naming,
    random,
    running,
)
from ccvnn.nn.checkpoints import Leeway
from ccvnn.nn.naming import Match, Rename, Select
from ccvnn.nn.sites import Site
from ccvnn.nn.training import fitting
from ccvnn.trace import Variable, active_trace, lift, located_errors
from ccvnn.trace.checks import require
from ccvnn.trace.user_code import calling_line
from ccvnn.transforms.compiled import Jitted

if TYPE_CHECKING:
    from ccvnn.nn.wiring import Node

Hook = Callable[["Layer", Any, Any], Any]
_KEEP: Any = object()


class Options(TypedDict, total=False):
    """What every layer and container takes."""

    name: str | None
    trainable: bool | None


class Layer(_topology.Part):
    """A function with named parameters.

    A subclass writes `forward` in plain NumPy. If it has tensors, `initialize` returns their first
    values, and `forward` receives them by name. It may also call layers that it keeps in
    attributes. A `forward` with an argument named `training`, `rng` or `replica` is given the
    mode, a source of random numbers, or its index within a `Replicated`.

    Called on nodes, a layer wires a model. Called on arrays or inside a traced function, it
    computes, in test mode unless ``training=True`` or a `Trainer` is training it. One output comes
    back bare, several as a tuple.

    Parameters
    ----------
    name : str, optional
        Goes into the ids of the tensors.
    trainable : bool, optional
        Whether training changes the tensors. None inherits from the enclosing container. A frozen
        layer that has states, such as batch norm, always runs in test mode.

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
    output_count = 1  # how many nodes an application unpacks into
    revision = 0  # counts replacements of tensors, so that compiled functions notice them

    # What kind of layer this is.
    _keeps_labels: ClassVar[bool] = True  # under `jit` too, so that it can check a frame's columns
    _owns_tensors: ClassVar[bool] = False
    _wants: ClassVar[tuple[str, ...]] = ()
    _states_by_application: ClassVar[bool] = False
    _replicates: ClassVar[bool] = False
    _is_dynamic: ClassVar[bool] = False
    _layers: tuple[Layer, ...] | None = None  # a container's
    _owner: Layer | None = None  # a parameter reference's
    _source: Source | None = None

    # What building and using it leave behind.
    _parameters: dict[str, Variable] | None = None
    _states: tuple[dict[str, Variable], ...] = ()
    _sites: Mapping[int, Site] = {}  # of those states, if there are several
    _counter: Variable | None = None
    _held: tuple[Layer, ...] = ()
    _calls: tuple[Layer, ...] = ()
    _specs: tuple[Spec, ...] | None = None
    _columns: data.Columns | None = None
    _saves: frozenset[str] = frozenset()  # the saved runs that these values wrote or came from
    _hook: Hook | None = None
    _original: Any = None
    _BUILT: ClassVar = frozenset(
        ["_parameters", "_states", "_sites", "_counter", "_held", "_calls"]
    )
    _COMPILED: ClassVar = frozenset(["_test", "_train", "_applied", "_programs", "_original"])
    _USED: ClassVar = frozenset(["_specs", "_columns", "_saves", "_hook"])
    _NOT_COPIED: ClassVar = _BUILT | _COMPILED | _USED
    _NOT_TRACED: ClassVar = _COMPILED | _USED | {"_source", "_serial", "_node_serials", "revision"}

    def __init__(self, *, name: str | None = None, trainable: bool | None = None) -> None:
        require(name is None or isinstance(name, str), f"a name is a string, not {name!r}")
        require(trainable in (None, True, False), f"trainable cannot be {trainable!r}")
        if name is not None:  # a compiled call checks each attribute that an instance has
            self.name = name
        self.trainable = trainable
        self._source = calling_line()

    def __init_subclass__(cls) -> None:
        cls._owns_tensors = cls.initialize is not Layer.initialize
        arguments = inspect.signature(cls.forward).parameters
        cls._wants = tuple(name for name in ("training", "rng", "replica") if name in arguments)

    def initialize(self, rng: np.random.Generator, *inputs: Any) -> dict[str, Any]:
        """Return the tensors' first values by name, given each input's shape and dtype.

        An array is a parameter, and an `nn.State` is a state. An input in float16 is described as
        float32, so that tensors which take its dtype can be trained.
        """
        return {}

    def forward(self, *inputs: Any, **tensors: Any) -> Any:
        """Compute the outputs."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def __call__(self, *inputs: Any, training: bool | None = None) -> Any:
        for x in inputs:
            if type(x) is not np.ndarray:
                nodes = x if isinstance(x, list | tuple) and len(inputs) == 1 else inputs
                if node := [each for each in nodes[:8] if hasattr(type(each), "is_model_node")]:
                    require(training is None, "the mode is chosen when a model runs, not on nodes")
                    return node[0].wire(self, nodes)
                inputs = frames.inputs_of(self, inputs)
                break
        if active_trace.get():
            return running.call(self, inputs, training)
        return (self._train if training else self._test)(*inputs)

    @functools.cached_property
    def _test(self) -> Jitted:
        return Jitted(lambda *inputs: running.call(self, inputs, False))

    @functools.cached_property
    def _train(self) -> Jitted:
        return Jitted(lambda *inputs: running.call(self, inputs, True))

    @functools.cached_property
    def _applied(self) -> Jitted:
        def applied(training: bool | None, parameters: dict[str, Any], *inputs: Any) -> Any:
            variables, values = naming.variables(self, "t-"), {}
            for key, value in parameters.items():
                require(key in variables, f"the model has no parameter {key!r}")
                values[variables[key]] = symbol = lift(value)
                shape = variables[key].array.shape
                require(symbol.shape == shape, f"{key} has shape {shape}, not {symbol.shape}")
            return running.call(self, inputs, training, values)

        return Jitted(applied, static=[0])

    def apply(
        self, parameters: Mapping[str, Any], *inputs: Any, training: bool | None = None
    ) -> Any:
        """Call the model with some parameters replaced, so that it can be differentiated by them.

        `parameters` maps ids to values, as ``model.parameters()`` does.
        """
        if any(map(columns.may_have_names, inputs)):
            inputs = frames.inputs_of(self, inputs)
        return self._applied(training, dict(parameters), *inputs)

    def build(self, *examples: Any, rng: Any = None) -> Self:
        """Create the tensors that do not exist yet, and return the model.

        Only the shapes and dtypes of the `examples` count; without them, a `Model` goes by its
        inputs' shapes. `rng` is a seed or a generator. A build that fails changes nothing.
        """
        with located_errors():
            specs = tuple(map(data.spec_of, examples)) or self._declared_inputs()
            running.Build(random.generator(rng)).through(self, specs)
        self._specs = specs
        return self

    @property
    def built(self) -> bool:
        """Whether all the tensors exist."""
        return naming.is_built(self)

    def parameters(
        self, match: Match = None, *, select: Select = None, trainable: bool | None = None
    ) -> dict[str, Any]:
        """Return the live parameter arrays by checkpoint id, in order.

        Writing to them changes the model. Inside a traced function they are traced values.

        Parameters
        ----------
        match : str or callable, optional
            Keeps the ids that match a shell pattern such as ``t-stem-*``, or that pass a test.
        select : {"weight", "bias"}, optional
            Keeps each layer's first parameter, or its second.
        trainable : bool, optional
            Keeps those that training moves, or those that are frozen.
        """
        return self._arrays("t-", match, select, trainable)

    def states(self, match: Match = None) -> dict[str, Any]:
        """Return the tensors that are saved but not trained, as `parameters` does."""
        return self._arrays("r-", match)

    def _arrays(self, *choice: Any) -> dict[str, Any]:
        traced = active_trace.get() is not None
        with located_errors():
            found = naming.variables(self, *choice)
        return {key: v.read() if traced else v.array for key, v in found.items()}

    def param(self, index: int | None = None, *, select: Select = None) -> Node:
        """Return a node for one of the parameters, or for all, to tie weights in a `Model`.

        `index` counts among those that `select` keeps; see `parameters`.
        """
        from ccvnn.nn.wiring import Node, Reference

        return Node(Reference(self, index, select), ())

    def save(self, path: Any, name: str | None = None, *, codec: str | None = None) -> None:
        """Write the parameters and states to a ccv checkpoint, all or nothing.

        `path` may also be a SQLite connection or a `Store`. It replaces what the file has of this
        model's parts. Other rows stay, so a file can hold several models with different names.
        """
        checkpoints.save(self, path, name, codec)

    def load(
        self,
        path: Any,
        name: str | None = None,
        *,
        allow_missing: bool = False,
        allow_different: bool = False,
        rename: Rename = None,
    ) -> list[str]:
        """Read a built model's parameters and states, and return the ids that were left alone.

        Whatever does not fit is listed in one ValueError, and then nothing changes.

        Parameters
        ----------
        path, name
            As for `save`.
        allow_missing : bool
            Whether each side may have tensors that the other lacks.
        allow_different : bool
            Whether the saved model may have more layers, other settings or other wiring.
        rename : dict or callable, optional
            From this model's ids to the file's; None skips a tensor. The models may then differ.
        """
        return checkpoints.load(self, path, name, Leeway(allow_missing, allow_different, rename))

    def copy_from(
        self,
        source: Any,
        *,
        allow_missing: bool = False,
        allow_different: bool = False,
        rename: Rename = None,
    ) -> list[str]:
        """As `load`, but from another model or from a dict of arrays by id."""
        return checkpoints.copy_from(self, source, Leeway(allow_missing, allow_different, rename))

    def share_from(
        self,
        source: Layer,
        *,
        allow_missing: bool = False,
        allow_different: bool = False,
        rename: Rename = None,
    ) -> list[str]:
        """As `copy_from`, but use the other model's very tensors, so that both see each change."""
        return checkpoints.share_from(self, source, Leeway(allow_missing, allow_different, rename))

    def copy(self, *, trainable: bool | None = _KEEP) -> Self:
        """Return a model with the same structure, settings and sharing, and no values or hooks.

        `trainable` replaces the outermost setting. ``copy.deepcopy`` keeps the values too.
        """
        twin = copying.copy(self)
        twin.trainable = self.trainable if trainable is _KEEP else trainable
        return twin

    def on_notify(self, hook: Hook | None) -> Self:
        """Have ``hook(layer, tag, payload)`` called by `notify`, and return the layer."""
        require(hook is None or callable(hook), f"a hook is a function or None, not {hook!r}")
        self._hook = hook
        return self

    def notify(self, tag: Any, payload: Any = None) -> None:
        """Call this layer's hook, then those of the layers in it, once for each application."""
        for layer, *_ in _topology.applications(self):
            if layer._hook is not None:
                layer._hook(layer, tag, payload)

    fit = fitting.fit
    evaluate = fitting.evaluate
    predict = fitting.predict
    summary = inspection.summary
    to_dot = inspection.to_dot
    draw = inspection.draw

    def _declared_inputs(self) -> tuple[Spec, ...]:
        """Return the inputs to build with when there are no examples."""
        require(self._specs is not None, f"{self!r} needs an example of each input")
        return self._specs or ()

    def _is_built(self, application: int) -> bool:
        if self._held and not self._holds(_topology.held_by(self)):
            return False
        return len(self._states) > application * self._states_by_application

    def _holds(self, layers: Sequence[Layer]) -> bool:
        return len(layers) == len(self._held) and all(map(operator.is_, layers, self._held))

    def _unbuild(self) -> None:
        for name in self._BUILT:
            vars(self).pop(name, None)

    def _settings(self) -> Any:
        """Return a key that settles the outputs' specs, given the inputs'; None if unknown."""
        return None

    def _keeps_rows_apart(self) -> bool:
        """Say whether, on two or more axes, it is known that no row affects another."""
        return False

    def __reduce__(self) -> tuple[Any, ...]:
        return copying.reduce(self)

    def __setstate__(self, states: list[tuple[Layer, dict[str, Any]]]) -> None:
        for layer, attributes in states:
            vars(layer).update(attributes)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update({k: v for k, v in vars(self).items() if k not in self._COMPILED})
        return twin

    def __repr__(self) -> str:
        return type(self).__name__ + (f" {self.name!r}" if self.name else "")
