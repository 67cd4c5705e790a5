"""Which layers run in training mode, and whose states move."""

import copy

import numpy as np
import pytest

import ccvnn
from ccvnn import nn, optim

X = 5 + np.random.default_rng(0).standard_normal((16, 3))
Y = X[:, :1]


class Centre(nn.Layer):
    def initialize(self, rng, x):
        return {"mean": nn.State(np.zeros(x.shape[-1]))}

    def forward(self, x, mean, training):
        if training:
            mean[...] = x.mean(0)
        return x - mean


class Holder(nn.Layer):
    def __init__(self, inner, **options):
        super().__init__(**options)
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


def network():
    return nn.Sequential([nn.Dense(4), nn.BatchNorm(), nn.Dropout(0.5), nn.Dense(1)]).build(
        X, rng=0
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda model, x: model(x),
        lambda model, x: model.apply({}, x),
        lambda model, x: ccvnn.jit(model)(x),
        lambda model, x: nn.Sequential(model.layers)(x),
        lambda model, x: model.layers[3](model.layers[2](model.layers[1](model.layers[0](x)))),
    ],
)
def test_a_trainer_runs_its_models_in_training_mode(call):
    def trained(call):
        model = network()
        trainer = nn.Trainer(model, lambda: nn.losses.mse(call(model, X), Y), optim.SGD())
        return [trainer.step() for _ in range(3)], model.parameters(), model.states()

    np.testing.assert_equal(trained(call), trained(lambda model, x: model(x, training=True)))


def test_test_mode_in_a_trainer():
    student, teacher, head = network(), network(), nn.Dense(1)
    whole = nn.Sequential([teacher.layers[0], teacher.layers[1], head]).build(X)

    def loss(x):
        outputs = student(x, training=False), teacher(x)
        return np.mean(whole(x)) + np.mean(outputs[0]), outputs

    expected = teacher(X), copy.deepcopy(teacher.states())
    _, outputs = nn.Trainer([student, head], loss, optim.SGD(), has_aux=True).step(X)
    np.testing.assert_allclose(outputs, [expected[0]] * 2)
    nn.LBFGS(student, lambda x: nn.losses.mse(student(x), Y)).minimize(X, iterations=2)
    np.testing.assert_equal([teacher.states(), student.states()], [expected[1]] * 2)


def test_a_dropout_that_is_not_listed_is_not_skipped():
    net, dropout = nn.Dense(1), nn.Dropout(0.5)
    trainer = nn.Trainer(net, lambda x: (np.mean(net(x)), dropout(x)), optim.SGD(), has_aux=True)
    assert 0.2 < np.mean(trainer.step(X)[1] == 0) < 0.8


@pytest.mark.parametrize("norm", [nn.BatchNorm, Centre])
@pytest.mark.parametrize("wrap", [lambda layer: nn.Sequential([layer]), Holder])
def test_a_frozen_trunk_does_not_change(norm, wrap):
    trunk = wrap(nn.Sequential([nn.Dense(4), inner := norm()]))
    model, optimizer = nn.Sequential([trunk, head := nn.Dense(1)]), optim.SGD(0)
    model.fit(X, Y, optimizer=optimizer)
    trunk.trainable, before = False, trunk(X)
    history = model.fit(9 * X, Y, optimizer=optimizer)
    assert history["loss"][0] == pytest.approx(model.evaluate(9 * X, Y))
    nn.Trainer(model, lambda x: np.mean(head(inner(x, training=True))), optim.SGD()).step(before)
    trunk(9 * X, training=True)
    np.testing.assert_array_equal(trunk(X), before)
    inner.trainable = True
    model.fit(9 * X, Y, optimizer=optimizer)
    assert not np.allclose(trunk(X), before)


def test_batch_norm_refuses_to_train_on_one_value():
    model = nn.Sequential([nn.BatchNorm(), nn.Dense(1)]).build(X[:1])
    with pytest.raises(ValueError, match="one value for each channel"):
        nn.Trainer(model, lambda x: np.mean(model(x)), optim.SGD()).step(X[:1])
    np.testing.assert_equal(list(model.states().values()), [np.zeros(3), np.ones(3)])
    assert model(X[None], training=True).shape == (1, 16, 1)


@pytest.mark.parametrize("part", ["nodes", "containers"])
def test_a_part_keeps_its_own_statistics_of_a_shared_batch_norm(part):
    norm, a, b = nn.BatchNorm(0), nn.Input(), nn.Input()
    if part == "nodes":
        tower = nn.Sequential([norm])
        outputs = [tower(a), tower(b)]
        parts = [nn.Model(a, outputs[0]), nn.Model(b, outputs[1])]
    else:
        parts = [nn.Sequential([norm]), Holder(norm)]
        outputs = [parts[0](a), parts[1](b)]
    whole = nn.Model([a, b], outputs)
    whole(X, 9 * X, training=True)
    for first, second in (parts, copy.deepcopy(parts)):
        np.testing.assert_allclose([first(X), second(9 * X)], whole(X, 9 * X))
        np.testing.assert_allclose(second.states()["r-0-0"], 9 * X.mean(0))
    swapped = nn.Model([a, b], [parts[1](b), parts[0](a)])
    np.testing.assert_allclose(swapped(X, 9 * X)[::-1], whole(X, 9 * X))
