"""Which CPUs, how much memory and how many threads are ours."""

import os
import sys
import time

import pytest

from ccvnn.cpu import resources, threads
from ccvnn.cpu.threads import for_each
from tests.processes import run_script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs affinity and /proc")

COUNT_THREADS = """
    import ccvnn
    assert ccvnn.ops.exp(np.zeros(1_000_000)).sum() == 1_000_000
    print(ccvnn.get_num_threads(), threading.active_count())
"""
PIN = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"


def test_omp_num_threads_caps_the_threads():
    assert run_script(COUNT_THREADS, OMP_NUM_THREADS="1") == ["1", "1"]


def test_affinity_caps_the_threads():
    assert run_script(PIN, COUNT_THREADS) == ["1", "1"]


@pytest.mark.parametrize(
    ("imports", "binding"),
    [("sklearn, ccvnn", {"OMP_PROC_BIND": "true"}), ("ccvnn, sklearn", {"OMP_PLACES": "threads"})],
)
def test_an_openmp_runtime_that_pins_the_main_thread(imports, binding):
    script = f"""
        cpus = os.sched_getaffinity(0)
        import {imports}
        print(len(os.sched_getaffinity(0)), ccvnn.get_num_threads())
        ccvnn.set_num_threads(2)
        ccvnn.ops.exp(np.ones(1_000_000))
        worker = threading.enumerate()[1].native_id
        while os.sched_getaffinity(worker) != cpus:  # it may not have run yet
            time.sleep(0.01)
    """
    assert run_script(script, **binding) == ["1", str(threads._default_threads())]


def test_openmp_does_not_widen_what_the_job_was_given():
    assert run_script(PIN, "import sklearn", COUNT_THREADS, OMP_PROC_BIND="true") == ["1", "1"]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Return a function that lays out the /proc and the cgroups of a machine with 64 CPUs."""

    def lay_out(groups, mounts, files):
        mountinfo = [
            f"{i} 1 0:{i} {root} {tmp_path / folder} rw shared:{i} - {kind} cgroup {options}"
            for i, (root, folder, kind, options) in enumerate(mounts)
        ]
        for name, text in (files | {"cgroup": groups, "mountinfo": "\n".join(mountinfo)}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(resources, "PROCESS", tmp_path)
    monkeypatch.setattr(resources, "cpus", lambda: set(range(64)))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    return lay_out


UNIFIED = [("/", "", "ext4", "rw"), ("/", "fs", "cgroup2", "rw")]
JOBS = {
    "a container": ("0::/", UNIFIED, {"fs/cpu.max": "250000 100000", "fs/memory.max": 10**8}),
    "a step of a batch job, limited from above": (
        "0::/slurm/job_7/step_0",
        UNIFIED,
        {
            "fs/slurm/cpu.max": "800000 100000",
            "fs/slurm/job_7/cpu.max": "150000 50000",
            "fs/slurm/job_7/memory.max": 10**8,
            "fs/slurm/job_7/step_0/cpu.max": "max 100000",
            "fs/slurm/job_7/step_0/memory.max": "max",
            "fs/slurm/job_8/cpu.max": "100000 100000",
        },
    ),
    "version 1, where a container sees only its own part": (
        "5:cpuset:/other\n4:cpu,cpuacct:/docker/a/b\n3:memory:/docker/a\n0::/",
        [
            ("/docker/a", "cpu", "cgroup", "rw,cpu,cpuacct"),
            ("/docker/a", "memory", "cgroup", "rw,memory"),
            ("/elsewhere", "more", "cgroup", "rw,memory"),
        ],
        {
            "cpu/cpu.cfs_quota_us": 300000,
            "cpu/cpu.cfs_period_us": 100000,
            "cpu/b/cpu.cfs_quota_us": -1,
            "cpu/b/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": 10**8,
            "more/memory.limit_in_bytes": 1,
        },
    ),
}


@pytest.mark.parametrize("job", JOBS)
def test_the_limits_of_a_cgroup(machine, job):
    machine(*JOBS[job])
    assert (threads._default_threads(), resources.memory_bytes()) == (3, 10**8)


def test_a_system_without_cgroups(machine):
    assert threads._default_threads() == 64
    assert resources.memory_bytes() == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize(("quota", "share"), [("max", 16), (800000, 2), (50000, 1)])
def test_ranks_divide_a_quota(machine, monkeypatch, quota, share):
    machine("0::/", UNIFIED, {"fs/cpu.max": f"{quota} 100000"})
    monkeypatch.setattr(threads, "_default", threads._default_threads())
    monkeypatch.setattr(threads, "target", threads.target._replace(threads=threads._default))
    for ranks in (2, 4, 2):  # communicators of several sizes, in turn
        threads.share_cpus(lambda ours, n=ranks: [*[ours] * n, ("another host", *ours[1:])])
    assert threads.get_num_threads() == share


@pytest.mark.parametrize(
    ("kind", "field", "megabytes", "running"),
    [("AS", 0, 6, 1), ("AS", 0, 100, 1), ("DATA", 5, 100, 1), ("AS", 0, 1200, 3)],
)
def test_a_tight_ulimit_leaves_its_room_to_arrays(kind, field, megabytes, running):
    script = f"""
        import ccvnn, resource
        ccvnn.set_num_threads(32)
        f, x = ccvnn.jit(lambda x: np.exp(x).sum()), np.zeros(4_000_000)
        f.explain(x)
        used = int(open("/proc/self/statm").read().split()[{field}]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_{kind}, (used + ({megabytes} << 20),) * 2)
        print(f(x), threading.active_count())
        np.empty({megabytes} << 19, np.uint8)
    """
    assert run_script(script) == ["4000000.0", str(running)]


def test_threads_that_the_system_refuses():
    refuse = "import ccvnn; ccvnn.set_num_threads(3); threading.stack_size(1 << 60)"
    assert run_script(refuse, COUNT_THREADS) == ["3", "1"]


def test_a_loop_stops_before_its_cgroup_would_kill_it():
    script = """
        import pathlib
        files = {"cgroup": b"0::/", "mountinfo": b"1 1 0:1 / /fs rw - cgroup2 cgroup rw"}
        files["memory.max"] = b"10000000"
        pathlib.Path.read_bytes = lambda path: files.get(path.name, b"")
        import ccvnn

        def total(x, steps):
            body = lambda state: (state[0] + 1, np.sin(state[1]))
            return ccvnn.while_loop(lambda state: state[0] < steps, body, (0, x))[1].sum()

        for steps in (10, 10_000):
            try:
                print(ccvnn.grad(total)(np.zeros(1000), steps)[0])
            except MemoryError:
                print("refused")
    """
    assert run_script(script) == ["1.0", "refused"]


@pytest.mark.parametrize(
    "opening", ["threading.stack_size(1 << 60); use()", "atexit.register(use)"]
)
def test_a_large_bundle_where_no_thread_can_start(tmp_path, opening):
    script = f"""
        import atexit, ccvnn
        ccvnn.set_num_threads(3)
        path, table = {str(tmp_path / "large")!r}, np.arange(3e6)
        ccvnn.export(path, {{"f": (lambda i: ccvnn.numpy.array(table)[i], [0])}})
        use = lambda: print(ccvnn.Bundle(path)["f"](-1))
        {opening}
    """
    assert run_script(script) == ["2999999.0"]


@pytest.mark.usefixtures("threads")
def test_an_error_on_another_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        for_each(lambda x: time.sleep(0.001) or 1 / x, range(-9, 9))
