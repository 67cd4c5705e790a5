"""What a file is, when SQLite will not have it."""

import re
from pathlib import Path

SQLITE = b"SQLite format 3\0"
SIGNATURES = {
    rb"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"PK\x03\x04.*?/data\.pkl": "a PyTorch checkpoint; open it with torch.load",
    rb"\x80[\x02-\x05].{0,9}\x8a\nl\xfc\x9cF\xf9": "a PyTorch checkpoint; open it with torch.load",
    rb"PK\x03\x04.*?\.npy": "a NumPy .npz archive; `ccvnn convert` reads those",
    rb"PK(\x03\x04|\x05\x06)": "a zip archive",
    rb"\x93NUMPY": "a NumPy .npy array; open it with numpy.load",
    rb'.{8}\{"__metadata__":\{"ccvnn\.': "a bundle; open it with ccvnn.Bundle",
    SQLITE: "an SQLite database, such as a checkpoint; open it with ccvnn.load",
    rb".{4}\0{4}\{": "a safetensors file; `ccvnn convert` reads those",
    rb"\x80[\x02-\x05]": "a Python pickle, which ccvnn never loads",
    rb"\x89HDF": "an HDF5 file",
    rb"GGUF": "a GGUF file",
    rb"\x1f\x8b": "compressed with gzip; unpack it first",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page, perhaps saved in place of a download",
    rb"[\t-\r -~]+\Z": "text",
}


def identify(path: Path) -> str:
    """Return a sentence on why a file is not a tensor file.

    Closing a file drops every lock that this process holds on it, SQLite's included. So look at
    a file this way only after SQLite has refused it.
    """
    size = path.stat().st_size
    if not size:
        return f"{path} is empty: its download, or the first save to it, has not finished"
    with path.open("rb") as file:
        head = file.read(512)
    if SQLITE.startswith(head[: len(SQLITE)]):
        page_size = int.from_bytes(head[16:18])
        whole = (65536 if page_size == 1 else page_size) * int.from_bytes(head[28:32])
        if size < max(whole, 512):
            of = f" of {whole:,}" if whole else ""
            return f"{path} is cut short, at {size:,}{of} bytes: download or copy it again"
        return f"{path} is a damaged SQLite database"
    if path.name.endswith("-tensordata"):
        return f"{path} is a side file; open {path.name.removesuffix('-tensordata')} beside it"
    kind = kind_of_file(head) or f"not an SQLite database, and begins with {head[:16]!r}"
    return f"{path} is not a tensor file: it is {kind}"


def kind_of_file(head: bytes) -> str | None:
    """Say what a file is by its first bytes, if they are known."""
    kinds = (kind for pattern, kind in SIGNATURES.items() if re.match(pattern, head, re.DOTALL))
    return next(kinds, None)
