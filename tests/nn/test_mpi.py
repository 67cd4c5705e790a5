import os
import re
import runpy
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import ccvnn
from ccvnn import nn

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")


SCRIPT = Path(__file__).with_name("mpi_script.py")


def launch(ranks, *arguments):
    command = [MPIEXEC, "-n", str(ranks), sys.executable, "-W", "error", *arguments]
    environment = os.environ | {
        "PYTHONPATH": str(Path(ccvnn.__file__).parents[1]),
        "MPIEXEC_TIMEOUT": "100",
    }
    return subprocess.run(command, capture_output=True, text=True, timeout=110, env=environment)


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.slow
def test_ranks_train_as_one_process_does(ranks, tmp_path):
    job = launch(ranks, SCRIPT, "right", tmp_path)
    assert (job.returncode, job.stdout.count("all is well"), job.stderr) == (0, ranks, "")


@pytest.mark.slow
def test_a_communicator_that_is_freed_leaves_nothing_behind():
    job = launch(2, SCRIPT, "freed_communicators")
    assert (job.returncode, job.stdout.count("has been freed"), job.stderr) == (0, 2, "")


PRELUDE = """
import os, sys
import numpy as np
import ccvnn
from ccvnn import nn

odd = os.environ["PMI_RANK"] == "1"
x = np.arange(12.0).reshape(6, 2)

def fit(comm, leave=lambda: None):
    nn.Dense(2).fit(x, x, epochs=3, comm=comm, callbacks=[lambda _: odd and leave()])

def step(choose):
    norms = [nn.BatchNorm().build(x) for _ in range(2)]
    a, b = (lambda x, norm=norm: norm(x, training=True) for norm in norms)
    loss = lambda x, odd: np.mean(choose(odd, a, b, x) * x)
    nn.Trainer(norms, loss, ccvnn.optim.SGD(), comm=ccvnn.mpi.world()).step(x, np.array(odd))
"""
LEFT, APART, FAILED = "rank 1 has left", "different exchanges", "ZeroDivisionError"
FAILURES = {
    "an exception": ("comm = ccvnn.mpi.world(); 1 / (1 - odd); comm.Barrier()", FAILED),
    "before the first use": ("from mpi4py import MPI; 1 / (1 - odd); fit(MPI.COMM_WORLD)", FAILED),
    "before MPI starts": ("1 / (1 - odd); fit(ccvnn.mpi.world())", FAILED),
    "under the user's hook": (
        "sys.excepthook = print; comm = ccvnn.mpi.world(); 1 / (1 - odd); comm.Barrier()",
        FAILED,
    ),
    "an exit": ("fit(ccvnn.mpi.world(), sys.exit)", LEFT),
    "an exit beside a second communicator": (
        "comm = ccvnn.mpi.world(); fit(comm.Dup()); fit(comm, sys.exit)",
        LEFT,
    ),
    "an exit before a second is used": (
        "second = ccvnn.mpi.world().Dup(); odd and sys.exit(); fit(second)",
        LEFT,
    ),
    "an exit while the next rank is elsewhere": (
        "c = ccvnn.mpi.world(); odd and sys.exit(); c.Barrier() if c.rank else fit(c)",
        LEFT,
    ),
    "Finalize": (
        "from mpi4py import MPI; fit(MPI.COMM_WORLD, MPI.Finalize)",
        LEFT,
    ),
    "batch norm in one branch": ("step(lambda odd, a, b, x: ccvnn.cond(odd, a, abs, x))", APART),
    "one in each branch": ("step(lambda odd, a, b, x: ccvnn.cond(odd, a, b, x))", APART),
    "different calls": (
        "comm = ccvnn.mpi.world(); step(lambda _, a, b, x: a(b(x)) if odd else a(x))",
        APART,
    ),
}


@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.slow
def test_a_failing_rank_ends_the_job(failure):
    code, message = FAILURES[failure]
    job = launch(3 if "next rank" in failure else 2, "-c", PRELUDE + code)
    assert job.returncode
    assert message in job.stdout + job.stderr
    assert "TIMED OUT" not in job.stdout + job.stderr


def test_mpi4py_still_aborts_for_an_exit():
    code = "comm = ccvnn.mpi.world(); fit(comm); odd and sys.exit(7); comm.Barrier()"
    assert launch(2, "-m", "mpi4py", "-c", PRELUDE + code).returncode == 7


@pytest.mark.slow
def test_ranks_may_finish_at_different_times():
    code = """
        from mpi4py import MPI
        fit(comm := ccvnn.mpi.world())
        if comm.rank == 2:
            comm.Split(MPI.UNDEFINED)
        else:
            fit(comm.Split(0))
        if odd:
            MPI.Finalize()
    """
    job = launch(3, "-c", PRELUDE + textwrap.dedent(code))
    assert (job.returncode, job.stdout, job.stderr) == (0, "", "")


def test_a_communicator_needs_mpi4py(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    with pytest.raises(ImportError, match=r"ccvnn\[mpi\]"):
        nn.Dense(1).fit(np.ones((2, 1)), np.ones(2), comm="world")


def test_the_example_runs_alone(capsys):
    runpy.run_path(str(Path(__file__).resolve().parents[2] / "examples" / "mpi_digits.py"))
    assert float(re.search(r"accuracy: ([\d.]+)%", capsys.readouterr().out)[1]) >= 95
