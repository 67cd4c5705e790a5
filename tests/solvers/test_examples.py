import re
import runpy
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def printed(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *arguments, "--plot", str(tmp_path / "plot.png")])
        namespace = runpy.run_path(str(EXAMPLES / name))
        assert (tmp_path / "plot.png").stat().st_size
        return capsys.readouterr().out, namespace

    matplotlib.use("agg")
    yield printed
    pyplot.close("all")


def test_spectrum(run):
    rows = re.findall(r"= *(\S+) ± (\S+) +\(truly (\S+)\)", run("spectrum.py")[0])
    assert len(rows) == 7
    assert all(abs(float(value) - float(truth)) < 3 * float(error) for value, error, truth in rows)


@pytest.mark.slow
def test_burgers(run):
    _, names = run("burgers.py", "--points", "200", "--adam", "20", "--lbfgs", "50")
    assert names["progress"].loss < names["adam_losses"][0] / 2
    # The steepest slope, from Basdevant and others (1986).
    x, t = np.array([1e-7, 1.6037 / np.pi])
    assert names["exact"](x, t) / x == pytest.approx(-152.00516, 1e-6)


@pytest.mark.slow
def test_neural_ode(run):
    losses = run("neural_ode.py", "--steps", "100")[1]["losses"]
    assert losses[-1] < losses[0] / 10
