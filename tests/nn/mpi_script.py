"""Run by test_mpi.py on several ranks. Each check trains together, and again alone to compare."""

import contextlib
import io
import os
import pickle
import sys
from pathlib import Path

import numpy as np

import ccvnn
from ccvnn import nn, optim

comm = ccvnn.mpi.world()
rank, size = comm.rank, comm.size
X = np.random.default_rng(0).standard_normal((41, 3))
Y = np.sin(X[:, :2] * 2)
WEIGHTS = np.arange(41) % 4
SHARD = {2: [slice(0, 30), slice(30, 41)], 3: [slice(0, 30), slice(0, 0), slice(30, 41)]}[size][
    rank
]


def network():
    return nn.Sequential([nn.Dense(5), nn.BatchNorm(), nn.Tanh(), nn.Dropout(0.2), nn.Dense(2)])


def tensors(model):
    return np.concatenate([x.ravel() for x in (model.parameters() | model.states()).values()])


def assert_alike(shared, alone):
    np.testing.assert_allclose(shared, alone, rtol=1e-9, atol=1e-12)
    assert len(set(comm.allgather(np.asarray(shared).tobytes()))) == 1


def compare(ours, whole, options=dict):
    shared, alone = network(), network()
    expected = alone.fit(**whole, **options(), optimizer=optim.SGD(0.1, accumulate=2), rng=0)
    sgd = optim.SGD(0.1 + rank, accumulate=2)
    history = shared.fit(**ours, **options(), optimizer=sgd, rng=rank, comm=comm)
    assert_alike(tensors(shared), tensors(alone))
    assert list(history) == list(expected)
    assert_alike(list(history.values()), list(expected.values()))
    return shared, history


def whole_data():
    data = {"x": X, "y": Y, "sample_weight": WEIGHTS, "validation_data": (X[:1], -Y[:1])}
    metrics = {"mae": "mae", "worst": lambda out, y, weights: np.max(abs(out - y))}
    data |= {"batch_size": 7, "epochs": 40, "metrics": metrics}  # the last batch has two rows
    data["validation_data"] += (np.ones(1),)
    model, history = compare(data, data, lambda: {"callbacks": [nn.EarlyStopping(patience=3)]})
    assert history.epochs < 40
    assert_alike(model.evaluate(X, Y, comm=comm), model.evaluate(X, Y))


def uneven_shards():
    def data(rows):
        parts = X[rows], Y[rows], WEIGHTS[rows]
        return {"x": parts[0], "y": parts[1], "sample_weight": parts[2], "validation_data": parts}

    options = {"batch_size": 41, "epochs": 4, "shuffle": False}
    compare(data(SHARD) | {"sharded": True}, data(slice(None)), options.copy)


def shards_in_small_batches():
    """Every row counts once in an epoch, in as many steps as one process takes."""
    model, sgd = nn.Dense(2), optim.SGD(0)
    options = {"batch_size": 4, "optimizer": sgd, "comm": comm, "sharded": True}
    assert_alike(model.fit(X[SHARD], Y[SHARD], **options)["loss"][0], model.evaluate(X, Y))
    assert sgd.steps == 11


def streams():
    batches = [(X[:20], Y[:20]), (X[20:], Y[20:])]
    compare({"x": batches}, {"x": batches}, {"epochs": 2}.copy)
    own = [[(X[:15], Y[:15]), batches[1]], [(X[15:20], Y[15:20])], []][rank]
    compare({"x": own, "sharded": True}, {"x": batches}, {"epochs": 2}.copy)
    batches = [(X[:40], Y[:40]), (X[40:], Y[40:])]
    compare({"x": batches}, {"x": batches}, {"epochs": 2}.copy)


def trainer():
    def trained(rows, seed, **options):
        model = network().build(X, rng=seed)

        def loss(x, y):
            slope = ccvnn.grad(lambda x: np.sum(model(x, training=True) ** 2))(x)
            return np.mean((slope[:, :2] - y) ** 2)

        trainer = nn.Trainer(model, loss, optim.SGD(0.01, clip_norm=1), **options)
        return [trainer.step(X[rows], Y[rows]) for _ in range(3)], tensors(model)

    for shared, alone in zip(trained(SHARD, rank, comm=comm), trained(slice(None), 0), strict=True):
        assert_alike(shared, alone)


def one_exchange_a_step():
    model = nn.Sequential([nn.Dense(4), nn.Dense(2)])
    trainer = nn.Trainer(model, lambda x: np.mean(model(x) ** 2), optim.Adam(), comm=comm)
    trainer.step(np.float32(X[SHARD]))
    assert len(set(comm.allgather(tensors(model).tobytes()))) == 1
    ranks = ccvnn.mpi.ranks_of(comm)
    before = ranks.channel.exchanges
    assert trainer.step(np.float32(X[SHARD])).dtype == np.float32
    assert ranks.channel.exchanges == before + 1
    assert pickle.loads(pickle.dumps(ranks)) is ranks


def saving_and_stopping():
    def fit(epochs, **options):
        model = network()
        options |= {"batch_size": 21, "epochs": epochs, "rng": 0, "comm": comm, "sharded": True}
        return model.fit(X[SHARD], Y[SHARD], **options).epochs, tensors(model).tolist()

    def stop(progress):
        progress.stop |= progress.rank == size - 1 and progress.epoch == 2

    path = Path(sys.argv[2], f"rank {rank}")  # as if no disk were shared
    with contextlib.redirect_stderr(io.StringIO()) as printed:
        assert fit(9, callbacks=[nn.Checkpoint(path, every=5), stop], verbose=True)[0] == 2
    assert path.exists() == bool(printed.getvalue()) == (rank == 0)
    assert fit(4, resume=path) == fit(4)


def callbacks_on_rank_0_only():
    def options():
        callbacks = [nn.ReduceOnPlateau(patience=1), nn.EarlyStopping(patience=3)]
        return {"callbacks": callbacks, "validation_data": (X, -Y), "epochs": 30, "rng": 0}

    shared, alone = nn.Dense(2), nn.Dense(2)
    ours = options() | ({"callbacks": []} if rank else {})
    shared.fit(X, Y, optimizer=optim.SGD(0.1), comm=comm, **ours)
    assert alone.fit(X, Y, optimizer=optim.SGD(0.1), **options()).epochs < 30
    assert_alike(tensors(shared), tensors(alone))


def batch_norm_in_a_loop():
    def trained(rows, **options):
        cell = nn.Sequential([nn.Dense(3), nn.BatchNorm(), nn.Dropout(0.3)]).build(X, rng=0)

        def loss(x):
            return np.mean(
                ccvnn.scan(lambda h, _: (cell(h, training=True), None), x, length=2)[0] * x
            )

        nn.Trainer(cell, loss, optim.SGD(0.1), **options).step(X[rows])
        return tensors(cell)

    assert_alike(trained(SHARD, comm=comm), trained(slice(None)))


def batch_norm_in_a_branch_that_all_take():
    def trained(rows, **options):
        norms = [nn.BatchNorm().build(X) for _ in range(2)]
        branches = [lambda x, norm=norm: norm(x, training=True) for norm in norms]

        def loss(x, i):
            return np.mean(ccvnn.switch(i, branches, x) * x)

        trainer = nn.Trainer(norms, loss, optim.SGD(0.1), **options)
        return [trainer.step(X[rows], i) for i in (0, 1, 1)]

    assert_alike(trained(SHARD, comm=comm), trained(slice(None)))


def freed_communicators():
    """MPICH has room for 2,048 at once."""
    for cycle in range(2100):
        part = comm.Split(rank < 2) if cycle % 2 else comm.Dup()
        if cycle % 700 < 2:
            nn.Dense(2).fit(X, Y, comm=part)
        trainer = nn.Trainer(model := nn.Dense(2), lambda x: model(x).sum(), optim.SGD(), comm=part)
        part.Free()
    try:
        trainer.step(X)
    except ValueError as error:
        print(error)


def shared_errors():
    def message(*data, model=None, **options):
        try:
            (model or nn.Dense(2)).fit(*data, comm=comm, **options)
        except (ValueError, FloatingPointError, OSError) as error:
            return str(error)
        return ""

    assert "sharded=True" in message(X + rank, Y)
    assert "sharded=True" in message([(X, Y)] * (rank + 1))
    assert "batch_size" in message(X, Y, batch_size=8 + rank)
    assert "validation_data" in message(X, Y, validation_data=None if rank else (X, Y))
    assert "not finite" in message(X, Y + (np.nan if rank else 0), sharded=True)
    assert "no rank has any rows" in message(X[:0], Y[:0], sharded=True)
    assert "models or optimizers" in message(X, Y, model=nn.Dense(2, bias=not rank))
    assert "nowhere" in message(X, Y, resume=Path(sys.argv[2], "nowhere"))


def cores_are_shared():
    assert ccvnn.get_num_threads() <= max(1, os.cpu_count() // size)


def right():
    whole_data()
    uneven_shards()
    shards_in_small_batches()
    streams()
    trainer()
    one_exchange_a_step()
    saving_and_stopping()
    callbacks_on_rank_0_only()
    batch_norm_in_a_loop()
    batch_norm_in_a_branch_that_all_take()
    shared_errors()
    cores_are_shared()
    print("all is well")


globals()[sys.argv[1]]()
