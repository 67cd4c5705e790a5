"""Time each simulation's first call, in a new interpreter, beside its second.

The difference is what tracing, compiling and their imports cost, with the first touch of memory.
"""

import argparse
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor

from benchmarks.harness import quantity
from benchmarks.running import print_cells
from benchmarks.simulations import PROGRAMS, ensembles


def _two_calls(name, size, gradient):
    program = PROGRAMS[name]
    function, args = program.in_ccvnn(gradient), program.arguments(*size)
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        function(*args)
        seconds.append(time.perf_counter() - start)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.first_calls", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the rows that match this regex")
    options = parser.parse_args()
    print_cells("Work", "First call", "Second call", "Difference")
    print("|---|" + "--:|" * 3)
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for name, program in PROGRAMS.items():
            size = program.sizes[0]
            for gradient in [False] if program in ensembles.PROGRAMS else [False, True]:
                label = program.label(size, gradient)
                if re.search(options.pattern, label):
                    first, second = pool.submit(_two_calls, name, size, gradient).result()
                    print_cells(label, *map(quantity, (first, second, max(first - second, 0))))


if __name__ == "__main__":
    main()
