import sqlite3
import struct
from contextlib import closing

import numpy as np


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.ravel().tobytes() == expected.ravel().tobytes()


def sql(path, statement, *values):
    """Run a statement as another program would."""
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, values).fetchall()


def dim(*shape):
    return struct.pack(f"<{len(shape)}i", *shape).ljust(48, b"\0")


def put(path, name, datatype, shape, data, identifier=0, form=2):
    """Write a row as ccv does."""
    sql(
        path,
        "CREATE TABLE IF NOT EXISTS tensors (name TEXT, type INTEGER, format INTEGER,"
        " datatype INTEGER, dim BLOB, data BLOB, PRIMARY KEY (name))",
    )
    shape = dim(*shape) if isinstance(shape, tuple) else shape
    row = name, identifier << 32 | 0xFFF01, form, datatype, shape, data
    sql(path, "REPLACE INTO tensors VALUES (?, ?, ?, ?, ?, ?)", *row)


def noise(shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def snapshot(folder):
    return {each.name: (each.read_bytes(), each.stat().st_mtime_ns) for each in folder.iterdir()}
