"""Damaged files, other files, failed saves and other processes."""

import io
import os
import pickle
import shutil
import sqlite3
import struct
import subprocess
import sys
import time
import zipfile
import zlib
from contextlib import ExitStack, closing

import numpy as np
import pytest

import ccvnn
from ccvnn.store import FormatError, UnsupportedError
from tests.store.helpers import assert_same, noise, put, snapshot, sql

KILLS = int(os.environ.get("CCVNN_TEST_KILLS", "4"))
HUGE = (2**30, 2**20)


def python(code, *arguments):
    command = [
        sys.executable,
        "-c",
        f"import sys, numpy as np, ccvnn\n{code}",
        *map(str, arguments),
    ]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def zipped(member):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(member, "")
    return buffer.getvalue()


OTHER_FILES = {
    "PyTorch checkpoint": zipped("archive/data.pkl"),
    "torch.load": pickle.dumps(0x1950A86A20F9469CFC6C, 2),
    "npz archive": zipped("x.npy"),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "web page": b"<!DOCTYPE html><title>404</title>",
    "safetensors": struct.pack("<Q", 2) + b"{}",
    "pickle": pickle.dumps({}),
    "it is text": b"x",
    "begins with": bytes(5000),
}


@pytest.mark.parametrize("mode", "ra")
@pytest.mark.parametrize("kind", OTHER_FILES)
def test_another_kind_of_file_is_named_and_left_alone(path, kind, mode):
    path.write_bytes(OTHER_FILES[kind])
    before = snapshot(path.parent)
    with pytest.raises(FormatError, match=kind):
        ccvnn.Store(path, mode)
    assert snapshot(path.parent) == before


def test_paths_that_hold_no_tensor_file(path):
    with pytest.raises(FileNotFoundError):
        ccvnn.load(path)
    with pytest.raises(FileNotFoundError):
        ccvnn.save(path / "x", {})
    with pytest.raises(IsADirectoryError):
        ccvnn.load(path.parent)
    assert not path.exists()
    path.touch()
    with pytest.raises(FormatError, match="is empty"):
        ccvnn.load(path)
    sql(path, "CREATE TABLE notes (text)")
    with pytest.raises(FormatError, match="no table 'tensors', but 'notes'"):
        ccvnn.load(path)


def test_a_cut_download(path):
    put(path, "x", 0x4000, (5000,), noise(5000).tobytes())
    whole = path.read_bytes()
    for size in (10, 60, 4096, 9000, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(FormatError, match="cut short"):
            ccvnn.load(path)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((0x4000, (3,), bytes(11)), "too short"),
        ((0x4000, HUGE, bytes(300_000)), "too short"),
        *(
            ((0x20000, HUGE, b"\0\2" + bytes(98), id), "too short")
            for id in (0x217, 0x511, 0xF7217)
        ),
        *(
            ((0x20000, HUGE, b"\0\2" + bytes(98), 0x8A1E0B | n << 4), "too short")
            for n in (4, 9, 10)
        ),
        ((0x4000, (3, -1), bytes(12)), "dim"),
        ((0x4000, (), bytes(12)), "dim"),
        ((0x4000, b"\3\0\0\0", bytes(12)), "dim"),
        ((0x4000, (1,), "text"), "wrong kind"),
        ((0x3000, (1,), bytes(8)), "datatype 0x3000"),
        ((0x4000, (1,), bytes(4), 0, 2 | 1 << 32), "part 0 is missing"),
        ((0x4000, (9,), zlib.compress(bytes(10**7), wbits=-15), 0x217), "expands past"),
        ((0x4000, (9,), zlib.compress(bytes(35), wbits=-15), 0x217), "cut short"),
        ((0x4000, (9,), bytes(17), 0x10000000), "pointer"),
        ((0x4000, (9,), bytes(200), 0x18A1E9B), "rotated i8x"),
        ((2 << 32 | 0x4000, (9,), bytes(200), 0x8A1EAB), "q4k variant"),
    ],
)
def test_a_bad_row_is_named(path, row, message):
    put(path, "bad", *row)
    with pytest.raises(FormatError, match=f"tensor 'bad' in .*: .*{message}"):
        ccvnn.load(path)


def test_a_gap_in_the_parts(connection):
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 4097)
    ccvnn.save(connection, {"x": noise(4000)})
    for part, message in [(4, "checksum"), (1, "part 1 is missing")]:
        connection.execute("DELETE FROM tensor_splits WHERE part = ?", (part,))
        with pytest.raises(FormatError, match=f"'x'.*({message}|too short)"):
            ccvnn.load(connection)


@pytest.mark.parametrize("size", [100, 300_000])
def test_a_flipped_bit_is_caught(path, size):
    ccvnn.save(path, {"x": (x := noise(size))})
    data = bytearray(path.read_bytes())
    data[data.index(x[-4:].tobytes())] ^= 1
    path.write_bytes(data)
    with ccvnn.Store(path) as store:
        for rows in (None, slice(-1, None)):
            with pytest.raises(FormatError, match=r"'x'.*wrong checksum"):
                store.read("x", rows=rows)
        if size > 2**16:
            assert_same(store.read("x", rows=slice(9)), x[:9])


def test_checksums_cover_the_entry_and_newer_entries_are_refused(path):
    ccvnn.save(path, {"x": np.ones(2, "i2"), "y": 1})
    sql(path, "UPDATE ccvnn_tensors SET dtype = 'uint16' WHERE name = 'x'")
    sql(path, "UPDATE ccvnn_tensors SET version = 2 WHERE name = 'y'")
    with ccvnn.Store(path) as store:
        with pytest.raises(FormatError, match="wrong checksum"):
            store["x"]
        with pytest.raises(UnsupportedError, match=r"version 2.*upgrade"):
            store["y"]


@pytest.mark.parametrize("log", ["none", "closed", "open", "copied"])
def test_reading_changes_nothing_and_needs_no_write_access(tmp_path, log):
    path = tmp_path / "a ?#%41 é.ckpt"
    ccvnn.save(path, {"x": 1})
    with ExitStack() as stack:
        writer = stack.enter_context(closing(sqlite3.connect(path)))
        writer.execute(f"PRAGMA journal_mode = {'DELETE' if log == 'none' else 'WAL'}")
        ccvnn.save(writer, {"x": 2})
        if log == "copied":
            folder = tmp_path / "copy"
            shutil.copytree(tmp_path, folder, ignore=shutil.ignore_patterns("*-shm"))
            path = folder / path.name
        if log != "open":
            writer.close()
        before = snapshot(path.parent)
        assert ccvnn.load(path) == {"x": 2}
        path.chmod(0o444)
        path.parent.chmod(0o555)
        stack.callback(path.parent.chmod, 0o755)
        assert ccvnn.load(path) == {"x": 2}
        after = snapshot(path.parent)
    assert after.keys() == before.keys()
    assert after == before or log == "open"  # the writer's own index of the log may change


def test_a_reader_follows_a_file_that_has_a_log(path):
    ccvnn.save(path, {"x": 1})
    sql(path, "PRAGMA journal_mode = WAL")
    with ccvnn.Store(path) as reader, ccvnn.Store(path, "a") as writer:
        writer["x"] = 2
        assert reader["x"] == 2


def test_a_full_disk_leaves_the_old_content(connection):
    store = ccvnn.Store(connection, "a")
    store["x"] = 1
    connection.execute("PRAGMA max_page_count = 50")
    with pytest.raises(OSError, match="disk is full"):
        store.update(x=2, y=noise(10**6))
    assert dict(store) == {"x": 1}


@pytest.mark.slow
def test_a_write_that_the_system_refuses_leaves_the_old_content(path):
    ccvnn.save(path, {"x": 1})
    code = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
try:
    with ccvnn.Store(sys.argv[1], "a") as store, store.transaction():
        store["x"] = 2
        try:
            store["y"] = np.ones(10**6)
        except OSError:
            print("refused")
        store["z"] = 3
except (OSError, RuntimeError):
    print("ended")"""
    assert python(code, path).communicate()[0].split() == ["refused", "ended"]
    assert ccvnn.load(path) == {"x": 1}


def whole_generation(tensors):
    assert sorted(tensors) == ["a", "b", "c"]
    (generation,) = {value for array in tensors.values() for value in (array.min(), array.max())}
    return generation


SAVE_FOR_EVER = """
for n in range(int(sys.argv[2]), 10**9):
    sizes = {"a": 9, "b": 600_000 + n % 3 * 99_000, "c": 30_000}
    ccvnn.save(sys.argv[1], {name: np.full(size, n) for name, size in sizes.items()})
    print(n, flush=True)"""


@pytest.mark.slow
def test_a_killed_save_leaves_the_old_or_the_new(path):
    rng, journals = np.random.default_rng(KILLS), 0
    for kill in range(KILLS):
        with python(SAVE_FOR_EVER, path, 1000 * kill) as child:
            saved = child.stdout.readline()
            time.sleep(rng.uniform(0, 0.05))
            child.kill()
            last = int((saved + child.stdout.read()).split()[-1])
        journals += path.with_name("run.ckpt-journal").exists()
        assert whole_generation(ccvnn.load(path)) in (last, last + 1)
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]
    print(f"{journals} of {KILLS} kills left a journal")


def test_a_reader_sees_only_whole_saves(path):
    with python(SAVE_FOR_EVER, path, 0) as child:
        try:
            child.stdout.readline()
            seen = set()
            while len(seen) < 4 and child.poll() is None:
                seen.add(whole_generation(ccvnn.load(path)))
        finally:
            child.kill()
    assert len(seen) == 4


def test_writers_take_turns(path):
    code = "for n in range(15): ccvnn.save(sys.argv[1], {f'{sys.argv[2]}{n}': np.full(9000, n)})"
    for child in [python(code, path, prefix) for prefix in "abc"]:
        child.communicate()
        assert child.returncode == 0
    saved = {name: array[0] for name, array in ccvnn.load(path).items()}
    assert saved == {f"{prefix}{n}": n for prefix in "abc" for n in range(15)}


def test_opening_a_file_again_keeps_a_writers_lock(path):
    code = """
try:
    ccvnn.Store(sys.argv[1], "a", timeout=0)["x"] = 1
except TimeoutError as error:
    print(error)"""
    with ccvnn.Store(path, "a") as store, store.transaction():
        assert ccvnn.load(path) == {}
        assert "locked" in python(code, path).communicate()[0]


def test_a_write_to_a_file_that_has_gone_says_so(path):
    with ccvnn.Store(path, "a") as store:
        os.remove(path)
        with pytest.raises(FileNotFoundError, match="moved, replaced or deleted"):
            store["x"] = 1


def test_numbers_are_not_read_into_text_nor_waited_for_without_a_time(path):
    ccvnn.save(path, {"x": [0.125]})
    with ccvnn.Store(path) as store, pytest.raises(TypeError, match="only numbers"):
        store.read("x", out=np.empty(1, "U3"))
    with pytest.raises(ValueError, match="timeout is None"):
        ccvnn.Store(path, timeout=None)
