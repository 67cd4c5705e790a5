"""A loaded ONNX model: a compiled function that owns its parameters."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from ccvnn import primitives as p
from ccvnn.exchange import columns
from ccvnn.exchange.onnx.blocks import Block
from ccvnn.exchange.onnx.reading import Context, Reader, opsets_of, parse
from ccvnn.exchange.onnx.values import DTYPES, DecidesShapeError, is_sizes
from ccvnn.trace import (
    Symbol,
    Variable,
    active_trace,
    begin_operation,
    lift,
    node_of,
    wrap,
)
from ccvnn.trace.symbol import as_array
from ccvnn.trace.tree import flatten, map_leaves
from ccvnn.transforms.compiled import Jitted


class Input(NamedTuple):
    """What a model says of one of its inputs. A length that it leaves free is a string."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str, ...] | None
    is_sequence: bool = False
    is_optional: bool = False

    def admit(self, x: Any) -> Any:
        """Return an argument in the dtype that the graph takes, or say why it does not fit."""
        if x is None and self.is_optional:
            return None
        if self.is_sequence:
            return [self._replace(is_sequence=False, shape=None).admit(each) for each in x]
        if x is None:
            raise TypeError(f"the input {self.name!r} cannot be None")
        traced = any(isinstance(leaf, Symbol) for leaf in flatten(x)[0])
        value = lift(x) if traced else as_array(x)
        dtype = value.dtype if self.dtype is None else self.dtype
        integers = value.dtype.kind in "iu" and dtype.kind in "iu"
        if not (integers or np.can_cast(value.dtype, dtype, "same_kind")):
            raise TypeError(f"the input {self.name!r} is {dtype}, so it cannot take {value.dtype}")
        if self.shape is not None and (
            len(self.shape) != value.ndim
            or any(
                isinstance(n, int) and n != m for n, m in zip(self.shape, value.shape, strict=True)
            )
        ):
            raise ValueError(f"the input {self.name!r} has shape {self.shape}, not {value.shape}")
        converted = value if value.dtype == dtype else value.astype(dtype)
        if integers and converted is not value and (traced or np.any(converted != value)):
            message = f"the input {self.name!r} has an integer that does not fit in {dtype}"
            fits = p.ensure(lift(converted == value).node, OverflowError, message)
            return wrap(p.where(fits, node_of(converted), 0))
        return wrap(node_of(converted)) if traced else converted


def _declared(name: str, kind: onnx.TypeProto, reader: Reader) -> Input:
    match kind.WhichOneof("value"):
        case "optional_type":
            return _declared(name, kind.optional_type.elem_type, reader)._replace(is_optional=True)
        case "sequence_type":
            return _declared(name, kind.sequence_type.elem_type, reader)._replace(is_sequence=True)
    tensor = kind.tensor_type
    if tensor.elem_type:
        reader.note_type(tensor.elem_type, repr(name))
    shape = tuple(
        n.dim_value if n.HasField("dim_value") and n.dim_value >= 0 else n.dim_param or "?"
        for n in tensor.shape.dim
    )
    return Input(name, DTYPES.get(tensor.elem_type), shape if tensor.HasField("shape") else None)


class _Static:
    """An argument that is part of the signature, by its contents."""

    __slots__ = ("_key", "_value")

    def __init__(self, value: Any) -> None:
        self._value = map_leaves(np.array, value)
        leaves, structure = flatten(self._value)
        self._key = structure, *[(x.dtype, x.shape, x.tobytes()) for x in leaves]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


class Model(Jitted):
    """A function of an ONNX graph's inputs, by position or by name, which returns a tuple.

    Called on arrays it compiles, as under `ccvnn.jit`. Called inside a trace it is inlined.

    Attributes
    ----------
    inputs : tuple
        Each input's `name`, `dtype` and `shape`.
    outputs : tuple of str
        The outputs' names.
    """

    _finds_static_arrays = True

    def __init__(
        self,
        block: Block,
        inputs: Sequence[Input],
        variables: dict[str, Variable],
        known: columns.Names,
    ) -> None:
        self._columns = known
        self._block, self._variables = block, variables
        self.inputs, self.outputs = tuple(inputs), block.outputs
        self._deciding: set[int] = set()  # the inputs that were found to decide shapes
        super().__init__(functools.partial(self._trace, {}))
        self.__doc__, self._applied = type(self).__doc__, Jitted(self._trace)
        self._reads_lists = not any(x.is_sequence for x in inputs)

    def parameters(self) -> dict[str, Any]:
        """Return the live parameter arrays by name. Writing to them changes the model."""
        return {name: variable.array for name, variable in self._variables.items()}

    def apply(self, parameters: Mapping[str, Any], /, *inputs: Any, **named: Any) -> Any:
        """Call the model with some parameters replaced, to differentiate it by them."""
        call = functools.partial(self._applied, dict(parameters))
        return self._adapting(call, self._ordered(inputs, named))

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        return self._adapting(super().__call__, self._ordered(inputs, named))

    def _look_up(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        look_up = super()._look_up
        return self._adapting(lambda *inputs: look_up(inputs, {}), self._ordered(args, kwargs))

    def _ordered(self, inputs: Sequence[Any], named: dict[str, Any]) -> Sequence[Any]:
        if not named and len(inputs) == len(self.inputs):
            return inputs
        rest = [x.name for x in self.inputs[len(inputs) :]]
        if len(inputs) > len(self.inputs) or set(rest) != set(named):
            given = f"{len(inputs)} by position" + "".join(f", {name!r}" for name in named)
            raise TypeError(f"the model's inputs are {self._block.inputs}, but it got {given}")
        return [*inputs, *map(named.get, rest)]

    def _adapting(self, call: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        """Make a call, and again with more inputs static for as long as that is what it needs."""
        if self._columns:
            columns.check(self._columns, inputs)
            columns.expect(self._columns, inputs)
        while True:
            static, marked = len(self._deciding), inputs
            if static and not active_trace.get():
                marked = [_Static(x) if i in self._deciding else x for i, x in enumerate(inputs)]
            try:
                return call(*marked)
            except DecidesShapeError:
                if active_trace.get() or len(self._deciding) == static:
                    raise

    def _trace(self, parameters: Mapping[str, Any], /, *inputs: Any, **named: Any) -> Any:
        begin_operation()
        pairs = zip(self.inputs, self._ordered(inputs, named), strict=True)
        values = [each.admit(x._value if isinstance(x, _Static) else x) for each, x in pairs]
        weights = {name: v.read() for name, v in self._variables.items() if name not in parameters}
        for name, value in parameters.items():
            if name not in self._variables:
                raise ValueError(f"the model has no parameter {name!r}")
            shape, dtype = self._variables[name].spec
            weights[name] = Input(name, dtype, shape).admit(lift(value))
        try:
            results = self._block.run(values, weights)
        except DecidesShapeError as error:
            self._blame(error, values)
            raise
        return tuple(map_leaves(lambda x: lift(x) if is_sizes(x) else x, results))

    def _blame(self, error: DecidesShapeError, values: Sequence[Any]) -> None:
        """Note which inputs must be static, if that would be enough, and have the error say so."""
        owners = {
            leaf.node: i
            for i, x in enumerate(values)
            for leaf in flatten(x)[0]
            if isinstance(leaf, Symbol) and leaf.node in error.sources
        }
        parameters = {variable.read().node for variable in self._variables.values()}
        if owners and parameters.isdisjoint(error.sources):
            self._deciding |= set(owners.values())
            names = " and ".join(repr(self.inputs[i].name) for i in sorted(set(owners.values())))
            error.args = (f"{error}. Give the model {names} as a constant, or call it outside jit",)

    def __reduce__(self) -> Any:
        return Model, (self._block, self.inputs, self._variables, self._columns)

    def __repr__(self) -> str:
        return f"<ONNX model: {', '.join(self._block.inputs)} -> {', '.join(self.outputs)}>"


def load(source: Any) -> Model:
    """Return an ONNX model as a function that can be compiled, differentiated and exported.

    Parameters
    ----------
    source : path, bytes or onnx.ModelProto
        External data is read only for a path, and only from that file's folder.

    Raises
    ------
    NotImplementedError
        Lists every operator and type in the model that is not supported.
    ValueError
        If the model is damaged.
    """
    model = parse(source)
    reader = Reader(model.functions)
    block = reader.graph(model.graph, Context(opsets_of(model), {}))
    declared = {x.name: _declared(x.name, x.type, reader) for x in model.graph.input}
    reader.finish()

    constants, fixed = dict(block.constants), block.deciding_shapes() | block.untrained()
    variables = {
        name: Variable(constants.pop(name))
        for name, value in block.constants.items()
        if value.dtype.kind == "f" and value.ndim and value.size and name not in fixed
    }
    inputs = [declared[name] for name in block.inputs]
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    known = columns.decode(json.loads(metadata.get(columns.ONNX_KEY, "{}")))
    return Model(block._replace(constants=constants), inputs, variables, known)
