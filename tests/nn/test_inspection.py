import numpy as np

from ccvnn import nn
from tests.nn.test_containers import Residual


def network(name="stem"):
    x, shared = nn.Input((3,)), nn.Dense(3, trainable=False)
    h = nn.Sequential([shared, nn.BatchNorm()], name=name)(x)
    return nn.Model(x, [h + shared(x).after(h)])


def test_summary():
    model = network()
    assert model.summary().splitlines() == [
        "Layer                Output         Parameters",
        "----------------------------------------------",
        "Input                float32[1, 3]",
        "Model                float32[1, 3]",
        "  Sequential 'stem'  float32[1, 3]",
        "    Dense            float32[1, 3]          12  frozen",
        "    BatchNorm        float32[1, 3]           6",
        "  Dense              float32[1, 3]              shared, frozen",
        "  add                float32[1, 3]",
        "----------------------------------------------",
        "18 parameters (6 trainable), 6 numbers of state",
    ]
    assert not model.built
    assert "float64[7, 3]" in model.build(np.ones((7, 3))).summary()


def test_drawing():
    source = network('a"} \\N &lt;').draw().source
    edges = [line for line in source.splitlines() if "->" in line]
    expected = ["n0 -> n3", "n3 -> n4", "n0 -> n5", "n4 -> n5 [style=dashed]"]
    assert edges == [*expected, "n4 -> n6", "n5 -> n6"]
    assert r"""label="Sequential 'a\"} \\\\N &amp;lt;'" """.strip() in source


def test_summary_lists_what_a_users_layer_calls():
    lines = Residual().summary(np.ones((2, 3))).splitlines()
    assert [line.replace("float64[2, 3]", "").split() for line in lines[3:-2]] == [
        ["Residual"],
        ["Dense", "12"],
        ["BatchNorm", "6"],
        ["BatchNorm", "shared"],
        ["Dropout"],
    ]
