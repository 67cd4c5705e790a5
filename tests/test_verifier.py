"""The verifier refuses what no pass should make. Files that hold such nodes are in `exchange`."""

import numpy as np
import pytest

from ccvnn import primitives as p
from ccvnn.graph import Graph, Spec, rebuild, updated
from ccvnn.primitives.verifier import verify


def given(*shape, dtype=float):
    return p.placeholder(Spec(shape, np.dtype(dtype)))


def loop_that_grows(x):
    loop = p.OpenLoop(3)
    loop.new.append(p.broadcast(loop.carry(x), (2, 3)))
    return loop.close().carried[0]


def branch_with_mixed_dtypes(x):
    since = p.placeholder(x.spec).serial
    return p.branch(p.constant(True), [[x], [p.add(x, p.cast(x, "float32"))]], since)[0]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: x + given(3), "no input of its graph"),
        (lambda x: p.add(x, p.constant(1)), r"cannot take float64\[3\], int64\[\]"),
        (lambda x: p.sin(x).on((p.reshape(x, (3, 1)),)), r"its inputs make it float64\[3, 1\]"),
        (lambda x: p.crop(x, (p.Span(2, 1, 2),)), "not a slice of an axis of size 3"),
        (lambda x: p.gather(x, x, 0), "<gather.*cannot take"),
        (lambda x: p.solve(x, x).inputs[0], "outputs must be arrays"),
        (loop_that_grows, "<loop.*do not fit"),
        (branch_with_mixed_dtypes, "<switch"),
    ],
)
def test_an_unsound_graph_is_refused(build, message):
    x = given(3)
    with pytest.raises(ValueError, match=message):
        verify(Graph((x,), (build(x),)))


def test_a_rule_may_replace_all_the_results_of_a_node():
    a = given(2, 2)
    sign, size = p.slogdet.results([a])
    one, two = p.constant(1.0), p.constant(2.0)

    def rule(node, inputs):
        return [one, two] if node.op is p.slogdet else updated(node, inputs)

    product, same = rebuild([sign * size, a], rule)
    assert (product.inputs, same) == ((one, two), a)
