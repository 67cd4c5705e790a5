"""Files that earlier releases wrote, files from other programs, and what suffixes promise."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import ccvnn
from ccvnn import nn
from ccvnn.cli import main
from tests.store.helpers import assert_same

HERE = Path(__file__).parent


@pytest.mark.parametrize("release", ["2f70d24", "ad21ef5"])
def test_a_file_of_version_1_still_opens_whole(path, release):
    """The archive has the file that each release wrote, and what it read back. Never rewrite it."""
    with np.load(HERE / "tensor-file-version-1.npz") as stored:
        path.write_bytes(stored[release].tobytes())
        described = json.loads(str(stored[f"{release}|rows"]))
        ccvnn.save(path, {"added": 1})
        tensors = ccvnn.load(path)
        assert list(tensors) == [*described, "added"]
        for name, (dtype, shape) in described.items():
            array = tensors[name]
            assert (str(array.dtype), list(array.shape)) == (dtype, shape)
            assert array.tobytes() == stored[f"{release}|{name}"].tobytes()


@pytest.mark.parametrize("name", ["m.npz", "m.safetensors", "m.NPY", "m.onnx", "m.h5", "m.tar.gz"])
def test_no_tensor_file_is_made_under_another_formats_suffix(tmp_path, name):
    path, x = tmp_path / name, np.ones((2, 1))
    model = nn.Dense(1).build(x)
    for write in (lambda: ccvnn.save(path, {"x": x}), lambda: model.save(path)):
        with pytest.raises(ValueError, match=r"but this writes SQLite\. Name it m.*\.ckpt"):
            write()
    assert not list(tmp_path.iterdir())
    path.touch()  # as NamedTemporaryFile leaves it
    with pytest.raises(ValueError, match="suffix"):
        ccvnn.Store(path, "a")


def test_convert_refuses_a_format_that_it_does_not_write(path, capsys):
    ccvnn.save(path, {"x": 1})
    assert main(["convert", str(path), str(path.with_suffix(".h5"))]) == 2
    assert "HDF5" in capsys.readouterr().err
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_a_tensor_file_that_has_a_false_suffix_still_opens(path, suffix):
    ccvnn.save(path, {"x": 1})
    misnamed = path.rename(path.with_suffix(suffix))
    ccvnn.save(misnamed, {"y": 2})
    assert ccvnn.load(misnamed) == {"x": 1, "y": 2}
    true = path.with_name("true.npz")
    assert main(["convert", str(misnamed), str(true)]) == 0
    with np.load(true) as archive:
        assert dict(archive) == {"x": 1, "y": 2}


@pytest.mark.parametrize(
    ("code", "dtype", "values"),
    [
        ("F8_E4M3FNUZ", ml_dtypes.float8_e4m3fnuz, [1, 240, np.nan]),
        ("F8_E5M2FNUZ", ml_dtypes.float8_e5m2fnuz, [1, 57344, np.nan]),
    ],
)
def test_safetensors_floats_without_a_negative_zero(path, code, dtype, values):
    header = json.dumps({"x": {"dtype": code, "shape": [3], "data_offsets": [0, 3]}}).encode()
    source, back = (path.with_name(f"{name}.safetensors") for name in "ab")
    source.write_bytes(len(header).to_bytes(8, "little") + header + b"\x40\x7f\x80")
    assert main(["convert", str(source), str(path)]) == main(["convert", str(path), str(back)]) == 0
    assert_same(ccvnn.load(path)["x"], np.array(values, dtype))
    assert code.encode() in back.read_bytes()
    assert main(["diff", str(source), str(back)]) == 0
