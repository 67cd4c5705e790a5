from typing import Any

from ccvnn.compiler.program import Program

def address_of(array: Any, program: Program) -> dict[str, int]: ...
