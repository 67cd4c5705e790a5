"""Files that others wait for, fork with or copy over, and file systems without locks."""

import errno
import os
import shutil
import sqlite3
import struct
import subprocess
import sys
import textwrap
import threading
from contextlib import closing

import numpy as np
import pytest
import safetensors.numpy

import ccvnn
from ccvnn.cli.formats import opened
from ccvnn.store import database
from tests.store.helpers import assert_same, noise, put, snapshot, sql


def run(code, path, **environment):
    """Run a script in a process of its own, and return the lines that it prints."""
    head = "import os, sys, numpy as np, ccvnn\npath = sys.argv[1]\n"
    command = [sys.executable, "-W", "ignore", "-c", head + textwrap.dedent(code), path]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=100, env=os.environ | environment
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


# Copies


def two_files(path, write=ccvnn.save):
    """Make two files in the same way, so that SQLite's counts of their commits agree."""
    other = path.with_name("other")
    for each, value in [(path, 1.0), (other, 2.0)]:
        write(each, {name: np.full(3000, value, "f") for name in "ab"})
    os.utime(path, (0, 0))  # the system's clock may not tick before the copy
    return other


def without_checksums(path, tensors):
    for name, array in tensors.items():
        put(path, name, 0x4000, array.shape, array.tobytes())


@pytest.mark.parametrize("write", [ccvnn.save, without_checksums])
@pytest.mark.parametrize("mode", "ra")
def test_a_store_keeps_no_pages_of_a_file_that_was_copied_over(path, write, mode):
    other = two_files(path, write)
    with ccvnn.Store(path, mode) as store:
        assert set(store["a"]) == {1}
        shutil.copyfile(other, path)
        if mode == "a":
            store["c"] = [2]
        assert {value for array in store.values() for value in array} == {2}
        store.check()


@pytest.mark.parametrize("write", [ccvnn.save, without_checksums])
def test_a_copy_during_a_transaction_is_an_error(path, write):
    other = two_files(path, write)
    with (
        ccvnn.Store(path) as store,
        pytest.raises(OSError, match="while it was read"),
        store.transaction(),
    ):
        shutil.copyfile(other, path)


def test_a_store_stays_with_a_file_whose_name_is_taken(path):
    other = two_files(path)
    with ccvnn.Store(path) as store:
        other.replace(path)
        assert set(store["b"]) == {1}


@pytest.mark.parametrize("replace", [shutil.copyfile, os.replace])
def test_pointers_are_not_followed_into_another_side_file(path, replace):
    put(path, "x", 0x4000, (3,), struct.pack("<QQ", 0, 12), 0x10000000)
    side, other = path.with_name(f"{path.name}-tensordata"), path.with_name("other")
    np.ones(3, "f").tofile(side)
    np.zeros(3, "f").tofile(other)
    os.utime(side, (0, 0))
    with ccvnn.Store(path) as store:
        assert set(store["x"]) == {1}
        replace(other, side)
        with pytest.raises(OSError, match="tensordata while it was read"):
            store["x"]


@pytest.mark.parametrize(
    ("suffix", "write"),
    [(".npz", lambda path, x: np.savez(path, **x)), (".safetensors", None)],
)
def test_the_command_line_notices_a_copy(path, suffix, write):
    write = write or (lambda path, x: safetensors.numpy.save_file(x, path))
    write(path := path.with_suffix(suffix), {"x": np.ones(3)})
    os.utime(path, (0, 0))
    with pytest.raises(OSError, match="while it was read"), opened(path):
        path.write_bytes(path.read_bytes())


# Waits


@pytest.fixture
def clock(monkeypatch):
    """Time for stores, which passes only while they sleep."""

    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds
            self.on_sleep()

        def on_sleep(self):
            pass

    monkeypatch.setattr(database, "time", clock := Clock())
    return clock


@pytest.mark.parametrize("on_own_connection", [False, True])
def test_a_timeout_is_for_all_the_waits_of_a_save(path, clock, on_own_connection):
    ccvnn.save(path, {"x": 1})
    with (
        closing(sqlite3.connect(path)) as reader,
        closing(sqlite3.connect(path, timeout=77)) as own,
    ):
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM tensors").fetchall()
        with ccvnn.Store(own if on_own_connection else path, "a", timeout=0.5) as store:

            def tensors():
                assert store._database.run("PRAGMA busy_timeout") == [(0,)]  # for each page
                yield from ((f"t{i}", np.zeros(50_000)) for i in range(20))

            for total in (0.5, 1):
                with pytest.raises(TimeoutError, match="still locked"):
                    store.update(tensors())
                assert clock.now == pytest.approx(total)
        assert own.execute("PRAGMA busy_timeout").fetchall() == [(77_000,)]
    assert ccvnn.load(path) == {"x": 1}


def test_waits_to_begin_and_to_commit_share_the_timeout(path, clock):
    ccvnn.save(path, {"x": 1})
    with (
        ccvnn.Store(path, "a", timeout=1) as store,
        closing(sqlite3.connect(path)) as reader,
        closing(sqlite3.connect(path)) as writer,
    ):
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM tensors").fetchall()
        writer.execute("BEGIN IMMEDIATE")
        clock.on_sleep = lambda: clock.now > 0.6 and writer.rollback()
        with pytest.raises(TimeoutError):
            store["x"] = 2
        assert (clock.now, writer.in_transaction) == (pytest.approx(1), False)
        clock.on_sleep = reader.rollback
        store["x"] = 3
    assert ccvnn.load(path) == {"x": 3}


def test_the_timeout_holds_between_threads_that_share_a_store(path):
    errors = []

    def write():
        try:
            store["x"] = 1
        except TimeoutError as error:
            errors.append(error)

    with ccvnn.Store(path, "a", timeout=0.01) as store, store.transaction():
        (thread := threading.Thread(target=write)).start()
        thread.join(60)
    assert len(errors) == 1


# Forks


@pytest.mark.parametrize("size", [0, 10, 10**6])  # the last is more than SQLite's cache holds
def test_a_pool_forked_inside_a_transaction_writes_after_it(path, size):
    code = f"""
    import multiprocessing

    def write(name):
        with ccvnn.Store(path, "a", timeout=20) as own:
            own[name] = 1
        store[name + name] = store["old"]

    ccvnn.save(path, {{"old": 1}})
    with ccvnn.Store(path, "a", timeout=20) as store:
        with store.transaction():
            if {size}:
                store["old"] = np.ones({size})
            pool = multiprocessing.get_context("fork").Pool(2)
            pool.map(abs, range(9))
            assert os.path.exists(path + "-journal") == bool({size})
            store["new"] = 1
        pool.map(write, "ab")
        pool.terminate()
        store.check()
    """
    run(code, path)
    saved = ccvnn.load(path)
    assert sorted(saved) == ["a", "aa", "b", "bb", "new", "old"]
    assert saved["old"].sum() == saved["bb"].sum() == max(size, 1)


@pytest.mark.parametrize("leave", ["sys.exit()", "pass"])
def test_a_child_neither_undoes_nor_commits_what_its_parent_writes(path, leave):
    code = f"""
    ccvnn.save(path, {{"x": np.zeros(10**6)}})
    with ccvnn.Store(path, "a") as store:
        for value in (1, 2):
            try:
                with store.transaction():
                    store["x"] = np.full(10**6, value)
                    if child := os.fork():
                        assert os.wait()[1] == 0
                        1 / (2 - value)
                    else:
                        {leave}
            except ZeroDivisionError:
                pass
            if not child:
                break
            print(set(store["x"].tolist()), flush=True)
    """
    assert run(code, path) == ["{1}", "{1}"]
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]


def test_a_child_forked_inside_a_read_can_read_and_then_write(path):
    code = """
    import multiprocessing

    def read():
        return int(store["x"])

    ccvnn.save(path, {"x": 1})
    with ccvnn.Store(path) as store, store.transaction():
        pool = multiprocessing.get_context("fork").Pool(1)
        print(pool.apply(read))
    pool.apply(ccvnn.save, (path, {"x": 2}))
    pool.terminate()
    """
    assert run(code, path) == ["1"]
    assert ccvnn.load(path) == {"x": 2}


@pytest.mark.parametrize("ends", [True, False])
def test_a_fork_beside_another_threads_transaction(path, ends):
    code = f"""
    import multiprocessing, threading

    ccvnn.store.forks.PATIENCE = 60 if {ends} else 0
    begun, end = threading.Event(), threading.Event()
    os.register_at_fork(**{{"before" if {ends} else "after_in_parent": end.set}})

    def write():
        with ccvnn.Store(path, "a") as store, store.transaction():
            store["thread"] = 1
            begun.set()
            end.wait()

    threading.Thread(target=write).start()
    begun.wait()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            pool.apply(ccvnn.save, (path, {{"child": 1}}))
        except RuntimeError as error:
            print(error)
    """
    assert ["was forked while" in line for line in run(code, path)] == ([] if ends else [True])
    assert sorted(ccvnn.load(path)) == (["child", "thread"] if ends else ["thread"])


# File systems without locks

NO_LOCKS = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>

/* Linux's F_GETLK, F_SETLK and F_SETLKW are 5 to 7. */
#define REFUSING(name) int name(int file, int command, void *argument) { \\
    if (command >= 5 && command <= 7) { errno = atoi(getenv("LOCK_ERROR")); return -1; } \\
    return ((int (*)(int, int, ...))dlsym(RTLD_NEXT, #name))(file, command, argument); }
REFUSING(fcntl)
REFUSING(fcntl64)
"""


@pytest.fixture(scope="module", params=[errno.ENOLCK, errno.ENOSYS])
def no_locks(request, tmp_path_factory):
    """The environment of a process whose every lock is refused."""
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    library = tmp_path_factory.mktemp("mock") / "no_locks.so"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library, "-ldl"]
    environment = {k: v for k, v in os.environ.items() if k != "LD_PRELOAD"}
    subprocess.run(command, input=NO_LOCKS, text=True, check=True, env=environment)
    preloaded = f"{os.environ.get('LD_PRELOAD', '')} {library}"
    return {"LD_PRELOAD": preloaded, "LOCK_ERROR": str(request.param)}


def test_reading_needs_no_locks(path, no_locks):
    x = noise(100_000)
    ccvnn.save(path, {"x": x})
    logged, killed = (shutil.copy(path, f"{path}.{kind}") for kind in ("logged", "killed"))
    run("""
    with ccvnn.Store(path, "a") as store, store.transaction():
        store["x"] = np.ones(10**6)
        os._exit(0)""", killed)  # fmt: skip
    code = """
    from ccvnn.cli import main

    print(ccvnn.load(path + ".logged")["y"])
    assert main(["convert", path, path + ".npz"]) == 0
    try:
        ccvnn.load(path + ".killed")
    except OSError as error:
        print(error)
    with ccvnn.Store(path) as store:
        try:
            with store.transaction():
                os.utime(path, (0, 0))
        except OSError as error:
            print(error)
        print(store.read("x", rows=slice(2)).shape)
    """
    with closing(sqlite3.connect(logged)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
        ccvnn.save(writer, {"y": 7})
        from_log, unfinished, changed, shape = run(code, path, **no_locks)
    assert (from_log, shape) == ("7", "(2,)")
    assert "under way or was interrupted" in unfinished
    assert "while it was read" in changed
    with np.load(f"{path}.npz") as converted:
        assert_same(converted["x"], x)
    assert_same(ccvnn.load(killed)["x"], x)


def test_writing_without_locks_names_the_cause(path, no_locks):
    ccvnn.save(path, {"x": 1})
    before = snapshot(path.parent)
    code = """
    import sqlite3
    from ccvnn.store.connecting import check_access, Path

    for attempt in (
        lambda: ccvnn.save(path, {"x": 2}),
        lambda: ccvnn.save(path + ".new", {"x": 2}),
        lambda: ccvnn.save(sqlite3.connect(path, timeout=1000), {"x": 2}),
        lambda: check_access(Path(path + ".new"), write=True),  # as before a fit
    ):
        try:
            attempt()
        except OSError as error:
            print(error)
    """
    assert ["has no locks" in line for line in run(code, path, **no_locks)] == [True] * 4
    assert snapshot(path.parent) == before
