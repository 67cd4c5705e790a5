"""The cheapest way to cut a network in two, by Dinic's algorithm."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable

Network = dict[Hashable, dict[Hashable, float]]  # how much more each edge can carry


def minimum_cut(
    edges: Iterable[tuple[Hashable, Hashable, float]], source: Hashable, sink: Hashable
) -> set[Hashable]:
    """Return the vertices that stay with the source, when the cheapest set of edges is cut that
    leaves no path from it to the sink. An edge is its start, its end and its cost."""
    spare: Network = defaultdict(dict)
    for start, end, cost in edges:
        spare[start][end] = spare[start].get(end, 0) + cost
        spare[end].setdefault(start, 0)
    while sink in (depths := _depths(spare, source)):
        _fill_shortest_paths(spare, depths, source, sink)
    return set(depths)


def _depths(spare: Network, source: Hashable) -> dict[Hashable, int]:
    depths, queue = {source: 0}, [source]
    for start in queue:
        for end, room in spare[start].items():
            if room > 0 and end not in depths:
                depths[end] = depths[start] + 1
                queue.append(end)
    return depths


def _fill_shortest_paths(
    spare: Network, depths: dict[Hashable, int], source: Hashable, sink: Hashable
) -> None:
    untried = {
        start: [end for end in spare[start] if depths.get(end) == depth + 1]
        for start, depth in depths.items()
    }
    path = [source]
    while path:
        here = path[-1]
        if here == sink:
            steps = list(itertools.pairwise(path))
            flow = min(spare[start][end] for start, end in steps)
            for start, end in steps:
                spare[start][end] -= flow
                spare[end][start] += flow
            path = [source]
        elif not untried[here]:
            path.pop()
            if path:
                untried[path[-1]].pop()
        elif spare[here][untried[here][-1]] > 0:
            path.append(untried[here][-1])
        else:
            untried[here].pop()
