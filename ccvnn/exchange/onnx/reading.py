"""Turning ONNX's messages into blocks, and finding all that is unsupported on the way."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, defs, helper, numpy_helper

from ccvnn.exchange.onnx.blocks import Block, Step
from ccvnn.exchange.onnx.operators import NEWEST_OPSET, OLDEST_OPSET, find
from ccvnn.exchange.onnx.values import DTYPES, is_sizes, type_name
from ccvnn.trace.context import MAX_OPERATIONS

MAX_DEPTH = 32  # of graphs and function calls inside one another
_CLASSICAL, NEWEST_CLASSICAL_OPSET = "ai.onnx.ml", 5
_RANDOM = ("Bernoulli",)  # its function body would be refused under another name
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "stash_type", "precision")


def parse(source: Any) -> onnx.ModelProto:
    """Return the model in a file or in bytes. `onnx` keeps external data to the file's folder."""
    if isinstance(source, onnx.ModelProto):
        return source
    if not isinstance(source, str | bytes | os.PathLike):
        raise TypeError(f"expected a path, bytes or a ModelProto, not a {type(source).__name__}")
    what = "the data" if isinstance(source, bytes) else repr(os.fspath(source))
    try:
        if isinstance(source, bytes):
            model = onnx.load_model_from_string(source)
        else:
            model = onnx.load(source, "protobuf")
    except DecodeError as error:
        raise ValueError(f"{what} is not an ONNX model, or is damaged or cut short") from error
    except (onnx.checker.ValidationError, ValueError) as error:
        raise ValueError(f"cannot read the external data of {what}: {error}") from error
    if not model.graph.output:
        raise ValueError(f"{what} is not an ONNX model: it has no graph with outputs")
    return model


class Context(NamedTuple):
    """What the nodes of one graph or function body are read against."""

    opsets: Mapping[str, int]
    bound: Mapping[str, AttributeProto]  # the attributes of the enclosing function's call
    depth: int = 0


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    """Return the version of each domain that a model or a function imports."""
    return {_domain(each.domain): each.version for each in owner.opset_import}


class Reader:
    """Reads graphs. What it cannot support it notes, so that one error can list it all."""

    def __init__(self, functions: Iterable[onnx.FunctionProto] = ()) -> None:
        self._functions = {(_domain(f.domain), f.name, f.overload): f for f in functions}
        self._operators: set[str] = set()
        self._types: dict[str, set[str]] = {}
        self._count = 0

    def finish(self) -> None:
        """Raise if anything was unsupported."""
        lists = [f"operators: {', '.join(sorted(self._operators))}"] if self._operators else []
        for kind, users in sorted(self._types.items()):
            lists.append(f"the type {kind}, in {', '.join(sorted(users)[:5])}")
        if lists:
            raise NotImplementedError("the model has what is not supported: " + "; ".join(lists))

    def note_type(self, code: int, user: str) -> bool:
        """Say whether an element type is supported."""
        if code not in DTYPES:
            self._types.setdefault(type_name(code), set()).add(user)
        return code in DTYPES

    def graph(self, graph: onnx.GraphProto, context: Context, outer: Iterable[str] = ()) -> Block:
        """Return a graph, which may use the `outer` names."""
        if graph.sparse_initializer:
            self._types.setdefault("sparse tensor", set()).add("the initializers")
        constants = {x.name: self._tensor(x, f"the tensor {x.name!r}") for x in graph.initializer}
        inputs = tuple(x.name for x in graph.input if x.name not in constants)
        defined = {*outer, *inputs, *constants, *(x.values.name for x in graph.sparse_initializer)}
        steps = self._steps(graph.node, context, defined)
        outputs = tuple(x.name for x in graph.output)
        if missing := [name for name in outputs if name not in defined]:
            raise ValueError(f"the model is damaged: nothing computes the output {missing[0]!r}")
        return Block(inputs, constants, steps, outputs)

    def call(
        self, function: onnx.FunctionProto, bound: Mapping[str, Any], context: Context
    ) -> Block:
        """Return a function's body, for the attributes of one call."""
        defaults = {each.name: each for each in function.attribute_proto}
        opsets = {**context.opsets, **opsets_of(function)}
        inner = Context(opsets, {**defaults, **bound}, context.depth)
        steps = self._steps(function.node, inner, set(function.input))
        return Block(tuple(function.input), {}, steps, tuple(function.output))

    def _steps(
        self, nodes: Sequence[onnx.NodeProto], context: Context, defined: set[str]
    ) -> tuple[Step, ...]:
        self._count += len(nodes) + 1
        if context.depth > MAX_DEPTH or self._count > MAX_OPERATIONS:
            raise ValueError(
                f"the model has over {MAX_OPERATIONS:,} nodes, or graphs and functions that are "
                f"nested over {MAX_DEPTH} deep"
            )
        steps, context = [], context._replace(depth=context.depth + 1)
        for node in nodes:
            if missing := [name for name in node.input if name and name not in defined]:
                raise ValueError(
                    f"the model is damaged: {node.op_type} reads {missing[0]!r}, which nothing "
                    "before it computes"
                )
            steps.append(self._step(node, context, defined))
            defined.update(node.output)
        return tuple(steps)

    def _step(self, node: onnx.NodeProto, context: Context, defined: set[str]) -> Step:
        domain = _domain(node.domain)
        kind = f"{domain}.{node.op_type}" if domain else node.op_type
        given = {
            each.name: context.bound[each.ref_attr_name] if each.ref_attr_name else each
            for each in node.attribute
            if not each.ref_attr_name or each.ref_attr_name in context.bound
        }
        opset = context.opsets.get(domain, 0)
        step = Step(kind, node.name, opset, tuple(node.input), tuple(node.output), {}, None)
        if function := self._functions.get((domain, node.op_type, node.overload)):
            return step._replace(expand=self.call(function, given, context))

        values = {name: self._attribute(x, kind, context, defined) for name, x in given.items()}
        schema = self._schema(node.op_type, domain, opset)
        if schema is None:
            return step
        _check(step, schema, given)
        if operator := find(kind, opset):
            if "outputs" in operator.signature.parameters:
                values["outputs"] = len(np.trim_zeros([bool(name) for name in node.output], "b"))
            try:
                operator.signature.bind(*node.input, **values)
            except TypeError:
                self._operators.add(f"{kind} with {' and '.join(given)}")
            return step._replace(attributes=values)

        defaults = {
            k: v.default_value for k, v in schema.attributes.items() if v.default_value.type
        }
        if schema.has_context_dependent_function and kind not in _RANDOM:
            return step._replace(expand=Expansion(node, defaults | given, opset))
        if not schema.has_function:
            self._operators.add(kind)
            return step
        version = _nearest(schema.function_opset_versions, opset)
        body = onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
        inner = context._replace(opsets={"": version})
        return step._replace(expand=self.call(body, defaults | given, inner))

    def _schema(self, kind: str, domain: str, opset: int) -> Any:
        """Return an operator's definition, if that is one which we follow."""
        if domain == _CLASSICAL and defs.has(kind, opset, domain):
            schema = defs.get_schema(kind, opset, domain)
            if schema.since_version <= NEWEST_CLASSICAL_OPSET:
                return schema
        if domain or not defs.has(kind):
            self._operators.add(f"{domain}.{kind}" if domain else kind)
            return None
        if not defs.has(kind, opset):
            self._operators.add(f"{kind} (opset {opset} has none)")
            return None
        schema = defs.get_schema(kind, opset)
        is_old = defs.get_schema(kind, max(opset, OLDEST_OPSET)).since_version > opset
        if is_old and (kind, schema.since_version) != ("Scan", 9):  # it lacks only negative axes
            self._operators.add(f"{kind} (as it was before opset {OLDEST_OPSET})")
        elif opset > defs.onnx_opset_version():
            self._operators.add(f"{kind} (opset {opset} is newer than the onnx package)")
        elif schema.since_version > NEWEST_OPSET:
            self._operators.add(f"{kind} (as it is after opset {NEWEST_OPSET})")
        else:
            return schema
        return None

    def _attribute(self, x: AttributeProto, kind: str, context: Context, defined: set[str]) -> Any:
        match x.type:
            case AttributeProto.GRAPH:
                return self.graph(x.g, context, defined)
            case AttributeProto.TENSOR:
                return self._tensor(x.t, kind)
            case AttributeProto.STRING:
                return x.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [each.decode(errors="replace") for each in x.strings]
            case AttributeProto.INT if x.i and x.name in _TYPE_ATTRIBUTES:
                self.note_type(x.i, kind)
        return helper.get_attribute_value(x)

    def _tensor(self, tensor: onnx.TensorProto, user: str) -> Any:
        if tensor.data_location == tensor.EXTERNAL:
            raise ValueError(
                f"the data of {user} is in another file, so load the model by its path"
            )
        if not self.note_type(tensor.data_type, user):
            return None
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError(f"it has the shape {list(tensor.dims)}")
            return numpy_helper.to_array(tensor)
        except ValueError as error:
            raise ValueError(f"the model is damaged: cannot read {user}: {error}") from None


def _check(step: Step, schema: Any, given: Mapping[str, AttributeProto]) -> None:
    """Hold a node to its definition. ONNX's checker also refuses models that runtimes take."""
    known = schema.attributes
    faults = [f"lacks the attribute {k}" for k, v in known.items() if v.required and k not in given]
    faults += [
        f"cannot have such an attribute {name}"
        for name, x in given.items()
        if name not in known or x.type != known[name].type
    ]
    if not schema.min_input <= len(step.inputs) <= schema.max_input:
        faults.append(f"cannot have {len(step.inputs)} inputs")
    faults += [
        f"lacks the input {formal.name}"
        for name, formal in zip(step.inputs, schema.inputs, strict=False)
        if not name and formal.option != formal.option.Optional
    ]
    if not schema.min_output <= len(step.outputs) <= schema.max_output:
        faults.append(f"cannot have {len(step.outputs)} outputs")
    if faults:
        raise ValueError(f"the model is damaged: {step} {faults[0]} in opset {step.opset}")


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((v for v in versions if v <= opset), default=min(versions))


class Expansion:
    """A node whose function body ONNX writes once it has the types of the inputs."""

    def __init__(
        self, node: onnx.NodeProto, bound: Mapping[str, AttributeProto], opset: int
    ) -> None:
        self._node = helper.make_node(node.op_type, node.input, node.output)
        for name, attribute in bound.items():
            self._node.attribute.append(attribute)
            self._node.attribute[-1].name = name
        self._opset = opset

    def __call__(self, inputs: Sequence[Any]) -> Block:
        schema: Any = defs.get_schema(self._node.op_type, self._opset)
        version = _nearest(schema.context_dependent_function_opset_versions, self._opset)
        types = [_type_of(x).SerializeToString() for x in inputs]
        try:
            text = schema.get_context_dependent_function_with_opset_version(
                version, self._node.SerializeToString(), types
            )
        except onnx.shape_inference.InferenceError as error:
            raise ValueError(str(error)) from None
        if not text:
            raise ValueError("ONNX has no definition of it for these inputs and attributes")
        reader, bound = Reader(), {x.name: x for x in self._node.attribute}
        body = reader.call(onnx.FunctionProto.FromString(text), bound, Context({"": version}, {}))
        reader.finish()
        return body


def _type_of(x: Any) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    if isinstance(x, list):
        code = _type_of(x[0]).tensor_type.elem_type if x else onnx.TensorProto.FLOAT
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(code, None))
    code = helper.np_dtype_to_tensor_dtype(np.dtype(np.int64) if is_sizes(x) else x.dtype)
    return helper.make_tensor_type_proto(code, [n if isinstance(n, int) else None for n in x.shape])
