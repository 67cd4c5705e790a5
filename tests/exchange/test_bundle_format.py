"""The format is stored data: what it holds is listed, checked, and keeps opening."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ccvnn import Bundle, Spec
from ccvnn.exchange.bundles.operations import OPERATIONS
from ccvnn.graph import Op
from ccvnn.store import FormatError
from ccvnn.trace.tree import flatten
from tests.checks import assert_same
from tests.exchange.fuzz import put_together, taken_apart

pytestmark = pytest.mark.sanitized
HERE = Path(__file__).resolve().parent
# These are stored as inputs, as other ops, or not at all.
NOT_BY_NAME = {"placeholder", "constant", "result", "assemble", "alias", "copy", "put_add", "sort"}
NOT_BY_NAME |= {"product_plus", "product_minus", "minus_product", "shortcut", "deferred"}
REFUSED = {"total_over_ranks"}  # a bundle runs alone


def test_every_primitive_has_a_place_in_the_format():
    assert set(Op.registry) - set(OPERATIONS) - REFUSED == NOT_BY_NAME


def test_the_docs_list_every_op_with_its_attributes():
    text = (HERE.parents[1] / "docs" / "bundle-format.md").read_text(encoding="utf-8")
    listed = {}
    for line in text.partition("## Ops")[2].splitlines():
        if line.startswith("| `"):
            names, _, attributes = (re.findall(r"`(\w+)`", x) for x in line.split("|")[1:4])
            listed |= dict.fromkeys(names, attributes)
    assert listed == {"tensor": ["name"]} | {k: [*v.attributes] for k, v in OPERATIONS.items()}


def test_a_file_of_version_1_still_runs():
    """The archive has a bundle that uses every op, with arguments and results. Never rewrite it."""
    with np.load(HERE / "bundle-version-1.npz") as stored:
        bundle = Bundle(stored["bundle"])
        assert (bundle.name, len(bundle)) == ("version 1", 90)
        for name, entry in bundle.items():
            args = [stored[key] for i in range(9) if (key := f"{name}|{i}") in stored]
            results = np.concatenate([np.ravel(x) for x in flatten(entry(*args))[0]], dtype=float)
            assert_same(results, stored[f"{name}|results"], slack=10**7)  # some is in float32


def node(op, *inputs, **attributes):
    return {"op": op, "inputs": list(inputs), **attributes}


IDENTITY = {"inputs": [{"dtype": "bool", "shape": [3]}], "nodes": [], "outputs": [0]}
SLICING = {"reverse": False, "carried": 0, "sliced": 1, "stacked": 1}


def nested(depth):
    inner = [node("checkpoint", 0, body=nested(depth - 1))] if depth else []
    return IDENTITY | {"nodes": inner}


@pytest.fixture
def holding(exported, path):
    """Make a bundle whose values 0, 1 and 2 are float32[n, 3], int64[2, 3] and bool[3]."""
    exported(lambda *xs: xs[0], Spec((None, 3), "float32"), np.ones((2, 3), int), np.ones(3, bool))
    header, manifest, tensors = taken_apart(path.read_bytes())

    def bundle(*nodes):
        manifest["entries"]["f"][0]["graph"] |= {"nodes": nodes, "outputs": [2 + len(nodes)]}
        return Bundle(put_together(header, manifest, tensors))

    return bundle


def called(bundle, n):
    return bundle["f"](np.ones((n, 3), "float32"), np.full((2, 3), -1), np.ones(3, bool))


@pytest.mark.parametrize(
    ("unsound", "message"),
    [
        (node("add", 0, 3), "no earlier node"),
        (node("add", 0), "takes 2 inputs"),
        (node("add", 0, 1), "cannot take float32"),
        (node("sin", 1), "cannot take int64"),
        (node("logical_and", 1, 1), "cannot take int64"),
        (node("where", 0, 0, 0), "cannot take"),
        (node("cast", 0, dtype="object"), "not a dtype"),
        (node("sum", 0, axes=[1, 1]), "lacks the axes"),
        (node("transpose", 0, order=[0, 0]), "does not order"),
        (node("crop", 0, window=[[0, 1, "n"], [1, 1, 3]]), "not a slice"),
        (node("crop", 0, window=[[0, 1, "n"], [1, -2, 2]]), "not a slice"),
        (node("reshape", 0, shape=[["*", "n", 4]]), "cannot reshape"),
        (node("broadcast", 2, shape=[2**32, 2**32, 3]), "elements"),
        (node("gather", 0, 0, axis=0), "cannot take"),
        (node("put", 0, 0, 0, axis=0), "cannot take"),
        (node("put", 0, 1, 1, axis=0), "cannot take"),
        (node("put", 1, 1, 1, axis=2), "cannot take"),
        (node("contract", 0, 0, left=[0, 1], right=[0, 2], rank=1), "a label"),
        (node("unfold", 0, first=1, slides=[[2, 0, 1]]), "does not fit"),
        (node("ensure", 2, error="exec", message="1"), "not one of"),
        (node("tensor", name="w"), "no tensor 'w'"),
        (node("switch", 2, branches=[IDENTITY]), "cannot take bool"),
        (node("checkpoint", 1, body=IDENTITY), "do not fit"),
        (node("loop", 2, body=IDENTITY, length=4, **SLICING), "cannot take bool"),
        (node("loop", 2, body=IDENTITY, length=None, **SLICING), "cannot take bool"),
        (node("checkpoint", 2, body=nested(40)), "nested over 32 deep"),
        (node("sin", 0, out=1), "expected an object"),
    ],
)
def test_unsound_nodes_are_refused_on_opening(holding, unsound, message):
    with pytest.raises(FormatError, match=f"damaged, in the entry point 'f': node 0.*{message}"):
        holding(unsound)


def test_each_size_is_checked_afresh(holding):
    bundle = holding(node("crop", 0, window=[[1, 1, 1], [0, 1, 3]]))
    assert called(bundle, 2).shape == (1, 3)
    with pytest.raises(FormatError, match="not a slice of an axis of size 1"):
        called(bundle, 1)


def test_checks_that_a_file_leaves_out_are_made_anyway(holding):
    with pytest.raises(IndexError, match="axis of size 0"):
        called(holding(node("gather", 0, 1, axis=0)), 0)
    with pytest.raises(ValueError, match="negative integer powers"):
        called(holding(node("power", 1, 1)), 1)


@pytest.mark.slow
def test_mutated_files_are_refused_or_run():
    capped = {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":max_allocation_size_mb=256"}
    command = [sys.executable, "-m", "tests.exchange.fuzz", "0", "500"]
    done = subprocess.run(command, env=os.environ | capped, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]
    assert int(re.search(r'"ran": (\d+)', done.stdout)[1]) > 50
