"""Writes docs/traceable.md from the registry: python -m tests.traceable > docs/traceable.md"""

import textwrap
from collections import defaultdict

import numpy as np

import ccvnn.numpy
from ccvnn.trace.functions.ufuncs import SPECIAL, UFUNCS
from ccvnn.trace.registry import FUNCTIONS, METHODS, REFUSED, name_of

INTRODUCTION = """\
# What can be traced

Everything here works on real, integer and boolean arrays inside `jit`, `vmap` and the derivatives.
Python's operators, indexing and assignment work too. Any other function, and any argument that is
not honoured, raises an error that names it. See also [where we differ from NumPy](differences.md).

`python -m tests.traceable` generates this page from the code.
"""
HEADINGS = {
    "choosing": "Choosing, rounding and comparing",
    "reductions": "Reductions",
    "statistics": "Statistics",
    "sorting": "Sorting and searching",
    "creation": "Copies and types",
    "shapes": "Shapes",
    "joining": "Joining, splitting and padding",
    "indexing": "Indexing",
    "matrices": "Diagonals and triangles",
    "products": "Products",
    "einsum": "Products",
    "linalg": "Linear algebra",
    "calculus": "Sampled data",
}


def short(function):
    return function if isinstance(function, str) else name_of(function).removeprefix("numpy.")


def listing(functions):
    names = sorted({short(function).removeprefix("numpy.") for function in functions})
    return textwrap.fill(", ".join(f"`{name}`" for name in names), 100) + "\n"


def page():
    sections = {
        "Ufuncs": [f for f in UFUNCS if vars(np).get(f.__name__) is f],
        "Methods of ufuncs": ["outer", *(f for f in FUNCTIONS if isinstance(f, tuple))],
        "`scipy.special`": [*SPECIAL, "digamma"],
        **{heading: [] for heading in HEADINGS.values()},
        "Methods and attributes of arrays": {*METHODS, "shape", "dtype", "ndim", "size"}
        - {"getitem", "setitem"},
        "Made writable by `ccvnn.numpy`": [
            name for name in vars(ccvnn.numpy) if name in np.__all__ and name[0] != "_"
        ],
    }
    for function, implementation in FUNCTIONS.items():
        if not isinstance(function, tuple) and function is not np.ufunc:
            sections[HEADINGS[implementation.__module__.rpartition(".")[2]]].append(function)
    refused = defaultdict(list)
    for function, reason in REFUSED.items():
        refused[reason].append(function)
    return "\n".join(
        [
            INTRODUCTION,
            *(f"## {heading}\n\n{listing(functions)}" for heading, functions in sections.items()),
            "## Refused\n",
            *(f"Because {reason}:\n\n{listing(each)}" for reason, each in refused.items()),
        ]
    )


if __name__ == "__main__":
    print(page(), end="")
