"""Keeping views in step with the array that they look into, when either is written to.

A view's node is a chain of view ops over the node that its owner had at the time, so the chain can
be replayed on the owner's new value, or undone to carry a write back.
"""

from ccvnn import primitives as p
from ccvnn.graph import Node

UNKNOWN_SHARING = (
    "an array and a reshaped or indexed form of it are both in use after one was written to. "
    "NumPy might or might not share their memory, so take a .copy(), or write to the array itself"
)


def chain(view: Node, base: Node) -> list[Node]:
    """Return the view ops that lead from `base` to `view`, in that order."""
    steps = []
    while view is not base:
        steps.append(view)
        view = view.inputs[0]
    return steps[::-1]


def surely_shares(steps: list[Node], *, dense: bool) -> bool:
    """Say whether NumPy would make a view. Unless `dense`, the owner may lie in any order."""
    shape = steps[0].inputs[0].shape if steps else ()
    strides, stride = [], 1
    for n in reversed(shape):
        strides.append(stride)
        stride = stride * n if dense else (stride * n + 1) << 64
    current = tuple(reversed(strides))
    for step in steps:
        if 0 in step.shape:
            break
        if step.op is p.gather:
            return False
        address = step.op.address(step, step.inputs[0].shape, current, step.shape)
        if address is None:
            return False
        current = address[0]
    return True


def replay(steps: list[Node], base: Node) -> Node:
    """Return the view of another base."""
    for step in steps:
        base = step.on((base, *step.inputs[1:]))
    return base


def write_back(steps: list[Node], value: Node) -> Node:
    """Return the base as it is once the view holds `value`."""
    for step in reversed(steps):
        if step.op is p.broadcast:
            raise ValueError("assignment destination is read-only: it is a broadcast view")
        if step.op is p.crop:
            value = p.assemble.update(step.inputs[0], step.params[0], value)
        else:
            value = step.op.transpose(step, value, 0)
    return value
