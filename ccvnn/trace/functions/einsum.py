"""Einstein summation, as a series of contractions of two arrays."""

import itertools
import math
import string
from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np

from ccvnn import primitives as p
from ccvnn.graph import Node
from ccvnn.trace.functions.arguments import exactly, in_single_precision
from ccvnn.trace.functions.matrices import diagonal_of
from ccvnn.trace.functions.products import contracted
from ccvnn.trace.registry import implements
from ccvnn.trace.symbol import Symbol, lift, node_of

Term = tuple[Node, list[Hashable]]
_LETTERS = string.ascii_uppercase + string.ascii_lowercase


@implements(np.einsum)
def einsum(*operands: Any, out: Any = None, dtype: Any = None, optimize: Any = False) -> Symbol:
    del optimize  # it only chooses the order of the contractions, as we always do
    subscripts, *arrays = operands if isinstance(operands[0], str) else _spelled(operands)
    symbols = [lift(x) for x in arrays]
    inputs, result = _labels(subscripts, [x.ndim for x in symbols])
    common = np.result_type(*[x.dtype for x in (*symbols, out) if x is not None])
    if dtype is not None and not np.can_cast(common, dtype):
        raise TypeError(f"einsum cannot safely compute with {common} as {np.dtype(dtype)}")

    def compute(*nodes: Node) -> Node:
        return _contract_all(list(map(_without_repeats, nodes, inputs)), result)

    if len(symbols) == 1 and out is None and set(inputs[0]) == set(result):
        return symbols[0].view_by(compute).as_item()  # as in NumPy, whatever the dtype
    nodes = [node_of(x, common if dtype is None else dtype) for x in symbols]
    return exactly(in_single_precision(compute, *nodes), out)


def _spelled(operands: tuple[Any, ...]) -> list[Any]:
    """Turn the form that follows each array by a list of axes into the form with subscripts."""

    def word(axes: Any) -> str:
        return "".join("..." if axis is Ellipsis else _LETTERS[axis] for axis in axes)

    subscripts = ",".join(map(word, operands[1::2]))
    if len(operands) % 2:
        return [f"{subscripts}->{word(operands[-1])}", *operands[:-1:2]]
    return [subscripts, *operands[::2]]


def _labels(subscripts: str, ranks: list[int]) -> tuple[list[list[Hashable]], list[Hashable]]:
    """Return the labels of each input and of the result. An ellipsis becomes negative numbers."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    words = left.split(",")
    misfit = ValueError(f"einsum: {subscripts!r} does not fit operands of ranks {ranks}")

    def expand(word: str, spare: int) -> list[Hashable]:
        before, dots, after = word.partition("...")
        if not set(before + after) <= set(_LETTERS) or spare < 0 or (spare and not dots):
            raise misfit
        return [*before, *range(-spare, 0), *after]

    if len(words) != len(ranks):
        raise misfit
    spares = [n - len(word.replace("...", "")) for word, n in zip(words, ranks, strict=True)]
    inputs = list(map(expand, words, spares))
    if not arrow:
        right = "..." + "".join(sorted(k for k in _LETTERS if left.count(k) == 1))
    result = expand(right, max(spares))
    if len(set(result)) != len(result) or not set(result) <= set().union(*inputs):
        raise ValueError(f"einsum: the result in {subscripts!r} repeats a label or has a new one")
    return inputs, result


def _without_repeats(x: Node, labels: list[Hashable]) -> Term:
    """Take a diagonal for each label that comes twice."""
    for label, count in Counter(labels).items():
        for _ in range(count - 1):
            i, j, *_ = (axis for axis, each in enumerate(labels) if each == label)
            if x.shape[i] != x.shape[j]:
                raise ValueError(f"einsum: label {label} has sizes {x.shape[i]} and {x.shape[j]}")
            x = diagonal_of(x, 0, i, j)
            labels = [each for axis, each in enumerate(labels) if axis not in (i, j)] + [label]
    return x, labels


def _summed(term: Term, wanted: set[Hashable]) -> Term:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in wanted]
    return p.reduce_sum(x, axes), [label for label in labels if label in wanted]


def _contract_all(terms: list[Term], result: list[Hashable]) -> Node:
    """Contract the pair with the smallest result first."""
    sizes: dict[Hashable, int] = {}
    for x, labels in terms:
        for label, n in zip(labels, x.shape, strict=True):
            (sizes[label],) = p.broadcast_shapes((sizes.get(label, 1),), (n,))

    def needed(pair: tuple[int, int]) -> list[Hashable]:
        others = [labels for i, (_, labels) in enumerate(terms) if i not in pair]
        own = {*terms[pair[0]][1], *terms[pair[1]][1]}
        return [label for label in dict.fromkeys(itertools.chain(result, *others)) if label in own]

    def size(pair: tuple[int, int]) -> int:
        # A length that is not known yet is likely to be a batch's.
        return math.prod(n if isinstance(n := sizes[k], int) else 256 for k in needed(pair))

    while len(terms) > 1:
        pair = min(itertools.combinations(range(len(terms)), 2), key=size)
        out, (a, b) = needed(pair), (terms[i] for i in pair)
        a, b = _summed(a, {*out, *_varying(b)}), _summed(b, {*out, *_varying(a)})
        a, b = _summed(a, {*out, *b[1]}), _summed(b, {*out, *a[1]})
        terms = [term for i, term in enumerate(terms) if i not in pair]
        terms.append((contracted(*a, *b, out), out))
    x, labels = _summed(terms[0], set(result))
    return p.transpose(x, [labels.index(label) for label in result])


def _varying(term: Term) -> list[Hashable]:
    return [label for label, n in zip(term[1], term[0].shape, strict=True) if n != 1]
