"""Threads, processes and signals."""

import concurrent.futures
import multiprocessing
import sys

import numpy as np
import pytest

import ccvnn
from tests.checks import assert_same
from tests.processes import run_script


@ccvnn.jit
def work(x):
    return np.tanh(x).sum(0)


def data(seed):
    return np.random.default_rng(seed).standard_normal((20_011, 16)).astype("float32")


def test_the_same_bits_from_any_number_of_callers(threads):
    arrays = [data(seed) for seed in range(4)]
    assert max(region.parts for region in work.program(arrays[0]).regions) > 1
    expected = [work(x) for x in arrays]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for i, result in enumerate(pool.map(work, arrays * 50)):
            np.testing.assert_array_equal(result, expected[i % 4])


@pytest.mark.parametrize("rows", [64, 4099])
def test_the_same_bits_on_any_number_of_threads(rows, threads):
    def loss(weights, x):
        def step(h, _):
            return np.tanh(h @ weights + x), None

        return np.mean(ccvnn.scan(step, x, np.arange(5))[0] ** 2) + np.sum(x.T @ x @ weights)

    x = np.random.default_rng(rows).standard_normal((rows, 96)).astype("float32")
    weights, results = x[:48].T @ x[:48] / 100, []
    for count in (1, 2, 3, 8):
        ccvnn.set_num_threads(count)
        value, slope = ccvnn.value_and_grad(loss)(weights, x)
        results.append(value.tobytes() + slope.tobytes())
    assert len(set(results)) == 1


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


def test_ctrl_c_while_workers_start_leaves_each_its_own_number():
    script = """
        import ccvnn
        def interrupted(thread, start=threading.Thread.start):
            threading.Thread.start = start
            start(thread)
            raise KeyboardInterrupt
        threading.Thread.start = interrupted
        ccvnn.set_num_threads(3)
        try:
            ccvnn.ops.exp(np.zeros(1_000_000))
        except KeyboardInterrupt:
            print(ccvnn.ops.exp(np.zeros(1_000_000)).sum(), threading.active_count())
    """
    assert run_script(script) == ["1000000.0", "3"]
