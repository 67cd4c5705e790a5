"""Branches, loops and recurrent networks, both ways, against ONNX Runtime."""

import numpy as np
import pytest

import ccvnn
from ccvnn import Spec
from tests.checks import assert_same, check_derivatives
from tests.exchange.onnx_models import check_loaded, check_saved, normal, one_node, parse
from tests.test_random_nests import nest

BRANCH = """(float[n] x) => (float[m] y) <float zero = {0}> {
    total = ReduceSum<keepdims = 0>(x)  c = Greater(total, zero)
    y = If(c) <then_branch = g () => (float[n] u) { u = Mul(x, w) },
               else_branch = g () => (float[m] v) { v = %s }>
}"""
ONES = np.ones(3, np.float32)


def test_a_branch_is_chosen_when_the_function_runs():
    proto = parse(BRANCH % "Neg(x)", w=normal(3))
    model = check_loaded(proto, ONES)
    assert model.program(ONES) is model.program(-ONES)
    assert_same(model(-ONES), [ONES])
    assert_same(ccvnn.grad(lambda x: model(x)[0].sum())(ONES), normal(3))


def test_branches_of_different_shapes_make_the_condition_static():
    model = check_loaded(parse(BRANCH % "Concat<axis = 0>(x, x)", w=normal(3)), -ONES)
    assert model(ONES)[0].shape == (3,)


def loop(body, stacked=False, count="m", go="go"):
    more = ", float[k] ys" * stacked
    return parse(
        f"""(float[n] x, int64 m) => (float[k] y{more.replace("[k]", "[k, j]")})
        <bool go = {{1}}, int64 five = {{5}}, float limit = {{100}}, int64[1] axes = {{0}}> {{
            y{", ys" * stacked} = Loop({count}, {go}, x)
            <body = g (int64 i, bool c, float[a] s) => (bool d, float[b] t{more.replace("ys", "z")})
                {{ {body} }}>
        }}"""
    )


DOUBLE = "t = Add(s, s)  z = Neg(s)  d = Identity(c)"
UNTIL = "t = Add(s, s)  z = Neg(s)  top = ReduceMax<keepdims = 0>(t)  d = Less(top, limit)"
GROW = "t = Concat<axis = 0>(s, x)  d = Identity(c)"
PREFIX = """end = Unsqueeze(i, axes)  head = Slice(s, axes, end)  z = ReduceSum(head)
            t = Add(s, z)  d = Identity(c)"""


@pytest.mark.parametrize(
    ("model", "programs", "is_unrolled"),
    [
        (loop(DOUBLE), 1, False),
        (loop(DOUBLE, count="five", go='""'), 1, False),
        (loop(UNTIL), 1, False),
        (loop(UNTIL, count='""'), 1, False),
        (loop(DOUBLE, stacked=True), 3, False),
        (loop(UNTIL, stacked=True), 3, True),
        (loop(GROW), 3, True),
        (loop(PREFIX, stacked=True), 3, True),
    ],
)
def test_loops(model, programs, is_unrolled):
    counts = [np.array(m) for m in (3, 1, 9)]
    for m in counts:
        loaded = check_loaded(model, ONES, m)
    assert len({id(loaded.program(ONES, m)) for m in counts}) == programs
    assert ("loop" not in str(loaded.graph(ONES, m))) == is_unrolled


def test_a_loop_of_no_steps():
    for body in (DOUBLE, UNTIL):
        y, ys = ccvnn.onnx.load(loop(body, stacked=True))(ONES, 0)
        assert (y.tolist(), ys.shape) == ([1, 1, 1], (0, 3))


def test_the_gradient_of_a_loop():
    model = ccvnn.onnx.load(loop(UNTIL))
    assert ccvnn.grad(lambda x: model(x, 50)[0].sum())(ONES).tolist() == [128] * 3


def test_scan_along_other_axes_and_backwards():
    graph = """(float[2] s, float[2, 4] a, float[4, 2] b) => (float[2] y, float[2, 4] ys) {
        y, ys = Scan(s, a, b) <num_scan_inputs = 2, scan_input_axes = [-1, 0],
            scan_input_directions = [0, 1], scan_output_axes = [1], scan_output_directions = [1],
            body = g (float[2] h, float[2] u, float[2] v) => (float[2] k, float[2] z)
                { m = Mul(h, u)  k = Add(m, v)  z = Neg(k) }>
    }"""
    check_loaded(parse(graph), normal(2), normal(2, 4), normal(4, 2))


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", [None, np.int32([5, 2, 1])])
@pytest.mark.parametrize(
    ("kind", "gates", "options"),
    [
        ("RNN", 1, {"activations": ["LeakyRelu"], "activation_alpha": [0.3]}),
        ("GRU", 3, {"clip": 0.5}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {"clip": 0.5}),
        ("LSTM", 4, {"input_forget": 1, "activations": ["Sigmoid", "Softsign", "Tanh"]}),
    ],
)
def test_recurrent_networks(kind, gates, options, lengths, direction):
    d, x = 1 + (direction == "bidirectional"), normal(5, 3, 2)
    weights = [normal(d, 4 * gates, 2), normal(d, 4 * gates, 4) / 2, normal(d, 8 * gates), lengths]
    weights += [normal(d, 3, 4), -normal(d, 3, 4), normal(d, 12)][: 3 if kind == "LSTM" else 1]
    options = {key: value * d if type(value) is list else value for key, value in options.items()}
    outputs = 2 + (kind == "LSTM")
    model = one_node(
        kind, x, *weights, outputs=outputs, direction=direction, hidden_size=4, **options
    )
    check_loaded(model, x)


def test_derivatives_of_an_lstm():
    x, w, r = (np.float64(normal(*shape)) for shape in [(4, 2, 3), (1, 8, 3), (1, 8, 2)])
    model = ccvnn.onnx.load(one_node("LSTM", x, w, r, hidden_size=2))
    check_derivatives(lambda x, r: model.apply({"w1": r}, x), x, r, order=1)


def settle(x):
    """Newton's square root, a choice and a running mean."""
    a = 1 + x * x
    root = ccvnn.while_loop(
        lambda r: np.max(abs(r * r - a)) > 1e-4, lambda r: (r + a / r) / 2, a, max_steps=50
    )
    y = ccvnn.cond(x.sum() > 0, np.sin, lambda r: r * x, root)
    return ccvnn.scan(lambda m, row: (0.9 * m + row, m * row), y[0], y, reverse=True)


@pytest.mark.parametrize("function", [settle, ccvnn.grad(lambda x: settle(x)[1].sum())])
def test_saving_control_flow(tmp_path, function):
    examples = [[normal(4, 3) + 1], [normal(2, 3) - 1], [np.zeros((1, 3), np.float32)]]
    specs = [Spec((None, 3), "float32")]
    kinds = check_saved(tmp_path / "f.onnx", function, specs, *examples, again=function is settle)
    assert {"Loop", "If"} <= kinds


def test_saving_nested_and_batched_control_flow(tmp_path):
    def steps(n):
        def collatz(state):
            choices = [lambda n: n // 2, lambda n: 3 * n + 1, lambda n: n // 2, lambda n: 3 * n + 1]
            return ccvnn.switch(state[0] % 4, choices, state[0]), state[1] + 1

        return ccvnn.while_loop(lambda state: state[0] > 1, collatz, (n, 0))[1]

    path = tmp_path / "f.onnx"
    check_saved(path, steps, [np.array(1)], [np.array(27)], [np.array(1)])
    check_saved(path, ccvnn.vmap(steps), [Spec((None,), "int64")], [np.arange(1, 9)])


@pytest.mark.parametrize("seed", range(6))
def test_saving_a_random_nest_and_its_gradient(tmp_path, seed):
    function = nest(np.random.default_rng(seed), 2, ccvnn)
    xs, ys, w = np.random.default_rng(seed).uniform(-0.9, 0.9, (3, 3, 3))
    rows, path = Spec((None, 3), "float64"), tmp_path / "f.onnx"
    batched = ccvnn.vmap(function, (0, 0, None))
    check_saved(path, batched, [rows, rows, w], [xs, ys, w], [xs[:1], ys[:1], w])
    gradient = ccvnn.grad(lambda *args: np.sum(function(*args)), (0, 2))
    examples = [[x, y, w] for x, y in zip(xs, ys, strict=True)]
    check_saved(path, gradient, examples[0], *examples, again=False)
