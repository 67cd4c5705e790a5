"""Writing one function in LLVM's textual IR.

llvmlite has a builder of its own, which takes longer than LLVM then needs to compile the result.
Nothing of the user's reaches this text but numbers.
"""

import contextlib
import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

LONGEST_BLOCK = 150  # instructions; LLVM's time grows faster than a block's length


class Value(NamedTuple):
    """A scalar, or a vector of `width` lanes."""

    name: str
    element: str
    width: int = 1

    @property
    def type(self) -> str:
        return type_of(self.element, self.width)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


class Lane(NamedTuple):
    """One element of a value."""

    value: Value
    number: int


def type_of(element: str, width: int) -> str:
    """Return the type of so many elements."""
    return element if width == 1 else f"<{width} x {element}>"


def element_of(dtype: np.dtype[Any]) -> str:
    """Return the type that an element has in a register."""
    return {"d": "double", "f": "float", "?": "i1"}.get(dtype.char) or f"i{8 * dtype.itemsize}"


def literal(element: str, numbers: Sequence[float]) -> Value:
    """Return a constant with a lane for each number."""
    if element in ("double", "float"):  # both are written as the bits of a double
        names = [f"0x{struct.pack('>d', x).hex()}" for x in numbers]
    else:
        names = [str(int(x)) for x in numbers]
    if len(names) == 1:
        return Value(names[0], element)
    return Value(f"<{', '.join(f'{element} {name}' for name in names)}>", element, len(names))


def full_like(x: Value, number: float) -> Value:
    """Return a constant of a value's type."""
    return literal(x.element, [number] * x.width)


def integer(number: int) -> Value:
    """Return a constant of 64 bits."""
    return Value(str(number), "i64")


class Function:
    """A function that is being written. Equal computations within a `scope` are made once."""

    def __init__(self, parameters: Sequence[Value]) -> None:
        self._parameters = parameters
        self.declarations: dict[str, None] = {}
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._known: dict[str, Value] = {}
        self._known_at_entry: dict[str, Value] = {}
        self._numbers = itertools.count()
        self._block_length = 0
        self._kept_blocks: list[str] = []

    def text(self, name: str) -> str:
        """Return the definition, under a name."""
        head = f"define i32 @{name}({', '.join(map(str, self._parameters))}) #0 {{"
        kept = ", ".join(f"ptr blockaddress(@{name}, %{x})" for x in self._kept_blocks)
        table = f"@{name}.blocks = constant [{len(self._kept_blocks)} x ptr] [{kept}]"
        return "\n".join([head, *self._entry, *self._lines, "}", table])

    def do(self, text: str) -> None:
        """Append an instruction that has no result."""
        self._lines.append(text)
        self._block_length += 1

    def make(self, text: str, element: str, width: int = 1) -> Value:
        """Append an instruction, and return its result."""
        value = Value(f"%v{next(self._numbers)}", element, width)
        self.do(f"{value.name} = {text}")
        return value

    def compute(self, text: str, element: str, width: int = 1) -> Value:
        """As `make`, for an instruction whose result depends only on its operands."""
        value = self._known.get(text) or self._known_at_entry.get(text)
        if value is None:
            value = self._known[text] = self.make(text, element, width)
        return value

    @contextlib.contextmanager
    def at_entry(self) -> Iterator[None]:
        """Write where the function begins, so that the results can be used anywhere."""
        outside = self._lines, self._known, self._block_length
        self._lines, self._known = self._entry, self._known_at_entry
        yield
        self._lines, self._known, self._block_length = outside

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Write code that might not run, whose results cannot be used afterwards."""
        count = len(self._known)
        yield
        while len(self._known) > count:
            self._known.popitem()

    # Blocks

    def labels(self, count: int) -> list[str]:
        """Return the names of some new blocks."""
        return [f"b{next(self._numbers)}" for _ in range(count)]

    def begin(self, label: str) -> None:
        """Start a block."""
        self._lines.append(f"{label}:")
        self._block_length = 0

    def jump(self, label: str) -> None:
        """End a block."""
        self.do(f"br label %{label}")

    def branch(self, condition: Value, yes: str, no: str, *, is_rare: bool = False) -> None:
        """End a block with a choice."""
        weights = ', !prof !{!"branch_weights", i32 1, i32 10000}' if is_rare else ""
        self.do(f"br {condition}, label %{yes}, label %{no}{weights}")

    def limit_block(self) -> None:
        """Go on in a new block if this one is long. Its address is taken so that it stays apart."""
        if self._block_length > LONGEST_BLOCK:
            (label,) = self.labels(1)
            self._kept_blocks.append(label)
            self.jump(label)
            self.begin(label)

    @contextlib.contextmanager
    def rarely(self, condition: Value) -> Iterator[None]:
        """Write code that runs only if a condition holds, as it seldom does."""
        inside, after = self.labels(2)
        self.branch(condition, inside, after, is_rare=True)
        self.begin(inside)
        with self.scope():
            yield
        self.jump(after)
        self.begin(after)

    @contextlib.contextmanager
    def counting(self, start: Value, stop: Value, step: int = 1) -> Iterator[Value]:
        """Write a loop over a range, whose length is a multiple of its step.

        An empty piece of assembly hides the counter from LLVM's search for better ways to address
        memory, which would take most of the time to compile, and find none.
        """
        counter, (body, after) = self.variable("i64"), self.labels(2)
        self.store(start, counter)
        self.branch(self.compare("icmp slt", start, stop), body, after)
        self.begin(body)
        with self.scope():
            i = self.make(f'call i64 asm "", "=r,0"({self.load(counter, "i64")})', "i64")
            yield i
            self.store(following := self.binary("add nsw", i, integer(step)), counter)
            self.branch(self.compare("icmp ne", following, stop), body, after)
        self.begin(after)

    # Memory

    def variable(self, element: str, width: int = 1) -> Value:
        """Return the address of a local variable, which LLVM keeps in a register if it can."""
        with self.at_entry():
            return self.make(f"alloca {type_of(element, width)}", "ptr")

    def load(self, address: Value, element: str, width: int = 1) -> Value:
        """Read memory that need not be aligned."""
        return self.make(f"load {type_of(element, width)}, {address}, align 1", element, width)

    def store(self, value: Value, address: Value) -> None:
        """Write memory that need not be aligned."""
        self.do(f"store {value}, {address}, align 1")

    def moved(self, address: Value, count: Value | int, stride: int = 1) -> Value:
        """Return the address that lies ``count * stride`` bytes on."""
        if count == 0 or stride == 0:
            return address
        if isinstance(count, int):
            offset = integer(count * stride)
        else:
            offset = self.binary("mul", count, integer(stride))
        return self.compute(f"getelementptr i8, {address}, {offset}", "ptr")

    # Arithmetic

    def binary(self, opcode: str, a: Value, b: Value) -> Value:
        """Apply an instruction whose result has the type of its two operands."""
        return self.compute(f"{opcode} {a}, {b.name}", a.element, a.width)

    def compare(self, predicate: str, a: Value, b: Value) -> Value:
        """Apply ``icmp`` or ``fcmp``."""
        return self.compute(f"{predicate} {a}, {b.name}", "i1", a.width)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        """Pick from two values."""
        return self.compute(f"select {condition}, {a}, {b}", a.element, a.width)

    def convert(self, opcode: str, x: Value, element: str) -> Value:
        """Apply an instruction that changes the type of the elements."""
        return self.compute(f"{opcode} {x} to {type_of(element, x.width)}", element, x.width)

    def pure_call(self, name: str, *arguments: Value) -> Value:
        """Call a function of its arguments alone, whose result has the type of the first."""
        x, types = arguments[0], ", ".join(each.type for each in arguments)
        self.declarations[f"declare {x.type} @{name}({types}) nounwind memory(none)"] = None
        text = f"call {x.type} @{name}({', '.join(map(str, arguments))})"
        return self.compute(text, x.element, x.width)

    def intrinsic(self, name: str, *arguments: Value) -> Value:
        """Call one of LLVM's own functions."""
        _, element, width = arguments[0]
        suffix = {"double": "f64", "float": "f32"}.get(element, element)
        return self.pure_call(f"llvm.{name}.{f'v{width}' if width > 1 else ''}{suffix}", *arguments)

    def call(self, address: int, *arguments: Value) -> Value:
        """Call the C function at an address, which returns a ``Py_ssize_t``."""
        listed = ", ".join(map(str, arguments))
        return self.make(f"call i64 inttoptr (i64 {address} to ptr)({listed})", "i64")

    def join(self, lanes: Sequence[Lane]) -> Value:
        """Return the value that is made of some lanes of others."""
        sources = list(dict.fromkeys(lane.value for lane in lanes))
        first, last, width = sources[0], sources[-1], len(lanes)
        numbers = [lane.number + (lane.value != first) * first.width for lane in lanes]
        if len(sources) == 1 and numbers == list(range(first.width)):
            return first
        if width == 1:
            return self.compute(f"extractelement {first}, i32 {numbers[0]}", first.element)
        if len(sources) <= 2 and first.width == last.width > 1:
            mask = literal("i32", numbers)
            return self.compute(f"shufflevector {first}, {last}, {mask}", first.element, width)
        result, is_splat = Value("poison", first.element, width), len(sources) == 1
        for i, lane in enumerate(lanes[:1] if is_splat else lanes):
            text = f"insertelement {result}, {self.join([lane])}, i32 {i}"
            result = self.compute(text, first.element, width)
        return self.join([Lane(result, 0)] * width) if is_splat else result
