"""Holds BLAS to one thread while ours share out a product, and then lets it go again.

Some libraries keep one thread count for the process, and others one for each calling thread.
threadpoolctl finds them, but its limits are made for one thread at a time: it ignores a second
thread's call to OpenBLAS, and leaves MKL deaf to the process's count. So we set those ourselves.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import threadpoolctl


class Setting(NamedTuple):
    """A library's thread count."""

    get: Callable[[], int]
    set: Callable[[int], Any]
    is_per_thread: bool


def _setting(library: Any) -> Setting:
    symbols = library.dynlib
    if library.internal_api == "mkl":
        swap = symbols.MKL_Set_Num_Threads_Local

        def peek() -> int:
            count = swap(1)  # 0 if the thread follows the process's count
            swap(count)
            return count

        return Setting(peek, swap, is_per_thread=True)
    if library.internal_api != "openblas":
        return Setting(library.get_num_threads, library.set_num_threads, is_per_thread=False)
    if library.threading_layer == "openmp":
        return Setting(symbols.omp_get_max_threads, symbols.omp_set_num_threads, is_per_thread=True)
    getter = next(name for name in library.check_symbols if hasattr(symbols, name))
    return Setting(symbols[getter], symbols[getter.replace("_get_", "_set_")], is_per_thread=False)


@functools.cache
def settings() -> list[Setting]:
    """Return the setting of each BLAS that is loaded, as NumPy's always is."""
    libraries = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
    return [_setting(library) for library in libraries]


Saved = list[tuple[Setting, int]]


def _hold(saved: Saved, *, per_thread: bool) -> None:
    for setting in settings():
        if setting.is_per_thread == per_thread and (count := setting.get()) != 1:
            saved.append((setting, count))
            setting.set(1)


def _restore(saved: Saved) -> None:
    while saved:
        setting, count = saved.pop()
        if setting.get() == 1:  # otherwise someone has chosen anew in the meantime
            setting.set(count)


def hold_in_this_thread() -> None:
    """Give this thread a single-threaded BLAS for good, where that leaves other threads alone."""
    _hold([], per_thread=True)


_lock = threading.RLock()
_calls: set[object] = set()  # that are under way, on any thread
_saved_for_process: Saved = []


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS. Each thread restores its own count, and the last to leave the process's."""
    call = object()
    saved_for_thread: Saved = []
    try:
        _hold(saved_for_thread, per_thread=True)
        with _lock:
            _calls.add(call)
            _hold(_saved_for_process, per_thread=False)
        yield
    finally:
        with _lock:
            _calls.discard(call)
            if not _calls:
                _restore(_saved_for_process)
        _restore(saved_for_thread)


def _after_fork_in_child() -> None:
    """Let go for the calls of threads that the child does not have."""
    global _lock
    _lock = threading.RLock()
    _calls.clear()
    _restore(_saved_for_process)


os.register_at_fork(after_in_child=_after_fork_in_child)
