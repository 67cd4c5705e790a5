"""The mechanisms that speed rests on, held by counting regions, kernels and bytes."""

import collections
import itertools

import numpy as np
import pytest

import ccvnn
from ccvnn import nn, optim
from ccvnn.compiler import compile_graph
from ccvnn.compiler.layout import dense_strides
from ccvnn.compiler.program import Space
from ccvnn.cpu.machine import Machine
from ccvnn.cpu.target import Cpu
from ccvnn.trace import Variable
from tests.checks import assert_same
from tests.test_random_graphs import random_program


def compiled(graph):
    """Compile for one fixed machine, whatever this one is."""
    strides = [dense_strides(x.shape, x.dtype.itemsize) for x in graph.inputs]
    return compile_graph(graph, strides, Cpu(2, Machine(64)))


def program_of(function, *args):
    return compiled(ccvnn.jit(function).graph(*args))


def kernels(*regions):
    instructions = [each for region in regions for each in region.instructions]
    return collections.Counter(
        "contract" if each.form == "contract" else x.op.name
        for each in instructions
        for x in each.statements
    )


def mlp(params, x):
    for weight, bias in params[:-1]:
        x = np.tanh(x @ weight + bias)
    return x @ params[-1][0] + params[-1][1]


def layers(*widths):
    return [(np.ones((m, n), "f"), np.ones(n, "f")) for m, n in itertools.pairwise(widths)]


@pytest.mark.parametrize(("rows", "width"), [(4096, 128), (4096, 20), (128, 128), (64, 64)])
def test_both_passes_are_one_region_over_the_batch(rows, width):
    step = ccvnn.value_and_grad(lambda params, x: np.mean(mlp(params, x) ** 2))
    program = program_of(step, layers(width, width, width, 1), np.ones((rows, width), "f"))
    (region,) = [region for region in program.regions if kernels(region)["contract"]]
    assert region.rows == rows
    assert (kernels(region)["contract"], kernels(region)["tanh"]) == (8, 2)
    assert not any(each.form == "map" and each.op.name == "add" for each in region.instructions)


def test_memory_does_not_grow_with_the_batch():
    step = ccvnn.grad(lambda params, x: np.mean(mlp(params, x) ** 2))
    program = program_of(step, layers(2, *[20] * 8, 1), np.ones((1_000_000, 2), "f"))
    assert program.arena_bytes + program.scratch_bytes < 1_000_000
    assert max(program.regions, key=lambda region: region.rows).rows_in_lanes


def test_equal_subgraphs_are_computed_and_differentiated_once():
    def loss(params, x):
        slope = ccvnn.grad(lambda x: mlp(params, x).sum())(x)
        return np.mean((mlp(params, x) + mlp(params, x) * slope) ** 2)

    counts = kernels(
        *program_of(ccvnn.grad(loss), layers(1, 9, 9, 1), np.ones((500, 1), "f")).regions
    )
    assert counts["tanh"] == 2
    assert counts["contract"] == 16


def test_dead_code_and_views_cost_nothing():
    def f(x):
        np.exp(x)
        return np.sin((x * 1).T[::2, None].T ** 1)

    assert kernels(*program_of(f, np.ones((300, 40))).regions) == {"sin": 1}


def test_a_result_that_is_a_copy_keeps_its_order():
    x = np.arange(12.0).reshape(3, 4).T
    result = ccvnn.jit(lambda x: x)(x)
    assert result.strides == x.strides
    assert_same(result, x)


def test_an_empty_array_has_no_tiles():
    assert ccvnn.jit(lambda a: np.cumsum(a, 1))(np.ones((3, 0))).shape == (3, 0)


def test_coupling_the_rows_ends_a_region():
    program = program_of(lambda x: np.tanh(y := np.exp(x)) - y.mean(), np.ones(100_000))
    assert [region.rows for region in program.regions if region.rows > 1] == [100_000] * 2


def test_rows_survive_a_reshape_that_merges_them():
    def f(x, w):
        return np.tanh(np.sin(x).reshape(-1, 32) @ w).reshape(500, -1).sum(1)

    (region,) = program_of(f, np.ones((500, 7, 32)), np.ones((32, 32))).regions
    assert (region.rows, region.tile < 500) == (500, True)


def test_pairwise_terms_are_never_stored():
    program = program_of(lambda x: np.exp(-((x[:, None] - x) ** 2)).sum(), np.ones(3000))
    assert program.arena_bytes + program.scratch_bytes < 200_000


def test_a_weight_is_transposed_once():
    program = program_of(lambda x, w: np.tanh(x @ w.T), np.ones((4096, 128)), np.ones((128, 128)))
    assert [kernels(region) for region in program.regions] == [
        {"copy": 1},
        {"contract": 1, "tanh": 1},
    ]


def test_a_matrix_applied_to_one_vector_is_cut_into_whole_rows():
    matrices = np.ones((512, 512)), np.ones((2507, 512))
    program = program_of(lambda x, a, b: np.tanh(x @ a.T) @ b.T, np.ones((1, 512)), *matrices)
    assert [region.rows for region in program.regions if "contract" in kernels(region)] == [
        512,
        2507,
    ]


def test_a_chain_reuses_its_slots():
    def chain(x):
        for _ in range(100):
            x = np.sin(x) + 1
        return x

    (region,) = (program := program_of(chain, np.ones(100_000))).regions
    assert program.scratch_bytes == 2 * region.tile * 8


@pytest.mark.parametrize("seed", range(20))
def test_live_buffers_never_overlap(seed):
    function, args = random_program(seed, "float64")
    for region in program_of(function, *args).regions:
        lives = {}
        for now, instruction in enumerate(region.instructions):
            for buffer in (operand.buffer for operand in instruction.operands):
                lives[buffer] = lives.get(buffer, (now,))[0], now
        for a, b in itertools.combinations(lives, 2):
            together = lives[a][0] <= lives[b][1] and lives[b][0] <= lives[a][1]
            together |= a.space is Space.ARENA and region.tile < region.rows
            if together and a.space is b.space is not Space.ARGUMENT:
                assert a.place + a.size <= b.place or b.place + b.size <= a.place


def test_element_wise_work_is_one_instruction_with_no_array_inside():
    def adam(w, m, v, g):
        m, v = 0.9 * m + 0.1 * g, np.where(g != 0, 0.999 * v + 0.001 * g * g, v)
        return w - m / (np.sqrt(v) + 1e-8), m, v

    program = program_of(adam, *np.ones((4, 300, 300), "f"))
    assert sum(len(region.instructions) for region in program.regions) <= 2
    program = program_of(lambda x, y: np.tanh(x * y + 1) * (x > 0), *np.ones((2, 300, 300), "f"))
    ((chain,),) = [region.instructions for region in program.regions]
    assert (len(chain.statements), program.scratch_bytes, program.arena_bytes) == (6, 0, 0)


def test_a_classifier_is_one_region_though_its_gradients_are_checked():
    x, y = np.ones((200, 64), "f"), np.arange(200) % 10
    model = nn.Sequential([nn.Dense(100), nn.ReLU(), nn.Dense(10)]).build(x)
    trainer = nn.Trainer(model, lambda x, y: nn.losses.cross_entropy(model(x), y), optim.Adam())
    (region,) = [x for x in program_of(trainer.step, x, y).regions if kernels(x)["relu"]]
    assert (region.rows, region.parts, kernels(region)["contract"]) == (200, 2, 5)


@pytest.mark.parametrize(
    ("function", "shape", "rows"),
    [
        (lambda x: np.var(x, 0), (20_000, 50), {20_000}),
        (lambda x: ccvnn.ops.max_pool(x, 2), (17, 33, 33, 32), {17}),
    ],
)
def test_tiles_do_not_cut_a_short_innermost_axis(function, shape, rows):
    regions = program_of(function, np.ones(shape, "f")).regions
    assert {region.rows for region in regions if region.tile < region.rows} == rows


def test_a_profile_names_kernels_and_lines_and_changes_nothing():
    total = Variable(np.zeros(200))

    @ccvnn.jit
    def f(x):
        total.write(total.read() + np.sum(x @ x, 0))
        return ccvnn.scan(lambda s, row: (np.sin(s + row), None), x[0], x)[0]

    profile = f.profile(np.ones((200, 200)))
    assert {"contract", "(add, sin)"} <= profile.kernels.keys()
    assert any("x @ x" in line for line in profile.lines)
    assert any(name.startswith("region") for name, _ in profile.steps)
    for shares in (profile.kernels.values(), profile.lines.values(), dict(profile.steps).values()):
        assert 0 < sum(shares) <= 1 + 1e-9
    assert "By line" in str(profile)
    assert not total.array.any()


def test_an_empty_product_keeps_its_addend():
    result = ccvnn.jit(lambda a, b, c: a @ b + c)(np.ones((2, 0)), np.ones((0, 3)), np.arange(3.0))
    assert result.tolist() == [[0, 1, 2]] * 2
