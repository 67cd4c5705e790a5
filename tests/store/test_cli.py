import subprocess
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import ccvnn
from ccvnn.cli import main
from ccvnn.store import schema
from tests.store.helpers import assert_same, noise, put, snapshot, sql

TENSORS = {
    "view": np.arange(6.0).reshape(2, 3).T,
    "flags": np.array([True, False, True]),
    "a/b.npy": np.array(7, "i2"),
    "empty": np.zeros((0, 3), "f2"),
    "wéights": noise((40, 50)),
}


def load_npz(path):
    with np.load(path) as archive:
        return dict(archive)


def save_safetensors(path, tensors):
    safetensors.numpy.save_file({name: x.copy() for name, x in tensors.items()}, path)


FORMATS = {
    "ckpt": (ccvnn.save, ccvnn.load),
    "npz": (lambda path, tensors: np.savez(path, **tensors), load_npz),
    "safetensors": (save_safetensors, safetensors.numpy.load_file),
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda line: (main(line.split()), "".join(capsys.readouterr()))


@pytest.mark.parametrize("target", FORMATS)
@pytest.mark.parametrize("source", FORMATS)
def test_convert_between_any_two_formats(run, source, target):
    FORMATS[source][0](f"a.{source}", TENSORS)
    assert run(f"convert a.{source} b.{target}") == (0, "")
    converted = FORMATS[target][1](f"b.{target}")
    assert converted.keys() == TENSORS.keys()
    for name, array in TENSORS.items():
        assert_same(converted[name], array)
    assert run(f"diff a.{source} b.{target}") == (0, "")
    assert run(f"verify b.{target}")[0] == 0


def test_convert_holds_one_tensor_at_a_time(run):
    ccvnn.save("a.ckpt", {f"t{i}": np.zeros(10**6) for i in range(3)})
    for line in ("a.ckpt b.safetensors", "b.safetensors c.ckpt"):
        tracemalloc.start()
        status, peak = run(f"convert {line}")[0], tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (status, peak < 12e6) == (0, True)


def test_convert_with_a_codec_says_what_it_leaves(run):
    ccvnn.save("a.ckpt", {"w": noise(2000), "b": np.ones(2, ml_dtypes.bfloat16)})
    assert "widened to float32" in run("convert a.ckpt a.npz")[1]
    put("a.ckpt", "odd", 0x4000, (3,), b"abc", 0x1234)
    sql("a.ckpt", "CREATE TABLE notes (text)")
    status, text = run("convert a.ckpt b.ckpt --codec q6p")
    assert (status, "decoded: 'odd'" in text, "copied: 'notes'" in text) == (0, True, True)
    assert run("ls b.ckpt")[1].splitlines() == [
        "dtype     shape    codec                bytes  name",
        "float32   (2000,)  q6p                  1,760  w",
        "bfloat16  (2,)     plain                    4  b",
        "float32   (3,)     0x1234 (unreadable)      3  odd",
        "3 tensors, 1,767 bytes",
    ]
    assert run("diff a.ckpt b.ckpt")[1].startswith("w: 1,99")
    assert run("diff a.ckpt b.ckpt --atol 0.2") == (0, "")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a.ckpt new.npz", "'short'"),
        ("a.ckpt new.ckpt", "'short'"),
        ("a.ckpt new.safetensors", "complex128"),
        ("a.ckpt old.npz --force", "'short'"),
        ("a.ckpt old.npz", "--force"),
        ("a.ckpt ./a.ckpt --force", "is the source"),
        ("a.ckpt a.ckpt-tensordata", "is the source"),
        ("a.ckpt new.npz --codec q4p", "cannot hold"),
        ("old.npz new.ckpt", "pickled"),
        ("cut.safetensors new.ckpt", "cut short"),
        ("none.ckpt new.ckpt", "No such file"),
    ],
)
def test_a_failed_conversion_changes_nothing(run, tmp_path, line, message):
    ccvnn.save("a.ckpt", {"x": 1j})
    put("a.ckpt", "short", 0x4000, (3,), b"abc")
    np.savez("old.npz", x=np.array([None]))
    (tmp_path / "cut.safetensors").write_bytes(safetensors.numpy.save({"x": noise(9)})[:-1])
    before = snapshot(tmp_path)
    status, text = run(f"convert {line}")
    assert (status, message in text) == (2, True), text
    assert snapshot(tmp_path) == before


def test_verify_reports_every_fault(run):
    ccvnn.save("a.ckpt", {"x": 1})
    put("a.ckpt", "short", 0x4000, (3,), b"abc")
    put("a.ckpt", "shapeless", 0x4000, (), b"abc")
    status, text = run("verify a.ckpt")
    assert (status, "'short'" in text, "'shapeless'" in text) == (1, True, True)
    assert text.endswith("1 tensor read, 1 against checksums; faults: 2\n")


def test_diff_names_each_difference(run):
    ccvnn.save("a", {"\x1b[2J": 1, "shape": [1], "dtype": 1, "big": 2**62, "nan": [np.nan, 1]})
    ccvnn.save("b", {"shape": [[1]], "dtype": 1.0, "big": 2**62 + 1, "nan": [np.nan, 3]})
    status, text = run("diff a b")
    assert status == 1
    assert text.splitlines() == [
        "'\\x1b[2J': only in a",
        "shape: shape (1,) against (1, 1)",
        "dtype: dtype int64 against float64",
        "big: 1 of 1 values differ, by up to 1",
        "nan: 1 of 2 values differ, by up to 2",
    ]


def test_it_runs_as_a_module(path):
    done = subprocess.run(
        [sys.executable, "-m", "ccvnn", "ls", path], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.startswith("ccvnn: [Errno 2]")) == (2, True)


def test_an_archive_of_dates_and_records_equals_itself(run):
    np.savez("a.npz", days=np.array(["NaT"], "M8[D]"), records=np.array([(np.nan, 1)], "f4,i4"))
    assert run("diff a.npz a.npz") == (0, "")


@pytest.mark.parametrize("options", [[], ["--codec", "zip"]])
def test_convert_keeps_the_descriptions_of_models(path, capsys, options):
    ccvnn.save(path, {"x": np.zeros(99)})
    sql(path, schema.MODELS)
    sql(path, "INSERT INTO ccvnn_models VALUES ('', '{}')")
    assert main(["convert", str(path), str(copy := path.with_name("copy")), *options]) == 0
    assert sql(copy, "SELECT * FROM ccvnn_models") == [("", "{}")]
    assert not capsys.readouterr().err
    assert main(["convert", str(path), f"{copy}.npz"]) == 0
    assert "ccvnn_models" in capsys.readouterr().err
