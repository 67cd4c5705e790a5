"""Files that ccv and s4nnc wrote."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import ccvnn
from ccvnn.store import Codec, FormatError, UnsupportedError, register_codec
from tests.store.helpers import assert_same, snapshot, sql

CCV = ["tensors", "palettized", "split", "split_stale", "legacy_2020", "legacy_2024"]
S4NNC = ["external", "ezm7", "i8x", "i8x_packed", "lora", "lossless", "palettes"]
S4NNC += ["palettes_2024", "quirks", "qx_rows", "some_variables", "trailer"]


def ccv_values(fixtures, stem):
    with np.load(fixtures / f"ccv/tensors/{stem}.npz") as values:
        return {str(name): values[f"t{i}"] for i, name in enumerate(values["names"])}


def arrays(path):
    with np.load(path) as values:
        return dict(values)


def rows(path, query):
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
        return connection.execute(query).fetchall()


@pytest.mark.parametrize("stem", CCV)
def test_ccv_files_decode_bit_for_bit(fixtures, stem):
    loaded = ccvnn.load(fixtures / f"ccv/tensors/{stem}.sqlite3")
    expected = ccv_values(fixtures, stem)
    assert loaded.keys() == expected.keys()
    for name, values in expected.items():
        assert_same(loaded[name], values)


@pytest.mark.sanitized
@pytest.mark.parametrize("copied", [False, True])
@pytest.mark.parametrize("stem", S4NNC)
def test_s4nnc_files_decode_bit_for_bit(fixtures, connection, stem, copied):
    expected = arrays(fixtures / f"s4nnc/{stem}.npz")
    with ccvnn.Store(fixtures / f"s4nnc/{stem}.ckpt") as source:
        store = ccvnn.Store(connection, "a") if copied else source
        assert set(source) == set(expected)
        for name, values in expected.items():
            if copied:
                store.copy_from(source, name)
                if store.info(name).codec:
                    assert store.read_encoded(name) == source.read_encoded(name)
            assert store.info(name).shape == values.shape
            assert store.info(name).readable != name.startswith("iq")
            if name.startswith("iq"):
                with pytest.raises(UnsupportedError, match=f"codec {name.split('.')[0]},"):
                    store[name]
            else:
                assert_same(store.read(name, "float32" if ".bf16" in name else None), values)


@pytest.mark.parametrize("stem", ["ezm7", "i8x", "palettes"])
def test_lossy_encoders_match_upstream_in_size_and_error(fixtures, connection, stem):
    store, inputs = ccvnn.Store(connection, "a"), arrays(fixtures / f"s4nnc/{stem}.input.npz")
    with ccvnn.Store(fixtures / f"s4nnc/{stem}.ckpt") as upstream:
        for name, values in inputs.items():
            theirs = upstream.info(name)
            store.write(name, values.astype(theirs.dtype), name.split(".")[0].replace("_or_", "+"))
            assert store.info(name).codec == theirs.codec
            assert store.info(name).stored_bytes <= theirs.stored_bytes * 1.01
            if theirs.codec != "ezm7":
                assert store.info(name).stored_bytes == theirs.stored_bytes
            finite = np.isfinite(values)
            ours, limit = (
                np.sum((each[name][finite].astype("f8") - values[finite].astype("f8")) ** 2)
                for each in (store, upstream)
            )
            assert ours <= 1.01 * limit, name


def test_our_fpzip_streams_are_upstreams(fixtures, connection):
    pytest.importorskip("fpzip")
    store = ccvnn.Store(connection, "a")
    with ccvnn.Store(fixtures / "s4nnc/lossless.ckpt") as upstream:
        for name in [name for name in upstream if name.endswith(".smooth")]:
            store.write(name, upstream[name], "fpzip")
            assert store.read_encoded(name) == upstream.read_encoded(name)
    assert len(store) == 5


@pytest.mark.parametrize("stem", ["tensors", "split"])
def test_rows_are_written_as_ccv_writes_them(fixtures, connection, stem):
    source, store = fixtures / f"ccv/tensors/{stem}.sqlite3", ccvnn.Store(connection, "a")
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 4097)
    with ccvnn.Store(source) as theirs:
        for name in theirs:
            info = theirs.info(name)
            store.write(name, theirs[name], format=info.format, device=info.device)
    queries = ["SELECT * FROM tensors WHERE name NOT IN ('gpu', 'rank3') ORDER BY name"]
    queries += ["SELECT sql FROM sqlite_master WHERE name LIKE 'tensor%' ORDER BY name"]
    queries += ["SELECT * FROM tensor_splits ORDER BY name, part"] * (stem == "split")
    for query in queries:
        assert connection.execute(query).fetchall() == rows(source, query)


def test_a_users_codec_reads_what_was_refused(fixtures, own_registry, connection):
    class Invert(Codec):
        def __init__(self, name, identifier):
            self.name, self.identifier = name, identifier

        def encode(self, array):
            return (~array.view(np.uint8)).tobytes()

        def decode(self, data, shape, dtype):
            return (~np.frombuffer(data, np.uint8)).view(dtype).reshape(shape)

    expected, ours = ccv_values(fixtures, "encoded"), ccvnn.Store(connection, "a")
    with ccvnn.Store(fixtures / "ccv/tensors/encoded.sqlite3") as store:
        for name, identifier in [("low_id", 0x7E57), ("high_id", 0xF00D7E57)]:
            with pytest.raises(UnsupportedError, match=f"'{name}'.*{identifier:#x}"):
                store[name]
            register_codec(Invert(name, identifier))
            assert_same(store[name], expected[name])
            ours.write(name, expected[name], name)
            assert ours.read_encoded(name) == store.read_encoded(name)
            assert_same(ours[name], expected[name])
    for name, identifier in [("zip", 0x217), ("mine", 0x217), ("zip", 5), ("mine", 0x10000217)]:
        with pytest.raises(ValueError, match="clashes with 'zip'"):
            register_codec(Invert(name, identifier))


def test_a_missing_or_cut_side_file(fixtures, path):
    shutil.copyfile(fixtures / "s4nnc/external.ckpt", path)
    with ccvnn.Store(path) as store:
        assert store.info("q4p.f16.25x45").external
        assert store["raw.f32.33"].shape == (33,)
        with pytest.raises(FileNotFoundError, match=r"Fetch run\.ckpt-tensordata"):
            store["q4p.f16.25x45"]
        path.with_name("run.ckpt-tensordata").write_bytes(bytes(100))
        with pytest.raises(FormatError, match=r"'q4p.f16.25x45'.*has only 100"):
            store["q4p.f16.25x45"]


def test_a_trailer_store_is_never_opened_to_write(fixtures, path):
    shutil.copyfile(fixtures / "s4nnc/trailer.ckpt", path)
    before = snapshot(path.parent)
    with closing(sqlite3.connect(path)) as connection:
        for source in (path, connection):
            with pytest.raises(PermissionError, match="trailer store"):
                ccvnn.Store(source, "a")
    assert snapshot(path.parent) == before


def test_an_old_file_takes_only_names_that_it_can_keep(fixtures, path):
    shutil.copyfile(fixtures / "ccv/tensors/legacy_2020.sqlite3", path)
    ccvnn.save(path, {"42": np.int8(3)})
    with pytest.raises(ValueError, match="'042' into '42'"):
        ccvnn.save(path, {"042": np.ones(2)})
    assert_same(ccvnn.load(path)["42"], np.array(3, "int8"))


def test_orphan_parts_go_with_the_next_write(fixtures, path):
    shutil.copyfile(fixtures / "ccv/tensors/split_stale.sqlite3", path)
    with ccvnn.Store(path, "a") as store:
        store["shrunk"] = store["grown"] = np.ones(2)
        del store["resplit"]
    assert sql(path, "SELECT * FROM tensor_splits") == []
