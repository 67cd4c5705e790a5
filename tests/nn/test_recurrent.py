import copy
import pickle

import numpy as np
import pytest
from scipy.special import expit

import ccvnn
from ccvnn import nn, optim

X = np.random.default_rng(0).normal(size=(5, 7, 3))
KINDS = [nn.GRU, nn.LSTM]


def gru(x, w, u, bias, h):
    """PyTorch's formulas, as are those below."""
    i_r, i_z, i_n = np.split(x @ w.T + bias[0], 3, 1)
    h_r, h_z, h_n = np.split(h @ u.T + bias[1], 3, 1)
    r, z = expit(i_r + h_r), expit(i_z + h_z)
    return [(1 - z) * np.tanh(i_n + r * h_n) + z * h]


def lstm(x, w, u, bias, h, c):
    i, f, g, o = np.split(x @ w.T + h @ u.T + bias, 4, 1)
    c = expit(f) * c + expit(i) * np.tanh(g)
    return [expit(o) * np.tanh(c), c]


def unrolled(kind, parameters, x, *states):
    weight, bias = parameters
    outputs = []
    for t in range(x.shape[1]):
        cell = gru if kind is nn.GRU else lstm
        states = cell(x[:, t], weight[:, :3], weight[:, 3:], bias, *states)
        outputs.append(states[0])
    return np.stack(outputs, 1), *states


def built(kind, **options):
    layer, rng = kind(4, **options).build(X), np.random.default_rng(1)
    for parameter in layer.parameters().values():
        parameter[...] = rng.normal(size=parameter.shape)
    return layer, rng.normal(size=(1 + (kind is nn.LSTM), 5, 4))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("backwards", [False, True])
def test_values_and_gradients(kind, backwards):
    layer, states = built(kind, return_sequences=True, return_state=True, go_backwards=backwards)

    def plain(parameters, x, *states):
        return unrolled(kind, parameters.values(), x[:, ::-1] if backwards else x, *states)

    arguments = layer.parameters(), X, *states
    expected = plain(*arguments)
    for found, wanted in zip(layer(X, *states), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-11)
    ours, theirs = (ccvnn.vjp(f, *arguments)[1](expected) for f in (layer.apply, plain))
    pairs = zip([*ours[0].values(), *ours[1:]], [*theirs[0].values(), *theirs[1:]], strict=True)
    for found, wanted in pairs:
        np.testing.assert_allclose(found, wanted, rtol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_shapes_and_defaults(kind):
    layer, states = built(kind)
    expected = unrolled(kind, layer.parameters().values(), X, *0 * states)[1]
    np.testing.assert_allclose(layer(X), expected)
    np.testing.assert_allclose(layer(X[0]), expected[0])
    np.testing.assert_allclose(ccvnn.vmap(layer)(X), expected)
    np.testing.assert_allclose(layer(np.stack([X, X]))[1], expected)
    np.testing.assert_array_equal(layer(X[:, :0], *states), states[0])
    bare = kind(4, bias=False)
    assert bare(np.ones((2, 3, 3), np.uint8)).dtype == np.float32
    assert not bare(np.zeros((2, 3, 3), np.float32)).any()
    assert len(bare.parameters()) == 1
    with pytest.raises(ValueError, match="built for sequences of 3 features"):
        layer(X[..., :2])
    with pytest.raises(ValueError, match=r"first states of shapes \[\(5, 4\)"):
        layer(X, *states[:, :2])


@pytest.mark.parametrize("kind", KINDS)
def test_an_encoder_and_a_decoder_are_saved_and_copied(kind, tmp_path):
    x = nn.Input()
    _, *states = kind(4, return_state=True)(x)
    model = nn.Model(x, kind(4, return_sequences=True)(x, *states))
    expected = model(X)
    model.save(tmp_path / "model.ckpt")
    twin = model.copy().build(X)
    twin.load(tmp_path / "model.ckpt")
    for other in (twin, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(other(X), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_it_learns_to_remember(kind):
    x = np.random.default_rng(0).standard_normal((256, 6, 1), np.float32)
    model = nn.Sequential([kind(8), nn.Dense(1)])
    history = model.fit(x, x[:, 0], loss="mse", optimizer=optim.Adam(0.02), epochs=60, rng=0)
    assert history["loss"][-1] < 0.02


@pytest.mark.parametrize("kind", KINDS)
def test_any_batch_size_and_length_in_a_bundle(kind, tmp_path):
    layer, _ = built(kind, return_sequences=True, go_backwards=True)
    ccvnn.export(tmp_path / "b", {"run": (layer, [ccvnn.Spec((None, None, 3), "float64")])})
    run = ccvnn.Bundle(tmp_path / "b")["run"]
    for x in (X, X[:1, :2]):
        np.testing.assert_allclose(run(x), layer(x))
