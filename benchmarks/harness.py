"""What a row of the benchmark is, and how one contender is timed."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Job(NamedTuple):
    """A piece of work, ready to repeat.

    `run` does `units` units of the work and waits for them. Its result after `Row.checked_units`
    units must agree among the contenders.
    """

    run: Callable[[], Any]
    units: int = 1


@dataclass(frozen=True)
class Row:
    """A problem, and the ways to solve it: ours and the peers'. Each imports its own library."""

    name: str
    target: float
    problem: Callable[[], Any]
    ours: dict[str, Callable[[Any], Job]]
    peers: dict[str, Callable[[Any], Job]]
    checked_units: int = 1
    tolerance: float = 1e-4


@dataclass(frozen=True)
class Sweep:
    """Many small rows. Each contender yields named jobs, and `summary` condenses their times."""

    name: str
    ours: dict[str, Callable[[], Iterator[tuple[str, Job]]]]
    peers: dict[str, Callable[[], Iterator[tuple[str, Job]]]]
    summary: Callable[[dict[str, dict[str, float]]], Iterator[tuple[str, float, float | None]]]
    tolerance: float = 1e-3


def fingerprint(result: Any) -> list[float]:
    """Return a few numbers that stand for a result."""
    arrays = result if isinstance(result, tuple | list) else [result]
    return [float(x) for a in map(np.asarray, arrays) for x in a.flat[:: max(1, a.size // 7)]]


def measure(job: Job, checked_units: int, seconds: float) -> dict[str, Any]:
    """Return the job's fingerprint, and the median time of a unit over batches of calls."""
    for _ in range(checked_units // job.units):
        result = job.run()
    check = fingerprint(result)

    def batch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            job.run()
        return time.perf_counter() - start

    calls = 1
    while batch(calls) < seconds / 25:
        calls *= 2
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        times.append(batch(calls) / (calls * job.units))
    return {"seconds": statistics.median(times), "check": check}
