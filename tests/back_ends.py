"""Overruling the cost model's choice between machine code and the interpreter."""

import contextlib
from unittest import mock

from ccvnn.compiler.program import Generated, walk
from ccvnn.cpu.native import choosing


@contextlib.contextmanager
def generating():
    """Compile every loop to machine code, however short."""
    with (
        mock.patch.multiple(choosing, FEWEST_STEPS=0, LEAST_SAVING=0),
        mock.patch.object(choosing.Cost, "repays", return_value=True),
    ):
        yield


def interpreting():
    """Compile as if llvmlite were not installed."""
    return mock.patch.object(choosing, "llvm", return_value=None)


def has_machine_code(compiled, *args):
    return any(isinstance(item, Generated) for item in walk(compiled.program(*args).steps))
