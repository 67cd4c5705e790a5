"""The mapping, and arrays coming back exactly."""

import io
import sqlite3
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import ccvnn
from ccvnn.store import layout
from tests.store.helpers import assert_same, dim, noise, put, sql

DTYPES = [np.dtype(order + code) for code in "?bBhHiIqQefdFD" for order in "<>"]
DTYPES += map(np.dtype, ["g", "G", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4])


@st.composite
def arrays(draw):
    dtype = draw(st.sampled_from(DTYPES))
    shape = draw(hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=9))
    shape += (1,) * draw(st.sampled_from([0, 0, 0, 11, 60]))
    size = int(np.prod(shape)) * dtype.itemsize
    data = np.random.default_rng(size).integers(0, 2 if dtype == "?" else 256, size, np.uint8)
    array = np.ndarray(shape, dtype, data.tobytes())
    steps = [slice(None, None, draw(st.sampled_from([1, -1, 2]))) for _ in shape[:4]]
    return array[(*steps, ...)].transpose(draw(st.permutations(range(len(shape)))))


@settings(max_examples=300)
@given(
    st.dictionaries(
        st.text(st.characters(codec="utf-8", exclude_characters="\0")), arrays(), max_size=3
    ),
    st.sampled_from([None, "zip"]),
    st.sampled_from([1500, 10**9]),
)
def test_any_array_comes_back_under_any_name(tensors, codec, limit):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, limit)
        ccvnn.save(connection, tensors, codec)
        loaded = ccvnn.load(connection)
    assert list(loaded) == list(tensors)
    for name, array in tensors.items():
        assert_same(loaded[name], array)
        assert loaded[name].flags.writeable


@pytest.mark.parametrize("codec", [None, "zip"])
@pytest.mark.parametrize("shape", [(300_001,), (1000, 77, 3), (3, 100_003)])
def test_slices_dtypes_and_out(connection, shape, codec):
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 200_001)
    store, x = ccvnn.Store(connection, "a"), noise(shape[::-1]).T
    store.write("x", x, codec)
    assert_same(store["x"], x)
    for rows in [np.s_[:], np.s_[1:-1], np.s_[5:2], np.s_[::-1], np.s_[1::7], np.s_[::-600]]:
        assert_same(store.read("x", rows=rows), x[rows])
        assert_same(store.read("x", "float16", rows=rows), x[rows].astype("float16"))
        out = np.zeros(x[rows].shape[::-1]).T
        assert store.read("x", out=out, rows=rows) is out
        assert_same(out, x[rows].astype(float))


def test_every_type_of_ml_dtypes_comes_back(connection):
    kinds = [x for x in vars(ml_dtypes).values() if isinstance(x, type) and np.generic in x.__mro__]
    kinds = list(dict.fromkeys(kinds))
    ccvnn.save(connection, {kind.__name__: np.ones(2, kind) for kind in kinds})
    assert [x.dtype for x in ccvnn.load(connection).values()] == kinds


def test_out_is_checked(connection):
    store = ccvnn.Store(connection, "a")
    store.update(x=np.full(3, 1.5), b=np.full(3, 1.5, ml_dtypes.bfloat16))
    with pytest.raises(ValueError, match=r"'x' gives shape \(3,\), but out has \(1, 3\)"):
        store.read("x", out=np.zeros((1, 3)))
    for name in "xb":
        with pytest.raises(TypeError, match="cannot hold"):
            store.read(name, out=np.zeros(3, int))
        assert store.read(name, int, np.zeros(3, int)).tolist() == [1] * 3
        for dtype in (np.float16, ml_dtypes.bfloat16):
            assert store.read(name, out=np.zeros(3, dtype)).tolist() == [1.5] * 3


def test_integers_do_not_wrap_into_out(connection):
    store = ccvnn.Store(connection, "a")
    store["n"] = np.array([300], np.int16)
    with pytest.raises(TypeError, match="cannot hold"):
        store.read("n", out=np.zeros(1, np.int8))
    assert store.read("n", out=np.zeros(1, np.int32)) == 300


def test_split_rows_stream(path):
    x = noise((2000, 2000)).T
    out = np.empty(x.shape)
    with closing(sqlite3.connect(path)) as connection:
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 7_000_000)
        store = ccvnn.Store(connection, "a")
        tracemalloc.start()
        store["x"] = x
        store.read("x", out=out)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 4e6
    assert np.array_equal(out, x)


def test_an_axis_too_long_for_ccv_is_folded(connection, monkeypatch):
    assert layout.choose(np.dtype("u1"), (2**31 + 11,)).carrier_shape == (2049, 2**20)
    monkeypatch.setattr(layout, "MAX_AXIS", 2**20)
    x = noise(2**20 + 13)
    ccvnn.save(connection, {"x": x})
    assert connection.execute("SELECT dim FROM tensors").fetchone() == (dim(2, 2**20),)
    assert_same(ccvnn.load(connection)["x"], x)


def test_it_is_a_mapping(path):
    ccvnn.save(path, {"x": np.ones(2), "y": np.ones(3), "z": [1, 2]})
    ccvnn.save(path, {"x": 4.0})
    with ccvnn.Store(path, "a") as store:
        assert (list(store), len(store), store.pop("x")) == (["y", "z", "x"], 3, 4)
        for missing in ("x", "Y", 3, "y\0", "\ud800"):
            assert missing not in store
            assert store.get(missing) is None
        with pytest.raises(KeyError):
            del store["x"]
        with ThreadPoolExecutor(3) as pool:
            assert [x.size for x in pool.map(store.read, "yz" * 20)] == [3, 2] * 20
        store.clear()
    assert ccvnn.load(path) == {}
    with pytest.raises(ValueError, match="closed"):
        len(store)
    with ccvnn.Store(path) as store, pytest.raises(io.UnsupportedOperation, match="mode 'a'"):
        store["x"] = 1


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("bad", np.array([{}]), "'bad'.*never pickled"),
        ("bad", np.array(["a"]), "only numbers"),
        ("bad", np.zeros(2, "f4,i4"), "only numbers"),
        ("bad", np.ma.array([1, 2], mask=[0, 1]), "mask"),
        (3, 1.0, "must be a str"),
        ("a\0b", 1.0, "without NUL"),
    ],
)
def test_a_refused_tensor_undoes_the_whole_save(connection, name, value, message):
    ccvnn.save(connection, {"x": 1})
    with pytest.raises((TypeError, ValueError), match=message):
        ccvnn.save(connection, {"x": 2, name: value})
    assert ccvnn.load(connection) == {"x": 1}


def test_transactions_nest(path):
    def fail(store):
        with store.transaction():
            store["x"] = noise(10**6)
            del store["y"]
            raise KeyboardInterrupt

    with ccvnn.Store(path, "a") as store:
        with store.transaction():
            store.update(x=1, y=2)
            assert ccvnn.load(path) == {}
            with pytest.raises(KeyboardInterrupt):
                fail(store)
        with pytest.raises(KeyboardInterrupt):
            fail(store)
    assert ccvnn.load(path) == {"x": 1, "y": 2}


def test_a_thread_does_not_wait_for_itself(path):
    with ccvnn.Store(path, "a") as store, store.transaction():
        store["x"] = np.ones(10**6)  # more than SQLite keeps in memory
        for mode in "ra":
            with pytest.raises(TimeoutError, match="same thread"):
                ccvnn.Store(path, mode, timeout=5)


def test_the_callers_connection_is_left_as_it_was(connection):
    connection.execute("CREATE TABLE notes (text)")
    connection.execute("PRAGMA user_version = 200")
    connection.execute("INSERT INTO notes VALUES ('open')")
    connection.text_factory, connection.row_factory = bytes, lambda _, row: {"row": row}
    with ccvnn.Store(connection, "a") as store:
        store["x"] = np.int16(1)
        with pytest.raises(TypeError):
            store["y"] = None
        assert dict(store) == {"x": 1}
    assert connection.in_transaction
    assert connection.execute("SELECT * FROM notes").fetchall() == [{"row": (b"open",)}]
    connection.rollback()
    assert ccvnn.load(connection) == {}


@pytest.mark.parametrize("first", ["SELECT 1", "DELETE FROM tensors", "DROP TABLE tensors"])
def test_a_row_that_ccv_replaces_loses_our_entry(path, first):
    ccvnn.save(path, {"x": np.ones(2, complex)})
    sql(path, first)
    put(path, "x", 0x1000, (2, 16), bytes(range(32)))
    for _ in range(2):
        assert_same(ccvnn.load(path)["x"], np.arange(32, dtype="u1").reshape(2, 16))
        ccvnn.save(path, {"y": 1})


def test_entries_follow_changes_made_in_sql(path):
    ccvnn.save(path, {"x": np.array([1j]), "y": np.ones(1)})
    sql(path, "UPDATE tensors SET name = 'z' WHERE name = 'x'")
    sql(path, "UPDATE tensors SET data = zeroblob(8) WHERE name = 'y'")
    sql(path, "VACUUM")
    assert ccvnn.load(path) == {"z": 1j, "y": 0}
