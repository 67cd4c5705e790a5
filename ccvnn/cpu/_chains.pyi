from collections.abc import Sequence

max_operands: int
max_members: int
operations: dict[str, tuple[int, ...]]

def assemble(
    members: Sequence[tuple[str, int, tuple[int, ...]]],
    is_flag: tuple[bool, ...],
    functions: dict[str, int],
) -> bytearray: ...
