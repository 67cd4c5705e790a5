"""ONNX's own node tests: each passes under jit, or is refused by name."""

import re
import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

import ccvnn


def as_values(x):
    if isinstance(x, list | tuple):
        return [as_values(each) for each in x]
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x


def agree(actual, expected, case):
    if isinstance(expected, list):
        pairs = zip(actual, expected, strict=True)
        return len(actual) == len(expected) and all(agree(a, e, case) for a, e in pairs)
    if expected is None:
        return actual is None
    expected = np.asarray(expected)
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    return np.allclose(actual, expected, case.rtol, case.atol, equal_nan=True)


def evaluator_passes(case):
    names = [x.name for x in case.model.graph.input]
    ((inputs, expected),) = as_values(case.data_sets)
    results = ReferenceEvaluator(case.model).run(None, dict(zip(names, inputs, strict=True)))
    return agree(results, expected, case)


def verdict(case):
    try:
        model = ccvnn.jit(ccvnn.onnx.load(case.model))
        right = all(agree(model(*x), y, case) for x, y in as_values(case.data_sets))
    except NotImplementedError as error:
        names = set(re.findall(r"\w+", onnx.printer.to_text(case.model.graph)))
        names &= {schema.name for schema in SCHEMAS} | TYPES
        return (
            "refused" if names & set(re.findall(r"\w+", str(error))) else "refused without a name"
        )
    return "passed" if right else "wrong" if evaluator_passes(case) else "left out"


SCHEMAS = onnx.defs.get_all_schemas()
TYPES = {name.lower() for name, _ in onnx.TensorProto.DataType.items()} - {"float", "bool", "int64"}


@pytest.mark.slow
def test_node_tests():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # ONNX works out the expected values here
        cases = collect_testcases(None)
    verdicts = {case.name: verdict(case) for case in cases}
    assert not {k: v for k, v in verdicts.items() if v not in ("passed", "refused", "left out")}
    print(counts := Counter(verdicts.values()))
    assert counts["passed"] >= 1_000
