"""Which running statistics belong to which application of a shared batch norm.

An application's site is the way to it through the containers around it. A part of a model has the
end of that way, by which it finds its own statistics when it is used alone.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from ccvnn.graph import next_serial

if TYPE_CHECKING:
    from ccvnn.nn.layer import Layer

Site = tuple[Hashable, ...]  # from the innermost container outwards


def record(root: Layer) -> None:
    """Give a site to each set of statistics that has none, once a model has been built."""
    for layer, sites in _sites_in(root):
        pairs = zip(_chosen(layer, sites), sites, strict=True)
        layer._sites = {**dict(pairs), **layer._sites}


def orders(root: Layer) -> dict[int, list[int]]:
    """Return which statistics each application uses, by the id of each layer that has several."""
    return {id(layer): _chosen(layer, sites) for layer, sites in _sites_in(root)}


def _sites_in(root: Layer) -> list[tuple[Layer, list[Site]]]:
    found: dict[int, tuple[Layer, list[Site]]] = {}
    stack: list[tuple[Layer, Any]] = [(root, None)]  # the ways are linked lists, which share ends
    while stack:
        layer, way = stack.pop()
        if len(layer._states) > 1:
            found.setdefault(id(layer), (layer, []))[1].append(_unlinked(way))
        if inside := layer._layers or layer._calls:
            steps = zip(inside, _steps(layer, len(inside)), strict=True)
            stack += [(child, (step, way)) for child, step in steps][::-1]
    return list(found.values())


def _steps(layer: Any, count: int) -> list[Hashable]:
    """Return what stands for each place in a layer. Models that share a node share its place."""
    if hasattr(layer, "_node_serials"):
        return layer._node_serials.tolist()
    serial = vars(layer).setdefault("_serial", next_serial())
    return [(serial, i) for i in range(count)]


def _unlinked(way: Any) -> Site:
    steps = []
    while way:
        step, way = way
        steps.append(step)
    return tuple(steps)


def _chosen(layer: Layer, sites: list[Site]) -> list[int]:
    """Give each site the statistics whose own site is most like it, or else the first unused."""
    alike: dict[Site, list[int]] = {}
    for number, known in sorted(layer._sites.items(), reverse=True):
        for length in range(1, len(known) + 1):
            alike.setdefault(known[:length], []).append(number)
    chosen, taken = {}, set()
    for i, site in enumerate(sites):
        for length in range(len(site), 0, -1):
            numbers = alike.get(site[:length], [])
            while numbers and numbers[-1] in taken:
                numbers.pop()
            if numbers:
                chosen[i] = numbers[-1]
                taken.add(numbers[-1])
                break
    unused = (number for number in range(len(taken) + len(sites)) if number not in taken)
    return [chosen[i] if i in chosen else next(unused) for i in range(len(sites))]
