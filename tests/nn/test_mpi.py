import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ccvnn
from ccvnn import nn

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")


def launch(ranks, *arguments):
    script = Path(__file__).with_name("mpi_script.py")
    command = [MPIEXEC, "-n", str(ranks), sys.executable, "-W", "error", script, *arguments]
    environment = os.environ | {"PYTHONPATH": str(Path(ccvnn.__file__).parents[1])}
    return subprocess.run(command, capture_output=True, text=True, timeout=60, env=environment)


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.slow
def test_ranks_train_as_one_process_does(ranks, tmp_path):
    job = launch(ranks, "right", tmp_path)
    assert (job.returncode, job.stdout.count("all is well")) == (0, ranks), job.stderr


@pytest.mark.parametrize(
    ("how", "message"), [("raising", "no data on this rank"), ("exiting", "rank 1 has left")]
)
def test_a_failing_rank_ends_the_job(how, message):
    job = launch(3, how)
    assert job.returncode
    assert message in job.stderr


def test_a_communicator_needs_mpi4py(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    with pytest.raises(ImportError, match=r"ccvnn\[mpi\]"):
        nn.Dense(1).fit(np.ones((2, 1)), np.ones(2), comm="world")


def test_the_example_runs_alone(capsys):
    runpy.run_path(str(Path(__file__).resolve().parents[2] / "examples" / "mpi_digits.py"))
    assert float(re.search(r"accuracy: ([\d.]+)%", capsys.readouterr().out)[1]) >= 95
