import copy
import itertools
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ccvnn import nn, optim

RNG = np.random.default_rng(0)
X = RNG.standard_normal((37, 3))
Y = X @ [1.0, -2.0, 0.5] + 1


def fitted(*data, **options):
    model = nn.Dense(1)
    history = model.fit(*data, **{"optimizer": optim.SGD(0.1), "epochs": 3, "rng": 0} | options)
    return np.concatenate([*map(np.ravel, model.parameters().values()), history["loss"]])


def test_it_learns_and_reports():
    model = nn.Dense(1)
    options = {"metrics": ["mae"], "validation_data": (X[:5], Y[:5]), "epochs": 40, "rng": 0}
    history = model.fit(X, Y, optimizer=optim.SGD(0.1), batch_size=8, **options)
    assert list(history) == ["loss", "mae", "val_loss", "val_mae"]
    assert {len(values) for values in history.values()} == {40}
    np.testing.assert_allclose(model.predict(X)[:, 0], Y, atol=1e-6)
    np.testing.assert_allclose(model.predict(X.tolist(), batch_size=5), model.predict(X))
    last = {"loss": history["val_loss"][-1], "mae": history["val_mae"][-1]}
    assert model.evaluate(X[:5], Y[:5], metrics=["mae"]) == last


def test_a_short_last_batch_is_weighed_by_its_rows():
    x, y, model = np.zeros((3, 1)), np.array([1.0, 1, 2]), nn.Dense(1)
    assert model.evaluate(x, y, batch_size=2) == 2
    assert model.evaluate([(x[:2], y[:2]), (x[2:], y[2:])]) == 2
    assert model.fit(x, y, batch_size=2, optimizer=optim.SGD(0))["loss"] == [2]
    model.fit(x, y, batch_size=2, optimizer=optim.SGD(0.5), shuffle=False)
    assert model.parameters()["t-0-1"] == 2  # each step lands on its batch's target


def test_each_row_is_seen_once_an_epoch(monkeypatch):
    monkeypatch.setattr("ccvnn.nn.training.batches.GATHERED_BYTES", 300)
    history = nn.Dense(1).fit(0 * X, Y, optimizer=optim.SGD(0), epochs=2, batch_size=4)
    np.testing.assert_allclose(history["loss"], np.mean(Y**2))


def test_all_kinds_of_data_agree(tmp_path):
    np.save(tmp_path / "x.npy", X.astype(">f8"))
    frame = pd.DataFrame(X, columns=["unit", "b", "c"])
    for x, y in [
        (np.load(tmp_path / "x.npy", mmap_mode="r"), Y[:, None]),
        (frame, pd.Series(Y)),
        (frame.astype({"b": "Float64"}), Y.tolist()),
        (np.asfortranarray(X), Y),
    ]:
        np.testing.assert_allclose(fitted(x, y), fitted(X, Y))
    batches = [(X[:32], Y[:32]), (X[32:], Y[32:])]
    for x in (batches, lambda: iter(batches)):
        # The arrays' short last batch is padded, which can change the order of a sum.
        np.testing.assert_allclose(fitted(x), fitted(X, Y, shuffle=False), rtol=1e-12)
    np.testing.assert_array_equal(fitted(iter(batches), epochs=1), fitted(batches, epochs=1))


def test_a_mistake_does_not_leave_the_model_built_wrongly():
    model = nn.Dense(1)
    with pytest.raises(ValueError, match="needs an axis of its own"):
        model.fit(X[:, 0], Y)
    assert model.fit(X[:, :1], Y).epochs == 1


def test_a_frame_must_keep_its_columns():
    frame, model = pd.DataFrame(X, columns=list("abc")), nn.Dense(1)
    model.fit(frame, Y)
    np.testing.assert_array_equal(model.predict(frame), model.predict(X))
    with pytest.raises(ValueError, match="input columns were"):
        model.predict(frame[list("cba")])
    with pytest.raises(ValueError, match="only numbers"):
        model.predict(frame.assign(a="text"))


@pytest.mark.parametrize(
    "use",
    [
        lambda model, good, bad: model.fit(good, X, validation_data=(bad, X)),
        lambda model, good, bad: model.fit(good, X, validation_data=[(bad, X)]),
        lambda model, good, bad: model.fit(X, good, validation_data=(X, bad)),
        lambda model, good, bad: model.fit([(good, X), (bad, X)]),
        lambda model, good, bad: (model.fit([(good, X)]), model.predict(bad)),
        lambda model, good, bad: (model.fit(good, X), model(bad)),
        lambda model, good, bad: (model.fit(good, X), model.evaluate([(bad, X)])),
        lambda model, good, bad: (model.fit(X, good), model.evaluate(X, bad)),
    ],
)
def test_reordered_columns_are_refused_everywhere(use):
    frame = pd.DataFrame(X, columns=list("abc"))
    use(nn.Dense(3), frame, frame)
    with pytest.raises(ValueError, match=r"\['a', 'b', 'c'\] at first, but are now \['c'"):
        use(nn.Dense(3), frame, frame[list("cba")])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation_data": 0.2}, "validation_data is"),
        ({"validation_data": X}, "validation_data is"),
        ({"epochs": 1e2}, "epochs .* whole"),
        ({"batch_size": 37 / 2}, "batch_size .* whole"),
        ({"sample_weight": {0: 1, 1: 2}}, "not a dict"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nn.Dense(1).fit(X, Y, **options)


@pytest.mark.parametrize("loss", ["mse", lambda out, y: (out[:, 0] - y) ** 2])
def test_sample_weights_act_as_repeats(loss):
    repeats = np.arange(37) % 3
    repeated = fitted(X.repeat(repeats, 0), Y.repeat(repeats), batch_size=99)
    weighted = fitted(X, Y, sample_weight=repeats, batch_size=99, loss=loss)
    np.testing.assert_allclose(weighted, repeated)
    score = nn.Dense(1).evaluate(0 * X, Y, sample_weight=repeats, batch_size=1, loss=loss)
    assert score == pytest.approx(np.average(Y**2, weights=repeats))


def test_a_list_of_inputs_is_not_stacked_for_a_model_built_on_several():
    model = nn.Sequential([nn.Add(), nn.Dense(1)]).build(X, X)
    np.testing.assert_array_equal(model.predict([X, 2 * X]), model(X, 2 * X), strict=True)


def test_several_inputs_and_outputs():
    a, b = nn.Input(), nn.Input()
    model = nn.Model([a, b], [nn.Dense(1)(a), nn.Dense(3)(a + b)])
    history = model.fit([X, X], (Y, X), loss=["mse", "mae"], metrics=["mse", "mae"], epochs=2)
    np.testing.assert_allclose(history["loss"], np.add(history["mse_0"], history["mae_1"]))
    assert [y.shape for y in model.predict((X, X), batch_size=9)] == [(37, 1), (37, 3)]


def test_divergence_leaves_the_last_finite_parameters():
    model = nn.Sequential([nn.Dense(1), nn.Dense(1)])
    with pytest.raises(FloatingPointError, match="not finite"):
        model.fit(X, Y, optimizer=optim.SGD(10), epochs=99, rng=0)
    assert all(np.isfinite(array).all() for array in model.parameters().values())


class SignDescent(optim.Optimizer):
    def rule(self, rate, step, weight, gradient):
        return [weight - rate * gradient / abs(gradient)]


@pytest.mark.parametrize(
    "optimizer",
    [
        optim.Adam(schedule=lambda step: step**-0.5),
        optim.SGD(groups={"t-0-1": optim.SGD(schedule=lambda step: np.sqrt(1 - step / 3))}),
        optim.SGD(1e300),
        optim.SGD(10, weight_decay=1),
        optim.AdamW(10, weight_decay=1),
        optim.LAMB(10),
        SignDescent(10),
    ],
)
def test_parameters_stay_finite_when_the_update_and_not_the_loss_diverges(optimizer):
    model = nn.Sequential([nn.Dense(1, dtype="float32"), nn.Tanh()])
    with pytest.raises(FloatingPointError, match="not finite"):
        model.build(X, rng=0).fit(X, Y, optimizer=optimizer, epochs=99, rng=0)
    assert all(np.isfinite(array).all() for array in model.parameters().values())


def test_a_validation_loss_of_nan_raises():
    with pytest.raises(FloatingPointError, match="validation loss is NaN after epoch 1"):
        fitted(X, Y, validation_data=(X, Y * np.nan))


@pytest.mark.parametrize("norm", [nn.BatchNorm, nn.LayerNorm, nn.RMSNorm])
def test_a_variance_that_overflows_is_not_taken_for_zeros(norm):
    model = norm()
    with pytest.raises(FloatingPointError):
        model.fit(np.float32(X * 1e20), X)
    model.fit(np.float32(X * 1e17), X)
    assert all(np.isfinite(state).all() for state in model.states().values())


def test_a_bad_step_changes_nothing():
    model = nn.Sequential([nn.Dense(1), nn.BatchNorm()]).build(X, rng=0)
    optimizer = optim.Adam()
    trainer = nn.Trainer(
        model, lambda x, k: np.sqrt(k * np.max(model(x, training=True))), optimizer
    )
    trainer.step(X, 1.0)
    before = copy.deepcopy(model.parameters() | model.states())
    for k in (np.nan, 0.0):  # at 0 the loss is finite, and its gradient is not
        with pytest.raises(FloatingPointError, match="not finite"):
            trainer.step(X, k)
    np.testing.assert_equal(model.parameters() | model.states(), before)
    assert optimizer.steps == 1


def test_trainer_takes_several_models_and_returns_aux():
    net, k = nn.Dense(1), nn.Parameter(0.0, dtype=float)

    def loss(x, y):
        fit = nn.losses.mse(net(x), y)
        return fit + (k() - net.parameters()["t-0-1"][0]) ** 2, {"fit": fit}

    trainer = nn.Trainer([net, k], loss, optim.SGD(0.2), has_aux=True)
    for _ in range(200):
        _, parts = trainer.step(X, Y)
    assert parts["fit"] < 1e-12
    assert k.value == pytest.approx(1)


def test_a_penalty_on_captured_parameters_is_refused():
    net = nn.Dense(1).build(X)
    weight = net.parameters()["t-0-0"]
    before = weight.copy()
    trainer = nn.Trainer(net, lambda x: np.mean(net(x)) + np.sum(weight**2), optim.SGD())
    for _ in range(2):
        with pytest.raises(ValueError, match="would get no gradient"):
            trainer.step(X)
    np.testing.assert_array_equal(weight, before)


def test_early_stopping_restores_the_best_epoch():
    model, epochs = nn.Dense(1, bias=False), []
    callbacks = [nn.EarlyStopping(patience=3), lambda progress: epochs.append(progress.epoch)]
    options = {"optimizer": optim.SGD(0.02), "epochs": 99, "callbacks": callbacks, "rng": 0}
    history = model.fit(X, 9 * Y, validation_data=(X, 4 * Y), **options)
    best = np.argmin(history["val_loss"])
    assert epochs == list(range(1, best + 5))
    assert model.evaluate(X, 4 * Y) == history["val_loss"][best]


def test_plateaus_and_best_checkpoints(tmp_path):
    model, optimizer = nn.Dense(1), optim.SGD(0.1)
    callbacks = [
        nn.Checkpoint(tmp_path / "best", best_only=True),
        nn.ReduceOnPlateau(patience=2, min_delta=1e9),
    ]
    options = {"optimizer": optimizer, "epochs": 5, "callbacks": callbacks, "rng": 0}
    history = model.fit(X, Y, validation_data=(X, -Y), **options)
    assert optimizer.learning_rate == 0.025
    model.load(tmp_path / "best")
    assert model.evaluate(X, -Y) == min(history["val_loss"]) != history["val_loss"][-1]


def network():
    return nn.Sequential([nn.Dense(8), nn.BatchNorm(), nn.Dropout(0.3), nn.Dense(1, name="head")])


def run_fit(path, epochs, resume=None):
    model, groups = network(), {"t-head-*": optim.RMSProp(momentum=0.5)}
    history = model.fit(
        X,
        Y,
        optimizer=optim.Adam(0.1, schedule=optim.CosineDecay(20), accumulate=3, groups=groups),
        epochs=epochs,
        validation_data=(X, -Y),
        callbacks=[
            nn.Checkpoint(path, every=4),
            nn.EarlyStopping(patience=30),
            nn.ReduceOnPlateau(),
        ],
        resume=resume,
        rng=None if resume else 0,
    )
    return model.parameters() | model.states() | history


def run_trainer(path, steps, resume=False):
    model, rng = network().build(X, rng=int(resume)), np.random.default_rng(int(resume))

    def loss(x, y, rng):
        rows = rng.permutation(37)[:8]
        return nn.losses.mse(model(x[rows], training=True), y[rows])

    trainer = nn.Trainer(model, loss, optim.Adam(0.1))
    if resume:
        trainer.step(X, Y, rng)  # so that loading must reach a compiled step
        trainer.load(path, rng=rng)
    for _ in range(steps):
        trainer.step(X, Y, rng)
    trainer.save(path, rng=rng)
    return model.parameters() | model.states()


def test_resuming_in_a_new_process_gives_the_same_bits(tmp_path):
    a, b, spare = (str(tmp_path / name) for name in "abc")
    run_fit(a, 10), run_trainer(b, 10)
    code = f"""import pickle, sys; from {__name__} import run_fit, run_trainer
results = run_fit({a!r}, 20, {a!r}), run_trainer({b!r}, 10, True)
sys.stdout.buffer.write(pickle.dumps(results))"""
    code = f"import sys; sys.path.append({str(Path(__file__).parents[2])!r})\n{code}"
    output = subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, check=True).stdout
    np.testing.assert_equal(pickle.loads(output), (run_fit(spare, 20), run_trainer(spare, 20)))


def test_a_model_and_its_optimizer_pickle_together():
    model, optimizer = network(), optim.Adam(0.1)
    model.fit(X, Y, optimizer=optimizer, rng=0)
    twin, other = pickle.loads(pickle.dumps((model, optimizer)))
    assert twin.fit(X, Y, optimizer=other, rng=1) == model.fit(X, Y, optimizer=optimizer, rng=1)


def test_resuming_needs_a_training_checkpoint_that_fits(tmp_path):
    model = nn.Dense(1).build(X)
    model.save(tmp_path / "plain")
    with pytest.raises(ValueError, match="no training to resume"):
        model.fit(X, Y, resume=tmp_path / "plain")
    nn.Dense(1).fit(X, Y, optimizer=optim.SGD(), callbacks=[nn.Checkpoint(tmp_path / "sgd")])
    before = model(X)
    with pytest.raises(ValueError, match="Adam/rate is missing"):
        model.fit(X, Y, resume=tmp_path / "sgd")
    np.testing.assert_array_equal(model(X), before)


def test_the_progress_bar_shows_only_when_wanted(capsys):
    nn.Dense(1).fit(X, Y)
    assert capsys.readouterr() == ("", "")
    nn.Dense(1).fit(X, Y, epochs=2, verbose=True)
    assert "2/2" in capsys.readouterr().err


def test_history_plots_itself():
    from matplotlib.figure import Figure

    history = nn.History(loss=[100, 1], val_loss=[3, 2], accuracy=[0.1, 0.5])
    loss, accuracy = history.plot(axes=Figure().subplots(1, 2), label="run").axes
    assert [list(line.get_ydata()) for line in loss.lines] == [[100, 1], [3, 2]]
    assert (loss.get_yscale(), accuracy.get_ylabel()) == ("log", "accuracy")


def test_each_step_of_a_fit_uses_up_state():
    steps = itertools.count()

    def loss(prediction, target, weights=None):
        return np.sum(0 * prediction) + next(steps)

    rows = np.ones((8, 1))
    history = nn.Dense(1).fit(rows, rows, loss=loss, batch_size=2, epochs=2)
    assert history["loss"][1] - history["loss"][0] == 4
