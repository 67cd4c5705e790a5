"""Sorting, naming, running and copying models. Nothing here recurses, however deep the nesting.

A container is a list of steps. A step is a layer and the slots that it reads; the slots are the
container's inputs, then one for each step, and each holds a tuple of values.
"""

cdef enum:
    NAME_BYTES = 63  # ccv cuts names to this length


cdef inline list steps_of(layer):
    return layer._steps


def sort_nodes(inputs, outputs):
    """Return the steps that lead from input nodes to output nodes, and the outputs' slots.

    The order is ccv's, which checkpoint names depend on: backwards from the outputs, breadth
    first, a node being taken once everything that waits for it has been.
    """
    cdef dict slots = {node: i for i, node in enumerate(inputs)}
    cdef dict waiting = {}, before = {}
    cdef set used = set()
    cdef list stack = list(outputs), order = []
    if len(slots) != len(inputs):
        raise ValueError("a node appears twice among the model's inputs")

    while stack:
        node = stack.pop()
        if node in slots:
            used.add(node)
        elif node.layer is None:
            raise ValueError("the model's outputs depend on an Input that is not among its inputs")
        elif node not in before:
            stack += node.inputs
            stack += node.dependencies
            before[node] = [x for x in node.inputs + node.dependencies if x.layer is not None]
            for x in <list>before[node]:
                waiting[x] = waiting.get(x, 0) + 1
    if len(used) != len(slots):
        unused = [i for node, i in slots.items() if node not in used]
        raise ValueError(f"the model's outputs do not depend on its input {unused[0]}")

    order = [x for x in dict.fromkeys(reversed(outputs)) if x in before and x not in waiting]
    for node in order:  # which grows
        for x in <list>before[node]:
            waiting[x] -= 1
            if not waiting[x]:
                order.append(x)
    if len(order) != len(before):
        raise ValueError("the model's control dependencies form a cycle")

    cdef list steps = []
    for node in reversed(order):
        steps.append((node.layer, tuple([slots[x] for x in node.inputs])))
        slots[node] = len(slots)
    return steps, tuple([slots[node] for node in outputs])


def applications(root):
    """Return each application of a layer that can own tensors, as (layer, path, trainable).

    The path is the one in ccv's checkpoint ids, such as "stem-0-1-".
    """
    cdef list found = [], stack = [(root, "", {}, True)]
    cdef dict counters
    cdef str path, name
    while stack:
        layer, path, counters, trainable = stack.pop()
        trainable = trainable if layer.trainable is None else layer.trainable
        name = (layer.name or "").encode()[:NAME_BYTES].decode(errors="ignore")
        steps = steps_of(layer)
        if name or (steps is None and layer._owns_tensors):
            number = counters.get(name, 0)
            counters[name] = number + 1
            path, counters = f"{path}{name}-{number}-" if name else f"{path}{number}-", {}
        if steps is not None:
            for step in reversed(steps):
                stack.append((step[0], path, counters, trainable))
        elif layer._owns_tensors:
            found.append((layer, path, trainable))
    return found


cdef class Frame:
    """A container that is part of the way through its steps."""

    cdef list steps, slots
    cdef tuple outputs
    cdef Py_ssize_t done

    def __init__(self, container, tuple inputs):
        self.slots = container._enter(inputs)
        self.steps, self.outputs = container._steps, container._outputs

    cdef tuple read(self, tuple slots):
        if len(slots) == 1:
            return self.slots[slots[0]]
        return tuple([value for i in slots for value in <tuple>self.slots[i]])


def run(root, tuple inputs, apply):
    """Pass values through a model. `apply(layer, inputs)` returns a plain layer's outputs."""
    if steps_of(root) is None:
        return apply(root, inputs)
    cdef list stack = []
    cdef Frame frame = Frame(root, inputs)
    while True:
        if frame.done < len(frame.steps):
            layer, slots = frame.steps[frame.done]
            frame.done += 1
            if steps_of(layer) is None:
                frame.slots.append(apply(layer, frame.read(slots)))
            else:
                stack.append(frame)
                frame = Frame(layer, frame.read(slots))
        elif stack:
            outputs = frame.read(frame.outputs)
            frame = stack.pop()
            frame.slots.append(outputs)
        else:
            return frame.read(frame.outputs)


def copy_structure(root):
    """Return a model with the same layers, settings and sharing, and no values."""
    cdef dict twins = {id(root): root._blank()}
    cdef list stack = [root], steps
    while stack:
        container = stack.pop()
        if steps_of(container) is None:
            continue
        twins[id(container)]._steps = steps = []
        for layer, slots in steps_of(container):
            twin = twins.get(id(layer))
            if twin is None:
                twins[id(layer)] = twin = layer._blank()
                stack.append(layer)
            steps.append((twin, slots))
    return twins[id(root)]
