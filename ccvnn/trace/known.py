"""Symbols that depend on constants alone, whose values Python can have while tracing.

`ccvnn.numpy` makes symbols of arrays that may never be written to, such as a mask built with
``np.eye``. They must go on serving as masks, sizes and conditions.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.graph import Node, postorder

# What to say when a value is needed and is not known.
BRANCH = (
    "Python's `if`, `while`, `and`, `or`, `min` and `max` need a value, but {}. Use np.where, "
    "np.minimum, np.maximum, ccvnn.cond or ccvnn.while_loop, or make the argument "
    "static with static_argnums"
)
INDEX = (
    "a size, a slice bound or a Python index needs a value, but {}. Make the argument static with "
    "static_argnums, or index a traced array with it"
)
NUMBER = (
    "{}, so it cannot become a Python number or go into a plain NumPy array. Use NumPy's functions "
    "instead of those of `math` and SciPy (scipy.special's ufuncs aside), and "
    "`import ccvnn.numpy as np` for np.zeros, np.array and their kin"
)

# Compiles and runs a graph without inputs. The transforms, which stand above us, supply it.
evaluate: Callable[[Node], np.ndarray[Any, Any]]


def is_known(node: Node) -> bool:
    """Say whether a node depends on no input, and on nothing that is being differentiated by."""
    seen, stack = {node}, [node]
    while stack:
        node = stack.pop()
        if node.op is p.alias or not (node.inputs or node.op is p.constant):
            return False
        if not all(isinstance(n, int) for n in node.shape):
            return False
        if node.op is p.crop and not all(isinstance(w.start, int) for w in node.params.window):
            return False
        stack += [x for x in node.inputs if x not in seen]
        seen.update(node.inputs)
    return True


def is_a_size(node: Node) -> bool:
    """Say whether all that is unknown about a node is the size of some free axis."""
    leaves = {x.op for x in postorder([node]) if not x.inputs}
    return p.size in leaves and p.placeholder not in leaves


def value_of(node: Node) -> np.ndarray[Any, Any]:
    """Return the value of a known node, read-only."""
    value = p.constant.value(node) if node.op is p.constant else evaluate(node)  # noqa: F821
    value.flags.writeable = False
    return value
