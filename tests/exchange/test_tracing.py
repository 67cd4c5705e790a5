import numpy as np
import pytest

from ccvnn import Spec, nn
from ccvnn.exchange.tracing import trace_on_specs

ROWS = Spec((None, 4), "float32")


def shapes(nodes):
    return [str(x.spec) for x in nodes]


def test_a_model_gives_its_weights_by_id():
    model = nn.Sequential([nn.Dense(3), nn.BatchNorm(), nn.Dropout(0.5)]).build(
        np.ones((2, 4), "f")
    )
    for function in (model, lambda x: 2 * model(x)):
        traced = trace_on_specs(function, [ROWS])
        assert traced.weights.keys() == (model.parameters() | model.states()).keys()
        assert [x.shape for x in traced.graph.inputs[1:]] == [
            x.shape for x in traced.weights.values()
        ]
        assert shapes(traced.graph.outputs) == ["float32[n, 3]"]


def test_free_axes_agree_only_where_they_must():
    traced = trace_on_specs(lambda x, y, z: (x + y) @ z.T, [ROWS] * 3)
    assert shapes(traced.graph.outputs) == ["float32[n, n3]"]
    assert traced.least == {"n": 0, "n3": 0}
    traced = trace_on_specs(lambda z, x, y: (x + y) @ z.T, [ROWS] * 3)
    assert shapes(traced.graph.outputs) == ["float32[n2, n]"]
    traced = trace_on_specs(np.linalg.inv, [Spec((None, None, None), "float32")])
    assert shapes(traced.graph.outputs) == ["float32[n, n2, n2]"]


def test_what_cannot_be_written_is_refused():
    with pytest.raises(ValueError, match="no parameters yet"):
        trace_on_specs(nn.Dense(3), [ROWS])
    norm = nn.BatchNorm().build(np.ones((2, 4), "f"))
    with pytest.raises(ValueError, match="test mode"):
        trace_on_specs(lambda x: norm(x, training=True), [ROWS])
    with pytest.raises(TypeError, match="a list with a Spec for each"):
        trace_on_specs(np.sin, ROWS)
    with pytest.raises(ValueError, match="a size, None or a name"):
        trace_on_specs(np.sin, [Spec((-1, 4), "float32")])
