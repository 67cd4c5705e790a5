"""Sorting, walking, running and copying models. Nothing here recurses into a model.

A container has `_layers`, and for each of them the slots that it `_reads`. The slots are the
container's inputs, then one for each layer, and each holds a tuple of values.
"""

from types import MethodType

cdef enum:
    NAME_BYTES = 63  # ccv cuts names to this length


class Part:
    """The base of `Layer`, by which layers are told from other attributes."""


cdef object PART = Part


cdef inline bint is_ordered(node) except -1:
    return node.layer is not None and node.layer._owner is None


def sort_nodes(inputs, outputs):
    """Return the nodes that lead from `inputs` to `outputs`, in order, and each node's slot.

    The order is ccv's, which checkpoint names depend on: backwards from the outputs, breadth
    first, a node being taken once everything that waits for it has been. A parameter reference
    has no say in it, and goes just before its first reader.
    """
    cdef dict slots = {node: i for i, node in enumerate(inputs)}
    cdef dict waiting = {}, before = {}
    cdef set used = set()
    cdef list stack = list(outputs), taken, order = []
    if len(slots) != len(inputs):
        raise ValueError("a node appears twice among the model's inputs")

    while stack:
        node = stack.pop()
        if node in slots:
            used.add(node)
        elif node.layer is None:
            raise ValueError("the model's outputs depend on an Input that is not among its inputs")
        elif node not in before and is_ordered(node):
            predecessors = node.inputs + node.dependencies
            stack += predecessors
            before[node] = [x for x in predecessors if is_ordered(x)]
            for x in <list>before[node]:
                waiting[x] = waiting.get(x, 0) + 1
    if len(used) != len(slots):
        unused = [i for node, i in slots.items() if node not in used]
        raise ValueError(f"the model's outputs do not depend on its input {unused[0]}")

    taken = [x for x in dict.fromkeys(reversed(outputs)) if x in before and x not in waiting]
    for node in taken:  # which grows
        for x in <list>before[node]:
            waiting[x] -= 1
            if not waiting[x]:
                taken.append(x)
    if len(taken) != len(before):
        raise ValueError("the model's control dependencies form a cycle")

    for node in reversed(taken):
        place(node.inputs + node.dependencies + (node,), slots, order)
    place(tuple(outputs), slots, order)
    return order, slots


cdef place(tuple nodes, dict slots, list order):
    for node in nodes:
        if node not in slots:
            slots[node] = len(slots)
            order.append(node)


def applications(root, bint paths=False):
    """Return every application of a layer or container, depth first.

    Each is (layer, path, trainable, number). The path, if asked for, is the one in ccv's ids, such
    as "stem-0-1-". The number counts the layer's earlier applications.
    """
    cdef list found = [], stack = [(root, "", {}, True)]
    cdef dict counters, applied = {}
    cdef str path, name
    while stack:
        layer, path, counters, trainable = stack.pop()
        trainable = trainable if layer.trainable is None else layer.trainable
        if paths and (layer.name or layer._owns_tensors):
            name = (layer.name or "").encode()[:NAME_BYTES].decode(errors="ignore")
            n = counters.get(name, 0)
            counters[name] = n + 1
            path, counters = f"{path}{name}-{n}-" if name else f"{path}{n}-", {}
        key = id(layer)
        number = applied.get(key, 0)
        applied[key] = number + 1
        found.append((layer, path, trainable, number))
        for child in reversed(layer._layers or layer._calls):
            stack.append((child, path, counters, trainable))
    return found


cdef class Frame:
    """A container that is part of the way through its layers."""

    cdef object container
    cdef list slots
    cdef tuple layers, reads
    cdef Py_ssize_t done

    def __init__(self, container, list slots):
        self.container, self.slots = container, slots
        self.layers, self.reads = container._layers, container._reads

    cdef tuple read(self, tuple slots):
        if len(slots) == 1:
            return self.slots[slots[0]]
        return tuple([value for i in slots for value in <tuple>self.slots[i]])


def run(root, tuple inputs, visitor):
    """Pass values through a model, and return its outputs.

    `visitor.apply(layer, inputs)` gives a plain layer's outputs. `visitor.enter(container, inputs)`
    gives a container's first slots, or None to have it applied like a plain layer, and
    `visitor.leave(container, slots)` sees them all.
    """
    cdef list stack = []
    cdef Frame frame = None
    apply, layer = visitor.apply, root
    while True:
        slots = None if layer._layers is None else visitor.enter(layer, inputs)
        if slots is not None:
            stack.append(frame)
            frame = Frame(layer, slots)
        elif frame is None:
            return apply(layer, inputs)
        else:
            frame.slots.append(apply(layer, inputs))
        while frame.done == len(frame.layers):
            visitor.leave(frame.container, frame.slots)
            outputs = frame.read(frame.container._outputs)
            frame = stack.pop()
            if frame is None:
                return outputs
            frame.slots.append(outputs)
        if frame.container._replicates:
            visitor.replica = frame.done
        layer, inputs = frame.layers[frame.done], frame.read(frame.reads[frame.done])
        frame.done += 1


cdef object swap(value, replace):
    """Return an attribute's value with each layer in it replaced."""
    cdef type kind = type(value)
    if kind is int or kind is bool or value is None:
        return value
    if kind is tuple:
        return tuple([swap(item, replace) for item in <tuple>value])
    if kind is list:
        return [swap(item, replace) for item in <list>value]
    if isinstance(value, dict):
        swapped = value.copy()
        for key, item in value.items():
            swapped[key] = swap(item, replace)
        return swapped
    if kind is MethodType and isinstance(value.__self__, PART):
        return MethodType(value.__func__, replace(value.__self__))
    return replace(value) if isinstance(value, PART) else value


cdef dict attributes(layer, replace, frozenset left_out):
    return {
        name: value if name == "_reads" or name == "_owner" else swap(value, replace)
        for name, value in (<dict>layer.__dict__).items() if name not in left_out
    }


def held_by(layer):
    """Return the layers in a layer's attributes, lists, tuples and dicts included."""
    found = []
    attributes(layer, lambda x: found.append(x) or x, layer._NOT_COPIED)
    return [x for x in found if x is not layer]


def copy_structure(root, dict twins):
    """Return a model with the same layers, settings and sharing, and no values.

    `twins` maps the ids of layers that have been copied to their copies, and gains the rest.
    The layers that were copied now are returned too.
    """
    cdef list copied = []

    def twin_of(layer):
        key = id(layer)
        twin = twins.get(key)
        if twin is None:
            twins[key] = twin = object.__new__(type(layer))
            copied.append(layer)
        return twin

    result = twin_of(root)
    for layer in copied:  # which grows
        twins[id(layer)].__dict__ = attributes(layer, twin_of, layer._NOT_COPIED)
    for layer in copied:
        if layer._owner is not None:
            twins[id(layer)]._owner = twins.get(id(layer._owner), layer._owner)
    return result, copied


def flat_states(root, stand_in):
    """Return (stand-in, attributes) for each layer under `root`, with stand-ins for all layers."""
    cdef dict stand_ins = {}
    cdef list layers = [], states = []

    def replace(layer):
        if id(layer) not in stand_ins:
            stand_ins[id(layer)] = stand_in(layer)
            layers.append(layer)
        return stand_ins[id(layer)]

    replace(root)
    for layer in layers:  # which grows
        state = attributes(layer, replace, layer._COMPILED)
        if layer._owner is not None:
            state["_owner"] = replace(layer._owner)
        states.append((replace(layer), state))
    return states
