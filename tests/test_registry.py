"""What holds for everything that can be traced: it has a case, NumPy's signature and a listing."""

import inspect
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import ccvnn
from ccvnn.graph import Op, postorder
from ccvnn.trace.functions import ufuncs
from ccvnn.trace.registry import FUNCTIONS, METHODS, name_of
from tests.cases import CASES
from tests.traceable import page

# The compiler makes copies and sorts, a free length is a size, and last_order guards custom rules.
# Adding up over MPI ranks has tests of its own.
WITHOUT_A_SPELLING = {"copy", "put_add", "sort", "size", "last_order", "total_over_ranks"}
WITHOUT_A_SPELLING |= {"product_plus", "product_minus", "minus_product", "shortcut", "deferred"}


class Noting(dict):
    """A table that notes which entries are read."""

    def __init__(self, entries, read):
        super().__init__(entries)
        self.read = read

    def __getitem__(self, key):
        self.read.add(key)
        return super().__getitem__(key)


def with_gradient(function, x, *others):
    if x.dtype.kind != "f":
        return function(x, *others)
    value, pullback = ccvnn.vjp(lambda x: function(x, *others), x)
    return function(x, *others), pullback(value)


@pytest.mark.slow
def test_everything_has_a_case(monkeypatch):
    read, ops = set(), set()
    for table in ("symbol.classes.FUNCTIONS", "functions.ufuncs.FUNCTIONS"):
        monkeypatch.setattr(f"ccvnn.trace.{table}", Noting(FUNCTIONS, read))
    monkeypatch.setattr("ccvnn.trace.symbol.classes.METHODS", Noting(METHODS, read))
    monkeypatch.setattr(ufuncs, "UFUNCS", Noting(ufuncs.UFUNCS, read))
    for case in CASES:
        graph = ccvnn.jit(partial(with_gradient, case.function)).graph(*case.arguments("float64"))
        ops |= {node.op for node in postorder(graph.outputs)}

    assert {*FUNCTIONS, *METHODS, *ufuncs.UFUNCS} - read == set()
    assert {op.name for op in Op.registry.values() if op not in ops} <= WITHOUT_A_SPELLING


def test_every_real_ufunc_can_be_traced():
    every = {x for x in vars(np).values() if isinstance(x, np.ufunc)}
    assert every - {*ufuncs.UFUNCS, *FUNCTIONS} == {np.isnat}


def positional(function):
    parameters = inspect.signature(function).parameters.values()
    return [x for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]


@pytest.mark.parametrize(
    "function", [f for f in FUNCTIONS if hasattr(f, "_implementation")], ids=name_of
)
def test_arguments_mean_what_they_do_in_numpy(function):
    try:
        theirs = positional(function)
    except ValueError:
        pytest.skip("this NumPy gives it no signature")
    for ours, other in zip(positional(FUNCTIONS[function]), theirs, strict=False):
        assert ours.name == other.name or other.kind == other.POSITIONAL_ONLY
        if (function, other.name) == (np.reshape, "shape"):
            continue  # NumPy 2.3 gives it a default only to admit the deprecated `newshape`
        assert ours.default == other.default or other.default in (np._NoValue, other.empty)


def test_the_list_in_the_docs_is_current():
    listed = (Path(__file__).resolve().parents[1] / "docs" / "traceable.md").read_text()
    assert listed == page(), "run `python -m tests.traceable > docs/traceable.md`"
