"""Split element-wise work at the seams of its inputs, so that those need not be assembled.

``np.roll`` and ``np.pad`` join a field to a few of its own rows. Assembled, each would be a copy of
the field and a pass over memory. Instead the work is done in parts: on the *core*, the large box
between the *seams*, where it reads the field itself, and on the thin boxes around that.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence

from ccvnn import primitives as p
from ccvnn.compiler.in_place.pieces import main_piece
from ccvnn.graph import Graph, Node, Shape, current_source, postorder
from ccvnn.primitives import Span, Window
from ccvnn.primitives.spans import shape_of

FEWEST_ELEMENTS = 8192  # in a field whose copy costs more than the work at its seams
MOST_PIECES = 8
MOST_LAYERS = 6  # of assembled arrays within each other that are looked into
SEAM_SHARE = 4  # this many times the rows outside the core must fit along an axis
MOST_NODES = 400  # in all the parts of some work. More work than that hardly notices the copies

Box = list[range]


def split_at_seams(graph: Graph) -> Graph:
    """Return the graph with each value that is computed from seamed ones in parts."""
    nodes = postorder(graph.outputs)
    if not any(map(_is_copied, nodes)):
        return graph
    return _Splitter(graph, nodes).run()


def _is_copied(node: Node, layers: int = MOST_LAYERS) -> bool:
    """Say whether an array is assembled from a view of most of another, and little else."""
    if node.op is not p.assemble or node.size < FEWEST_ELEMENTS or not layers:
        return False
    windows, main = node.params.windows, main_piece(node)
    is_solid = len(windows) <= MOST_PIECES and all(x.step == 1 for each in windows for x in each)
    is_covered = sum(x.size for x, _ in _pieces(node)) == node.size
    if main is None or not is_solid or not is_covered:
        return False
    piece = node.inputs[main]
    return piece.op in (p.crop, p.placeholder, p.result) or _is_copied(piece, layers - 1)


def _pieces(node: Node) -> list[tuple[Node, Window]]:
    """Return what an array is assembled from, but for a table, and where each piece goes."""
    pieces = list(zip(node.inputs, node.params.windows, strict=True))
    return pieces[1:] if node.op.updates(node) else pieces


def _is_map(node: Node) -> bool:
    return isinstance(node.op, p.Elementwise) and node.size >= FEWEST_ELEMENTS


class _Splitter:
    """Rebuilds a graph. A *stage* is work that has no pass over memory to wait for within it."""

    def __init__(self, graph: Graph, nodes: list[Node]) -> None:
        self._graph, self._nodes = graph, nodes
        self._outputs = set(graph.outputs)
        self._whole = set(graph.outputs)  # what is read other than element by element
        self._between: dict[Node, Box] = {}  # the core of what has seams
        self._stage: dict[Node, int] = {}
        self._new = {x: x for x in graph.inputs}
        self._parts: dict[tuple[Node, Window], Node] = {}
        for node in nodes:
            self._survey(node)

    def _survey(self, node: Node) -> None:
        stages, found = [0], []
        for x in node.inputs:
            if _is_map(x) and not (_is_map(node) and x.shape == node.shape):
                self._whole.add(x)
                stages.append(self._stage[x] + 1)
            else:
                stages.append(self._stage[x])
        self._stage[node] = stage = max(stages)
        is_open = node not in self._outputs
        if _is_map(node):
            for x in node.inputs:
                if x in self._between and x.shape == node.shape:
                    if _is_map(x) and self._stage[x] < stage:
                        self._whole.add(x)
                    else:
                        found.append(self._between[x])
        elif node.op is p.crop and is_open and self._is_looked_into(node):
            if core := self._between.get(node.inputs[0]):
                found.append(_moved(core, node.params.window, -1))
        elif _is_copied(node) and is_open:
            main = main_piece(node) or 0
            window = node.params.windows[main]
            found.append(_box(window))
            if core := self._between.get(node.inputs[main]):
                found.append(_moved(core, window, 1))
        if found:
            self._between[node] = _common([_box(p.whole(node.shape)), *found])

    def _is_looked_into(self, crop: Node) -> bool:
        is_solid = all(span.step == 1 for span in crop.params.window)
        return is_solid and _is_copied(crop.inputs[0]) and crop.inputs[0] not in self._outputs

    def run(self) -> Graph:
        """Return the new graph."""
        families: dict[tuple[int, Shape], list[Node]] = defaultdict(list)
        for node in filter(_is_map, self._between):
            families[self._stage[node], node.shape].append(node)
        # A family is split at the same places, so that what its members share is computed once.
        cores = {}
        for (_, shape), family in families.items():
            core = _common([self._between[node] for node in family])
            cuts = [(n - len(x), n) for x, n in zip(core, shape, strict=True) if len(x) < n]
            is_thin = all(outside * SEAM_SHARE <= n for outside, n in cuts)
            if is_thin and len(family) * 3 ** len(cuts) <= MOST_NODES:
                cores.update({node: core for node in family if node in self._whole})
        for node in self._nodes:
            if node in cores:
                self._new[node] = self._in_parts(node, cores[node], ())
            elif node not in self._new:
                current_source.set(node.source)
                self._new[node] = node.on(tuple([self._new[x] for x in node.inputs]))
        return Graph(self._graph.inputs, tuple([self._new[x] for x in self._graph.outputs]))

    def _in_parts(self, node: Node, core: Sequence[range], outer: Window) -> Node:
        """Return a value, split along the axes after those that `outer` has a span for."""
        axis = len(outer)
        if axis == node.ndim:
            return self._computed(node, outer)
        edges = 0, core[axis].start, core[axis].stop, node.shape[axis]
        spans = [Span(a, 1, b - a) for a, b in itertools.pairwise(edges) if a < b]
        parts = [self._in_parts(node, core, (*outer, span)) for span in spans]
        return p.assemble.concatenate(parts, axis) if len(parts) > 1 else parts[0]

    def _computed(self, root: Node, window: Window) -> Node:
        """Return a window on an element-wise value, computed from windows on what it reads."""
        inside = {root: None}
        left = [root]
        while left:
            for x in left.pop().inputs:
                is_fused = x not in self._whole or (
                    x in self._between and self._stage[x] == self._stage[root]
                )
                is_new = x not in inside and (x, window) not in self._parts
                if _is_map(x) and x.shape == root.shape and is_fused and is_new:
                    inside[x] = None
                    left.append(x)
        for node in sorted(inside, key=lambda node: node.serial):
            if (node, window) not in self._parts:
                current_source.set(node.source)
                inputs = [self._operand(x, root, window) for x in node.inputs]
                self._parts[node, window] = node.op.node(inputs, *node.params)
        return self._parts[root, window]

    def _operand(self, x: Node, root: Node, window: Window) -> Node:
        if (x, window) in self._parts and x.shape == root.shape and _is_map(x):
            return self._parts[x, window]
        spans = zip(window[root.ndim - x.ndim :], x.shape, strict=True)
        return self._part(x, tuple([Span(0, 1, 1) if n == 1 else span for span, n in spans]))

    def _part(self, x: Node, window: Window, layers: int = MOST_LAYERS) -> Node:
        """Return a window on a value, assembling no more of it than that."""
        if x.op is p.crop and self._is_looked_into(x):
            pairs = zip(x.params.window, window, strict=True)
            shifted = [Span(outer.start + inner.start, 1, inner.length) for outer, inner in pairs]
            return self._part(x.inputs[0], tuple(shifted), layers)
        if not layers or not _is_copied(x) or x in self._outputs:
            return p.crop(self._new[x], window)
        pieces, places = [], []
        for piece, place in _pieces(x):
            shared = _common([_box(place), _box(window)])
            if all(shared):
                pieces.append(self._part(piece, _counted_from(place, shared), layers - 1))
                places.append(_counted_from(window, shared))
        if len(pieces) == 1:
            return pieces[0]
        return p.assemble.node(pieces, shape_of(window), tuple(places), ())


def _box(window: Window) -> Box:
    return [range(span.start, span.start + span.length) for span in window]


def _moved(box: Box, window: Window, sign: int) -> Box:
    shifts = [sign * span.start for span in window]
    return [range(x.start + n, x.stop + n) for x, n in zip(box, shifts, strict=True)]


def _common(boxes: list[Box]) -> Box:
    axes = zip(*boxes, strict=True)
    return [range(max(x.start for x in each), min(x.stop for x in each)) for each in axes]


def _counted_from(window: Window, shared: Box) -> Window:
    return tuple([Span(x.start - y.start, 1, len(x)) for x, y in zip(shared, window, strict=True)])
