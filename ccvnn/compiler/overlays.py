"""Rules for writes into an array, which leave ``a[window] += x`` its plain derivative."""

from ccvnn import primitives as p
from ccvnn.compiler.algebra import last_rules
from ccvnn.graph import Node


def is_zero(node: Node) -> bool:
    """Say whether a node is an array of zeros that takes no memory."""
    return p.scalar_value(node.inputs[0] if node.op is p.broadcast else node) == 0


def _is_one_write(node: Node) -> bool:
    return node.op is p.assemble and len(node.inputs) == 2 and node.op.updates(node)


@last_rules.rule(p.assemble)
def drop_idle_write(node: Node) -> Node | None:
    """x with x[w] at w -> x, and the same if the value has just been written there"""
    if not _is_one_write(node):
        return None
    (x, value), (_, window) = node.inputs, node.params.windows
    is_own = value.op is p.crop and value.inputs[0] is x and value.params.window == window
    is_repeated = _is_one_write(x) and x.params == node.params and x.inputs[1] is value
    return x if is_own or is_repeated else None


@last_rules.rule(p.plus, p.logical_or)
def fill_hole(node: Node) -> Node | None:
    """(x with zeros at w) + (zeros with y at w) -> x with y at w"""
    for hole, patch in (node.inputs, node.inputs[::-1]):
        if not (_is_one_write(hole) or hole.op is p.put) or not is_zero(hole.inputs[1]):
            continue
        if hole.op is p.assemble:
            if patch.op is p.assemble and patch.params == hole.params and is_zero(patch.inputs[0]):
                return hole.on((hole.inputs[0], patch.inputs[1]))
        elif patch.op is p.scatter_add and patch.params == (hole.params.axis, hole.shape):
            (table, zeros, indices), (values, others) = hole.inputs, patch.inputs
            is_single = indices.shape[hole.params.axis] == 1  # so that none repeats
            if others is indices and values.shape == zeros.shape and is_single:
                return hole.on((table, values, indices))
    return None
