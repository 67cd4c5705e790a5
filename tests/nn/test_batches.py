"""What `fit` and `evaluate` report must not depend on how the rows fall into batches."""

import numpy as np
import pytest

from ccvnn import nn, optim
from ccvnn.graph import Spec
from ccvnn.nn.training.means import can_be_averaged

X = np.random.default_rng(0).standard_normal((100, 2))
Y = np.sort(X @ [1.0, -2.0])


def cut(size, *arrays):
    return [tuple(x[i : i + size] for x in arrays) for i in range(0, len(arrays[0]), size)]


@pytest.mark.parametrize("rows", [33, 34, 40])
@pytest.mark.parametrize("given", ["shuffled", "in order", "batches"])
def test_a_tiny_last_batch_does_not_skew_batch_norm(rows, given):
    x, model = X[:rows, :1], nn.Sequential([nn.BatchNorm(), nn.Dense(1)])
    data = [cut(32, x, 3 * x)] if given == "batches" else [x, 3 * x]
    model.fit(*data, optimizer=optim.SGD(0.05), epochs=200, shuffle=given == "shuffled", rng=0)
    assert np.diff(model.predict([[0.0], [1.0]]), axis=0) == pytest.approx(3, rel=1e-4)


@pytest.mark.parametrize(
    ("sizes", "steps"),
    [([8], 1), ([8, 8, 2], 2), ([8, 8, 5], 3), ([8, 2, 2], 3), ([8, 2, 8], 3), ([2, 8, 8, 2], 4)],
)
def test_only_a_loaders_remainder_is_joined(sizes, steps):
    def batches():
        buffer = np.empty(8)
        for part in np.split(Y, np.cumsum(sizes))[:-1]:
            buffer[: len(part)] = part
            yield np.zeros((len(part), 1)), buffer[: len(part)]

    history = nn.BatchNorm().fit(batches, optimizer=(optimizer := optim.SGD(0)))
    assert optimizer.steps == steps
    assert history["loss"][0] == pytest.approx(np.mean(Y[: sum(sizes)] ** 2))


def r2(prediction, target):
    return 1 - np.sum((prediction[:, 0] - target) ** 2) / np.sum((target - target.mean()) ** 2)


METRICS = {
    "r2": (r2, False),
    "rmse": (lambda p, t: np.sqrt(np.mean((p[:, 0] - t) ** 2)), False),
    "worst": (lambda p, t: np.max(abs(p[:, 0] - t)), False),
    "total": (lambda p, t: np.sum(p) / 2, False),
    "spread": (lambda p, t: (t - t.mean()) ** 2, False),
    "steps": (lambda p, t: np.mean(np.diff(t)), False),
    "ratio": (lambda p, t: p.mean() / t.mean(), False),
    "rows": (lambda p, t: abs(p[:, 0] - t), True),
    "percent": (lambda p, t: 100 * (1 - np.mean(np.sign(p.ravel()) == np.sign(t))), True),
    "ours": (lambda p, t: nn.losses.mse(p, t), True),
}


@pytest.mark.parametrize(("metric", "is_mean"), METRICS.values(), ids=METRICS)
def test_a_metric_is_its_value_over_all_the_rows(metric, is_mean):
    model, metrics = nn.Dense(1).build(X, rng=0), {"m": metric}
    expected = pytest.approx(np.mean(metric(model(X), Y)))
    assert model.evaluate(X, Y, batch_size=33, metrics=metrics)["m"] == expected
    options = {"optimizer": optim.SGD(0), "shuffle": np.arange, "epochs": 2}
    history = model.fit(X, Y, validation_data=cut(50, X, Y), metrics=metrics, **options)
    assert [history["m"][1], history["val_m"][1]] == [expected] * 2
    assert can_be_averaged(metric, Spec((1, 1), X.dtype), Spec((1,), X.dtype)) == is_mean


def test_metrics_with_weights_several_outputs_and_ragged_batches():
    def spread(prediction, target, weights):
        return np.average((target - np.average(target, weights=weights)) ** 2, weights=weights)

    x, weights = nn.Input(), np.arange(100) % 3
    model = nn.Model(x, [nn.Dense(1)(x), nn.Dense(1)(x)])
    scores = model.evaluate(X, (Y, 2 * Y), batch_size=9, sample_weight=weights, metrics=spread)
    assert [scores["spread_0"], scores["spread_1"] / 4] == pytest.approx(
        [Y.repeat(weights).var()] * 2
    )
    ragged = [(np.ones((2, n, 1)), np.ones((2, n, 1))) for n in (3, 4)]
    assert nn.Dense(1).evaluate(ragged, metrics={"m": lambda p, t: np.mean(t)})["m"] == 1
    with pytest.raises(ValueError, match="needs all the rows at once"):
        nn.Dense(1).evaluate(ragged, metrics={"m": lambda p, t: np.max(t)})


@pytest.mark.parametrize(
    ("name", "metric", "mode"),
    [
        ("r2", r2, None),
        ("acc", lambda p, t: abs(p[:, 0] - t) < 1, None),
        ("skill", r2, "max"),
        ("gap", "mae", None),
        ("max_error", METRICS["worst"][0], None),
    ],
)
def test_early_stopping_knows_which_way_is_better(name, metric, mode):
    model, y = nn.Dense(1), X @ [4.0, -2.0]
    stopping = nn.EarlyStopping(f"val_{name}", mode=mode, patience=9)
    options = {"metrics": {name: metric}, "callbacks": stopping, "optimizer": optim.SGD(0.1)}
    model.fit(X, y, validation_data=(X, y), epochs=9, rng=0, **options)
    assert model.evaluate(X, y) < 1


@pytest.mark.parametrize("name", ["skill", "neg_mse", "one_minus_r2"])
def test_an_unknown_direction_is_asked_for(name, tmp_path):
    checkpoint = nn.Checkpoint(tmp_path / "best", best_only=True, monitor=name)
    for callback in (nn.EarlyStopping(name), nn.ReduceOnPlateau(name), checkpoint):
        with pytest.raises(ValueError, match="Pass mode="):
            nn.Dense(1).fit(X, Y, metrics={name: r2}, callbacks=callback)


@pytest.mark.parametrize("middle", [nn.Tanh, nn.BatchNorm])
@pytest.mark.parametrize("given", ["shuffled", "in order", "reversed", "batches"])
def test_rows_of_weight_zero_are_left_out(middle, given):
    kept = (np.arange(100) % 3 > 0) & (np.arange(100) >= 25)
    x, labels = np.where(kept[:, None], X, np.nan), np.where(kept, Y > 0, 255)
    options = {"loss": "cross_entropy", "metrics": "accuracy", "epochs": 2, "rng": 0}
    options["shuffle"] = {"shuffled": True, "reversed": lambda n: np.arange(n)[::-1]}.get(given)

    def fitted(*data, **more):
        model = nn.Sequential([nn.Dense(4), middle(), nn.Dense(2)])
        return model.fit(*data, **options, **more), model.parameters(), model.states()

    whole, clean = (x, labels, 1.0 * kept), (x[kept], labels[kept], np.ones(kept.sum()))
    if given == "batches":
        batches = cut(25, *whole)
        ours = fitted(batches, validation_data=batches)
        batches = [tuple(x[each[2] > 0] for x in each) for each in batches[1:]]
        np.testing.assert_equal(ours, fitted(batches, validation_data=batches))
    else:
        results = [fitted(*d[:2], sample_weight=d[2], validation_data=d) for d in (whole, clean)]
        np.testing.assert_equal(*results)


@pytest.mark.parametrize("middle", [nn.Tanh, nn.ReLU])
def test_steps_of_weight_zero_may_be_padded_with_anything(middle):
    x, labels = X.reshape(10, 10, 2), (Y > 0).reshape(10, 10).astype(int)
    weights = 1.0 * np.tri(10)

    def fitted(x, labels):
        model = nn.Sequential([nn.Dense(4), middle(), nn.Dense(2)])
        history = model.fit(x, labels, sample_weight=weights, loss="cross_entropy", epochs=2, rng=0)
        return history, model.parameters()

    padded = np.where(weights[..., None], x, np.nan), np.where(weights, labels, 255)
    np.testing.assert_equal(fitted(*padded), fitted(x, labels))
