"""Assembles a chain's members into links for the accumulator machine of `kernels/chain.pxi`."""

from cpython.bytes cimport PyBytes_FromStringAndSize

from ccvnn.cpu._abi cimport MAX_OPERANDS

max_operands, max_members = MAX_OPERANDS, CHAIN_SLOTS - MAX_OPERANDS - 2

# For each kernel, the link that applies it when the accumulator holds its first input, its
# second or its third. The other inputs are the link's sources, in order.
operations = {
    "absolute": (ABSOLUTE,),
    "add": (ADD, ADD),
    "cast": (TO_NUMBER,),
    "clip": (CLIP,),
    "copy": (NOTHING,),
    "divide": (DIVIDE, DIVIDE_INTO),
    "equal": (EQUAL, EQUAL),
    "less": (LESS, GREATER),
    "less_equal": (LESS_EQUAL, GREATER_EQUAL),
    "logical_and": (AND, AND),
    "logical_not": (NOT,),
    "logical_or": (OR, OR),
    "maximum": (MAXIMUM,),
    "minimum": (MINIMUM,),
    "minus_product": (TIMES_FROM, TIMES_FROM, MINUS_PRODUCT),
    "multiply": (MULTIPLY, MULTIPLY),
    "negative": (NEGATIVE,),
    "not_equal": (NOT_EQUAL, NOT_EQUAL),
    "product_minus": (TIMES_MINUS, TIMES_MINUS, FROM_PRODUCT),
    "product_plus": (TIMES_PLUS, TIMES_PLUS, PLUS_PRODUCT),
    "relu": (RELU,),
    "square": (SQUARE,),
    "subtract": (SUBTRACT, SUBTRACT_FROM),
    "where": (SELECT, KEEP_WHERE),
}


def assemble(members, tuple is_flag, dict functions):
    """Return the links for members, each a kernel, the value that it makes and those it reads.

    A value's number is its operand's, or is negative if it has none. `functions` has the address
    of each kernel that is not among the operations.
    """
    held_at, needed_until, sources = [], {}, set()
    for now, (kernel, _, inputs) in enumerate(members):
        choices = inputs[:len(operations.get(kernel, (CALL,)))]
        held = members[now - 1][1] if now else None
        held_at.append(choices.index(held) if held in choices else None)
        for i, value in enumerate(inputs):
            if i != held_at[now]:
                needed_until[value] = now
            if i != (held_at[now] or 0):
                sources.add(value)

    links, slot_of = [], {}
    free = list(range(CHAIN_SLOTS - 1, 1, -1))  # the first two are for calls

    def source(value):
        return (MAX_OPERANDS, slot_of[value]) if value in slot_of else (value, 0)

    def home(value):
        """Return where a value goes, if it is an array of numbers or is needed again."""
        if value >= 0 and not is_flag[value]:
            return value, 0
        if value in needed_until:
            slot_of[value] = free.pop()
            return source(value)

    for value in sources - {result for _, result, _ in members}:
        if is_flag[value]:
            links.append(pack(LOAD_FLAGS, [(value, 0)], None, home(value)))
    for now, (kernel, result, inputs) in enumerate(members):
        position = held_at[now] or 0
        first = source(inputs[0]) if held_at[now] is None else None
        if first and inputs[0] not in slot_of and is_flag[inputs[0]]:
            links.append(pack(LOAD_FLAGS, [first]))
            first = None
        others = [source(x) for i, x in enumerate(inputs) if i != position]
        code = operations[kernel][position] if kernel in operations else CALL
        links.append(pack(code, others, first, home(result), functions.get(kernel, 0)))
        # Only now, since a function may read its input again after it has written.
        free += [slot_of.pop(x) for x in set(inputs) if x in slot_of and needed_until.get(x) == now]
        if result >= 0 and is_flag[result]:
            links.append(pack(STORE_FLAGS, [(result, 0)]))

    program = bytearray(b"".join(links))
    (<Link*><char*>program)[len(links) - 1].is_last = True
    return program


cdef bytes pack(int code, list sources, first=None, result=None, size_t function=0):
    cdef Link link
    link.code, link.is_last = code, False
    link.first.operand, link.first.slot = first or (NOWHERE, 0)
    link.a.operand, link.a.slot = sources[0] if sources else (MAX_OPERANDS, 0)
    link.b.operand, link.b.slot = sources[len(sources) - 1] if sources else (MAX_OPERANDS, 0)
    link.result.operand, link.result.slot = result or (NOWHERE, 0)
    link.function = <void (*)(char*, const char*, int) noexcept nogil>function
    return PyBytes_FromStringAndSize(<char*>&link, sizeof(Link))
