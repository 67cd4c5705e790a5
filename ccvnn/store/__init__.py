"""Tensor files: named arrays in an SQLite database, as ccv and s4nnc keep them."""

from ccvnn.store.store import Store, load, save

__all__ = ["Store", "load", "save"]
