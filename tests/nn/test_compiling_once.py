import gc
import weakref

import numpy as np
import pytest

from ccvnn import jit, nn, optim
from ccvnn.nn.training import batches, feeding, reuse
from ccvnn.transforms import compiled

RNG = np.random.default_rng(0)
X, Y, LABELS = RNG.standard_normal((37, 3)), RNG.standard_normal((37, 2)), RNG.integers(2, size=37)


@pytest.fixture
def traces(monkeypatch):
    made, record = [], compiled.record
    monkeypatch.setattr(compiled, "record", lambda *args: made.append(1) or record(*args))
    reuse.forget()
    return made


def residual(middle=None, rate=0.2):
    x = nn.Input()
    h = nn.Sequential([nn.Dense(4), middle or nn.LayerNorm(), nn.Dropout(rate)])(x)
    return nn.Model(x, nn.Dense(2)(nn.Concatenate()(x, 2 * h + np.tanh(nn.Dense(4)(h)))))


def trained(model, y=Y, **options):
    options = {"optimizer": optim.SGD(0.01), "batch_size": 8, "epochs": 2, "rng": 0} | options
    history = model.fit(X, y, **options)
    tensors = model.parameters() | model.states()
    return np.concatenate([*map(np.ravel, tensors.values()), *history.values()])


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"shuffle": False, "metrics": ["mae"]},
        lambda: {"y": LABELS, "loss": "cross_entropy", "metrics": ["accuracy"]},
        lambda: {"sample_weight": np.arange(37) % 4, "optimizer": optim.SGD(0.01, accumulate=3)},
        lambda: {"sample_weight": np.abs(Y)},
    ],
)
def test_a_short_last_batch_is_padded_to_the_same_result(options, traces, monkeypatch):
    padded = trained(residual(), **options())
    assert len(traces) == 1
    monkeypatch.setattr(feeding, "MOST_WASTED", 0)
    np.testing.assert_allclose(padded, trained(residual(), **options()), rtol=1e-10, atol=1e-13)
    assert len(traces) == 3


class Centred(nn.Tanh):
    def forward(self, x):
        return x - x.mean(axis=0)


@pytest.mark.parametrize(
    ("middle", "loss"),
    [
        (nn.BatchNorm, "mse"),
        (Centred, "mse"),
        (lambda: nn.LayerNorm(axes=0, affine=False), "mse"),
        (lambda: nn.Command(lambda x: x / len(x)), "mse"),
        (nn.Tanh, lambda prediction, target, weights=None: np.var(prediction - target)),
    ],
)
def test_what_may_mix_rows_is_not_padded(middle, loss, traces):
    trained(residual(middle()), loss=loss)
    assert len(traces) == 2


def test_equal_models_share_a_program_and_nothing_else(traces):
    def run(seed):
        options = {"validation_data": (X, Y), "metrics": ["mae"], "rng": seed}
        adam = optim.Adam(0.1 / (1 + seed), schedule=optim.Warmup(3))
        return trained(residual(nn.BatchNorm()), optimizer=adam, **options)

    run(0)
    count, reused = len(traces), run(1)
    assert len(traces) == count
    reuse.forget()
    np.testing.assert_array_equal(reused, run(1))


def tied():
    first = nn.Dense(3)
    return nn.Sequential([first, first, nn.Dense(2)])


def test_models_that_differ_share_nothing(traces):
    def stack(*middle, **first):
        return nn.Sequential([nn.Dense(3, **first), *middle, nn.Dense(2)])

    slope, leak = [0.1], nn.LeakyReLU()
    method = jit(leak.forward)
    cases = [
        lambda: (stack(nn.Dense(3)), {}),
        lambda: (tied(), {}),
        lambda: (stack(nn.Dense(3), trainable=False), {}),
        lambda: (stack(nn.LeakyReLU(0.1)), {}),
        lambda: (stack(nn.LeakyReLU(0.2)), {}),
        lambda: (stack(), {}),
        lambda: (stack(), {"loss": "mae"}),
        lambda: (stack(), {"optimizer": optim.SGD(0.01, clip_norm=0.1)}),
        lambda: (stack(), {"optimizer": optim.SGD(0.01, schedule=optim.Warmup(3))}),
        lambda: (stack(), {"optimizer": optim.SGD(0.01, schedule=optim.Warmup(4))}),
        lambda: (stack(), {"optimizer": optim.SGD(0.01, groups={"t-0-*": optim.Adam()})}),
        lambda: (stack(), {"optimizer": optim.SGD(0.01, groups={"t-1-*": optim.Adam()})}),
        lambda: (stack(nn.Command(lambda x: x * slope[0])), {}),
        lambda: (stack(nn.Command(method)), {}),
    ]

    def run(case, afresh):
        if afresh:
            reuse.forget()
        model, options = case()
        return trained(model, **options).tolist()

    for slope[0] in (0.1, 0.2):
        leak.slope = slope[0]
        assert [run(case, False) for case in cases] == [run(case, True) for case in cases]


def test_a_reused_program_notices_changes(traces):
    def run():
        model = nn.Sequential([nn.Dense(3), nn.Dropout(0.1), nn.Dense(2)])

        def change(progress):
            model.layers[0].trainable = progress.epoch != 1
            model.layers[1].rate = 0.5 * (progress.epoch > 1)
            progress.optimizer.momentum = 0.5 * (progress.epoch > 2)

        return trained(model, epochs=4, callbacks=[change])

    np.testing.assert_array_equal(run(), run())
    assert len(traces) == 4


def test_a_kept_program_does_not_keep_its_model():
    model = nn.Dense(2)
    trained(model)
    weights = weakref.ref(model.parameters()["t-0-0"])
    del model
    gc.collect()
    assert weights() is None


def test_an_order_of_ones_own():
    np.testing.assert_array_equal(
        trained(nn.Dense(2), shuffle=np.arange), trained(nn.Dense(2), shuffle=False)
    )
    with pytest.raises(ValueError, match="shuffle must return 37 whole numbers"):
        trained(nn.Dense(2), shuffle=lambda rows: np.arange(rows) + 1)


@pytest.mark.parametrize("wasted", [0, 10**6])
@pytest.mark.parametrize("gathered", [0, 700, 10**6])
def test_shuffled_rows_reach_the_step_from_any_memory(wasted, gathered, monkeypatch):
    monkeypatch.setattr(feeding, "MOST_WASTED", wasted)
    monkeypatch.setattr(batches, "GATHERED_BYTES", gathered)
    order = RNG.permutation(len(X))
    listed = [(X[rows], Y[rows]) for rows in np.split(order, range(8, len(X), 8))]
    expected = nn.Dense(2).fit(listed, epochs=2, rng=0)["loss"]
    for x in (X, np.asfortranarray(X), X.astype(">f8"), X.repeat(2, axis=0)[::2]):
        history = nn.Dense(2).fit(x, Y, epochs=2, batch_size=8, shuffle=lambda _: order, rng=0)
        np.testing.assert_allclose(history["loss"], expected, rtol=1e-12)
