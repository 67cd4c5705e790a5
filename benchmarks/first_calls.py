"""Time each simulation's first call in a new interpreter, and LLVM's part of it.

The last rows repeat a loop's body up to ten times, to show how that part grows.
"""

import argparse
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from unittest import mock

from benchmarks.harness import quantity
from benchmarks.running import print_cells
from benchmarks.simulations import PROGRAMS, ensembles
from benchmarks.simulations.programs import ccvnn_library

REPEATS = (1, 2, 5, 10)
GROWN = ("kalman", "catchment", "oscillator", "heat_2d")


def _timed(function, args):
    """Return the times of the first call, of LLVM within it, and of a later call."""
    from ccvnn.cpu.native import engine

    in_llvm = []

    def compile_timed(functions, compile_code=engine.Compiled):
        start = time.perf_counter()
        code = compile_code(functions)
        in_llvm.append(time.perf_counter() - start)
        return code

    seconds = []
    with mock.patch.object(engine, "Compiled", compile_timed):
        for _ in range(3):
            start = time.perf_counter()
            function(*args)
            seconds.append(time.perf_counter() - start)
    return seconds[0], sum(in_llvm), seconds[-1]


def _as_written(name, gradient):
    program = PROGRAMS[name]
    return _timed(program.in_ccvnn(gradient), program.arguments(*program.sizes[0]))


def _repeated(name, repeats):
    """Have each step of a program's `scan` be taken several times, one after another."""
    import ccvnn

    def scan(step, state, inputs):
        def steps(state, x):
            results = []
            for _ in range(repeats):
                state, result = step(state, x)
                results.append(result)
            return state, None if result is None else sum(results)

        return ccvnn.scan(steps, state, inputs)

    program = PROGRAMS[name]
    function = ccvnn.jit(partial(program.function, ccvnn_library()._replace(scan=scan)))
    return _timed(function, program.arguments(*program.sizes[0]))


def _rows():
    for name, program in PROGRAMS.items():
        for gradient in [False] if program in ensembles.PROGRAMS else [False, True]:
            yield program.label(program.sizes[0], gradient), (_as_written, name, gradient)
    for name in GROWN:
        for repeats in REPEATS:
            yield f"{PROGRAMS[name].title}, body x {repeats}", (_repeated, name, repeats)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.first_calls", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the rows that match this regex")
    options = parser.parse_args()
    print_cells("Work", "First call", "LLVM's part", "Later calls")
    print("|---|" + "--:|" * 3)
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for label, job in _rows():
            if re.search(options.pattern, label):
                print_cells(label, *map(quantity, pool.submit(*job).result()))


if __name__ == "__main__":
    main()
