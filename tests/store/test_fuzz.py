"""Mutated rows give an array or a FormatError, quickly and in little memory.

CCVNN_TEST_MUTATIONS and CCVNN_TEST_SEED make a longer or another run.
"""

import importlib.util
import os
import random
import sqlite3
import struct
import time
import tracemalloc
from collections import Counter
from contextlib import closing

import numpy as np
import pytest

import ccvnn
from ccvnn.store import FormatError, codecs
from tests.store.helpers import dim, noise

pytestmark = pytest.mark.sanitized

MUTATIONS = int(os.environ.get("CCVNN_TEST_MUTATIONS", "3000"))
SEED = int(os.environ.get("CCVNN_TEST_SEED", "0"))
EDGES = [0, 1, 2, 3, 7, 8, 16, 127, 128, 255, 512, 2**16, 2**24, 2**31 - 1, 2**31, 2**32 - 1]
DATATYPES = [0x1000, 0x2000, 0x4000, 0x8000, 0x10000, 0x20000, 0x80000]
IDENTIFIERS = [0, *codecs._by_identifier]


def sound_rows(connection, side):
    """Return rows of every codec, as [type, format, datatype, dim, data]."""
    store = ccvnn.Store(connection, "a")
    names = ["plain", "zip", "ezm7", "i8x", *(f"q{n}p" for n in range(4, 9)), "qx4", "qx5", "qx7"]
    for codec in names + ["fpzip"] * 2 * bool(importlib.util.find_spec("fpzip")):
        for dtype in ("f2", "f4", "f8"):
            store.write(
                f"{len(store)}", noise((3, 11, 35), float).cumsum(-1).round(1).astype(dtype), codec
            )
    query = (
        "SELECT type, format, datatype, dim, data FROM tensors WHERE type >> 32 OR datatype >> 32"
    )
    rows = [list(row) for row in connection.execute(f"{query} OR rowid < 4")]
    for low in (0xAB, 0xAC, 0xAD, 0xB3, 0xB4):
        for datatype in (0x20000, 0x80000):
            rows.append([(0x8A1E00 | low) << 32 | 1, 2, datatype, dim(5, 37), b"\x11" * 266])
    with side.open("wb") as file:
        for kind, form, datatype, shape, data in rows[::3]:
            head = data[:4] + bytes(4) if 0x8A1E4B <= kind >> 32 <= 0x8A1E8B else b""
            pointer = head + struct.pack("<QQ", file.tell(), file.write(data[len(head) // 2 :]))
            rows.append([kind | 1 << 60, form, datatype, shape, pointer])
    return rows


def mutate_bytes(rng, data):
    data, at = bytearray(data), rng.randrange(min(len(data), rng.choice([8, 32, 10**9])) + 1)
    match rng.randrange(5):
        case 0:
            del data[rng.choice([at, -1, -2, -9]) :]
        case 1:
            data[at - at % 4 : at - at % 4 + 4] = struct.pack("<I", rng.choice(EDGES))
        case 2:
            data[at:] = rng.choice([b"\0", b"\xff"]) * (len(data) - at + rng.choice([0, 500]))
        case _:
            data[at : at + 1] = rng.randbytes(1)
    return bytes(data)


def mutate(rng, row):
    row = row.copy()
    for choice in sorted(rng.choices(range(8), [9, 2, 2, 2, 2, 1, 1, 0.5], k=rng.randint(1, 2))):
        match choice:
            case 0:
                row[4] = mutate_bytes(rng, row[4])
            case 1:
                row[3] = mutate_bytes(rng, row[3])
            case 2:
                row[3] = dim(*(rng.randint(1, 40) for _ in range(rng.randint(1, 3))))
            case 3:
                row[0] = (rng.choice(IDENTIFIERS) | rng.choice([0, 0, 0, 1 << 28])) << 32
            case 4:
                row[2] = datatype = rng.choice(DATATYPES)
                if rng.random() < 0.5:
                    kind = 0x40000 | rng.randrange(3, 10) << 8 | datatype >> 12
                    row[2] = rng.choice(EDGES[:-2]) << 32 | kind
            case 5:
                row[rng.randrange(3)] ^= rng.choice([1 << rng.randrange(63), -(2**63)])
            case 6:
                row[1] |= 1 << 32
            case 7:
                row[rng.randrange(5)] = rng.choice([None, "text", 1.5, -1, b""])
                break
    return row


def entry(rng):
    dtype = rng.choice(["int16", ">float32", "bool", "object", "finfo", "float128/1", "", None, 5])
    shape = rng.choice([[], [0], [3, 5], [0, 2**62, 8], [2**64], [-1], [1] * 65])
    return rng.choice([1, 1, 1, 2, None]), dtype, str(shape), rng.choice([bytes(8), b"", None, "x"])


def test_mutated_rows(path):
    rng, outcomes, slowest = random.Random(SEED), Counter(), 0
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        rows = sound_rows(connection, path.with_name("run.ckpt-tensordata"))
        connection.execute("CREATE TABLE tensor_splits (name TEXT, part INTEGER, data BLOB)")
        store = ccvnn.Store(connection)
        tracemalloc.start()
        try:
            for _ in range(MUTATIONS):
                row = mutate(rng, rng.choice(rows))
                connection.execute("REPLACE INTO tensors VALUES ('x', ?, ?, ?, ?, ?)", row)
                connection.execute("DELETE FROM tensor_splits")
                part = rng.choice([0, 0, 1, None]), rng.choice([bytes(50), b"", None])
                connection.execute("INSERT INTO tensor_splits VALUES ('x', ?, ?)", part)
                if rng.random() < 0.05:
                    connection.execute("INSERT INTO ccvnn_tensors VALUES ('x',?,?,?,?)", entry(rng))
                start, error = time.process_time(), None
                try:
                    info, array = store.info("x"), store["x"]
                except FormatError as raised:
                    error = str(raised)
                slowest = max(slowest, time.process_time() - start)
                if error:
                    assert error.startswith("tensor 'x' in")
                else:
                    assert isinstance(array, np.ndarray)
                    assert (array.shape, array.dtype) == (info.shape, info.dtype)
                outcomes["refused" if error else "read"] += 1
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    print(dict(outcomes), f"slowest {slowest:.3f} s, peak {peak:,} bytes")
    assert peak < 64e6
    assert min(outcomes["read"], outcomes["refused"]) > MUTATIONS / 10
