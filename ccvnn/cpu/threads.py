"""How many threads programs use."""

import contextlib
import math
import operator
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import threadpoolctl

from ccvnn.cpu import _pool, resources
from ccvnn.cpu.machine import this_machine
from ccvnn.cpu.target import Cpu


def _default_threads() -> int:
    cap = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limit = int(cap) if cap.isdecimal() and int(cap) else _pool.max_threads
    quotas = map(math.ceil, resources.cpu_quotas().values())
    return min(len(resources.cpus()), *quotas, limit, _pool.max_threads)


_default = _default_threads()
target = Cpu(_default, this_machine())


def get_num_threads() -> int:
    """Return the most threads that a compiled call uses, the caller's included."""
    return target.threads


def set_num_threads(n: int) -> None:
    """Set the most threads that a compiled call uses, the caller's included.

    The default is the number of CPUs that the process may run on, capped by its container's or
    job's CPU quota and by ``OMP_NUM_THREADS``. Fewer are used if the system has no room for them.
    Results have the same bits on any number of threads.
    """
    global target
    if not 1 <= operator.index(n) <= _pool.max_threads:
        raise ValueError(f"the number of threads must be from 1 to {_pool.max_threads}, not {n}")
    if n < target.threads:
        _pool.stop_workers()
    if n != target.threads:  # a new target recompiles
        target = target._replace(threads=int(n))


def for_each(function: Callable[[Any], object], items: Sequence[Any]) -> None:
    """Call a function that releases the GIL on each item, with such threads as can be had."""
    pending = iter(items)
    errors: list[BaseException] = []

    def work() -> None:
        try:
            for item in pending:
                if not errors:
                    function(item)
        except BaseException as error:
            errors.append(error)

    helpers = []
    with contextlib.suppress(RuntimeError):  # a limit on threads, or Python is shutting down
        for _ in range(resources.room_for_threads(target.threads - 1)):
            (helper := threading.Thread(target=work)).start()
            helpers.append(helper)
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]


def share_cpus(gather: Callable[[Any], list[Any]]) -> None:
    """Lower the default to this process's share, among those that `gather` a value from each."""
    global _default
    host, cpus, quotas = os.uname().nodename, resources.cpus(), resources.cpu_quotas()
    everyone = gather((host, cpus, quotas))
    cpus_here = [theirs for there, theirs, _ in everyone if there == host]
    quotas_here = [theirs for there, _, theirs in everyone if there == host]
    share = len(cpus) / sum(bool(theirs & cpus) for theirs in cpus_here)
    for group, quota in quotas.items():
        share = min(share, math.ceil(quota) / sum(group in theirs for theirs in quotas_here))
    if target.threads == _default:
        _default = min(_default, max(int(share), 1))
        set_num_threads(_default)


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
