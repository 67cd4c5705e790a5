"""Threads, processes and signals."""

import concurrent.futures
import multiprocessing
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import threadpoolctl

import ccvnn
from tests.checks import assert_same


@ccvnn.jit
def work(x):
    return np.tanh(x).sum(0)


def data(seed):
    return np.random.default_rng(seed).standard_normal((20_011, 16)).astype("float32")


def run_script(script, **environment):
    prelude = "import os, signal, sys, threading, time\nimport numpy as np\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(script)]
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_the_same_bits_from_any_number_of_callers(threads):
    arrays = [data(seed) for seed in range(4)]
    assert max(region.parts for region in work.program(arrays[0]).regions) >= threads
    expected = [work(x) for x in arrays]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for i, result in enumerate(pool.map(work, arrays * 50)):
            np.testing.assert_array_equal(result, expected[i % 4])


def test_tracing_from_several_threads():
    f = ccvnn.grad(lambda x: np.sum(np.sin(x) * x))
    arrays = [np.linspace(0, 1, n) for n in range(2, 60)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(f, arrays)), [np.sin(x) + x * np.cos(x) for x in arrays])


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")  # BLAS's threads
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_process_pools(method):
    arrays = [data(seed) for seed in range(4)]
    expected = [work(x) for x in arrays]
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert_same(pool.map_async(work, arrays).get(120), expected)
    assert_same(work(arrays[0]), expected[0])


COUNT_THREADS = """
    import ccvnn
    ccvnn.ops.exp(np.ones(1_000_000))
    print(ccvnn.get_num_threads(), threading.active_count())
"""


def test_omp_num_threads_caps_the_threads():
    assert run_script(COUNT_THREADS, OMP_NUM_THREADS="1") == ["1", "1"]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity")
def test_affinity_caps_the_threads():
    pin = "\n    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    assert run_script(pin + COUNT_THREADS) == ["1", "1"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_idle_workers_sleep():
    script = """
        import ccvnn
        ccvnn.set_num_threads(3)
        ccvnn.ops.exp(np.ones(1_000_000))
        time.sleep(0.5)
        for thread in threading.enumerate()[1:]:
            print(open(f"/proc/self/task/{thread.native_id}/stat").read().rpartition(")")[2][1])
    """
    assert run_script(script) == ["S", "S"]


@pytest.mark.parametrize(
    "body",
    [
        "np.sin(x[:, None] * x).sum()",
        "functools.reduce(lambda x, _: np.cumsum(x)[::-1], range(8000), x).sum()",
    ],
    ids=["tiled", "untiled"],
)
def test_ctrl_c_stops_a_call_and_leaves_the_library_usable(body):
    script = f"""
        import ccvnn, functools
        f = ccvnn.jit(lambda x: {body})
        endless = np.zeros(8_000_000)  # far longer than the script is waited for
        f.explain(endless)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            f(endless)
        except KeyboardInterrupt:
            print("stopped", ccvnn.ops.sin(endless).sum())
    """
    assert run_script(script) == ["stopped", "0.0"]


def test_the_instruction_set_can_be_lowered():
    script = "from ccvnn.cpu import library; print(library.instruction_set)"
    assert run_script(script, CCVNN_ISA="baseline") == ["baseline"]
    with pytest.raises(AssertionError, match="CCVNN_ISA is 'sse9'"):
        run_script(script, CCVNN_ISA="sse9")


def test_bad_thread_counts():
    with pytest.raises(ValueError, match="from 1 to"):
        ccvnn.set_num_threads(0)


@pytest.mark.kernels
def test_a_large_product_borrows_blas_and_restores_its_threads(threads):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape, "float32") for shape in [(3072, 520), (3072, 520)])
    before = threadpoolctl.threadpool_info()
    f = ccvnn.jit(lambda a, b, c: a @ b.T + c)
    assert f._look_up((a, b, a[:, 0]), {})[0].executable.uses_blas
    assert_same(f(a, b, a[:, 0]), a @ b.T + a[:, 0])
    assert threadpoolctl.threadpool_info() == before
