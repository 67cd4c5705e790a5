"""Loaded models as functions, and files that are damaged or odd."""

import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest

import ccvnn
from ccvnn import Spec, nn, optim
from tests.checks import assert_same, check_derivatives
from tests.exchange.onnx_models import check_loaded, normal, parse, runtime


def mlp(kind="float", dtype=np.float32):
    weights = {"w": normal(4, 80), "b": normal(80), "v": normal(80, 1) / 9, "two": np.array(2.0)}
    graph = f"""({kind}[n, 4] x) => ({kind}[n, 1] y, {kind}[n, 80] h) {{
        a = Gemm(x, w, b)  t = Tanh(a)  h = Pow(t, two)  y = MatMul(h, v)
    }}"""
    return parse(graph, **{name: x.astype(dtype) for name, x in weights.items()})


def attention():
    """Shape arithmetic as PyTorch writes it."""
    graph = """(int64[n, t] ids) => (float[n, t, 8] y)
    <int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[2] heads = {2, -1},
     int64[1] unit = {1}, int64[1] keep = {-1}, int64[1] width = {8}, int64[1] pair = {2}> {
        shape = Shape(ids)  n0 = Gather(shape, zero)  t0 = Gather(shape, one)
        n = Unsqueeze(n0, first)  t = Unsqueeze(t0, first)
        words = Gather(table, ids)  places = Slice(positions, first, t)
        target = Concat<axis = 0>(n, keep, keep)  free = Equal(target, keep)
        fixed = Where(free, unit, target)  spread = Expand(places, fixed)  x = Add(words, spread)
        split = Concat<axis = 0>(n, t, heads)  r = Reshape(x, split)
        q = Transpose<perm = [0, 2, 1, 3]>(r)  k = Transpose<perm = [0, 2, 3, 1]>(r)
        steps = Range(zero, t0, one)  bias = Cast<to = 1>(steps)
        s = MatMul(q, k)  sb = Sub(s, bias)  p = Softmax(sb)  m = MatMul(p, q)
        back = Transpose<perm = [0, 2, 1, 3]>(m)
        twice = Mul(t, pair)  again = Div(twice, pair)  whole = Concat<axis = 0>(n, again, width)
        y = Reshape(back, whole)
    }"""
    return parse(graph, table=normal(20, 8), positions=normal(6, 8))


def test_a_model_is_a_compiled_function():
    x = normal(3, 4)
    model = check_loaded(mlp(), x)
    assert [(each.name, each.shape) for each in model.inputs] == [("x", ("n", 4))]
    assert model.outputs == ("y", "h")
    assert "contract" in model.explain(x)
    for same in (model(x=x), model(x.tolist()), model(np.float64(x)), ccvnn.jit(model)(x)):
        assert_same(same, model(x))
    assert_same(pickle.loads(pickle.dumps(model))(x), model(x))
    assert_same(ccvnn.vmap(model)(x[:, None]), [y[:, None] for y in model(x)])
    check_derivatives(ccvnn.onnx.load(mlp("double", np.float64)), np.float64(x))


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ([], TypeError, r"inputs are \('x',\), but it got 0"),
        ([normal(3, 5)], ValueError, r"'x' has shape \('n', 4\), not \(3, 5\)"),
        ([normal(4)], ValueError, "has shape"),
        ([None], TypeError, "'x' cannot be None"),
    ],
)
def test_wrong_inputs(inputs, error, message):
    with pytest.raises(error, match=message):
        ccvnn.onnx.load(mlp())(*inputs)


def test_floats_are_not_taken_for_indices():
    with pytest.raises(TypeError, match="'ids' is int64, so it cannot take float32"):
        ccvnn.onnx.load(attention())(normal(2, 3))


def test_integers_are_narrowed_only_if_they_fit():
    model = ccvnn.onnx.load(parse("(uint8[1] x) => (uint8[1] y) { y = Identity(x) }"))
    assert_same(model([200]), [np.uint8([200])])
    for call in (lambda: model([-1]), ccvnn.jit(lambda: model([256]))):
        with pytest.raises(OverflowError, match="'x' has an integer that does not fit in uint8"):
            call()


def test_parameters_are_live_and_are_not_compiled_in():
    model, x = ccvnn.onnx.load(mlp()), normal(3, 4)
    doubled = ccvnn.jit(lambda x: 2 * model(x)[0])
    before, program = doubled(x), doubled.program(x)
    assert list(model.parameters()) == ["w", "b", "v"]
    model.parameters()["v"] *= 3
    assert_same(doubled(x), 3 * before)
    assert doubled.program(x) is program


def test_statistics_and_scales_are_not_parameters():
    graph = """(float[1, 2, 3, 3] x) => (float[1, 2, 6, 6] y) {
        h = BatchNormalization(x, gain, bias, mean, variance)
        scales = Concat<axis = 0>(same, twice)  y = Resize(h, "", scales)
    }"""
    ones = dict.fromkeys(["gain", "bias", "mean", "variance", "same"], np.ones(2, np.float32))
    model = check_loaded(parse(graph, **ones, twice=np.float32([2, 2])), normal(1, 2, 3, 3))
    assert list(model.parameters()) == ["gain", "bias"]


def test_gradients_by_parameters():
    model, x = ccvnn.onnx.load(mlp()), normal(3, 4)
    gradients = ccvnn.grad(lambda p: np.sum(model.apply(p, x)[0]))({"v": model.parameters()["v"]})
    assert_same(gradients["v"][:, 0], model(x)[1].sum(0))
    with pytest.raises(ValueError, match="no parameter 'u'"):
        model.apply({"u": x}, x)


def test_fine_tuning_and_saving_again(tmp_path):
    model, x = ccvnn.onnx.load(mlp()), normal(64, 4)
    original = model(x)
    layer = ccvnn.onnx.Layer(model, outputs=[0])
    assert_same(layer(x), original[0])
    trainer = nn.Trainer(layer, lambda x: np.mean((layer(x) - x[:, :1]) ** 2), optim.Adam(0.01))
    losses = [trainer.step(x) for _ in range(200)]
    assert losses[-1] < losses[0] / 50
    assert_same(model(x), original)

    stack = nn.Sequential([layer, nn.Dense(2)])
    history = stack.fit(x, x[:, :2], loss="mse", epochs=3, rng=0, verbose=False)
    assert history["loss"][-1] < history["loss"][0]
    ccvnn.onnx.save(tmp_path / "tuned.onnx", stack, [Spec((None, 4), "float32")])
    assert_same(runtime(tmp_path / "tuned.onnx")(x), stack.predict(x))


def test_shape_arithmetic_is_folded():
    ids = np.arange(10).reshape(2, 5)
    assert "assemble" not in str(check_loaded(attention(), ids).graph(ids))


def test_shape_arithmetic_on_free_axes(tmp_path):
    model = ccvnn.onnx.load(attention())
    ccvnn.onnx.save(tmp_path / "again.onnx", model, [Spec((None, None), "int64")])
    ccvnn.export(tmp_path / "bundle", {"run": (model, [Spec((None, None), "int64")])})
    for ids in (np.arange(10).reshape(2, 5), np.arange(3).reshape(3, 1)):
        assert_same(runtime(tmp_path / "again.onnx")(ids), model(ids))
        assert_same(ccvnn.Bundle(tmp_path / "bundle")["run"](ids), model(ids))


@pytest.mark.parametrize(
    "body",
    [
        "k = Range(one, n, two)  y = Gather(x, k)",
        "k = Range(n, one, back)  y = Cast<to = 1>(k)",
        "m = Sub(two, n)  k = Div(m, two)  y = Cast<to = 1>(k)",
        "k = Equal(n, two)  y = Cast<to = 1>(k)",
        "k = Min(n, two)  m = Unsqueeze(k, zero)  y = Slice(x, zero, m)",
        "k = Div(shape, two)  y = Slice(x, k, far)",
        "k = Mod(shape, two)  y = ConstantOfShape(k)",
        "y = Slice(x, last, before, zero, last)",
        "y = Tile(x, shape)",
    ],
)
def test_each_size_of_a_free_axis_gives_its_own_result(tmp_path, body):
    graph = f"""(float[n] x) => (float[] y)
        <int64 one = {{1}}, int64 two = {{2}}, int64 back = {{-2}},
        int64[1] zero = {{0}}, int64[1] last = {{-1}}, int64[1] far = {{{2**63 - 1}}},
        int64[1] before = {{{1 - 2**63}}}> {{ shape = Shape(x)  n = Squeeze(shape)  {body} }}"""
    model = ccvnn.onnx.load(parse(graph))
    ccvnn.export(tmp_path / "bundle", {"run": (model, [Spec((None,), "float32")])})
    for x in map(normal, range(1, 6)):
        assert_same(ccvnn.Bundle(tmp_path / "bundle")["run"](x), runtime(parse(graph))(x))


def test_a_layer_is_copied_and_checkpointed(tmp_path):
    layer, x = ccvnn.onnx.Layer(ccvnn.onnx.load(mlp()), outputs=[0]), normal(8, 4)
    layer.fit(x, x[:, :1], loss="mse", epochs=2, rng=0, verbose=False)
    layer.save(tmp_path / "tuned.ckpt")
    twin = layer.copy().build(x)
    twin.load(tmp_path / "tuned.ckpt")
    assert_same([twin(x), pickle.loads(pickle.dumps(layer))(x)], [layer(x)] * 2)


def test_an_input_that_decides_a_shape_is_static():
    graph = """(float[12] x, int64[2] half) => (float[a, b] y) {
        shape = Add(half, half)  y = Reshape(x, shape)
    }"""
    model, x = ccvnn.onnx.load(parse(graph)), normal(12)
    half = np.array([1, 3])
    assert ccvnn.jit(model)(x, half)[0].shape == model(x, half)[0].shape == (2, 6)
    assert model.program(x, half) is model.program(x + 1, half.copy())
    half[:] = 3, 1
    assert model(x, half)[0].shape == model.apply({}, x, [3, 1])[0].shape == (6, 2)
    assert ccvnn.jit(lambda x: model(x, half))(x)[0].shape == (6, 2)
    with pytest.raises(TypeError, match=r"Reshape 'y'.*Give the model 'half' as a constant"):
        ccvnn.jit(lambda x, half: model(x, half))(x, half)


def test_the_models_own_functions():
    graph = """(float[3] x) => (float[3] y) {
        h = local.Leak<slope = 0.5>(x)  y = local.Leak(h)
    }
    <domain: "local", opset_import: ["": 21]>
    Leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    assert ccvnn.onnx.load(parse(graph))([-8, 0, 8])[0].tolist() == [-1, 0, 8]


def test_one_error_lists_all_that_is_unsupported():
    graph = """(float[3] x, bool c, bfloat16[1] z) => (float[3] y) {
        a = NonZero(x)  b = other.Thing(x)  d = Invented(x)  e = Cast<to = 17>(x)  f = Swish(x)
        y = If(c) <then_branch = g () => (float[3] u) { u = Unique(x) },
                   else_branch = g () => (float[3] v) { v = RandomNormalLike(x) }>
    }"""
    with pytest.raises(NotImplementedError) as caught:
        ccvnn.onnx.load(parse(graph))
    assert str(caught.value).split(": ", 2)[2] == (
        "Invented, NonZero, RandomNormalLike, Swish (opset 21 has none), Unique, other.Thing; "
        "the type bfloat16, in 'z'; the type float8e4m3fn, in Cast"
    )


@pytest.mark.parametrize(
    ("opset", "message"), [(6, "before opset 11"), (1000, "newer than the onnx")]
)
def test_opsets_out_of_range(opset, message):
    with pytest.raises(NotImplementedError, match=f"Add .*{message}"):
        ccvnn.onnx.load(parse("(float x) => (float y) { y = Add(x, x) }", opset))


RECURSIVE = """y = local.F(x) }
<domain: "local", opset_import: ["local": 1]> F (a) => (b) { b = local.F(a)"""


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, z)", "Add reads 'z', which nothing before it computes"),
        ("z = Abs(x)", "nothing computes the output 'y'"),
        ("y = Add(x)", "Add 'y' cannot have 1 inputs"),
        ("y = Concat(x, x)", "lacks the attribute axis"),
        ("y = Softmax<axis = 0.5>(x)", "cannot have such an attribute axis"),
        ("y = Softmax<axis = 3>(x)", "Softmax 'y': axis 3 is out of bounds"),
        ('y = Add(x, "")', "Add 'y' lacks the input B"),
        ("y = MaxPool<kernel_shape = [0]>(x)", "at least 1"),
        (RECURSIVE, "nested over 32 deep"),
    ],
)
def test_damaged_graphs(body, message):
    with pytest.raises(ValueError, match=message):
        ccvnn.onnx.load(parse(f"(float[2] x) => (float[2] y) {{ {body} }}"))(normal(2))


def test_damaged_files(tmp_path):
    path, data = tmp_path / "model.json", mlp().SerializeToString()
    for contents in (b"", b"version https://git-lfs", data[: len(data) // 2]):
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=r"model\.json' is not an ONNX model"):
            ccvnn.onnx.load(path)
    path.write_bytes(data)
    assert ccvnn.onnx.load(path).outputs == ccvnn.onnx.load(data).outputs
    with pytest.raises(FileNotFoundError):
        ccvnn.onnx.load(tmp_path / "absent.onnx")
    short = mlp()
    short.graph.initializer[0].raw_data = bytes(8)
    with pytest.raises(ValueError, match="cannot read the tensor 'w'"):
        ccvnn.onnx.load(short)


def test_changed_bytes_give_errors_that_users_expect():
    rng, model = np.random.default_rng(0), attention()
    data, ids = model.SerializeToString(), np.arange(10).reshape(2, 5)
    refused = 0
    for place in rng.integers(0, len(data) - 800, 300):
        changed = bytearray(data)
        changed[place] ^= 1 << rng.integers(3)
        try:
            ccvnn.onnx.load(bytes(changed))(ids)
        except (ValueError, TypeError, IndexError, NotImplementedError):
            refused += 1
    assert refused > 100


@pytest.fixture
def external(tmp_path):
    (tmp_path / "folder").mkdir()
    path = tmp_path / "folder" / "model.onnx"
    onnx.save(mlp(), path, save_as_external_data=True, location="weights", size_threshold=100)
    return path


def test_external_data(external):
    x = normal(2, 4)
    assert_same(ccvnn.onnx.load(external)(x), ccvnn.onnx.load(mlp())(x))
    with pytest.raises(ValueError, match="load the model by its path"):
        ccvnn.onnx.load(external.read_bytes())
    external.with_name("weights").write_bytes(bytes(100))
    with pytest.raises(ValueError, match="cannot read the external data"):
        ccvnn.onnx.load(external)


@pytest.mark.parametrize("location", ["../outside", "absolute", "link", "missing"])
def test_external_data_stays_in_the_models_folder(external, tmp_path, location):
    outside = external.with_name("weights").rename(tmp_path / "outside")
    external.with_name("link").symlink_to(outside)
    model = onnx.load(external, load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = str(outside) if location == "absolute" else location
    external.write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match="cannot read the external data"):
        ccvnn.onnx.load(external)


def test_the_package_is_optional():
    script = "import sys; sys.modules['onnx'] = None; import ccvnn; print('ok'); ccvnn.onnx"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "ok\n"
    assert "pip install ccvnn[onnx]" in done.stderr
