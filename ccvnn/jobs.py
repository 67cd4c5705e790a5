"""An uncaught exception on one rank of an MPI job ends the job, where the rest would wait for ever.

This is in place from ``import ccvnn`` on, since the failure may come before any communicator does.
"""

import contextlib
import importlib.util
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any


def abort() -> None:
    """End the job, if this process is one of several ranks."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized():
        if not mpi.Is_finalized() and mpi.COMM_WORLD.size > 1:
            _flush()
            mpi.COMM_WORLD.Abort(1)
    elif os.environ.get("PMI_SIZE", "1") != "1" and importlib.util.find_spec("mpi4py"):
        # Before MPI starts, MPICH's launcher takes note only of a death by a signal.
        _flush()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)


def _flush() -> None:
    with contextlib.suppress(OSError, ValueError):  # the streams may be closed
        sys.stdout.flush()
        sys.stderr.flush()
    time.sleep(0.5)  # the launcher drops what it has not yet passed on


class _AbortingHook:
    def __init__(self, report: Callable[..., Any]) -> None:
        self.report = report

    def __call__(self, *error: Any) -> None:
        try:
            self.report(*error)
        finally:
            abort()


def abort_on_failure() -> None:
    """Have an uncaught exception call `abort`, once it has been reported."""
    if not isinstance(sys.excepthook, _AbortingHook):
        sys.excepthook = _AbortingHook(sys.excepthook)
