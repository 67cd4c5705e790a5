"""NumPy's functions in terms of primitives. Importing a module registers what it holds."""

from ccvnn.trace.functions import (  # noqa: F401
    choosing,
    creation,
    einsum,
    indexing,
    joining,
    matrices,
    products,
    reductions,
    shapes,
    statistics,
    ufuncs,
)
