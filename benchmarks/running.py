"""Running rows: the options, the processes, and the order in which contenders take turns."""

import argparse
import importlib.metadata
import json
import math
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.harness import Row, agrees, quantity
from benchmarks.workers import Worker

LIBRARIES = ("ccvnn", "numpy", "torch", "jax", "numexpr", "numba", "scikit-learn", "onnxruntime")
# A contender's time is that of its best round. A peer enters a round if it is within that
# round's factor of the fastest peer.
ROUNDS = (math.inf, math.inf, 1.5)
ENOUGH = 1.5  # seconds; so a job that is slower than this is timed once

AVX2 = {
    "CCVNN_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    # XLA's YNNPACK kernels obey no such limit, so they are off. Its other matmuls are as fast.
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2 --xla_cpu_experimental_ynn_fusion_type=",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
}


def parser_for(command: str, description: str, seconds: float) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m {command}", description=description)
    add = parser.add_argument
    add("pattern", nargs="?", default="", help="run the rows that match this regex")
    add("--threads", type=int, default=os.cpu_count())
    add("--isa", choices=["avx2"], help="hold us and the peers to this instruction set")
    add("--seconds", type=float, default=seconds, help="to time each contender for")
    add("--patience", type=float, default=180, help="seconds to wait for each")
    add("--alone", action="store_true", help="leave out the peers")
    add("--save", type=Path, metavar="JSON", help="add the raw times to this file")
    add("--reuse", type=Path, metavar="JSON", help="take the peers' times from this file")
    add("--show", type=Path, metavar="JSON", help="run nothing, and report this file's times")
    add("--verbose", action="store_true", help="print every peer's time")
    return parser


def _set_environment(options: argparse.Namespace) -> None:
    """Set what the workers inherit."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    for name in [name for name in os.environ if name.startswith("OPENBLAS_")]:
        del os.environ[name]  # these can hold the peers' BLAS to an older processor
    cache = Path.home() / ".cache" / "ccvnn-benchmarks" / f"{options.isa}-{options.threads}"
    if options.isa:  # Inductor's cache mixes up instruction sets, and its results are then wrong
        os.environ |= AVX2 | {"TORCHINDUCTOR_CACHE_DIR": str(cache / "inductor")}
    os.environ |= {
        "OMP_NUM_THREADS": str(options.threads),
        "JAX_PLATFORMS": "cpu",
        # The peers keep their compiled code between runs, which only shortens the wait.
        "JAX_COMPILATION_CACHE_DIR": str(cache),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",  # a pool would start up while others are timed
    }


def _read(path: Path | None) -> dict[str, Any]:
    return json.loads(path.read_text()) if path and path.exists() else {}


def _others_are_running() -> bool:
    """Say whether Linux finds a task besides this one running, each time that it is asked."""
    load = Path("/proc/loadavg")
    for _ in range(3):
        if not load.exists() or load.read_text().split()[3].startswith("1/"):
            return False
        time.sleep(0.001)
    return True


class Session:
    """One run over the rows that `modules` list as ROWS.

    A row's contenders compile side by side while nothing is timed. Then they take turns, so that a
    change in the machine's speed falls on all alike.
    """

    def __init__(self, modules: list[str], options: argparse.Namespace) -> None:
        _set_environment(options)
        self.modules, self.options = modules, options
        self.earlier = _read(options.show or options.reuse)
        self.results: dict[str, Any] = {}
        self.workers: dict[str, Worker] = {}
        self.failed = False
        self.disturbed = 0

    def __enter__(self) -> "Session":
        found = {d.name.lower(): d.version for d in importlib.metadata.distributions()}
        versions = ", ".join(f"{name} {found[name]}" for name in LIBRARIES if name in found)
        notes = [versions, f"threads: {self.options.threads}"]
        notes += ["all held to AVX2"] * bool(self.options.isa)
        notes += ["the peers' times are from an earlier run"] * bool(self.options.reuse)
        print("; ".join(notes), end="\n\n", flush=True)
        return self

    def __exit__(self, *_: object) -> None:
        if self.disturbed:
            print(f"Other work was running after {self.disturbed} of the rows", file=sys.stderr)
        if self.options.save:
            self.options.save.write_text(json.dumps(_read(self.options.save) | self.results))
        for worker in self.workers.values():
            worker.process.kill()

    def dismiss(self) -> None:
        """End the processes, so that the next row gets new ones."""
        while self.workers:
            self.workers.popitem()[1].close()

    def run(self, row: Row, seconds: float, count: bool = False) -> dict[str, float]:
        """Return the time of each contender that ran, and check their results."""
        results = dict(self.earlier.get(row.name, {}))
        if not self.options.show:
            results = {name: r for name, r in results.items() if name in row.peers}
            peers = [] if self.options.alone else [p for p in row.peers if p not in results]
            results = self._measure(row, [*row.ours, *peers], seconds, count) | results
        self.results[row.name] = results
        timed = {name: r for name, r in results.items() if "error" not in r}
        expected = next(iter(timed.values()), {}).get("check")
        for name, r in results.items():
            if name not in timed:
                self._complain(row, f"{name}: {r['error']}", r["excused"])
            elif not agrees(r["check"], expected, row.tolerance):
                self._complain(row, f"{name} disagrees: {r['check'][:3]} against {expected[:3]}")
        times = {name: r["seconds"] for name, r in timed.items()}
        if self.options.verbose and row.ours:
            listed = ", ".join(f"{name} {quantity(s, row.unit)}" for name, s in times.items())
            print(f"  {row.name}: {listed}", file=sys.stderr)
        return times

    def _complain(self, row: Row, problem: str, excused: bool = False) -> None:
        print(f"{row.name}: {problem}", file=sys.stderr)
        self.failed |= not excused

    def _measure(self, row: Row, names: list[str], seconds: float, count: bool) -> dict[str, Any]:
        results: dict[str, Any] = {name: {} for name in names}
        for name in names:
            if name not in self.workers or not self.workers[name].process.is_alive():
                self.workers[name] = Worker(self.modules, name, self.options.threads)

        def ask(name: str, *request: Any) -> Any:
            try:
                if "error" not in results[name]:
                    return self.workers[name].ask(self.options.patience, *request)
            except (ChildProcessError, TimeoutError) as error:
                excused = isinstance(error, TimeoutError) and name in row.peers
                results[name] |= {"error": str(error), "excused": excused}
            return None

        def prepare(name: str) -> None:
            results[name]["work"] = ask(name, "prepare", row.name, name, count and name in row.ours)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(prepare, reversed(names)))  # the slowest to compile come last
        for name in names:
            results[name]["check"] = ask(name, "check")
        times, spent = dict.fromkeys(names, math.inf), dict.fromkeys(names, 0.0)
        for margin in ROUNDS:
            best = min((times[name] for name in names if name in row.peers), default=math.inf)
            for name in names:
                is_close = name in row.ours or times[name] <= margin * best
                if is_close and spent[name] < ENOUGH + seconds:
                    start = time.perf_counter()
                    took = ask(name, "time", seconds / len(ROUNDS)) or math.inf
                    results[name]["seconds"] = times[name] = min(times[name], took)
                    spent[name] += time.perf_counter() - start
        self.disturbed += _others_are_running()
        return results


def fastest_peer(row: Row, times: dict[str, float]) -> str | None:
    return min((name for name in row.peers if name in times), key=times.__getitem__, default=None)


def comparisons(row: Row, times: dict[str, float]) -> list[tuple[float | None, list[str]]]:
    """Return the ratio for each of our ways, and its cells in a table."""
    peer, found = fastest_peer(row, times), []
    for name in (name for name in row.ours if name in times):
        cells, ratio = [row.name, name, quantity(times[name], row.unit), "", ""], None
        if peer:
            ratio = times[peer] / times[name]
            digits = 2 if ratio < 1.3 else 1
            cells[3:] = f"{quantity(times[peer], row.unit)}, {peer}", f"{ratio:.{digits}f}x"
        found.append((ratio, cells))
    return found


def print_cells(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_heading(*more: str) -> None:
    print_cells("Work", "Through", "ccvnn", "Fastest peer", "Ratio", *more)
    print("|---|---|" + "--:|" * (3 + len(more)))


def sweep(session: Session, rows: list[Row]) -> dict[str, float]:
    """Run rows in shared processes, print them worst first, and return each one's worst ratio."""
    found = [
        each for row in rows for each in comparisons(row, session.run(row, session.options.seconds))
    ]
    session.dismiss()
    found.sort(key=lambda each: each[0] or 0)
    print_heading()
    for _, cells in found:
        print_cells(*cells)
    return {cells[0]: ratio for ratio, cells in reversed(found) if ratio}
