"""BLAS runs on one thread inside our products, and as it did before outside them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import threadpoolctl

import ccvnn
from ccvnn.cpu import _pool, blas
from tests.checks import assert_same
from tests.processes import run_script


def counts():
    """Return the thread counts that this thread's BLAS calls would use."""
    libraries = threadpoolctl.threadpool_info()
    return {
        each["filepath"]: each["num_threads"] for each in libraries if each["user_api"] == "blas"
    }


@pytest.fixture(autouse=True)
def _every_loaded_library():
    blas.settings.cache_clear()


@pytest.fixture
def first():
    with ThreadPoolExecutor(1) as thread:
        yield lambda *call: thread.submit(*call).result()


second = first


@pytest.fixture
def factors():
    return np.random.default_rng(0).standard_normal((2, 3072, 520), "float32")


@pytest.mark.kernels
def test_a_large_product_borrows_blas_and_restores_its_threads(threads, factors):
    (a, b), before = factors, counts()
    f = ccvnn.jit(lambda a, b, c: a @ b.T + c)
    assert f._look_up((a, b, a[:, 0]), {})[0].executable.uses_blas
    assert_same(f(a, b, a[:, 0]), a @ b.T + a[:, 0])
    assert counts() == before


def test_two_threads_overlap_and_the_first_leaves_first(first, second):
    before = counts(), first(counts), second(counts)
    one, other = ExitStack(), ExitStack()
    first(one.enter_context, blas.single_threaded_blas())
    second(other.enter_context, blas.single_threaded_blas())
    first(one.close)
    assert set(second(counts).values()) <= {1}
    second(other.close)
    assert (counts(), first(counts), second(counts)) == before


def test_another_thread_can_still_set_limits_afterwards(first):
    def limited():
        with threadpoolctl.threadpool_limits(1, "blas"):
            return counts()

    with blas.single_threaded_blas():
        pass
    assert set(first(limited).values()) <= {1}


def test_a_limit_of_the_users_that_ends_during_a_product(first):
    before, call = counts(), ExitStack()
    with threadpoolctl.threadpool_limits(1, "blas"):
        first(call.enter_context, blas.single_threaded_blas())
    first(call.close)
    assert counts() == before


def test_a_fork_during_another_threads_product():
    script = """
        import threadpoolctl
        from ccvnn.cpu import blas
        before, call = threadpoolctl.threadpool_info(), blas.single_threaded_blas()
        (thread := threading.Thread(target=call.__enter__)).start()
        thread.join()
        if not os.fork():
            print(threadpoolctl.threadpool_info() == before, flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_script(script) == ["True"]


def test_a_count_for_each_thread_as_mkl_has(monkeypatch, factors, first, second):
    counts = {}

    def get():
        return counts.get(threading.current_thread(), 8)

    def put(count):
        counts[threading.current_thread()] = count

    monkeypatch.setattr(blas, "settings", lambda: [blas.Setting(get, put, is_per_thread=True)])
    one, other = ExitStack(), ExitStack()
    first(one.enter_context, blas.single_threaded_blas())
    second(other.enter_context, blas.single_threaded_blas())
    assert (get(), first(get), second(get)) == (8, 1, 1)
    first(one.close)
    assert (first(get), second(get)) == (8, 1)
    second(other.close)
    assert second(get) == 8

    before = ccvnn.get_num_threads()
    _pool.stop_workers()
    ccvnn.set_num_threads(3)
    ccvnn.jit(lambda a, b: a @ b.T)(*factors)
    _pool.stop_workers()
    ccvnn.set_num_threads(before)
    assert [count for thread, count in counts.items() if thread.name == "ccvnn"] == [1, 1]
    assert get() == 8
