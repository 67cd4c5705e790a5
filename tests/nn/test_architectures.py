"""A file holds one model under each name, and loads only into that model."""

import contextlib
import copy
import json
import sqlite3

import numpy as np
import pytest

import ccvnn
from ccvnn import nn, optim
from ccvnn.nn import architecture

X = np.random.default_rng(0).standard_normal((8, 4))


def stack(depth, activation=nn.Tanh):
    layers = [each for _ in range(depth) for each in (nn.Dense(4), activation())]
    return nn.Sequential(layers[:-1]).build(X)


@pytest.mark.parametrize("name", [None, "net"])
def test_a_save_replaces_all_of_a_models_rows(name, tmp_path):
    path, mine = tmp_path / "file", {"t-2024-11": X, "t-values": X, "training/x": X}
    ccvnn.save(path, mine)
    stack(3).save(path, "other")
    stack(3).save(path, name)
    (short := stack(2)).save(path, name)
    with pytest.raises(ValueError, match=r"t-2-0\]? is missing"):
        stack(3).load(path, name)
    (twin := stack(2)).load(path, name)
    np.testing.assert_array_equal(twin(X), short(X))
    assert stack(3).load(path, "other") == []
    assert ccvnn.load(path).keys() > mine.keys()


def named(*names):
    return nn.Sequential([nn.Dense(4, name=name) for name in names]).build(X)


def part(name, depth=1):
    return nn.Sequential([stack(depth)], name=name).build(X)


def assert_loads(model, path):
    (twin := model.copy().build(X)).load(path)
    np.testing.assert_array_equal(twin(X), model(X))


@pytest.mark.parametrize("is_described", [True, False])
def test_models_with_other_names_share_a_file(is_described, tmp_path):
    path, models = tmp_path / "file", [part("enc", 2), part("dec"), part("fold-1"), part("fold-2")]
    for model in models:
        model.save(path) if is_described else ccvnn.save(path, model.parameters())
    for model in models:
        assert_loads(model, path)
    models[0:1] = part("enc"), named("a", "b"), named("c"), stack(2), part("7")
    for model in models[:5] * 2:
        model.save(path)
    for model in [*models, nn.Sequential(models[:2])]:
        assert_loads(model, path)
    with pytest.raises(ValueError, match="t-enc-0-1-0 is missing"):
        part("enc", 2).load(path)


def test_a_part_is_saved_into_its_models_file(tmp_path):
    path, trunk, dec = tmp_path / "file", named("a", "b"), part("dec")
    whole = nn.Sequential([trunk, dec])
    whole.fit(X, X, callbacks=nn.Checkpoint(path))
    for each in (trunk, dec, part("other")):
        each.save(path)
        assert_loads(each, path), assert_loads(whole, path)
    assert whole.fit(X, X, epochs=2, resume=path).epochs == 2
    whole.save(path)
    assert_loads(dec, path)
    dec.fit(X, X), dec.save(path)
    assert_loads(whole, path)


@pytest.mark.parametrize("is_described", [True, False])
def test_leftover_named_layers_are_kept_but_not_mixed_in(is_described, tmp_path):
    path, deep = tmp_path / "file", named("a", "b", "c")
    deep.save(path) if is_described else ccvnn.save(path, deep.parameters())
    with pytest.raises(ValueError, match="t-c-0-0 has no place"):
        named("a", "b").load(path)
    (short := named("a", "b")).save(path)
    with pytest.raises(ValueError, match="t-c-0-0 is left over"):
        named("a", "b", "c").load(path)
    assert_loads(short, path), assert_loads(deep.layers[2], path)


def test_a_run_does_not_outlive_its_model(tmp_path):
    path = tmp_path / "run"
    ccvnn.save(path, {"training/x": X})
    stack(3).fit(X, X, callbacks=[nn.Checkpoint(path), nn.EarlyStopping()])
    with pytest.raises(ValueError, match="t-2-0 has no place"):
        stack(2).fit(X, X, resume=path)
    (model := stack(2)).fit(X, X, optimizer=optim.SGD(), callbacks=nn.Checkpoint(path))
    assert not [row for row in ccvnn.load(path) if "t-2-" in row or "Adam" in row]
    model.save(path), stack(1).save(path, "other")
    assert stack(2).fit(X, X, optimizer=optim.SGD(), epochs=2, resume=path).epochs == 2
    stack(2).save(path)
    with pytest.raises(ValueError, match="no training to resume"):
        stack(2).fit(X, X, optimizer=optim.SGD(), resume=path)
    assert "training/x" in ccvnn.load(path)


def test_a_deeper_model_is_refused_unless_allowed(tmp_path):
    path, deep, model = tmp_path / "file", stack(3), stack(2)
    deep.save(path)
    ccvnn.save(bare := tmp_path / "as ccv writes it", ccvnn.load(path))
    before = model(X)
    ways = [(model.load, path), (model.load, bare), (model.copy_from, deep.parameters())]
    ways += [(model.copy_from, deep), (model.share_from, deep)]
    for take, source in ways:
        with pytest.raises(ValueError, match=r"(?s)t-2-0 has no place.*allow_different=True"):
            take(source)
    np.testing.assert_array_equal(model(X), before)
    for take, source in ways:
        assert take(source, allow_different=True) == []
        np.testing.assert_array_equal(model(X), nn.Sequential(deep.layers[:3])(X))


def branches(join, names=(None, None)):
    x, f, g = nn.Input(), nn.Dense(4, name=names[0]), nn.Dense(4, name=names[1])
    return nn.Model(x, join(f, g, x)).build(X)


class Pair(nn.Layer):
    def __init__(self, join):
        super().__init__()
        self._join, self.f, self.g = join, nn.Dense(4), nn.Dense(4)

    def forward(self, x):
        return self._join(self.f, self.g, x)


TERMS = {
    "activations": (lambda f, x: np.tanh(f(x)), lambda g, x: np.sin(g(x))),
    "factors": (lambda f, x: 2 * f(x), lambda g, x: 3 * g(x)),
    "slices": (lambda f, x: f(x[:, :2]), lambda g, x: g(x[:, 2:])),
    "slopes": (lambda f, x: nn.LeakyReLU(0.1)(f(x)), lambda g, x: nn.LeakyReLU(0.2)(g(x))),
    "commands": (
        lambda f, x: nn.Command(lambda h: h**2)(f(x)),
        lambda g, x: nn.Command(lambda h: h**3)(g(x)),
    ),
}


def orders(a, b):
    return lambda f, g, x: a(f, x) + b(g, x), lambda f, g, x: b(g, x) + a(f, x)


@pytest.mark.parametrize("terms", TERMS.values(), ids=TERMS)
def test_swapped_terms_do_not_swap_their_weights(terms, tmp_path):
    one, other = orders(*terms)
    for make in (branches, lambda join: Pair(join).build(X))[: 1 + (terms != TERMS["commands"])]:
        make(one).save(tmp_path / "file")
        assert make(one).load(tmp_path / "file") == []
        with pytest.raises(ValueError, match="each other's tensors"):
            make(other).load(tmp_path / "file", allow_missing=True)


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ((lambda f, x: f(x),) * 2, (None, None)),
        *[(TERMS["slices"], n) for n in ("fg", ["f", None])],
    ],
)
def test_a_swap_that_does_no_harm_gives_the_old_predictions(terms, names, tmp_path):
    saved, model = (branches(join, names) for join in orders(*terms))
    saved.save(tmp_path / "file")
    model.load(tmp_path / "file")
    np.testing.assert_array_equal(model(X), saved(X))


def test_other_layers_are_refused_but_not_other_ways_to_write_them(tmp_path):
    (saved := stack(2)).save(path := tmp_path / "file")
    with pytest.raises(ValueError, match="of other kinds"):
        stack(2, nn.ReLU).load(path)
    with pytest.raises(ValueError, match="connected in another way"):
        branches(lambda f, g, x: g(np.tanh(f(x)) + x)).load(path)
    model = branches(lambda f, g, x: nn.Softmax()(g(nn.Dropout(0.5)(np.tanh(f(x))))))
    model.load(path)
    np.testing.assert_allclose(model(X), ccvnn.ops.softmax(saved(X)))


def test_outlines_are_those_that_released_files_hold():
    x, norm = nn.Input(), nn.BatchNorm()
    stem = nn.Sequential([nn.Conv1D(4, 1), nn.GELU(), nn.MaxPool1D(2), nn.GRU(4)], name="stem")
    h = stem(x[..., None])
    model = nn.Model(x, [norm(h) * np.sin(norm(x)), Pair(orders(*TERMS["factors"])[0])(h)])
    marks = architecture.describe(model.build(X))
    assert {path: each.outline for path, each in marks.items() if each.outline} == {
        "": "179c61d80a19b2b7",
        "stem-0-": "aa4c40820e1a1fa2",
    }


def test_behaviours_are_those_that_released_files_hold():
    model = branches(lambda f, g, x: g(nn.LayerNorm()(nn.LeakyReLU()(3 * f(x[:, :2])))), "fg")
    assert architecture.describe(model)[""].behaviour == "d9daf3a30fc4d510"


def between(layer):
    return lambda f, g, x: g(layer(f(x)))


UNLIKE = {
    "activations": (between(nn.Tanh()), between(nn.ReLU())),
    "slopes": (between(nn.LeakyReLU(0.5)), between(nn.LeakyReLU(0.1))),
    "flags": (between(nn.GELU()), between(nn.GELU(approximate=True))),
    "eps": (between(nn.LayerNorm(eps=1e-5)), between(nn.LayerNorm(eps=0.1))),
    "constants": (between(lambda h: np.sin(30 * h)), between(lambda h: np.sin(10 * h))),
    "slices": (between(lambda h: h[:, :2]), between(lambda h: h[:, 2:])),
    "order": (lambda f, g, x: g(np.tanh(f(x))), lambda f, g, x: np.tanh(g(f(x)))),
    "parts": tuple(between(nn.Sequential([x], name="p")) for x in (nn.Sigmoid(), nn.Softmax())),
}


@pytest.mark.parametrize("names", ["fg", (None, None)])
@pytest.mark.parametrize("joins", UNLIKE.values(), ids=UNLIKE)
def test_other_stateless_layers_and_settings_are_refused(joins, names, tmp_path):
    saved, model = (branches(join, names) for join in joins)
    saved.save(path := tmp_path / "file")
    assert_loads(saved, path)
    for take, source in [(model.load, path), (model.copy_from, saved)]:
        with pytest.raises(ValueError, match="allow_different=True"):
            take(source)
        assert take(source, allow_different=True) == []


def test_what_only_training_sees_may_change(tmp_path):
    nn.Sequential([nn.BatchNorm(), nn.Dense(4)], name="net").build(X).save(tmp_path / "file")
    layers = [nn.BatchNorm(momentum=0.5), nn.Dropout(0.1), nn.Dense(4, trainable=False)]
    assert nn.Sequential([*layers, nn.Softmax()], name="net").build(X).load(tmp_path / "file") == []


def test_a_description_without_ids_or_behaviours_still_serves(tmp_path):
    (model := stack(2)).save(path := tmp_path / "file")
    wiring = {"": architecture.describe(model)[""][:3]}
    text = json.dumps({"wiring": wiring, "applications": 4, "columns": [[0, "input", 0, ["a"]]]})
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE ccvnn_models SET description = ?", [text])
    for _ in range(2):
        assert_loads(model, path)
        with pytest.raises(ValueError, match="of other kinds"):
            stack(2, nn.ReLU).load(path)
        part("other").save(path)


def saved_loss(model, path):
    (twin := copy.deepcopy(model)).load(path)
    return twin.evaluate(X, X)


@pytest.mark.parametrize("way", ["the same callback", "a new one", "loaded", "resumed"])
def test_the_best_model_is_kept_until_a_better_one_comes(way, tmp_path):
    path, last, model = tmp_path / "best", tmp_path / "last", stack(1)

    def fit(rate, epochs, callback=None, **options):
        callbacks = [callback or nn.Checkpoint(path, best_only=True), nn.Checkpoint(last, every=99)]
        options |= {"optimizer": optim.SGD(rate), "epochs": epochs, "validation_data": (X, X)}
        return model.fit(X, X, callbacks=callbacks, **options)["val_loss"]

    callback = nn.Checkpoint(path, best_only=True)
    best = min(fit(0.3, 15, callback))
    if way == "loaded":
        (model := stack(1)).load(path)
    model.parameters()["t-0-0"][...] += 1
    worse = fit(0.1, 2, callback if way == "the same callback" else None)
    if way == "resumed":
        model = stack(1)
        worse = fit(0.1, 4, resume=last)
    assert saved_loss(model, path) == best < min(worse)
    better = min(fit(0.5, 35))
    assert saved_loss(model, path) == better < best
    model = stack(1)  # whose file it is not, as in the next fold
    assert fit(0, 1) == [saved_loss(model, path)]


def fit_with(callback, model, rate, target, as_batches=False):
    validation = [(X, target)] if as_batches else (X, target)
    options = {"optimizer": optim.SGD(rate), "epochs": 9, "validation_data": validation}
    return model.fit(X, target, callbacks=callback, rng=0, **options)["val_loss"]


@pytest.mark.parametrize("as_batches", [False, True])
def test_one_checkpoint_keeps_the_best_of_restarts(as_batches, tmp_path):
    callback, best = nn.Checkpoint(path := tmp_path / "best", best_only=True), np.inf
    for rate in (0.1, 0, 0.001, 0.5, 0):
        best = min(best, *fit_with(callback, stack(1).copy(), rate, X, as_batches))
        assert saved_loss(stack(1), path) == best
    fit_with(callback, stack(2), 0, 1 * X, as_batches)
    assert saved_loss(stack(1), path) == best


def test_the_next_fold_starts_the_file_afresh(tmp_path):
    callback = nn.Checkpoint(path := tmp_path / "best", best_only=True)
    fit_with(callback, stack(1), 0.5, X)
    fit_with(callback, model := stack(1), 0, 9 * X)
    assert saved_loss(model, path) == model.evaluate(X, X)


@pytest.mark.parametrize(("monitor", "as_batches"), [(None, False), (None, True), ("loss", False)])
def test_the_best_model_is_scored_again_on_new_data(monitor, as_batches, tmp_path):
    callback = nn.Checkpoint(path := tmp_path / "best", best_only=True, monitor=monitor)
    old = fit_with(callback, model := stack(1), 0.5, X, as_batches)
    harder = fit_with(callback, model, 0.1, 50 * X, as_batches)
    (twin := stack(1)).load(path)
    assert twin.evaluate(X, 50 * X) == harder[-1] > max(old)
    model.parameters()["t-0-0"][...] = 0
    easier = fit_with(callback, model, 0, twin(X) / 1.8, as_batches)
    assert model.evaluate(X, twin(X) / 1.8) == easier[0] < harder[-1]
    assert saved_loss(model, path) == twin.evaluate(X, X)


@pytest.mark.parametrize("monitor", [None, "loss"])
@pytest.mark.parametrize("way", ["save", "save and load", "copy_from", "share_from"])
def test_the_best_model_outlasts_plain_saves_and_copies(way, monitor, tmp_path):
    path, model = tmp_path / "best", stack(1)
    fit_with(nn.Checkpoint(path, best_only=True, monitor=monitor), model, 0.5, X)
    if way.startswith("save"):
        model.parameters()["t-0-0"][...] += 0.01
        model.save(path)
    if way == "save and load":
        (model := stack(1)).load(path)
    elif way != "save":
        source, model = model, stack(1)
        getattr(model, way)(source)
    best = saved_loss(model, path)
    model.parameters()["t-0-0"][...] += 1
    fit_with(nn.Checkpoint(path, best_only=True, monitor=monitor), model, 0, X)
    assert saved_loss(model, path) == best
