"""Writing a function or a model to an ONNX file."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper

from ccvnn.compiler.control import finalize
from ccvnn.exchange import columns
from ccvnn.exchange.atomic import in_place_of
from ccvnn.exchange.onnx.translations import Writer
from ccvnn.exchange.tracing import Traced, trace_on_specs
from ccvnn.graph import Dim, Node
from ccvnn.store import suffixes

OPSET, IR_VERSION = 18, 8  # the first with bitwise operators and a scatter by maximum
MAX_BYTES = 2**31 - 2**24  # of weights: a protocol buffer holds 2 GB, nodes included


def save(
    path: str | os.PathLike[str],
    fn: Callable[..., Any],
    specs: Sequence[Any],
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> None:
    """Write a function, or a model in test mode, as an ONNX file, all or nothing.

    Parameters
    ----------
    path : str or path
    fn : callable
    specs : list
        A `ccvnn.Spec` or an example for each argument. An axis that is None, or a name, is free.
    input_names, output_names : sequence of str, optional
        One for each array, in order. By default "input_0", "output_0" and so on.

    Raises
    ------
    NotImplementedError
        Lists every operation that ONNX cannot express, each with a line that uses it.
    """
    suffixes.check(Path(path), suffixes.ONNX)
    model = _model(trace_on_specs(fn, specs), input_names, output_names)
    with in_place_of(Path(path)) as draft:
        draft.write_bytes(model.SerializeToString())


def _names(given: Sequence[str] | None, stem: str, count: int) -> list[str]:
    if given is None:
        return [f"{stem}_{i}" for i in range(count)]
    if (
        isinstance(given, str)
        or len(given) != count
        or not all(x and type(x) is str for x in given)
    ):
        raise ValueError(f"{stem}_names must be a list of {count} names, not {given!r}")
    return list(given)


def _model(traced: Traced, input_names: Any, output_names: Any) -> onnx.ModelProto:
    graph, weights = finalize(traced.graph), traced.weights
    inputs = _names(input_names, "input", len(graph.inputs) - len(weights))
    outputs = _names(output_names, "output", len(graph.outputs))
    if not outputs:
        raise ValueError("the function returns no arrays")
    w = Writer()
    w.taken = {*inputs, *outputs, *weights}
    if len(w.taken) < len(graph.inputs) + len(outputs):
        raise ValueError("the names of the inputs, the outputs and the parameters must all differ")

    w.names |= zip(graph.inputs, [*inputs, *weights], strict=True)
    for x in graph.inputs:
        _find_lengths(w, x, traced.least)
    values = w.translate(graph.outputs)
    if w.refused:
        lines = [
            f"\n  {kind}" + (f", at {line}" if line else "") for kind, line in w.refused.items()
        ]
        raise NotImplementedError("ONNX cannot express these operations:" + "".join(lines))

    if w.bytes + sum(x.nbytes for x in weights.values()) > MAX_BYTES:
        raise ValueError("an ONNX file holds 2 GB of weights, and these are more. Export a bundle")
    result = w.graph(
        zip(inputs, [x.spec for x in graph.inputs], strict=False),
        zip(outputs, values, [x.spec for x in graph.outputs], strict=True),
    )
    result.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        result, ir_version=IR_VERSION, opset_imports=opsets, producer_name="ccvnn"
    )
    if traced.columns:
        helper.set_model_props(
            model, {columns.ONNX_KEY: json.dumps(columns.encode(traced.columns))}
        )
    return model


def _find_lengths(w: Writer, x: Node, least: dict[str, int]) -> None:
    """Read the free lengths that an input is the first to have."""
    for axis, n in enumerate(x.shape):
        if isinstance(n, Dim) and (name := n.expression()) not in w.lengths:
            w.lengths[name] = w("Shape", x, start=axis, end=axis + 1)
            if least[name]:  # make a shorter axis an index out of range
                short = w("Squeeze", w("Less", w.lengths[name], [least[name]]))
                index = w("Cast", short, to=onnx.TensorProto.INT64)
                shape = w("Gather", w("Unsqueeze", w("Shape", x), [0]), index)
                w.names[x] = w("Reshape", x, shape, allowzero=1)
