"""NumPy's functions in terms of primitives. Importing a module registers what it holds."""

from ccvnn.trace.functions import creation, indexing, products, reductions, shapes, ufuncs

__all__ = ["creation", "indexing", "products", "reductions", "shapes", "ufuncs"]
