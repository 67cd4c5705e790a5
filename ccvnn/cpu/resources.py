"""The CPUs and the memory that this process may use, often far less than the machine has."""

import contextlib
import ctypes
import os
import resource
from collections.abc import Iterator
from pathlib import Path

import threadpoolctl

PROCESS = Path("/proc/self")
OPENMP_BINDINGS = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
# The address space that a thread may come to take: its stack, a heap of glibc's, a BLAS buffer.
THREAD_BYTES = 128 << 20


def cpus() -> set[int]:
    """Return the CPUs that the process may run on.

    An OpenMP runtime that is told to bind its threads pins the one that loads it to one *place*.
    The process's CPUs are then those of all the places.
    """
    if not hasattr(os, "sched_getaffinity"):
        return set(range(os.cpu_count() or 1))
    allowed = os.sched_getaffinity(0)
    found = set(allowed)
    if any(name in os.environ for name in OPENMP_BINDINGS):
        runtimes = threadpoolctl.ThreadpoolController().select(user_api="openmp").lib_controllers
        for runtime in runtimes:
            if allowed in (places := list(_places(runtime.dynlib))):
                found.update(*places)
    return found


def _places(runtime: ctypes.CDLL) -> Iterator[set[int]]:
    if hasattr(runtime, "omp_get_num_places"):  # since OpenMP 4.5
        for place in range(runtime.omp_get_num_places()):
            numbers = (ctypes.c_int * runtime.omp_get_place_num_procs(place))()
            runtime.omp_get_place_proc_ids(place, numbers)
            yield set(numbers)


def run_on(allowed: set[int]) -> None:
    """Let this thread run on these CPUs, however the thread that started it was pinned."""
    if hasattr(os, "sched_setaffinity"):
        with contextlib.suppress(OSError):  # a sandbox may forbid it
            os.sched_setaffinity(0, allowed)


def cpu_quotas() -> dict[Path, float]:
    """Return how many CPUs' worth of time each of the process's cgroups allows, if it says."""
    quotas = {}
    for group in _cgroups("cpu"):
        files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        match [number for name in files for number in _numbers(group / name)]:
            case [quota, period]:
                quotas[group] = quota / period
    return quotas


def memory_bytes() -> int:
    """Return the machine's memory, or less if a cgroup would have the process killed sooner."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _cgroups("memory"):
        limits += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    return min(limits)


def room_for_threads(wanted: int) -> int:
    """Return how many more threads fit in a quarter of what ``ulimit -v`` and ``-d`` leave.

    Starting them until one fails would leave nothing for arrays. Worse, Python waits for ever for
    a thread that got its stack and then no more memory.
    """
    if pages := _numbers(PROCESS / "statm"):
        for kind, used in ((resource.RLIMIT_AS, pages[0]), (resource.RLIMIT_DATA, pages[5])):
            limit, _ = resource.getrlimit(kind)
            if limit != resource.RLIM_INFINITY:
                wanted = min(wanted, (limit - used * resource.getpagesize()) // 4 // THREAD_BYTES)
    return max(wanted, 0)


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield the folders of the process's cgroup and of those above it, in versions 1 and 2."""
    paths = {}
    for line in _read(PROCESS / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            paths["cgroup2"] = Path(path)
        elif controller in controllers.split(","):
            paths["cgroup"] = Path(path)
    for line in _read(PROCESS / "mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split(" ")
        if kind == "cgroup2" or controller in options.split(","):
            root, folder = mount.split(" ")[3:5]  # a container is shown only its own part
            if kind in paths and paths[kind].is_relative_to(root):
                below = paths[kind].relative_to(root)
                yield from (Path(folder, each) for each in (below, *below.parents))


def _numbers(file: Path) -> list[int]:
    """Return the numbers in a file. Those that stand for no limit, "max" and -1, are left out."""
    return [int(word) for word in _read(file).split() if word.isdecimal()]


def _read(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:  # this system has no such thing, or hides it
        return ""
