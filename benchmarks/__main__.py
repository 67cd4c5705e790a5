"""Time each contender in a process of its own, check that they agree, and print the ratios."""

import argparse
import importlib.metadata
import json
import os
import re
import subprocess
import sys

import numpy as np

from benchmarks import bundles, elementwise, encoder, files, fused, loops, models, training
from benchmarks.harness import Row, Sweep, measure

ROWS = {
    row.name: row
    for module in (elementwise, files, fused, training, loops, models, bundles, encoder)
    for row in module.ROWS
}
LIBRARIES = ("ccvnn", "numpy", "torch", "jax", "numexpr", "numba", "scikit-learn", "onnxruntime")


def run_in_process(row: Row | Sweep, contender: str, options: argparse.Namespace) -> dict:
    # Settings that hold OpenBLAS to an older processor would slow the peers.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    environment |= {"OMP_NUM_THREADS": str(options.threads), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-m", "benchmarks", "--seconds", str(options.seconds)]
    command += ["--threads", str(options.threads), "--worker", row.name, contender]
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=options.patience
        )
    except subprocess.TimeoutExpired:
        return {"error": f"still compiling after {options.patience:g} s", "excused": True}
    if done.returncode:
        return {"error": (done.stderr.strip() or f"exit {done.returncode}").splitlines()[-1]}
    return json.loads(done.stdout.splitlines()[-1])


def work(options: argparse.Namespace) -> None:
    if hasattr(os, "sched_setaffinity"):  # the only cap that JAX obeys
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    row = ROWS[options.worker[0]]
    contender = (row.ours | row.peers)[options.worker[1]]
    if isinstance(row, Sweep):
        result = {cell: measure(job, 1, options.seconds / 100) for cell, job in contender()}
    else:
        result = measure(contender(row.problem()), row.checked_units, options.seconds)
    print(json.dumps(result))


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms")
    return f"{seconds * scale:.3g} {unit}"


def agrees(row: Row | Sweep, check: list[float], expected: list[float]) -> bool:
    floor = row.tolerance * 1e-2 * np.abs(expected).max()
    return len(check) == len(expected) and np.allclose(check, expected, row.tolerance, floor)


def report_sweep(sweep: Sweep, options: argparse.Namespace) -> bool:
    """Print the summary of a sweep, and say whether all of it ran and agreed."""
    results = {name: run_in_process(sweep, name, options) for name in sweep.ours | sweep.peers}
    problems = [f"{name}: {r['error']}" for name, r in results.items() if "error" in r]
    if not problems:
        (through,) = sweep.ours
        cells = {
            c: {name: r[c]["seconds"] for name, r in results.items()} for c in results[through]
        }
        for what, ratio, target in sweep.summary(cells):
            goal = f"{target:g}x" if target else ""
            print(f"| {sweep.name}: {what} | {through} | | | {ratio:.1f}x | {goal} |", flush=True)
        for cell, times in cells.items():
            if options.verbose:
                listed = ", ".join(f"{name} {duration(s)}" for name, s in times.items())
                print(f"  {cell}: {listed}", file=sys.stderr)
            problems += [
                f"{name} disagrees on {cell}"
                for name, r in results.items()
                if not agrees(sweep, r[cell]["check"], results[through][cell]["check"])
            ]
    for problem in problems:
        print(f"{sweep.name}: {problem}", file=sys.stderr)
    return not problems


def report(row: Row, options: argparse.Namespace) -> bool:
    """Print a row of the table, and say whether all of it ran and agreed."""
    names = [*row.ours, *([] if options.alone else row.peers)]
    results = {name: run_in_process(row, name, options) for name in names}
    timed = {name: result for name, result in results.items() if "error" not in result}
    problems = [f"{name}: {r['error']}" for name, r in results.items() if name not in timed]
    excused = sum("excused" in results[name] for name in names if name in row.peers)
    expected = next(iter(timed.values()), {"check": []})["check"]
    for name, result in timed.items():
        if not agrees(row, result["check"], expected):
            problems.append(f"{name} disagrees: {result['check'][:3]} against {expected[:3]}")

    peers = sorted((r["seconds"], name) for name, r in timed.items() if name in row.peers)
    for name in (name for name in row.ours if name in timed):
        seconds = timed[name]["seconds"]
        cells = [row.name, name, duration(seconds), "", "", f"{row.target:g}x"]
        if peers:
            cells[3:5] = f"{duration(peers[0][0])}, {peers[0][1]}", f"{peers[0][0] / seconds:.1f}x"
        print("|", " | ".join(cells), "|", flush=True)
    if options.verbose:
        print(*(f"  {name}: {duration(s)}" for s, name in peers), sep="\n", file=sys.stderr)
    for problem in problems:
        print(f"{row.name}: {problem}", file=sys.stderr)
    return len(problems) == excused


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the rows that match this regex")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--seconds", type=float, default=1.0, help="to time each contender for")
    parser.add_argument("--patience", type=float, default=180, help="seconds to wait for each")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    parser.add_argument("--verbose", action="store_true", help="print every peer's time")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        work(options)
        return 0

    installed = {d.name.lower(): d.version for d in importlib.metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in LIBRARIES if name in installed)
    print(f"{versions}; {options.threads} threads\n")
    print("| Work | Through | ccvnn | Fastest peer | Ratio | Target |\n|---|---|--:|--:|--:|--:|")
    rows = [row for name, row in ROWS.items() if re.search(options.pattern, name)]
    agreed = [(report if isinstance(row, Row) else report_sweep)(row, options) for row in rows]
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
