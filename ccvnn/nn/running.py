"""Taking values through a model: symbols to compute it, or specs to build it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.exchange import columns
from ccvnn.graph import Spec, collector
from ccvnn.nn import _topology, data, naming, random, sites
from ccvnn.nn.slots import State, Tensor, parameter_dtype, real_dtype
from ccvnn.trace import Symbol, Trace, Variable, active_trace, argument, begin_operation, lift, wrap
from ccvnn.trace.aliasing import Memory
from ccvnn.trace.symbol import ArraySymbol, as_array

if TYPE_CHECKING:
    from ccvnn.nn.layer import Layer

Values = tuple[Any, ...]
WAITING = (None,)  # the outputs of whatever needs a parameter that does not exist yet

_current: ContextVar[Run | None] = ContextVar("current_run", default=None)
# While a `Trainer` traces its loss: whether each layer of its models is trainable, by id.
in_training: ContextVar[dict[int, bool] | None] = ContextVar("in_training", default=None)


class Run:
    """One call of a model. Calls that a layer's `forward` makes to other layers belong to it."""

    def __init__(self, training: bool, rng: np.random.Generator | None = None) -> None:
        self.training = training
        self.replica = 0
        self.values: Mapping[Variable, Symbol] = {}  # parameters that the caller has replaced
        self.frozen: set[int] = set()  # the ids of the layers whose states must stay as they are
        self.orders: dict[int, list[int]] = {}  # see `sites.orders`
        self._rng = rng
        self._created: list[Layer] = []
        self._listed: naming.Listed = {}
        self._applied: Counter[int] = Counter()
        self._calls: list[Layer] = []  # made so far by the `forward` that is running

    def enter(self, container: Any, inputs: Values) -> list[Values] | None:
        """Return a container's first slots."""
        _note(container, inputs)
        return container._enter(inputs)

    def leave(self, container: Layer, slots: list[Values]) -> None:
        """Note that a container has been through its layers."""
        if container._replicates:
            self.replica = 0

    def apply(self, layer: Layer, inputs: Values) -> Values:
        """Return a plain layer's outputs."""
        try:
            return self._outputs(layer, inputs)
        except Exception as error:
            if layer._source is not None:
                error.add_note(f"  in {layer!r}, made at {layer._source}")
            raise

    def read(self, variable: Variable) -> Symbol:
        """Return a parameter's value."""
        return self.values[variable] if variable in self.values else variable.read()

    def _outputs(self, layer: Layer, inputs: Values) -> Values:
        if layer._owner is not None:
            return tuple(map(self.read, layer._referred(self._listed)))  # type: ignore[attr-defined]
        return self._forward(layer, inputs, self._states(layer, inputs))

    def _states(self, layer: Layer, inputs: Values) -> dict[str, Variable]:
        """Return the states for this application, creating whichever tensors are missing."""
        number = 0
        if layer._states_by_application:
            number = self._applied[id(layer)]
            self._applied[id(layer)] += 1
            if trace := active_trace.get():
                trace.undo.append(lambda: self._applied.subtract([id(layer)]))
            if number < len(order := self.orders.get(id(layer), ())):
                number = order[number]
        if number >= len(layer._states):
            self._rng = self._rng or random.generator(None)
            parameters, states = _initialize(layer, self._rng, inputs)
            layer._states = (*layer._states, states)
            if layer._parameters is None:
                layer._parameters = parameters
                self._created.append(layer)
                if layer._owns_tensors:
                    layer.revision += 1
                if "rng" in layer._wants:
                    layer._counter = Variable(random.first_counter(self._rng))
        return layer._states[number]

    def _forward(self, layer: Layer, inputs: Values, states: dict[str, Variable]) -> Values:
        _note(layer, inputs)
        tensors = {name: self.read(v) for name, v in (layer._parameters or {}).items()}
        before = {name: variable.read().node for name, variable in states.items()}
        tensors |= {
            name: ArraySymbol(node, Memory(node, dense=True)) for name, node in before.items()
        }
        training = self.training and not (states and id(layer) in self.frozen)
        offered = {"training": training, "replica": self.replica}
        options: dict[str, Any] = {name: offered.get(name) for name in layer._wants}
        if layer._counter is not None:
            options["rng"] = random.Stream(layer._counter)

        outer, self._calls, token = self._calls, [], _current.set(self)
        try:
            # New symbols, so that writing to an input does not reach its other readers.
            result = layer.forward(*[wrap(x.node) for x in inputs], **tensors, **options)
            _adopt(layer, self._calls)
        finally:
            self._calls = outer
            _current.reset(token)

        for name, node in before.items():
            if tensors[name].node is not node:
                states[name].write(wrap(p.stop_gradient(tensors[name].node)))
        outputs = result if isinstance(result, tuple | list) else [result]
        if not outputs or any(x is None for x in outputs):
            raise TypeError(f"{layer!r} must return an array or a tuple of them, not {result!r}")
        return tuple(map(lift, outputs))


class Build(Run):
    """Takes specs through a model, and creates the tensors that it lacks."""

    def __init__(self, rng: np.random.Generator | None) -> None:
        super().__init__(True, rng)
        self._known: dict[Any, Values] = {}  # the outputs of our own layers, by settings and inputs
        self._waiting: list[Layer] = []
        self._ready: dict[int, bool] = {}  # whether an owner was built when this pass first asked

    @collector.paused()
    def through(self, root: Layer, specs: Sequence[Spec]) -> Values:
        """Return the outputs' specs. A build that fails leaves no tensors behind."""
        try:
            while True:  # again, if a reference came before its parameter
                created, self._waiting = len(self._created), []
                self._applied.clear()
                self._ready.clear()
                outputs = _topology.run(root, tuple(specs), self)
                if not self._waiting:
                    if max(self._applied.values(), default=0) > 1:
                        sites.record(root)
                    return outputs
                if len(self._created) == created:
                    raise ValueError(
                        f"the model refers to a parameter of {self._waiting[0]._owner!r}, which is "
                        "not built and is not applied anywhere that the reference does not feed"
                    )
        except BaseException:
            self.undo()
            raise

    def undo(self) -> None:
        """Remove the tensors that were created."""
        for layer in self._created:
            layer._unbuild()

    def enter(self, container: Any, inputs: Values) -> list[Values] | None:
        if None in inputs:
            return None
        if not container._is_built(0):
            self._created.append(container)
        return container._enter(inputs)

    def _outputs(self, layer: Layer, inputs: Values) -> Values:
        if None in inputs:
            return WAITING
        if layer._owner is not None:
            if id(layer._owner) not in self._ready:
                self._ready[id(layer._owner)] = naming.is_built(layer._owner)
            if self._ready[id(layer._owner)]:
                return tuple(v.spec for v in layer._referred(self._listed))  # type: ignore[attr-defined]
            self._waiting.append(layer)
            return WAITING
        states, settings = self._states(layer, inputs), layer._settings()
        if settings is None:
            return self._infer(layer, inputs, states)
        shapes = [(v.array.shape, v.array.dtype) for v in (layer._parameters or {}).values()]
        key = settings, inputs, *shapes
        if key not in self._known:
            self._known[key] = self._infer(layer, inputs, states)
        return self._known[key]

    def _infer(self, layer: Layer, inputs: Values, states: dict[str, Variable]) -> Values:
        # A layer may call different layers in the two modes.
        for training in (False, True) if "training" in layer._wants else (True,):
            run = self._inner_run(training)
            run.replica, run._created = self.replica, self._created
            run._applied = self._applied if training else self._applied.copy()
            with Trace():
                symbols = tuple(argument(p.placeholder(spec)) for spec in inputs)
                outputs = run._forward(layer, symbols, states)
        return tuple(x.node.spec for x in outputs)

    def _inner_run(self, training: bool) -> Run:
        return Run(training, self._rng)


def call(
    root: Layer, inputs: Values, training: bool | None, values: Mapping[Variable, Symbol] = {}
) -> Any:
    """Trace a model, building it first if need be.

    A mode of None is that of the enclosing layer, or else of the enclosing `Trainer`.
    """
    begin_operation()
    symbols, run = tuple(map(lift, inputs)), _current.get() or Run(False)
    if not naming.is_built(root):
        build = Build(run._rng)
        root._specs = tuple(x.node.spec for x in symbols)
        build.through(root, root._specs)
        run._created += build._created
    if _current.get() is None:
        run.training, run.frozen = _modes(root, training)
        if any(len(layer._states) > 1 for layer, *_ in _topology.applications(root)):
            run.orders = sites.orders(root)
    run._calls.append(root)
    begin_operation().undo.append(run._calls.pop)
    before = run.training, run.values
    run.training = run.training if training is None else training
    run.values = {**run.values, **values}
    try:
        outputs = _topology.run(root, symbols, run)
    finally:
        run.training, run.values = before
    return outputs[0] if len(outputs) == 1 else outputs


def _note(layer: Layer, inputs: Values) -> None:
    """Tell the trace that it depends on a layer, and which columns that layer expects."""
    begin_operation().watch(layer)
    if layer._columns:
        columns.expect(data.input_names(layer._columns), inputs)


def _modes(root: Layer, training: bool | None) -> tuple[bool, set[int]]:
    """Return the mode of an outermost call, and the layers that are frozen in it.

    Unless the call says, a `Trainer` runs its own models in training mode, along with whatever
    holds a part of them or has no tensors. Other models, such as a teacher, are left as they are.
    """
    trainable, listed = naming.trainability([root]), in_training.get()
    if listed is not None:
        if training is None:
            has_tensors = any(layer._owns_tensors for layer, *_ in _topology.applications(root))
            training = not has_tensors or any(key in listed for key in trainable)
            trainable = dict.fromkeys(trainable, False)
        trainable |= listed
    return bool(training), {key for key, trains in trainable.items() if not trains}


def _initialize(
    layer: Layer, rng: np.random.Generator, inputs: Values
) -> tuple[dict[str, Variable], dict[str, Variable]]:
    """Return new parameters and new states."""
    parameters: dict[str, Variable] = {}
    states: dict[str, Variable] = {}
    if layer._owns_tensors:
        specs = [Spec(x.shape, parameter_dtype(x.dtype)) for x in inputs]
        for name, value in layer.initialize(rng, *specs).items():
            declared = isinstance(value, Tensor)
            variable = Variable(value.make(rng, real_dtype(specs)) if declared else as_array(value))
            if isinstance(value, State):
                states[name] = variable
            elif variable.array.dtype.kind == "f":
                parameters[name] = variable
            else:
                raise TypeError(
                    f"the parameter {name!r} is {variable.spec}, but only floats can be trained. "
                    "Convert it, or make it an nn.State"
                )
    return parameters, states


def _adopt(layer: Layer, calls: list[Layer]) -> None:
    """Make the layers that a `forward` has called into children, which are named and trained."""
    if not calls:
        return
    held = _topology.held_by(layer)
    if not layer._holds(held):
        layer._held, layer._calls = tuple(held), ()
    reachable = {id(x) for each in held for x, *_ in _topology.applications(each)}
    spare, new = Counter(map(id, layer._calls)), []
    for callee in calls:
        if id(callee) not in reachable:
            if any(x._owns_tensors or x._counter for x, *_ in _topology.applications(callee)):
                raise TypeError(
                    f"{layer!r} calls {callee!r}, which would not be trained, saved or copied with "
                    "it. Make it in the __init__ of an nn.Layer, and keep it in an attribute"
                )
        elif spare[id(callee)]:
            spare[id(callee)] -= 1
        else:
            new.append(callee)
    layer._calls += tuple(new)
