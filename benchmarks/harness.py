"""What a row of the benchmark is, and how one contender is timed."""

import contextlib
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Job(NamedTuple):
    """A piece of work, ready to repeat.

    `run` does `units` units of the work and waits for them. Its result after `Row.checked_units`
    units must agree among the contenders. Where there is a `reading`, it stands in for the time.
    """

    run: Callable[[], Any]
    units: int = 1
    reading: Callable[[], float] | None = None


class Work(NamedTuple):
    """The least that a unit must do: multiply-adds by dtype, and bytes read and written."""

    multiply_adds: dict[str, float]
    bytes: float


@dataclass(frozen=True)
class Row:
    """A problem, and the ways to solve it: ours and the peers'. Each imports its own library.

    `work` takes the problem. It is for rows whose job is not one call of one compiled program.
    """

    name: str
    target: float | None
    problem: Callable[[], Any]
    ours: dict[str, Callable[[Any], Job]]
    peers: dict[str, Callable[[Any], Job]]
    checked_units: int = 1
    tolerance: float = 1e-4
    work: Callable[[Any], Work | None] | None = None
    unit: str = "s"


@dataclass(frozen=True)
class Sweep:
    """Many small rows, which share each contender's process. `summary` condenses their times."""

    name: str
    rows: list[Row]
    summary: Callable[[dict[str, dict[str, float]]], Iterator[tuple[str, float, float | None]]]


def leaves(result: Any) -> list[np.ndarray]:
    if isinstance(result, dict):
        result = [result[key] for key in sorted(result)]
    if isinstance(result, tuple | list):
        return [leaf for part in result for leaf in leaves(part)]
    return [np.asarray(result)]


def fingerprint(result: Any) -> list[float]:
    """Return a few numbers that stand for a result."""
    return [float(x) for a in leaves(result) for x in a.flat[:: max(1, a.size // 7)]]


def agrees(check: list[float], expected: list[float], tolerance: float) -> bool:
    floor = tolerance * 1e-2 * max((abs(x) for x in expected if np.isfinite(x)), default=0)
    return len(check) == len(expected) and np.allclose(check, expected, tolerance, floor, True)


def _apart(work: Callable[[], Any]) -> None:
    """Do some work with this thread on one core and the process's other threads on the rest.

    Linux often wakes a pool's thread on its caller's core, and leaves it there for 100 ms or more,
    which is longer than a short timing.
    """
    if sys.platform != "linux" or len(cores := os.sched_getaffinity(0)) == 1:
        work()
        return
    first, threads = {min(cores)}, [int(thread) for thread in os.listdir("/proc/self/task")]
    for thread in threads:
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread, first if thread == os.getpid() else cores - first)
    work()
    for thread in threads:
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread, cores)


def median_time(job: Job, seconds: float, apart: bool = False) -> float:
    """Return the median time of a unit, over batches of calls that last about `seconds` in all."""
    if job.reading:
        return job.reading()

    def batch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            job.run()
        return time.perf_counter() - start

    if apart:
        _apart(job.run)
    calls, deadline = 1, time.perf_counter() + seconds
    while (took := batch(calls)) < seconds / 16:
        calls *= 2
    times = [took]
    while time.perf_counter() < deadline:
        times.append(batch(calls))
    return statistics.median(times) / (calls * job.units)


def quantity(value: float, unit: str = "s") -> str:
    if unit == "B":
        return f"{value / 1e6:,.{0 if value >= 1e7 else 2}f} MB"
    scale, unit = (1e6, "µs") if value < 0.9995e-3 else (1e3, "ms") if value < 0.9995 else (1, "s")
    return f"{value * scale:.3g} {unit}"


def geometric_mean(values: Any) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))
