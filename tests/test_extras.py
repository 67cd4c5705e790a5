import re
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import ccvnn
from ccvnn import extras, nn


@pytest.mark.parametrize(
    ("package", "extra", "use"),
    [
        ("matplotlib", "plots", lambda path: nn.History(loss=[1.0]).plot()),
        ("graphviz", "plots", lambda path: nn.Dense(1).draw(np.ones((1, 1)))),
        ("fpzip", "fpzip", lambda path: ccvnn.save(path, {"x": np.ones(99)}, codec="fpzip")),
    ],
)
def test_a_missing_package_names_its_extra(package, extra, use, monkeypatch, tmp_path):
    for name in [package, *(name for name in sys.modules if name.startswith(f"{package}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=rf"needs {package}.*pip install ccvnn\[{extra}\]"):
        use(tmp_path / "file")


def test_a_broken_package_keeps_its_own_error(monkeypatch, tmp_path):
    (tmp_path / "broken_package.py").write_text("import its_missing_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match="No module named 'its_missing_dependency'"):
        extras.need("broken_package", "plots")


def test_every_extra_that_is_named_exists():
    source = "".join(path.read_text() for path in Path(ccvnn.__file__).parent.rglob("*.py"))
    named = set(re.findall(r'\bneed\("[\w.]+", "([\w-]+)"\)', source))
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert {"plots"} <= named <= set(project["optional-dependencies"])
