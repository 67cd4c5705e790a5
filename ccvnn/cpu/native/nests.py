"""Writing one instruction: unrolled on registers, or as a nest of loops over memory."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Sequence

from ccvnn import primitives as p
from ccvnn.compiler.program import Array, Form, Instruction, Keeps
from ccvnn.cpu.native.ir import Function, Lane, Value, full_like, integer
from ccvnn.cpu.native.registers import Piece, Registers, load, store
from ccvnn.cpu.native.spellings import Spelling, spelling
from ccvnn.cpu.native.ways import Loop, Style, lanes_of, nest_of, pieces_of, spellings_of

ROWS = Value("%rows", "i64")  # in the tile that is running

# Writes the code that stops the program with a fault, if a condition holds.
Check = Callable[[Value, Value], None]


class Nest:
    """The code for one instruction."""

    def __init__(
        self, f: Function, registers: Registers, instruction: Instruction, style: Style
    ) -> None:
        self._f, self._registers, self._instruction, self._style = f, registers, instruction, style
        self._spellings: list[Spelling] = [each for each in spellings_of(instruction) if each]

    def unroll(self, check: Check) -> None:
        """Write the work of every point, one after another."""
        instruction, points = self._instruction, list(pieces_of(self._instruction, self._style))
        if instruction.op is p.ensure:
            self._ensure(points, check)
        elif instruction.form in (Form.MAP, Form.START):
            self._map(points)
        elif instruction.form is Form.REDUCE:
            self._reduce(points)
        elif instruction.form is Form.CONTRACT:
            self._contract(points)
        elif instruction.form is Form.GATHER:
            self._gather(points, check)
        elif instruction.form is Form.SCATTER:
            self._scatter(points, check)
        else:
            self._accumulate(points)

    def _results(self, inputs: Sequence[Value]) -> list[Value]:
        """Run a map's statements on one value of each input."""
        instruction = self._instruction
        values = dict(enumerate(inputs, instruction.results))
        for statement, spelled in zip(instruction.statements, self._spellings, strict=True):
            values[statement.result] = spelled(self._f, *[values[i] for i in statement.inputs])
        return [values[i] for i in range(instruction.results)]

    def _map(self, points: list[list[Piece]]) -> None:
        registers, count = self._registers, self._instruction.results
        for pieces in points:
            results = self._results(list(map(registers.read, pieces[count:])))
            for piece, value in zip(pieces, results, strict=False):
                registers.write(piece, value)

    def _ensure(self, points: list[list[Piece]], check: Check) -> None:
        flags = [self._registers.read(ok) for _, ok in points]
        holds = self._fold_lanes(lambda f, a, b: f.binary("and", a, b), flags)
        check(self._f.binary("xor", holds, full_like(holds, 1)), integer(1))
        for (out, _), flag in zip(points, flags, strict=True):
            self._registers.write(out, full_like(flag, 1))

    def _fold(self, combine: Spelling, terms: Sequence[Value]) -> Value:
        """Combine values of one width, pairwise."""
        if len(terms) == 1:
            return terms[0]
        halves = terms[: len(terms) // 2], terms[len(terms) // 2 :]
        return combine(self._f, *[self._fold(combine, half) for half in halves])

    def _fold_lanes(self, combine: Spelling, terms: Sequence[Value]) -> Value:
        """Combine all the lanes of some values into a scalar."""
        f, by_width = self._f, defaultdict(list)
        for term in terms:
            by_width[term.width].append(term)
        while (width := max(by_width)) > 1:
            x, half = self._fold(combine, by_width.pop(width)), width // 2
            if x.element == "i1":  # "and" and "or" give the same on these two as on the lanes
                bits = f.compute(f"bitcast {x} to i{width}", f"i{width}")
                by_width[1].append(f.compare("icmp ne", bits, full_like(bits, 0)))
                by_width[1].append(f.compare("icmp eq", bits, full_like(bits, -1)))
                continue
            for start in (0, half):
                by_width[half].append(f.join([Lane(x, start + i) for i in range(half)]))
            if width % 2:
                by_width[1].append(f.join([Lane(x, width - 1)]))
        return self._fold(combine, by_width[1])

    def _reduce(self, points: list[list[Piece]]) -> None:
        f, registers, (combine,) = self._f, self._registers, self._spellings
        result, x = self._instruction.operands
        widen = spelling(p.cast, result.dtype, x.dtype)
        assert widen
        for out, group in _by_result(points).items():
            terms = [widen(f, registers.read(term)) for _, term in group]
            total = (self._fold if out.width > 1 else self._fold_lanes)(combine, terms)
            registers.write(out, combine(f, registers.read(out), total))

    def _contract(self, points: list[list[Piece]]) -> None:
        f, read = self._f, self._registers.read
        for out, group in _by_result(points).items():
            sums: dict[int, Value] = {}  # by their widths
            for _, a, b, *_ in group:
                if a.width in sums:
                    sums[a.width] = f.intrinsic("fmuladd", read(a), read(b), sums[a.width])
                else:  # from 0, as the kernels do, so that no sum is -0
                    x = read(a)
                    sums[a.width] = f.intrinsic("fmuladd", x, read(b), full_like(x, 0))
            total = sums[out.width] if out.width > 1 else self._fold_lanes(_add, [*sums.values()])
            if self._instruction.keeps is Keeps.ALWAYS:
                total = _add(f, total, read(out))
            elif addends := group[0][3:]:
                total = _add(f, total, read(addends[0]._replace(width=out.width)))
            self._registers.write(out, total)

    def _indexed(self, table: Array, piece: Piece, indices: Piece, check: Check) -> Value:
        """Return the address of a piece of a table, at an index along its core axis."""
        assert table.core
        f, (length, stride) = self._f, table.core
        index = self._registers.read(indices._replace(width=1, stride=0))
        is_negative = f.compare("icmp slt", index, integer(0))
        place = f.select(is_negative, f.binary("add", index, integer(length)), index)
        check(f.compare("icmp uge", place, integer(length)), index)
        return f.moved(self._registers.address(piece), place, stride)

    def _gather(self, points: list[list[Piece]], check: Check) -> None:
        table = self._instruction.operands[1]
        self._registers.save([table.buffer])
        for out, x, indices in points:
            address = self._indexed(table, x, indices, check)
            self._registers.write(out, load(self._f, address, x.dtype, x.stride, x.width))

    def _scatter(self, points: list[list[Piece]], check: Check) -> None:
        f, table, (combine,) = self._f, self._instruction.operands[0], self._spellings
        self._registers.release([table.buffer])
        for out, x, indices in points:
            address, value = self._indexed(table, out, indices, check), self._registers.read(x)
            if self._instruction.op is not p.copy:
                value = combine(f, load(f, address, out.dtype, out.stride, out.width), value)
            store(f, value, address, out.dtype, out.stride)

    def _accumulate(self, points: list[list[Piece]]) -> None:
        (result, source), (combine,) = self._instruction.operands, self._spellings
        assert result.core
        assert source.core
        for out, x in points:
            total = None
            for i in range(result.core[0]):
                term = self._registers.read(x._replace(offset=x.offset + i * source.core[1]))
                total = term if total is None else combine(self._f, total, term)
                self._registers.write(out._replace(offset=out.offset + i * result.core[1]), total)

    def loop(self, tile: int) -> None:
        """Write a map as loops. The innermost takes whole vectors, and then what is left."""
        f, registers, operands = self._f, self._registers, self._instruction.operands
        *outer, inner = nest_of(self._instruction, self._style)
        lanes, count = lanes_of(self._instruction, self._style), self._instruction.results
        scalars = {
            k: registers.read(Piece.of(x))
            for k, x in enumerate(operands)
            if not any(loop.strides[k] for loop in (*outer, inner))
        }
        registers.save(x.buffer for k, x in enumerate(operands) if k not in scalars)
        registers.release([x.buffer for x in operands[:count]])
        # With their offsets added last, the views of one buffer share a register.
        starts = [registers.address(x._replace(offset=0)) for x in operands]

        def extent(loop: Loop) -> Value:
            if loop.is_rows:
                return f.binary("mul", ROWS, integer(loop.extent // tile))
            return integer(loop.extent)

        def body(at: Value | int, width: int) -> None:
            moved = zip(_moved(f, starts, at, inner), operands, strict=True)
            addresses = [f.moved(address, x.offset) for address, x in moved]
            inputs = [
                f.join([Lane(scalars[k], 0)] * width)
                if k in scalars
                else load(f, addresses[k], x.dtype, inner.strides[k], width)
                for k, x in enumerate(operands[count:], count)
            ]
            for k, value in enumerate(self._results(inputs)):
                store(f, value, addresses[k], operands[k].dtype, inner.strides[k])

        with contextlib.ExitStack() as loops:
            for loop in outer:
                i = loops.enter_context(f.counting(integer(0), extent(loop)))
                starts = _moved(f, starts, i, loop)
            for k, x in enumerate(operands):
                if k not in scalars and not inner.strides[k]:
                    scalars[k] = load(f, f.moved(starts[k], x.offset), x.dtype, 0, 1)
            whole = f.binary("and", extent(inner), integer(-lanes))
            with f.counting(integer(0), whole, lanes) as i:
                body(i, lanes)
            if inner.is_rows:
                with f.counting(whole, extent(inner)) as i:
                    body(i, 1)
            elif rest := inner.extent % lanes:
                body(inner.extent - rest, rest)


def _add(f: Function, a: Value, b: Value) -> Value:
    return f.binary("fadd", a, b)


def _moved(f: Function, starts: Sequence[Value], count: Value | int, loop: Loop) -> list[Value]:
    return [f.moved(x, count, stride) for x, stride in zip(starts, loop.strides, strict=True)]


def _by_result(points: list[list[Piece]]) -> dict[Piece, list[list[Piece]]]:
    """Group points by the piece that they add to, which is a scalar if the lanes are summed."""
    groups = defaultdict(list)
    for pieces in points:
        out = pieces[0]
        groups[out if out.stride else out._replace(width=1)].append(pieces)
    return groups
