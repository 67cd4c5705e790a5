"""NumPy's functions in terms of primitives. Importing a module registers what it holds."""

from ccvnn.trace.functions import (  # noqa: F401
    calculus,
    choosing,
    creation,
    einsum,
    indexing,
    joining,
    linalg,
    matrices,
    products,
    reductions,
    refused,
    shapes,
    sorting,
    statistics,
    ufuncs,
)
