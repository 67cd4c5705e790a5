import copy
import gc
import pickle

import numpy as np
import pytest

import ccvnn
from ccvnn import nn, optim

X = np.random.default_rng(0).standard_normal((6, 3))
CLONES = [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]


def count(model):
    return sum(array.size for array in model.parameters().values())


def tied():
    dense, x = nn.Dense(3), nn.Input()
    inner = nn.Sequential([nn.Tanh(), dense], name="inner")
    return nn.Model(x, inner(dense(x))).build(X, rng=0)


class Residual(nn.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.unused = nn.Dense(9)
        self.parts = {"dense": [nn.Dense(3)], "norm": nn.BatchNorm()}
        self.drop = nn.Dropout(0.5)

    def forward(self, x):
        h = self.parts["norm"](self.parts["dense"][0](x))
        return x + self.drop(self.parts["norm"](h))


def test_a_shared_layer_stays_tied(tmp_path):
    model = tied()
    model.save(tmp_path / "tied")
    loaded = model.copy().build(X)
    loaded.load(tmp_path / "tied")
    for each in (loaded, *(clone(model) for clone in CLONES), model):
        np.testing.assert_array_equal(each(X), model(X))
        each.fit(X, X, epochs=2, rng=0)
        assert count(each) == 12
        w, b = each.parameters().values()
        np.testing.assert_allclose(each(X), np.tanh(X @ w.T + b) @ w.T + b)
    assert len(ccvnn.load(tmp_path / "tied")) == 2


@pytest.mark.parametrize("clone", CLONES)
def test_models_pickled_together_still_share(clone):
    dense = nn.Dense(2)
    a, b = nn.Sequential([dense]).build(X), nn.Sequential([nn.Tanh(), dense])
    a(X)
    a2, b2, dense2 = clone((a, b, dense))
    assert a2.layers[0] is b2.layers[1] is dense2 is not dense
    np.testing.assert_array_equal(b2(X), b(X))


def test_depth_and_length_do_not_recurse():
    nested = nn.Dense(3)
    for _ in range(3000):
        nested = nn.Sequential([nested])
    x = h = nn.Input()
    for _ in range(3000):
        h = nn.Tanh()(h) + x
    for model in (nested, nn.Model(x, h)):
        model.build(X)
        for twin in (model.copy().build(X), *(clone(model) for clone in CLONES)):
            assert list(twin.parameters()) == list(model.parameters())
    w, b = nested.parameters().values()
    np.testing.assert_allclose(CLONES[1](nested)(X), X @ w.T + b)


def test_building_is_not_bound_by_the_trace_limit(monkeypatch):
    monkeypatch.setattr("ccvnn.trace.context.MAX_OPERATIONS", 50)
    assert count(nn.Sequential([nn.Dense(3) for _ in range(100)]).build(X)) == 1200


def test_numpy_on_nodes():
    def f(a, b):
        left, right = np.split(np.concatenate([a, b * 2], axis=1), 2, axis=1)
        h = np.where(left > 0, left, -right).reshape(-1, 3, 1)[..., 0]
        return (h.T @ np.exp(b)).sum(axis=0) + np.arange(3), ccvnn.ops.gelu(h, approximate=True)

    inputs = nn.Input(), nn.Input()
    model = nn.Model(inputs, f(*inputs))
    for each in (model, model.copy(), CLONES[1](model)):
        for actual, expected in zip(each(X, X + 1), f(X, X + 1), strict=True):
            np.testing.assert_allclose(actual, expected)


def test_several_outputs_pass_together_or_singly():
    x, y = nn.Input(), nn.Input()
    both = nn.Model(x, [x + 1, x * 2])(y)
    first, second = both
    total, difference, last = nn.Model(y, [nn.Add()(both), first - second, both[-1]])(X)
    np.testing.assert_allclose([total, difference, last], [3 * X + 1, 1 - X, 2 * X])


def test_an_output_that_feeds_another_adds_gradients():
    x = nn.Input()
    h = x * 2
    _ = h + 5  # leads to no output
    model = nn.Model(x, [h, h * 3])
    np.testing.assert_array_equal(ccvnn.grad(lambda x: sum(map(np.sum, model(x))))(X), 8)


def test_writing_to_an_input_stays_inside_the_layer():
    def bump(x):
        x += 1
        return x

    x = nn.Input()
    h = x * 1
    np.testing.assert_allclose(nn.Model(x, h + nn.Command(bump)(h))(X), 2 * X + 1)


def test_replicated():
    class Indexed(nn.Layer):
        def forward(self, a, b, replica):
            return a - b + replica

    model = nn.Replicated(nn.Sequential([Indexed(), nn.Dense(2)]), 2).copy()
    first, second = model(X, 0 * X, 3 * X, X)
    w, b = model.parameters().values()
    np.testing.assert_allclose([first, second], [X @ w.T + b, (2 * X + 1) @ w.T + b])
    with pytest.raises(TypeError, match="3 inputs cannot be dealt evenly"):
        model(X, X, X)
    with pytest.raises(ValueError, match="nested"):
        nn.Replicated(nn.Sequential([model]), 2)


def test_dynamic_builds_once_anywhere():
    seen = []

    def builder(x):
        seen.append(str(x))
        node = nn.Input()
        return nn.Model(node, nn.Dense(x.shape[1] + 1)(node) + nn.Parameter((1,))())

    model = nn.Sequential([nn.Dense(4), nn.Dynamic(builder, name="d", trainable=False)])
    assert model(X).shape == (6, 5)
    assert model(X[:2]).shape == (2, 5)
    assert seen == ["float64[6, 4]"]
    assert list(model.parameters(trainable=True)) == ["t-0-0", "t-0-1"]
    assert model.copy().layers[1].layers == ()
    assert copy.deepcopy(model).built


def test_command_slots():
    def step(x, absent, gain, calls):
        assert absent is None
        calls += 1
        return x * gain, None, -x

    slots = [nn.IN, None, nn.Trainable(3, lambda rng, shape: np.full(shape, 2)), nn.State(0.0)]
    layer = nn.Command(step, slots, outputs=[0])
    model = nn.Sequential([layer, layer])
    np.testing.assert_array_equal(model(X), 4 * X)
    model(X)
    assert model.states() == {"r-0-0": 4}
    assert len(nn.Command(step, slots)(X)) == 2


@pytest.mark.parametrize("late", [False, True])
def test_parameter_references(late):
    x, dense = nn.Input(), nn.Dense(3, bias=False)
    y = dense(x) + (x @ dense.param(0)) if late else dense(x) @ dense.param(select="weight")
    model = nn.Model(x, y).copy().build(X)
    assert not dense.built
    (w,) = model.parameters().values()

    def plain(w):
        return np.sum(np.sin(X @ w.T + X @ w if late else X @ w.T @ w))

    gradients = ccvnn.grad(lambda p: np.sum(np.sin(model.apply(p, X))))(model.parameters())
    np.testing.assert_allclose(gradients["t-0-0"], ccvnn.grad(plain)(w))


def test_notify_reaches_each_application_in_order():
    heard = []

    def hook(layer, tag, payload):
        heard.append((layer.name, tag, payload))

    a, b = nn.Tanh(name="a").on_notify(hook), nn.Tanh(name="b").on_notify(hook)
    model = nn.Sequential([a, nn.Dynamic(lambda _: b), a], name="root").on_notify(hook)
    model.notify(1, "x")
    model.build(X).notify(2)
    model.copy().build(X).notify(3)
    expected = [(n, 1, "x") for n in ("root", "a", "a")]
    assert heard == expected + [(n, 2, None) for n in ("root", "a", "b", "a")]


def test_a_users_layer_names_trains_and_copies_the_layers_it_calls():
    model = Residual(name="res").build(X, rng=0)
    assert list(model.parameters()) == [f"t-res-0-{i}-{k}" for i in (0, 1) for k in (0, 1)]
    assert list(model.states()) == [f"r-res-0-{i}-{k}" for i in (1, 2) for k in (0, 1)]
    before = copy.deepcopy(model)
    twin = model.copy()
    assert not twin.built
    np.testing.assert_array_equal(twin.build(X, rng=0)(X), model(X))
    twin.fit(X, X, epochs=3)
    np.testing.assert_array_equal(model(X), before(X))
    assert not np.array_equal(twin.parameters()["t-res-0-0-0"], model.parameters()["t-res-0-0-0"])
    assert all(np.any(array) for array in twin.states().values())
    assert not np.array_equal(model(X, training=True), model(X, training=True))

    model.parts["dense"] = [nn.Dense(3, bias=False)]
    assert not model.built
    assert len(model.build(X).parameters()) == 3


def test_trainability_can_change_between_steps():
    base = nn.Sequential([nn.Dense(3), nn.BatchNorm()], trainable=False)
    model = nn.Sequential([base, nn.Dense(1)]).build(X, rng=0)
    trainer = nn.Trainer(model, lambda x: np.mean(model(x, training=True) ** 2), optim.Adam(0.1))
    weight, mean = base.parameters()["t-0-0"], base.states()["r-1-0"]
    first = weight.copy()
    trainer.step(X)
    np.testing.assert_array_equal(weight, first)
    assert not mean.any()
    base.trainable = True
    trainer.step(X)
    np.testing.assert_allclose(abs(weight - first), 0.1, rtol=1e-4)  # as in any first step of Adam
    assert model.copy(trainable=False).build(X).parameters(trainable=False).keys() == {
        "t-2-0",
        "t-2-1",
    }


def test_a_model_composes_with_transforms():
    model = tied()
    w, b = model.parameters().values()
    slope = ccvnn.jit(ccvnn.grad(lambda x: np.sum(model(x))))
    for _ in range(2):
        np.testing.assert_allclose(slope(X), (w.sum(0) / np.cosh(X @ w.T + b) ** 2) @ w)
        w *= 0.5
    np.testing.assert_allclose(ccvnn.vmap(model)(X), model(X))
    ensemble = {key: np.stack([array, 0 * array]) for key, array in model.parameters().items()}
    np.testing.assert_allclose(ccvnn.vmap(model.apply, (0, None))(ensemble, X), [model(X), 0 * X])


def test_a_failed_build_leaves_nothing():
    x = nn.Input()
    model = nn.Model(x, nn.Dense(3)(x) + x)
    with pytest.raises(ValueError, match="broadcast"):
        model.build(np.ones((2, 5)))
    assert model(X).shape == X.shape


def test_choosing_parameters():
    model = nn.Sequential([nn.Dense(2, name="a"), nn.Dense(2, bias=False), nn.Dense(1)]).build(X)
    assert list(model.parameters("t-a-*")) == ["t-a-0-0", "t-a-0-1"]
    assert list(model.parameters(select="bias")) == ["t-a-0-1", "t-1-1"]
    assert list(model.parameters(lambda key: "a" not in key, select="weight")) == ["t-0-0", "t-1-0"]


def test_many_references_do_not_each_walk_through_their_owner(monkeypatch):
    walk, walks = nn.naming.entries, []
    monkeypatch.setattr(nn.naming, "entries", lambda root: walks.append(root) or walk(root))
    x, stack = nn.Input(), nn.Sequential([nn.Dense(3, bias=False) for _ in range(20)])
    h, data = stack(x), np.ones((1, 3))
    for i in range(20):
        h = h @ stack.param(i)
    result = nn.Model(x, h).build(data, rng=0)(data)
    assert len(walks) < 5
    expected = np.linalg.multi_dot([stack(data), *stack.parameters().values()])
    np.testing.assert_allclose(result, expected)


@pytest.mark.parametrize("job", ["copy", "build"])
def test_the_collector_waits_for_work_on_a_whole_model(job):
    model = nn.Sequential([nn.Dense(1) for _ in range(3000)])
    before = gc.get_stats()[0]["collections"]
    model.copy() if job == "copy" else model.build(np.ones((1, 1)))
    assert gc.get_stats()[0]["collections"] - before <= 2
    assert gc.isenabled()
