"""What reverse mode keeps of a loop: memory follows what is written, and what is costly."""

from functools import partial

import numpy as np
import pytest

import ccvnn
from ccvnn import primitives as p
from ccvnn.compiler.control import finalize
from ccvnn.compiler.in_place.updates import favour_updates
from ccvnn.exchange.tracing import every_node
from ccvnn.graph import postorder
from ccvnn.graph.cuts import minimum_cut
from tests.cases.table import assigned
from tests.checks import assert_same, check_derivatives
from tests.test_random_nests import PYTHON

rng = np.random.default_rng(0)


def loops_of(function, *args):
    nodes = postorder(finalize(function.graph(*args)).outputs)
    return [x for x in nodes if isinstance(x.op, p.Loop)]


def stacked(loop):
    return loop.op.results_of(loop, loop.params.body.outputs).stepped


def when_positive(flow, buffer, i, x):
    return flow.cond(x > 0, lambda: assigned(buffer, i, x * x), lambda: buffer)


def from_the_last(flow, buffer, i, x):
    return flow.cond(x > 0, lambda: assigned(buffer, i, np.sin(buffer[i - 1] * x)), lambda: buffer)


def one_of_three(flow, buffer, i, x):
    branches = [
        lambda: buffer,
        lambda: assigned(buffer, i // 2, buffer[i] * x),
        lambda: from_the_last(flow, assigned(buffer, np.s_[:2], buffer[1:3] * x), i, x - 0.5),
    ]
    return flow.switch(i % 3, branches)


def read_in_a_branch(flow, buffer, i, x):
    return assigned(buffer, i, flow.cond(x > 0, lambda: np.tanh(buffer[i - 1]) * x, lambda: x))


def in_an_inner_loop(flow, buffer, i, x):
    def step(buffer, j):
        return from_the_last(flow, buffer, i // j, x + j / 9), x

    return flow.scan(step, buffer, np.arange(1, 4))[0]


def read_in_an_inner_loop(flow, buffer, i, x):
    total, _ = flow.scan(lambda s, j: (np.sin(s + buffer[i - j] * x), x), x, np.arange(1, 4))
    return assigned(buffer, i, total)


def until_done(flow, buffer, i, x):
    def body(state):
        j, value, buffer = state
        return j + 1, np.sin(value), assigned(buffer, i - j, value)

    return flow.while_loop(lambda state: state[0] < i % 3, body, (0, x, buffer))[2]


def from_all_before(flow, buffer, i, x):
    return assigned(buffer, i, np.mean(np.sin(buffer * x)))


def sometimes_from_all(flow, buffer, i, x):
    return flow.cond(x > 0, lambda: from_all_before(flow, buffer, i, x), lambda: buffer)


def nested_from_all(flow, buffer, i, x):
    def step(buffer, j):
        return sometimes_from_all(flow, buffer, i // j, x), x

    return flow.scan(step, buffer, np.arange(1, 3))[0]


SPARSE = [when_positive, from_the_last, one_of_three, read_in_a_branch]
SPARSE += [until_done, in_an_inner_loop, read_in_an_inner_loop]
DENSE = [from_all_before, sometimes_from_all, nested_from_all]


def by_scan(flow, step, buffer, xs):
    def body(buffer, i):
        return step(flow, buffer, i, xs[i]), i

    return np.sum(flow.scan(body, buffer, np.arange(len(xs)))[0] ** 2)


def by_while(flow, step, buffer, xs):
    def body(state):
        return state[0] + 1, step(flow, state[1], state[0], xs[state[0]])

    return np.sum(flow.while_loop(lambda state: state[0] < len(xs), body, (0, buffer))[1] ** 2)


@pytest.mark.parametrize("loop", [by_scan, by_while])
@pytest.mark.parametrize("step", SPARSE + DENSE)
def test_memory_follows_what_is_written(step, loop):
    function = ccvnn.jit(partial(loop, ccvnn, step))
    gradient, large = ccvnn.value_and_grad(function, (0, 1)), [np.ones(50_000)] * 2
    forward, *_ = loops_of(gradient, *large)
    assert sum(x.size for x in stacked(forward)) <= 32
    assert gradient.program(*large).arena_bytes < 40 * large[0].nbytes

    args = rng.normal(size=400), rng.normal(size=7)
    assert_same(gradient(*args)[0], loop(PYTHON, step, *args), slack=100)
    check_derivatives(function, *args, order=2 if loop is by_scan else 1, step=1e-6)
    batch = rng.normal(size=(3, 7))
    each = [gradient(args[0], xs)[1][1] for xs in batch]
    assert_same(ccvnn.vmap(gradient, (None, 0))(args[0], batch)[1][1], np.stack(each), slack=100)


@pytest.mark.parametrize("loop", [by_scan, by_while])
@pytest.mark.parametrize("step", SPARSE)
def test_no_step_does_arithmetic_on_a_whole_buffer(step, loop):
    gradient = ccvnn.value_and_grad(partial(loop, ccvnn, step), (0, 1))
    loops = loops_of(gradient, np.ones(5000), np.ones(5000))
    assert len(loops) == 2
    graphs = [x.params.body for x in loops]
    for graph in graphs:
        for node in postorder(favour_updates(graph).outputs):
            if isinstance(node.op, p.Switch):
                graphs += node.params.branches
            elif isinstance(node.op, p.Loop):
                graphs.append(node.params.body)
            elif node.inputs and node.size >= 5000 and node.op is not p.result:
                assert node.op.updates(node) or node.op is p.reshape or node.op is p.scatter_add


def kept_by(step, state, xs):
    gradient = ccvnn.grad(lambda *args: np.sum(ccvnn.scan(step, *args)[0]), (0, 1))
    forward, _ = loops_of(gradient, state, xs)
    return sorted(x.op.name for x in stacked(forward))


def test_what_is_cheap_is_computed_again_and_what_is_costly_is_kept():
    args = np.float64(1), np.ones(9)
    assert kept_by(lambda s, x: ((s + x) * (s - x) * s, None), *args) == ["placeholder"]
    assert kept_by(lambda s, x: (np.exp(s * x) + s, None), *args) == ["exp", "placeholder"]
    assert kept_by(lambda s, x: (np.where(s > x, 2 * s, x), None), *args) == ["less"]


def test_a_sum_is_never_computed_again():
    kept = kept_by(lambda s, x: (s * np.sum(s), None), np.ones(2), np.ones(9))
    assert kept == ["placeholder", "sum"]


def test_a_state_is_not_kept_both_before_and_after_its_step():
    kept = kept_by(lambda s, x: (np.tanh(s @ x), None), np.ones(32), np.ones((9, 32, 32)))
    assert kept == ["placeholder"]


def test_a_system_is_solved_once_each_way():
    def total(a, b):
        return ccvnn.scan(lambda b, _: (np.linalg.solve(a * b[0], b), None), b, length=9)[0].sum()

    graph = finalize(ccvnn.grad(total).graph(np.eye(4), np.ones(4)))
    assert sum(x.op is p.solve for x in every_node(graph)) == 2


@pytest.mark.parametrize("seed", range(20))
def test_a_minimum_cut_is_the_cheapest_of_all(seed):
    rng = np.random.default_rng(seed)
    costs = rng.integers(9, size=(7, 7)) * (rng.random((7, 7)) < 0.5)

    def cost(side):
        return sum(costs[i, j] for i in side for j in range(7) if j not in side)

    found = minimum_cut([(i, j, each) for (i, j), each in np.ndenumerate(costs)], 0, 6)
    sides = [{0, *(i + 1 for i in range(5) if bits >> i & 1)} for bits in range(32)]
    assert found in sides
    assert cost(found) == min(map(cost, sides))
