"""Simplifying branches and loops: merge those that repeat each other, and drop what is not used."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from ccvnn import primitives as p
from ccvnn.compiler.algebra import expanded, last_rules
from ccvnn.compiler.fission import Afterwards, Finish, compute_before
from ccvnn.compiler.masks import drop_known_masks
from ccvnn.compiler.sparse_sums import sink_sparse_sums
from ccvnn.compiler.sums_over_steps import sum_within_loops
from ccvnn.compiler.wide_sums import widen_long_sums
from ccvnn.graph import Graph, Node, current_source, next_serial, postorder, rebuild, substitute
from ccvnn.primitives import OpenLoop

MOST_TERMS = 16  # that one sum over the steps is split into; each takes an array

Results = dict[int, Node]  # some of a node's results, by their numbers


def finalize(graph: Graph) -> Graph:
    """Simplify a graph that is about to be compiled, and all the graphs within it."""
    return Graph(graph.inputs, tuple(_settled(expanded(graph), 0)))


def _settled(outputs: Sequence[Node], since: int) -> list[Node]:
    outputs = _merged(outputs, since)
    if since == 0 and not any(map(_is_control, postorder(outputs))):
        return list(outputs)
    if (folded := drop_known_masks(outputs, since)) != outputs:
        outputs = last_rules(folded, since)
    if (widened := widen_long_sums(outputs, since)) != outputs:
        outputs = _merged(widened, since)
    if (sunk := sink_sparse_sums(outputs, since, is_nested=since > 0)) != outputs:
        outputs = _merged(sunk, since)
    outputs = sum_within_loops(outputs, since)
    nodes = postorder(outputs, since)
    if not any(map(_is_control, nodes)):
        return list(outputs)
    return last_rules(_pruned(outputs, nodes, since), since)


def _is_control(node: Node) -> bool:
    return isinstance(node.op, p.Loop | p.Switch)


# A derivative's loop does all that the function's own loop does, and a derivative's branch repeats
# the function's. Merging them is what merging equal nodes is for other ops.


def _merged(outputs: Sequence[Node], since: int) -> list[Node]:
    while True:
        outputs = last_rules(outputs, since)
        nodes = postorder(outputs, since)
        alike: dict[Hashable, list[Node]] = defaultdict(list)
        for node in filter(_is_control, nodes):
            is_loop = isinstance(node.op, p.Loop)
            course = (node.params.length, node.params.reverse) if is_loop else None
            alike[node.inputs[:1], course].append(node)
        pairs = (
            (a, b)
            for group in alike.values()
            for i, b in enumerate(group)
            for a in group[max(0, i - 4) : i]
        )
        for a, b in pairs:
            if a not in postorder([b], a.serial) and (both := _joined(a, b)):
                results = [x for x in nodes if x.op is p.result and x.inputs[0] in both]
                outputs = substitute(
                    outputs, {x: both[x.inputs[0]][x.params.number] for x in results}
                )
                break
        else:
            return outputs


def _joined(a: Node, b: Node) -> dict[Node, list[Node]] | None:
    """Return the results of two nodes as those of one, if that saves work."""
    current_source.set(b.source)
    if isinstance(a.op, p.Loop):
        return _within(a, b) or _within(b, a)
    if len(a.params.branches) != len(b.params.branches):
        return None
    since, branches = next_serial(), []
    for f, g in zip(a.params.branches, b.params.branches, strict=True):
        start = next_serial()
        branches.append(_merged(f(*a.inputs[1:]) + g(*b.inputs[1:]), start))
    columns = list(zip(*branches, strict=True))
    distinct = list(dict.fromkeys(columns))
    merged = p.branch(a.inputs[0], list(zip(*distinct, strict=True)), since)
    results = list(map(dict(zip(distinct, merged, strict=True)).__getitem__, columns))
    count = len(a.op.specs(a))
    return {a: results[:count], b: results[count:]}


def _within(part: Node, whole: Node) -> dict[Node, list[Node]] | None:
    """Have a loop give the results of another, if it already carries all that the other does."""
    first, sequences, fixed = part.op.inputs_of(part, part.inputs)
    theirs = whole.op.inputs_of(whole, whole.inputs)
    count = len(first)
    if first != theirs.carried[:count] or sequences != theirs.stepped[: len(sequences)]:
        return None
    if part.params.is_while != whole.params.is_while:
        return None
    loop = whole.op.open(whole)
    ours = part.params.body(*loop.old[:count], *loop.slices[: len(sequences)], *fixed)
    merged = _merged([*ours, *loop.outputs], loop.since)
    new, stepped, summed = part.op.results_of(part, merged[: len(ours)])
    loop.new, loop.stepped, loop.summed = whole.op.results_of(whole, merged[len(ours) :])
    if new != loop.new[:count]:
        return None
    i, j = len(loop.stepped), len(loop.summed)
    loop.stepped += stepped
    loop.summed += summed
    last, stacked, sums = loop.close()
    return {whole: [*last, *stacked[:i], *sums[:j]], part: [*last[:count], *stacked[i:], *sums[j:]]}


def _pruned(outputs: Sequence[Node], nodes: list[Node], since: int) -> list[Node]:
    """Rebuild each branch and loop for the results that are used, from the last to the first."""
    live, used = set(outputs), defaultdict[Node, list[int]](list)
    leaner: dict[Node, tuple[Graph, list[Node]]] = {}  # from the inputs, and some outer values
    for node in reversed(nodes):
        if node in live and _is_control(node):
            current_source.set(node.source)
            start = next_serial()
            results = (_loop_for if isinstance(node.op, p.Loop) else _switch_for)(node, used[node])
            inputs = list(dict.fromkeys(node.inputs))
            (graph,), others = p.enclose([inputs], [[results[i] for i in used[node]]], start)
            reached = set(postorder(graph.outputs))
            leaner[node] = graph, others
            pairs = zip([*inputs, *others], graph.inputs, strict=True)
            live.update(x for x, inner in pairs if inner in reached)
        elif node in live:
            live.update(node.inputs)
            if node.op is p.result:
                used[node.inputs[0]].append(node.params.number)

    def replaced(node: Node, inputs: tuple[Node, ...]) -> Node | Results:
        if node not in leaner:
            return node if node.op is p.placeholder else node.on(inputs)
        graph, others = leaner[node]
        distinct = dict(zip(node.inputs, inputs, strict=True)).values()
        return dict(zip(used[node], graph(*distinct, *others), strict=True))

    return rebuild(outputs, replaced, {x: x for x in nodes if x not in live}, since)


def _switch_for(node: Node, used: list[int]) -> Results:
    since, branches = next_serial(), []
    for graph in node.params.branches:
        start = next_serial()
        outputs = graph(*node.inputs[1:])
        branches.append(_settled([outputs[i] for i in used], start))
    return dict(zip(used, p.branch(node.inputs[0], branches, since), strict=True))


def _loop_for(node: Node, used: list[int]) -> Results:
    full = node.op.open(node)
    carried, stepped, summed = node.op.results_of(node, range(len(full.outputs)))
    wanted = full.with_their_state({0, *used} if full.is_while else {*used})
    outputs = dict(
        zip(wanted, _settled([full.outputs[i] for i in wanted], full.since), strict=True)
    )

    # What a step hands on unchanged need not be carried.
    fixed = [i for i in carried[full.is_while :] if outputs.get(i) is full.old[i]]
    if full.is_while and set(used) <= set(fixed):
        fixed.remove(used[0])  # nothing is a result until the loop has ended
    unchanged = {full.old[i]: full.first[i] for i in fixed}
    outputs = dict(zip(outputs, substitute(list(outputs.values()), unchanged), strict=True))
    carried = [i for i in carried if i in outputs and i not in fixed]

    loop = OpenLoop(full.length, full.reverse, since=full.since)
    loop.first, loop.old = [full.first[i] for i in carried], [full.old[i] for i in carried]
    loop.sequences, loop.slices = full.sequences, full.slices
    outputs = dict(zip(outputs, compute_before(loop, list(outputs.values())), strict=True))
    loop.new = [outputs[i] for i in carried]
    later = Afterwards(loop, outputs.values())
    finishers = {i: _stacked(outputs[i], later) for i in stepped if i in outputs}
    finishers |= {i: _summed(outputs[i], later) for i in summed if i in outputs}

    reached = set(postorder(loop.outputs, loop.since))
    read = [i for i, x in enumerate(loop.slices) if x in reached or (i, loop.length) == (0, None)]
    loop.sequences, loop.slices = [loop.sequences[i] for i in read], [loop.slices[i] for i in read]
    results = loop.close(hoist=True)
    return {
        **{i: full.first[i] for i in fixed},
        **dict(zip(carried, results.carried, strict=True)),
        **{i: finish(results) for i, finish in finishers.items()},
    }


def _stacked(x: Node, later: Afterwards) -> Finish:
    loop = later.loop
    if finish := later.compute(x, is_summed=False):
        return finish
    if x not in loop.stepped:
        loop.stepped.append(x)
    return lambda results: results.stepped[loop.stepped.index(x)]


def _summed(x: Node, later: Afterwards) -> Finish:
    """Each product or sum among the terms gets a total of its own, which its kernel adds to."""
    linear = (p.plus, p.minus, p.negative, p.reshape, p.transpose)
    terms, glue, left = [], 0, [x]
    while left:
        node = left.pop()
        is_full = all(each.size == node.size for each in node.inputs)
        is_inside = node.serial > later.loop.since
        if node.op in linear and is_full and is_inside and glue < 4 * MOST_TERMS:
            glue += 1
            left += node.inputs
        else:
            terms.append(node)
    if len(terms) > MOST_TERMS or not any(term.op.is_sum for term in terms):
        terms = [x]
    totals = {term: _total(term, later) for term in dict.fromkeys(terms)}
    return lambda results: substitute([x], {term: f(results) for term, f in totals.items()})[0]


def _total(x: Node, later: Afterwards) -> Finish:
    loop = later.loop
    if finish := later.compute(x, is_summed=True):
        return finish
    loop.summed.append(x)
    i = len(loop.summed) - 1
    return lambda results: results.whole[i]
