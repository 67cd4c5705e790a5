from typing import Any

from numpy.typing import NDArray

from ccvnn.compiler.program import Instruction, Program, Step

class Executable:
    uses_blas: bool
    def __init__(self, program: Program, threads: int) -> None: ...
    @property
    def program(self) -> Program: ...
    def time(self, inputs: list[NDArray[Any]]) -> tuple[list[Step | Instruction], NDArray[Any]]: ...
    def run(
        self, inputs: list[NDArray[Any]], outputs: list[NDArray[Any]] | None = None
    ) -> list[NDArray[Any]]: ...
