"""The formats that suffixes promise. No file is made under the suffix of another format."""

from pathlib import Path

TENSOR_FILE, SAFETENSORS, ONNX, NPZ = "SQLite", "safetensors", "ONNX", "NumPy archive"

_SUFFIXES = {
    TENSOR_FILE: ".sqlite .sqlite3 .db",
    SAFETENSORS: ".safetensors",
    ONNX: ".onnx",
    NPZ: ".npz",
    "NumPy array": ".npy",
    "HDF5": ".h5 .hdf5 .hdf",
    "netCDF": ".nc .nc4",
    "MATLAB": ".mat",
    "FITS": ".fits",
    "Zarr": ".zarr",
    "Arrow or Parquet": ".arrow .feather .parquet",
    "PyTorch": ".pt .pth .pt2",
    "Keras": ".keras",
    "TensorFlow Lite": ".tflite",
    "ONNX Runtime": ".ort",
    "GGUF": ".gguf",
    "pickle": ".pkl .pickle .joblib",
    "MessagePack": ".msgpack",
    "Excel": ".xls .xlsx",
    "text": ".txt .csv .tsv .json .yaml .yml .toml .xml .textproto .txtpb .pbtxt .onnxtxt",
    "compressed or archive": ".zip .tar .tgz .gz .bz2 .xz .zst",
}
_PROMISED = {suffix: kind for kind, listed in _SUFFIXES.items() for suffix in listed.split()}
_USUAL = {TENSOR_FILE: ".ckpt", SAFETENSORS: ".safetensors", ONNX: ".onnx"}
_WRITERS = {
    SAFETENSORS: "`ccvnn convert` makes one of a tensor file, and ccvnn.export of a model",
    NPZ: "`ccvnn convert` makes one of a tensor file, and numpy.savez of arrays",
    ONNX: "ccvnn.onnx.save writes one",
}


def check(path: Path, written: str) -> None:
    """Raise if other programs would take a file, by its suffix, for what it is not."""
    promised = _PROMISED.get(path.suffix.lower(), written)
    if promised != written:
        other = f". As for {path.suffix}, {_WRITERS[promised]}" if promised in _WRITERS else ""
        raise ValueError(
            f"the suffix of {path.name} stands for the {promised} format, but this writes"
            f" {written}. Name it {path.with_suffix(_USUAL[written]).name}{other}"
        )
