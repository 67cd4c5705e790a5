import copy
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import ccvnn
from ccvnn import nn

X = np.random.default_rng(0).standard_normal((5, 3)).astype(np.float32)


def network(seed, head=2, name=None):
    layers = [nn.Dense(4), nn.BatchNorm(), nn.Dense(head, name="head")]
    model = nn.Sequential(layers, name=name).build(X, rng=seed)
    model(X, training=True)
    return model


def tensors(model):
    return copy.deepcopy(model.parameters() | model.states())


@pytest.fixture
def path(tmp_path):
    network(0).save(tmp_path / "file")
    return tmp_path / "file"


def test_several_models_and_other_rows_share_a_file(path):
    ccvnn.save(path, {"other": X})
    network(1).save(path, "b")
    model = network(2)
    for name, seed in ((None, 0), ("b", 1)):
        model.load(path, name)
        np.testing.assert_array_equal(model(X), network(seed)(X))
    np.testing.assert_array_equal(ccvnn.load(path)["other"], X)
    with pytest.raises(ValueError, match=r"under name=.*'b'"):
        model.load(path, "c")


def test_connections_scalars_and_codecs():
    with closing(sqlite3.connect(":memory:")) as db:
        nn.Parameter(2.5).build().save(db, codec="zip")
        (parameter := nn.Parameter(0.0).build()).load(db)
    np.testing.assert_array_equal(parameter.value, np.float32(2.5), strict=True)


def test_all_faults_are_listed_and_nothing_changes(path):
    with ccvnn.Store(path, "a") as store:
        del store["r-1-1(0)"]
        store["t-0-1"] = np.full(4, 1e300)
    model = network(1, head=3)
    before = tensors(model)
    with pytest.raises(ValueError, match="does not fit") as caught:
        model.load(path)
    for fault in ("r-1-1(0) is missing", "(2, 4), not (3, 4)", "(2,), not (3,)", "too large"):
        assert fault in str(caught.value)
    np.testing.assert_equal(tensors(model), before)


def test_allowing_missing_tensors_and_renaming(path):
    model, saved = network(1, head=3, name="net"), tensors(network(0))
    assert model.load(path, allow_missing=True) == list(tensors(model))
    left = model.load(path, rename=lambda key: None if "head" in key else key.replace("net-0-", ""))
    assert left == ["t-net-0-head-0-0", "t-net-0-head-0-1"]
    np.testing.assert_array_equal(model.states()["r-net-0-1-0"], saved["r-1-0"])
    dense = nn.Dense(2).build(np.ones((1, 4), np.float32))
    dense.load(path, rename={"t-0-0": "t-head-0-0", "t-0-1": "t-head-0-1"})
    np.testing.assert_array_equal(dense.parameters()["t-0-0"], saved["t-head-0-0"])
    with pytest.raises(ValueError, match=r"has no .'t-head-0-0'"):
        dense.load(path, rename={"t-head-0-0": "t-0-0"})


def test_half_precision_rows_load_into_single(path):
    halves = {row: array.astype(np.float16) for row, array in ccvnn.load(path).items()}
    ccvnn.save(path, halves)
    (model := network(1)).load(path)
    expected = halves["t-0-0"].astype(np.float32)
    np.testing.assert_array_equal(model.parameters()["t-0-0"], expected, strict=True)


def test_loading_does_not_create_a_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        network(0).load(tmp_path / "absent")
    assert not list(tmp_path.iterdir())


def test_a_failed_save_keeps_the_old_rows(path):
    before = ccvnn.load(path)
    with closing(sqlite3.connect(path)) as db:
        db.execute(
            "CREATE TRIGGER refuse BEFORE INSERT ON tensors WHEN new.name = 'r-1-1(0)' "
            "BEGIN SELECT RAISE(ABORT, 'refused'); END"
        )
    with pytest.raises(Exception, match="refused"):
        network(1).save(path)
    np.testing.assert_equal(ccvnn.load(path), before)


def test_copying_and_sharing_between_models():
    source, copied, sharing = network(0), network(1), network(2)
    sharing(X)  # compiled before it shares
    copied.copy_from(source)
    sharing.share_from(source)
    before = source(X)
    source.fit(X, X[:, :2])
    np.testing.assert_array_equal(copied(X), before)
    np.testing.assert_array_equal(sharing(X), source(X))
    assert len(copied.copy_from({"t-0-1": np.ones(4)}, allow_missing=True)) == 7
    with pytest.raises(ValueError, match="cannot share"):
        sharing.share_from(source.copy().build(X.astype(float)))


def test_a_checkpoint_that_cannot_be_saved_is_refused_before_training(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    x, epochs = np.ones((4, 2)), []
    for path in (tmp_path / "absent" / "run.ckpt", tmp_path / "notes.txt", tmp_path):
        with pytest.raises((OSError, ValueError), match=tmp_path.name):
            nn.Dense(2).fit(x, x, epochs=9, callbacks=[epochs.append, nn.Checkpoint(path, every=9)])
    nn.Dense(2).fit(x, x, epochs=0, callbacks=nn.Checkpoint(tmp_path / "run.ckpt"))
    with pytest.raises(ValueError, match="unknown"):
        nn.Dense(2).build(x).save(tmp_path / "run.ckpt", codec="q9")
    assert not epochs
    assert [each.name for each in tmp_path.iterdir()] == ["notes.txt"]


def test_an_integer_state_is_not_wrapped_to_fit():
    layer = nn.Command(np.add, [nn.IN, nn.State(np.int8(0))]).build(np.ones(1))
    layer.copy_from({"r-0-0": np.int64(100)})
    with pytest.raises(ValueError, match="too large for int8"):
        layer.copy_from({"r-0-0": np.int64(300)})
    assert layer.states() == {"r-0-0": 100}
    with pytest.raises(TypeError, match="for a file, use load"):
        layer.copy_from("model.ckpt")


def test_ids_do_not_count_the_traces_of_a_loop():
    class Repeat(nn.Layer):
        def __init__(self, zero):
            super().__init__()
            self.zero, self.inner = zero, nn.Sequential([nn.Dense(2), nn.BatchNorm()])

        def forward(self, x):
            def body(state, _):
                return (self.inner(state[0]), state[1] + state[0].sum()), None

            return ccvnn.scan(body, (x, self.zero), length=3)[0][0]

    x = np.ones((3, 2), "f")
    a, b = (nn.Sequential([Repeat(zero), nn.Dense(1)]).build(x) for zero in (0.0, np.float32(0)))
    assert [*a.parameters(), *a.states()] == [*b.parameters(), *b.states()]
