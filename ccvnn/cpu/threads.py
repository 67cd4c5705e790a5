"""How many threads programs use, and keeping BLAS's own threads out of their way."""

import contextlib
import functools
import operator
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import threadpoolctl

from ccvnn.compiler import Target
from ccvnn.cpu import _pool, library


def _usable_cpus() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _default_threads() -> int:
    cap = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limit = int(cap) if cap.isdecimal() and int(cap) else _pool.max_threads
    return min(len(_usable_cpus()), limit, _pool.max_threads)


target = Target(_default_threads(), library.vector_bytes, library.chaining)


def get_num_threads() -> int:
    """Return the most threads that a compiled call uses, the caller's included."""
    return target.threads


def set_num_threads(n: int) -> None:
    """Set the most threads that a compiled call uses, the caller's included.

    The default is the number of CPUs that the process may run on, capped by ``OMP_NUM_THREADS``.
    Sums are split by thread count, so their last bits can change with it.
    """
    global target
    if not 1 <= operator.index(n) <= _pool.max_threads:
        raise ValueError(f"the number of threads must be from 1 to {_pool.max_threads}, not {n}")
    if n < target.threads:
        _pool.stop_workers()
    if n != target.threads:  # a new target recompiles
        target = target._replace(threads=int(n))


def share_cpus(gather: Callable[[Any], list[Any]]) -> None:
    """Lower the default to this process's share, among those that `gather` a value from each."""
    host, cpus = os.uname().nodename, _usable_cpus()
    rivals = sum(there == host and bool(theirs & cpus) for there, theirs in gather((host, cpus)))
    if target.threads == _default_threads():
        set_num_threads(min(target.threads, max(len(cpus) // rivals, 1)))


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    """Lets ``threadpool_info`` list our pool, and ``threadpool_limits`` cap it."""

    user_api = internal_api = "ccvnn"
    filename_prefixes, check_symbols = ("_pool",), ("ccvnn_thread_pool",)

    def get_num_threads(self) -> int:
        return get_num_threads()

    def set_num_threads(self, num_threads: int) -> None:
        set_num_threads(min(max(num_threads, 1), _pool.max_threads))

    def get_version(self) -> None:
        return None


threadpoolctl.register(_Controller)


@functools.cache
def _blas() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


_blas_lock = threading.Lock()
_blas_limits: list[Any] = []


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread, since ours already split the product. The last to leave restores."""
    with _blas_lock:
        _blas_limits.append(_blas_limits[0] if _blas_limits else _blas().limit(limits=1))
    try:
        yield
    finally:
        with _blas_lock:
            limits = _blas_limits.pop()
            if not _blas_limits:
                limits.restore_original_limits()
