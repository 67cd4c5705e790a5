"""A model that was fitted on a data frame knows its columns, wherever it goes."""

import copy

import numpy as np
import pandas as pd
import pytest

import ccvnn
from ccvnn import nn

X = np.random.default_rng(0).standard_normal((9, 3))
FRAME = pd.DataFrame(X, columns=["mass", 7, "é"])
REORDERED = FRAME[FRAME.columns[::-1]]
SPECS = [ccvnn.Spec((None, 3), "float64")]


def network():
    return nn.Sequential([nn.Dense(4), nn.Tanh(), nn.Dense(3)])


class Holder(nn.Layer):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner((2 * x + 2) / 2 - 1)


def loaded(model, path, twin=None):
    model.save(path, "m")
    (twin := (twin or model.copy()).build(X)).load(path, "m")
    return twin


def taken(method):
    def take(model, path):
        getattr(twin := network().build(X), method)(model)
        return twin

    return take


def wired(model, path):
    x = nn.Input()
    return nn.Model(x, model(x + 0))


def bundled(model, path):
    ccvnn.export(path, {"f": (model, SPECS)})
    return ccvnn.Bundle(path)["f"]


def through_onnx(model, path):
    pytest.importorskip("onnx")
    ccvnn.onnx.save(path, model, SPECS)
    return ccvnn.onnx.load(path)


def rows_of(x):
    return [row for _, row in pd.DataFrame(x).iterrows()]


WAYS = {
    "load": loaded,
    "load, with dropout": lambda m, path: loaded(
        m, path, nn.Sequential([nn.Dropout(0.1), network()])
    ),
    "load a wrapper": lambda m, path: loaded(Holder(m).build(X), path),
    "copy_from": taken("copy_from"),
    "share_from": taken("share_from"),
    "deepcopy": lambda m, path: copy.deepcopy(m),
    "apply": lambda m, path: lambda x: m.apply({}, x),
    "Sequential": lambda m, path: nn.Sequential([m]).predict,
    "its layers": lambda m, path: nn.Sequential(m.layers),
    "captured": lambda m, path: lambda x: ccvnn.jit(lambda: Holder(m)(x))(),
    "jit": lambda m, path: ccvnn.jit(m),
    "jit of predict": lambda m, path: ccvnn.jit(m.predict),
    "jit of a bundle": lambda m, path: ccvnn.jit(bundled(m, path)),
    "Conditional": lambda m, path: lambda x: nn.Conditional(m, m)(X[:, 0] > 0, x),
    "vmap": lambda m, path: ccvnn.vmap(m),
    "vmap of a function": lambda m, path: ccvnn.vmap(lambda row: Holder(m)(row[None])),
    "bundle of vmap": lambda m, path: bundled(ccvnn.vmap(m), path),
    "scan": lambda m, path: lambda x: ccvnn.scan(lambda c, row: (c, m(row)), 0.0, x)[1],
    "Series": lambda m, path: lambda x: [m(row) for row in rows_of(x)],
    "Series, wrapped": lambda m, path: lambda x: list(map(Holder(m).predict, rows_of(x))),
    "Model": wired,
    "Layer": lambda m, path: Holder(m),
    "bundle": bundled,
    "bundle of a function": lambda m, path: bundled(lambda x: m(1 * x), path),
    "bundle of a bundle": lambda m, path: bundled(bundled(m, path), path),
    "ONNX": through_onnx,
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_the_columns_go_with_the_model(way, tmp_path):
    (model := network()).fit(FRAME, X)
    other = way(model, tmp_path / "file")
    for given in (FRAME, X):
        np.testing.assert_allclose(np.squeeze(other(given)), model(X))
    for wrong in (REORDERED, FRAME.rename(columns={7: 8})):
        with pytest.raises(ValueError, match=r"columns were \['mass', '7', 'é'\] at first"):
            other(wrong)


def test_a_traced_series_cannot_hide_its_order():
    (model := network()).fit(FRAME, X)
    with pytest.raises(ValueError, match="cannot see the order"):
        ccvnn.jit(model)(REORDERED.iloc[0])
    np.testing.assert_allclose(ccvnn.jit(model)(pd.Series(X[0])), model(X[0]))
    np.testing.assert_allclose(ccvnn.vmap(lambda row: model(row[::-1]))(REORDERED), model(X))


def test_a_wrapper_checks_its_very_first_call():
    (model := network()).fit(FRAME, X)
    with pytest.raises(ValueError, match="input columns were"):
        Holder(model)(REORDERED)


def test_a_bundle_checks_frames_inside_containers(tmp_path):
    (model := network()).fit(FRAME, X)
    ccvnn.export(tmp_path / "f", {"f": (lambda d: d["k"] * model(d["x"]), [{"k": 1.0, "x": X}])})
    entry = ccvnn.Bundle(tmp_path / "f")["f"]
    np.testing.assert_allclose(entry({"k": 1.0, "x": FRAME}), model(X))
    with pytest.raises(ValueError, match="input columns were"):
        entry({"x": REORDERED, "k": 1.0})


def test_fitting_and_scoring_a_wrapper():
    (model := network()).fit(FRAME, X)
    wrapper = nn.Sequential([model, nn.Dense(3)])
    for use in (wrapper.fit, wrapper.evaluate):
        with pytest.raises(ValueError, match="input columns were"):
            use(REORDERED, X)
    renamed = FRAME.set_axis(list("abc"), axis=1)
    wrapper.fit(renamed, X)
    np.testing.assert_array_equal(wrapper(renamed), wrapper(X))
    np.testing.assert_array_equal(model(FRAME), model(X))


def test_a_wrapper_that_rearranges_the_columns_is_not_held_to_them():
    (model := network()).fit(FRAME, X)
    wrapper = nn.Sequential([nn.Command(lambda x: x[:, ::-1]), model])
    np.testing.assert_allclose(wrapper(REORDERED), model(X))


def test_resuming_needs_the_same_columns(tmp_path):
    path = tmp_path / "run"
    network().fit(FRAME, FRAME, callbacks=nn.Checkpoint(path))
    for data in ((REORDERED, FRAME), (FRAME, REORDERED)):
        with pytest.raises(ValueError, match="columns were"):
            network().fit(*data, epochs=2, resume=path)
    for epochs in (1, 2):
        (model := network()).fit(X, X, epochs=epochs, resume=path)
        with pytest.raises(ValueError, match="columns were"):
            model.predict(REORDERED)
