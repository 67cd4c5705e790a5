"""What only a new interpreter shows: the cold start, the time to import, and peak memory."""

import os
import subprocess
import sys
from functools import partial

from benchmarks.harness import Job, Row

# Each script prints a result to compare, and leaves without tidying up.
PINN = """
import os, re
from benchmarks.training.problems import burgers
problem = burgers{sizes}
{start}
for _ in range({steps}):
    value = float(step())
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1] if {steps} > 1 else 0
print(value, 1024 * int(peak), flush=True)
os._exit(0)
"""
OURS = """
from benchmarks.training.with_ccvnn import {0}
step = {0}(problem, "grad").run
"""
TORCH = """
from benchmarks.training.with_torch import eager
step = eager(problem, "grad").run
"""
JAX = """
import functools, jax
from benchmarks.training.problems import adam_step, initial_state, objective
loss = functools.partial(objective, jax.numpy, jax, "{}", problem.activation)
one = jax.jit(functools.partial(adam_step, jax.numpy, jax, loss), donate_argnums=0)
state, batch = jax.device_put((initial_state(problem), problem.batch))
def step():
    global state
    state, value = one(state, *batch)
    return value
"""


def _python(script):
    """Run a script with none of the compiled code that other rows keep between runs."""
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment)
    return [float(word) for word in printed.split()]


def _cold_start(start, sizes):
    return Job(partial(_python, PINN.format(sizes=sizes, start=start, steps=1)))


def _peak_memory(start, sizes):
    """The whole process's resident memory at its highest, over three steps. Linux only."""
    value, peak = _python(PINN.format(sizes=sizes, start=start, steps=3))
    return Job(lambda: value, reading=lambda: peak)


def _pinn_row(title, job, unit, width, depth, points):
    ours = {"jit": OURS.format("plain"), "Trainer": OURS.format("trainer")}
    peers = {"PyTorch": TORCH} | {f"JAX, by {mode}": JAX.format(mode) for mode in ("grad", "jvp")}
    ours, peers = ({name: partial(job, s) for name, s in each.items()} for each in (ours, peers))
    name = f"{title} of the PINN 2-[{width} x {depth}]-1, {points:,} points"
    return Row(name, 5, lambda: (width, depth, points), ours, peers, tolerance=1e-3, unit=unit)


def _import(module, _):
    return Job(partial(_python, f"import os, {module}; os._exit(0)"))


ROWS = [
    _pinn_row("Cold start", _cold_start, "s", 20, 8, 10_000),
    _pinn_row("Cold start", _cold_start, "s", 27, 5, 7_919),
    Row(
        "Start Python and import, which should take under 50 ms more than NumPy",
        None,
        int,
        {"import ccvnn": partial(_import, "ccvnn")},
        {"import numpy": partial(_import, "numpy")},
    ),
    _pinn_row("Peak memory", _peak_memory, "B", 20, 8, 100_000),
    _pinn_row("Peak memory", _peak_memory, "B", 27, 5, 79_193),
]
