"""Small ONNX models written as text, and ONNX Runtime to check them against."""

import numpy as np
import onnx
import onnxruntime

import ccvnn
from tests.checks import assert_same


def parse(graph, opset=21, **weights):
    """Return the model for the text of a graph, which may be followed by functions."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> model '
    model = onnx.parser.parse_model(header + graph)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in weights.items())
    return model


def runtime(model):
    """Return a function that runs a model, or the one in a file, in ONNX Runtime."""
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


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)
