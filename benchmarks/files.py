"""Tensor files beside plain SQLite and safetensors, and codecs beside decoders in NumPy."""

import atexit
import itertools
import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Job, Row, Work


def _new_path():
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    return Path(folder, "tensors")


def _tensors(count, size):
    rng = np.random.default_rng(0)
    return {f"t{i}": rng.random(size // 4, np.float32) for i in range(count)}


def _ccvnn():
    import ccvnn

    return ccvnn.save, ccvnn.load


def _store():
    """A tensor at a time, through the mapping."""
    import ccvnn

    def save(path, tensors):
        with ccvnn.Store(path, "a") as store, store.transaction():
            for name, array in tensors.items():
                store[name] = array

    def load(path):
        with ccvnn.Store(path) as store, store.transaction():
            return dict(store)

    return save, load


def _sqlite():
    """SQLite's default settings. Like the others, it returns arrays that can be written."""

    def save(path, tensors):
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("CREATE TABLE tensors (name TEXT PRIMARY KEY, data BLOB)")
            db.executemany("INSERT INTO tensors VALUES (?, ?)", tensors.items())

    def load(path):
        with closing(sqlite3.connect(path)) as db:
            rows = db.execute("SELECT name, data FROM tensors")
            return {name: np.frombuffer(data, np.float32).copy() for name, data in rows}

    return save, load


def _safetensors():
    from safetensors.numpy import load_file, save_file

    def save(path, tensors):
        save_file(tensors, path)
        with path.open("rb+") as file:
            os.fsync(file)

    return save, load_file


def _read(library, tensors):
    (save, load), path = library(), _new_path()
    save(path, tensors)
    return Job(lambda: load(path)["t3"])


def _write(library, tensors):
    (save, load), path = library(), _new_path()
    save(path, tensors)
    sample = load(path)["t3"]

    def run():
        path.unlink()
        save(path, tensors)
        return sample

    return Job(run)


def _file_rows(count, size):
    def row(work, peer, target):
        name = f"Tensor file, {work.__name__[1:]} {count:,} x {size / 1024:,.0f} KB, beside {peer}"
        ours = {"load" if work is _read else "save": _ccvnn, "Store": _store}
        ours = {through: partial(work, library) for through, library in ours.items()}
        peers = {peer: partial(work, _sqlite if peer == "sqlite3" else _safetensors)}
        moved = Work({}, 2 * count * size)
        return Row(name, target, partial(_tensors, count, size), ours, peers, work=lambda _: moved)

    if size > 2**20:
        yield row(_read, "sqlite3", 2.5)
    yield row(_read, "safetensors", 0.67 if size > 2**20 else 0.33)
    yield row(_write, "safetensors", 0.33)


def _encoded(codec, shape):
    """Return a codec and float16 weights in its form. Tiling saves encoding all of them."""
    from ccvnn.store import codecs

    (codec,), rng = codecs.chain(codec), np.random.default_rng(0)
    if codec.name == "i8x":
        weights = np.resize(rng.normal(0, 0.02, 2**20).astype(np.float16), shape)
        return codec, memoryview(codec.encode(weights)), shape
    data = np.frombuffer(codec.encode(rng.normal(0, 0.02, 2**18).astype(np.float16)), np.uint8)
    return codec, np.r_[data[:4], np.tile(data[4:], -(-np.prod(shape) // 2**18))].data, shape


def _decode(problem):
    codec, data, shape = problem
    return Job(lambda: codec.decode(data, shape, np.dtype(np.float16))[::999])


def _palettes_in_numpy(data, shape, bits):
    """Work on a few blocks at a time, which stay in cache."""
    block = int.from_bytes(data[:4], "little")
    records = np.frombuffer(data[4:], np.uint8).reshape(-1, (2 << bits) + block * bits // 8)
    out, step = np.empty((len(records), block), np.float16), 2**16 // block
    for start in range(0, len(records), step):
        palettes, packed = np.hsplit(records[start : start + step], [2 << bits])
        indices = packed
        if bits < 8:
            unit = 8 // np.gcd(bits, 8)
            groups = packed.reshape(len(packed), -1, unit * bits // 8)
            indices = np.empty((*groups.shape[:2], unit), np.uint8)
            for k in range(unit):
                byte, used = divmod(k * bits, 8)
                field = groups[..., byte] << used
                if used + bits > 8:
                    field |= groups[..., byte + 1] >> 8 - used
                indices[..., k] = field >> 8 - bits
        flat = indices.reshape(len(packed), -1) + (np.arange(len(packed)) << bits)[:, None]
        palettes.view(np.float16).take(flat, out=out[start : start + step], mode="wrap")
    return out.ravel()[: np.prod(shape)].reshape(shape)


def _i8x_in_numpy(data, shape):
    integers = np.frombuffer(data, np.int8, np.prod(shape)).reshape(shape)
    scales = np.frombuffer(data[-2 * shape[0] :], np.float16).astype(np.float32)[:, None]
    out = np.empty(shape, np.float16)
    for start in range(0, len(out), 16):
        products = integers[start : start + 16] * scales[start : start + 16]
        products.view(np.uint32)[...] &= 0xFFFFE000  # ccv rounds towards zero
        out[start : start + 16] = products
    return out


def _decode_in_numpy(problem):
    codec, data, shape = problem
    if codec.name == "i8x":
        return Job(lambda: _i8x_in_numpy(data, shape)[::999])
    return Job(lambda: _palettes_in_numpy(data, shape, codec.bits)[::999])


def _decoded_bytes(problem):
    _, data, shape = problem
    return Work({}, data.nbytes + 2 * int(np.prod(shape)))


def _codec_row(codec, shape):
    name = f"Codec {codec}, decode {2 * np.prod(shape) / 1e6:.0f} MB of float16"
    problem = partial(_encoded, codec, shape)
    ours, peers = {"decode": _decode}, {"NumPy": _decode_in_numpy}
    return Row(name, 5, problem, ours, peers, tolerance=0, work=_decoded_bytes)


ROWS = [
    *itertools.chain.from_iterable(
        _file_rows(*size) for size in [(64, 2**23), (37, 5_300_004), (5000, 2**14), (3001, 23_004)]
    ),
    *(_codec_row(codec, (12_288, 4096)) for codec in ("q4p", "q5p", "q6p", "q7p", "q8p", "i8x")),
    *(_codec_row(codec, (9973, 3001)) for codec in ("q6p", "i8x")),
]
