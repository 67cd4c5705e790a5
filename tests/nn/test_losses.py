from functools import partial

import numpy as np
import pytest
from scipy.special import expit, huber, log_softmax, softmax

import ccvnn
from ccvnn import nn, ops, optim
from ccvnn.nn import losses, metrics
from tests.checks import check_derivatives

RNG = np.random.default_rng(0)
Z, T, W = RNG.standard_normal((5, 3)), softmax(RNG.standard_normal((5, 3)), 1), RNG.random(5)
LABELS = np.array([0, 2, 1, 1, 2])
SMOOTH = 0.9 * np.eye(3)[LABELS] + 0.1 / 3
BINARY = -(2 * T * np.log(expit(Z)) + (1 - T) * np.log(expit(-Z))).mean(1)
# A loss, predictions, targets, and each row's loss.
CASES = [
    (losses.mse, Z, T, ((Z - T) ** 2).mean(1)),
    (losses.sse, Z, T, ((Z - T) ** 2).sum(1)),
    (losses.mae, Z, T, abs(Z - T).mean(1)),
    (partial(losses.smooth_l1, beta=0.5), Z, T, huber(0.5, Z - T).mean(1) / 0.5),
    (losses.cross_entropy, Z, T, -(T * log_softmax(Z, 1)).sum(1)),
    (losses.cross_entropy, Z, np.eye(3, dtype=bool)[LABELS], -log_softmax(Z, 1)[range(5), LABELS]),
    (
        partial(losses.cross_entropy, label_smoothing=0.1),
        Z,
        LABELS,
        -(SMOOTH * log_softmax(Z, 1)).sum(1),
    ),
    (losses.categorical_cross_entropy, T, LABELS[:, None], -np.log(T[range(5), LABELS])),
    (partial(losses.sigmoid_cross_entropy, pos_weight=2), Z, T, BINARY),
    (partial(losses.binary_cross_entropy, pos_weight=2), expit(Z), T, BINARY),
    (metrics.accuracy, Z, LABELS, Z.argmax(1) == LABELS),
    (metrics.accuracy, Z, T, Z.argmax(1) == T.argmax(1)),
    (metrics.binary_accuracy, Z, T, ((Z > 0.5) == (T > 0.5)).mean(1)),
    (metrics.sigmoid_accuracy, Z, T, ((Z > 0) == (T > 0.5)).mean(1)),
]


@pytest.mark.parametrize(("loss", "prediction", "target", "rows"), CASES)
def test_values_weights_and_gradients(loss, prediction, target, rows):
    assert loss(prediction, target) == pytest.approx(rows.mean())
    assert loss(prediction, target, weights=W) == pytest.approx(np.average(rows, weights=W))
    check_derivatives(lambda x: loss(x, target, weights=W), prediction, order=1)


@pytest.mark.parametrize("loss", [losses.mse, losses.sse, losses.mae, losses.smooth_l1])
def test_a_column_never_broadcasts_against_a_vector(loss):
    column, vector = np.array([[1.0], [2.0]]), np.array([1, 2])
    assert loss(column, vector) == loss(vector, column) == 0
    for other in (np.ones((2, 2)), np.ones(3), np.ones(1)):
        with pytest.raises(ValueError, match="need targets of shape"):
            loss(column, other)


def test_extreme_predictions():
    logits = np.array([[1e4, -1e4, -np.inf]], np.float32)
    for target in (np.array([1]), np.array([[0.0, 1, 0]])):
        value, gradient = ccvnn.value_and_grad(losses.cross_entropy)(logits, target)
        assert (value, gradient.tolist()) == (2e4, [[1, -1, 0]])
    logits, target = np.array([1e4, -1e4, 40], np.float32), np.array([0, 0, 1])
    value, gradient = ccvnn.value_and_grad(losses.sigmoid_cross_entropy)(logits, target)
    assert value == pytest.approx(1e4 / 3)
    np.testing.assert_allclose(3 * gradient, [1, 0, -np.exp(-40)], rtol=1e-5)
    for loss in (losses.binary_cross_entropy, losses.categorical_cross_entropy):
        value, gradient = ccvnn.value_and_grad(loss)(np.eye(2), np.array([[1, 0], [1, 0]]))
        assert np.isfinite([value, *gradient.flat]).all()
    assert losses.mse(np.full(9, 300, np.float16), np.zeros(9)) == 90_000


def test_a_weight_of_zero_hides_a_missing_target():
    target, weights = np.array([1, np.nan]), np.array([2, 0])
    loss = ccvnn.value_and_grad(lambda x: losses.mse(x, target, weights=weights))
    value, gradient = loss(np.zeros(2))
    assert (value, gradient.tolist()) == (1, [-2, 0])


@pytest.mark.parametrize(
    ("last", "loss", "instead"),
    [
        (nn.Softmax, "cross_entropy", "categorical_cross_entropy"),
        (nn.Sigmoid, "sigmoid_cross_entropy", "binary_cross_entropy"),
    ],
)
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_probabilities_are_refused_as_logits(last, loss, instead, dtype):
    model = nn.Sequential([nn.Dense(3), last()])
    with pytest.raises(ValueError, match=f"takes logits.*or use {instead}"):
        model.fit(Z.astype(dtype), T, loss=loss)
    assert model.evaluate(Z.astype(dtype), T, loss=instead) > 0


@pytest.mark.parametrize(
    ("loss", "probability", "target"),
    [
        (losses.binary_cross_entropy, ops.sigmoid, [0]),
        (losses.binary_cross_entropy, expit, [0]),
        (losses.binary_cross_entropy, lambda z: 1 / (1 + np.exp(-z)), [0]),
        (losses.binary_cross_entropy, lambda z: 1 - ops.sigmoid(z), [1]),
        (losses.binary_cross_entropy, lambda z: ops.sigmoid(z.astype("f2")), [0]),
        (losses.binary_cross_entropy, lambda z: ops.sigmoid(z) * ops.sigmoid(9 * z), [0]),
        (losses.binary_cross_entropy, lambda z: ops.softmax(np.stack([0 * z, z], 1))[:, 1], [0]),
        (losses.binary_cross_entropy, lambda z: np.where(z > 0, ops.sigmoid(z), 0.5), [0]),
        (losses.binary_cross_entropy, ccvnn.vmap(ops.sigmoid), [0]),
        (losses.categorical_cross_entropy, lambda z: ops.softmax(np.stack([0 * z, z], 1)), [0]),
        (
            losses.categorical_cross_entropy,
            lambda z: ops.softmax(np.stack([0 * z, z], 1).T, 0).T,
            [[1, 0]],
        ),
        (
            losses.categorical_cross_entropy,
            lambda z: np.exp(ops.log_softmax(np.stack([0 * z, z], 1))),
            [0],
        ),
        (losses.categorical_cross_entropy, lambda z: np.stack([1 - expit(z), expit(z)], 1), [0]),
    ],
)
def test_a_saturated_output_keeps_its_loss_and_slope(loss, probability, target):
    wrong = ccvnn.value_and_grad(lambda z: loss(probability(z), np.array(target)))
    for logit in (20, 300):
        value, (slope,) = wrong(np.float32([logit]))
        assert (value, slope) == pytest.approx((logit, 1))


@pytest.mark.parametrize("last", [ops.sigmoid, ops.softmax, lambda z: ops.sigmoid(z) * expit(-z)])
def test_going_by_the_logits_changes_no_ordinary_loss(last):
    def loss(z):
        return losses.binary_cross_entropy(last(z), T)

    assert ccvnn.jit(loss)(3 * Z) == pytest.approx(loss(3 * Z))
    check_derivatives(loss, 3 * Z, order=2)


def doubled(z):
    return ops.sigmoid(2 * z)


def conditional(condition, z):
    return nn.Conditional(nn.Sigmoid(), nn.Command(doubled))(condition, z)


BEHIND = {
    "checkpoint": ccvnn.checkpoint(ops.sigmoid),
    "cond": lambda z: ccvnn.cond(z.sum() > 0, ops.sigmoid, np.cos, z / 1),
    "both": ccvnn.checkpoint(lambda z: ccvnn.switch(1 * (z.sum() > 0), [doubled, expit], z)),
    "Conditional": lambda z: conditional(z.sum() > 0, z),
    "Conditional by row": lambda z: conditional(z > 0, z),
    "halves": lambda z: (expit(z) + expit(z)) / 2,
    "weights": lambda z: 0.1 * expit(z) + expit(z) * 0.2 + 0.7 * expit(z),
    "sum": lambda z: sum(expit(z) for _ in range(15)) / 15,
    "mean": lambda z: np.mean(np.stack([expit(z)] * 3), axis=0),
    "softmaxes": lambda z: ops.softmax(np.stack([np.stack([z, 0 * z], 1)] * 3)).mean(0)[:, 0],
}


@pytest.mark.parametrize("last", BEHIND.values(), ids=BEHIND)
def test_saturation_behind_branches_and_averages(last):
    loss = ccvnn.value_and_grad(lambda z: losses.binary_cross_entropy(last(z), np.zeros(2)))
    value, slopes = loss(np.float32([20, 300]))
    assert (value, *slopes) == pytest.approx((160, 0.5, 0.5), 1e-4)


@pytest.mark.parametrize(
    "last",
    [
        lambda z: 0.05 + 0.3 * expit(z) + doubled(z) / 2,
        lambda z: (expit(z) + expit(-z) * doubled(z)) * doubled(z),
        lambda z: (expit(z) + doubled(z)) * expit(-z - 2),
        lambda z: np.exp(z) * expit(-2 * z),
        lambda z: (np.exp(z / 9) + expit(z)) / 9,
        lambda z: (np.where(z > 0, expit(z), z / 99) + 1) / 2,
        lambda z: (1 - np.exp(z / 99) + 2 * expit(z / 9)) / 2,
        lambda z: np.stack([expit(z) / 2, doubled(z)], -1).mean(-1),
        lambda z: ccvnn.cond(z.sum() > 9, lambda: expit(np.log(z - 9)), lambda: doubled(z) / 2),
    ],
)
def test_mixtures_keep_their_ordinary_loss_and_slope(last):
    ours = ccvnn.value_and_grad(lambda z: losses.binary_cross_entropy(last(z), T))
    plain = ccvnn.value_and_grad(
        lambda z: -np.mean(T * np.log(last(z)) + (1 - T) * np.log1p(-last(z)))
    )
    for found, expected in zip(ours(Z), plain(Z), strict=True):
        np.testing.assert_allclose(found, expected, 1e-9)


def test_a_model_learns_from_a_feature_near_300():
    x, y = np.float32([[299], [301]]), np.zeros(2)
    model = nn.Sequential([nn.Dense(1), nn.Sigmoid()]).build(x)
    model.parameters()["t-0-0"][...] = 1
    history = model.fit(x, y, loss="binary_cross_entropy", optimizer=optim.Adam(0.1), epochs=20)
    assert history["loss"][0] == pytest.approx(300)
    assert history["loss"][-1] < 1e-3


@pytest.mark.parametrize(
    ("loss", "scores"),
    [(losses.cross_entropy, Z), (losses.categorical_cross_entropy, T), (metrics.accuracy, Z)],
)
def test_a_label_of_weight_zero_need_not_be_a_class(loss, scores):
    labels, weights = np.uint8([0, 255, 1, 1, 255]), np.array([1, 0, 1, 1, 0])
    expected = pytest.approx(loss(scores[weights > 0], labels[weights > 0]))
    assert loss(scores, labels, weights=weights) == expected
    assert loss(scores[None], labels[None], weights=weights[None]) == expected
    assert losses.sigmoid_cross_entropy(np.zeros(5), labels, weights=weights) == np.log(2)
    with pytest.raises(ValueError, match="class numbers"):
        loss(scores, labels, weights=np.ones(5))
