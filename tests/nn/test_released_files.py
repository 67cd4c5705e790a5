"""Checkpoints and runs that earlier releases wrote must open whole, and go on as they would have.

The archive has the files that each release's `write` made, and what its `read` gave for them.
Never rewrite it.
"""

from pathlib import Path

import numpy as np
import pytest

from ccvnn import nn, optim

X = np.sin(np.arange(96.0) ** 2).reshape(32, 3)
Y = X @ [1.0, -2.0, 0.5]


def network(*more):
    layers = [nn.Dense(4), nn.BatchNorm(), nn.Dropout(0.3), *more, nn.Dense(1, name="head")]
    return nn.Sequential(layers).build(X, rng=0)


def flat(*parts):
    return np.concatenate([np.ravel(x) for part in parts for x in part.values()])


def run(model, path, epochs, resume=None):
    groups = {"t-head-*": optim.RMSProp(momentum=0.5, schedule=optim.Warmup(9))}
    optimizer = optim.Adam(0.1, schedule=optim.CosineDecay(20), accumulate=3, groups=groups)
    callbacks = [nn.Checkpoint(path), nn.EarlyStopping(), nn.ReduceOnPlateau(patience=1)]
    options = {"batch_size": 8, "epochs": epochs, "validation_data": (X, -Y), "rng": 0}
    history = model.fit(X, Y, optimizer=optimizer, callbacks=callbacks, resume=resume, **options)
    return flat(model.parameters(), model.states(), history)


def trainer():
    net, k = network(), nn.Parameter(1.0, dtype="float16").build()

    def loss():
        return nn.losses.mse(net(X, training=True), Y) + k() ** 2

    return nn.Trainer([net, k], loss, optim.Adam(0.01))


def write(path):
    """Each save follows one of a deeper model, whose last rows those releases left in the file."""
    network(nn.Dense(4)).save(path, "net")
    (model := network()).fit(X, Y, rng=0)
    model.save(path, "net")
    run(network(nn.Dense(4)), path, 1)
    run(network(), path, 4)
    steps = trainer()
    steps.step(), steps.step()
    steps.save(f"{path}2")


def read(path):
    (model := network()).load(path, "net")
    (steps := trainer()).load(f"{path}2")
    losses = [steps.step(), steps.step()]
    return {"model": model(X), "run": run(network(), path, 7, path), "losses": losses}


@pytest.mark.parametrize("release", ["2f70d24", "ad21ef5"])
def test_checkpoints_and_runs_of_version_1(release, tmp_path):
    with np.load(Path(__file__).with_name("checkpoints-version-1.npz")) as stored:
        for name in ("file", "file2"):
            (tmp_path / name).write_bytes(stored[f"{release}|{name}"].tobytes())
        for key, value in read(tmp_path / "file").items():
            tolerance = 1e-3 if key == "losses" else 1e-6
            np.testing.assert_allclose(value, stored[f"{release}|{key}"], tolerance, 1e-7)
