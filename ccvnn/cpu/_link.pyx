"""Turn an instruction into a struct: merge and order its loops, and pick its kernel."""

from cpython.bytearray cimport PyByteArray_AS_STRING
from libc.math cimport ceil
from libc.stdlib cimport labs
from libc.string cimport memcpy, memset

from ccvnn.cpu._abi cimport UfuncLoop

from ccvnn.compiler.program import Form, Space
from ccvnn.cpu import library

cdef enum:
    MAX_LOOPS = 128  # a contraction of two arrays of NumPy's highest rank
    # Below this size in any direction, BLAS spends more on packing than it gains.
    BLAS_EXTENT = 512

cdef struct Nest:
    int depth
    int operands
    Loop loops[MAX_LOOPS]


cdef void* zeroed(list owner, size_t count, size_t size) except NULL:
    """Return memory that lasts as long as `owner` does."""
    memory = bytearray(count * size)
    owner.append(memory)
    return PyByteArray_AS_STRING(memory)


cdef int locate(Address* address, array, program) except -1:
    """Say where an array starts, and how that moves from tile to tile."""
    buffer = array.buffer
    address.offset, address.step = array.offset, array.step
    address.moves_by = BY_PART if array.by_part else BY_ROW
    if buffer.space is Space.ARGUMENT or buffer.space is Space.CURSOR:
        address.base = FIRST_ARGUMENT + buffer.place
        return 0
    address.base = CONSTANTS if buffer.space is Space.CONSTANT else ARENA
    address.offset += buffer.place
    if buffer.space is Space.SCRATCH:
        address.offset += program.arena_bytes
        address.moves_by, address.step = BY_THREAD, program.scratch_bytes
    return 0


def address_of(array, program):
    """Return what `locate` finds, as a dict."""
    cdef Address address
    locate(&address, array, program)
    return address


cdef int link(Code* code, instruction, program, Py_ssize_t rows, Py_ssize_t tile,
              list owner) except -1:
    """Fill in zeroed `code` for a tile of `rows` rows, where a full one has `tile`."""
    cdef tuple operands = instruction.operands
    cdef Block* block = &code.block
    cdef Nest nest
    cdef double work
    cdef int k
    block.operands = nest.operands = len(operands)
    block.results = instruction.results
    for k, array in enumerate(operands):
        locate(&code.address[k], array, program)
        block.itemsize[k], block.kind[k] = array.dtype.itemsize, ord(array.dtype.kind)
        if array.core:
            block.core_extent, block.core_stride[k] = array.core

    nest.depth = 0
    work = max(block.core_extent, 1) if instruction.form is Form.ACCUMULATE else 1
    for i, extent in enumerate(operands[0].shape):
        extent = extent // tile * rows if i == instruction.row else extent
        if extent > 1:
            work *= extent
            memset(&nest.loops[nest.depth], 0, sizeof(Loop))
            nest.loops[nest.depth].extent = extent
            for k in range(nest.operands):
                nest.loops[nest.depth].stride[k] = operands[k].strides[i]
            nest.depth += 1

    choice = library.choose(instruction)
    code.kernel = <Kernel><size_t>choice.kernel
    block.loop, block.loop_data = <UfuncLoop><size_t>choice.loop, <void*><size_t>choice.loop_data
    if choice.links:
        owner.append(choice.links)
        block.loop_data = PyByteArray_AS_STRING(choice.links)
    code.keeps = instruction.keeps
    code.work = <Py_ssize_t>min(work * len(instruction.statements) + 20, 1e9)
    if instruction.form is Form.CONTRACT:
        arrange_product(code, &nest)
        if is_small_product(block, choice.lanes):
            code.kernel = <Kernel><size_t>choice.short_kernel
    else:
        arrange(block, &nest, instruction.form in (Form.REDUCE, Form.SCATTER))
        if choice.links and is_faster_flat(block, len(instruction.statements), choice.lanes):
            flatten(code)
        elif choice.repeating is not None:
            stage(code, choice.repeating)
        if block.extent[0] == 1 and block.extent[1] <= 2 * choice.lanes and not block.wrapped:
            code.kernel = <Kernel><size_t>choice.short_kernel

    code.depth = nest.depth
    if nest.depth:
        code.outer = <Loop*>zeroed(owner, nest.depth, sizeof(Loop))
        memcpy(code.outer, nest.loops, nest.depth * sizeof(Loop))
    return 0


cdef void order_loops(Nest* nest, int major, int minor) noexcept:
    """Sort the loops by two operands' strides, then merge those that every operand runs across."""
    cdef Loop* loops = nest.loops
    cdef int i, j, k
    for i in range(1, nest.depth):
        j = i
        while j and is_outside(&loops[j], &loops[j - 1], major, minor):
            loops[j], loops[j - 1] = loops[j - 1], loops[j]
            j -= 1
    for i in reversed(range(1, nest.depth)):
        for k in range(nest.operands):
            if loops[i - 1].stride[k] != loops[i].extent * loops[i].stride[k]:
                break
        else:
            loops[i].extent *= loops[i - 1].extent
            take(nest, i - 1)


cdef bint is_outside(Loop* a, Loop* b, int major, int minor) noexcept:
    cdef int k = major if labs(a.stride[major]) != labs(b.stride[major]) else minor
    return labs(a.stride[k]) > labs(b.stride[k])


cdef Loop take(Nest* nest, int i) noexcept:
    """Remove a loop and return it. For -1, return a loop of one step."""
    cdef Loop loop
    memset(&loop, 0, sizeof(Loop))
    loop.extent = 1
    if i >= 0:
        loop = nest.loops[i]
        nest.depth -= 1
        for i in range(i, nest.depth):
            nest.loops[i] = nest.loops[i + 1]
    return loop


cdef void give(Block* block, int position, Loop loop) noexcept:
    cdef int k
    block.extent[position] = loop.extent
    for k in range(block.operands):
        block.stride[k][position] = loop.stride[k]


cdef void arrange(Block* block, Nest* nest, bint reduces) noexcept:
    """Give the kernel the loop that is densest in memory, and the best one to pair with it."""
    cdef int i, k, second
    order_loops(nest, reduces, 1 - reduces)
    cdef Loop inner = take(nest, nest.depth - 1)
    if inner.extent == 1:
        for k in range(nest.operands):
            inner.stride[k] = block.itemsize[k]
    second = nest.depth - 1
    for i in reversed(range(nest.depth)):
        if nest.loops[second].extent < 8 and nest.loops[i].extent > nest.loops[second].extent:
            second = i  # too little to repay a call
    for i in range(nest.depth):
        if reduces and inner.stride[0] and not nest.loops[i].stride[0]:
            second = i  # whole rows are added up
        for k in range(1, nest.operands):
            if not reduces and inner.stride[k] and nest.loops[i].stride[k] == block.itemsize[k]:
                second = i  # a transposed operand is read in squares
    give(block, 0, take(nest, second))
    give(block, 1, inner)


cdef void stage(Code* code, int repeating) except *:
    """Wrap a kernel that needs dense operands, if it would not get them.

    It can take up to `repeating` inputs that repeat one value.
    """
    cdef Block* block = &code.block
    cdef bint any_staged = False, repeats
    cdef int k
    for k in range(block.operands):
        repeats = k >= block.results and block.stride[k][1] == 0 and repeating > 0
        repeating -= repeats
        block.staged[k] = block.stride[k][1] != block.itemsize[k] and not repeats
        any_staged |= block.staged[k]
    if any_staged:
        block.wrapped, code.kernel = code.kernel, <Kernel><size_t>library.STAGED


cdef inline bint has_gaps(Block* block, int k) noexcept:
    cdef Py_ssize_t* stride = block.stride[k]
    cdef bint is_dense = stride[1] == block.itemsize[k] and stride[0] == stride[1] * block.extent[1]
    return not (is_dense or stride[0] == stride[1] == 0)


cdef bint is_faster_flat(Block* block, int members, double lanes) noexcept:
    """Say whether a chain should have its short rows packed end to end. Costs are in cycles."""
    cdef double rows = block.extent[0], vectors = block.extent[1] / lanes, moving = 0, repeated = 0
    cdef int k
    for k in range(block.operands):
        if has_gaps(block, k):
            moving += block.stride[k][0] != 0
            repeated += block.stride[k][0] == 0
    cdef double by_rows = rows * (2 * block.operands + 7 * members * ceil(vectors / 4))
    cdef double packing = (2 + ceil(vectors)) * (moving * rows + repeated * min(rows, 64 / vectors))
    cdef double flat = 60 + 30 * (moving + repeated) + packing + rows * vectors * members * 0.6
    return vectors < 8 and flat < by_rows


cdef void flatten(Code* code) except *:
    cdef int k
    for k in range(code.block.operands):
        code.block.staged[k] = has_gaps(&code.block, k)
    code.block.is_flat = True
    code.block.wrapped, code.kernel = code.kernel, <Kernel><size_t>library.STAGED


cdef int longest(Nest* nest, int moving, int still) noexcept:
    """Find the longest loop that one operand stands still along, and another moves along."""
    cdef int i, best = -1
    for i in range(nest.depth):
        if not nest.loops[i].stride[still] and (moving < 0 or nest.loops[i].stride[moving]):
            if best < 0 or nest.loops[i].extent > nest.loops[best].extent:
                best = i
    return best


cdef bint is_small_product(Block* block, Py_ssize_t lanes) noexcept:
    cdef Py_ssize_t n = block.extent[1], size = block.itemsize[0]
    cdef bint is_dense = block.stride[2][1] == size and block.stride[3][1] in (0, size)
    return n <= lanes and block.extent[2] <= 16 and (is_dense or n == 1 and block.extent[2] < 4)


cdef void arrange_product(Code* code, Nest* nest) noexcept:
    """Find m, n and k, so that the result is dense along n, swapping the factors if need be."""
    cdef Block* block = &code.block
    cdef Loop* loops = nest.loops
    cdef int i, n = -1
    order_loops(nest, 0, 1)
    for i in range(nest.depth):
        if loops[i].stride[0] == block.itemsize[0] and not (
                loops[i].stride[1] and loops[i].stride[2]):
            n = i
    if (n >= 0 and loops[n].stride[1]) or (n < 0 and longest(nest, 0, 2) < 0):
        code.address[1], code.address[2] = code.address[2], code.address[1]
        for i in range(nest.depth):
            loops[i].stride[1], loops[i].stride[2] = loops[i].stride[2], loops[i].stride[1]
    give(block, 1, take(nest, n))
    give(block, 0, take(nest, longest(nest, 0, 2)))
    give(block, 2, take(nest, longest(nest, -1, 0)))
    if min(block.extent[0], block.extent[1], block.extent[2]) < BLAS_EXTENT:
        block.loop = NULL
