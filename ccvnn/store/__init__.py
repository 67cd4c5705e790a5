"""Tensor files: named arrays in an SQLite database, as ccv and s4nnc keep them."""

from ccvnn.store.codecs import Codec, register_codec
from ccvnn.store.errors import FormatError, UnsupportedError
from ccvnn.store.reading import Info
from ccvnn.store.store import Store, load, save

__all__ = [
    "Codec",
    "FormatError",
    "Info",
    "Store",
    "UnsupportedError",
    "load",
    "register_codec",
    "save",
]
