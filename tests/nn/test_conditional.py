import pickle

import numpy as np
import pytest

import ccvnn
from ccvnn import nn, optim

X = np.array([[4.0, 1.0], [-3.0, 2.0], [9.0, 16.0]])


def rooted():
    layer = nn.Conditional(nn.Sequential([nn.Command(np.sqrt), nn.Dense(1)]), nn.Dense(1))
    return layer.build(np.True_, X, rng=0)


def test_one_condition():
    layer = rooted()
    np.testing.assert_array_equal(layer(True, X), layer.if_true(X))
    np.testing.assert_array_equal(layer(False, X), layer.if_false(X))
    gradients = ccvnn.grad(lambda p, c: layer.apply(p, c, X).sum())(layer.parameters(), np.False_)
    assert [g.tolist() for g in gradients.values()] == [[[0, 0]], [0], [[10, 19]], [3]]


def test_a_condition_for_each_row():
    layer, chosen = rooted(), X[:, :1] > 0
    np.testing.assert_allclose(
        layer(chosen, X), np.where(chosen, layer.if_true(X), layer.if_false(X))
    )
    gradients = ccvnn.grad(lambda p: layer.apply(p, chosen, X).sum())(layer.parameters())
    assert [g.tolist() for g in gradients.values()] == [[[5, 5]], [2], [[-3, 2]], [1]]


def test_only_the_chosen_model_updates_its_state():
    layer = nn.Conditional(nn.BatchNorm(), nn.Sequential([nn.BatchNorm(), nn.Dropout(0.5)]))
    layer.build(np.True_, X)
    layer(False, X, training=True)
    assert not next(iter(layer.if_true.states().values())).any()
    assert next(iter(layer.if_false.states().values())).all()


def test_in_a_model(tmp_path):
    x = nn.Input()
    model = nn.Model(x, nn.Conditional(nn.Dense(1), nn.Dense(1))(x[:, 0] > 0, x))
    points = np.linspace(-1, 1, 64)[:, None]
    model.fit(points, abs(points), loss="mse", optimizer=optim.Adam(0.05), epochs=150, rng=0)
    model.save(tmp_path / "model.ckpt")
    twin = model.copy().build(points)
    twin.load(tmp_path / "model.ckpt")
    for each in (model, twin, pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(each.predict(points), abs(points), atol=0.01)


def test_errors():
    with pytest.raises(TypeError, match="two layers"):
        nn.Conditional(np.sqrt, nn.Tanh())
    with pytest.raises(ValueError, match="one for each row"):
        rooted()(X > 0, X)
    with pytest.raises(ValueError, match=r"float64\[3, 2\]"):
        nn.Conditional(nn.Dense(1), nn.Dense(2))(True, X)
