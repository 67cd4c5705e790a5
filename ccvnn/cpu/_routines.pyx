"""Turn a program's steps into a tree of routines, which are arrays of codes."""

from ccvnn.cpu._link cimport FIRST_ARGUMENT, link, locate, zeroed
from ccvnn.cpu._matrices cimport describe_call

from ccvnn.compiler.program import (
    Branch, Form, Generated, Instruction, Region, Repeat, Space, count_uses,
)
from ccvnn.cpu.native import engine

cdef Py_ssize_t CONTROL_WORK = 100


cdef class Linker:
    """Owns a program's routines, and remembers the step or instruction behind each code."""

    def __init__(self, program):
        cdef Py_ssize_t i, first = len(spliced(program.steps[:program.commit]))
        self.program, self.memory, self.origins, self.generated = program, [], [], []
        self.link_all(&self.main, program.steps, 1, 1)
        for i in range(first, self.main.count):
            never_interrupt(&self.main.codes[i])
        if self.generated:
            compiled = engine.Compiled([function for _, function in self.generated])
            self.memory.append(compiled)
            for (control, _), address in zip(self.generated, compiled.addresses):
                (<Control*><size_t>control).entry = <MachineCode><size_t>address
            self.generated = self.uses = None

    cdef int link_all(self, Routine* routine, list items, Py_ssize_t rows,
                      Py_ssize_t tile) except -1:
        """Link for a tile of `rows` rows, where a full one has `tile`."""
        cdef Code* code
        cdef Py_ssize_t i
        items = spliced(items)
        routine.count = len(items)
        routine.codes = <Code*>zeroed(self.memory, len(items), sizeof(Code))
        for i, item in enumerate(items):
            code = &routine.codes[i]
            code.number = len(self.origins)
            self.origins.append(item)
            if type(item) is Instruction:
                link(code, item, self.program, rows, tile, self.memory)
                self.uses_blas |= item.form is Form.CONTRACT and code.block.loop != NULL
            else:
                self.link_step(code, item, rows, tile)
        return 0

    cdef int link_step(self, Code* code, step, Py_ssize_t rows, Py_ssize_t tile) except -1:
        cdef Control* control = <Control*>zeroed(self.memory, 1, sizeof(Control))
        cdef Py_ssize_t i, count = len(step.bodies) if type(step) is Branch else 2
        code.control, code.work = control, CONTROL_WORK
        control.routines = <Routine*>zeroed(self.memory, count, sizeof(Routine))
        if type(step) is Region:
            control.kind, control.repeats, control.parts = TILES, step.repeats, step.parts
            control.rows, control.tile = step.rows, step.tile
            control.count = (control.rows + control.tile - 1) // control.tile
            self.link_all(&control.routines[0], step.instructions, step.tile, step.tile)
            if step.rows % step.tile:
                self.link_all(&control.routines[1], step.instructions, step.rows % step.tile,
                              step.tile)
        elif type(step) is Repeat:
            self.link_loop(control, step)
            self.link_all(&control.routines[0], step.body, rows, tile)
            self.link_all(&control.routines[1], step.test, rows, tile)
        elif type(step) is Branch:
            control.kind, control.count = BRANCH, count
            locate(&control.flag, step.chosen, self.program)
            control.flag_bytes = step.chosen.dtype.itemsize
            for i in range(count):
                self.link_all(&control.routines[i], step.bodies[i], rows, tile)
        elif type(step) is Generated:
            self.link_generated(code, step, rows, tile)
        else:
            control.kind = HOST
            control.small = <SmallCall*>zeroed(self.memory, 1, sizeof(SmallCall))
            if not describe_call(control.small, step, self.program):
                control.small = NULL
        return 0

    cdef int link_generated(self, Code* code, step, Py_ssize_t rows, Py_ssize_t tile) except -1:
        from ccvnn.cpu.native.writer import Writer  # which most programs never need

        cdef Control* control = <Control*>code.control
        self.uses = self.uses or count_uses(self.program.steps)
        written = Writer(step, self.program, self.uses, rows, tile)
        control.kind, control.rows, code.work = GENERATED, rows, min(written.work, 10**9)
        self.generated.append((<size_t>control, written.function))
        return self.link_all(&control.routines[0], written.calls, rows, tile)

    cdef int link_loop(self, Control* control, loop) except -1:
        cdef Cursor* linked
        cdef int i
        control.kind, control.reverse = REPEAT, loop.reverse
        control.count = -1 if loop.length is None else loop.length
        if loop.flag is not None:
            control.has_flag = True
            locate(&control.flag, loop.flag, self.program)
        moving = [cursor for cursor in loop.cursors if cursor.stride]
        control.cursor_count, control.moving = len(loop.cursors), len(moving)
        control.cursors = <Cursor*>zeroed(self.memory, len(loop.cursors), sizeof(Cursor))
        for i, cursor in enumerate(moving + [x for x in loop.cursors if not x.stride]):
            linked = &control.cursors[i]
            linked.base, linked.stack = FIRST_ARGUMENT + cursor.buffer.place, -1
            linked.stride, linked.is_written = cursor.stride, cursor.is_written
            if cursor.start.buffer.space is Space.STACK:
                linked.stack = cursor.start.buffer.place
            else:
                locate(&linked.start, cursor.start, self.program)
        control.swap_count = len(loop.swaps)
        control.swaps = <int*>zeroed(self.memory, 2 * len(loop.swaps), sizeof(int))
        for i, buffer in enumerate([buffer for pair in loop.swaps for buffer in pair]):
            control.swaps[i] = FIRST_ARGUMENT + buffer.place
        return 0


cdef list spliced(list items):
    """Put the instructions of each region of one tile in its place."""
    cdef list result = []
    for item in items:
        if type(item) is Region and item.is_untiled:
            result += item.instructions
        else:
            result.append(item)
    return result


cdef void never_interrupt(Code* code) noexcept:
    cdef Control* control = <Control*>code.control
    cdef Py_ssize_t i
    cdef int k
    code.work = 0
    for k in range(2 if control else 0):
        for i in range(control.routines[k].count):
            never_interrupt(&control.routines[k].codes[i])
