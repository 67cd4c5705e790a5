"""The machine's limits, and the share of them that a piece of work reaches.

The loops are LLVM's, through Numba's llvmlite, so that no kernel of ours sets its own standard.
"""

import ctypes
import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from benchmarks.harness import Job, Row, Work, quantity

CHAINS = 12  # independent sums, enough to hide an instruction's latency
SIZES = (1 << 16, 1 << 20, 1 << 23, 1 << 25, 1 << 27, 1 << 30)  # of the data of all the threads


def _vector_bytes():
    import llvmlite.binding as llvm

    features = llvm.get_host_cpu_features()
    if features.get("avx512f") and os.environ.get("CCVNN_ISA") != "avx2":
        return 64
    return 32 if features.get("avx2") else 16


def _loop(dtype, reads):
    """Compile f(data, steps, passes): a step does a multiply-add, or a read, for each chain."""
    import llvmlite.binding as llvm
    from llvmlite import ir

    width, size = _vector_bytes(), np.dtype(dtype).itemsize
    vector = ir.VectorType(ir.FloatType() if size == 4 else ir.DoubleType(), width // size)
    module, count = ir.Module(), ir.IntType(64)
    signature = ir.FunctionType(ir.VoidType(), [vector.as_pointer(), count, count])
    function = ir.Function(module, signature, "loop")
    data, steps, passes = function.args
    entry, body, end = (function.append_basic_block() for _ in range(3))

    code = ir.IRBuilder(entry)
    first = [code.load(code.gep(data, [count(k)])) for k in range(CHAINS + 1)]
    total = code.mul(steps, passes)
    code.branch(body)

    code.position_at_end(body)
    carried = done, step, *sums = [code.phi(t) for t in (count, count, *[vector] * CHAINS)]
    if reads:
        start = code.gep(data, [code.mul(step, count(CHAINS))])
        terms = [code.load(code.gep(start, [count(k)])) for k in range(CHAINS)]
    else:
        terms = [code.fmul(each, first[-1], flags=["contract"]) for each in sums]
        sums = [first[-1]] * CHAINS
    sums = [code.fadd(*pair, flags=["contract"]) for pair in zip(sums, terms, strict=True)]
    done, step = code.add(done, count(1)), code.add(step, count(1))
    step = code.select(code.icmp_signed("<", step, steps), step, count(0))
    starts, nexts = [count(0), count(0), *first[:-1]], [done, step, *sums]
    for phi, before, after in zip(carried, starts, nexts, strict=True):
        phi.add_incoming(before, entry)
        phi.add_incoming(after, body)
    code.cbranch(code.icmp_signed("<", done, total), body, end)

    code.position_at_end(end)
    for k, each in enumerate(sums):
        code.store(each, code.gep(data, [count(k)]))
    code.ret_void()

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(module)), machine)
    engine.finalize_object()
    loop = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(engine.get_function_address("loop"))
    loop.engine = engine  # which owns the code
    return loop


def _on_each_core(dtype, reads, size):
    """Return a job whose reading is the seconds for one multiply-add, or for one byte read."""
    loop, threads = _loop(dtype, reads), int(os.environ["OMP_NUM_THREADS"])
    step_bytes = CHAINS * _vector_bytes()
    steps = size // threads // step_bytes
    passes = -(-(1 << 30) // (steps * step_bytes))
    units = steps * passes * step_bytes / (1 if reads else np.dtype(dtype).itemsize)
    blocks = [np.full(size // threads + 64, 0, np.uint8) for _ in range(threads)]

    def rate(i):
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, {sorted(os.sched_getaffinity(os.getpid()))[i]})
        start = time.perf_counter()
        loop(blocks[i].ctypes.data + 63 & -64, steps, passes)
        return units / (time.perf_counter() - start)

    def reading():
        with ThreadPoolExecutor(threads) as pool:
            return 1 / max(sum(pool.map(rate, range(threads))) for _ in range(3))

    return Job(lambda: 0, reading=reading)


def _row(name, job):
    return Row(f"Limit: {name}", None, int, {}, {"machine": lambda _: job()})


def _empty_call():
    """The least that a call costs if it returns an array: NumPy's, on one element."""
    return Job(partial(np.negative, np.ones(1)))


PEAKS = {t: _row(t, partial(_on_each_core, t, False, 1 << 20)) for t in ("float32", "float64")}
READS = {n: _row(f"{n} bytes", partial(_on_each_core, "float32", True, n)) for n in SIZES}
CALL = _row("an empty call", _empty_call)
ROWS = [*PEAKS.values(), *READS.values(), CALL]


class Machine:
    """The seconds for a multiply-add, for a byte at each size of data, and for a call."""

    def __init__(self, session):
        def measure(row):
            return session.run(row, 0.03).get("machine", np.nan)

        self.multiply_add = {dtype: measure(row) for dtype, row in PEAKS.items()}
        self.byte = {size: measure(row) for size, row in READS.items()}
        self.call = measure(CALL)
        session.dismiss()

    def __str__(self):
        peaks = ", ".join(f"{1e-9 / s:.0f} in {dtype}" for dtype, s in self.multiply_add.items())
        reads = ", ".join(f"{1e-9 / s:.0f} from {n >> 10:,} KB" for n, s in self.byte.items())
        return (
            f"Billions of multiply-adds a second: {peaks}. GB read a second: {reads}. "
            f"An empty call: {quantity(self.call)}."
        )

    def share(self, work, seconds):
        """Describe how near `seconds` comes to the limit that binds the work."""
        if not work or np.isnan(self.call):
            return ""
        multiply_adds, moved = Work(*work)
        rates = np.log(list(self.byte)), list(self.byte.values())
        least = {
            "multiply-adds": sum(n * self.multiply_add.get(t, 0) for t, n in multiply_adds.items()),
            "bandwidth": moved * np.interp(np.log(max(moved, 1)), *rates),
            "an empty call": self.call,
        }
        limit = max(least, key=least.get)
        return f"{least[limit] / seconds:.0%} of {limit}"
