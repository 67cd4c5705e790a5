import numpy as np
import pytest

from ccvnn import nn, optim

RNG = np.random.default_rng(0)
START, CENTRES = RNG.standard_normal((3, 4)), RNG.standard_normal((50, 3, 4))
RATE = 0.05


def sgd(w, g, s, t, momentum=0, dampening=0, nesterov=False, weight_decay=0):
    g = g + weight_decay * w
    s["m"] = momentum * s["m"] + (1 - dampening) * g
    return w - RATE * (g + momentum * s["m"] if nesterov else s["m"])


def rmsprop(w, g, s, t, alpha=0.99, momentum=0, eps=1e-8, weight_decay=0):
    g = g + weight_decay * w
    s["v"] = alpha * s["v"] + (1 - alpha) * g * g
    s["m"] = momentum * s["m"] + g / (np.sqrt(s["v"]) + eps)
    return w - RATE * s["m"]


def direction(g, s, t, beta1=0.9, beta2=0.999, eps=1e-8, amsgrad=False):
    s["m"] = beta1 * s["m"] + (1 - beta1) * g
    s["v"] = beta2 * s["v"] + (1 - beta2) * g * g
    s["max"] = np.maximum(s["max"] if amsgrad else 0, s["v"] / (1 - beta2**t))
    return s["m"] / (1 - beta1**t) / (np.sqrt(s["max"]) + eps)


def adam(w, g, s, t, weight_decay=0, **rest):
    return w - RATE * direction(g + weight_decay * w, s, t, **rest)


def adamw(w, g, s, t, weight_decay=0.01, **rest):
    return w - RATE * weight_decay * w - RATE * direction(g, s, t, **rest)


def lamb(w, g, s, t, weight_decay=0, **rest):
    u = direction(g, s, t, **rest) + weight_decay * w
    sizes = np.linalg.norm(w), np.linalg.norm(u)
    return w - RATE * u * (sizes[0] / sizes[1] if all(sizes) else 1)


REFERENCES = {optim.SGD: sgd, optim.RMSProp: rmsprop, optim.Adam: adam}
REFERENCES |= {optim.AdamW: adamw, optim.LAMB: lamb}
CASES = [
    *[(kind, {}) for kind in REFERENCES],
    (optim.SGD, {"momentum": 0.8, "dampening": 0.3, "weight_decay": 0.1}),
    (optim.SGD, {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
    (optim.RMSProp, {"alpha": 0.9, "momentum": 0.5, "eps": 0.01, "weight_decay": 0.1}),
    (optim.Adam, {"beta1": 0.7, "beta2": 0.9, "eps": 0.01, "weight_decay": 0.1}),
    (optim.Adam, {"beta2": 0.8, "amsgrad": True}),
    (optim.AdamW, {"weight_decay": 0.3, "amsgrad": True}),
    (optim.LAMB, {"weight_decay": 0.1, "eps": 0.01}),
]


@pytest.mark.parametrize("start", [START, 0 * START], ids=["random", "zero"])
@pytest.mark.parametrize(("kind", "settings"), CASES)
def test_fifty_steps_follow_the_formula(kind, settings, start):
    w, expected, state = nn.Parameter(start), start, {"m": 0, "v": 0, "max": 0}
    optimizer = kind(RATE, scale=0.5, **settings)
    trainer = nn.Trainer(w, lambda c: np.sum(np.sqrt(1 + (w() - c) ** 2)), optimizer)
    for t, c in enumerate(CENTRES, 1):
        trainer.step(c)
        gradient = 0.5 * (expected - c) / np.sqrt(1 + (expected - c) ** 2)
        expected = REFERENCES[kind](expected, gradient, state, t, **settings)
        np.testing.assert_allclose(w.value, expected, rtol=1e-10, atol=1e-13)
    assert optimizer.steps == 50


def linear(optimizer, *names):
    """Return parameters at zero, and a step that takes their gradients."""
    ws = [nn.Parameter(np.zeros(2), name=name) for name in names or "w"]

    def loss(*gradients):
        return sum(np.sum(w() * g) for w, g in zip(ws, gradients, strict=True))

    return *ws, nn.Trainer(ws, loss, optimizer).step


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        (optim.CosineDecay(3, final=0.2), [1, 0.8, 0.4, 0.2, 0.2]),
        (optim.ExponentialDecay(2, 0.25), [1, 0.5, 0.25, 0.125]),
        (optim.StepDecay([1, 3], 0.5), [1, 0.5, 0.5, 0.25]),
        (optim.Warmup(2, optim.CosineDecay(2)), [0.5, 1, 1, 0.5, 0]),
        (lambda step: 1 / (1 + step), [1, 1 / 2, 1 / 3]),
    ],
)
def test_schedules(schedule, factors):
    w, step = linear(optim.SGD(2, schedule=schedule))
    for total in np.cumsum(factors):
        step(-np.ones(2))
        np.testing.assert_allclose(w.value, 2 * total)


def test_a_new_rate_does_not_recompile_but_a_new_setting_does():
    w, step = linear(optimizer := optim.SGD(1))
    program = step.program(g := np.ones(2))
    step(g)
    optimizer.learning_rate = 0.25
    step(g)
    assert step.program(g) is program
    np.testing.assert_array_equal(w.value, -1.25)
    optimizer.weight_decay = 0.8
    step(g)
    np.testing.assert_allclose(w.value, -1.25)


def test_clipping():
    a, b, step = linear(optim.SGD(1, clip_norm=1), "a", "b")
    step(np.array([3.0, 0]), np.array([0, 4.0]))
    step(np.array([0.1, 0]), np.zeros(2))
    np.testing.assert_allclose([a.value, b.value], [[-0.7, 0], [0, -0.8]])
    w, step = linear(optim.SGD(1, clip_value=1))
    step(np.array([-5, 0.5]))
    np.testing.assert_allclose(w.value, [1, -0.5])


def test_accumulated_batches_equal_one_large_batch():
    x, y = RNG.standard_normal((10, 3)), RNG.standard_normal(10)
    models = [nn.Dense(1), nn.Dense(1)]
    for model, size, accumulate in zip(models, (10, 4), (1, 3), strict=True):
        optimizer = optim.Adam(0.1, accumulate=accumulate, schedule=optim.CosineDecay(9))
        model.fit(x, y, optimizer=optimizer, batch_size=size, epochs=5, rng=0)
        assert optimizer.steps == 5
    np.testing.assert_allclose(models[0](x), models[1](x))


def test_groups():
    layers = [nn.Dense(2, name=name) for name in "abc"]
    model, x = nn.Sequential(layers), np.ones((1, 2))
    first = {key: array.copy() for key, array in model.build(x, rng=0).parameters().items()}
    groups = {
        model.param(select="bias"): optim.Adam(0.1),
        layers[0]: optim.Adam(0.2),
        "t-b-*": optim.SGD(0),
    }
    model.fit(x, 9 * x, optimizer=optim.Adam(0.3, groups=groups))
    moves = [np.abs(array - first[key]).mean() for key, array in model.parameters().items()]
    np.testing.assert_allclose(moves, [0.2, 0.1, 0, 0.1, 0.3, 0.1], rtol=1e-5)


def test_reset():
    w, step = linear(optimizer := optim.Adam(1))
    step(np.ones(2))
    optimizer.reset()
    step(-np.ones(2))
    np.testing.assert_allclose(w.value, 0, atol=1e-7)


ROWS = np.random.default_rng(0).standard_normal((200, 2))
TARGETS = ROWS @ [5, -6]


@pytest.mark.parametrize(
    "options",
    [{}, {"accumulate": 3}, {"groups": {"t-0-1": optim.SGD(0.1, schedule=optim.CosineDecay(9))}}],
)
def test_an_optimizer_starts_afresh_on_a_new_model(options):
    optimizer = optim.Adam(0.1, schedule=optim.CosineDecay(140), **options)
    callbacks = [nn.ReduceOnPlateau(min_delta=1e9)]

    def fit():
        settings = {"optimizer": optimizer, "epochs": 20, "callbacks": callbacks, "rng": 0}
        return nn.Dense(1).fit(ROWS, TARGETS, **settings), optimizer.steps, optimizer.learning_rate

    first = fit()
    assert fit() == first
    optimizer.learning_rate = 0.2
    assert fit()[2] == 2 * first[2]


def test_two_trainers_that_share_an_optimizer_do_not_share_its_counts():
    optimizer = optim.SGD(1, schedule=lambda step: 1 / (1 + step), accumulate=2)
    parameters = [nn.Parameter(0.0), nn.Parameter(0.0)]
    trainers = [nn.Trainer(each, lambda each=each: each(), optimizer) for each in parameters]
    for trainer in 4 * trainers:
        trainer.step()
    assert [each.value for each in parameters] == [-1.5, -1.5]


class Linear(nn.Layer):
    def initialize(self, rng, x):
        return {"weight": np.zeros((1, 2), x.dtype)}

    def forward(self, x, weight):
        return x @ weight.T


@pytest.mark.parametrize(
    ("model", "dtype"),
    [
        (nn.Dense(1), "f4"),
        (Linear(), "f4"),
        (nn.Command(np.matmul, [nn.IN, nn.Trainable((2, 1))]), "f4"),
        (nn.Dense(1, dtype="f2"), "f2"),
    ],
)
def test_half_precision_does_not_stall(model, dtype):
    model.fit(ROWS.astype("f2"), TARGETS.astype("f2"), batch_size=8, epochs=600, rng=0)
    weight = next(iter(model.parameters().values()))
    assert weight.dtype == dtype
    np.testing.assert_allclose(weight.ravel(), [5, -6], atol=0.01)
