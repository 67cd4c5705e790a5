"""Nested containers as a list of leaves and a hashable structure.

Lists, tuples, dicts and dataclasses are containers. Arrays, symbols, numbers and random generators
are leaves. Anything else is fixed in the structure. A structure is a flat tuple of tokens in
preorder, so that hashing it is quick.
"""

import sys
from dataclasses import fields
from types import FunctionType

import numpy as np

cimport numpy as cnp

from ccvnn.foreign import is_array

cnp.import_array()

cdef enum:
    LEAF
    FIXED  # then the type and the value
    FIXED_FLOAT  # then the type and the exact digits, since 0.0 == -0.0 and NaN != NaN
    SEQUENCE  # then the type and the length
    MAPPING  # then the type and the keys
    RECORD  # then the type and the attribute names

cdef int MAX_DEPTH = 200
cdef tuple FLOATS = (float, np.float16, np.float32)
cdef tuple NEVER_ARRAYS = (str, range, type, FunctionType)  # common, and quicker to rule out
cdef tuple NUMBERS = (int, float, complex, np.number, np.bool_)


cdef class Static:
    """Marks a subtree whose numbers are fixed in the structure. Flattening takes the mark off."""

    def __init__(self, value):
        self.value = value


cdef bint is_leaf(object x) except -1:
    cdef type kind = type(x)
    if isinstance(x, NUMBERS) or hasattr(kind, "__array_ufunc__") or hasattr(kind, "__array__"):
        return not hasattr(kind, "is_labelled")
    if hasattr(kind, "stands_for_generator"):
        return True
    random = sys.modules.get("numpy.random")
    if random is not None and isinstance(x, random.Generator):
        return True
    return kind not in NEVER_ARRAYS and is_array(x)


cdef inline int emit(list tokens, int tag, kind, detail) except -1:
    tokens.append(tag)
    tokens.append(kind)
    tokens.append(detail)
    return 0


cdef int flatten_into(object tree, list tokens, list leaves, bint static, int depth) except -1:
    """Append a tree's tokens and leaves. With `static`, numbers are fixed and arrays refused."""
    cdef type kind = type(tree)
    if not static and (cnp.PyArray_Check(tree) or kind is float or kind is int):
        tokens.append(LEAF)
        leaves.append(tree)
        return 0
    if kind is Static:
        return flatten_into((<Static>tree).value, tokens, leaves, True, depth)
    if isinstance(tree, (list, tuple)):
        emit(tokens, SEQUENCE, kind, len(tree))
        children = tree
    elif isinstance(tree, dict):
        emit(tokens, MAPPING, kind, tuple(tree))
        children = tree.values()
    elif static and isinstance(tree, FLOATS):
        emit(tokens, FIXED_FLOAT, kind, float(tree).hex())
        return 0
    elif tree is not None and not (static and isinstance(tree, NUMBERS)) and is_leaf(tree):
        if static:
            raise TypeError(f"a static argument cannot be or hold a {kind.__name__}")
        tokens.append(LEAF)
        leaves.append(tree)
        return 0
    elif hasattr(kind, "__dataclass_fields__"):
        names = tuple(vars(tree) if hasattr(tree, "__dict__") else [f.name for f in fields(tree)])
        emit(tokens, RECORD, kind, names)
        children = [getattr(tree, name) for name in names]
    else:
        emit(tokens, FIXED, kind, tree)
        return 0
    if depth == MAX_DEPTH:
        raise ValueError(f"a container holds itself, or is nested over {MAX_DEPTH} deep")
    for child in children:
        flatten_into(child, tokens, leaves, static, depth + 1)
    return 0


def flatten(tree):
    """Return a tree's leaves and its structure."""
    cdef list tokens = [], leaves = []
    flatten_into(tree, tokens, leaves, False, 0)
    return leaves, tuple(tokens)


cdef class Reader:
    cdef tuple tokens
    cdef list leaves
    cdef Py_ssize_t token, leaf
    cdef bint labels

    cdef object read(self):
        cdef int tag = self.tokens[self.token]
        if tag == LEAF:
            self.token += 1
            self.leaf += 1
            return self.leaves[self.leaf - 1]
        kind, detail = self.tokens[self.token + 1], self.tokens[self.token + 2]
        self.token += 3
        if tag == FIXED:
            return detail
        if tag == FIXED_FLOAT:
            return kind(float.fromhex(detail))
        cdef Py_ssize_t _
        if tag == SEQUENCE:
            items = [self.read() for _ in range(<Py_ssize_t>detail)]
            if kind is list:
                return items
            return tuple.__new__(kind, items) if issubclass(kind, tuple) else kind(items)
        # No __init__ runs: it might check or convert what is now a symbol.
        result = {} if kind is dict else kind.__new__(kind)
        for key in <tuple>detail:
            if tag == MAPPING:
                result[key] = self.read()
            else:
                object.__setattr__(result, key, self.read())
        if tag == RECORD and hasattr(kind, "is_labelled"):
            return result.rebuilt(self.labels)
        return result


cpdef object unflatten(tuple structure, list leaves, bint labels=True):
    """Return the tree with this structure and these leaves, as many as `flatten` gave."""
    if len(structure) == 1:
        return leaves[0]
    cdef Reader reader = Reader.__new__(Reader)
    reader.tokens, reader.leaves, reader.labels = structure, leaves, labels
    return reader.read()


def fixed_values(tuple structure):
    """Return the values and the container types that a structure holds."""
    cdef Py_ssize_t i = 0
    found = []
    while i < len(structure):
        if structure[i] != LEAF:
            found.append(structure[i + 2 if structure[i] == FIXED else i + 1])
            i += 2
        i += 1
    return found
