"""Check that trace time, compile time and memory grow no faster than a training step does.

Each step is compiled at the table's size and at ten times that, along one of its dimensions.
"""

import gc
import sys
import time
import tracemalloc
from functools import partial
from unittest import mock

from benchmarks import loops
from benchmarks.harness import quantity
from benchmarks.running import print_cells
from benchmarks.training import networks, with_ccvnn
from benchmarks.training.problems import burgers, regression
from ccvnn.transforms import compiled

FACTOR = 10
SLACK = 1.5  # for noise, and for tables that outgrow the caches

_pinn = partial(with_ccvnn.trainer, mode="grad")
STEPS = {
    "MLP, depth": lambda k: with_ccvnn.trainer(
        regression((2, *[128] * 3 * k, 1), "sin", 4096, "float32"), ""
    ),
    "PINN, depth": lambda k: _pinn(burgers(20, 8 * k, 10_000)),
    "PINN, points": lambda k: _pinn(burgers(20, 8, 10_000 * k)),
    "Small MLP, steps of a scan": lambda k: with_ccvnn.plain(
        regression((16, 64, 64, 1), "tanh", 64, "float32"), "", steps=4 * k
    ),
    "CNN, batch": lambda k: with_ccvnn.classifier(networks.image_cnn(28, 32, 64, 128 * k)),
    "Transformer, batch": lambda k: with_ccvnn.classifier(networks.transformer(64, 64, 32 * k)),
    "Neural ODE, steps": lambda k: loops._ode_ccvnn(loops._ode(2, 50, 100 * k, 20)),
    "GRU, length": lambda k: loops._gru_ccvnn(loops._gru(64, 64 * k, 32)),
}


def _first_call(job):
    """Return the seconds to trace and to compile, and the bytes that the program works in."""
    seconds, results = {"record": 0.0, "build": 0.0}, {}

    def timed(name, function, *args):
        start = time.process_time()
        results[name] = function(*args)
        seconds[name] += time.process_time() - start
        return results[name]

    gc.collect()
    timers = {name: partial(timed, name, getattr(compiled, name)) for name in seconds}
    with mock.patch.multiple(compiled, **timers):
        job.run()
    program = results["build"].program
    return *seconds.values(), program.arena_bytes + program.scratch_bytes + program.constant_bytes


def _python_memory(job):
    """Return the most that tracing and compiling hold at once."""
    peaks = []

    def noting(*args, build=compiled.build):
        executable = build(*args)
        peaks.append(tracemalloc.get_traced_memory()[1])
        return executable

    tracemalloc.start()
    with mock.patch.object(compiled, "build", noting):
        job.run()
    tracemalloc.stop()
    return peaks[-1]


def _costs(make, k):
    return *map(min, _first_call(make(k)), _first_call(make(k))), _python_memory(make(k))


def main() -> int:
    print_cells(f"{FACTOR} times the", "Trace", "Compile", "Program's memory", "Compiler's memory")
    print("|---|" + "--:|" * 4)
    worst = 0.0
    for name, make in STEPS.items():
        pairs = list(zip(_costs(make, 1), _costs(make, FACTOR), "ssBB", strict=True))
        print_cells(name, *[f"{quantity(b, unit)}, {b / a:.1f}x" for a, b, unit in pairs])
        worst = max(worst, *[b / a for a, b, _ in pairs])
    return worst > FACTOR * SLACK


if __name__ == "__main__":
    sys.exit(main())
