import dataclasses
import gc
import os
import pickle
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy

import ccvnn
from ccvnn import Bundle, Spec, nn
from ccvnn.cli import main
from ccvnn.store import FormatError
from tests.checks import assert_same
from tests.exchange.fuzz import put_together, taken_apart
from tests.exchange.programs import PROGRAMS, damped

ROWS = Spec((None, 4), "float32")
X = np.random.default_rng(0).normal(size=(5, 4)).astype("float32")


@pytest.fixture
def model(path):
    """A model, exported whole and in part."""
    stem = nn.Sequential([nn.Dense(16), nn.Tanh()], name="stem")
    model = nn.Sequential([stem, nn.Dense(2)]).build(X, rng=0)
    ccvnn.export(path, {"predict": (model, [ROWS]), "embed": (stem, [ROWS])}, name="tiny")
    return model


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_give_what_jit_does(name, exported):
    function, specs = PROGRAMS[name]
    entry, rng = exported(function, *specs), np.random.default_rng(0)
    for size in (0, 1, 6):
        args = [rng.normal(size=[size if n is None else n for n in x.shape]) for x in specs]
        assert_same(entry(*args), ccvnn.jit(function)(*args))


def test_entry_points_share_weights_that_other_tools_can_read(model, path):
    bundle = Bundle(path)
    assert (bundle.name, list(bundle)) == ("tiny", ["predict", "embed"])
    np.testing.assert_array_equal(bundle["predict"](X), model(X))
    assert bundle["embed"](X[:1]).shape == (1, 16)
    np.testing.assert_equal(safetensors.numpy.load_file(path), model.parameters())
    with pytest.raises(KeyError, match="'predict', 'embed'"):
        bundle["fit"]


def test_captured_arrays_are_stored_once_and_models_keep_their_own(path):
    a, b = (nn.Dense(4).build(X, rng=seed) for seed in (0, 1))
    weight, table = next(iter(a.parameters().values())), X.T @ X
    entries = {
        "plain": (lambda x: x @ weight + x @ table, [ROWS]),
        "both": (lambda x: a(b(x)) @ table, [ROWS]),
        "second": (b, [ROWS]),
    }
    ccvnn.export(path, entries)
    bundle = Bundle(path)
    assert len(bundle.weights) == 5
    ccvnn.export(path.with_name("two"), {"a": (a, [ROWS]), "b": (b, [ROWS])})
    assert [*Bundle(path.with_name("two")).weights] == ["t-0-0", "t-0-1", "b/t-0-0", "b/t-0-1"]
    for name, (function, _) in entries.items():
        assert_same(bundle[name](X), function(X))


def test_the_id_follows_the_contents(model, path):
    def id_now(name):
        ccvnn.export(path.with_name(name), {"predict": (model, [ROWS])})
        return Bundle(path.with_name(name)).id

    first = id_now("a")
    assert id_now("b") == first
    next(iter(model.parameters().values()))[0, 0] += 1
    assert id_now("a") != first


def test_variants_are_picked_by_the_arguments(path):
    variants = [
        (lambda x: x + 1, [Spec((1, 4), "float32")]),
        (lambda x: x + 2, [ROWS]),
        (lambda x: x + 3, [Spec((None,), "int16")]),
        (lambda x, k: x * k, [ROWS, Spec((), "float32")]),
    ]
    ccvnn.export(path, {"f": variants})
    f = Bundle(path)["f"]
    assert_same([f(X[:1]), f(X), f(np.int16([1]))], [X[:1] + 1, X + 2, np.int16([4])])
    assert_same([f(X, 0.1), f(X, 3)], [X * 0.1, X * 3])
    with pytest.raises(TypeError, match=r"(?s)take \(float64\[5, 4\]\).*\(int16\[n\]\)"):
        f(X.astype(float))


def test_variants_that_cannot_run_here_are_passed_over(path, monkeypatch):
    from scipy.special import gammaln

    ccvnn.export(path, {"f": [(f, [ROWS]) for f in (np.sin, np.cos, gammaln, np.tan)]})
    header, manifest, tensors = taken_apart(path.read_bytes())
    manifest["entries"]["f"][0]["device"] = "cuda"
    manifest["entries"]["f"][1]["graph"]["nodes"][0]["op"] = "teleport"
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    f = Bundle(put_together(header, manifest, tensors))["f"]
    assert_same(f(X), np.tan(X))
    with pytest.raises(TypeError, match=r"(?s)device 'cuda'.*later ccvnn.*SciPy, for gammaln"):
        f(X[0])


@dataclasses.dataclass
class Point:
    x: object
    scale: object


def test_containers_go_in_and_out(exported):
    def function(point, pair):
        return {"sum": [point.x * point.scale + pair[0], None], 3: Point(pair[1], "metres")}

    entry = exported(function, Point(ROWS, 1.0), (ROWS, np.arange(2)))
    expected = {"sum": [3 * X, None], 3: {"x": np.arange(2), "scale": "metres"}}
    for point in (Point(X, 2.0), {"scale": 2, "x": X}):
        np.testing.assert_equal(entry(point, [X, np.arange(2)]), expected)
    with pytest.raises(TypeError, match="cannot take"):
        entry(Point(X, 2.0), [X[:2], np.arange(2)])


def test_an_entry_point_can_be_transformed_pickled_and_exported_again(model, path, exported):
    predict = Bundle(path)["predict"]
    assert_same(ccvnn.vmap(predict)(X[:, None])[:, 0], model(X))
    assert_same(pickle.loads(pickle.dumps(Bundle(path)))["predict"](X), model(X))
    assert_same(exported(lambda x: 2 * predict(x[1:]), ROWS)(X), 2 * model(X[1:]))
    assert_same(predict(X), model(X))  # though its file has been replaced
    x = np.ones((2, 3))
    ours, theirs = (ccvnn.grad(lambda x, f=f: f(x).sum())(x) for f in (exported(damped, x), damped))
    assert_same(ours, theirs)


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize("called_first", [True, False])
@pytest.mark.parametrize("width", [8, 3000])
def test_a_copy_over_an_open_file_changes_nothing(path, check, called_first, width):
    """`cp` writes into the file that is there. A shorter one would be SIGBUS to a mapping."""
    old, new = (nn.Dense(n).build(X, rng=seed) for seed, n in enumerate([3000, width]))
    ccvnn.export(path, {"f": (old, [ROWS])})
    ccvnn.export(other := path.with_name("other"), {"f": (new, [ROWS])})
    bundle = Bundle(path, check=check)
    if called_first:
        bundle["f"](X)
    shutil.copyfile(other, path)
    assert_same(bundle["f"](X), old(X))
    np.testing.assert_equal(dict(bundle.weights), old.parameters())
    assert_same(Bundle(path)["f"](X), new(X))


@pytest.mark.parametrize("cut", [0, 1000])
def test_a_copy_over_a_file_that_is_being_opened_is_an_error(model, path, monkeypatch, cut):
    def overwritten(*arguments, read=os.preadv):
        monkeypatch.undo()
        path.write_bytes(bytes(path.stat().st_size - cut))
        os.utime(path, (0, 0))
        return read(*arguments)

    monkeypatch.setattr(os, "preadv", overwritten)
    with pytest.raises(OSError, match=r"changed .* while it was read"):
        Bundle(path, check=False)


def test_a_file_that_threads_read_in_pieces(path):
    table = np.arange(2**21 + 2**19 + 3.0)
    ccvnn.export(path, {"f": (lambda i: ccvnn.numpy.array(table)[i], [0])})
    assert Bundle(path)["f"](-1) == table[-1]


@pytest.mark.parametrize("suffix", [".onnx", ".npz", ".PT", ".sqlite3"])
def test_the_suffix_of_another_format_is_refused(model, path, suffix):
    with pytest.raises(ValueError, match=r"writes safetensors\. Name it m\.safetensors"):
        ccvnn.export(path.with_name(f"m{suffix}"), {"f": (model, [ROWS])})
    assert list(path.parent.iterdir()) == [path]
    assert_same(Bundle(path.rename(path.with_suffix(suffix)))["predict"](X), model(X))


def test_a_buffer_is_borrowed_and_kept_alive(model, path):
    buffer = np.fromfile(path, np.uint8)
    bundle = Bundle(buffer)
    assert all(
        np.shares_memory(x, buffer) and not x.flags.writeable for x in bundle.weights.values()
    )
    predict = bundle["predict"]
    del buffer, bundle
    gc.collect()
    assert_same(predict(X), model(X))
    misaligned = memoryview(b"?" + path.read_bytes())[1:]
    assert_same(Bundle(misaligned)["predict"](X), model(X))


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_weights_are_held_once(path):
    table = np.arange(2**20, dtype="float32").reshape(64, -1)  # far larger than its product

    def f(x):
        return damped(x[:, :3]).sum() + (np.tile(x, 16) @ table).max(1)

    ccvnn.export(path, {"f": (f, [X[:1]])})
    assert peak_bytes(lambda: Bundle(path)["f"](X[:1])) < 2 * table.nbytes
    assert peak_bytes(lambda: Bundle(np.memmap(path, mode="r"))["f"](X[:1])) < table.nbytes / 2
    bundle = Bundle(path)
    assert peak_bytes(lambda: ccvnn.jit(lambda x: bundle["f"](x))(X[:1])) < table.nbytes / 2


def test_entry_points_share_one_arena_for_each_caller(path):
    def centred(x, k):
        y = np.exp(x * k)
        return np.abs(y - y.mean()).max()

    x = np.linspace(0, 1, 2**18)
    ccvnn.export(path, {str(k): (lambda x, k=k: centred(x, k), [x]) for k in range(4)})
    bundle = Bundle(path)
    assert all(entry.program(x).arena_bytes >= x.nbytes for entry in bundle.values())
    bundle["0"](x)
    assert peak_bytes(lambda: [entry(x) for entry in bundle.values()]) < x.nbytes / 4
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda i: bundle[str(i % 4)](x), range(24)))
    assert_same(results, [centred(x, i % 4) for i in range(24)])


def test_a_failed_export_leaves_the_old_file(model, path, monkeypatch):
    before = path.read_bytes()
    with pytest.raises(TypeError, match="len"):
        ccvnn.export(path, {"f": (lambda x: x / len(x), [ROWS])})
    with pytest.raises(TypeError, match=r"needs \(function, specs\)"):
        ccvnn.export(path, {"f": model})

    def full(_):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="no space"):
        ccvnn.export(path, {"f": (np.sin, [ROWS])})
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_running_a_bundle_needs_neither_models_nor_scipy(path):
    from scipy.special import erf, erfc, ndtr

    model = nn.Dense(2).build(X)
    ccvnn.export(path, {"f": (lambda x: erf(model(x)) + erfc(ndtr(x[:, :2])), [ROWS])})
    script = f"""if True:
        import sys, ccvnn, numpy
        ccvnn.Bundle({str(path)!r})["f"](numpy.ones((1, 4), "f"))
        assert not {{"ccvnn.nn", "scipy"}} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_damaged_weights_are_found_at_first_use(model, path, capsys):
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)
    assert Bundle(path)["embed"](X).shape == (5, 16)
    with pytest.raises(FormatError, match="fails its checksum"):
        Bundle(path)["predict"](X)
    assert Bundle(path, check=False)["predict"](X).shape == (5, 2)
    assert main(["verify", str(path)]) == 1
    assert "fails its checksum" in capsys.readouterr().out


def test_other_files_are_named_for_what_they_are(model, path):
    with pytest.raises(FormatError, match="it is a bundle"):
        ccvnn.load(path)
    data, other = path.read_bytes(), path.with_name("other")
    model.save(other)
    for contents, message in [
        (other.read_bytes(), "such as a checkpoint"),
        (safetensors.numpy.save({"x": X}), "has no graphs"),
        (b"", "cut short"),
        (data[:200], "cut short"),
        (data[:-1], "cut short"),
        (data.replace(b"tanh", b"sinh"), "does not match its id"),
        (data.replace(b'version":"1', b'version":"2'), "Upgrade"),
    ]:
        other.write_bytes(contents)
        with pytest.raises(FormatError, match=message):
            Bundle(other)
    with pytest.raises(TypeError, match="a path or a contiguous buffer"):
        Bundle(model)


def test_the_command_line_takes_bundles_of_any_suffix(model, path, capsys):
    path = path.rename(path.with_suffix(".bin"))
    assert main(["ls", str(path)]) == main(["verify", str(path)]) == 0
    printed = capsys.readouterr().out
    for line in (Bundle(path).id, "predict(float32[n, 4])", "4 against checksums; faults: 0"):
        assert line in printed
    assert main(["convert", str(path), str(path.with_suffix(".ckpt"))]) == 0
    np.testing.assert_equal(ccvnn.load(path.with_suffix(".ckpt")), model.parameters())
    path.write_bytes(path.read_bytes().replace(b"tanh", b"sinh"))
    assert main(["verify", str(path)]) == 1
