"""The code in the docs, the docstrings and the examples runs, and the stubs match their modules."""

import ast
import doctest
import importlib
import pkgutil
import re
import runpy
from pathlib import Path

import pytest

import ccvnn
from ccvnn.transforms import compiled

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = Path(ccvnn.__file__).parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
# Importing kernels that are too new for the processor would be an illegal instruction.
MODULES = [
    module.name
    for module in pkgutil.walk_packages(ccvnn.__path__, "ccvnn.")
    if not module.name.endswith(("__main__", "_avx2", "_avx512"))
]


@pytest.fixture(autouse=True)
def traced_once(monkeypatch):
    """No example may be traced again at each call, which would make it a hundred times slower."""
    record = compiled.record

    def checked(*args):
        recording = record(*args)
        assert recording.doubt is None
        return recording

    monkeypatch.setattr(compiled, "record", checked)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    prose = re.sub(r"(?ms)^```.*?^```", "", text)
    for target in re.findall(r"\]\(([\w./-]+)(?:#[\w-]*)?\)", prose):
        assert (page.parent / target).exists()
    script = tmp_path / "page.py"
    script.write_text("\n".join(re.findall(r"(?ms)^```python\n(.*?)^```", text)), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    runpy.run_path(str(script))


def test_docstrings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ours = set(MODULES) - {"ccvnn.numpy"}  # whose docstrings are NumPy's
    results = [doctest.testmod(importlib.import_module(name)) for name in ours]
    assert sum(result.attempted for result in results) > 20
    assert not any(result.failed for result in results)


def test_the_reference_lists_every_public_name():
    text = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/api/*.rst"))
    listed = set(re.findall(r"(?m)^\.\. \w+:: (\w+)", text)) | {"ops", "losses", "metrics"}
    for module in (ccvnn, ccvnn.nn, ccvnn.optim, ccvnn.store, ccvnn.onnx):
        assert set(module.__all__) <= listed
    assert set(ccvnn.nn.losses.BY_NAME) <= listed


def test_every_cython_module_has_a_true_stub():
    assert (PACKAGE / "py.typed").exists()
    for module in map(importlib.import_module, MODULES):
        path = Path(module.__file__)
        if path.suffix == ".so":
            stub = ast.parse(path.with_name(path.name.partition(".")[0] + ".pyi").read_text())
            for item in stub.body:
                if isinstance(item, ast.FunctionDef | ast.ClassDef | ast.AnnAssign):
                    assert hasattr(module, getattr(item, "name", None) or item.target.id)


def test_the_digits_example(capsys):
    runpy.run_path(str(ROOT / "examples" / "digits.py"))
    assert float(re.search(r"accuracy: ([\d.]+)%", capsys.readouterr().out)[1]) >= 96
