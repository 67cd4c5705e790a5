"""A contender's process, which prepares and times jobs when it is told to."""

import atexit
import contextlib
import importlib
import math
import multiprocessing
import os
import re
import time
import traceback
from pathlib import Path
from typing import Any

from benchmarks.harness import Row, Sweep, fingerprint, median_time
from benchmarks.work import programs_compiled, work_of

LONG_CALL = 0.05  # seconds; such a call needs no warming up


class Contender:
    """What a worker can be asked to do."""

    def __init__(self, modules: list[str]) -> None:
        self.rows: dict[str, Row] = {}
        for listed in (importlib.import_module(module).ROWS for module in modules):
            for each in listed.values() if isinstance(listed, dict) else listed:
                self.rows |= {r.name: r for r in (each.rows if isinstance(each, Sweep) else [each])}

    def prepare(self, name: str, contender: str, count: bool) -> Any:
        """Make the job and run it once, which compiles it. If asked, return its work."""
        self.job, self.result, self.took = None, None, math.inf
        row = self.row = self.rows[name]
        problem = row.problem()
        with programs_compiled(count and not row.work) as programs:
            self.job = (row.ours | row.peers)[contender](problem)
            self.result = self.job.run()
        if count:
            return row.work(problem) if row.work else work_of(programs, self.job.units)
        return None

    def check(self) -> list[float]:
        for _ in range(self.row.checked_units // self.job.units - 1):
            self.result = self.job.run()
        result, self.result = self.result, None
        return fingerprint(result)

    def time(self, seconds: float) -> float:
        """The first round leaves the threads as it finds them, and later ones start them apart."""
        self.took = median_time(self.job, seconds, apart=self.took * self.job.units < LONG_CALL)
        return self.took


def _running_threads() -> int:
    """Count them, on Linux. The process's CPU time would not do, since it lags by a clock tick."""
    count = 0
    for path in Path("/proc/self/task").glob("*/stat"):
        with contextlib.suppress(OSError):  # the thread has just ended
            count += path.read_text().rpartition(") ")[2].startswith("R")
    return count


def _settle() -> None:
    """Wait for this process's other threads to stop spinning, so that they slow nobody else."""
    deadline = time.perf_counter() + 1
    while _running_threads() > 1 and time.perf_counter() < deadline:
        time.sleep(0.0005)


def _serve(connection: Any, modules: list[str], threads: int) -> None:
    if hasattr(os, "sched_setaffinity"):  # the only cap that JAX obeys
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    contender = Contender(modules)
    for method, *args in iter(connection.recv, None):
        try:
            answer = getattr(contender, method)(*args), None
        except Exception as error:
            answer = None, traceback.format_exception_only(error)[0].strip().splitlines()[0]
        _settle()
        connection.send(answer)
    atexit._run_exitfuncs()
    os._exit(0)


class Worker:
    """The handle of a process. A failure raises ChildProcessError, or TimeoutError."""

    def __init__(self, modules: list[str], contender: str, threads: int) -> None:
        heavy = re.search("torch|jax", contender, re.IGNORECASE)
        context = multiprocessing.get_context("forkserver" if heavy else "spawn")
        context.set_forkserver_preload(["benchmarks.warm_peers"])
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, modules, threads))
        self.process.start()
        theirs.close()

    def ask(self, patience: float, *request: Any) -> Any:
        try:
            self.connection.send(request)
            answered = self.connection.poll(patience)
            value, error = self.connection.recv() if answered else (None, None)
        except (EOFError, ConnectionError):
            self.process.join()
            raise ChildProcessError(f"exit {self.process.exitcode}") from None
        if not answered:
            self.process.kill()
            self.process.join()
            raise TimeoutError(f"still compiling after {patience:g} s")
        if error:
            raise ChildProcessError(error)
        return value

    def close(self) -> None:
        if self.process.is_alive():
            self.connection.send(None)
        self.process.join()
