"""Writing a `Generated` step as one function: its loops, its branches and its calls.

The function returns whether the program has stopped, as the interpreter's do. It hands back to the
interpreter whatever it does not do itself: large work, faults, stacks and the look for Ctrl-C.
"""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ccvnn.compiler.in_place.accesses import operands_of
from ccvnn.compiler.program import (
    Branch,
    Buffer,
    Form,
    Generated,
    HostCall,
    Instruction,
    Item,
    Program,
    Repeat,
    Space,
    arrays_of,
    count_uses,
    inner,
    walk,
)
from ccvnn.cpu._interpreter import STOPPED, callbacks, work_between_clocks
from ccvnn.cpu.native import matrices
from ccvnn.cpu.native.ir import Function, Value, integer
from ccvnn.cpu.native.nests import ROWS, Nest
from ccvnn.cpu.native.registers import BASES, POSITION, Junction, Piece, Registers
from ccvnn.cpu.native.ways import Way, count_pieces, is_inline, way_of, written_into, written_pieces

PLACE = Value("%place", "ptr")  # the interpreter's state in this thread
CALLS = Value("%calls", "ptr")  # the linked form of `Writer.calls`


class Effects(NamedTuple):
    """What a loop or a branch does to the buffers that are also used outside it."""

    pieces: list[Piece]  # written, and able to stay in registers
    changed: list[Buffer]  # in memory
    read: list[Buffer]  # from memory


class Writer:
    """Writes the function for a step, in a tile of `rows` rows where a full one has `tile`.

    `uses` counts the uses of each buffer in the whole program.
    """

    def __init__(
        self,
        step: Generated,
        program: Program,
        uses: Counter[Buffer],
        rows: int,
        tile: int,
    ) -> None:
        self.function = self._f = f = Function([PLACE, CALLS, BASES, POSITION, ROWS])
        self.calls: list[Item] = []  # what the interpreter must link for it
        self._style, self._uses, self._rows, self._tile = step.style, uses, rows, tile
        self._ways: dict[int, Way] = {}
        self._stepping: set[Buffer] = set()  # the cursors of the loop that is being written
        changing = {buffer for item in walk(step.items) for buffer in _changed_by(item)}
        self._registers = Registers(f, program, changing)
        (self._stopped,) = f.labels(1)
        self._budget = f.variable("i64")  # of work, until the next look for Ctrl-C
        f.store(integer(work_between_clocks), self._budget)

        self._write(step.items)
        self._registers.save(self._shared(step))
        f.do("ret i32 0")
        f.begin(self._stopped)
        f.do("ret i32 1")
        self.work = self._work(step.items)

    def _way(self, instruction: Instruction) -> Way:
        if id(instruction) not in self._ways:
            self._ways[id(instruction)] = way_of(instruction, self._style)
        return self._ways[id(instruction)]

    def _fitted(self, instruction: Instruction) -> Instruction:
        """Return an instruction as it is in this tile."""
        operands = instruction.operands
        if not self._style.is_tiled:
            operands = tuple([x._replace(step=0, by_part=False) for x in operands])
        elif instruction.row is not None and not self._style.rows_vary:
            shape = list(instruction.extents)
            shape[instruction.row] = shape[instruction.row] // self._tile * self._rows
            operands = tuple([x._replace(shape=tuple(shape)) for x in operands])
        return instruction._replace(operands=operands)

    def _write(self, items: Iterable[Item]) -> None:
        for item in items:
            if isinstance(item, Instruction):
                self._instruction(item)
            elif isinstance(item, Repeat):
                self._repeat(item)
            elif isinstance(item, Branch):
                self._branch(item)
            elif is_inline(item):
                self._write(inner(item))
            elif isinstance(item, HostCall) and matrices.is_tiny(item):
                self._eliminate(item)
            else:
                self._call(item)

    def _instruction(self, instruction: Instruction) -> None:
        way = self._way(instruction)
        if way is Way.CALLED:
            self._call(instruction)
            return
        self._f.limit_block()
        nest = Nest(self._f, self._registers, self._fitted(instruction), self._style)
        if way is Way.LOOPED:
            nest.loop(self._tile)
        else:
            nest.unroll(functools.partial(self._check, instruction))
            self._registers.save(self._stepping.intersection(_changed_by(instruction)))

    # Going back to the interpreter

    def _callback(self, name: str, item: Item, *arguments: Value) -> Value:
        """Have the interpreter do something for a step or an instruction."""
        if not self.calls or self.calls[-1] is not item:
            self.calls.append(item)
        number = integer(len(self.calls) - 1)
        return self._f.call(callbacks[name], PLACE, CALLS, number, *arguments)

    def _unless_stopped(self, result: Value) -> Value:
        f, (going,) = self._f, self._f.labels(1)
        has_stopped = f.compare("icmp eq", result, integer(STOPPED))
        f.branch(has_stopped, self._stopped, going, is_rare=True)
        f.begin(going)
        return result

    def _call(self, item: Item) -> None:
        registers = self._registers
        buffers = _buffers_in(item)
        registers.save(buffers)
        registers.release([buffer for each in walk([item]) for buffer in _changed_by(each)])
        self._publish(buffers)
        self._unless_stopped(self._callback("run", item))

    def _publish(self, buffers: Iterable[Buffer]) -> None:
        """Tell the interpreter where the cursors among some buffers have got to."""
        f, registers = self._f, self._registers
        for buffer in buffers:
            if buffer in registers.cursors:
                f.store(f.load(registers.cursors[buffer], "ptr"), registers.base_of(buffer))

    def _check(self, instruction: Instruction, fails: Value, fault: Value) -> None:
        f, (failing, going) = self._f, self._f.labels(2)
        f.branch(fails, failing, going, is_rare=True)
        f.begin(failing)
        self._callback("fail", instruction, fault)
        f.jump(self._stopped)
        f.begin(going)

    def _eliminate(self, call: HostCall) -> None:
        f, registers = self._f, self._registers
        is_trusted, values = matrices.eliminate(f, registers, call)
        pieces = [piece for result in call.results for piece in matrices.elements(result)]
        junction, (doubtful, trusted) = Junction(f, registers, pieces), f.labels(2)
        is_doubtful = f.binary("xor", is_trusted, Value("true", "i1"))
        f.branch(is_doubtful, doubtful, trusted, is_rare=True)
        with registers.scope():
            f.begin(trusted)
            for piece, value in zip(pieces, values, strict=True):
                registers.write(piece, value)
            junction.arrive()
        with registers.scope():
            f.begin(doubtful)
            self._call(call)
            junction.arrive()
        junction.go_on()

    # Control flow

    def _shared(self, item: Item) -> dict[Buffer, None]:
        """Return the buffers of a step that are also used outside it."""
        private = (Space.ARENA, Space.SCRATCH)
        return {
            buffer: None
            for buffer, count in count_uses([item]).items()
            if count < self._uses[buffer] or buffer.space not in private
        }

    def _effects(self, step: Branch | Repeat) -> Effects:
        pieces: list[Piece] = []
        changed: list[Buffer] = []
        read: list[Buffer] = []
        for item in written_into(step):
            if isinstance(item, HostCall) and matrices.is_tiny(item):
                pieces += [piece for result in item.results for piece in matrices.elements(result)]
            elif isinstance(item, Repeat):
                changed += _changed_by(item)
                read += [cursor.start.buffer for cursor in item.cursors]
            elif isinstance(item, Instruction) and self._way(item) is Way.UNROLLED:
                if item.form is Form.SCATTER:
                    changed += _changed_by(item)
                else:
                    pieces += written_pieces(self._fitted(item), self._style)
                if item.form is Form.GATHER:
                    read.append(item.operands[1].buffer)
            elif not is_inline(item):
                changed += [buffer for each in walk([item]) for buffer in _changed_by(each)]
                read += _buffers_in(item)
        shared, in_memory = self._shared(step), dict.fromkeys(changed)
        return Effects(
            [x for x in pieces if x.buffer in shared and x.buffer not in in_memory and not x.moves],
            [buffer for buffer in in_memory if buffer in shared],
            read,
        )

    def _enter(self, step: Branch | Repeat) -> tuple[Junction, list[Buffer]]:
        """Return where a step's paths meet, and the buffers that each must leave in memory."""
        effects = self._effects(step)
        self._registers.save(effects.read)
        self._registers.release(effects.changed)
        return Junction(self._f, self._registers, effects.pieces), effects.changed

    def _branch(self, branch: Branch) -> None:
        f, registers = self._f, self._registers
        chosen, labels = registers.read(Piece.of(branch.chosen)), f.labels(len(branch.bodies))
        junction, in_memory = self._enter(branch)
        if chosen.element == "i1":
            f.branch(chosen, labels[min(1, len(labels) - 1)], labels[0])
        else:
            cases = " ".join(f"i64 {i}, label %{x}" for i, x in enumerate(labels[:-1]))
            chosen = f.intrinsic("smax", chosen, integer(0))
            f.do(f"switch {chosen}, label %{labels[-1]} [{cases}]")
        stepping, self._stepping = self._stepping, set()
        for label, body in zip(labels, branch.bodies, strict=True):
            with registers.scope():
                f.begin(label)
                self._write(body)
                registers.save(in_memory)
                junction.arrive()
        self._stepping = stepping
        junction.go_on()

    def _repeat(self, loop: Repeat) -> None:
        f, registers = self._f, self._registers
        junction, in_memory = self._enter(loop)
        stacks = [x for x in loop.cursors if x.start.buffer.space is Space.STACK]
        # The interpreter looks after the stacks, and needs to know nothing else of the loop.
        outline = dataclasses.replace(loop, cursors=stacks, body=[], test=[], swaps=[], flag=None)
        step, room = f.variable("i64"), f.variable("i64")
        f.store(integer(0), step)
        f.store(integer(1), room)
        count = self._place_cursors(loop, outline)
        junction.arrive()

        junction.go_on()
        (body, done), now = f.labels(2), f.load(step, "i64")
        stepping, self._stepping = self._stepping, {cursor.buffer for cursor in loop.cursors}
        if loop.flag is None:
            f.branch(f.compare("icmp ne", now, count), body, done)
        else:
            self._write(loop.test)
            f.branch(registers.read(Piece.of(loop.flag)), body, done)
        with registers.scope():
            f.begin(body)
            if loop.flag is not None and stacks:
                with f.rarely(f.compare("icmp eq", now, f.load(room, "i64"))):
                    f.store(self._unless_stopped(self._callback("grow", outline, now)), room)
                    self._fetch(cursor.buffer for cursor in stacks)
            self._write(loop.body)
            registers.save(in_memory)
            self._move_cursors(loop)
            f.store(f.binary("add", now, integer(1)), step)
            self._poll(loop)
            junction.arrive()
        f.begin(done)
        self._stepping = stepping
        if stacks:
            self._callback("close", outline, now)
        self._publish(buffer for pair in loop.swaps for buffer in pair)

    def _place_cursors(self, loop: Repeat, outline: Repeat) -> Value:
        """Put a loop's cursors at its first step, and return how many steps there are."""
        f, registers = self._f, self._registers
        count = integer(-1 if loop.length is None else loop.length)
        for cursor in loop.cursors:
            registers.cursors[cursor.buffer] = f.variable("ptr")
            if cursor.start.buffer.space is not Space.STACK:
                first = max(0, (loop.length or 0) - 1) if loop.reverse else 0
                start = f.moved(registers.address(cursor.start), first, cursor.stride)
                f.store(start, registers.cursors[cursor.buffer])
        if outline.cursors:
            count = self._unless_stopped(self._callback("open", outline))
            self._fetch(cursor.buffer for cursor in outline.cursors)
        return count

    def _fetch(self, cursors: Iterable[Buffer]) -> None:
        """Take some cursors' addresses from the interpreter."""
        f, registers = self._f, self._registers
        for buffer in cursors:
            f.store(f.load(registers.base_of(buffer), "ptr"), registers.cursors[buffer])

    def _move_cursors(self, loop: Repeat) -> None:
        f, variables = self._f, self._registers.cursors
        self._registers.save(cursor.buffer for cursor in loop.cursors)
        for cursor in loop.cursors:
            address = f.load(variables[cursor.buffer], "ptr")
            address = f.moved(address, -1 if loop.reverse else 1, cursor.stride)
            f.store(address, variables[cursor.buffer])
        for a, b in loop.swaps:
            first, second = f.load(variables[a], "ptr"), f.load(variables[b], "ptr")
            f.store(second, variables[a])
            f.store(first, variables[b])

    def _poll(self, loop: Repeat) -> None:
        """Count a step's work, and look for Ctrl-C now and then, unless the whole loop is brief."""
        f, work = self._f, self._work([*loop.test, *loop.body])
        if _is_brief(loop, work):
            return
        left = f.binary("sub", f.load(self._budget, "i64"), integer(work))
        f.store(left, self._budget)
        with f.rarely(f.compare("icmp slt", left, integer(0))):
            self._unless_stopped(f.call(callbacks["poll"], PLACE))
            f.store(integer(work_between_clocks), self._budget)

    def _work(self, items: Sequence[Item]) -> int:
        """Return roughly the operations in some steps that nothing else counts."""
        total = 1
        for item in items:
            if isinstance(item, Instruction) and self._way(item) is not Way.CALLED:
                total += count_pieces(item, self._style) * len(item.statements)
            elif is_inline(item):
                work = self._work(list(inner(item)))
                if isinstance(item, Repeat) and _is_brief(item, work):
                    work *= item.length or 0
                total += work
        return total


def _is_brief(loop: Repeat, work: int) -> bool:
    return loop.length is not None and loop.length * work < work_between_clocks


def _buffers_in(item: Item) -> dict[Buffer, None]:
    return {x.buffer: None for each in walk([item]) for x in arrays_of(each)}


def _changed_by(item: Item) -> list[Buffer]:
    """Return the buffers that a step itself writes or moves, leaving out what is within it."""
    arrays, written = operands_of(item)
    cursors = item.cursors if isinstance(item, Repeat) else []
    return [x.buffer for x in arrays[:written]] + [cursor.buffer for cursor in cursors]
