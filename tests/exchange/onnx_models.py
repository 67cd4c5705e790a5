"""Small ONNX models written as text, and ONNX Runtime to check them against."""

import numpy as np
import onnx
import pytest

import ccvnn
from ccvnn.trace.tree import flatten
from tests.checks import assert_same


def parse(graph, opset=21, **weights):
    """Return the model for the text of a graph, which may be followed by functions."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> model '
    model = onnx.parser.parse_model(header + graph)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in weights.items())
    return model


def runtime(model):
    """Return a function that runs a model, or the one in a file, in ONNX Runtime."""
    onnxruntime = pytest.importorskip("onnxruntime")  # its wheels come late for a new Python
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options)
    names = [x.name for x in session.get_inputs()]
    return lambda *xs: session.run(None, dict(zip(names, map(np.asarray, xs), strict=True)))


def check_loaded(model, *inputs):
    """Our model agrees with ONNX Runtime. Return it."""
    loaded = ccvnn.onnx.load(model)
    assert_same(loaded(*inputs), runtime(model)(*inputs))
    return loaded


def one_node(kind, x, *weights, outputs=1, opset=21, **attributes):
    """Return a model of one node, whose inputs after the first are stored in it."""
    helper = onnx.helper
    stored = {f"w{i}": np.asarray(w) for i, w in enumerate(weights) if w is not None}
    names = ["x", *(f"w{i}" * (w is not None) for i, w in enumerate(weights))]
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(kind, names, results, **attributes)],
        kind,
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [onnx.numpy_helper.from_array(w, name) for name, w in stored.items()],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def check_saved(path, function, specs, *examples, again=True):
    """Return the kinds of operator in the file. With `again`, it also loads back."""
    ccvnn.onnx.save(path, function, specs)
    onnx.checker.check_model(path, full_check=True)
    runners = [runtime(path), ccvnn.onnx.load(path)][: 1 + again]
    for arguments in examples:
        expected = ccvnn.jit(function)(*arguments)
        for run in runners:
            assert_same(run(*flatten(arguments)[0]), expected, slack=3)
    return {node.op_type for node in onnx.load(path).graph.node}


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)
