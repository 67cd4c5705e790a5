"""Moving a sum with an array of mostly zeros to the places where its few values are made.

The gradient of an index is such an array. If a branch or an inner loop returned it, each step of
the loop around them would cost the whole array. Given the total instead, they update it in place.
"""

import functools
from collections.abc import Callable, Sequence

from ccvnn import primitives as p
from ccvnn.compiler.overlays import is_zero
from ccvnn.graph import Node, next_serial, postorder, rebuild, updated
from ccvnn.primitives.estimates import elements

SMALLEST = 64  # elements in an array that is worth it
SMALL_SHARE = 8  # a part of an array is small if this many would fit
SUMS = p.plus, p.logical_or  # of values, and of their masks


def sink_sparse_sums(outputs: Sequence[Node], since: int, *, is_nested: bool) -> list[Node]:
    """Return the outputs, with totals handed to the branches and loops that add to them."""
    is_sparse: Callable[[Node], bool] = functools.cache(lambda x: _is_sparse(x, is_sparse))
    # A loop that is given a second total also keeps the first, so that all its versions merge.
    latest: dict[Node, Node] = {}

    def added(total: Node, term: Node) -> Node:
        add = p.logical_or if term.dtype == bool else p.plus
        if term.op is add and term.inputs[0].spec == term.inputs[1].spec:
            return functools.reduce(added, _terms(term), total)
        if term.op is p.reshape:
            (inner,) = term.inputs
            return p.reshape(added(p.reshape(total, inner.shape), inner), term.shape)
        if term.op is not p.result:
            return add(total, term)
        (node,), i = term.inputs, term.params.number
        if isinstance(node.op, p.Switch):
            start, (index, *operands) = next_serial(), node.inputs
            branches = [[add(total, f(*operands)[i])] for f in node.params.branches]
            return p.branch(index, branches, start)[0]
        current = latest.get(node, node)
        loop = current.op.open(current)
        if i < node.params.carried:
            (step,) = (x for x in loop.new[i].inputs if x is not loop.old[i])
        else:
            step = loop.outputs[i + current.params.carried - node.params.carried]
        loop.new.append(add(loop.carry(total), step))
        result = loop.close().carried[-1]
        latest[node] = result.inputs[0]
        return result

    def rule(node: Node, inputs: tuple[Node, ...]) -> Node:
        node = updated(node, inputs)
        if elements(node.shape) < SMALLEST:
            return node
        if node.op in SUMS and is_nested and inputs[0].spec == inputs[1].spec:
            for total, term in (inputs, inputs[::-1]):
                if term.serial >= since and is_sparse(term) and not is_sparse(total):
                    return added(total, term)
        elif node.op is p.result and _is_sum_of_results(node) and is_sparse(node):
            return added(p.full(node.shape, 0, node), node)
        return node

    for node in postorder(outputs, since):
        is_sparse(node)  # oldest first, so that nothing recurses far
    return rebuild(outputs, rule, since=since)


def _terms(node: Node) -> list[Node]:
    """Return the terms of a nest of sums."""
    terms, left = [], [node]
    while left:
        x = left.pop()
        if x.op is node.op and x.inputs[0].spec == x.inputs[1].spec:
            left += x.inputs[::-1]
        else:
            terms.append(x)
    return terms


def _is_sparse(node: Node, is_sparse: Callable[[Node], bool]) -> bool:
    if elements(node.shape) < SMALLEST:
        return False
    if node.op is p.scatter_add:
        return elements(node.inputs[0].shape) * SMALL_SHARE <= elements(node.shape)
    if node.op is p.assemble:
        ground, *pieces = node.inputs
        is_small = sum(elements(x.shape) for x in pieces) * SMALL_SHARE <= elements(node.shape)
        return node.op.updates(node) and is_zero(ground) and is_small
    if node.op is p.reshape or node.op in SUMS:
        return all(x.size == node.size and is_sparse(x) for x in node.inputs)
    if node.op is p.result and isinstance(node.inputs[0].op, p.Switch):
        branches = node.inputs[0].params.branches
        return all(is_sparse(f.outputs[node.params.number]) for f in branches)
    if node.op is p.result and (step := _summand(node)):
        return is_sparse(step)
    return is_zero(node)


def _summand(result: Node) -> Node | None:
    """Return what each step adds, if a result is a loop's total from zero."""
    (node,), i = result.inputs, result.params.number
    if not isinstance(node.op, p.Loop):
        return None
    body, carried = node.params.body, node.params.carried
    output = body.outputs[i]
    if i >= carried:
        return output if i >= carried + node.params.stacked else None
    others = [x for x in output.inputs if x is not body.inputs[i]]
    is_total = output.op in SUMS and len(others) == 1 and is_zero(node.inputs[i])
    return others[0] if is_total else None


def _is_sum_of_results(result: Node) -> bool:
    """Say whether a loop adds up, over its steps, what a branch or an inner loop gives."""
    step = _summand(result)
    if step is None or result.params.number < result.inputs[0].params.carried:
        return False
    return any(x.op is p.result for x in (_terms(step) if step.op is p.plus else [step]))
